from rcjax.hosts.classes import default_names, match_classes


def test_imagenet_classes_match_by_wordnet_id_name_or_synonym():
    names = ["n15075141", "tench, Tinca tinca", "tinca_tinca", "n02012849", "n03126707"]
    assert match_classes(names, default_names(1000)) == [999, 0, 0, 134, 517]


def test_an_exact_name_beats_a_loose_one():
    assert match_classes(["a", "A", "b", "n01440764"], ["A", "a", "B"]) == [1, 0, 2, None]
