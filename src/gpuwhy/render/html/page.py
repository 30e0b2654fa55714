"""The shell that every report shares: templates, styles and scripts, put into one file."""

import base64
import gzip
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from importlib.resources import files
from math import isfinite
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gpuwhy import __version__
from gpuwhy.model import words
from gpuwhy.model.words import with_units_glued

LONGEST_TEXT = 1200  # so that no name in a log can swell the file
_LONGEST_LABEL = 160  # in a chart, which may repeat it many times
_STYLES = ("theme.css", "page.css", "charts.css", "lines.css")
_SCRIPTS = ("charts.js", "timeline.js", "heatmap.js", "plane.js")
_CODE = re.compile(r"`([^`]+)`|(?<![\w-])(--[a-z][a-z-]{1,24})")
_WORDS = ("figure", "duration", "energy", "percent", "counted", "listed", "gpus_called", "money")


@dataclass(frozen=True)
class Page:
    template: str  # in templates/; it gets `context`, `title` and `gates`
    label: str  # the kind of report, as in "Diagnosis"
    title: str  # the answer in a sentence
    source: str | None
    context: Mapping[str, Any]
    simulated: bool = False


def as_document(page: Page, gates: Sequence[object] = (), *, packed: bool = False) -> str:
    """`packed` compresses Plotly to a third, which a notebook needs since it keeps a copy for each output."""
    body = _environment().get_template(page.template).render(**page.context, title=page.title, gates=gates)
    has_charts = 'data-chart="' in body
    return (
        _environment()
        .get_template("shell.html")
        .render(
            page=page,
            body=Markup(body),
            version=__version__,
            styles=_assets(_STYLES),
            scripts=_assets(_SCRIPTS) if has_charts else None,
            plotly=_plotly(packed) if has_charts else None,
            packed=packed,
        )
    )


def as_frame(page: Page) -> str:
    """For a notebook. The frame keeps its styles and the report's apart."""
    document = Markup.escape(as_document(page, packed=True))
    return _environment().get_template("frame.html").render(page=page, document=document)


def shortened(text: str, longest: int) -> str:
    """Kernels of one family, and paths in one folder, differ at their ends, so the middle goes."""
    tail = longest // 3
    return text if len(text) <= longest else f"{text[: longest - tail - 1]}…{text[-tail:]}"


def called(code: str) -> str:
    """A bottleneck, limiter or finding for a reader who does not know the codes."""
    return code.replace("_bound", "-bound").replace("_", " ").replace("gpu", "GPU").replace("hw ", "hardware ")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("gpuwhy.render.html"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update({name: getattr(words, name) for name in _WORDS})
    environment.filters.update(chart_json=_chart_json, shortened=shortened, prose=_prose, called=called)
    return environment


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _clean(value, LONGEST_TEXT)
    return "\u2013" if value is None else value


def _clean(text: str, longest: int) -> str:
    # A file's name can hold bytes that are not text.
    return words.printable(shortened(text, longest)).encode(errors="replace").decode()


def _prose(text: str) -> Markup:
    """Options, and what stands between backticks, are set as code. A number stays on one line with its unit."""
    parts = _CODE.split(_clean(text, LONGEST_TEXT))
    pieces = [Markup.escape(with_units_glued(parts[0]))]
    for quoted, option, after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        code = Markup("<code>%s</code>") % quoted if quoted else Markup('<code class="tight">%s</code>') % option
        pieces += [code, Markup.escape(with_units_glued(after))]
    return Markup().join(pieces)


def _chart_json(chart: object) -> Markup:
    """Safe inside a script element, which only a "<" can end."""
    return Markup(json.dumps(_chart_data(chart), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"))


def _chart_data(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _chart_data(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return [(int(number) if number % 1 == 0 else number) if isfinite(number) else None for number in value.tolist()]
    if isinstance(value, list | tuple | np.ndarray):
        return [_chart_data(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.9g}") if isfinite(value) else None
    return _clean(value, _LONGEST_LABEL) if isinstance(value, str) else value


def _assets(names: Sequence[str]) -> Markup:
    return Markup("\n".join((files(__package__) / "assets" / name).read_text(encoding="utf-8") for name in names))


@cache
def _plotly(packed: bool) -> Markup:
    """The npm package plotly.js-cartesian-dist-min 4.1.1, unchanged. It has lines, points and heat maps."""
    bundle = (files(__package__) / "assets" / "plotly-cartesian.min.js.gz").read_bytes()
    return Markup((base64.b64encode(bundle) if packed else gzip.decompress(bundle)).decode())
