import flax.linen as nn
import numpy as np
import optax
import pytest

import rcjax
from rcjax.repairing.layers import with_dropout
from rcjax.repairing.parts import Bound
from rcjax.repairing.workspace import Workspace, progress_in
from tests.helpers import assert_trees_equal


class Line(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        return nn.Dense(1)(nn.Dropout(0.1, deterministic=not train)(x))[:, 0]


def trained(work, stop_at=None):
    """A line through y = 2x, and the number of batches that were drawn for it."""
    drawn = []

    def draw(rng):
        if len(drawn) == stop_at:
            raise KeyboardInterrupt
        drawn.append(rng.normal(size=(8, 1)).astype(np.float32))
        return drawn[-1]

    def objective(line, slope, x, keys):
        return (with_dropout(line, keys, x) - slope * x[:, 0]) ** 2

    start = Bound.init(Line(), 0, np.zeros((1, 1)))
    line = work.train("Line", start, objective, optax.sgd(0.05, 0.1), draw, 40, np.float32(2))
    return line.variables, len(drawn)


def test_a_module_trains_alike_when_resumed(tmp_path):
    alone, _ = trained(Workspace())
    assert alone["params"]["Dense_0"]["kernel"].item() == pytest.approx(1.8, abs=0.3)
    with pytest.raises(KeyboardInterrupt):
        trained(Workspace(folder=tmp_path), stop_at=35)
    resumed, batches = trained(Workspace(folder=tmp_path))
    assert batches < 15
    assert_trees_equal(resumed, alone)


def test_a_folder_takes_one_fit_at_a_time_and_keeps_only_unfinished_work(tmp_path, caplog):
    out = tmp_path / "new/fixed"
    with pytest.raises(KeyboardInterrupt), progress_in(out, "first") as folder:
        assert Workspace(folder=folder).stage("part", lambda: (1, np.eye(2)))[0] == 1
        with pytest.raises(rcjax.RcjaxError, match="Another repair"), progress_in(out, "second"):
            pass
        raise KeyboardInterrupt
    assert list(out.iterdir()) == [folder]
    (out / ".rcjax-fitting-notes").mkdir()
    with progress_in(out, "second") as other:
        assert Workspace(folder=other).stage("part", lambda: None) is None
    assert "Starting again" in caplog.text
    assert [path.name for path in out.iterdir()] == [".rcjax-fitting-notes"]
