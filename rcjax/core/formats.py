"""Stored formats. Each has a version of its own, and its reader takes every earlier one too."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import read_bytes
from rcjax.core.schemas import edited_error, mismatch
from rcjax.core.storage import replacing


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of JSON file.

    Attributes:
      version: the one that is written.
      schema: a `TypedDict` of that version's keys.
      upgrades: for each earlier version, a function from its content to that of the next.
    """

    version: int
    schema: Any
    upgrades: Mapping[int, Callable[[Any], Any]] = dataclasses.field(default_factory=dict)

    def text(self, content: Mapping[str, Any]) -> str:
        return json.dumps({"format_version": self.version, **content}, indent=2) + "\n"

    def write(self, path: Path, content: Mapping[str, Any]) -> None:
        with replacing(path) as scratch:
            scratch.write_text(self.text(content))

    def read(self, path: Path) -> dict[str, Any]:
        """The content as the current version has it, without the version."""
        if not path.exists():
            raise RcjaxError(f"{path} is missing. Copy the whole folder again.")
        return self.parse(read_bytes(path), path)

    def parse(self, text: bytes, file: object) -> dict[str, Any]:
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise RcjaxError(f"{file} is not valid JSON: {error}.") from error
        found: Any = content.pop("format_version", None) if isinstance(content, dict) else None
        check_version(file, found, newest=self.version)
        for version in sorted(version for version in self.upgrades if version >= found):
            content = self.upgrades[version](content)
        if fault := mismatch(content, self.schema):
            raise edited_error(file, fault)
        return content


def check_version(file: object, version: Any, *, newest: int) -> None:
    if not isinstance(version, int):
        raise RcjaxError(f"{file} was not written by rcjax: it has no format_version.")
    if version > newest:
        raise RcjaxError(
            f"{file} is in format {version}, and this rcjax reads up to {newest}. Upgrade rcjax."
        )
