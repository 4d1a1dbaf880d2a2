from contextlib import closing

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rcjax import RcjaxError, measures
from rcjax.training.metrics import MetricWriter
from tests.helpers import read_metrics


def test_resuming_repeats_nothing_in_either_file(tmp_path):
    with closing(MetricWriter(tmp_path, 0)) as writer:
        for step in (1, 2, 3):
            writer.write(step, {"loss": step})
    with (tmp_path / "metrics.jsonl").open("a") as lines:
        lines.write('{"step": 4, "lo')
    with closing(MetricWriter(tmp_path, 2)) as writer:
        writer.write(3, {"loss": 30})

    expected = [(1, 1), (2, 2), (3, 30)]
    assert [(line["step"], line["loss"]) for line in read_metrics(tmp_path)] == expected
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == expected


def test_a_file_that_an_editor_has_saved_is_continued(tmp_path):
    text = '{"step": 1, "loss": 1}\r\n\r\n{"step": 2, "loss": 2}'
    (tmp_path / "metrics.jsonl").write_text(text, encoding="utf-8-sig")
    assert measures.history(tmp_path)["history"]["train"] == [[1, 1], [2, 2]]
    with closing(MetricWriter(tmp_path, 2)) as writer:
        writer.write(3, {"loss": 3})
    assert measures.history(tmp_path)["history"]["train"] == [[1, 1], [2, 2], [3, 3]]


@pytest.mark.parametrize("line", ["oops", "[]", '{"loss": 1}', '{"step": 2, "loss": "1"}'])
def test_a_wrong_line_is_named_and_kept(tmp_path, line):
    (tmp_path / "metrics.jsonl").write_text(text := f'{{"step": 1}}\n{line}\n')
    with pytest.raises(RcjaxError, match="line 2"):
        MetricWriter(tmp_path, 1)
    assert (tmp_path / "metrics.jsonl").read_text() == text
