"""Reads images from paths, bytes, open files and PIL, and reports those that are broken."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image, UnidentifiedImageError

from rcjax.core.errors import RcjaxError, accessing
from rcjax.core.paths import is_remote, read_bytes, status_of
from rcjax.data.decoding.decoder import decode, from_pil
from rcjax.data.decoding.orientation import Decoded
from rcjax.data.decoding.scale import Scale
from rcjax.data.files import has_image_suffix
from rcjax.data.reading import is_damage

Picture = UInt8[np.ndarray, "height width channels"]
Bytes = bytes | bytearray | memoryview

_MAX_FILE_BYTES = 2**31  # A file is read whole, so that a failed read can't pass for damage.


class BrokenImageError(RcjaxError):
    """A file that can't be decoded."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"Can't read {name}: {reason}.")
        self.name, self.reason = name, reason

    def __reduce__(self) -> tuple[Any, ...]:
        """So that a worker process can send it."""
        return type(self), (self.name, self.reason)


class ImageFile(NamedTuple):
    """The bytes of an image file, and the name that messages give it."""

    data: bytes
    name: str

    @classmethod
    def of(cls, source: Any, name: str = "data") -> "ImageFile":
        """Copies some bytes, or all of an open file."""
        name = str(getattr(source, "name", name))
        if isinstance(source, Bytes):
            return cls(bytes(source), name)
        if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
            raise RcjaxError(
                f"Can't read a {type(source).__name__} as an image. Give a path, bytes, or a file "
                'opened with "rb".'
            )
        if getattr(source, "closed", False):
            raise RcjaxError(f"Can't read {name}: the file is closed.")
        with accessing(name):
            with contextlib.suppress(AttributeError, io.UnsupportedOperation):
                source.seek(0)
            return cls(bytes(source.read()), name)

    def picture(self, exif: bool, scale: Scale | None = None) -> Picture:
        """Given a `scale`, a large JPEG comes back already scaled, which is much quicker."""
        with _reporting_damage(self.name):
            return decode(self.data, scale, exif).picture(exif)


def read_image(
    path: str | os.PathLike[str] | Bytes | BinaryIO | Image.Image, *, exif: bool = True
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
    if isinstance(path, str | os.PathLike):
        return read_file(os.fspath(path)).picture(exif)
    return ImageFile.of(path).picture(exif)


def in_colour(picture: Picture) -> Picture:
    """Repeats a grey picture's channel three times."""
    return picture.repeat(3, axis=-1) if picture.shape[-1] == 1 else picture


def read_pil(image: Any) -> Decoded:
    """Decodes a PIL image. One that is not loaded stays so, and its file is read like any other."""
    name = str(getattr(image, "filename", "") or "the PIL image")
    if getattr(image, "tile", None):
        if image.fp is None or getattr(image.fp, "closed", False):
            raise RcjaxError(f"Can't read {name}: it was closed before its pixels were loaded.")
        is_as_opened = image.tell() == 0 and not image.decoderconfig
        if is_as_opened and image.format in ("JPEG", "MPO", "PNG", "TIFF"):
            file = ImageFile.of(image.fp, name)
            with _reporting_damage(name):
                return decode(file.data)
    with _reporting_damage(name):
        return from_pil(image)


def read_file(path: str) -> ImageFile:
    """Reads a file on a disk or in a bucket, or a pipe such as /dev/stdin."""
    if not is_remote(path):
        _check_is_file(path)
    return ImageFile(read_bytes(path), path)


def _check_is_file(path: str) -> None:
    if (status := status_of(path)) is None:
        if os.path.islink(path):  # noqa: PTH114
            raise BrokenImageError(path, "it is a link that leads to no file")
        return  # Reading it will report that it is unreachable.
    # A pipe that is named like an image may have come from a folder, and would wait for ever.
    is_pipe = stat.S_ISFIFO(status.st_mode) and not has_image_suffix(path)
    if not (stat.S_ISREG(status.st_mode) or is_pipe):
        raise BrokenImageError(path, "it is not a regular file")
    if status.st_size > _MAX_FILE_BYTES:
        raise BrokenImageError(path, "it is over the limit of 2 GiB; shrink it")


@contextlib.contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    with accessing(name):
        try:
            yield
        except Image.DecompressionBombError as error:
            limit = 2e-6 * (Image.MAX_IMAGE_PIXELS or 0)
            reason = f"it is over Pillow's limit of {limit:.3g} megapixels; shrink it"
            raise BrokenImageError(name, reason) from error
        except UnidentifiedImageError as error:
            raise BrokenImageError(name, "it is damaged, or not in a known format") from error
        except RcjaxError as error:
            raise BrokenImageError(name, str(error)) from error
        except Exception as error:
            if not is_damage(error):
                raise
            raise BrokenImageError(name, f"it is damaged ({error})") from error
