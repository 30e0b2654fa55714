"""Who held a GPU or a MIG instance at each sample."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Bools, Ints, run_starts
from gpuwhy.analysis.samples.series import Series
from gpuwhy.fleet.query import GPU_LABELS, LABEL, WORKLOAD_LABELS, Query
from gpuwhy.fleet.slurm.placing import NOBODY
from gpuwhy.model.telemetry import OWNER_KEYS, Telemetry

_SCRAPED_FORMATS = r"Prometheus|Grafana"
_SCRAPE_JOBS = r"(?i)dcgm|exporter|gpu-metrics|^kubernetes-|^prometheus$"
_EXPORTER_NAMESPACES = (
    r"(?i)dcgm|exporter|gpu-operator|prometheus|(^|-)monitoring($|-)|^observability$|^(kube|gke-managed|gmp)-system$"
)
_EXPORTER_CONTAINER = "exporter"  # in dcgm-exporter's Helm chart, whatever the pod is called
_NOBODY = ("", "none", "None", "(none)", "null", "(null)")
_JOB, _NAMESPACE, _POD, _CONTAINER = (LABEL + name for name in ("job", "namespace", "pod", "container"))


@dataclass(frozen=True)
class Owners:
    rows: pl.DataFrame  # `sample`, `is_held` and labels: one row for each workload at each sample
    is_held: Bools  # at each sample
    changes: Ints  # the samples at which other workloads take over, and the first
    placed: Ints  # at each sample, the Slurm job that was found by node and time

    def with_placed(self, placed: Ints) -> "Owners":
        changes = np.union1d(self.changes, run_starts(placed))
        return replace(self, is_held=self.is_held | (placed != NOBODY), changes=changes, placed=placed)

    def at(self, samples: Ints) -> pl.DataFrame:
        """The owners at these samples, with `sample` replaced by `stretch`, its position among them."""
        stretches = np.full(len(self.is_held), -1)
        stretches[samples] = np.arange(len(samples))
        of_rows = stretches[self.rows["sample"].to_numpy()]
        kept = np.flatnonzero(of_rows >= 0)
        return self.rows[kept].drop("sample").with_columns(pl.Series("stretch", of_rows[kept]))


class OwnerTable:
    """A host's owners table, cut down to the labels that the query needs."""

    def __init__(self, telemetry: Telemetry, query: Query) -> None:
        owners = telemetry.owners.rename(lambda name: name if name in OWNER_KEYS else LABEL + label_name(name))
        owning = query.owning_labels
        asked = [*owning, "partition", *(name for name in query.named_labels if name not in GPU_LABELS)]
        labels = [LABEL + name for name in dict.fromkeys(asked) if LABEL + name in owners.columns]
        rows = without_false_owners(owners, query, telemetry.format)
        rows = rows.select(*OWNER_KEYS, *(pl.when(pl.col(name) != "").then(name).alias(name) for name in labels))
        is_held = [pl.col(LABEL + name).is_not_null() for name in owning if LABEL + name in labels]
        rows = rows.with_columns(
            is_held=pl.any_horizontal(is_held) if is_held else pl.lit(False),
            who=rows.select(labels).hash_rows() if labels else pl.lit(0, pl.UInt64),
        )
        self._none = rows.clear()
        self._ids = [LABEL + name for name in query.id_labels if LABEL + name in labels]
        self._of_places = [name for name in labels if name.removeprefix(LABEL) not in (*owning, *WORKLOAD_LABELS)]
        keys = ["gpu", "instance"] if rows["instance"].count() else ["gpu"]
        self._rows = {(*key, None)[:2]: part for key, part in rows.partition_by(keys, as_dict=True).items()}

    def of(self, gpu: int, instance: str | None, series: Series) -> Owners:
        """An instance without labels of its own has its board's."""
        rows = self._rows.get((gpu, instance), self._rows.get((gpu, None), self._none))
        samples, is_near = nearest_samples(series, rows["time_s"].to_numpy())
        rows = rows.drop(*OWNER_KEYS).with_columns(pl.Series("sample", samples))
        rows = rows if is_near.all() else rows.filter(is_near)
        is_held = np.zeros(len(series), dtype=bool)
        is_held[samples[is_near][rows["is_held"].to_numpy()]] = True
        if (np.diff(samples) <= 0).any():
            # Some of a held GPU's series come without the workload's labels.
            rows = rows.filter(rows["is_held"].to_numpy() == is_held[rows["sample"].to_numpy()])
            rows = rows.unique(["sample", "who"], maintain_order=True)
        signature = np.zeros(len(series), dtype=np.uint64)
        np.add.at(signature, rows["sample"].to_numpy(), rows["who"].to_numpy())
        return Owners(rows.drop("who"), is_held, run_starts(signature), np.full(len(series), NOBODY))

    def job_ids(self, gpu: int, series: Series) -> tuple[Bools, set[str]]:
        """The samples at which a job's label is on the GPU or on any of its instances, and the jobs."""
        is_labelled, ids = np.zeros(len(series), dtype=bool), set[str]()
        for rows in (rows for (at, _), rows in self._rows.items() if at == gpu and self._ids):
            found = rows.select("time_s", id=pl.coalesce(self._ids)).drop_nulls()
            samples, is_near = nearest_samples(series, found["time_s"].to_numpy())
            is_labelled[samples[is_near]] = True
            ids.update(found["id"].unique())
        return is_labelled, ids

    def nobody(self, gpu: int, series: Series) -> Owners:
        """For MIG slices in no instance. They have only the labels that all of the board has, such as its cluster."""
        of_board = pl.concat([self._none, *(rows for (at, _), rows in self._rows.items() if at == gpu)])
        shared = {name: of_board[name][0] for name in self._of_places if of_board[name].n_unique() == 1}
        rows = pl.DataFrame({"sample": np.arange(len(series)), "is_held": False})
        rows = rows.with_columns(pl.lit(value, pl.String).alias(name) for name, value in shared.items())
        return Owners(
            rows, np.zeros(len(series), dtype=bool), np.zeros(1, dtype=np.int64), np.full(len(series), NOBODY)
        )


