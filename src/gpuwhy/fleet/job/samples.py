"""Cuts a host's samples down to one job's, and joins those of its hosts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Bools, run_lengths
from gpuwhy.analysis.samples.series import Series
from gpuwhy.fleet.accounting.holders import matching, with_holders
from gpuwhy.fleet.accounting.host import Host
from gpuwhy.fleet.accounting.owners import Owners, nearest_samples
from gpuwhy.fleet.query import LABEL
from gpuwhy.fleet.slurm.placing import UNASSIGNED
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import GPU_TABLES, Telemetry
from gpuwhy.readers.logs.stages import with_only_gpus
from gpuwhy.readers.prometheus.matchers import plain_name
from gpuwhy.readers.slurm.node_lists import nodes_in

_HOLDERS = {"job": "job_value", "namespace": "job_namespace", "user": LABEL + "user"}


@dataclass(frozen=True)
class JobSamples:
    telemetry: Telemetry | None
    holders: pl.DataFrame
    is_unassigned: bool  # in the job's time there, some GPUs' job could not be told


def samples_of(host: Host, attempts: pl.DataFrame | None) -> JobSamples:
    telemetry, picker = host.telemetry, _Picker(host, attempts)
    kept, instances = [], [telemetry.instances.clear()]
    for gpu, board in enumerate(host.series):
        of_instances = telemetry.instances.filter(pl.col("gpu") == gpu).partition_by("instance", "profile")
        is_kept = picker.mask(gpu, board, host.owners_of(gpu), None)
        for rows in of_instances:
            series = Series(rows, telemetry.interval_s)
            mask = picker.mask(
                gpu, series, host.owners_of_instance(gpu, rows["instance"][0], series), rows["profile"][0]
            )
            is_kept[nearest_samples(board, series.time_s[mask])[0]] = True
            instances.append(rows.filter(mask))
        kept.append(is_kept)
    if not (positions := [gpu for gpu, is_kept in enumerate(kept) if is_kept.any()]):
        return JobSamples(None, pl.DataFrame(), picker.is_unassigned)

    def in_its_time(rows: pl.DataFrame) -> pl.DataFrame:
        parts = ((gpu, rows.filter(pl.col("gpu") == gpu)) for gpu in positions)
        return pl.concat(
            part.filter(kept[gpu][nearest_samples(host.series[gpu], part["time_s"].to_numpy())[0]])
            for gpu, part in parts
        )

    tables = {name: in_its_time(getattr(telemetry, name)) for name in GPU_TABLES} | {"instances": pl.concat(instances)}
    gpus = tuple(telemetry.gpus[gpu] for gpu in positions)
    own = replace(telemetry, gpus=gpus, **with_only_gpus(tables, positions))  # type: ignore[arg-type]
    return JobSamples(own, pl.concat(picker.holders), picker.is_unassigned)


class _Picker:
    def __init__(self, host: Host, attempts: pl.DataFrame | None) -> None:
        self._host, self._query = host, host.query
        node = self._query.jobs.node if self._query.jobs else None
        rows = attempts.select("nodes", "start_s", "until_s", "job").rows() if attempts is not None else []
        self._times_s = [(start_s, until_s, job) for nodes, start_s, until_s, job in rows if node in nodes_in(nodes)]
        self._names_gpus = any(plain_name(one.name) in ("gpu", "uuid") for one in self._query.filters)
        self.holders: list[pl.DataFrame] = []
        self.is_unassigned = False

    def mask(self, gpu: int, series: Series, owners: Owners, mig_profile: str | None) -> Bools:
        """The samples that are the job's. On a shared node, the user may say which GPUs it had."""
        telemetry, starts = self._host.telemetry, owners.changes
        time_s, about = series.time_s + (telemetry.start_unix_s or np.nan), telemetry.gpus[gpu]
        labels = {"host": about.host, "model": about.name, "gpu": about.id or str(gpu), "uuid": about.uuid}
        rows = pl.DataFrame(
            {"stretch": np.arange(len(starts)), "first_s": time_s[starts], "placed": owners.placed[starts]}
        )
        rows = rows.join(owners.at(starts), on="stretch", how="left").with_columns(
            pl.col("first_s").fill_nan(None),
            *(
                pl.lit(value, pl.String).alias(LABEL + name)
                for name, value in {**labels, "mig_profile": mig_profile}.items()
            ),
        )
        rows, in_its_time = with_holders(rows, self._query), np.zeros(len(series), dtype=bool)
        for start_s, until_s, _ in self._times_s:
            in_its_time |= (time_s >= start_s) & (time_s < until_s)
        is_open = (owners.placed <= UNASSIGNED) & in_its_time
        self.is_unassigned |= bool(is_open.any())
        if self._names_gpus and is_open.any():
            job = pl.lit(self._times_s[0][2])
            rows = rows.with_columns(job_value=pl.col("job_value").fill_null(job))
        found = matching(rows, self._query.filters)
        self.holders.append(found.select(**_HOLDERS))
        mask = np.repeat(np.isin(np.arange(len(starts)), found["stretch"].to_numpy()), run_lengths(starts, len(series)))
        return mask & in_its_time if self._names_gpus and is_open.any() else mask


def joined(parts: Sequence[JobSamples], source: str, notes: Sequence[Note]) -> Telemetry:
    hosts = [part.telemetry for part in parts if part.telemetry]
    start_s = min((one.start_unix_s or 0.0) + one.samples["time_s"].to_numpy().min() for one in hosts)
    firsts = np.cumsum([0, *(len(one.gpus) for one in hosts)]).tolist()

    def table(name: str) -> pl.DataFrame:
        moved = (
            getattr(one, name).with_columns(
                pl.col("gpu") + first, (pl.col("time_s") + ((one.start_unix_s or 0.0) - start_s)).round(6)
            )
            for one, first in zip(hosts, firsts, strict=False)
        )
        return pl.concat(list[pl.DataFrame](moved), how="diagonal_relaxed")

    return replace(
        hosts[0],
        gpus=tuple(gpu for one in hosts for gpu in one.gpus),
        **{name: table(name) for name in GPU_TABLES},  # type: ignore[arg-type]
        notes=tuple(dict.fromkeys([*notes, *(note for one in hosts for note in one.notes)])),
        source=source,
        start_unix_s=None if hosts[0].start_unix_s is None else float(start_s),
        simulated=any(one.simulated for one in hosts),
        local_time=False,
    )
