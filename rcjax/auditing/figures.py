"""Draws the plots of an audit. `rcjax.plots` says what they take."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rcjax.auditing.rows import metric_of, title_of
from rcjax.core.errors import choose

Results = Mapping[str, Mapping[str, Any]] | Sequence[Mapping[str, Any]]
_Series = tuple[Mapping[str, Any], dict[str, Any]]  # A model's result, and its line's style.

_AXES = {"angle": "Angle (degrees)", "shift": "Diagonal shift (sides)", "scale": "Scale"}
_MARKERS = "osD^vP*X"
_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.markersize": 3.5,
    "legend.frameon": False,
}
_styled = matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows it even if pyplot was never imported."""
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=130)
        return file.getvalue()


@_styled
def accuracy(results: Results) -> Figure:
    """Draws each model's score under each change.

    Args:
      results: what `measures.accuracy` gave, by each model's name.

    Returns:
      A figure with a row for each change. A dot is a score, and its bar is the 95% interval.
    """
    figure, axes, series = _panel(results)
    for number, (result, style) in enumerate(series):
        label, scores = _score(result)
        values = 100 * np.array(list(scores.values()))
        errors = np.abs(100 * np.array([result["interval"][name] for name in scores]).T - values)
        rows = np.arange(len(values)) + 0.5 * ((number + 0.5) / len(results) - 0.5)
        axes.errorbar(values, rows, xerr=errors, linestyle="", **style)
        axes.set_yticks(range(len(scores)), list(scores), parse_math=False)
        axes.set(xlabel=label, xlim=(0, 101), ylim=(len(scores) - 0.5, -0.5))
    return figure


@_styled
def curve(results: Results, transform: str = "angle") -> Figure:
    """Draws how the score falls as images are turned, shifted, scaled or otherwise changed.

    Args:
      results: what `measures.curves` gave, by each model's name, or an audit's "models".
      transform: "angle", "shift" or "scale", or a range that was audited, such as "blur:1-4".

    Returns:
      A figure with a line for each model, in a band that is its 95% interval.
    """
    figure, axes, series = _panel(results)
    axes.set_xlabel(_AXES.get(transform, f"Strength of {transform}"), parse_math=False)
    axes.set_ylim(0, 101)
    for result, style in series:
        points = choose(result["curves"], transform, "transform")
        label, scores = _score(points)
        low, high = 100 * np.array(points["interval"]).T
        axes.plot(points["values"], 100 * np.array(scores), **style)
        axes.fill_between(points["values"], low, high, color=style["color"], alpha=0.12, lw=0)
        axes.set_ylabel(label)
    if transform == "angle":
        axes.set_xticks(range(-180, 181, 90))
    return figure


@_styled
def consistency(results: Results, *, relative: bool = False) -> Figure:
    """Draws how much each layer's output moves when an image is turned: RC-CNN's Figure 5.

    Args:
      results: what `measures.consistency` gave, by each model's name.
      relative: divides each loss by that between different images, so that layers compare.

    Returns:
      A figure with a line for each model, across its layers. Lower is more invariant.
    """
    figure, axes, series = _panel(results)
    key = "relative_consistency" if relative else "consistency"
    _by_layer(axes, [(result[key], style) for result, style in series])
    if relative:
        axes.set(ylabel="Loss, over that between two images", ylim=(0, None))
    else:
        # An invariant layer's loss is zero, which a plain log scale can't show.
        has_zero = any(0 in result[key].values() for result, _ in series)
        axes.set_yscale("symlog" if has_zero else "log")
        axes.set_ylabel("Consistency loss")
    return figure


@_styled
def invariance(results: Results, transform: str = "angle") -> Figure:
    """Draws each layer's invariance score: RC-CNN's Figure 8.

    Args:
      results: what `measures.invariance` gave, by each model's name.
      transform: "angle", "shift" or "scale".

    Returns:
      A figure with a line for each model, across its layers. Higher is more invariant.
    """
    choose(_AXES, transform, "transform")
    figure, axes, series = _panel(results)
    _by_layer(axes, [(r["invariance"][transform], style) for r, style in series])
    axes.set(ylabel=f"Invariance to {transform}", ylim=(0, None))
    return figure


@_styled
def history(results: Results) -> Figure:
    """Draws the losses during training: RC-CNN's Figure 7.

    Args:
      results: what `measures.history` gave, by each model's name. Models without one are left out.

    Returns:
      A figure with each model's training loss as a solid line, and its test loss as a dashed one.
    """
    figure, axes, series = _panel(results, needs="history")
    for result, style in series:
        for phase, points in result["history"].items():
            look: dict[str, Any] = {"linestyle": "--"} if phase == "test" else {"marker": ""}
            axes.plot(*np.reshape(points, (-1, 2)).T, **style | look)
    axes.set(xlabel="Step", ylabel="Loss: training solid, test dashed", ylim=(0, None))
    return figure


