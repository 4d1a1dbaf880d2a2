"""Scalars over time, as JSON lines and as TensorBoard events."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class MetricWriter:
    """Continues a workdir's metrics from `step`, dropping what an interrupted run wrote later."""

    def __init__(self, workdir: Path, step: int) -> None:
        self._lines = (workdir / "metrics.jsonl").open("ab+")
        self._lines.seek(0)
        kept = (line for line in self._lines if line.endswith(b"\n"))
        self._lines.truncate(sum(len(line) for line in kept if json.loads(line)["step"] <= step))

        # TensorBoard's higher-level writers import TensorFlow wherever it is installed.
        events = workdir / "tensorboard" / f"events.out.tfevents.{time.time_ns()}.rcjax"
        events.parent.mkdir(exist_ok=True)
        self._events = RecordWriter(events.open("wb"))
        self._write_event(file_version="brain.Event:2")
        self._write_event(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        self._lines.write(json.dumps({"step": step, **scalars}).encode() + b"\n")
        self._lines.flush()
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._write_event(step=step, summary=Summary(value=values))

    def sync(self) -> None:
        """Makes the lines so far survive a power cut, as the checkpoint that follows them will."""
        os.fsync(self._lines.fileno())

    def close(self) -> None:
        self._lines.close()
        self._events.close()

    def _write_event(self, **fields: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()
