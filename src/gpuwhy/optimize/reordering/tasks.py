"""A task as the planner takes it: rows whose cost does not depend on their order, and what each must follow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import Kernels, first_fault
from gpuwhy.simulator.cost.from_kernels import cost_kernels, timings_of
from gpuwhy.simulator.profiles.profile import Profile

Indices = NDArray[np.int64]

_CONSTANTS = ("latency_ms", "clock_mhz", "compute_share", "power_w")


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    table: pl.DataFrame
    step_of_row: Indices | None = None  # where the GPU may change task only between steps
    edges: Indices | None = None  # pairs of an earlier row and one that follows it; None keeps the rows' order
    deadline_ms: float | None = None

    @classmethod
    def of_steps(cls, name: str, steps: Sequence[pl.DataFrame]) -> "Task":
        return cls(name, pl.concat(steps), np.repeat(np.arange(len(steps)), [len(step) for step in steps]))

    def looped(self, loops: int) -> "Task":
        """This task several times over, each time in its own order."""
        if loops == 1:
            return self
        loop, row = np.divmod(np.arange(loops * len(self.table)), len(self.table))
        steps = None if self.step_of_row is None else self.step_of_row[row] + loop * (self.step_of_row[-1] + 1)
        return replace(self, table=self.table[row], step_of_row=steps, edges=None)


def order_free(kernels: Kernels, profile: Profile, timed: str | None, measured_on: Profile | None) -> pl.DataFrame:
    """The table with every row standing on its own for `profile`.

    A timing from a trace holds the clock that its neighbours left, and one from another GPU needs that GPU's profile.
    Such rows get their looped constants instead, so that a plan made of them replays with nothing else at hand.
    """
    table = kernels.table
    if fault := first_fault(table):
        raise GpuwhyError(f"{kernels.source or 'The kernels'}: {fault.describe(table)}")
    if table.is_empty():
        raise GpuwhyError(f"{kernels.source or 'A task'}: there are no kernels. Leave this task out.")
    timing = timings_of(table, timed).set(table["latency_ms"].is_null(), "loop")
    rewritten = (timing == "sequence") | (measured_on is not None)
    if rewritten.any():
        costs = cost_kernels(kernels, profile, timed=timed, measured_on=measured_on)
        from_shape = pl.Series(costs.launch_ms > 0)
        constants = {name: pl.when(~from_shape).then(pl.Series(getattr(costs, name))) for name in _CONSTANTS}
        changes = pl.lit(rewritten) & pl.col("op").ne_missing("idle")
        table = table.with_columns(
            pl.when(changes).then(value).otherwise(name).alias(name) for name, value in constants.items()
        )
    return table.with_columns(timed=pl.when((timing == "burst") & ~rewritten).then(pl.lit("burst")))


def dependencies(table: pl.DataFrame, where: str) -> Indices | None:
    """The edges that the `after` column gives, or None if every row simply follows the row before."""
    if table["after"].null_count() == len(table):
        return None
    rows = table.select("name", "after", row=pl.int_range(pl.len()))
    wanted = rows.filter(pl.col("after").list.len() > 0).select("row", name="after").explode("name")
    named = rows.select("name", earlier="row").drop_nulls()
    found = wanted.join_asof(
        named, left_on="row", right_on="earlier", by="name", allow_exact_matches=False, check_sortedness=False
    )
    if len(lost := found.filter(pl.col("earlier").is_null())):
        raise GpuwhyError(
            f"{where}: row {lost['row'][0] + 1} comes after {str(lost['name'][0])[:60]!r}, which is no earlier row of "
            "this task. Tasks must be independent, and list each row below those that it depends on."
        )
    following = rows.filter(pl.col("after").is_null(), pl.col("row") > 0).select("row", earlier=pl.col("row") - 1)
    # A name that several rows share may mean any of them, so those stay in order and the last stands for all.
    namesakes = rows.filter(pl.col("name").is_duplicated()).join(wanted, on="name", how="semi").sort("row")
    namesakes = namesakes.select("row", earlier=pl.col("row").shift().over("name")).drop_nulls()
    edges = pl.concat(part.select("earlier", "row") for part in (found, following, namesakes))
    return edges.to_numpy().astype(np.int64).reshape(-1, 2)
