"""The papers' tables, with their figures as fractions or N-S scores."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rcjax.changes.turns import TURNS
from rcjax.papers.feature_lenses.changes import SCALES

HOST, SIFT = "host", "sift"  # The rows that are scored without a run of their own.

Figures = Sequence[float | None]  # One for each column.


class Row(NamedTuple):
    """A method.

    Attributes:
      run: a variant or a config file, then any KEY=VALUE settings.
      paper: the paper's figures, for each measure that the row reports.
    """

    label: str
    run: str
    paper: Mapping[str, Figures]


class Column(NamedTuple):
    """A test set.

    Attributes:
      keys: the entries of a measure whose mean it shows.
      variant: what it adds to each row's config.
    """

    label: str
    keys: tuple[str, ...]
    variant: str = ""


class Table(NamedTuple):
    """Rows and columns are keyed by the names that select them.

    Attributes:
      setting: what the paper's figures were measured on.
      measures: those of a row that the paper lacks.
    """

    title: str
    setting: str
    experiment: str
    measures: tuple[str, ...]
    columns: dict[str, Column]
    rows: dict[str, Row]


def tables(recipe: str) -> dict[str, Table]:
    return {
        "rccnn-1": _rccnn_distorted(),
        "rccnn-2": _rccnn_clean(),
        "rccnn-3": _rccnn_retrieval(),
        "lenses-1": _lenses_correlations(),
        "lenses-2": _lenses_losses(),
        "lenses-3": _lenses_baselines(recipe),
    }


_LABELS = {
    "plain": "CNN",
    "augment": "CNN + augmentation",
    "si": "SI-CNN",
    "st": "ST-CNN",
    "ti": "TI-CNN",
    "cls": "RC-CNN(Cls)",
    "conv": "RC-CNN(Conv+Cls)",
    "fc": "RC-CNN(FC+Cls)",
    "conv+fc": "RC-CNN(Conv+FC+Cls)",
    SIFT: "SIFT (reconstruction)",
    HOST: "ResNet",
    "dataaug": "DataAug",
    "xlayer": "Xlayer",
    "rp_rf": "RP_RF_1 (reconstruction)",
    "orn": "ORN",
    "lenses": "Lenses",
}


def label_of(run: str) -> str:
    return _LABELS.get(run, run)


def _rows(measures: Sequence[str], figures: Mapping[str, Sequence[Figures]]) -> dict[str, Row]:
    return {
        run: Row(label_of(run), run, dict(zip(measures, by_measure, strict=True)))
        for run, by_measure in figures.items()
    }


def _columns(*keys: str) -> dict[str, Column]:
    return {key: Column(key, (key,)) for key in keys}


def _rccnn_distorted() -> Table:
    figures: dict[str, Sequence[Figures]] = {
        "plain": [(0.367, 0.465, 0.533, 0.333), (0.577, 0.708, 0.769, 0.552)],
        "augment": [(0.365, 0.500, 0.540, 0.360), (0.583, 0.739, 0.776, 0.582)],
        "si": [(0.368, None, 0.538, None), (0.589, None, 0.773, None)],
        "st": [(0.372, 0.514, 0.538, 0.370), (0.593, 0.753, 0.773, 0.601)],
        "ti": [(0.373, 0.513, 0.550, 0.375), (0.602, 0.754, 0.785, 0.605)],
        "cls": [(0.381, 0.530, 0.558, 0.386), (0.608, 0.762, 0.788, 0.614)],
        "conv": [(0.387, 0.529, 0.568, 0.379), (0.617, 0.763, 0.797, 0.612)],
        "fc": [(0.387, 0.534, 0.565, 0.392), (0.614, 0.772, 0.793, 0.618)],
        "conv+fc": [(0.391, 0.533, 0.567, 0.389), (0.619, 0.767, 0.797, 0.621)],
    }
    columns = {name: Column(name, (name,), name) for name in ("R", "T", "S", "RTS")}
    title, measures = "RC-CNN's Table I: accuracy on distorted images", ("top1", "top5")
    setting = "AlexNet on ImageNet"
    return Table(title, setting, "rccnn", measures, columns, _rows(measures, figures))


def _rccnn_clean() -> Table:
    figures = {
        "plain": [(0.571,), (0.802,)],
        "si": [(0.573,), (0.803,)],
        "st": [(0.591,), (0.817,)],
        "ti": [(0.576,), (0.805,)],
        "conv+fc": [(0.580,), (0.808,)],
    }
    columns = {"none": Column("Clean", ("none",), "RTS")}
    title, measures = "RC-CNN's Table II: accuracy on clean images", ("top1", "top5")
    setting = "AlexNet on ImageNet"
    return Table(title, setting, "rccnn", measures, columns, _rows(measures, figures))


def _rccnn_retrieval() -> Table:
    figures = {
        "plain": [(3.518, 3.350)],
        SIFT: [(3.350, 3.295)],
        "si": [(3.531, 3.398)],
        "st": [(3.540, 3.412)],
        "ti": [(3.572, 3.483)],
        "conv+fc": [(3.727, 3.639)],
    }
    columns = {
        "alone": Column("Alone", ("upright",), "RTS"),
        "distractors": Column("With distractors", ("upright_with_distractors",), "RTS"),
    }
    title = "RC-CNN's Table III: N-S score in retrieval"
    setting = "AlexNet on UKBench, with a million of MIRFlickr's distractors"
    return Table(title, setting, "rccnn", ("ns",), columns, _rows(["ns"], figures))


def _lenses_correlations() -> Table:
    measures = ("top1", "host_top5", "host_correlation", "host_channel_correlation")
    figures = [
        (0.767, 0.511, 0.511, 0.509, 0.611, 0.370),
        (0.931, 0.736, 0.751, 0.743, 0.827, 0.609),
        (1.000, 0.529, 0.500, 0.525, 0.575, 0.371),
        (1.000, 0.711, 0.723, 0.710, 0.753, 0.550),
    ]
    title = "Feature Lenses' Table 1: what a change does to a host"
    columns, rows = _columns(*TURNS, *SCALES), _rows(measures, {HOST: figures})
    return Table(title, "ResNet-101 on ImageNet", "lenses", measures, columns, rows)


def _lenses_losses() -> Table:
    figures = {
        "mse": (0.010, 0.010, 0.010),
        "mse+tac": (0.590, 0.591, 0.594),
        "mae": (0.010, 0.010, 0.010),
        "mae+tac": (0.589, 0.589, 0.597),
    }
    rows = {loss: Row(loss.upper(), loss, {"top1": top1}) for loss, top1 in figures.items()}
    tac = {
        "top1": (0.600, 0.597, 0.598),
        "top1_known": (0.604, 0.601, 0.603),
        "turn_accuracy_by_change": (0.760, 0.807, 0.760),
    }
    rows["tac"] = Row("TAC", "lenses", tac)
    title = "Feature Lenses' Table 2: losses, and predicted against true turns"
    return Table(title, "ResNet-101 on ImageNet", "lenses", ("top1",), _columns(*TURNS[1:]), rows)


def _lenses_baselines(recipe: str) -> Table:
    columns = {"none": Column("Upright", ("none",)), "turned": Column("Turned", TURNS[1:])}
    figures: dict[str, Figures]
    if recipe == "imagenet":
        setting, columns = "ResNet-101 on ImageNet", columns | _columns(*SCALES)
        figures = {
            HOST: (0.767, 0.510, 0.602, 0.358),
            "dataaug": (0.744, 0.632, 0.634, 0.478),
            "xlayer": (0.767, 0.592, 0.626, 0.410),
            "lenses": (0.767, 0.598, 0.625, 0.431),
        }
    else:
        runs = (HOST, "dataaug", "xlayer", "rp_rf", "orn", "lenses")
        setting, top1 = "ResNet-18 on CIFAR-10", (0.376, 0.823, 0.531, 0.441, 0.407, 0.695)
        if recipe != "cifar10":
            setting, top1 = "ResNet-18 on MNIST", (0.320, 0.986, 0.822, 0.842, 0.574, 0.866)
            columns["turned"] = Column("MNIST-rot", ("mnist-rot",))
        figures = {run: (None, figure) for run, figure in zip(runs, top1, strict=True)}
    rows = _rows(["top1"], {run: [each] for run, each in figures.items()})
    title = "Feature Lenses' Table 3: lenses against the baselines"
    return Table(title, setting, "lenses", ("top1",), columns, rows)
