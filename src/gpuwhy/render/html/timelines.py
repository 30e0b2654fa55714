"""A diagnosis' GPUs over time: their timelines and their heat map."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.diagnosis import GpuDiagnosis, Phase
from gpuwhy.model.words import counted, figure
from gpuwhy.render.chart_data.downsampling import binned_means, commonest, outline_of
from gpuwhy.render.chart_data.overview import held_spans
from gpuwhy.render.html.charts import Band, HeatMap, Layer, Line, Ribbon, Timeline, Track, View
from gpuwhy.render.html.page import called

# Plotly takes 1.5 MB of a file that must stay under 5. These bound the rest at about 2.5 MB.
MOST_VIEWS, MOST_ROWS = 16, 64
_STEPS_IN_ALL, _MOST_STEPS = 70_000, 2_500
_BANDS_IN_ALL, _MOST_BANDS = 4_000, 1_500
_HEAT_COLUMNS = 360
_LINES_IN_A_VIEW = 7
_ODD_MARK = "\u25b2"

_ACTIVITY = {"gpu_util_pct": "kernel running", "gr_active_pct": "engine active", "sm_active_pct": "SMs active"}
_MEMORY = {"dram_active_pct": "DRAM active", "mem_util_pct": "memory busy"}
_LIMITERS = {"power": "power limit", "thermal": "heat", "hw_slowdown": "hardware slowdown", "clock_setting": "setting"}
# With the difference between GPUs that is worth seeing first.
_LAYERS = (("Clock", "MHz", "sm_clock_mhz", 300), ("Power", "W", "power_w", 200), ("Temperature", "°C", "temp_c", 50))


def span_of(gpus: Sequence[GpuDiagnosis]) -> tuple[float, float]:
    return min(gpu.phases[0].start_s for gpu in gpus), max(gpu.phases[-1].end_s for gpu in gpus)


def timeline_of(gpus: Sequence[GpuDiagnosis], odd: Mapping[str, str]) -> Timeline | None:
    shown = gpus[:MOST_VIEWS]
    steps, bands = steps_for(len(shown)), min(_MOST_BANDS, _BANDS_IN_ALL // len(shown))
    views = []
    for gpu in shown:
        name = f"GPU {gpu.label}" + (f" {_ODD_MARK} {called(odd[gpu.label])}" if gpu.label in odd else "")
        # A trace's one phase is its verdict on the whole, which holds at no one moment.
        ribbons = [phase_ribbon(gpu, "Phases", bands // 2, shades="*")] if gpu.is_sampled else []
        ribbons += _held_ribbon(gpu, bands // 8)
        views.append(View(name, ribbons, list(_Tracks(gpu, steps).all())))
    return Timeline(*span_of(gpus), views) if any(view.tracks for view in views) else None


def steps_for(views: int) -> int:
    return min(_MOST_STEPS, _STEPS_IN_ALL // (views * _LINES_IN_A_VIEW))


def reduction_note(gpus: Sequence[GpuDiagnosis], steps: int) -> str | None:
    samples = max(gpu.samples for gpu in gpus)
    if samples <= steps:
        return None
    return (
        f"Downsampled: each step stands for up to {counted(-(-samples // steps), 'sample')} of {figure(samples)}. The "
        "line is their mean, and the band runs from the lowest to the highest, so no spike or dip is lost. Every "
        "figure in this report uses all the samples."
    )


def phase_ribbon(gpu: GpuDiagnosis, title: str, most: int, *, shades: str | None = None) -> Ribbon:
    phases = gpu.phases
    if len(phases) <= most:
        return Ribbon(title, [Band(p.start_s, p.end_s, p.bottleneck, _phase_label(p)) for p in phases], shades)
    kinds = sorted({phase.bottleneck for phase in phases})
    edges_s = np.array([*(phase.start_s for phase in phases), phases[-1].end_s])
    edges_s, places = commonest(edges_s, [kinds.index(phase.bottleneck) for phase in phases], most)
    bands = [Band(edges_s[at], edges_s[at + 1], kinds[kind], called(kinds[kind])) for at, kind in enumerate(places)]
    return Ribbon(f"{title} (the commonest in each stretch)", bands, shades)


def heat_map_of(gpus: Sequence[GpuDiagnosis], odd: Mapping[str, str]) -> HeatMap | None:
    shown, (start_s, end_s) = gpus[:MOST_ROWS], span_of(gpus)
    columns = max(1, min(_HEAT_COLUMNS, round((end_s - start_s) / min(gpu.interval_s for gpu in shown))))
    layers, contrasts = [], []
    for title, unit, field, notable in (("Activity", "%", "", 30), *_LAYERS):
        fields = [field or gpu.series.basis or "" for gpu in shown]
        if not any(name in gpu.series for gpu, name in zip(shown, fields, strict=True)):
            continue
        cells = np.array(
            [binned_means(g.series, f, columns, start_s, end_s) for g, f in zip(shown, fields, strict=True)]
        )
        if np.isnan(cells).all():
            continue
        low = 0.0 if unit == "%" else float(np.nanmin(cells))
        high = 100.0 if unit == "%" else float(np.nanmax(cells))
        # A floor on the range keeps a few MHz of jitter from looking like a fault.
        layers.append(Layer(title, unit, cells.round(), round(max(0, min(low, high - notable))), round(high) or 1))
        means = [gpu.means[name] for gpu, name in zip(shown, fields, strict=True) if name in gpu.means]
        contrasts.append((max(means) - min(means)) / notable)
    rows = [f"{_ODD_MARK} {gpu.label}" if gpu.label in odd else gpu.label for gpu in shown]
    first = int(np.argmax(contrasts)) if odd and layers else 0
    return HeatMap(start_s, end_s, rows, layers, first) if layers else None


def _phase_label(phase: Phase) -> str:
    label = called(phase.bottleneck) + (", bursty" if phase.bursty else "")
    return f"{phase.name[:40]}: {label}" if phase.name else label


def _held_ribbon(gpu: GpuDiagnosis, most: int) -> Iterator[Ribbon]:
    bands = [
        Band(start_s, end_s, kind, _LIMITERS[kind])
        for kind, (starts_s, ends_s) in reversed(held_spans(gpu, most).items())  # faults are drawn last, on top
        for start_s, end_s in zip(starts_s.tolist(), ends_s.tolist(), strict=True)
    ]
    if bands:
        yield Ribbon("Throttling", bands, shades="Clock")


@dataclass(frozen=True)
class _Tracks:
    gpu: GpuDiagnosis
    steps: int

    def all(self) -> Iterator[Track]:
        gpu, series = self.gpu, self.gpu.series
        if series.basis:
            memory = next(([self._line(_MEMORY[f], f, is_second=True)] for f in _MEMORY if f in series), [])
            yield Track("Activity", "%", [self._line(_ACTIVITY[series.basis], series.basis), *memory], top=100)
        if "sm_clock_mhz" in series:
            top = self._level("maximum", gpu.top_clock_mhz, "MHz")
            yield Track("Clock", "MHz", [self._line("SM clock", "sm_clock_mhz"), *top])
        if "power_w" in series:
            yield Track("Power", "W", [self._line("draw", "power_w"), *self._power_limit()])
        if "temp_c" in series:
            slowdown = self._level("slowdown", series.highest("slowdown_temp_c"), "°C")
            yield Track("Temperature", "°C", [self._line("core", "temp_c"), *slowdown], from_zero=False)

    def _line(self, label: str, field: str, *, is_second: bool = False) -> Line:
        outline = outline_of(self.gpu.series, self.gpu.series[field], self.steps)
        assert outline, "a field of the series has a reading"
        return Line.of(label, "second" if is_second else "main", outline)

    def _level(self, label: str, value: float | None, unit: str) -> list[Line]:
        return [Line.level(f"{label}, {figure(value)} {unit}", value, *span_of([self.gpu]))] if value else []

    def _power_limit(self) -> list[Line]:
        limits_w = self.gpu.hardware.power_limit_w
        if np.ptp(limits_w) > 0 and (outline := outline_of(self.gpu.series, limits_w, self.steps)):
            return [Line.of("limit", "limit", outline)]
        return self._level("limit", self.gpu.power_limit_w, "W")
