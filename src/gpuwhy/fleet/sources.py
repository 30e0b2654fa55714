"""Where a cluster's samples come from, and Slurm's records if there are any."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuwhy.fleet.inputs.split_by_host import Piece, files_of, pieces_of
from gpuwhy.fleet.slurm.allocations import Allocations
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.words import listed
from gpuwhy.output_file import File
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.prometheus.window import Window
from gpuwhy.readers.slurm.read import ask_sacct, read_saved
from gpuwhy.readers.slurm.records import COMMAND, Records, joined
from gpuwhy.readers.sniff import sacct_format
from gpuwhy.readers.source import STANDARD_INPUT, Source, name_of


@dataclass(frozen=True)
class Sources:
    name: str  # the server's address, or the files as they were given
    url: str | None
    pieces: list[Piece]
    options: ReadOptions
    saved: list[Records]
    asks_sacct: bool

    @property
    def has_records(self) -> bool:
        return bool(self.saved) or self.asks_sacct

    def allocations(self, window: Window, narrowing: Sequence[str] = ()) -> Allocations | None:
        """At least those in the window, and of them those that sacct's options `narrowing` pick."""
        if self.asks_sacct:
            return Allocations(joined([ask_sacct(window, narrowing)]))
        return self._from_saved if self.saved else None

    @cached_property
    def _from_saved(self) -> Allocations:
        if (records := joined(self.saved)).rows.is_empty():
            raise GpuwhyError(f"sacct's output has no job that ran. Check its start time and --allusers:\n  {COMMAND}")
        return Allocations(records)


def sources_of(paths: Sequence[File], url: str | None, options: ReadOptions, *, asks_sacct: bool) -> Sources:
    report_progress("Listing files")
    logs, saved = [], []
    for given in paths:
        is_pipe = str(given) == STANDARD_INPUT or Path(given).is_fifo()
        if is_pipe and sacct_format(source := Source.open(given)):  # `files_of` refuses any other
            saved.append(read_saved(source))
            continue
        for path in files_of(Path(given)):
            if _is_of_sacct(path):
                saved.append(read_saved(Source.open(path)))
            else:
                logs.append(path)
    name = listed([name_of(path) for path in paths], 3)
    if saved and asks_sacct:
        raise GpuwhyError(f"{name}: sacct's output is here already. Leave out that or --sacct.")
    if saved and not logs and not url:
        raise GpuwhyError(f"{name}: Slurm's accounting has no readings. Add the nodes' GPU logs, or --prometheus URL.")
    if bool(logs) == bool(url):
        raise GpuwhyError(
            f"Give folders or files of logs, or a server with --prometheus URL{', but not both' * bool(url)}."
        )
    if not url:
        return Sources(name, None, pieces_of(logs), options, saved, asks_sacct)
    if options != ReadOptions():
        raise GpuwhyError("The options for reading a log do not apply to --prometheus. Leave them out.")
    from gpuwhy.readers.prometheus.server import base_address

    return Sources(base_address(url), url, [], options, saved, asks_sacct)


def _is_of_sacct(path: Path) -> bool:
    with suppress(GpuwhyError, OSError):  # reading it as a log will say what is wrong
        return sacct_format(Source.open(path)) is not None
    return False
