"""Terminal output. One module for each kind of result, with a function `render(result, width)`."""

from importlib import import_module

from gpuwhy.model.result import Result
from gpuwhy.render.text.layout.page import Page

PIPED_WIDTH = 80
WIDEST = 110  # longer lines of prose are hard to follow


def page_of(result: Result, width: int) -> Page:
    page: Page = import_module(f"gpuwhy.render.text.{result.kind}").render(result, width)
    return page


def as_text(result: Result) -> str:
    return page_of(result, PIPED_WIDTH).plain()
