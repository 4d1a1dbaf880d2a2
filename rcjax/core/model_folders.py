"""A model stored as a JSON record and one file of arrays, which is named after its content.

New arrays get a new name, so the one step that replaces the record replaces the model.
"""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rcjax.core import outputs
from rcjax.core.errors import RcjaxError
from rcjax.core.formats import Format
from rcjax.core.reaching import patiently
from rcjax.core.storage import check_writable


@dataclasses.dataclass(frozen=True)
class ModelFolder:
    """One kind of such a folder.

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
        others = sorted(set(folder.glob("[!.]*")) - set(self._array_files(folder)))
        if others and not record.exists():
            raise RcjaxError(
                f"{folder} holds other files, such as {others[0].name}. Give a new or empty "
                f"folder, or that of an earlier {self.job} to replace."
            )

    def save(
        self, folder: Path, arrays: Mapping[str, Any], record_for: Callable[[str], dict[str, Any]]
    ) -> None:
        """`record_for` is given the name of the arrays' file. A failure leaves nothing behind."""
        arrays = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        content = safetensors.numpy.save(arrays, {"format_version": str(self.form.version)})
        file = folder / self._file_name(content)
        made = [path for path in (file, folder, *folder.parents) if not path.exists()]
        try:
            with outputs.writing(file, self._kind(file.name)) as stream:
                stream.write(content)
            outputs.write_record(self.record_in(folder), record_for(file.name), self.form)
        except BaseException:
            for path in made:
                with contextlib.suppress(OSError):
                    path.unlink() if path == file else path.rmdir()
            raise
        # A record that the user has kept, or that has just been backed up, still needs its arrays.
        kept = b"".join(x.read_bytes() for x in folder.glob("*.json*") if x.is_file())
        for earlier in self._array_files(folder):
            if earlier.name.encode() not in kept and outputs.is_of_kind(
                earlier, self._kind(earlier.name)
            ):
                earlier.unlink()

    def read_record(self, folder: Path) -> dict[str, Any]:
        return self.form.read(self.record_in(folder))

    def read_arrays(self, file: Path) -> dict[str, np.ndarray]:
        content = patiently(file.read_bytes, file) if file.is_file() else b""
        if self._file_name(content) != file.name:
            raise RcjaxError(
                f"{file} is missing or damaged. Copy it again, or repeat the {self.job}."
            )
        return safetensors.numpy.load(content)

    def _array_files(self, folder: Path) -> list[Path]:
        return list(folder.glob(f"{self.prefix}-*.safetensors"))

    def _file_name(self, content: bytes) -> str:
        return f"{self.prefix}-{hashlib.sha256(content).hexdigest()[:12]}.safetensors"

    def _kind(self, name: str) -> outputs.Kind:
        """Only rcjax names a file after its content like this."""
        return lambda file: self._file_name(file.read()) == name
