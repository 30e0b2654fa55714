"""Slurm's jobs by node, and which node a host of the samples is."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from gpuwhy.readers.slurm.node_lists import nodes_in
from gpuwhy.readers.slurm.records import Records

RECORD_LABELS = ("user", "account", "partition", "job_name", "state")


@dataclass(frozen=True)
class NodeJobs:
    """All that a worker needs of the records for one host."""

    node: str | None  # None if Slurm knows no such node, so that only a job's label can join them
    rows: pl.DataFrame  # those of Records, with `node_count`
    known_s: tuple[float, float]  # the time that the records of all nodes cover


class Allocations:
    def __init__(self, records: Records, shift_s: int = 0) -> None:
        self.records, self.shift_s = records, shift_s  # by which the records have been moved
        with_gpus = records.rows.filter((pl.col("gpus") > 0) | pl.col("is_divided"))
        self.counts_gpus = not with_gpus.is_empty()
        rows = with_gpus if self.counts_gpus else records.rows
        lists = rows["nodes"].unique()
        nodes = pl.DataFrame([lists, pl.Series("node", [nodes_in(text) for text in lists], pl.List(pl.String))])
        rows = rows.join(nodes, on="nodes", maintain_order="left").with_columns(node_count=pl.col("node").list.len())
        places = rows.select("node", row=pl.int_range(pl.len())).explode("node").group_by("node").agg("row")
        self.rows = rows.drop("node")
        self._rows_of = dict(zip(places["node"], places["row"], strict=True))
        self.nodes = sorted(self._rows_of)
        self._known_s = self.rows.select(pl.min("start_s"), pl.max("until_s")).row(0)

    def moved(self, shift_s: int) -> "Allocations":
        rows = self.records.rows.with_columns(pl.col("start_s", "end_s", "until_s") + shift_s)
        return Allocations(replace(self.records, rows=rows), shift_s)

    def of_host(self, names: Iterable[str], *, may_be_labelled: bool) -> NodeJobs:
        if node := next(filter(None, map(self.node_of, names)), None):
            return NodeJobs(node, self.rows[self._rows_of[node]], self._known_s)
        return NodeJobs(None, self.rows if may_be_labelled else self.rows.clear(), self._known_s)

    def ran_on(self, node: str, from_s: float | None, to_s: float | None) -> bool:
        rows = self._rows_of[node]
        starts_s, ends_s = (self.rows[name].gather(rows) for name in ("start_s", "until_s"))
        return from_s is not None and to_s is not None and bool(((starts_s < to_s) & (ends_s > from_s)).any())

    def node_of(self, host: str) -> str | None:
        """Either may have a domain, and a host a port. A name that stands for a file's path has a slash in front."""
        if host.startswith("/"):
            return self._node_in(re.split(r"([-_./ ])", host.lower()))
        name = re.sub(r":\d+$", "", host.lower())
        return self._by_name.get(name) or self._by_name.get(name.partition(".")[0])

    def _node_in(self, pieces: Sequence[str]) -> str | None:
        """The node whose name stands in a path, as in smi-gpu08 or gpu08/util."""
        runs = ("".join(pieces[first:last]) for first in range(len(pieces)) for last in range(first, len(pieces) + 1))
        names = {run for run in runs if run in self._by_name}
        found = {self._by_name[name] for name in names if not any(name in other for other in names - {name})}
        return found.pop() if len(found) == 1 else None

    @cached_property
    def _by_name(self) -> dict[str, str | None]:
        short: dict[str, str | None] = {}
        for node in self.nodes:
            if not (name := node.lower().partition(".")[0]).isdecimal():  # no part of an IP address
                short[name] = None if name in short else node
        return short | {node.lower(): node for node in self.nodes}
