"""The one way to read an image, which tells a damaged file from one that can't be reached."""

import contextlib
import io
import os
import select
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from jaxtyping import UInt8
from PIL import Image, UnidentifiedImageError

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import is_remote, leads_nowhere, read_remote
from rcjax.core.reaching import patiently
from rcjax.data.decoding.decoder import decode, from_pil
from rcjax.data.decoding.orientation import Stored
from rcjax.data.decoding.scale import Scale
from rcjax.data.files import has_image_suffix
from rcjax.data.reading import is_damage, watched

Picture = UInt8[np.ndarray, "height width channels"]
Encoded = bytes | bytearray | memoryview

_PIPE_PATIENCE_MS = 1000
_SMALL_FILES = range(1, 2**20)  # Read at once: Pillow would make dozens of calls for the header.


class BrokenImageError(RcjaxError):
    """A file that can't be decoded."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"Can't read {name}: {reason}.")
        self.name, self.reason = name, reason

    def __reduce__(self) -> tuple[Any, ...]:
        """So that a worker process can send it."""
        return type(self), (self.name, self.reason)


def read_image(
    path: str | os.PathLike[str] | Encoded | BinaryIO | Image.Image, *, exif: bool = True
) -> Picture:
    """Decodes an image as a viewer would show it.

    The format is told by the content, not the name. Grey, palette, CMYK and 16-bit pictures
    become 8-bit RGB, transparent parts are white, and an animation gives its first frame.

    Args:
      path: a file's path, its bytes, an open binary file, or a PIL image.
      exif: whether to turn the picture upright as its EXIF orientation says.

    Returns:
      The pixels, as uint8 RGB, [height, width, 3].

    Raises:
      RcjaxError: the file is out of reach, damaged, not an image, or too large.
    """
    if isinstance(path, Image.Image):
        return read_pil(path).picture(exif)
    return read_encoded(path, exif, None)


def read_encoded(
    path: str | os.PathLike[str] | Encoded | BinaryIO, exif: bool, scale: Scale | None
) -> Picture:
    """Given a `scale`, a large JPEG comes back already scaled, which is much quicker."""
    if isinstance(path, str | os.PathLike):
        name = os.fspath(path)
        return patiently(lambda: _read_path(name, scale).picture(exif), name)
    file = path if isinstance(path, io.BytesIO) else in_memory(path)
    name = str(getattr(file, "name", "data"))
    return patiently(lambda: _decode(file, name, scale).picture(exif), name)


def in_colour(picture: Picture) -> Picture:
    return picture.repeat(3, axis=-1) if picture.shape[-1] == 1 else picture


def read_pil(image: Any) -> Stored:
    """An image that is not loaded yet is left so, and its file is read as any other would be."""
    name = str(getattr(image, "filename", "") or "the PIL image")
    if getattr(image, "tile", None):
        if image.fp is None or getattr(image.fp, "closed", False):
            raise RcjaxError(f"Can't read {name}: it was closed before its pixels were loaded.")
        is_as_opened = image.tell() == 0 and not image.decoderconfig
        if is_as_opened and image.format in ("JPEG", "MPO", "PNG", "TIFF"):
            return patiently(lambda: _read_file(image.fp, name, None), name)

    def read() -> Stored:
        with _naming_damage(name):
            return from_pil(image)

    return patiently(read, name)


def in_memory(source: Any, name: str = "data") -> io.BytesIO:
    """A named copy of some bytes, or of all of an open file."""
    name = str(getattr(source, "name", name))
    if not isinstance(source, Encoded):
        if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
            raise RcjaxError(
                f"Can't read a {type(source).__name__} as an image. Give a path, bytes, or a file "
                'opened with "rb".'
            )
        if getattr(source, "closed", False):
            raise RcjaxError(f"Can't read {name}: the file is closed.")
        source = _all_of(source, name)
    file = io.BytesIO(source)
    file.name = name
    return file


def _all_of(file: BinaryIO, name: str) -> bytes:
    failures: list[Exception] = []

    def read() -> bytes:
        try:
            file.seek(0)
        except (AttributeError, io.UnsupportedOperation):
            if failures:  # A stream can't start again, and its rest would pass for damage.
                raise failures[0] from None
        try:
            return file.read()
        except Exception as error:
            failures.append(error)
            raise

    return patiently(read, name)


def _read_path(name: str, scale: Scale | None) -> Stored:
    if is_remote(name):
        return _decode(io.BytesIO(read_remote(name)), name, scale)
    try:
        status = os.stat(name)  # noqa: PTH116
    except OSError as error:
        if leads_nowhere(error) and os.path.islink(name):  # noqa: PTH114
            raise BrokenImageError(name, "it is a link that leads to no file") from error
        raise
    if stat.S_ISFIFO(status.st_mode):
        return _decode(io.BytesIO(_read_pipe(name)), name, scale)
    if not stat.S_ISREG(status.st_mode):
        raise BrokenImageError(name, "it is not a regular file")
    with open(name, "rb") as file:  # noqa: PTH123
        if status.st_size in _SMALL_FILES:
            return _decode(io.BytesIO(file.read()), name, scale)
        return _read_file(file, name, scale)


def _read_pipe(name: str) -> bytes:
    """Waits on one such as /dev/stdin, but hardly on one that a folder's listing may have found."""
    with open(name, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as pipe:
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        if not poll.poll(_PIPE_PATIENCE_MS if has_image_suffix(name) else None):
            raise BrokenImageError(name, "it is a pipe that nothing writes to")
        os.set_blocking(pipe.fileno(), True)
        return pipe.read()


def _read_file(file: BinaryIO, name: str, scale: Scale | None) -> Stored:
    with watched(file) as view:
        return _decode(view, name, scale)


def _decode(file: BinaryIO, name: str, scale: Scale | None) -> Stored:
    with _naming_damage(name):
        return decode(file, scale)


@contextlib.contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        limit = 2e-6 * (Image.MAX_IMAGE_PIXELS or 0)
        reason = f"it is over Pillow's limit of {limit:.3g} megapixels; shrink it"
        raise BrokenImageError(name, reason) from error
    except UnidentifiedImageError as error:
        raise BrokenImageError(name, "it is not an image in a known format") from error
    except Exception as error:
        if not is_damage(error):
            raise
        raise BrokenImageError(name, str(error).rstrip(".") or "it is damaged") from error
