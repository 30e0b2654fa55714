"""One host's samples, with who held each GPU by its labels and by Slurm's records."""

from collections import Counter

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Ints
from gpuwhy.analysis.samples.series import Series
from gpuwhy.fleet.accounting.owners import Owners, OwnerTable, nearest_samples
from gpuwhy.fleet.query import Query
from gpuwhy.fleet.slurm.allocations import NodeJobs
from gpuwhy.fleet.slurm.clocks import Counts, misfits
from gpuwhy.fleet.slurm.placing import GpuSamples, placed
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import Gpu, Telemetry

_NO_DATES = Note("no_dates", "The log has no dates, so Slurm's jobs cannot be found in it. Log `timestamp` too.")
_NO_NODE = Note(
    "unknown_node",
    "sacct has no GPU job on a node of this name. If it had any, name its log after the node, as in gpu08.csv.",
)


class Host:
    def __init__(self, telemetry: Telemetry, query: Query, last_s: dict[Gpu, float] | None = None) -> None:
        """`last_s` has each GPU's last sample in the span before, and is brought up to date."""
        self.telemetry, self.query, self.owner_table = telemetry, query, OwnerTable(telemetry, query)
        self.series = [Series(telemetry.samples_of(at), telemetry.interval_s) for at in range(len(telemetry.gpus))]
        self.counts: Counts = Counter({("hosts", "local_time"): int(telemetry.local_time)})
        self.notes: list[Note] = []
        self._placed: list[Ints] = []
        if last_s is not None and (start_s := telemetry.start_unix_s) is not None:
            for gpu, series in zip(telemetry.gpus, self.series, strict=True):
                if gpu in last_s:
                    _follow_on(series, start_s + series.time_s[0] - last_s[gpu])
                last_s[gpu] = start_s + series.time_s[-1]
        if query.jobs:
            self._place(query.jobs)

    def owners_of(self, gpu: int) -> Owners:
        owners = self.owner_table.of(gpu, None, self.series[gpu])
        return owners.with_placed(self._placed[gpu]) if self._placed else owners

    def owners_of_instance(self, gpu: int, instance: str, series: Series) -> Owners:
        owners = self.owner_table.of(gpu, instance, series)
        if not self._placed:
            return owners
        return owners.with_placed(self._placed[gpu][nearest_samples(self.series[gpu], series.time_s)[0]])

    def _place(self, jobs: NodeJobs) -> None:
        labels = [self.owner_table.job_ids(at, series) for at, series in enumerate(self.series)]
        ids, start_s = set[str]().union(*(ids for _, ids in labels)), self.telemetry.start_unix_s
        if jobs.node:
            self.counts["node", jobs.node] = 1
        if jobs.node is None or start_s is None:
            self.notes += [] if ids else [_NO_DATES if jobs.node else _NO_NODE]
            return
        gpus = [GpuSamples.of(series, start_s, flags) for series, (flags, _) in zip(self.series, labels, strict=True)]
        self._placed = placed(gpus, jobs, ids)
        self.counts.update(misfits(gpus, jobs, ids))


def _follow_on(series: Series, step_s: float) -> None:
    """The first sample weighs what it would in one long series."""
    timing = series.timing
    if step_s > th.GAP_MEDIANS * series.interval_s:
        series.timing = timing._replace(gaps=timing.gaps + 1, missing_s=timing.missing_s + step_s - series.interval_s)
    elif step_s > 0:
        series.duration_s += step_s - series.weight_s[0]
        series.weight_s[0] = step_s
