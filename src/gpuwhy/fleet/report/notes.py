"""What to know about a fleet's data."""

from collections.abc import Iterator

import polars as pl

from gpuwhy.fleet.accounting.tally import Tally
from gpuwhy.fleet.report.usage import HOUR_US
from gpuwhy.fleet.report.words import unit_of
from gpuwhy.fleet.result import FleetDiagnosis
from gpuwhy.fleet.slurm.allocations import Allocations
from gpuwhy.fleet.slurm.clocks import clock_notes
from gpuwhy.model.result import Note
from gpuwhy.model.words import counted, duration, listed, percent
from gpuwhy.readers.prometheus.window import Window, utc_text

_OVERLAP_RATIO = 1.05  # of a GPU's span; its first sample's interval lies before that span
_SHORTFALL_S = 600.0  # of a window that was asked for: more than any scrape interval
_ALL_METERED = 0.999  # of the time; the rest is rounding


def notes_on(fleet: FleetDiagnosis, tally: Tally, window: Window, allocations: Allocations | None) -> tuple[Note, ...]:
    return (
        *_of_window(fleet, window),
        *_of_readers(tally),
        *_of_coverage(fleet, tally),
        *(_of_slurm(fleet, tally, allocations) if allocations else ()),
        *_of_serving(tally),
        *_of_attribution(fleet, has_records=allocations is not None),
    )


def _of_window(fleet: FleetDiagnosis, window: Window) -> Iterator[Note]:
    """A server that keeps 15 days answers a question about 90 without complaint, and so does one that stopped."""
    if fleet.start_unix_s is None or fleet.end_unix_s is None:
        return
    for which, unix_s, short_s, relation in (
        ("first", fleet.start_unix_s, fleet.start_unix_s - window.since_s, "after the start"),
        ("last", fleet.end_unix_s, window.until_s - fleet.end_unix_s, "before the end"),
    ):
        if _SHORTFALL_S < short_s < float("inf"):
            message = f"The {which} sample is from {utc_text(unix_s)}, {duration(short_s)} {relation} asked for."
            yield Note("short_history", f"{message} That time is in none of the figures.")


def _of_readers(tally: Tally) -> Iterator[Note]:
    hosts = tally.counts["hosts", "all"]
    for code, count in tally.counted("note").items():
        host, message = tally.examples[code]
        where = "" if hosts == 1 else f"On {host}: " if count == 1 else f"On {counted(count, 'host')}, such as {host}: "
        yield Note(code, where + message)


def _of_coverage(fleet: FleetDiagnosis, tally: Tally) -> Iterator[Note]:
    unit, gpus = unit_of(fleet), tally.tables["gpus"]
    if (gpus["samples"] == 1).all():
        message = "There is one sample of each GPU, which shows a moment and not a habit."
        yield Note("snapshot", f"{message} Give a history, such as --prometheus URL --since 7d, before you act on it.")
    if gapped := int((gpus["missing_us"] > 0).sum()):
        message = f"{counted(gapped, 'GPU')} had gaps with no samples, {unit.text(fleet.missing_gpu_hours)} in all."
        yield Note("gap", f"{message} That time is in none of the figures.")
    if fleet.unknown_gpu_hours:
        unknown = unit.text(fleet.unknown_gpu_hours)
        yield Note("no_activity", f"{unknown} have no usable reading of activity, so their waste is unknown.")
    span_us = 1e6 * (pl.col("last_s") - pl.col("first_s"))
    if twice := gpus.filter((pl.col("hosts") > 1) & (pl.col("covered_us") > _OVERLAP_RATIO * span_us)).height:
        message = f"{counted(twice, 'GPU')} reported under two host names at once, so that time counts twice."
        yield Note("scraped_twice", f"{message} Pick one scrape with --label job=NAME.")
    metered = tally.tables["groups"].select(pl.sum("metered_us")).item() / HOUR_US / fleet.gpu_hours
    if 0 < metered < _ALL_METERED:
        yield Note("no_power", f"Energy covers only the {percent(metered)} of the time that has a reading of power.")


def _of_slurm(fleet: FleetDiagnosis, tally: Tally, allocations: Allocations) -> Iterator[Note]:
    yield from allocations.records.notes
    yield from clock_notes(allocations, tally.counts)
    if not allocations.rows["user"].count():
        yield Note("no_users", "sacct's output names no user. Add User, Account and Partition to its --format.")
    if not allocations.counts_gpus:
        message = "No job in sacct's output has a GPU in AllocTRES, so idle GPUs and shared nodes may have no owner."
        yield Note("no_gpu_counts", f"{message} Ask for that field, and have gres/gpu in AccountingStorageTRES.")
        return
    if fleet.unassigned_gpu_hours:
        yield Note(
            "unassigned",
            f"{unit_of(fleet).text(fleet.unassigned_gpu_hours)} were held by jobs on shared nodes, and sacct does not "
            "say which job had which GPU. They are charged to nobody, unless all of those jobs were one user's. To "
            "assign them, turn on dcgm-exporter's HPC job mapping.",
        )
    seen, span_s = tally.counted("node"), (fleet.start_unix_s, fleet.end_unix_s)
    if unseen := [node for node in allocations.nodes if node not in seen and allocations.ran_on(node, *span_s)]:
        yield Note("unseen_nodes", f"GPU jobs ran on {listed(unseen, 4)}, and no samples read are from there.")


def _of_serving(tally: Tally) -> Iterator[Note]:
    if unmatched := [pattern for pattern, hosts in tally.counted("serving").items() if not hosts]:
        yield Note("unknown_serving", f"No job ran in {listed(unmatched)}, which --serving names. Check the spelling.")


def _of_attribution(fleet: FleetDiagnosis, *, has_records: bool) -> Iterator[Note]:
    if not fleet.has_owners and not has_records:
        yield Note(
            "no_owners",
            "No sample names a pod, job or user. A GPU counts as allocated while it works or holds memory, so one that "
            "is reserved but untouched shows as unallocated. Add --sacct, turn on dcgm-exporter's Kubernetes or HPC "
            "job mapping, or name your own label with --job-label.",
        )
    if fleet.shared_gpu_hours:
        message = f"{unit_of(fleet).text(fleet.shared_gpu_hours)} were on GPUs with several holders at once."
        yield Note("shared_gpu", f"{message} They count once, in equal shares: the readings do not say who did what.")
