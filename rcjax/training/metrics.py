"""Scalars over time, as JSON lines and as TensorBoard events."""

import json
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rcjax.core.model_files import METRICS
from rcjax.core.paths import is_remote, upload
from rcjax.core.storage import replacing
from rcjax.training.history import read_lines

_SYNC_SECONDS = 60


class MetricWriter:
    """Continues a workdir's metrics from `step`, dropping what an interrupted run wrote later.

    An object in a bucket can't be appended to, so there the files grow in a scratch folder and are
    uploaded now and then. Without a workdir, they go no further than that folder.
    """

    def __init__(self, workdir: Path | None, step: int) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        self._bucket = workdir if workdir and is_remote(workdir) else None
        self._folder = workdir if workdir and not self._bucket else Path(self._scratch.name)
        self._synced = time.monotonic()
        earlier = (workdir or self._folder) / METRICS
        lines = earlier.read_bytes().splitlines(keepends=True) if earlier.exists() else []
        kept = [text for values, text in read_lines(lines, earlier) if values["step"] <= step]
        with replacing(self._folder / METRICS) as scratch:
            scratch.write_bytes(b"".join(kept))
        self._lines = (self._folder / METRICS).open("ab")

        # TensorBoard's higher-level writers import TensorFlow wherever it is installed.
        self._events_name = f"tensorboard/events.out.tfevents.{time.time_ns()}.rcjax"
        (self._folder / "tensorboard").mkdir(exist_ok=True)
        self._events = RecordWriter((self._folder / self._events_name).open("wb"))
        self._write_event(file_version="brain.Event:2")
        self._write_event(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        self._lines.write(json.dumps({"step": step, **scalars}).encode() + b"\n")
        self._lines.flush()
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._write_event(step=step, summary=Summary(value=values))
        if time.monotonic() > self._synced + _SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        """Makes the lines so far survive a power cut, as the checkpoint that follows them will."""
        os.fsync(self._lines.fileno())
        if self._bucket:
            for name in (METRICS, self._events_name):
                upload(self._folder / name, self._bucket / name)
        self._synced = time.monotonic()

    def close(self) -> None:
        self._lines.close()
        self._events.close()
        self._scratch.cleanup()

    def _write_event(self, **fields: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()
