"""Labels in tables. Opening a source decodes nothing, so the images here are empty files."""

import errno
import logging
from pathlib import Path

import pytest

from rcjax import RcjaxError
from rcjax.core.errors import UnreachableError
from rcjax.data.sources import is_packed, open_source


def write(root, images, tables=None):
    for name, text in (dict.fromkeys(images.split(), "") | (tables or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return root


def read(path, **options):
    """Each split, as "file=class" in the order of the files."""
    source, root = open_source(path, **options), path if path.is_dir() else path.parent
    names = [*source.classes, ""]
    return {
        split: " ".join(
            f"{Path(file).relative_to(root)}={names[label]}"
            for file, label in sorted(zip(dataset.paths, dataset.labels, strict=True))
        )
        for split in ("train", "validation", "test")
        if (dataset := getattr(source, split))
    }


def warnings_in(caplog):
    return "\n".join(r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING)


KAGGLE = " ".join(f"{s}_images/{i}.png" for s in ("train", "test") for i in range(4))
PETS = "train_images/0.png=cat train_images/1.png=dog train_images/2.png=dog train_images/3.png=cat"
CLEAN = "image,label\n0.png,cat\n1.png,dog\n2.png,dog\n3.png,cat\n"


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My pets, by image\nExported,today\n\n" + CLEAN.replace("\n", "\n,\n\n"),
        "Pets,\n" + CLEAN + "Total,4\n",
        CLEAN.replace(",", " , ").replace("dog", '"dog"'),
        CLEAN.replace(".png", ""),
        CLEAN.replace(".png", ".0"),
        CLEAN.replace(".png", ".JPG"),
        CLEAN.removeprefix("image,label\n"),
        CLEAN + CLEAN,
        "scan,cat,dog\nimg_9,1,0\n0,1,0\n1,0,1\n2,0,1\n3,1,0\n",
        CLEAN.replace("label", "animal"),
        "label,id\ncat,003\ndog,002\ndog,001\ncat,000\n",
        ",id,breed\n0,1,dog\n1,0,cat\n2,3,cat\n3,2,dog\n",
        ",id,breed\n0,img_9,pug\n1,1,dog\n2,0,cat\n3,3,cat\n4,2,dog\n",
        "id,taken,label\n0,2024/05/01,cat\n1,2024/05/02,dog\n2,2024/05/03,dog\n3,2024/06/03,cat\n",
        "id,age,label,class\n0,3,cat,a\n1,2,dog,a\n2,1,dog,b\n3,0,cat,b\n",
        "id,class_id,class_name\n0,0,cat\n1,1,dog\n2,1,dog\n3,0,cat\n",
        "id,weight,width,pet\n0,3.5,28,cat\n1,9.25,28,dog\n2,8.5,28,dog\n3,4.5,28,cat\n",
        "filename, cat, dog\n0.png, 1, 0\n1.png, 0, 1\n2.png, 0.0, 1e+00\n3.png, 1, 0\n",
        "path,label\ntrain_images\\0.png,cat\n./train_images/1.png,dog\n"
        "C:\\Users\\me\\train_images\\2.png,dog\n../input/pets/train/3.png,cat\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, table):
    others = {"sample_submission.csv": CLEAN.replace("dog", "cat"), "test.csv": "id\n0\n1\n2\n3\n"}
    write(tmp_path, KAGGLE, {"train.csv": table, **others})
    assert read(tmp_path) == read(tmp_path / "train.csv") == {"train": PETS}


@pytest.mark.parametrize(
    ("images", "tables", "expected"),
    [
        (
            "train/a1.jpg train/b2.jpg test/c3.jpg",
            {"labels.csv": "id,breed\na1,pug\nb2,collie\n"},
            {"train": "train/a1.jpg=pug train/b2.jpg=collie"},
        ),
        (  # The test set has the file that train lacks.
            "train/train/1.png train/train/2.png test/1.png test/2.png test/3.png",
            {"trainLabels.csv": "id,label\n1,frog\n2,ship\n3,frog\n"},
            {"train": "train/train/1.png=frog train/train/2.png=ship"},
        ),
        (
            "train/a.png train/b.png test/a.png",
            {
                "train/metadata.csv": "file_name,label\na.png,0.0\nb.png,1.0\n",
                "test/metadata.csv": "file_name,label\na.png,1\n",
            },
            {"train": "train/a.png=0 train/b.png=1", "test": "test/a.png=1"},
        ),
        (
            "train/a.rf.1.jpg train/b.rf.2.jpg valid/c.jpg",
            {
                "train/_classes.csv": "filename, x, y\na.rf.1.jpg, 1, 0\nb.rf.2.jpg, 0, 1\n",
                "valid/_classes.csv": "filename, x, y\nc.jpg, 0, 1\n",
            },
            {"train": "train/a.rf.1.jpg=x train/b.rf.2.jpg=y", "validation": "valid/c.jpg=y"},
        ),
        (
            "images/01.png images/001.png images/1.2.png images/1.3.png",
            {"labels.tsv": "id\tpet\tfold\n01\tx\ttrain\n001\ty\ttrain\n1.2\tx\tval\n1.3\ty\tTest"},
            {
                "train": "images/001.png=y images/01.png=x",
                "validation": "images/1.2.png=x",
                "test": "images/1.3.png=y",
            },
        ),
        (
            "images/a.png images/b.png images/c.png images/d.png",
            {
                "splits/train.csv": "id,site,target\na,arm,x\nb,leg,y\n",
                "splits/val.csv": "id,site,target\nc,arm,y\n",
                "splits/test.csv": "id,site\nd,arm\n",
            },
            {"train": "images/a.png=x images/b.png=y", "validation": "images/c.png=y"},
        ),
        (
            "a.png b.png c.png",
            {"labels.txt": "a.png 1\nb.png 2\nc.png 2\n", "test.txt": "c.png\n"},
            {"train": "a.png=1 b.png=2", "test": "c.png=2"},
        ),
        (
            "images_part_1/a.png images_part_2/a.png",
            {"train.csv": "path,label\nimages_part_1/a.png,x\nimages_part_2/a.png,y\n"},
            {"train": "images_part_1/a.png=x images_part_2/a.png=y"},
        ),
        (
            "0.png 1.png 2.png",
            {"train.csv": "id,label\n0,1\n1,0\n2,0\n", "labels.csv": "id,name\n0,cat\n1,dog\n"},
            {"train": "0.png=1 1.png=0 2.png=0"},
        ),
        (
            "Train/0/a.png Train/1/a.png Test/a.png",
            {"Train.csv": "unread\xff".encode("latin-1"), "Test.csv": "ClassId,Path\n1,Test/a.png"},
            {"train": "Train/0/a.png=0 Train/1/a.png=1", "test": "Test/a.png=1"},
        ),
        (
            "train/x/a.png train/y/b.png test/c.png",
            {"test.csv": "id,label\nc,7\n"},
            {"train": "train/x/a.png=x train/y/b.png=y"},
        ),
    ],
)
def test_layouts_as_they_are_shipped(tmp_path, images, tables, expected):
    assert read(write(tmp_path, images, tables)) == expected


def test_numbered_labels_are_in_numeric_order(tmp_path):
    write(tmp_path, "a.png b.png", {"labels.csv": "a.png,10\nb.png,2\n"})
    assert open_source(tmp_path).classes == ("2", "10")


def test_near_spellings_of_a_class_are_refused(tmp_path):
    table = "a.png,sea lion\nb.png,sea\xa0 lion\nc.png,Sea_lion.\n"
    write(tmp_path, "a.png b.png c.png", {"labels.csv": table})
    with pytest.raises(RcjaxError, match=r"both 'Sea_lion.' and 'sea lion'"):
        open_source(tmp_path)


def test_full_width_digits_are_not_further_classes(tmp_path):
    write(tmp_path, "a.png b.png", {"labels.csv": "a.png,1\nb.png,\uff11\n"})
    with pytest.raises(RcjaxError, match="has both '1' and"):
        open_source(tmp_path)


def test_a_sign_tells_classes_apart(tmp_path):
    write(tmp_path, "a.png b.png c.png", {"labels.csv": "a.png,AB+\nb.png,AB-\nc.png,AB\n"})
    assert open_source(tmp_path).classes == ("AB", "AB+", "AB-")


def test_one_hot_columns_beside_another_that_could_be_the_labels_are_refused(tmp_path):
    table = "file,male,female,finding\na.png,1,0,cyst\nb.png,0,1,cyst\nc.png,0,1,mole\n"
    write(tmp_path, "a.png b.png c.png", {"labels.csv": table})
    with pytest.raises(RcjaxError, match=r"could be the one-hot columns .*finding"):
        open_source(tmp_path)


def test_captions_are_not_classes(tmp_path, caplog):
    table = "id,caption\n" + "".join(f"{i},day {i} of the trip\n" for i in range(12))
    write(tmp_path, " ".join(f"{i}.png" for i in range(12)), {"train.csv": table})
    assert open_source(tmp_path).classes == ()
    assert "no labels" in warnings_in(caplog)


def test_what_is_left_out_is_counted(tmp_path, caplog):
    table = "image,label\n9.png,cat\n0.png,cat\n1.png,dog\n2.png,\n"
    write(tmp_path, KAGGLE, {"train.csv": table})
    assert read(tmp_path) == {"train": "train_images/0.png=cat train_images/1.png=dog"}
    for words in ("line 2 ('9.png')", "no label, such as line 5", "Leaving out 2 images"):
        assert words in warnings_in(caplog)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN + "\n1.png,cat\n", "Line 7 .* 'cat', but line 3 of train.csv gives it 'dog'"),
        ("id,kind,fur\n0,a,x\n1,a,y\n2,b,y\n", "any of 'kind', 'fur'.*heading \"label\""),
        ("id,a,b\n0,1,0\n1,1,1\n2,0,1\n", "line 3 .* 2 of 'a', 'b' are marked"),
        ("Pets,,\n0,0.png,a\n1,1.png,a\n2,2.png,b\n", "any of column 1, column 3"),
        ("id,price\n0,1.5\n1,2.25\n", "'price' holds measurements"),
        (CLEAN.replace("1.png,dog", "1.png,dog, big"), "Line 3 .* more than 2 cells"),
        (CLEAN.replace("1.png,dog", '1.png,"dog'), "line 3 .* Close its quote"),
        (CLEAN.replace("dog", "\xe9l\xe9phant").encode("latin-1"), "Line 3 .* not UTF-8"),
        ("id,label,split\n0,a,train\n1,b,holdout\n", "Line 3 .* the split 'holdout'"),
        ("image1,image2,label\n0.png,1.png,a\n2.png,3.png,b\n", "Columns 1 and 2"),
    ],
)
def test_a_table_that_reads_two_ways_is_explained(tmp_path, table, message):
    write(tmp_path, KAGGLE, {"train.csv": table})
    with pytest.raises(RcjaxError, match=message):
        open_source(tmp_path)
    assert open_source(tmp_path, labels=False).classes == ()


