"""A model stored as a JSON record and one file of arrays, which is named after its content.

It may also have an attachment: a subfolder with another model, which is named after its content
too. New parts get new names, so the one step that replaces the record replaces the model.
"""

import contextlib
import dataclasses
import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rcjax.core import outputs
from rcjax.core.errors import RcjaxError
from rcjax.core.formats import Format
from rcjax.core.model_files import ATTACHMENT
from rcjax.core.paths import is_remote, read_bytes
from rcjax.core.storage import check_writable, copy_folder, delete, files_in

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ModelFolder:
    """How one kind of model is laid out in its folder.

    Attributes:
      job: what makes it, such as "repair". The record is JOB.json.
      prefix: the arrays are in PREFIX-HASH.safetensors.
      form: the record's format, whose version covers the arrays too.
    """

    job: str
    prefix: str
    form: Format

    def record_in(self, folder: Path) -> Path:
        return folder / f"{self.job}.json"

    def check_destination(self, folder: Path) -> None:
        """Refuses, before the work, a folder that is not fit to become a model."""
        outputs.check_outside_models(folder)
        check_writable(folder)
        if (record := self.record_in(folder)).is_dir():
            raise RcjaxError(f"{record} is a folder. Give another folder to write in.")
        others = sorted(set(folder.glob("[!.]*")) - set(self._parts(folder)))
        if others and not record.exists():
            raise RcjaxError(
                f"{folder} holds other files, such as {others[0].name}. Give a new or empty "
                f"folder, or that of an earlier {self.job} to replace."
            )

    def save(
        self,
        folder: Path,
        arrays: Mapping[str, Any],
        record_for: Callable[[str, str | None], dict[str, Any]],
        attachment: Path | None = None,
    ) -> None:
        """Stores a model in place of the folder's earlier one. A failure leaves nothing behind.

        Args:
          folder: where to store it.
          arrays: by name.
          record_for: makes the record from the names of the arrays' file and of the attachment.
          attachment: a local folder, to copy in as host-HASH.
        """
        arrays = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        content = safetensors.numpy.save(arrays, {"format_version": str(self.form.version)})
        file = folder / self._file_name(content)
        attached = _attachment_name(attachment) if attachment else None
        with _locked(folder):
            try:
                if attachment and attached and not self._matches_its_name(folder / attached):
                    outputs.back_up(folder / attached)
                    copy_folder(attachment, folder / attached)
                with outputs.writing(file, "arrays") as stream:
                    stream.write(content)
                record = record_for(file.name, attached)
                outputs.write_record(self.record_in(folder), record, self.form)
            finally:
                self._remove_unused(folder)

    def _remove_unused(self, folder: Path) -> None:
        """Deletes the unedited parts that no record names, not even a backed-up one."""
        records = {x.name: x.read_bytes() for x in sorted(folder.glob("*.json*")) if x.is_file()}
        for part in self._parts(folder):
            users = [name for name, text in records.items() if os.fsencode(part.name) in text]
            if not users and self._matches_its_name(part):
                delete(part)
            elif users and self.record_in(folder).name not in users:
                logger.info("%s is kept, as %s names it.", part, users[0])

    def read_record(self, folder: Path) -> dict[str, Any]:
        return self.form.read(self.record_in(folder))

    def read_arrays(self, file: Path) -> dict[str, np.ndarray]:
        content = read_bytes(file) if file.is_file() else b""
        if self._file_name(content) != file.name:
            raise self._damaged(file)
        return safetensors.numpy.load(content)

    def read_attached(self, file: Path, digest: str) -> bytes:
        """Reads one file of an attachment, to which a file manager may have added others."""
        content = read_bytes(file) if file.is_file() else b""
        if hashlib.sha256(content).hexdigest() != digest:
            raise self._damaged(file)
        return content

    def _damaged(self, part: Path) -> RcjaxError:
        return RcjaxError(f"{part} is missing or damaged. Copy it again, or repeat the {self.job}.")

    def _parts(self, folder: Path) -> list[Path]:
        attachments = (x for x in folder.glob("host-*") if re.fullmatch(ATTACHMENT, x.name))
        return [*folder.glob(f"{self.prefix}-*.safetensors"), *attachments]

    def _file_name(self, content: bytes) -> str:
        return f"{self.prefix}-{hashlib.sha256(content).hexdigest()[:12]}.safetensors"

    def _matches_its_name(self, part: Path) -> bool:
        """Whether a part is still named after its content, and so is rcjax's and unedited."""
        try:
            name = _attachment_name(part) if part.is_dir() else self._file_name(part.read_bytes())
        except OSError:
            return False
        return name == part.name


def _attachment_name(folder: Path) -> str:
    lines = (f"{name}\0{outputs.digest_of(folder / name)}\n" for name in files_in(folder))
    return f"host-{hashlib.sha256(os.fsencode(''.join(lines))).hexdigest()[:12]}"


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Makes a folder and keeps other saves out, as they would take our parts for unused."""
    if is_remote(folder) or sys.platform == "win32":
        yield
        return
    import fcntl

    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network disks have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
        with contextlib.suppress(OSError):  # They are empty only after a failure.
            for path in made:
                path.rmdir()
