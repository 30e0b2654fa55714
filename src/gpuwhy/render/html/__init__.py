"""HTML reports: one offline file each. One module for each kind of result, with a function `render(result) -> Page`."""

from collections.abc import Sequence
from html import escape
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from gpuwhy.model.result import Result
from gpuwhy.render.html.page import Page, as_document, as_frame

if TYPE_CHECKING:
    from gpuwhy.analysis.gates import Outcome


def has_report(result: Result) -> bool:
    return find_spec(f"{__name__}.{result.kind}") is not None


def as_html(result: Result, gates: Sequence["Outcome"] = ()) -> str:
    return as_document(_page_of(result), gates)


def for_notebook(result: Result) -> str:
    """The report in a frame, or the text of a result that has none."""
    return as_frame(_page_of(result)) if has_report(result) else f"<pre>{escape(str(result))}</pre>"


def _page_of(result: Result) -> Page:
    page: Page = import_module(f"{__name__}.{result.kind}").render(result)
    return page