def test_an_id_that_fits_two_files_is_explained(tmp_path):
    write(tmp_path, "a.jpg a.png b.png", {"labels.csv": "id,label\na,x\nb,y\n"})
    with pytest.raises(RcjaxError, match=r"Line 2 .* could mean .*a\.jpg or .*a\.png"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    "stray",
    [
        {"out.csv": "path,class_index,class_name,score\n0.png,0,x,0.9\n1.png,1,y,0.8\n"},
        {"labels.csv": "path,class_index,class_name,score\n0.png,0,x,0.9\n1.png,1,y,0.8\n"},
        {"predictions.csv": CLEAN},
        {"notes.csv": "file,note\n0.png,blurry\n1.png,keep\n2.png,keep\n"},
        {"metadata.csv": "file_name,text\n0.png,a cat\n1.png,a dog\n2.png,a dog\n"},
        {"boxes.csv": "file,class\n0.png,cat\n0.png,dog\n"},
        {"train_log.csv": "epoch,loss\n0,3\n1,2\n2,2\n"},
        {"labels.txt": "0 cat\n1 dog\n"},
        {"budget.csv": b"\xff\xfe", "empty.csv": ""},
    ],
)
def test_a_stray_table_changes_nothing(tmp_path, stray):
    flat = write(tmp_path / "flat", "0.png 1.png 2.png 3.png 4.png", stray)
    assert read(flat) == {"train": "0.png= 1.png= 2.png= 3.png= 4.png="}
    sorted_out = write(tmp_path / "sorted", "a/0.png b/1.png", {"train.csv": CLEAN, **stray})
    assert read(sorted_out) == {"train": "a/0.png=a b/1.png=b"}


