"""What a kernel table says of each row's work, as arrays."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from gpuwhy.model.kernels import DTYPES, ELEMENT_BYTES, GRADIENTS, LAYOUTS, MULTIPLYING_OPS, OPS
from gpuwhy.simulator.cost.demand import Flags, Floats

_WORDS = {"op": OPS, "dtype": DTYPES, "layout": LAYOUTS, "gradient": GRADIENTS}
_ENUMS = {name: pl.Enum(words) for name, words in _WORDS.items()}
SIZE_COLUMNS = ("batch", "m", "n", "k", "flops", "bytes", "skipped_share", "window")
SHAPE_COLUMNS = (*_WORDS, *SIZE_COLUMNS)
_ELEMENT_BYTES = np.array([ELEMENT_BYTES[dtype] for dtype in DTYPES], dtype=float)


def numbers(table: pl.DataFrame, column: str) -> Floats:
    """NaN where null."""
    return table[column].to_numpy().astype(float)


@dataclass(frozen=True)
class Shapes:
    """NaN is missing. The first four hold positions in their column's list of words."""

    op: Floats
    dtype: Floats
    layout: Floats
    gradient: Floats
    batch: Floats
    m: Floats
    n: Floats
    k: Floats
    flops: Floats
    bytes: Floats
    skipped_share: Floats
    window: Floats

    @classmethod
    def of(cls, table: pl.DataFrame) -> Self:
        given = {name: numbers(table, name) for name in SIZE_COLUMNS}
        given |= {name: table[name].cast(kind).to_physical().to_numpy().astype(float) for name, kind in _ENUMS.items()}
        defaults: dict[str, Any] = {
            "op": np.where(np.isnan(given["k"]), OPS.index("other"), OPS.index("matmul")),
            "dtype": DTYPES.index("fp32"),
            "batch": 1.0,
        }
        return cls(**given | {name: given_or(given[name], default) for name, default in defaults.items()})

    def has(self, column: str, *words: str) -> Flags:
        values = getattr(self, column)
        return np.logical_or.reduce([values == _WORDS[column].index(word) for word in words])  # type: ignore[no-any-return]

    def is_op(self, *ops: str) -> Flags:
        return self.has("op", *ops)

    def take(self, rows: np.ndarray) -> "Shapes":
        return Shapes(*(getattr(self, column)[rows] for column in SHAPE_COLUMNS))

    def standing_in(self, op: str, **sizes: float) -> "Shapes":
        """Rows of this op and these sizes, which keep only their precision."""
        values = dict.fromkeys(SHAPE_COLUMNS, np.nan) | {"op": OPS.index(op), "batch": 1} | sizes
        return replace(Shapes(*(np.full(len(self.op), float(values[c])) for c in SHAPE_COLUMNS)), dtype=self.dtype)

    @property
    def multiplies(self) -> Flags:
        return self.is_op(*MULTIPLYING_OPS)

    @property
    def has_sizes(self) -> Flags:
        return self.multiplies & (self.batch * self.m * self.n * self.k > 0)

    @property
    def costable(self) -> Flags:
        """A matmul's bytes alone say too little about its time."""
        has_work = ~np.isnan(self.flops) | (~self.multiplies & ~np.isnan(self.bytes))
        return (self.has_sizes | has_work) & ~self.is_op("idle")

    @property
    def element_bytes(self) -> Floats:
        return np.asarray(_ELEMENT_BYTES[self.dtype.astype(int)])

    @property
    def operand_bytes(self) -> Floats:
        """As given. Else attention reads Q, K and V and writes O, and a convolution reads each input once."""
        m, n, k = self.m, self.n, self.k
        inputs = np.where(self.is_op("conv"), m * given_or(k / self.window, np.minimum(k, n)), m * k)
        elements = np.where(self.is_op("attention"), 2 * k * (m + n), inputs + k * n + m * n) * self.batch
        return given_or(self.bytes, given_or(elements * self.element_bytes, 0.0))


def given_or(values: Floats, default: Any) -> Floats:
    return np.where(np.isnan(values), default, values)
