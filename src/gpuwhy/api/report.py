"""Results as an HTML report or as Markdown."""

from typing import overload

from gpuwhy.argument_types import checks_types
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Result
from gpuwhy.output_file import HTML, MARKDOWN, File, Kind, write_output


@overload
def to_html(result: Result, path: None = None) -> str: ...
@overload
def to_html(result: Result, path: File) -> None: ...
@checks_types
def to_html(result: Result, path: File | None = None) -> str | None:
    """A diagnosis, comparison, prediction, search or fleet as one offline page: written to `path`, or else returned."""
    from gpuwhy.render.html import as_html, has_report

    if not (isinstance(result, Result) and has_report(result)):
        makers = "diagnose, compare, predict, search or fleet"
        raise GpuwhyError(f"A {type(result).__name__} has no HTML report. Give what {makers} returns.")
    return _returned_or_saved(as_html(result), HTML, path)


@overload
def to_markdown(result: Result, path: None = None) -> str: ...
@overload
def to_markdown(result: Result, path: File) -> None: ...
@checks_types
def to_markdown(result: Result, path: File | None = None) -> str | None:
    """A diagnosis or comparison as a summary for a pull request: written to `path`, or else returned."""
    from gpuwhy.render.markdown import as_markdown

    return _returned_or_saved(as_markdown(result), MARKDOWN, path)


def _returned_or_saved(text: str, kind: Kind, path: File | None) -> str | None:
    """Never both, or a call that ends a notebook's cell would print megabytes."""
    if path is None:
        return text
    write_output(path, kind, [text.encode(errors="replace")])
    return None
