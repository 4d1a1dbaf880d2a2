import pytest

import rcjax
from rcjax.hosts.class_lists import read_classes
from tests.helpers import write_classes

NAMES = ["zebra", "tench, Tinca tinca", "3 wheeler"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "zebra\ntench, Tinca tinca\n3 wheeler"),
        ("a.names", "\ufeffzebra \r\n\r\ntench, Tinca tinca\r\n3 wheeler\r\n\r\n"),
        ("a.txt", 'zebra, "tench, Tinca tinca", 3 wheeler\n'),
        ("a.txt", "0 zebra\n1 tench, Tinca tinca\n2 3 wheeler\n"),
        ("a.txt", "2: tench, Tinca tinca\n1: zebra\n3: 3 wheeler\n"),
        ("a.csv", 'zebra\n"tench, Tinca tinca"\n3 wheeler\n'),
        ("a.csv", 'name\nzebra\n"tench, Tinca tinca"\n3 wheeler\n'),
        (
            "a.csv",
            "Ours;;\nid;class_name;count\n2;3 wheeler;9\n0;zebra;9\n1;tench, Tinca tinca;7\n",
        ),
        ("a.csv", ',0\n0,zebra\n1,"tench, Tinca tinca"\n2,3 wheeler\n'),
        ("a.csv", 'name,n\nzebra,3\n"tench, Tinca tinca",1\n3 wheeler,2\n'),
        ("a.tsv", "animal\tnumber\nzebra\t0\ntench, Tinca tinca\t1\n3 wheeler\t2\n"),
        ("a.json", '["zebra", "tench, Tinca tinca", "3 wheeler"]'),
        ("a.json", '{"3 wheeler": 2, "zebra": 0, "tench, Tinca tinca": 1}'),
        ("a.json", '{"id2label": {"2": "3 wheeler", "0": "zebra", "1": "tench, Tinca tinca"}}'),
    ],
)
def test_a_list_as_people_save_it(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_classes(tmp_path / name) == NAMES


def test_a_training_folder_is_sorted_as_text_and_found_among_splits(tmp_path):
    write_classes(tmp_path / "train", dict.fromkeys(["2", "10", "b", "C", ".ipynb_checkpoints"], 1))
    write_classes(tmp_path / "val", {"2": 1})
    assert read_classes(tmp_path) == read_classes(tmp_path / "train") == ["10", "2", "C", "b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"\n\n", "names no classes"),
        ("a.txt", "cat\ndog".encode("utf-16"), "not UTF-8"),
        ("a.csv", b"index,name\n", "names no classes"),
        ("a.csv", b"index,name\n0,\n1,\n", "a name in each row"),
        ("a.yaml", b"names:\n- cat\n", "is YAML"),
        ("a.json", b"[", "not valid JSON"),
        ("a.json", b'{"0": "cat", "2": "dog"}', "no gap"),
        ("a.json", b"3", "list of names"),
        ("a.csv", b"cat,chat\ndog,chien\n", "which column"),
        ("a.csv", b"file,label\na.jpg,cat\nb.jpg,dog\n", "labels pictures"),
    ],
)
def test_an_unclear_list_is_explained(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(rcjax.RcjaxError, match=message):
        read_classes(tmp_path / name)
