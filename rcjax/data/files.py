"""Finding the images in a folder as people keep it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rcjax.errors import RcjaxError
from rcjax.paths import PathLike, as_path, entries

_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".heic", ".heif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
)
_JUNK_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def list_folder(folder: Path) -> tuple[list[Path], list[str]]:
    """The subfolders and the images directly in a folder, sorted, without hidden files or junk."""
    subfolders, images = [], []
    prefix = f"{str(folder).rstrip('/')}/".removeprefix("./")
    for name, is_folder in sorted(entries(folder).items()):
        if name.startswith(".") or name in _JUNK_FOLDERS:
            continue
        if is_folder:
            subfolders.append(folder / name)
        elif has_image_suffix(name):
            images.append(prefix + name)
    return subfolders, images


def images_under(folder: Path) -> Iterator[str]:
    """Every image in a folder and below it. Links are followed, but never back up the tree."""
    visited = set(folder.resolve().parents)
    pending = [folder]
    while pending:
        current = pending.pop()
        if current.resolve() not in visited:
            visited.add(current.resolve())
            subfolders, images = list_folder(current)
            yield from images
            pending.extend(reversed(subfolders))


def find_images(paths: Iterable[PathLike]) -> list[str]:
    """Expands each folder among `paths` to the images under it, and keeps each file."""
    found = []
    for path in map(as_path, paths):
        if not path.exists():
            raise RcjaxError(f"{path} does not exist.")
        images = list(images_under(path)) if path.is_dir() else [str(path)]
        if not images:
            raise no_images_error(path)
        found += images
    return found


def no_images_error(folder: Path) -> RcjaxError:
    return RcjaxError(f"There are no images in {folder}. Give a folder of .jpg, .png or the like.")
