import pytest

from rcjax import RcjaxError
from rcjax.core.storage import read_json, replacing


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("labels.csv", "old")]


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format_version": 99}', "Upgrade"), ("[]", "not written by rcjax"), ("{", "not valid")],
)
def test_foreign_json_is_refused(tmp_path, text, message):
    (tmp_path / "x.json").write_text(text)
    with pytest.raises(RcjaxError, match=message):
        read_json(tmp_path / "x.json")


def test_json_saved_by_a_windows_editor_is_read(tmp_path):
    (tmp_path / "x.json").write_text('{"format_version": 1,\r\n"a": "é"}', encoding="utf-8-sig")
    assert read_json(tmp_path / "x.json") == {"a": "é"}
