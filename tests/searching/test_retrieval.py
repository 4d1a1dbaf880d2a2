import numpy as np
import pytest
from PIL import Image

import rcjax
from rcjax.cli import main
from rcjax.searching.retrieval import ns_scores, objects_of
from tests.helpers import write_pictures


def test_objects_are_told_by_folder_or_by_ukbench_number():
    paths = [
        "u/ukbench00003.jpg",
        "u/ukbench00004.jpg",
        "u/ukbench00007.jpg",
        "cup/1.png",
        "cup/2.png",
    ]
    assert objects_of(paths).tolist() == [1, 2, 2, 0, 0]
    with pytest.raises(rcjax.RcjaxError, match="two objects"):
        objects_of(paths[3:])


def test_the_score_counts_the_query_itself():
    """Two objects lie apart, and swap places when turned. A distractor lies within one."""

    def encode(paths, quarters):
        for index, path in enumerate(paths):
            place = float(path[2:])
            place = 1 - place if quarters else place
            yield index, np.array([1 - place, place])

    paths = ["a/.10", "a/.11", "a/.12", "a/.13", "b/.87", "b/.88", "b/.89", "b/.90"]
    scores = ns_scores(encode, paths, ["x/.115"], "test")
    assert {kind: found["score"] for kind, found in scores.items()} == {
        "upright": 4,
        "turned": 0,
        "upright_with_distractors": 3.5,
        "turned_with_distractors": 0,
    }
    assert scores["upright_with_distractors"]["standard_error"] == pytest.approx(0.5 / 2**0.5)


def test_sift_finds_textures_that_colour_cannot_tell_apart(trained, tmp_path, capsys):
    for number in range(4):
        blotches = np.random.default_rng(number).integers(0, 256, (20, 20), np.uint8)
        texture = np.asarray(Image.fromarray(blotches).resize((120, 120), Image.BICUBIC))
        views = [texture[y : y + 100, x : x + 100] for y in (0, 20) for x in (0, 20)]
        write_pictures(tmp_path / "data" / str(number), views)
    blanks = write_pictures(tmp_path / "blanks", np.zeros((4, 30, 30), np.uint8))
    flags = ["--data", str(tmp_path / "data"), "--distractors", str(blanks), "--sift", "300"]
    assert main(["retrieval", str(trained), *flags]) == 0
    *_, model, sift = capsys.readouterr().out.splitlines()
    assert sift.split() == ["SIFT", *["4.000", "±", "0.000"] * 4]
    assert 1 <= float(model.split()[1]) < 3.5
