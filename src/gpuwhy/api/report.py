"""Results as an HTML report or as Markdown."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, overload

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Result

if TYPE_CHECKING:
    from gpuwhy.analysis.gates import Outcome

File = str | os.PathLike[str]
_SNIFFED_BYTES = 512


@overload
def to_html(result: Result, path: None = None) -> str: ...
@overload
def to_html(result: Result, path: File) -> None: ...
def to_html(result: Result, path: File | None = None) -> str | None:
    """A diagnosis, comparison, prediction, search or fleet as one offline page: written to `path`, or else returned."""
    return _returned_or_saved(html_of(result), path)


@overload
def to_markdown(result: Result, path: None = None) -> str: ...
@overload
def to_markdown(result: Result, path: File) -> None: ...
def to_markdown(result: Result, path: File | None = None) -> str | None:
    """A diagnosis or comparison as a summary for a pull request: written to `path`, or else returned."""
    return _returned_or_saved(markdown_of(result), path)


def _returned_or_saved(text: str, path: File | None) -> str | None:
    """Never both, or a call that ends a notebook's cell would print megabytes."""
    if path is None:
        return text
    save(text, Path(path))
    return None


def html_of(result: Result, gates: Sequence["Outcome"] = ()) -> str:
    from gpuwhy.render.html import as_html, has_report

    if not (isinstance(result, Result) and has_report(result)):
        makers = "diagnose, compare, predict, search or fleet"
        raise GpuwhyError(f"A {type(result).__name__} has no HTML report. Give what {makers} returns.")
    return as_html(result, gates)


def markdown_of(result: Result, gates: Sequence["Outcome"] = ()) -> str:
    from gpuwhy.render.markdown import as_markdown

    return as_markdown(result, gates)


def check_html_path(path: Path, inputs: Iterable[File]) -> None:
    """Refuse, before any work, a path that cannot be written or that holds something other than a page."""
    if any(_is_same_file(path, Path(given)) for given in inputs):
        raise GpuwhyError(
            f"{path} is also an input or a recording, and the report would replace it. Give another name."
        )
    check_writable(path, "report.html")
    # `--html *.csv` would take the first log for the report's name.
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        with path.open("rb") as existing:
            start = existing.read(_SNIFFED_BYTES)
        if start and b"<html" not in start.lower():
            raise GpuwhyError(f"{path} exists and is not HTML, so it is left alone. Give a name such as report.html.")


def check_writable(path: Path, example: str) -> None:
    if path.is_dir():
        raise GpuwhyError(f"{path} is a folder. Give a file's name, such as {path / example}.")
    if not path.parent.is_dir():
        raise GpuwhyError(f"{path} cannot be written: there is no folder {path.parent}. Make it first.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise GpuwhyError(f"{path} cannot be written: permission denied. Choose another place.")


def save(text: str, path: Path) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise GpuwhyError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None


def _is_same_file(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else os.path.realpath(one) == os.path.realpath(other)
