"""One module a format, found by listing this folder. Each has the four names of `Format`.

One that can hand over a long log a stretch at a time also has `parts(log, options, part_rows)`.
Those named with a leading underscore are shared parts. Every module is imported to recognise most logs, so heavy
imports belong inside `read`.
"""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Protocol, cast

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.csv_header import Header
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.source import Source


class Format(Protocol):
    NAME: str
    PRIORITY: int  # of formats that start on the same line, the highest is chosen; any CSV has 0

    def locate(self, log: Source) -> int | Header | None:
        """Where in `log.head` this format's first line starts, or None. `log.find` and `find_header` give just that."""

    def read(self, log: Source, options: ReadOptions) -> RawLog:
        """The log's rows. Raises `log.refusal(cause)` if there is nothing to use."""


@cache
def all_formats() -> tuple[Format, ...]:
    names = (module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))
    modules = [import_module(f"{__name__}.{name}") for name in names]
    return tuple(sorted(cast(list[Format], modules), key=lambda module: -module.PRIORITY))


def format_of(log: Source) -> Format | None:
    """The format of the log's first data."""
    from gpuwhy.readers.logs.formats import any_csv

    if any_csv.is_nvidia_smis(log):  # the commonest log need not wait for all the others to load
        return cast(Format, any_csv)
    earliest: tuple[int, Format] | None = None
    for candidate in all_formats():
        found = candidate.locate(log)
        start = found.start if isinstance(found, Header) else found
        if start == 0:
            return candidate
        if start is not None and (earliest is None or start < earliest[0]):
            earliest = start, candidate
    return earliest[1] if earliest else None
