import contextlib
import io
import itertools
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest

from rcjax import RcjaxError
from rcjax.core.outputs import check_output, write_together, writing
from tests.helpers import ROOT

OURS = "ours"


def write_text(path, text, kind):
    write_together({path: text}, kind)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_order_of_writes_nothing_of_the_users_is_lost(tmp_path, caplog, seed):
    rng, path, mine = np.random.default_rng(seed), tmp_path / "out.txt", []
    for number in range(10):
        if rng.random() < 0.5:
            mine.append(rng.choice([rng.bytes(9) + b"!", b"ours 1, edited"]).item())
            path.write_bytes(mine[-1])
        write_text(path, f"ours {number}", OURS)
    backups = {f"out.txt.backup-{number}": text for number, text in enumerate(mine, 1)}
    assert contents(tmp_path) == {"out.txt": b"ours 9", **backups}
    assert all(name in caplog.text for name in backups)


def test_a_failed_job_moves_nothing_and_an_empty_file_needs_no_backup(tmp_path):
    (tmp_path / "mine").write_text("mine")
    with pytest.raises(KeyboardInterrupt), writing(tmp_path / "mine", OURS):
        raise KeyboardInterrupt
    (tmp_path / "empty").touch()
    write_text(tmp_path / "empty", "ours 1", OURS)
    assert contents(tmp_path) == {"mine": b"mine", "empty": b"ours 1"}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440])
def test_permissions_are_kept_and_never_widened_meanwhile(tmp_path, mode):
    write_text(path := tmp_path / ("x" * 255), "ours 1", OURS)
    path.chmod(mode)
    with writing(path, OURS) as file:
        assert Path(file.name).parent.stat().st_mode & 0o077 == 0
    assert path.stat().st_mode & 0o777 == mode


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "real").write_text("mine")
    (tmp_path / "link").symlink_to("real")
    write_text(tmp_path / "link", "ours 1", OURS)
    assert (tmp_path / "link").is_symlink()
    assert contents(tmp_path) == {"link": b"ours 1", "real": b"ours 1", "real.backup-1": b"mine"}


def test_a_descriptor_is_written_where_the_shell_left_it(tmp_path):
    (tmp_path / "all").write_text("earlier ")
    with (tmp_path / "all").open("ab", buffering=0) as shell:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{shell.fileno()}")
        check_output(tmp_path / "stdout", {})
        write_text(tmp_path / "stdout", "ours 1", OURS)
        assert (tmp_path / "all").read_text() == "earlier ours 1"
        shell.truncate(0)
        shell.seek(0)
        with writing(tmp_path / "stdout", OURS) as file:
            np.savez(file, x=[1, 2])
    assert list(np.load(io.BytesIO((tmp_path / "all").read_bytes()))["x"]) == [1, 2]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored", tmp_path / "stored"))
    os.link("embeddings-1.npz", "hard")
    for name, target in {"soft": "workdir-1/data.json", "loop": "loop"}.items():
        (tmp_path / "stored" / name).symlink_to(target)
    return tmp_path / "stored"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("workdir-1/config.json", "stored model"),
        ("workdir-1/results.json", "stored model"),  # It has none yet.
        ("workdir-1/checkpoints/10/variables/new", "stored model"),
        ("host/../lenses-1/host.json", "stored model"),
        ("repair-1/repair.json", "stored model"),
        ("repair-1/lenses-f9536cd00001.safetensors", "stored model"),
        ("host/config.json", "stored model"),
        ("soft", "stored model"),
        ("hard", "is an input"),
        ("loop", "back to itself"),
        ("loop/out.csv", "dead link"),
        ("hard/out.csv", "is a file"),
        ("host", "is a folder"),
    ],
)
def test_what_must_not_be_written_is_refused(stored, name, message):
    with pytest.raises(RcjaxError, match=message):
        check_output(stored / name, {"the gallery": ["embeddings-1.npz"]})


@pytest.mark.parametrize("name", ["workdir-1/labels.csv", "repair-1/report.json", "data.json"])
def test_an_output_may_lie_beside_a_model(stored, name):
    check_output(stored / name, {"the gallery": ["embeddings-1.npz"]})
    write_text(stored / name, "ours 1", OURS)
    assert (stored / name).read_text() == "ours 1"


def test_an_edit_is_noticed_even_with_the_same_size_and_time(tmp_path):
    write_text(path := tmp_path / "labels.csv", "cat", OURS)
    before = path.stat()
    path.write_text("dog")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    write_text(path, "cat", OURS)
    assert contents(tmp_path) == {"labels.csv": b"cat", "labels.csv.backup-1": b"dog"}


def test_a_moved_output_is_still_ours_and_a_renamed_one_is_the_users(tmp_path):
    write_text(tmp_path / "a/out", "first", OURS)
    folder = (tmp_path / "a").rename(tmp_path / "b")
    shutil.copy(folder / "out", folder / "final")
    for name in ("out", "final"):
        write_text(folder / name, "second", OURS)
    assert contents(folder) == {"out": b"second", "final": b"second", "final.backup-1": b"first"}


def test_without_a_cache_whatever_differs_is_backed_up(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: os.devnull)
    for text in ("first", "first", "second"):
        write_text(tmp_path / "out", text, OURS)
    assert contents(tmp_path) == {"out": b"second", "out.backup-1": b"first"}


@pytest.mark.parametrize("call", ["fsync", "replace", "unlink"])
@pytest.mark.parametrize("count", range(4))
def test_no_stop_leaves_a_new_file_beside_an_old_one(tmp_path, monkeypatch, call, count):
    files = [tmp_path / "report.html", tmp_path / "report.json"]
    write_together(dict.fromkeys(files, "old"), OURS)
    calls, real = itertools.count(), getattr(os, call)

    def stop(*arguments, **options):
        if next(calls) == count:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(os, call, stop)
        write_together(dict.fromkeys(files, "new"), OURS)
    assert set(tmp_path.iterdir()) <= set(files) and len(set(contents(tmp_path).values())) == 1


@pytest.mark.parametrize("large", ["report.html", "report.json"])
def test_a_write_that_has_no_room_is_named_and_changes_nothing(tmp_path, large):
    texts = {tmp_path / "report.html": "old", tmp_path / "report.json": "old"}
    write_together(texts, OURS)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(OSError, match=f"too large.*{large}"):
            write_together(dict.fromkeys(texts, "new") | {tmp_path / large: "new" * 10**6}, OURS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == {"report.html": b"old", "report.json": b"old"}


@pytest.mark.parametrize("weights", ["pytorch_model.bin", "model.safetensors.index.json"])
@pytest.mark.parametrize(
    "name", ["config.json", "processor_config.json", "pytorch_model-1-of-2.bin", "model.onnx"]
)
def test_every_part_of_a_pretrained_folder_is_refused(tmp_path, weights, name):
    (tmp_path / weights).write_text("weights")
    check_output(tmp_path / "labels.csv", {})
    for each in (name, weights):
        with pytest.raises(RcjaxError, match="stored model"):
            check_output(tmp_path / each, {})
