"""The report of a prediction."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gpuwhy.analysis.arrays import Floats
from gpuwhy.model.words import counted, duration_ms, energy, figure, memory_size, money, percent
from gpuwhy.render.chart_data.downsampling import commonest, outline
from gpuwhy.render.html import definitions
from gpuwhy.render.html.charts import Band, Line, Ribbon, Timeline, Track, View
from gpuwhy.render.html.page import Page, shortened
from gpuwhy.render.wording.fixes import gain_headline
from gpuwhy.render.wording.gpu_choice import cost_unit
from gpuwhy.render.wording.memory import against_the_gpu, parts_at_peak, what_would_fit
from gpuwhy.render.wording.request import request_in_words, token_figures
from gpuwhy.render.wording.sources import file_names
from gpuwhy.simulator.governors import governor_of
from gpuwhy.simulator.prediction import Prediction

_MOST_BANDS, _MOST_STEPS, _MOST_KERNELS = 2_000, 4_000, 12
_MOST_RUNS_LAID_OUT = 2_000_000  # beyond it the loops are too short to see, and one band stands for them
_TONED_OPS = ("matmul", "conv", "attention", "elementwise", "softmax", "norm", "copy", "idle", "other")
_SAME_AS_SUM = 0.005


def render(prediction: Prediction) -> Page:
    latency, kernels = duration_ms(prediction.latency_ms), prediction.kernels
    kernels = kernels.with_columns(op=pl.when(pl.col("op").is_in(_TONED_OPS)).then("op").otherwise(pl.lit("other")))
    loops = f" in {prediction.loops:,} loops" if prediction.loops > 1 else ""
    context = {
        "prediction": prediction,
        "subtitle": request_in_words(prediction)
        or f"{counted(prediction.kernel_count, 'kernel')}{loops} · {prediction.governor} governor",
        "governor": f"The governor is {prediction.governor}. {governor_of(prediction.profile).description}",
        "stats": list(_stats(prediction)),
        "timeline": _timeline(prediction, kernels),
        "ops": [op for op in _TONED_OPS if op in kernels["op"]],
        "is_reduced": len(prediction.series.t_ms) > _MOST_STEPS,
        "kernels": _costliest(kernels),
        "memory_parts": [(name, size_mib, memory_size(size_mib)) for name, size_mib in parts_at_peak(prediction)],
        "would_fit": what_would_fit(prediction),
        "definitions": definitions.OF_PREDICTION,
    }
    start = " from an idle start" if prediction.sustained else ""
    tokens_per_s = prediction.tokens_per_s
    aside = f"at {figure(tokens_per_s)} tokens a second" if tokens_per_s else _against_the_sum(prediction)
    title = f"{latency}{start} on {prediction.device}, {aside}."
    title += " It does not fit in memory." if not prediction.runs else ""
    if prediction.gain:
        context["subtitle"], title = title, gain_headline(prediction.gain)
    return Page("prediction.html", "Prediction", title, file_names(prediction.source), context, simulated=True)


def _against_the_sum(prediction: Prediction) -> str:
    step = prediction.latency_ms / prediction.sum_of_kernels_ms - 1 if prediction.sum_of_kernels_ms else 0.0
    amount = (
        "the same as" if abs(step) < _SAME_AS_SUM else f"{percent(abs(step))} {'more' if step > 0 else 'less'} than"
    )
    return f"{amount} the plain sum of its kernels"


def _stats(prediction: Prediction) -> Iterator[tuple[str, str, str | None]]:
    bounds = prediction.error_range
    likely = f"likely {duration_ms(bounds.low_ms)} to {duration_ms(bounds.high_ms)}" if bounds else None
    locked = f"locked at {figure(prediction.lock_clock_mhz)} MHz" if prediction.lock_clock_mhz else None
    yield "Latency", duration_ms(prediction.latency_ms), likely
    if prediction.sustained:
        yield "Sustained", duration_ms(prediction.sustained.latency_ms), "in a long job"
    yield from token_figures(prediction)
    if not prediction.request:
        yield "Plain sum", duration_ms(prediction.sum_of_kernels_ms), "each kernel alone"
    yield (
        "Mean clock",
        f"{figure(prediction.mean_clock_mhz)} MHz",
        locked or f"of {figure(prediction.top_clock_mhz)} MHz",
    )
    yield "Mean power", f"{figure(prediction.mean_power_w)} W", f"of {figure(prediction.power_limit_w)} W"
    yield "Energy", energy(prediction.energy_j), None
    if prediction.peak_memory_mib is not None:
        yield "Peak memory", memory_size(prediction.peak_memory_mib), against_the_gpu(prediction)
    if prediction.cost_per_step is not None:
        steps, unit = cost_unit([prediction])
        yield "Cost", money(steps * prediction.cost_per_step), f"for {unit}"


def _timeline(prediction: Prediction, kernels: pl.DataFrame) -> Timeline:
    series, sum_s = prediction.series, prediction.sum_of_kernels_ms / 1e3
    end_s = max(prediction.latency_ms / 1e3, sum_s)

    def track(title: str, unit: str, values: Floats, limit_name: str, limit: float) -> Track:
        steps = outline(series.t_ms / 1e3, (series.t_ms + series.length_ms) / 1e3, values, _MOST_STEPS)
        level = Line.level(f"{limit_name}, {figure(limit)} {unit}", limit, 0, end_s)
        return Track(title, unit, [Line.of("simulated", "main", steps), level])

    ribbons = [
        Ribbon("Plain sum", [Band(0, sum_s, "wall", duration_ms(prediction.sum_of_kernels_ms))]),
        Ribbon("Kernels as predicted", _kernel_bands(kernels, prediction.loops)),
    ]
    tracks = [
        track("Clock", "MHz", series.clock_mhz, "maximum", prediction.top_clock_mhz),
        track("Power", "W", series.power_w, "limit", prediction.power_limit_w),
    ]
    return Timeline(0, end_s, [View("", ribbons, tracks)])


def _kernel_bands(kernels: pl.DataFrame, loops: int) -> list[Band]:
    """Every loop is drawn at the mean of the loops."""
    kernels = kernels.filter(pl.col("time_ms") > 0)
    lengths_s, count = kernels["time_ms"].to_numpy() / 1e3, len(kernels) * loops
    if count > _MOST_RUNS_LAID_OUT and loops > 1:
        return [Band(0, float(lengths_s.sum()), "other", counted(loops, "loop"))]
    edges_s = np.append(0, np.cumsum(np.tile(lengths_s / loops, loops)))
    if count <= _MOST_BANDS:
        named = kernels.select("op", "name").rows() * loops
        return [Band(edges_s[at], edges_s[at + 1], op, shortened(name, 48)) for at, (op, name) in enumerate(named)]
    ops = kernels["op"].replace_strict(_TONED_OPS, range(len(_TONED_OPS))).to_numpy()
    edges_s, places = commonest(edges_s, np.tile(ops, loops), _MOST_BANDS)
    return [
        Band(edges_s[at], edges_s[at + 1], _TONED_OPS[op], f"mostly {_TONED_OPS[op]}") for at, op in enumerate(places)
    ]


def _costliest(kernels: pl.DataFrame) -> list[dict[str, object]]:
    time = pl.col("time_ms")
    clocks = ((pl.col(name) * time).sum() / time.sum() for name in ("clock_mhz", "mean_clock_mhz"))
    by_name = kernels.filter(time > 0).group_by("name", "op", maintain_order=True)
    totals = by_name.agg(time.sum(), pl.col("energy_j").sum(), *clocks).with_columns(share=time / time.sum())
    return totals.sort("time_ms", descending=True, maintain_order=True).head(_MOST_KERNELS).to_dicts()
