"""The time and memory of a command, as a user would run it."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any


def measure_rcjax(*arguments: Any) -> dict[str, float]:
    """Start-up is included. On Linux the memory is never less than the caller's own peak."""
    start = time.perf_counter()
    command = [str(Path(sys.executable).with_name("rcjax")), *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
    if status:
        sys.exit(f"rcjax {arguments[0]} failed.")
    return {"seconds": time.perf_counter() - start, "gigabytes": usage.ru_maxrss * 1024 / 1e9}


if __name__ == "__main__":
    print("{seconds:.0f} s, {gigabytes:.1f} GB".format(**measure_rcjax(*sys.argv[1:])))
