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
from rcjax.auditing.summary import DESCRIPTIONS
from rcjax.core.outputs import text_kind
from rcjax.evaluation.distortions import render
from rcjax.evaluation.examples import Examples
from rcjax.hosts.predictor import Predictor

_THUMBNAIL = 192
PAGE = text_kind(
    r'(?s)\s*<!doctype html>\n<html lang="en">\n.{0,400}<link rel="icon" href="data:,">\n'
    r"<title>Audit of .*</html>\s*"
)


def render_page(
    report: Mapping[str, Any], models: Mapping[str, Predictor], examples: Examples
) -> str:
    def picture(model: str, index: int, distortion: str) -> str:
        preprocessing = models[model].preprocessing
        photo, _ = examples.dataset(preprocessing.exif).read(index)
        image, file = Image.fromarray(render(photo, index, distortion, preprocessing)), io.BytesIO()
        image.thumbnail((_THUMBNAIL, _THUMBNAIL))
        kind = "jpeg" if image.width > 64 else "png"  # A JPEG would smear a tiny picture.
        image.save(file, kind, quality=85)
        return _data_url(kind, file)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rcjax.auditing", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"svg": _svg, "percent": _percent}
    template = environment.get_template("page.html")
    return template.render(**report, plots=figures, picture=picture, descriptions=DESCRIPTIONS)


def _percent(fraction: float, sign: str = "") -> str:
    return f"{100 * fraction:{sign}.1f}"


def _svg(figure: Figure) -> str:
    """The browser draws the text, so names in any script appear."""
    file = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context({"svg.fonttype": "none"}):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Type"]))
    return _data_url("svg+xml", file)


def _data_url(kind: str, file: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
