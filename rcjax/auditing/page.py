"""The report as one HTML file, with its pictures inside it."""

import base64
import io
import warnings
from collections.abc import Mapping
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from rcjax.auditing import figures
from rcjax.auditing.reading import change_rows, mean_changes, replaced_hosts
from rcjax.auditing.text import gate_lines
from rcjax.auditing.verdicts import LIMITS
from rcjax.changes.change import Change
from rcjax.evaluation.distortions import render
from rcjax.evaluation.examples import Examples
from rcjax.hosts.predictor import Predictor

_THUMBNAIL = 192


def render_page(
    report: Mapping[str, Any],
    models: Mapping[str, Predictor],
    examples: Examples,
    changes: Mapping[str, Change],
) -> str:
    def picture(model: str, change: str, index: int | None = None) -> str:
        index = int(examples.under(changes[change]).indices[0]) if index is None else index
        pixels = render(examples, index, changes[change], models[model].preprocessing)
        image, file = Image.fromarray(pixels), io.BytesIO()
        image.thumbnail((_THUMBNAIL, _THUMBNAIL))
        kind = "jpeg" if image.width > 64 else "png"  # A JPEG would smear a tiny picture.
        image.save(file, kind, quality=85)
        return _data_url(kind, file)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rcjax.auditing"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"svg": _svg, "percent": _percent}
    score = "top1" if report["labelled"] else "agreement"
    environment.globals |= {**report, "score": score, "first": report["models"][0]}
    environment.globals |= {"plots": figures, "picture": picture, "change_rows": change_rows}
    environment.globals |= {"mean_changes": mean_changes, "gate_lines": gate_lines}
    template = environment.get_template("page.html")
    return template.render(replaced=replaced_hosts(report), limits=LIMITS[score])


def _percent(fraction: float, sign: str = "") -> str:
    return f"{100 * fraction + 0:{sign}.1f}"


def _svg(figure: Figure) -> str:
    """The browser draws the text, so names in any script appear."""
    file = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context({"svg.fonttype": "none"}):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Type"]))
    return _data_url("svg+xml", file)


def _data_url(kind: str, file: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
