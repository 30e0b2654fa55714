"""The sequences of kernels that ran on one H100, with each kernel's time and true clock, and as kernel tables."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from fitting.measurements import H100, table_of
from gpuwhy.model.kernels import Kernels

FOLDER = H100 / "clock"
SET_ASIDE = "prefill-decode"  # chosen by name, before any sequence was looked at
_TOKENS, _WIDTH, _HIDDEN, _HEADS, _KV_HEADS, _VOCABULARY = 4096, 4096, 14336, 32, 8, 32000
_HEAD = _WIDTH // _HEADS
_QKV = _WIDTH + 2 * _KV_HEADS * _HEAD
_LAYER_WEIGHTS = _WIDTH * (_QKV + _WIDTH + 3 * _HIDDEN)


def _matmul(m: int, n: int, k: int, dtype: str = "bf16") -> dict:
    return {"op": "matmul", "dtype": dtype, "m": m, "n": n, "k": k}


def _pass(op: str, columns: int, **more: int) -> dict:
    """Over so many numbers of each token, read and written."""
    return {"op": op, "dtype": "bf16", "bytes": 2 * _TOKENS * columns} | more


_NORM, _RESIDUAL = _pass("norm", 2 * _WIDTH, m=_TOKENS, n=_WIDTH), _pass("elementwise", 3 * _WIDTH)
_ATTENTION = _matmul(_TOKENS, _TOKENS, _HEAD) | {"op": "attention", "batch": _HEADS, "skipped_share": 0.5}
# As a user would describe them: by shape, or else by their bytes and their latency in a loop.
BY_SHAPE = {
    "matmul_bf16": [_matmul(4096, 8192, 8192)],
    "matmul_bf16_zeros": [_matmul(4096, 8192, 8192)],
    "matmul_bf16_uniform": [_matmul(4096, 8192, 8192)],
    "matmul_fp32": [_matmul(4096, 2048, 2048, "fp32")],
    "prefill_layer": [
        *(_NORM, _matmul(_TOKENS, _QKV, _WIDTH), _ATTENTION, _matmul(_TOKENS, _WIDTH, _WIDTH), _RESIDUAL),
        *(_NORM, _matmul(_TOKENS, 2 * _HIDDEN, _WIDTH)),
        *(_pass("elementwise", times * _HIDDEN) | {"layout": "strided"} for times in (2, 3)),
        *(_matmul(_TOKENS, _WIDTH, _HIDDEN), _RESIDUAL),
    ],
}
BY_BYTES = {
    "relu": ("matmul-relu", "elementwise", 2 * 2**16 * 4096 * 4),
    "spin": ("matmul-spin", "other", 0),
    "decode_8_layers": (
        SET_ASIDE,
        "other",
        2 * (8 * (_LAYER_WEIGHTS + 2 * 1024 * _KV_HEADS * _HEAD) + _WIDTH * _VOCABULARY),
    ),
}


@dataclass(frozen=True, eq=False)
class Sequence:
    name: str
    takes: tuple[pl.DataFrame, ...]  # `kernel`, `latency_ms` and `true_clock_mhz` of each run of a kernel

    @property
    def family(self) -> str:
        return re.sub(r"-\d+-rounds$", "", self.name)

    @property
    def rounds(self) -> int:
        found = re.search(r"(\d+)-rounds$", self.name)
        return int(found[1]) if found else 0

    def measured(self, column: str) -> np.ndarray:
        return np.mean([take[column].to_numpy() for take in self.takes], axis=0)

    def kernels(self) -> Kernels:
        """The rows of each run of each kernel."""
        runs = self.takes[0].select("kernel", "latency_ms").iter_rows()
        rows = [row | {"name": name} for name, ms in runs for row in rows_of(name, ms)]
        return Kernels(table_of(pl.DataFrame(rows, infer_schema_length=None)), self.name)


@cache
def sequences(*, set_aside: bool = False) -> tuple[Sequence, ...]:
    paths = [path for path in sorted(FOLDER.glob("*.csv.gz")) if path.name.startswith(SET_ASIDE) == set_aside]
    names = dict.fromkeys(path.name.partition(".")[0] for path in paths)
    found = (Sequence(name, tuple(pl.read_csv(p) for p in paths if p.name.startswith(f"{name}."))) for name in names)
    return tuple(sorted(found, key=lambda sequence: (sequence.family, sequence.rounds)))


def rows_of(kernel: str, rest_ms: float = 0.0) -> list[dict]:
    if kernel == "rest":
        return [{"op": "idle", "latency_ms": rest_ms}]
    return BY_SHAPE.get(kernel) or [_looped(kernel)]


@cache
def _looped(kernel: str) -> dict:
    """Timed at the end of its own stretch, where the tasks ran one after another."""
    family, op, moved = BY_BYTES[kernel]
    runs = pl.read_csv(FOLDER / f"{family}-1-rounds.1.csv.gz").filter(kernel=kernel)
    return {"op": op, "bytes": moved, "latency_ms": round(runs["latency_ms"].tail(len(runs) // 2).mean(), 4)}
