"""The cost model, for tables in which a few shapes repeat many times."""

from typing import Any

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Floats, Ints
from gpuwhy.model.kernels import KERNEL_COLUMNS, MULTIPLYING_OPS
from gpuwhy.model.trace import conformed
from gpuwhy.simulator.cost.row_demand import Rows, rows_of
from gpuwhy.simulator.cost.shapes import SHAPE_COLUMNS
from gpuwhy.simulator.profiles.profile import Profile

# CUTLASS names how many elements it loads at once. Four of 32 bits are the full 16 bytes.
_LOADED_AT_ONCE = pl.col("name").str.extract(r"align([124])(?:\b|_)").cast(pl.Int64)
_MOST_AT_ONCE = pl.when(pl.col("dtype").is_in(["fp32", "tf32"])).then(4).otherwise(8)
NAMED_UNALIGNED = _LOADED_AT_ONCE.lt(_MOST_AT_ONCE).fill_null(False)
_TYPICAL_SIDE = 4096
_SMALLEST_SIDE = 64


class ShapeCosts:
    """Costs each shape once on one GPU, since most fixes meet the same ones."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self._known_ns = profile, dict[tuple[Any, ...], float]()

    def ns(self, work: pl.DataFrame) -> Floats:
        shapes = work.select(SHAPE_COLUMNS).rows()
        if new := {shape: row for row, shape in enumerate(shapes) if shape not in self._known_ns}:
            rows = rows_of(conformed(work[list(new.values())].select(SHAPE_COLUMNS), KERNEL_COLUMNS), self.profile)
            self._known_ns.update(zip(new, (np.nan_to_num(rows.from_shape_ms) * 1e6).tolist(), strict=True))
        return np.array([self._known_ns[shape] for shape in shapes])


def distinct_rows(work: pl.DataFrame, profile: Profile) -> tuple[Rows, Ints]:
    """The distinct shapes, and each row's place among them."""
    firsts = work.select(pl.int_range(pl.len()).alias("row"), *SHAPE_COLUMNS).select(
        pl.col("row").min().over(SHAPE_COLUMNS)
    )
    distinct, places = np.unique(firsts.to_series().to_numpy(), return_inverse=True)
    return rows_of(conformed(work[distinct].select(SHAPE_COLUMNS), KERNEL_COLUMNS), profile), places


def with_stand_ins(work: pl.DataFrame, duration_ns: Floats, profile: Profile) -> pl.DataFrame:
    """Adds `has_shape` and `is_guess`. A call with no shape gets a square matmul or a stream of about its time."""
    multiplies = pl.col("op").is_in(MULTIPLYING_OPS)
    has_work = pl.col("flops").is_not_null() | pl.col("k").is_not_null()
    is_recorded = pl.when(multiplies).then(has_work).otherwise(pl.col("bytes").is_not_null())
    is_own = pl.col("role").is_in(["compute", "copy"])
    work = work.with_columns(is_guess=is_own & ~(is_recorded & is_own).any().over("call"))
    work = work.with_columns(has_shape=pl.col("is_guess") | (is_recorded & is_own))

    cubes = conformed(work.select("dtype").unique(), KERNEL_COLUMNS)
    cubes = cubes.with_columns(op=pl.lit("matmul"), **dict.fromkeys("mnk", pl.lit(_TYPICAL_SIDE, pl.Int64)))
    cubes = cubes.select("dtype", cube_ns=pl.Series(ShapeCosts(profile).ns(cubes)))
    cube_ns = work.select("dtype").join(cubes, "dtype", "left", nulls_equal=True, maintain_order="left")["cube_ns"]
    working_ns = np.maximum(duration_ns - profile.kernel_start_ms * 1e6, 0.1 * duration_ns)
    side = _TYPICAL_SIDE * np.cbrt(working_ns / cube_ns.to_numpy())
    side = np.maximum(np.round(side / _SMALLEST_SIDE), 1).astype(np.int64) * _SMALLEST_SIDE
    sides = pl.lit(pl.Series(side)) + NAMED_UNALIGNED.cast(pl.Int64)
    product, stream = pl.when("is_guess", multiplies), pl.when("is_guess", ~multiplies)
    return work.with_columns(
        *(product.then(sides).otherwise(size).alias(size) for size in "mnk"),
        bytes=stream.then(pl.Series(np.round(working_ns * profile.dram_gb_s, -3))).otherwise("bytes"),
    )