@_styled
def correlation(results: Results, *, pooled: bool = False) -> Figure:
    """Draws the score against how well the last feature map is kept: Feature Lenses' Figure 2.

    Args:
      results: what `measures.correlation` gave, by each model's name.
      pooled: uses the correlation of each channel's mean, instead of that of the whole map.

    Returns:
      A figure with a point for each model and change. As in the paper, its line is fitted to all
      the points but those of the clean images.
    """
    figure, axes, series = _panel(results)
    key, fitted = "channel_correlation" if pooled else "correlation", []
    for result, style in series:
        label, scores = _score(result)
        points = {name: (r, 100 * scores[name]) for name, r in result.get(key, {}).items()}
        axes.plot(*np.reshape(list(points.values()), (-1, 2)).T, linestyle="", **style)
        axes.set_ylabel(label)
        fitted += [point for name, point in points.items() if name != "none"]
    x, y = np.reshape(fitted, (-1, 2)).T
    if len(x) > 1 and np.ptp(x) > 1e-3:
        axes.plot(*np.polynomial.Polynomial.fit(x, y, 1).linspace(2), color="grey", lw=0.8)
    axes.set_xlabel(f"Correlation of the {'channel means' if pooled else 'whole map'}")
    return figure


@_styled
def spin(result: Mapping[str, Any]) -> Figure:
    """Draws one model's answers as one image turns full circle: RC-CNN's Figure 6.

    Args:
      result: what `measures.spin` gave.

    Returns:
      A figure with three strips along the angle: the embedding's main components, a classifier's
      confidence in the expected class, and whether the answer is right.
    """
    turned, figure = result["spin"], _Figure((3.9, 2.6), layout="constrained")
    strips = {
        "Components": (turned["components"], "RdBu", -0.5, 0.5),
        "Confidence": ([turned.get("confidence")], "gray", 0, 1),
        "Right": ([turned["right"]], ListedColormap(["#b2182b", "#7fd18b"]), 0, 1),
    }
    if "confidence" not in turned:
        del strips["Confidence"]
    rows = figure.subplots(len(strips), sharex=True, height_ratios=(8, 1, 1)[: len(strips)])
    for axes, (name, (values, colours, low, high)) in zip(rows, strips.items(), strict=True):
        layout = {"aspect": "auto", "extent": (-180, 180, 1, 0), "interpolation": "nearest"}
        axes.imshow(np.array(values, float), colours, vmin=low, vmax=high, **layout)
        axes.set_yticks([0.5], [name])
    rows[-1].set(xlabel=_AXES["angle"], xticks=range(-180, 181, 90))
    return figure


@_styled
def tiles(pictures: Sequence[np.ndarray], titles: Sequence[str]) -> Figure:
    """Lays out pictures, five to a row."""
    rows = max(1, math.ceil(len(pictures) / 5))
    figure = _Figure((8, 2.1 * rows), layout="constrained")
    for place, (picture, title) in enumerate(zip(pictures, titles, strict=True), 1):
        axes = figure.add_subplot(rows, 5, place)
        axes.imshow(picture)
        axes.set_title(title, fontsize=8, parse_math=False)
        axes.set_axis_off()
    return figure


def _panel(results: Results, needs: str = "") -> tuple[Figure, Axes, list[_Series]]:
    """Starts a plot that fits a phone, with a legend of the models whose result has `needs`.

    A model has the same colour and marker in every plot.
    """
    named = results if isinstance(results, Mapping) else {x["name"]: x for x in results}
    series: dict[str, _Series] = {
        name: (result, {"color": f"C{number}", "marker": _MARKERS[number % len(_MARKERS)]})
        for number, (name, result) in enumerate(named.items())
        if not needs or needs in result
    }
    figure = _Figure((3.9, 2.8 + 0.2 * len(series)), layout="constrained")
    keys = [Line2D([], [], **style) for _, style in series.values()]
    names = [textwrap.fill(name, 48) for name in series]
    for text in figure.legend(keys, names, loc="outside upper left").get_texts():
        text.set_parse_math(False)
    axes = figure.subplots()
    axes.grid(alpha=0.25)
    return figure, axes, list(series.values())


def _by_layer(axes: Axes, lines: Sequence[tuple[Mapping[str, float], dict[str, Any]]]) -> None:
    """Models with different layers share the axis, and each ends in its logits."""
    names = dict.fromkeys(layer for values, _ in lines for layer in values)
    layers = sorted(names, key=lambda layer: layer == "logits")
    for values, style in lines:
        axes.plot([layers.index(layer) for layer in values], list(values.values()), **style)
    axes.set_xticks(range(len(layers)), layers, rotation=45, ha="right", parse_math=False)


def _score(result: Mapping[str, Any]) -> tuple[str, Any]:
    return f"{title_of(result)} (%)", result[metric_of(result)]
