import errno
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import numpy as np
import pytest

from rcjax import RcjaxError
from rcjax.core import outputs
from rcjax.core.formats import Format
from rcjax.core.model_folders import ModelFolder


class Record(TypedDict):
    arrays: str
    host: str | None


FOLDER = ModelFolder("repair", "lenses", Format(version=1, schema=Record))


def host_in(folder, text):
    (folder / "checkpoints/1").mkdir(parents=True)
    (folder / "checkpoints/1/state").write_text(text)
    (folder / "config.json").write_text("{}")
    return folder


def save(folder, number, attachment=None):
    arrays = {"x": np.array([number])}
    FOLDER.save(folder, arrays, lambda file, host: {"arrays": file, "host": host}, attachment)
    return FOLDER.read_record(folder)


def tree(folder):
    return {str(x.relative_to(folder)): x.is_file() and x.read_bytes() for x in folder.rglob("*")}


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_an_attachment_is_copied_in_and_goes_with_its_model(tmp_path):
    out, hosts = tmp_path / "out", [host_in(tmp_path / text, text) for text in "ab"]
    for host in hosts:
        record = save(out, 1, host)
        assert tree(out / record["host"]) == tree(host)
        assert names(out) == {"repair.json", *record.values()}
    assert names(out) == {"repair.json", *record.values()}
    record = save(out, 2)
    assert record["host"] is None and names(out) == {"repair.json", record["arrays"]}


def test_a_model_may_be_saved_with_the_attachment_that_it_has(tmp_path):
    name = save(out := tmp_path / "out", 1, host := host_in(tmp_path / "a", "a"))["host"]
    for number, same in enumerate([shutil.copytree(out / name, tmp_path / "copy"), out / name]):
        assert save(out, number, same)["host"] == name
        assert len(names(out)) == 3 and tree(out / name) == tree(host)


def test_an_attachments_name_covers_the_names_of_its_files(tmp_path):
    first = save(tmp_path / "out", 1, host := host_in(tmp_path / "a", "a"))
    (host / "checkpoints/1").rename(host / "checkpoints/2")
    assert save(tmp_path / "out", 1, host)["host"] != first["host"]


def test_an_edited_record_is_kept_with_all_that_it_names(tmp_path, caplog):
    caplog.set_level("INFO", "rcjax")
    first = save(out := tmp_path / "out", 1, host_in(tmp_path / "a", "a"))
    (out / "repair.json").write_text(edited := json.dumps(first | {"note": "mine"}))
    second = save(out, 2, host_in(tmp_path / "b", "b"))
    assert (out / "repair.json.backup-1").read_text() == edited
    kept = {"repair.json.backup-1", *first.values()}
    assert names(out) == {"repair.json", *second.values(), *kept}
    assert all(name in caplog.text for name in kept)


@pytest.mark.parametrize(("again", "suffix"), [("a", ".backup-1"), ("b", "")])
def test_an_edited_attachment_is_kept(tmp_path, again, suffix):
    name = save(out := tmp_path / "out", 1, host_in(tmp_path / "a", "a"))["host"]
    (out / name / "config.json").write_text("mine")
    record = save(out, 2, host := host_in(tmp_path / "again", again))
    assert (out / f"{name}{suffix}/config.json").read_text() == "mine"
    assert tree(out / record["host"]) == tree(host)


@pytest.mark.parametrize("step", ["shutil.copyfileobj", "rcjax.core.outputs.write_record"])
def test_a_failure_leaves_nothing_behind(tmp_path, monkeypatch, step):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(tmp_path / "out", 1, host_in(tmp_path / "a", "a"))
    other = host_in(tmp_path / "b", "b")
    before = tree(tmp_path)
    monkeypatch.setattr(step, fail)
    for folder in ("out", "new/out"):
        with pytest.raises(OSError, match="No space"):
            save(tmp_path / folder, 2, other)
    assert tree(tmp_path) == before


def test_a_stop_just_after_the_record_leaves_the_new_model_whole(tmp_path, monkeypatch):
    def write_and_stop(*arguments, write=outputs.write_record):
        write(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(outputs, "write_record", write_and_stop)
    with pytest.raises(KeyboardInterrupt):
        save(out := tmp_path / "out", 1, host_in(tmp_path / "a", "a"))
    assert names(out) == {"repair.json", *FOLDER.read_record(out).values()}


def test_an_attachment_is_part_of_its_model(tmp_path):
    name = save(out := tmp_path / "out", 1, host_in(tmp_path / "a", "a"))["host"]
    with pytest.raises(RcjaxError, match="stored model"):
        outputs.check_output(out / name / "labels.csv", {})
    with pytest.raises(RcjaxError, match="stored model"):
        FOLDER.check_destination(out / name)
    (out / "repair.json").unlink()  # As after a kill.
    FOLDER.check_destination(out)


def test_saves_at_the_same_time_leave_one_whole_model(tmp_path):
    hosts = [host_in(tmp_path / text, text) for text in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: save(tmp_path / "out", n, hosts[n % 4]), range(16)))
    assert names(tmp_path / "out") == {
        "repair.json",
        *FOLDER.read_record(tmp_path / "out").values(),
    }
