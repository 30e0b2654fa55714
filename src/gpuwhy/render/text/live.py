"""The view of `gpuwhy watch`: each GPU's verdict now, its rolling scores and its sparklines, fitted to the screen."""

from dataclasses import dataclass
from pathlib import PurePath

from rich.text import Text

from gpuwhy.analysis.diagnosis import Diagnosis, GpuDiagnosis
from gpuwhy.analysis.samples.live import current_phase, has_fallen_silent, latest, silence_s
from gpuwhy.model.words import counted, duration, gpus_called, percent
from gpuwhy.render.chart_data.downsampling import binned_means
from gpuwhy.render.text.layout.page import Page
from gpuwhy.render.text.layout.plot import sparkline
from gpuwhy.render.text.parts.lines import write_top_line

_WIDEST = 140
_LABEL_WIDTH, _ASIDE_WIDTH = 11, 19
_NARROWEST_SPARKLINE = 8
_STYLES = {"compute_bound": "green", "bandwidth_bound": "green", "busy": "green", "idle": "dim", "unknown": "dim"}
_NOTES_SHOWN = ("gpu_lost", "recorder_fault", "assumed_interval", "frozen_readings", "contradiction")


@dataclass(frozen=True)
class Screen:
    width: int
    height: int | None
    window_s: float


def render(diagnosis: Diagnosis | None, source: str, silent_s: float, screen: Screen) -> Text:
    """The fullest layout that fits, and below it as many findings as there is room for."""
    width = min(screen.width, _WIDEST)
    if diagnosis is None:
        page = Page(width)
        page.paragraph(f"Waiting for samples from {source} ({silent_s:.0f} s). Ctrl-C stops.", style="dim")
        return page.text()
    end_s = max(gpu.phases[-1].end_s for gpu in diagnosis.gpus)
    silent = [gpu.label for gpu in diagnosis.gpus if has_fallen_silent(gpu, end_s)]
    for write in (_write_in_full, _write_in_brief):
        page = Page(width)
        _write_top(page, diagnosis, source, silent_s)
        write(page, tuple(gpu for gpu in diagnosis.gpus if gpu.label not in silent), (end_s - screen.window_s, end_s))
        if silent:
            page.paragraph(f"{gpus_called(silent)}: no more readings.", style="bold red")
        if _fits(page.text(), screen):
            break
    view = page.text()
    for position, finding in enumerate(diagnosis.findings):
        where = f" ({gpus_called(finding.gpus)})" if len(diagnosis.gpus) > 1 and finding.gpus else ""
        if not position:
            page.line()
        style = "bold" if finding.severity == "info" else "bold yellow"
        page.paragraph(finding.summary, lead=f"{finding.code}{where}: ", lead_style=style, indent=2)
        if not _fits(page.text(), screen):
            break
        view = page.text()
    return view


def _fits(text: Text, screen: Screen) -> bool:
    return screen.height is None or text.plain.count("\n") < screen.height


def _write_top(page: Page, diagnosis: Diagnosis, source: str, silent_s: float) -> None:
    longest = max(diagnosis.gpus, key=lambda gpu: gpu.duration_s)
    simulated = " (simulated)" if diagnosis.simulated else ""
    extent = f"the last {duration(round(longest.duration_s, 0 if longest.duration_s > 1 else 1))}"
    page.paragraph(f"{PurePath(source).name}{simulated}: {counted(len(diagnosis.gpus), 'GPU')}, {extent}", style="dim")
    page.paragraph(diagnosis.verdict, style="bold")
    write_top_line(page, diagnosis)
    if silent_s >= silence_s(longest):
        page.paragraph(f"Nothing new for {duration(round(silent_s))}.", style="yellow")
    for note in diagnosis.notes:
        if note.code in _NOTES_SHOWN:
            page.paragraph(note.message, style="yellow")


