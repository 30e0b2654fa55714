"""What a trace adds to a diagnosis: steps, gaps by cause, copies, communication, and the top operators and kernels."""

from collections.abc import Sequence

from gpuwhy.analysis.diagnosis import GpuDiagnosis
from gpuwhy.analysis.traces.activity import KernelActivity, TopKernel, host_work_called
from gpuwhy.model.words import counted, duration_ms, figure, percent
from gpuwhy.render.text.layout.page import Page

_MOST_GPUS = 8
_MOST_KERNELS = 6
_MOST_OPERATORS = 4
_MOST_HOST_ACTIVITIES = 3
_SIZES = {"GB": 1e9, "MB": 1e6, "kB": 1e3}
_GAP_CAUSES = {
    "launch_bound": "waiting for launches",
    "host_waiting": "waiting for other host work",
    "synchronization": "after synchronizing",
    "between_kernels": "between queued kernels",
    "held_back": "launched but not started",
    "unknown": "of unknown cause",
}
_STEPS_FOUND = {
    "profiler_step": "",
    "optimizer_step": ", found by optimizer.step()",
    "repetition": ", found by repeats",
}

Labelled = Sequence[tuple[str, KernelActivity]]


def write_kernel_activity(page: Page, gpus: Sequence[GpuDiagnosis]) -> None:
    page.line()
    traced = [(gpu.label, gpu.kernels) for gpu in gpus if gpu.kernels]
    label, activity = _slowest_first(traced)[0]
    whose = ""
    if len(traced) > 1:
        _write_gpus(page, traced)
        whose = f"GPU {label}{', the slowest' if activity.slowest else ''}: "
    summary = f"{activity.count:,} on {counted(activity.streams, 'stream')}"
    summary += f", busy for {duration_ms(activity.busy_ms)} of the {duration_ms(activity.span_ms)} from first to last"
    page.paragraph(whose + summary, lead="Kernels  ", lead_style="bold", indent=2, style="dim")
    _write_losses(page, activity)
    _write_operators(page, activity)
    _write_top(page, activity.top[:_MOST_KERNELS])


def _size(size_bytes: float) -> str:
    unit, unit_bytes = next(((unit, size) for unit, size in _SIZES.items() if size_bytes >= size), ("B", 1))
    return f"{figure(size_bytes / unit_bytes)} {unit}"


def _alone(exposed_ms: float, total_ms: float) -> str:
    return f"{percent(min(exposed_ms / (total_ms or 1), 1))} blocking compute"


def _slowest_first(gpus: Labelled) -> Labelled:
    return sorted(gpus, key=lambda gpu: not gpu[1].slowest)


def _write_gpus(page: Page, gpus: Labelled) -> None:
    shown = gpus if len(gpus) <= _MOST_GPUS else _slowest_first(gpus)[:_MOST_GPUS]
    label_width = max(len(label) for label, _ in shown) + 1
    titles = f"{'busy':>7}{'compute':>10}{'comms':>10}{'blocking':>10}"
    page.line((f"{'GPUs':<{label_width + 4}}", "bold"), (f"{'rank':>5}{'kernels':>9}{titles}", "dim"))
    for label, activity in shown:
        talk = activity.communication
        cells = f"{'-' if activity.rank is None else activity.rank:>5}{activity.count:>9,}"
        cells += f"{percent(activity.busy_pct / 100):>7}{duration_ms(activity.compute_ms):>10}"
        cells += f"{duration_ms(talk.total_ms) if talk else '-':>10}{duration_ms(talk.exposed_ms) if talk else '-':>10}"
        page.line(f"  {label:<{label_width + 2}}{cells}", ("  slowest" if activity.slowest else "", "yellow"))
    if len(gpus) > len(shown):
        page.line((f"  and {len(gpus) - len(shown)} more; --json has each.", "dim"))
    page.line()


def _write_losses(page: Page, activity: KernelActivity) -> None:
    def write(label: str, parts: Sequence[str]) -> None:
        if parts:
            page.paragraph("; ".join(parts), lead=f"  {label:<10}")

    if steps := activity.steps:
        traced = f"{steps.count:,}, taking {duration_ms(steps.traced_ms)} each as traced{_STEPS_FOUND[steps.basis]}"
        write(
            "steps",
            [traced, *([f"about {duration_ms(steps.untraced_ms)} without the profiler"] if steps.untraced_ms else [])],
        )
    gaps = sorted(vars(activity.gaps_ms).items(), key=lambda item: -item[1])
    write("gaps", [f"{duration_ms(total_ms)} {_GAP_CAUSES[cause]}" for cause, total_ms in gaps if total_ms])
    hosts = activity.host_activities[:_MOST_HOST_ACTIVITIES]
    write("host", [f"{duration_ms(found.total_ms)} in {_cut(host_work_called(found.name), 60)}" for found in hosts])
    for at, (direction, copies) in enumerate(activity.copies.items()):
        size = "" if copies.bytes is None else f"{_size(copies.bytes)} in "
        text = f"{copies.count:,} {direction.replace('_', ' ')}: {size}{duration_ms(copies.total_ms)}"
        write(
            "" if at else "copies",
            [text if direction == "on_device" else f"{text}, {_alone(copies.exposed_ms, copies.total_ms)}"],
        )
    if talk := activity.communication:
        alone = _alone(talk.exposed_ms, talk.total_ms)
        write("comms", [f"{counted(talk.count, 'kernel')}: {duration_ms(talk.total_ms)}, {alone}"])


def _write_operators(page: Page, activity: KernelActivity) -> None:
    if not any(kernel.operator for kernel in activity.top):  # the table would repeat the kernels'
        return
    titles = f"{'share':>6}{'time':>9}{'kernels':>9}"
    name_width = max(page.width - len(titles) - 2, 12)
    page.line()
    page.line((f"{'Top operators':<{name_width + 2}}", "bold"), (titles, "dim"))
    for operator in activity.operators[:_MOST_OPERATORS]:
        cells = f"{percent(operator.share):>6}{duration_ms(operator.total_ms):>9}{operator.count:>9,}"
        page.line(f"  {_cut(operator.name, name_width):<{name_width}}{cells}")


def _write_top(page: Page, kernels: Sequence[TopKernel]) -> None:
    if not kernels:
        return
    optional = {"TFLOPS": "tflops", "MHz": "clock_mhz", "W": "power_w"}
    columns = {title: key for title, key in optional.items() if any(getattr(k, key) is not None for k in kernels)}
    titles = f"{'share':>6}{'time':>9}{'runs':>7}" + "".join(f"{title:>7}" for title in columns)
    name_width = max(page.width - len(titles) - 2, 12)
    page.line()
    page.line((f"{'Top kernels':<{name_width + 2}}", "bold"), (titles, "dim"))
    for kernel in kernels:
        cells = f"{percent(kernel.share):>6}{duration_ms(kernel.total_ms):>9}{kernel.count:>7,}"
        values = (getattr(kernel, key) for key in columns.values())
        cells += "".join(f"{'-' if value is None else figure(value):>7}" for value in values)
        page.line(f"  {_cut(_called(kernel), name_width):<{name_width}}{cells}")


def _called(kernel: TopKernel) -> str:
    """With its operator in front where that is one that users know."""
    operator = kernel.operator or ""
    return (
        f"{operator.removeprefix('aten::')}: {kernel.short_name}"
        if operator.startswith("aten::")
        else kernel.short_name
    )


def _cut(text: str, width: int) -> str:
    """Kernels of one family differ at the end of their names, so the middle goes."""
    tail = width // 3
    return text if len(text) <= width else f"{text[: width - tail - 2]}..{text[-tail:]}"
