"""The time and memory of a command, as a user would run it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


def measure_rcjax(*arguments: Any) -> dict[str, float]:
    return measure([Path(sys.executable).with_name("rcjax"), *arguments])


def measure(command: Sequence[Any], **options: Any) -> dict[str, float]:
    """Start-up is included. On Linux the memory is never less than the caller's own peak.

    "first_result" is the time until it first prints to standard output, such as a decision.
    """
    start, first = time.perf_counter(), None
    process = subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True, **options)
    for line in process.stdout or ():
        first = first or time.perf_counter()
        sys.stderr.write(line)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    end = time.perf_counter()
    times = {"seconds": end - start, "first_result": (first or end) - start}
    return times | {"gigabytes": usage.ru_maxrss * 1024 / 1e9}


def remembered(file: Path, compute: Callable[..., Any], *arguments: Any) -> Any:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(compute(*arguments)))
    return json.loads(file.read_text())


if __name__ == "__main__":
    line = "{seconds:.0f} s, {gigabytes:.1f} GB; the first result at {first_result:.0f} s"
    print(line.format(**measure_rcjax(*sys.argv[1:])))
