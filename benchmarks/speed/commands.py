"""Times `repair` and `audit` on a ResNet-50, as a user's first run of each would go."""

import functools
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import materials

NAMES = "repair-resnet50", "audit-resnet50"
_CHANGES = "blur", "noise", "third"
_REHEARSED_PHOTOS = 48


def start(name: str, photos: str, scratch: Path, gpu: bool) -> Callable[[], None]:
    """Makes the model, and returns what times the command. A rehearsal does far less work."""
    model = materials.responsive_model(scratch / name, "resnet50", photos)
    out = scratch / f"{name}-out"
    if not gpu:
        photos = materials.small_photos(scratch / f"{name}-photos", _REHEARSED_PHOTOS)
    if name.startswith("repair"):
        against = f"--against={','.join(_CHANGES)}"
        arguments = ["repair", model, photos, against, f"--budget={1 if gpu else 0.1}"]
    else:
        arguments = ["audit", model, f"--data={photos}", "--no-labels"]
    return functools.partial(_report, name, [*arguments, f"--out={out}"], out)


def _report(name: str, arguments: list[str], out: Path) -> None:
    command = [sys.executable, "-c", "import sys, rcjax.cli; sys.exit(rcjax.cli.main())"]
    start = time.perf_counter()
    subprocess.run([*command, *arguments], check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    if (record := out / "repair.json").exists():
        rows = json.loads(record.read_text())["report"]["changes"]
        if any(rows[change]["before"] >= 0.97 for change in _CHANGES):
            raise ValueError("a change doesn't move the model, so no lenses were fitted for it")
    print(f"| {name}, the whole command | | {1e3 * seconds:.0f} | | | | |", flush=True)
