from typing import TypedDict

import pytest

from rcjax import RcjaxError
from rcjax.core.formats import Format


class Box(TypedDict):
    name: str
    sides: list[int]


FIRST = Format(version=1, schema=dict)
THIRD = Format(
    version=3,
    schema=Box,
    upgrades={
        2: lambda old: {"name": old["name"], "sides": [old["side"]] * 2},
        1: lambda old: {"name": "", **old},
    },
)


@pytest.mark.parametrize(
    ("version", "content", "expected"),
    [
        (1, {"side": 4}, {"name": "", "sides": [4, 4]}),
        (2, {"name": "a", "side": 5}, {"name": "a", "sides": [5, 5]}),
        (3, {"name": "b", "sides": [1, 2]}, {"name": "b", "sides": [1, 2]}),
    ],
)
def test_one_reader_takes_every_earlier_version(tmp_path, version, content, expected):
    Format(version, dict).write(tmp_path / "x.json", content)
    assert THIRD.read(tmp_path / "x.json") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 4}', "format 4, and this rcjax reads up to 3. Upgrade"),
        ('{"format_version": 3, "name": "a"}', "not as rcjax wrote it.*sides"),
        ("[]", "not written by rcjax"),
        ("{", "not valid"),
    ],
)
def test_foreign_json_is_refused(tmp_path, text, message):
    (tmp_path / "x.json").write_text(text)
    with pytest.raises(RcjaxError, match=message):
        THIRD.read(tmp_path / "x.json")


def test_json_saved_by_a_windows_editor_is_read(tmp_path):
    (tmp_path / "x.json").write_text('{"format_version": 1,\r\n"a": "é"}', encoding="utf-8-sig")
    assert FIRST.read(tmp_path / "x.json") == {"a": "é"}