def _write_in_full(page: Page, gpus: tuple[GpuDiagnosis, ...], span_s: tuple[float, float]) -> None:
    cells = max(_NARROWEST_SPARKLINE, page.width - _LABEL_WIDTH - _ASIDE_WIDTH)
    for gpu in gpus:
        now = current_phase(gpu)
        page.line()
        title = f"GPU {gpu.label}  " + (f"{gpu.name}  " if gpu.name else "")
        phase = f' in "{now.name}"' if now.name else ""
        confidence = "" if now.bottleneck == "unknown" else f" ({now.confidence} confidence)"
        style = _STYLES.get(now.bottleneck, "yellow")
        page.paragraph(_verdict(gpu) + phase + confidence, lead=title, lead_style="bold", style=style, indent=2)
        if scores := gpu.scores:
            text = f"{scores.score:.2f}: mean {scores.mean_pct:.0f}%, std {scores.std_pct:.0f}"
            page.paragraph(f"{text}, high {percent(scores.frac_above)} of the time", lead=_label("score"))
        rows = (
            ("activity", gpu.series.basis or "", 100.0, "%"),
            ("memory", "dram_active_pct" if "dram_active_pct" in gpu.means else "mem_util_pct", 100.0, "%"),
            ("clock", "sm_clock_mhz", gpu.top_clock_mhz, " MHz"),
            ("power", "power_w", gpu.power_limit_w, " W"),
        )
        for label, field, top, unit in rows:
            if field in gpu.means:
                of_top = f" of {top:.0f}" if top and unit != "%" else ""
                line = _sparkline(gpu, field, top, cells, span_s)
                page.line(_label(label), (line, "cyan"), f"  {_latest(gpu, field)}{of_top}{unit}")
        _write_instances(page, gpu)


def _write_in_brief(page: Page, gpus: tuple[GpuDiagnosis, ...], span_s: tuple[float, float]) -> None:
    label_width = max(3, *(len(gpu.label) for gpu in gpus))
    verdict_width = max(len(_verdict(gpu)) for gpu in gpus)
    numbers = f"{'now':>6}{'score':>7}{'W':>5}{'MHz':>6}  "
    cells = max(_NARROWEST_SPARKLINE, page.width - label_width - 2 - len(numbers) - max(7, verdict_width))
    page.line()
    page.line((f"{'GPU':<{label_width}}  {'activity':<{cells}}{numbers}verdict", "dim"))
    for gpu in gpus:
        basis = gpu.series.basis or ""
        score = f"{gpu.scores.score:.2f}" if gpu.scores else "-"
        page.line(
            (f"{gpu.label:<{label_width}}  ", "bold"),
            (_sparkline(gpu, basis, 100.0, cells, span_s) if basis else " " * cells, "cyan"),
            f"{_latest(gpu, basis) + '%' * bool(basis):>6}{score:>7}",
            f"{_latest(gpu, 'power_w'):>5}{_latest(gpu, 'sm_clock_mhz'):>6}  ",
            (_verdict(gpu), _STYLES.get(current_phase(gpu).bottleneck, "yellow")),
        )
        _write_instances(page, gpu)


def _write_instances(page: Page, gpu: GpuDiagnosis) -> None:
    for instance in gpu.instances:
        scores = f", score {instance.scores.score:.2f}, mean {instance.scores.mean_pct:.0f}%" if instance.scores else ""
        profile = f"{instance.profile}: " if instance.profile else ""
        page.paragraph(f"{profile}{instance.bottleneck}{scores}", lead=_label(f"MIG {instance.id}"))


def _verdict(gpu: GpuDiagnosis) -> str:
    now = current_phase(gpu)
    return " + ".join(["MIG" if gpu.instances and now.bottleneck == "unknown" else now.bottleneck, *now.limiters])


def _sparkline(gpu: GpuDiagnosis, field: str, top: float | None, cells: int, span_s: tuple[float, float]) -> str:
    return sparkline(binned_means(gpu.series, field, cells, *span_s), top or gpu.series.highest(field) or 0)


def _latest(gpu: GpuDiagnosis, field: str) -> str:
    value = latest(gpu, field)
    return "-" if value is None else f"{value:.0f}"


def _label(name: str) -> str:
    return f"  {name} ".ljust(_LABEL_WIDTH)
