from contextlib import closing

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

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
