"""Repairs ResNet-18's ONNX files against blur, and serves each drop-in file without rcjax.

    pip install openvino
    python -m benchmarks.drop_in MODELS FIT TEST --out drop-in/

MODELS is the folder that `benchmarks.drop_in.resnets` wrote. Run the command again to resume.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.measuring import measure_rcjax, remembered

_NAMES = Path(__file__).parents[2] / "rcjax/hosts/imagenet_classes.txt"
_SETTINGS = "--mean=0.485,0.456,0.406", "--std=0.229,0.224,0.225", "--classes=imagenet"


def measure(file: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    host, fixed = arguments.out / file.stem, arguments.out / f"{file.stem}-fixed"
    measure_rcjax("import", file, *_SETTINGS, "--out", host)
    cost = measure_rcjax(
        "repair", host, arguments.fit, "--against", arguments.against, "--out", fixed
    )
    measure_rcjax("export", fixed, "--drop-in", "--out", repaired := fixed.with_suffix(".onnx"))
    server = Path(__file__).with_name("server.py")
    command: list[Any] = [sys.executable, server, file, repaired, arguments.test, _NAMES]
    return {"fit": cost, **json.loads(subprocess.check_output(command))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("models", "fit", "test"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--against", default="blur")
    arguments = parser.parse_args()
    for file in sorted(arguments.models.glob("*.onnx")):
        result = remembered(arguments.out / f"{file.stem}.json", measure, file, arguments)
        print(file.name, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
