"""Kernel tables for tests, from rows as dictionaries."""

from pathlib import Path

import polars as pl

import gpuwhy
from gpuwhy.model.kernels import KERNEL_COLUMNS, Kernels

LAYER = Path(gpuwhy.__file__).parent / "examples" / "transformer-layer.csv"
MATMUL = {"name": "matmul", "op": "matmul", "m": 4096, "n": 4096, "k": 4096}
STREAM = {"name": "stream", "op": "elementwise", "bytes": 1e9}


def kernels(*rows, **about):
    return Kernels(
        pl.DataFrame({name: [row.get(name) for row in rows] for name in KERNEL_COLUMNS}, KERNEL_COLUMNS), **about
    )


def timed(latency_ms, clock_mhz, compute_share, repeat=1, **more):
    return {"latency_ms": latency_ms, "clock_mhz": clock_mhz, "compute_share": compute_share, "repeat": repeat, **more}
