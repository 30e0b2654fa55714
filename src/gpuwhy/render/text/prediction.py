"""A Prediction for the terminal."""

from collections.abc import Iterator, Sequence

from gpuwhy.analysis.traces.top_kernels import short_name
from gpuwhy.model.words import counted, duration_ms, energy, figure, memory_size, percent, printable
from gpuwhy.render.text.layout.page import Page, shortened, write_columns
from gpuwhy.render.text.layout.plot import write_plot
from gpuwhy.render.text.parts.findings import write_notes
from gpuwhy.render.wording.fixes import gain_headline
from gpuwhy.render.wording.gpu_choice import cost_in_words
from gpuwhy.render.wording.memory import against_the_gpu, parts_at_peak, what_would_fit
from gpuwhy.render.wording.request import request_in_words, token_figures
from gpuwhy.simulator.prediction import ErrorRange, Prediction, Sustained

_SHARE_WORDS = {
    "shapes": "estimated from tensor sizes",
    "measured": "measured",
    "scaled": "only scaled from {gpu}",
    "idle": "idle",
    "launch": "waiting for launches",
}
_LONGEST_NAME = 40


def render(result: Prediction, width: int) -> Page:
    page, series = Page(width), result.series
    if result.gain:
        page.paragraph(gain_headline(result.gain), style="bold")
    page.paragraph(("In all, " if result.gain else "") + _headline(result), style="" if result.gain else "bold")
    page.line()
    for label, fact in _facts(result).items():
        if fact:
            page.paragraph(fact, lead=f"  {label:<14}", lead_style="dim")
    page.heading("Clock", "simulated")
    write_plot(page, series.clock_mhz, series.length_ms / 1e3, top=result.top_clock_mhz, unit="MHz")
    for title, (headers, *rows) in _tables(result):
        page.heading(title)
        write_columns(page, headers, rows)
    write_notes(page, result.notes)
    return page


def _headline(result: Prediction) -> str:
    if not result.runs:
        return (
            f"This does not fit in memory on {printable(result.device)}. "
            f"The figures below are for one with enough, where it would take {duration_ms(result.latency_ms)}."
        )
    start = " from an idle start" if result.sustained else ""
    return (
        f"{duration_ms(result.latency_ms)}{start} on {printable(result.device)}, "
        f"at {figure(result.mean_clock_mhz)} MHz and {figure(result.mean_power_w)} W, using {energy(result.energy_j)}"
    )


def _sustained(run: Sustained) -> str:
    return (
        f"{duration_ms(run.latency_ms)} in a long job, "
        f"at {figure(run.mean_clock_mhz)} MHz, using {energy(run.energy_j)}"
    )


def _range(bounds: ErrorRange) -> str:
    basis = "but not validated for this case" if bounds.not_validated else "by its errors on measured runs"
    return f"{duration_ms(bounds.low_ms)} to {duration_ms(bounds.high_ms)}, {basis}"


def _memory(result: Prediction) -> str | None:
    if result.peak_memory_mib is None:
        return None
    peak = ", which ".join(
        filter(None, (f"{memory_size(result.peak_memory_mib)} at its peak", against_the_gpu(result)))
    )
    return f"{peak}: {', '.join(f'{name} {memory_size(size_mib)}' for name, size_mib in parts_at_peak(result))}"


def _facts(result: Prediction) -> dict[str, str | None]:
    clock = result.clock_stability
    spread = (
        "steady"
        if clock.highest_mhz - clock.lowest_mhz < 1
        else f"{figure(clock.lowest_mhz)} to {figure(clock.highest_mhz)} MHz"
    )
    set_by = f"; locked at {figure(result.lock_clock_mhz)} MHz" if result.lock_clock_mhz else ", as the GPU sets it"
    gpu = printable(result.measured_on or "")
    shares = [
        f"{percent(share)} {_SHARE_WORDS[name].format(gpu=gpu)}" for name, share in result.time_shares.items() if share
    ]
    return {
        "Request": request_in_words(result),
        "Likely range": _range(bounds) if (bounds := result.error_range) and bounds.low_ms < bounds.high_ms else None,
        "Sustained": _sustained(result.sustained) if result.sustained else None,
        **{label: f"{value} {aside}" for label, value, aside in token_figures(result)},
        "Memory": _memory(result),
        "To fit, use": "; or ".join(what_would_fit(result)),
        "Cost": cost_in_words(result),
        "Plain sum": f"{duration_ms(result.sum_of_kernels_ms)}, adding up {counted(result.kernel_count, 'kernel')}",
        "Clock": f"{spread}{set_by}",
        "Own clocks": f"{duration_ms(result.without_governor_ms)}, if each kernel ran at the clock it reaches alone"
        if result.without_governor_ms != result.latency_ms
        else None,
        "Power limit": f"{figure(result.power_limit_w)} W",
        "Kernel times": ", ".join(shares),
    }


def _tables(result: Prediction) -> Iterator[tuple[str, list[Sequence[str]]]]:
    if result.clock_pullers:
        pullers = (
            (_short(p.name), f"{figure(p.clock_mhz)} MHz", percent(p.time_share), f"{p.pull_mhz:,.0f} MHz")
            for p in result.clock_pullers
        )
        yield (
            "Kernels that pull the clock down most",
            [("kernel", "clock if alone", "of time", "lowers it by"), *pullers],
        )
    if result.sweep:
        points = (
            (
                f"{figure(point.power_limit_w)} W",
                f"{figure(point.mean_clock_mhz)} MHz",
                duration_ms(point.latency_ms),
                f"{point.latency_change:+.1%}",
                energy(point.energy_j),
                f"{point.energy_change:+.1%}",
                "least energy" if point.least_energy else "",
            )
            for point in result.sweep
        )
        yield "Under other power limits", [("limit", "clock", "latency", "", "energy", "", ""), *points]
    if result.timeline:
        ticks = (
            (f"{t.t_ms:,.10g} ms", f"{figure(t.clock_mhz)} MHz", f"{figure(t.power_w)} W") for t in result.timeline
        )
        yield "Timeline", [("time", "clock", "power"), *ticks]


def _short(name: str) -> str:
    return shortened(short_name(name) if name.startswith("void ") or "::" in name else name, _LONGEST_NAME)