def test_a_table_of_any_name_can_be_the_source(tmp_path):
    write(tmp_path, "a.png b.png c.png", {"notes.csv": "file,pet\na.png,x\nb.png,y\n"})
    assert is_packed(tmp_path / "notes.csv")
    assert read(tmp_path / "notes.csv") == {"train": "a.png=x b.png=y"}
    assert read(tmp_path / "notes.csv", labels=False) == {"train": "a.png= b.png="}


def test_tiny_imagenet(tmp_path):
    tables = {
        "val/val_annotations.txt": "val_0.JPEG\tn02\t0\t1\t9\t8\nval_1.JPEG\tn01\t3\t2\t7\t9\n",
        "train/n01/n01_boxes.txt": "n01_0.JPEG\t0\t1\t9\t8\n",
        "wnids.txt": "n02\nn01\n",
        "words.txt": "n01\tgoldfish, Carassius auratus\nn02\tsalamander\n",
    }
    train = "train/n01/images/n01_0.JPEG train/n02/images/n02_0.JPEG"
    write(
        tmp_path, f"{train} val/images/val_0.JPEG val/images/val_1.JPEG test/images/0.JPEG", tables
    )
    assert read(tmp_path) == {
        "train": "train/n01/images/n01_0.JPEG=n01 train/n02/images/n02_0.JPEG=n02",
        "validation": "val/images/val_0.JPEG=n02 val/images/val_1.JPEG=n01",
    }
    assert read(tmp_path / "val") == {"train": "images/val_0.JPEG=n02 images/val_1.JPEG=n01"}
    assert read(tmp_path / "test") == {"train": "images/0.JPEG="}


@pytest.mark.parametrize("name", ["train.csv", "metadata.csv"])
def test_a_table_that_cannot_be_read_is_never_skipped(tmp_path, monkeypatch, name):
    def failing(*_):
        raise OSError(errno.EIO, "Input/output error")

    write(tmp_path, KAGGLE, {name: CLEAN})
    monkeypatch.setattr(Path, "open", failing)
    with pytest.raises(UnreachableError, match=f"{name}: Input/output error"):
        open_source(tmp_path)
