"""The public measurements that profiles are fitted on and checked against, as kernel tables and data frames."""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import polars as pl

from gpuwhy.model.kernels import KERNEL_COLUMNS, Kernels
from gpuwhy.readers.kernels.from_csv import read_kernel_table

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
H100 = DATA.parent / "measured" / "h100"  # the project's own

_TWO_INPUTS = ("add", "mul", "div", "pow")
# The study's CNN: input channels, output channels, kernel size, stride. A max pool follows the first.
_CNN = ((3, 32, 7, 2), (32, 64, 5, 1), (64, 128, 3, 2), (128, 256, 1, 1), (256, 256, 3, 2), (256, 512, 1, 1))


@dataclass(frozen=True)
class WholeModel:
    name: str
    family: str
    device: str
    kernels: Kernels  # with burst timings
    measured_ms: float
    neusight_ms: float

    @property
    def shapes(self) -> Kernels:
        return replace(self.kernels, table=self.kernels.table.with_columns(latency_ms=pl.lit(None, pl.Float64)))


def table_of(rows: list[dict] | pl.DataFrame) -> pl.DataFrame:
    given = rows if isinstance(rows, pl.DataFrame) else pl.DataFrame(rows, infer_schema_length=None)
    return given.select(
        (pl.col(name) if name in given.columns else pl.lit(None)).cast(kind).alias(name)
        for name, kind in KERNEL_COLUMNS.items()
    )


@cache
def single_kernels(device: str) -> pl.DataFrame:
    """NeuSight's FP32 kernels as a kernel table, plus the `width` of a row and the library's `kernel`."""
    rows = pl.read_csv(DATA / "latency/kernels.csv", infer_schema_length=None).filter(pl.col("device") == device)
    ops = {"linear": "matmul", "bmm": "matmul", "ln": "norm", "softmax": "softmax"}
    rows = rows.with_columns(
        name="op",
        op=pl.col("op").replace_strict(ops, default="elementwise"),
        bytes=pl.col("rows") * pl.col("width") * 4 * (2 + pl.col("op").is_in(_TWO_INPUTS)),
    )
    is_matmul = pl.col("op") == "matmul"
    rows = rows.with_columns(
        m=pl.when(is_matmul).then("m").when(pl.col("op") != "elementwise").then("rows"),
        n=pl.when(is_matmul).then("n").when(pl.col("op") != "elementwise").then("width"),
    )
    return table_of(rows).with_columns(rows["width"], rows["kernel"])


@cache
def whole_models(*, unseen: bool = False) -> tuple[WholeModel, ...]:
    """The runs that the model was shaped on, or those of GPT-2, which it was not."""
    models = []
    for row in pl.read_csv(DATA / "latency" / ("measured-gpt2.csv" if unseen else "measured.csv")).iter_rows(
        named=True
    ):
        name = Path(row["kernels"]).stem.split("-", 1)[1]
        kernels = read_kernel_table(DATA / "latency" / row["kernels"])
        models.append(
            WholeModel(name, name.split("_")[0], row["device"], kernels, row["measured_ms"], row["neusight_ms"])
        )
    return tuple(models)


@cache
def cnn_sizes() -> pl.DataFrame:
    return pl.read_csv(DATA / "clocks/t4-cnn-132-sizes.csv")


def large_sgemm_runs() -> pl.DataFrame:
    """Those long enough to be throttled, with the speed of the cuBLAS call that followed each."""
    runs = pl.read_csv(DATA / "clocks/t4-sgemm-14-implementations.csv").filter(pl.col("M") >= 2048)
    return runs.with_columns(cublas_tflops=2 * pl.col("M") ** 3 / pl.col("cublas_paired_median_ms") / 1e9)


def cnn_kernels(side: int, batch: int) -> Kernels:
    rows = []
    for inputs, outputs, kernel, stride in _CNN:
        read = batch * side**2 * inputs
        side = -(-side // stride)
        m, k = batch * side**2, inputs * kernel**2
        rows.append({"op": "conv", "m": m, "n": outputs, "k": k, "bytes": 4 * (read + (k + m) * outputs)})
        rows.append({"op": "elementwise", "bytes": 8 * m * outputs})
        if inputs == 3:
            side = -(-side // 2)
            rows.append({"op": "elementwise", "bytes": 4 * outputs * (m + batch * side**2)})
    rows.append({"op": "elementwise", "bytes": 4 * batch * 512 * (side**2 + 1)})
    rows.append({"op": "matmul", "m": batch, "n": 256, "k": 512})
    rows.append({"op": "elementwise", "bytes": 8 * batch * 256})
    rows.append({"op": "matmul", "m": batch, "n": 100, "k": 256})
    return Kernels(table_of(rows))


@cache
def locked_clock_runs(*, set_aside: bool) -> pl.DataFrame:
    runs = pl.read_csv(DATA / "clocks/a100-locked-clock-sweep.csv")
    return runs.filter((pl.col("model") != "optmodel") == set_aside).with_columns(
        workload=pl.format("{}_{}_pbf16_b{}_s{}_modeprefill", "model", "config", "batch", "seq"),
        measured_power=1e3 * pl.col("measured_energy") / pl.col("measured_time"),
    )


@cache
def locked_clock_kernels(workload: str) -> Kernels:
    listed = json.loads((DATA / f"clocks/a100-sweep-kernels/{workload}.json").read_text())
    return Kernels(table_of([_listed_kernel(shape, kind[0]) for shape, kind in listed]))


def _listed_kernel(shape: dict, kind: str) -> dict:
    if kind == "gemm":
        sizes = {"batch": shape["batch"], "m": shape["dimM"], "n": shape["dimN"], "k": shape["dimK"]}
        return {"op": "matmul", "dtype": shape["precM"], **sizes}
    size = 4 if shape["prec"] == "fp32" else 2
    if kind != "elementwise":
        op = "softmax" if kind == "softmax" else "norm"
        return {"op": op, "dtype": shape["prec"], "bytes": 2 * size * shape["batch"] * shape["dim"]}
    two_inputs = shape["op"].startswith("pointwise") or shape["op"] == "unspecified_tensor"
    element_bytes = 6 if shape["op"].startswith("typecast") else size * (2 + two_inputs)
    return {"op": "elementwise", "dtype": shape["prec"], "bytes": element_bytes * shape["dim"]}


@cache
def power_limit_runs(gpu: str) -> pl.DataFrame:
    """Zeus' runs under each lower limit, with the same job's time and power under the top limit."""
    runs = pl.read_csv(DATA / f"clocks/{gpu}-power-limit-sweep.csv")
    job = ["network", "batch_size", "optimizer"]
    at_top = pl.col("power_limit") == runs["power_limit"].max()
    top = runs.filter(at_top).select(*job, top_time="time_per_epoch", top_power="average_power")
    return runs.filter(~at_top).join(top, on=job, maintain_order="left").sort("power_limit", maintain_order=True)


def clock_table(name: str) -> dict[float, float]:
    return {float(mhz): value for mhz, value in json.loads((DATA / f"clocks/{name}.json").read_text()).items()}


def logged(name: str, *positions: int, header: bool = True) -> pl.DataFrame:
    """These columns of a CSV log as numbers, named a, b, c."""
    log = pl.read_csv(DATA / "logs" / name, has_header=header, infer_schema=False)
    return log.select(
        pl.nth(p).str.extract(r"([\d.]+)").cast(float).alias(c) for p, c in zip(positions, "abc", strict=False)
    )
