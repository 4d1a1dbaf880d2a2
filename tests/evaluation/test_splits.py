from pathlib import Path

import pytest

from rcjax.evaluation.splits import files_by_split

SPLIT_COLUMN = "file,cat,dog,split\na.png,1,1,train\nb.png,0,1,test\nc.png,0,0,train\n"


@pytest.mark.parametrize(
    ("images", "tables", "training"),
    [
        ("train/x/a val/x/b test/x/c", {}, "a"),
        ("ds/Training/a ds/Testing/b", {}, "a"),
        ("train/x/a train/y/b test/c", {}, "ab"),
        ("a b test/c", {}, "ab"),
        ("bus/a car/b train/c", {}, "abc"),
        ("a x/b x/c", {}, "abc"),
        ("val/x/a val/y/b", {}, "ab"),
        ("images/a images/b images/c", {"labels.csv": SPLIT_COLUMN}, "ac"),
        ("a b c", {"train.txt": "a.png\nb.png\n", "test.txt": "c.png\n"}, "ab"),
        ("a b c", {"test_results.csv": "file\na.png\nb.png\nc.png\n", "x.csv": "1,2"}, "abc"),
    ],
)
def test_the_training_split_is_found_without_labels(tmp_path, images, tables, training):
    for name, text in ({f"{name}.png": "" for name in images.split()} | tables).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert "".join(Path(file).stem for file in files_by_split(tmp_path)["train"]) == training
