"""A file that can't be reached stops the job. Only damage counts as a broken image."""

import errno
import io
import os
import resource
import threading

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from rcjax import read_image
from rcjax.core import reaching
from rcjax.core.reaching import UnreachableError
from rcjax.data import images
from rcjax.data.images import BrokenImageError
from tests.data.test_images import COLOUR

pillow_heif.register_heif_opener()  # To write such files.


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(reaching, "_PAUSES", (0, 0))


@pytest.fixture
def path(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def fail_reads(monkeypatch, failing):
    """Returns a list that grows with each read. Those whose number is `failing` raise EIO."""
    reads = []

    class Flaky(io.FileIO):
        def read(self, size=-1):
            reads.append(size)
            if failing(len(reads)):
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return super().read(size)

    monkeypatch.setattr(images, "open", Flaky, raising=False)
    return reads


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "HEIF", "JPEG2000"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_one_read_may_fail_but_not_all_that_follow(path, monkeypatch, kind):
    Image.fromarray(COLOUR).save(path, kind)
    reads = fail_reads(monkeypatch, lambda _: False)
    expected = read_image(path)
    for number in range(1, len(reads) + 1):
        fail_reads(monkeypatch, number.__eq__)
        np.testing.assert_array_equal(read_image(path), expected)
        fail_reads(monkeypatch, number.__le__)
        with pytest.raises(UnreachableError, match="Input/output error"):
            read_image(path)


def test_a_lack_of_descriptors_is_not_damage(path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with pytest.raises(UnreachableError, match="Too many open files"):
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            read_image(path)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("error", [MemoryError(), ImportError(), OSError(errno.ENFILE, "full")])
def test_a_decoder_that_the_machine_lets_down_has_found_no_damage(path, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(Image, "open", fail)
    with pytest.raises(UnreachableError):
        read_image(path)


def test_a_vanished_file_and_a_bucket_that_is_down_are_not_damage(tmp_path, monkeypatch):
    def down(_):
        raise RuntimeError("503")

    monkeypatch.setattr(images, "read_remote", down)
    for name, cause in {tmp_path / "a.jpg": "No such file", "gs://b/a.jpg": "503"}.items():
        with pytest.raises(UnreachableError, match=cause):
            read_image(name)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (os.mkfifo, "pipe"),
        (lambda path: path.symlink_to("nowhere.jpg"), "link"),
        (lambda path: path.symlink_to(path), "link"),
        (lambda path: path.mkdir(), "not a regular file"),
    ],
)
def test_what_is_no_file_is_a_broken_image(tmp_path, monkeypatch, make, reason):
    monkeypatch.setattr(images, "_PIPE_PATIENCE_MS", 0)
    make(tmp_path / "p.jpg")
    with pytest.raises(BrokenImageError, match=rf"p\.jpg.*{reason}"):
        read_image(tmp_path / "p.jpg")


def test_a_pipe_that_is_written_to_is_read(path, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True)
    writer.start()
    np.testing.assert_array_equal(read_image(pipe), COLOUR)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_picture_is_refused_without_being_read(tmp_path, monkeypatch):
    with (tmp_path / "a.pgm").open("wb") as file:
        file.write(b"P5 20000 20000 255 ")
        file.truncate(400_000_019)
    reads = fail_reads(monkeypatch, lambda _: False)
    with pytest.raises(BrokenImageError, match="Pillow's limit of 179 megapixels"):
        read_image(tmp_path / "a.pgm")
    assert 0 < sum(reads) < 1000
