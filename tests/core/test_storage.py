import os
import time

import pytest

from rcjax.core.storage import replacing


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("labels.csv", "old")]


def test_scratch_is_removed_only_once_it_has_lain_untouched_for_a_day(tmp_path):
    days = {".rcjax-partial-notes": 9, ".rcjax-partial-00000000": 0.9, ".rcjax-partial-11111111": 2}
    for name, age in days.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "half").touch()
        os.utime(tmp_path / name / "half", (0, time.time() - age * 86_400))
        os.utime(tmp_path / name, (0, 0))
    with replacing(tmp_path / "new") as scratch:
        scratch.touch()
    assert {path.name for path in tmp_path.iterdir()} == {"new", *list(days)[:2]}
