from pathlib import Path

import pytest

from rcjax import RcjaxError
from rcjax.evaluation.pairs import match_pairs


def pairs(folder, before, after):
    for side, names in {"before": before, "after": after}.items():
        for name in names:
            (folder / side / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / side / name).touch()
    found = match_pairs(folder / "before", folder / "after")
    return [tuple(Path(file).name for file in pair) for pair in found]


def test_pairs_match_whatever_their_extensions_accents_and_junk(tmp_path):
    before, after = ["a/1.jpg", "b/1.jpg", "é.v2.png"], ["a/1.PNG", "b/1.tif", "e\u0301.v2.jpg"]
    assert pairs(tmp_path, before, [*after, ".DS_Store"]) == [
        ("1.jpg", "1.PNG"),
        ("1.jpg", "1.tif"),
        ("é.v2.png", "e\u0301.v2.jpg"),
    ]


@pytest.mark.parametrize(
    ("after", "message"),
    [(["1.jpg", "3.jpg"], r"2 of the images.*2\.jpg.*3\.jpg"), (["1.jpg", "1.png"], "Rename one")],
)
def test_unmatched_pairs_are_named(tmp_path, after, message):
    with pytest.raises(RcjaxError, match=message):
        pairs(tmp_path, ["1.jpg", "2.jpg"], after)