def label_name(column: str) -> str:
    """The owners table has its own `instance`, so the readers move Prometheus' aside."""
    return "instance" if column == "instance_label" else column


def nearest_samples(series: Series, times_s: np.typing.NDArray[np.float64]) -> tuple[Ints, Bools]:
    """The sample nearest to each time, and whether it is near enough to be the same poll."""
    if np.array_equal(series.time_s, times_s):
        return np.arange(len(series)), np.ones(len(series), dtype=bool)
    samples = np.searchsorted((series.time_s[1:] + series.time_s[:-1]) / 2, times_s)
    return samples, np.abs(series.time_s[samples] - times_s) <= series.interval_s / 2


def without_false_owners(rows: pl.DataFrame, query: Query, format_name: str | None) -> pl.DataFrame:
    """One host's owners, with null for such labels. What `--job-label` names is taken at its word."""
    is_scraped = bool(re.search(_SCRAPED_FORMATS, format_name or ""))
    owning = [LABEL + name for name in query.owning_labels if LABEL + name in rows.columns]
    rows = rows.with_columns(pl.when(~pl.col(name).is_in(_NOBODY)).then(name).alias(name) for name in owning)
    if _JOB in rows.columns and query.job_label != "job":
        # To Prometheus, `job` is the scrape's name. In a site's own table it is the workload's.
        rows = _blanked(rows, [_JOB], pl.lit(True) if is_scraped else _matches(rows, _JOB, _SCRAPE_JOBS))
    if _NAMESPACE in rows.columns and query.job_label != "namespace":
        rows = _blanked(rows, [_NAMESPACE, _POD, _CONTAINER], _is_of_exporter(rows, is_scraped=is_scraped))
    return rows


def _is_of_exporter(rows: pl.DataFrame, *, is_scraped: bool) -> pl.Expr:
    """Prometheus puts the exporter's namespace on the series of a free GPU. A workload's comes with its pod."""
    pod, container = (pl.col(name) if name in rows.columns else pl.lit(None, pl.String) for name in (_POD, _CONTAINER))
    is_usual = _matches(rows, _NAMESPACE, _EXPORTER_NAMESPACES)
    names_pods = is_scraped and _POD in rows.columns and rows[_POD].count() > 0
    is_of_chart = container.eq_missing(_EXPORTER_CONTAINER) & (is_usual | is_scraped)
    return is_of_chart | (pod.is_null() & (is_usual | names_pods))


def _matches(rows: pl.DataFrame, column: str, pattern: str) -> pl.Expr:
    values = rows[column].unique().drop_nulls()
    return pl.col(column).is_in(values.filter(values.str.contains(pattern)).implode()).fill_null(False)


def _blanked(rows: pl.DataFrame, columns: list[str], where: pl.Expr) -> pl.DataFrame:
    return rows.with_columns(pl.when(~where).then(name).alias(name) for name in columns if name in rows.columns)
