"""Each kernel does more, while the launches, the reading of weights and the optimizer's step stay as they are."""

from dataclasses import replace

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Bools
from gpuwhy.fixes.job import MULTIPLIES, OP, OPERATOR, PART, WEIGHT_GRADIENT, Job, remembered
from gpuwhy.fixes.kinds import Edit, Kind, edit_of
from gpuwhy.fixes.stalls import in_loader_ns, other_work_ns, readings
from gpuwhy.model.kernels import ELEMENT_BYTES
from gpuwhy.model.memory import usable_mib

_FACTORS = (2, 4, 8)
_NEARLY_THE_BEST = 0.85
_WORTH_RETUNING = 1.1
_BATCH, _M, _N, _K, _BYTES = pl.col("batch").fill_null(1), pl.col("m"), pl.col("n"), pl.col("k"), pl.col("bytes")
_ELEMENT_BYTES = pl.col("dtype").replace_strict(ELEMENT_BYTES, default=4)
_KEPT_SHARE = 0.25  # of the bytes that the forward pass reads and writes, for the backward pass
_LIVE_AT_ONCE = 2  # times the bytes of the largest kernel


def apply(job: Job, factor: float | None) -> Edit | str:
    if not job.where(pl.col("has_shape"), ~pl.col("is_guess"), pl.col("role") == "compute").any():
        return "the trace has no shapes, which would tell weights from activations"
    is_advisable = True
    if factor is None:
        factor, is_advisable = _best_factor(job)
    return Edit(
        _scaled(job, factor),
        f"Make the batch {factor:g} times as large",
        f"batch_size *= {factor:g}",
        "It needs more memory"
        + (", and the learning rate may need retuning." if _trains(job) else ", and each answer takes longer."),
        value=factor,
        is_advisable=is_advisable,
    )


def _best_factor(job: Job) -> tuple[float, bool]:
    """A larger batch would also dilute stalls, but those have a fix of their own, so it is judged without them."""
    edit = edit_of(job, "remove_stalls", None)
    base, gains = job if isinstance(edit, str) else edit.job, {}
    for factor in _FACTORS:
        if factor * _activation_mib(job) > (usable_mib(job.device) if job.device else np.inf):
            break
        gains[factor] = factor * base.run.length_ns / _scaled(base, factor).run.length_ns
        if gains[factor] < _WORTH_RETUNING**0.5:
            break
    best = max(gains.values(), default=1.0)
    chosen = min((factor for factor, gain in gains.items() if gain >= _NEARLY_THE_BEST * best), default=_FACTORS[0])
    return chosen, gains.get(chosen, 1.0) >= _WORTH_RETUNING


@remembered
def _scaled(job: Job, factor: float) -> Job:
    grows, shaped = _grows(job), job.where(pl.col("has_shape"))
    by_count = (OP == "attention") | ((OP == "matmul") & (_BATCH > 1))
    by_length = (OP == "norm") & pl.col("layout").is_in(["nchw", "nhwc"]).fill_null(False)
    along = {
        "batch": by_count,
        "k": MULTIPLIES & ~by_count & WEIGHT_GRADIENT,
        "n": by_length,
        "m": ~by_count & ~by_length & ~(MULTIPLIES & WEIGHT_GRADIENT),
    }
    weights = pl.when(~MULTIPLIES | by_count).then(0).when(WEIGHT_GRADIENT).then(_M * _N).otherwise(_K * _N)
    weight_bytes = pl.min_horizontal(_BATCH * weights.fill_null(0) * _ELEMENT_BYTES, _BYTES)

    def columns(times: float) -> dict[str, pl.Expr]:
        sizes = {
            size: pl.when(holds).then(((_BATCH if size == "batch" else pl.col(size)) * times).ceil()).otherwise(size)
            for size, holds in along.items()
        }
        return sizes | {"flops": pl.col("flops") * times, "bytes": weight_bytes + (_BYTES - weight_bytes) * times}

    # A short kernel's time is mostly its start, which says little about how fast it works.
    rows, kept = grows & shaped, np.zeros(len(grows))
    kept[rows] = (job.with_columns(rows, **columns(2)).shape_ns(rows) / np.maximum(job.shape_ns(rows), 1.0) - 1).clip(
        0, 1
    )
    calls = job.work["call"].to_numpy()
    by_call = np.zeros(len(calls))
    np.maximum.at(by_call, calls, kept)
    after = job.reshaped(rows, kept=by_call[calls], doubt=0.0, **columns(factor))
    copies = grows & ~job.calls_of(rows) & job.where(pl.col("role") == "transfer")
    duration_ns = np.where(copies, factor * job.duration_ns, after.duration_ns)
    duration_ns = np.maximum(duration_ns, job.duration_ns) if factor >= 1 else duration_ns
    host = job.program.host
    pauses_ns = other_work_ns(job) * ~readings(job)[1]
    after = after.with_program(after.program.with_durations(duration_ns).with_loader_scaled(factor))
    after = after.with_host(host.own_ns + (factor - 1) * pauses_ns)
    doubt_ns = duration_ns * job.calls_of(rows) * (0.05 + 0.2 * (1 - by_call[calls]))
    # A trace does not say whether a pause is for each sample or for each step.
    after = replace(after, unsure_host_ns=max(factor - 1, 0) * np.maximum(pauses_ns - in_loader_ns(job), 0))
    return replace(after, doubt_ns=np.hypot(job.doubt_ns, doubt_ns), work_factor=job.work_factor * factor)


@remembered
def _grows(job: Job) -> Bools:
    """What has the size of a weight matrix, and of no activation, is taken as a cast or a gradient of weights."""
    products = job.work.filter(job.where(OP.is_in(["matmul", "conv"]), PART == "forward", ~pl.col("is_guess")))
    own = products.filter((OP == "conv") | (_BATCH == 1))
    weights = set(own.select(_BATCH * _K * _N).to_series()) | set(own["n"])
    activations = set(products.select(_BATCH * _M * _K).to_series()) | set(
        products.select(_BATCH * _M * _N).to_series()
    )
    is_weights = ~MULTIPLIES & _N.is_null() & _M.is_in(list(weights - activations - {None})).fill_null(False)
    is_fixed = (
        is_weights | (PART == "optimizer") | OPERATOR.str.contains("_foreach_") | (pl.col("role") == "communication")
    )
    return np.asarray(job.where(~is_fixed) & ~readings(job)[0])


def _trains(job: Job) -> bool:
    return bool(job.where(PART != "forward").any())


def _activation_mib(job: Job) -> float:
    """A rough figure, since a trace does not show the memory in use."""
    moved = job.work.filter(job.where(PART == "forward", pl.col("role") == "compute"))["bytes"].fill_null(0).to_numpy()
    kept = _KEPT_SHARE * moved.sum() / job.run.step_count if _trains(job) else 0.0
    return float(kept + _LIVE_AT_ONCE * moved.max(initial=0.0)) / 2**20


FIX = Kind(apply, order=10, value="how many times as large")
