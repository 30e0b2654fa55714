"""A traced GPU's bottleneck: its largest loss, or else what bounds most of its kernels."""

import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Bottleneck, Budget, Confidence
from gpuwhy.analysis.samples.bottlenecks import Verdict
from gpuwhy.analysis.traces.activity import Gaps
from gpuwhy.model.devices import PRECISIONS, Device
from gpuwhy.model.kernels import MULTIPLYING_OPS
from gpuwhy.model.trace import ON_THE_GPU, TracedGpu
from gpuwhy.model.words import percent

_LOSSES: dict[str, tuple[Bottleneck, str]] = {
    "starved": ("starved", "nothing ran for {} of the trace"),
    "waiting": ("waiting", "communication ran with no compute beside it for {} of the trace"),
    "transfer": ("transfer_bound", "transfers ran with no kernel beside them for {} of the trace"),
    "underfilled": (
        "underfilled",
        "kernels too small to fill the GPU left its SMs (groups of cores) empty for {} of the time",
    ),
}


def verdict_of(gpu: TracedGpu, budget_s: Budget, gaps_ms: Gaps, device: Device | None) -> Verdict:
    shares = {part: getattr(budget_s, part) / budget_s.total() for part in _LOSSES}
    part, share = max(shares.items(), key=lambda item: item[1])
    is_glimpse = len(gpu.events) < th.CONFIDENT_MIN_KERNELS
    bounds = bound_shares(gpu, device)
    is_mixed = max(bounds["compute"], bounds["memory"]) < th.DOMINANT_SHARE
    is_much = sum(shares.values()) > 1 - th.ACTIVITY_HIGH_PCT / 100
    if (is_much and share >= th.LOSS_WORTH_TELLING) or (is_mixed and shares["starved"] >= th.LOSS_WORTH_WARNING):
        bottleneck, reason = _LOSSES[part]
        is_clear = is_much and share >= max(th.LOSS_WORTH_WARNING, th.DOMINANT_SHARE * sum(shares.values()))
        is_clear &= part != "underfilled"  # a few blocks can saturate memory all the same
        may_lack_events = part == "starved" and gaps_ms.held_back > th.MOSTLY * sum(vars(gaps_ms).values())
        confidence: Confidence = "low" if is_glimpse or may_lack_events else "high" if is_clear else "medium"
        return Verdict(bottleneck, confidence, reason.format(percent(share)))
    confidence = "low" if is_glimpse else "medium"  # a roofline says what would bind a good kernel
    if bounds["compute"] >= th.DOMINANT_SHARE:
        reason = f"{percent(bounds['compute'])} of kernel time is in compute-bound matmuls, convolutions or attention"
        return Verdict("compute_bound", confidence, reason)
    if bounds["memory"] >= th.DOMINANT_SHARE:
        reason = (
            f"{percent(bounds['memory'])} of kernel time is in memory-bound kernels, which do little math on each byte"
        )
        return Verdict("bandwidth_bound", confidence, reason)
    return Verdict("busy", confidence, _mixture(bounds))


def bound_shares(gpu: TracedGpu, device: Device | None) -> dict[str, float]:
    """Shares of kernel time: `compute`, `memory`, `unshaped` (matmuls without shapes) and `unclear`."""
    low, high = th.RIDGE_RANGE_FLOPS_BYTE
    ridges = {
        name: peak * 1e3 / device.dram_gb_s for name in PRECISIONS if device and (peak := device.peak_tflops(name))
    }
    ridge = pl.col("dtype").replace_strict(ridges, default=None, return_dtype=pl.Float64)
    intensity, length_ns = pl.col("flops") / pl.col("bytes"), pl.col("end_ns") - pl.col("start_ns")
    bounds = (
        ("unclear", (length_ns < th.SHORT_KERNEL_NS) | (pl.col("op") == "other")),
        ("memory", ~pl.col("op").is_in(MULTIPLYING_OPS) | pl.col("name").cast(pl.String).str.contains("gemv")),
        ("unshaped", intensity.is_null()),
        ("compute", intensity > (ridge * th.CLEAR_OF_RIDGE).fill_null(high)),
        ("memory", intensity < (ridge / th.CLEAR_OF_RIDGE).fill_null(low)),
        ("unclear", pl.lit(True)),
    )
    bound = pl.coalesce(pl.when(holds).then(pl.lit(name)) for name, holds in bounds).alias("bound")
    totals = dict(gpu.events.filter(ON_THE_GPU).group_by(bound).agg(length_ns.sum()).iter_rows())
    return {name: totals.get(name, 0) / max(sum(totals.values()), 1) for name, _ in bounds}


def _mixture(bounds: dict[str, float]) -> str:
    called = {
        "compute": "compute-bound",
        "memory": "memory-bound",
        "unshaped": "matmuls, convolutions or attention without recorded shapes",
        "unclear": "in kernels whose limit the trace does not show",
    }
    largest = sorted((name for name in called if bounds[name] >= th.LOSS_WORTH_TELLING), key=lambda name: -bounds[name])
    parts = [f"{percent(bounds[name])} is {called[name]}" for name in largest]
    return f"of kernel time, {'; '.join(parts)}" if parts else "its kernels took no measurable time"
