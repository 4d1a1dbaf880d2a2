"""A file that can't be reached stops the job. Only damage counts as a broken image."""

import errno
import io
import os
import resource
import threading

import numpy as np
import pytest
from PIL import Image

from rcjax import read_image
from rcjax.core import paths
from rcjax.core.errors import UnreachableError
from rcjax.data.images import BrokenImageError
from tests.data.test_images import COLOUR


@pytest.fixture
def path(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def test_a_failed_read_is_not_damage():
    class Failing(io.BytesIO):
        def read(self):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    with pytest.raises(UnreachableError, match="Input/output error"):
        read_image(Failing())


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

    monkeypatch.setattr(paths, "read_remote", down)
    for name, cause in {tmp_path / "a.jpg": "No such file", "gs://b/a.jpg": "503"}.items():
        with pytest.raises(UnreachableError, match=cause):
            read_image(name)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (os.mkfifo, "not a regular file"),
        (lambda path: path.symlink_to("nowhere.jpg"), "link"),
        (lambda path: path.symlink_to(path), "link"),
        (lambda path: path.mkdir(), "not a regular file"),
    ],
)
def test_what_is_no_file_is_a_broken_image(tmp_path, make, reason):
    make(tmp_path / "p.jpg")
    with pytest.raises(BrokenImageError, match=rf"p\.jpg.*{reason}"):
        read_image(tmp_path / "p.jpg")


def test_a_pipe_that_is_written_to_is_read(path, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True)
    writer.start()
    np.testing.assert_array_equal(read_image(pipe), COLOUR)


@pytest.mark.parametrize(("size", "limit"), [(99, "179 megapixels"), (2**40, "2 GiB")])
def test_a_huge_picture_is_refused_without_being_decoded(tmp_path, size, limit):
    with (tmp_path / "a.pgm").open("wb") as file:
        file.write(b"P5 20000 20000 255 ")
        file.truncate(size)
    with pytest.raises(BrokenImageError, match=f"limit of {limit}"):
        read_image(tmp_path / "a.pgm")
