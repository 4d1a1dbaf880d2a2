import json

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
        ("a.csv", 'name,n\nzebra,30\n"tench, Tinca tinca",1\n3 wheeler,2\n'),
        *(
            ("a.csv", f'{heading}\n2{zero},3 wheeler\n0{zero},zebra\n1{zero},"tench, Tinca tinca"')
            for heading in ("class_num,name", "code,animal", "label_encoded,label", "")
            for zero in ("", ".0")
        ),
        ("a.csv", ',name,code\n0,3 wheeler,2\n1,zebra,0\n2,"tench, Tinca tinca",1\n'),
        ("a.txt", "3 wheeler\t2\nzebra\t0\ntench, Tinca tinca\t1\n"),
        ("a.txt", "2.0 3 wheeler\n0.0 zebra\n1.0 tench, Tinca tinca\n"),
        ("a.txt", f"{NAMES}\n"),
        ("a.csv", f"{NAMES}\n"),
        ("a.yaml", "nc: 3\nnames:\n  2: 3 wheeler\n  0: zebra\n  1: tench, Tinca tinca\n"),
        (
            "a.json",
            json.dumps({"categories": [{"id": 7 * n, "name": x} for n, x in enumerate(NAMES)]}),
        ),
        ("a.py", f"CLASSES = {tuple(NAMES)}\n"),
        ("a.txt", "['zebra' 'tench, Tinca tinca'\n '3 wheeler']"),
        ("a.txt", "'zebra',\n'tench, Tinca tinca',\n'3 wheeler'"),
        ("a.txt", "{2: '3 wheeler',\n 0: 'zebra',\n 1: 'tench, Tinca tinca'}"),
        ("a.txt", "2: '3 wheeler',\n 0: 'zebra',\n 1: 'tench, Tinca tinca',\n"),
        ("a.json", "{'3 wheeler': 2.0, 'zebra': 0.0, 'tench, Tinca tinca': 1.0}"),
        ("a.tsv", "animal\tnumber\nzebra\t0\ntench, Tinca tinca\t1\n3 wheeler\t2\n"),
        ("a.json", '["zebra", "tench, Tinca tinca", "3 wheeler"]'),
        ("a.json", '{"3 wheeler": 2, "zebra": 0, "tench, Tinca tinca": 1}'),
        ("a.json", '{"id2label": {"2": "3 wheeler", "0": "zebra", "1": "tench, Tinca tinca"}}'),
    ],
)
def test_a_list_as_people_save_it(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_classes(tmp_path / name) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["1 star", "2 stars", "3 stars", "4 stars"],
        ["0 fingers", "1 finger"],
        ["grade 1", "grade 0"],
        ["20 mph", "50 mph", "7 tonnes"],
        ["crane", "crane", *"abcdefgh"],
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_numbers_that_are_names_stay_and_a_few_names_may_repeat(tmp_path, name, names):
    (tmp_path / name).write_text("\n".join(names))
    assert read_classes(tmp_path / name) == names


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
        ("a.yaml", b"names: {1: cat, 2: dog}", "numbered from 0"),
        ("a.yaml", b"names:\n- cat\n dog: [", "Line 3 of .* is not valid YAML"),
        ("a.json", b"[", "not valid JSON"),
        ("a.json", b'{"0": "cat", "2": "dog"}', "no gap"),
        ("a.txt", b"1 cent\n2 euro\n", "an index or part of the name"),
        ("a.txt", b"3: cat\n1: dog\n", "no gap"),
        ("a.txt", b"{'cat', 'dog'}", "list of names"),
        ("a.txt", b"array(['cat', 'dog'], dtype='<U3')", "plain Python list"),
        ("a.csv", b"id,name\n7,cat\n3,dog\n", "no gap"),
        ("a.csv", b"name,n\ncat,3\ndog,1\nfox,2\n", "column 'n' .* gives the order"),
        ("a.csv", b"id,code,name\n0,1,cat\n1,0,dog\n", "column 'code' .* gives the order"),
        ("a.csv", b"breed,category\npug,dog\nlab,dog\nmanx,cat\n", "'dog' 2 times"),
        ("a.json", b"3", "list of names"),
        ("a.csv", b"cat,chat\ndog,chien\n", "which column"),
        ("a.csv", b"file,label\na.jpg,cat\nb.jpg,dog\n", "labels pictures"),
    ],
)
def test_an_unclear_list_is_explained(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(rcjax.RcjaxError, match=message):
        read_classes(tmp_path / name)
