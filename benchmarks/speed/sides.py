"""One side of a comparison, in a process of its own so that its memory and threads are too."""

import contextlib
import importlib
import multiprocessing
import os
import pickle
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from jobs import Job
from work import Work

from rcjax.cli import process

_SECONDS_PER_ROUND = 1.0
_WARM_UP_CALLS = 2


class Side:
    """Does a job in rcjax ("ours") or in PyTorch: "eager", "compiled", or with our allocator.

    Our side writes the file `inputs`, if it is given, and PyTorch's reads it.
    """

    def __init__(self, kind: str, job: Job, inputs: Path | None) -> None:
        self.kind = kind
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._ask(_build, kind, job, inputs)

    def warm_up(self) -> None:
        first, last, self.values = self._ask(_warm_up)
        self.compile_seconds = max(0, first - last)
        self._calls = max(1, round(_SECONDS_PER_ROUND / last))

    def seconds_per_call(self) -> float:
        time.sleep(0.3)  # The other side's threads spin for a while before they sleep.
        return self._ask(_time, self._calls)

    def peak_bytes(self) -> int:
        """Of the device or, on a CPU, of the whole process."""
        return self._ask(_peak_bytes)

    def operations(self) -> int:
        return self._ask(_operations)

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # It may have died.
            self._ask(_stop)
        self._process.shutdown()

    def _ask(self, function: Any, *arguments: Any) -> Any:
        return self._process.submit(function, *arguments).result()


_library: Any
_work: Work


def _build(kind: str, job: Job, inputs: Any) -> None:
    global _library, _work
    if kind in ("ours", "tuned"):
        process.prepare()  # As the command line does.
    if job.function == "predict":
        os.environ |= process.settings_without_training()
    _library = importlib.import_module("ours" if kind == "ours" else "pytorch")
    build = getattr(_library, job.function)
    if kind == "ours":
        _work = build(**job.options)
        if inputs:
            with inputs.open("wb") as file:
                pickle.dump(_work.inputs(), file, pickle.HIGHEST_PROTOCOL)
    else:
        wrap = _library.torch.compile if kind == "compiled" else lambda function: function
        with inputs.open("rb") as file:
            _work = build(pickle.load(file), wrap, **job.options)


def _warm_up() -> tuple[float, float, Any]:
    first, values = _time(1), _work.values()  # Later steps would enlarge rounding errors.
    *_, last = (_time(1) for _ in range(_WARM_UP_CALLS if first < 5 else 1))
    return first, last, values


def _time(calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        result = _work.run()
    _library.wait(result)
    return (time.perf_counter() - start) / calls


def _peak_bytes() -> int:
    """Not from `getrusage`, whose peak starts from the parent's."""
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return _library.device_bytes() or 1024 * int(kilobytes)


def _operations() -> int:
    return _library.operations(_work.run)


def _stop() -> None:
    """A `DataLoader`'s workers must end before their parent can."""
    global _work
    _work = Work(dict)
