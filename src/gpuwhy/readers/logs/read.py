"""From files, folders and bytes to clean Telemetry."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.model.words import counted, listed
from gpuwhy.output_file import is_report
from gpuwhy.readers import sniff
from gpuwhy.readers.logs.formats import any_csv, dcgmi_dmon, format_of, nvidia_smi_dmon, nvidia_smi_pmon, recording
from gpuwhy.readers.logs.normalize.match_gpus import listing_order
from gpuwhy.readers.logs.normalize.one_log import normalize
from gpuwhy.readers.logs.normalize.to_telemetry import to_telemetry
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse import task_prefix
from gpuwhy.readers.logs.parse.time_prefix import without_stamp_prefix
from gpuwhy.readers.logs.stages import Identity, RawLog, TimedLog
from gpuwhy.readers.source import STANDARD_INPUT, Source, name_of, naming

BREAKS_OFF = Note("skipped_lines", "The compressed file breaks off; the rest is lost.")
_MONITORS: tuple[object, ...] = (dcgmi_dmon, nvidia_smi_dmon, nvidia_smi_pmon)
_SIMULATED = r"\A(?:.*\n){0,10}\"?# ?simulated"


def read_paths(
    paths: Sequence[str | os.PathLike[str]], options: ReadOptions, leaving_out: Sequence[Path] = ()
) -> Telemetry:
    """A file that is named must be readable. Other files in a folder are passed over, with a note."""
    logs: list[TimedLog] = []
    refusals: list[tuple[str, str]] = []
    for given in dict.fromkeys(os.fspath(path) for path in paths):
        if given == STANDARD_INPUT or not Path(given).is_dir():
            logs.append(read_log(Source.open(given), options))
            continue
        found = len(logs)
        for path in (path for path in files_in(Path(given)) if path not in leaving_out):
            try:
                logs.append(read_log(Source.open(path), options))
            except GpuwhyError as error:
                refusals.append((str(path.relative_to(given)), str(error)))
        if len(logs) == found:
            cause = f"For one, {refusals[-1][1]}" if refusals else f"It is empty. {sniff.RECORD_ADVICE}"
            raise GpuwhyError(f"{given}: this folder holds no GPU log. {cause}")
    notes = []
    if refusals:
        names = listed([name for name, _ in refusals], 4)
        message = f"Passed over {counted(len(refusals), 'file')}: {names}. Give one alone to see why."
        notes.append(Note("skipped_files", message))
    if len(logs) == len(paths) == 2 and all(log.format == recording.NAME for log in logs):
        first, second = sorted(logs, key=TimedLog.span_s)
        if first.gpus == second.gpus and first.span_s()[1] < second.span_s()[0]:
            notes.append(sniff.TWO_RUNS)
    report_progress("Checking the readings")
    return to_telemetry(logs, name_of_all(paths), notes)


def name_of_all(paths: Sequence[str | os.PathLike[str]]) -> str:
    return listed([name_of(path) for path in paths], 3)


def read_bytes(content: bytes, name: str = "standard input", options: ReadOptions | None = None) -> Telemetry:
    """Reads a log that is in memory, such as the header and latest lines of one that is still growing."""
    return to_telemetry([read_log(Source(content, name), options or ReadOptions())], name, [])


def files_in(folder: Path) -> Iterator[Path]:
    """The files under a folder that are neither hidden nor gpuwhy's reports, with log.2 before log.10."""
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names, key=lambda name: listing_order(Identity(host=name))):
            if not name.startswith(".") and Path(root, name).is_file() and not is_report(Path(root, name)):
                yield Path(root, name)


def read_log(log: Source, options: ReadOptions) -> TimedLog:
    log.may_break_off = True  # its writer may have been stopped, or may still be at work
    sniff.refuse_if_no_log(log)
    label = task_prefix.usual_label(log)
    # The monitors' readers follow host names themselves, without holding the whole text.
    is_followed = label is not None and label[:1].isalpha() and ":" in label and format_of(log) in _MONITORS
    raw = _read_by_label(log, options) if label and not is_followed else None
    raw = raw or _read_in_own_format(without_stamp_prefix(log), options)
    raw.simulated |= is_simulated(log)
    if log.breaks_off:
        raw.notes.append(BREAKS_OFF)
    return normalize(raw, log.name, options)


def is_simulated(log: Source) -> bool:
    return log.find(_SIMULATED, holding="simulated") is not None


def _read_by_label(log: Source, options: ReadOptions) -> RawLog | None:
    """None if no label's lines are a log, since what looked like labels may belong to the format."""
    raws, skipped_lines = [], 0
    for host, own in task_prefix.logs_by_label(log):
        try:
            raw = _read_in_own_format(without_stamp_prefix(own), options)
        except GpuwhyError:
            raw = RawLog()
        if raw.samples.height and not raw.gpus:
            raws.append((host, raw))
        else:
            skipped_lines += own.text().count(b"\n")
    if not raws:
        return None
    raws[0][1].skipped_lines += skipped_lines + log.torn_lines
    return task_prefix.joined(raws)


def _read_in_own_format(log: Source, options: ReadOptions) -> RawLog:
    found = format_of(log)
    if found is None and not (log.head.strip() and (options.columns or options.column_map)):
        raise sniff.unknown_format(log)
    found = found or any_csv
    with naming(log.name):
        try:
            raw = found.read(log, options)
        except RecursionError:
            raise GpuwhyError("it is nested deeper than any GPU log. Check that it is the right file.") from None
    raw.format = raw.format or found.NAME
    if raw.samples.is_empty():
        sniff.refuse_if_failed(log)
    return raw
