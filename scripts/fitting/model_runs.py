"""Whole PyTorch models as they were measured, split into those to fit on and those that are set aside.

Their kernel tables need torch, transformers and timm. They take minutes to make, so the temporary folder keeps them.
"""

import hashlib
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import polars as pl

import gpuwhy
from fitting.measurements import DATA, H100
from gpuwhy.model.kernels import Kernels
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.cost.roofline import demand_of
from gpuwhy.simulator.cost.shapes import SHAPE_COLUMNS, Shapes
from gpuwhy.simulator.profiles.profile import Profile

FILES = {"h100": H100 / "models.jsonl"} | {path.stem: path for path in sorted((DATA / "runs").glob("*.jsonl"))}
_SET_ASIDE = {"h100": {"gpt2", "vit"}, "a100-energaizer": {"gpt2", "qwen2"}, "h100-energaizer": {"opt"}}


@dataclass(frozen=True, eq=False)
class Run:
    measured: dict  # a line of its file

    @property
    def name(self) -> str:
        return self.measured["name"]

    @property
    def settings(self) -> dict:
        graph = {"launch_us": 0} if self.measured["model"].get("cuda_graph") else {}
        return {"lock_clock_mhz": self.measured.get("lock_clock_mhz"), **graph}

    @cached_property
    def kernels(self) -> Kernels:
        model = self.measured["model"]
        path = _cache_folder() / f"{hashlib.sha256(json.dumps(model).encode()).hexdigest()[:20]}.parquet"
        if not path.exists():
            _kernels_of(model).table.write_parquet(path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        return Kernels(pl.read_parquet(path))


@cache
def runs_of(file: str, *, set_aside: bool = False) -> tuple[Run, ...]:
    return tuple(Run(line) for line in _lines(file) if _is_set_aside(file, line["family"]) == set_aside)


def run_misfit(runs: Sequence[Run], what: str) -> Callable[[Profile], Floats]:
    """Of `latency_ms` or `power_w`, for runs that keep the GPU busy, whose kernels can simply be added up."""
    table = pl.concat(run.kernels.table.with_columns(run=pl.lit(number)) for number, run in enumerate(runs))
    table = table.group_by("run", *SHAPE_COLUMNS, maintain_order=True).agg(pl.col("repeat").fill_null(1).sum())
    shapes, run_of, repeat = Shapes.of(table), table["run"].to_numpy(), table["repeat"].to_numpy()
    lock_mhz = np.array([run.measured.get("lock_clock_mhz", np.inf) for run in runs])[run_of]
    measured = np.array([run.measured[what] for run in runs])

    def misfit(profile: Profile) -> Floats:
        demand = demand_of(shapes, profile)
        demand = replace(demand, fixed_ms=demand.fixed_ms + profile.launch_gap_ms)
        clock_mhz = np.minimum(demand.settled_clock_mhz(profile, profile.power_limit_w), lock_mhz)
        time_ms = demand.latency_ms(profile, clock_mhz) * repeat
        latency_ms, energy_mj = (np.bincount(run_of, time_ms * w) for w in (1, demand.power_w(profile, clock_mhz)))
        return np.log({"latency_ms": latency_ms, "power_w": energy_mj / latency_ms}[what] / measured)

    return misfit


def _is_set_aside(file: str, family: str) -> bool:
    """Of timm, every second family by name, and all that ran on the RTX 5090."""
    if "timm" not in file:
        return family in _SET_ASIDE[file]
    return "5090" in file or family in sorted({line["family"] for line in _lines("rtx4090-timm")})[1::2]


@cache
def _lines(file: str) -> list[dict]:
    return [json.loads(line) for line in FILES[file].read_text().splitlines()]


@cache
def _cache_folder() -> Path:
    """Another one whenever the code that makes the tables has changed."""
    sources = sorted((Path(gpuwhy.__file__).parent / "readers/kernels/pytorch").rglob("*.py"))
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    folder = Path(tempfile.gettempdir()) / f"gpuwhy-kernel-tables-{version}"
    folder.mkdir(exist_ok=True)
    return folder


def _kernels_of(model: dict) -> Kernels:
    import torch

    sys.dont_write_bytecode = True
    sys.path.insert(0, str(H100.parent / "programs"))
    import nets

    try:
        with torch.device("meta"):
            module, inputs = nets.build(model, "meta")
    except (RuntimeError, NotImplementedError):  # some read a tensor's values while they are built
        module, inputs = nets.build(model, "meta")
    torch.backends.cuda.matmul.allow_tf32 = model["precision"] == "tf32"
    autocast = {"autocast": "bf16", "autocast_fp16": "fp16"}.get(model["precision"])
    return gpuwhy.kernels_of(module, keyword_inputs=inputs, training=model["training"], autocast=autocast)
