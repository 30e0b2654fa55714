"""The text of a frame's line, and whether a loop holds it."""

import ast
import tokenize
import warnings
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gpuwhy.model.stacks import Frame, library_path

LARGEST_FILE_BYTES = 2_000_000
LONGEST_TEXT = 300

_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class _File(NamedTuple):
    lines: list[str]
    looped: frozenset[int] | None = None


def with_source(frame: Frame, lines: list[str] | None = None) -> Frame:
    """A file is read when it is first met, so that editing it later in the run changes nothing."""
    file = _File(lines, _looped_lines("".join(lines))) if lines else _read(frame.file)
    if not 0 < frame.line <= len(file.lines):
        return frame
    in_loop = None if file.looped is None else frame.line in file.looped
    return frame._replace(source=file.lines[frame.line - 1].strip()[:LONGEST_TEXT], in_loop=in_loop)


def _read(name: str) -> _File:
    return _read_own(name) if library_path(name) is None else _read_library(name)


def _read_now(name: str) -> _File:
    try:
        if not Path(name).is_file() or Path(name).stat().st_size > LARGEST_FILE_BYTES:
            return _File([])
        with tokenize.open(name) as file:
            text = file.read()
    except (OSError, SyntaxError, ValueError):
        return _File([])
    return _File(text.split("\n"), _looped_lines(text) if library_path(name) is None else None)


# Apart, so that the many files of libraries do not push the user's out.
_read_own, _read_library = lru_cache(maxsize=256)(_read_now), lru_cache(maxsize=32)(_read_now)


def _looped_lines(text: str) -> frozenset[int] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):  # the job's Python may be newer than this one
        return None
    looped: set[int] = set()
    for node in ast.walk(tree):  # outer statements come first
        if isinstance(node, _LOOPS):
            looped.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
        elif isinstance(node, _FUNCTIONS):
            looped.difference_update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return frozenset(looped)
