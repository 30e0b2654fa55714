"""A Prediction for the terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gpuwhy.governor.prediction import Prediction
from gpuwhy.model.words import counted, duration, energy, figure, percent, printable
from gpuwhy.render.text.plot import plot

_SHARE_WORDS = {
    "shapes": "costed from shapes",
    "measured": "measured",
    "scaled": "only scaled from {gpu}",
    "idle": "idle",
    "launch": "waiting for launches",
}
_LONGEST_NAME = 40


def render(result: Prediction, width: int) -> RenderableType:
    series = result.series
    parts: list[RenderableType] = [
        Text(_headline(result), style="bold"),
        "",
        _facts(result),
        "",
        Text("Clock (simulated)", style="bold"),
        plot(series.clock_mhz, series.length_ms / 1e3, top=result.top_clock_mhz, unit="MHz", width=width),
    ]
    for title, table in _tables(result):
        parts += ["", Text(title, style="bold"), Padding(table, (0, 0, 0, 2), expand=False)]
    if result.notes:
        notes = Table.grid(padding=(0, 1))
        for note in result.notes:
            notes.add_row("Note:", Text(printable(note.message)), style="dim")
        parts += ["", notes]
    return Group(*parts)


def _time(milliseconds: float) -> str:
    return duration(milliseconds / 1e3)


def _headline(result: Prediction) -> str:
    return (
        f"{_time(result.latency_ms)} on {printable(result.device)}, at {figure(result.mean_clock_mhz)} MHz and "
        f"{figure(result.mean_power_w)} W, using {energy(result.energy_j)}"
    )


def _facts(result: Prediction) -> RenderableType:
    clock, bounds = result.clock_stability, result.error_range
    spread = (
        "steady"
        if clock.highest_mhz - clock.lowest_mhz < 1
        else f"{figure(clock.lowest_mhz)} to {figure(clock.highest_mhz)} MHz"
    )
    lock = f"; locked at {figure(result.lock_clock_mhz)} MHz" if result.lock_clock_mhz else ""
    gpu = printable(result.measured_on or "")
    shares = [
        f"{percent(share)} {_SHARE_WORDS[name].format(gpu=gpu)}" for name, share in result.time_shares.items() if share
    ]
    facts = {
        "Likely range": f"{_time(bounds.low_ms)} to {_time(bounds.high_ms)} ({bounds.basis})" if bounds else None,
        "Plain sum": f"{_time(result.sum_of_kernels_ms)} for {counted(result.kernel_count, 'kernel')}",
        "Governor off": f"{_time(result.without_governor_ms)}, each kernel at its own clock"
        if result.governor == "windowed"
        else None,
        "Clock": f"{spread}, {result.governor} governor{lock}",
        "Power limit": f"{figure(result.power_limit_w)} W",
        "Time": ", ".join(shares),
    }
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    for label, fact in facts.items():
        if fact:
            grid.add_row(label, Text(fact))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def _tables(result: Prediction) -> Iterator[tuple[str, Table]]:
    if result.clock_pullers:
        pullers = (
            (_short(p.name), f"{figure(p.clock_mhz)} MHz", percent(p.time_share), f"{p.pull_mhz:,.0f} MHz")
            for p in result.clock_pullers
        )
        yield "Kernels that pull the clock down most", _table(("kernel", "settles at", "of time", "pulls by"), pullers)
    if result.sweep:
        points = (
            (
                f"{figure(point.power_limit_w)} W",
                f"{figure(point.mean_clock_mhz)} MHz",
                _time(point.latency_ms),
                f"{point.latency_change:+.1%}",
                energy(point.energy_j),
                f"{point.energy_change:+.1%}",
                "least energy" if point.least_energy else "",
            )
            for point in result.sweep
        )
        yield "Under other power limits", _table(("limit", "clock", "latency", "", "energy", "", ""), points)
    if result.timeline:
        ticks = (
            (f"{t.t_ms:,.10g} ms", f"{figure(t.clock_mhz)} MHz", f"{figure(t.power_w)} W") for t in result.timeline
        )
        yield "Timeline", _table(("time", "clock", "power"), ticks)


def _short(name: str) -> str:
    """Both ends, since a module's path differs at its end and a kernel's name at its start."""
    half = _LONGEST_NAME // 2
    return printable(name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}")


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for position, header in enumerate(headers):
        table.add_column(header, justify="right" if position else "left")
    for row in rows:
        table.add_row(*map(Text, row))
    return table
