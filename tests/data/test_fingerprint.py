import os
import shutil
import time

import numpy as np
import pytest

from rcjax.data import fingerprint
from rcjax.data.sources import open_source

# Workdirs store these, so they may never change.
FOLDER = "f5f99215612d94b4e98e635a828e834b873fcc6a48b6583bf79255e36ecd6af3"
ARRAYS = "b4f90b39ce7d9bf7ab17e6336008dd3c99630138056025eb73b8343d15a0bbac"


def of(source):
    return fingerprint.source_fingerprint(open_source(str(source)))


@pytest.fixture
def folder(tmp_path):
    """Nothing is decoded, so any bytes will do."""
    for number, name in enumerate(["a/1.jpg", "a/2.jpg", "b/1.jpg", "b/é.jpg"]):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_bytes(bytes([number]) * 100)
    return tmp_path / "data"


def swap(first, second):
    first.rename(spare := first.with_name("spare"))
    second.rename(first)
    spare.rename(second)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: swap(data / "a", data / "b"),
        lambda data: swap(data / "a/1.jpg", data / "b/1.jpg"),
        lambda data: (data / "a/2.jpg").rename(data / "b/0.jpg"),
        lambda data: (data / "a/2.jpg").write_bytes(b"?" * 100),
        lambda data: (data / "b").rename(data / "c"),
    ],
)
def test_any_change_to_a_picture_or_a_label_shows(folder, change):
    before = of(folder)
    change(folder)
    assert of(folder) != before


def test_a_copy_has_the_same_one_in_every_release(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    (copy / "b/é.jpg").rename(copy / "b/e\N{COMBINING ACUTE ACCENT}.jpg")  # As macOS spells it.
    (copy / "a/.DS_Store").write_text("junk")
    assert of(copy) == of(folder) == FOLDER


def test_arrays_count_by_their_values_and_not_their_archive(tmp_path):
    arrays = {"x": np.arange(4 * 25, dtype=np.uint8).reshape(4, 5, 5), "y": np.array([0, 1, 0, 1])}
    np.savez_compressed(file := tmp_path / "data.npz", **arrays)
    assert of(file) == ARRAYS
    np.savez(file, **arrays)
    found = [of(file)]
    for array in arrays.values():
        array.flat[-1] = 0
        np.savez(file, **arrays)
        found.append(of(file))
    assert found[0] == ARRAYS and len(set(found)) == 3


def test_every_byte_of_every_file_counts(tmp_path):
    files = [tmp_path / f"{number}.bmp" for number in range(4)]
    for file in files:
        file.write_bytes(b"x")
    files[0].write_bytes(bytes(2**20 + 1))
    found = {fingerprint.files_fingerprint(list(map(str, files)))}
    for file in files[:4]:
        file.write_bytes(file.read_bytes()[:-1] + b"y")
        found.add(fingerprint.files_fingerprint(list(map(str, files))))
    assert len(found) == 5


def test_a_large_set_is_read_again_only_after_an_edit(folder, monkeypatch):
    monkeypatch.setattr(fingerprint, "_CACHED_BYTES", 0)
    monkeypatch.setattr(fingerprint, "_SETTLED_NS", 0)
    time.sleep(0.02)  # A tick of the file system's clock.
    before = of(folder)
    with monkeypatch.context() as patch:
        patch.setattr(fingerprint, "_md5", None)
        assert of(folder) == before
    dates = (file := folder / "a/1.jpg").stat()
    file.write_bytes(b"?" * 100)
    os.utime(file, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert of(folder) != before


def test_a_pipe_or_a_dead_link_is_not_opened(folder):
    before = of(folder)
    os.mkfifo(folder / "a/pipe.jpg")
    (folder / "a/dead.jpg").symlink_to("nowhere")
    assert of(folder) != before
