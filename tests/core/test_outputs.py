import io
import os
import shutil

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
        assert os.fstat(file.fileno()).st_mode & 0o077 == 0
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
