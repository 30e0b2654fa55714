"""KernelClocks for the terminal."""

import shlex

from gpuwhy.calibration.results import GpuClocks, Inseparable, KernelClock, KernelClocks
from gpuwhy.model.words import counted, figure, percent
from gpuwhy.render.text.layout.page import Page
from gpuwhy.render.text.parts.findings import write_notes
from gpuwhy.simulator.governors import governor_of

_MOST_NAMED = 6  # in a group; `--json` has them all
_CAUSES = {
    "run_together": "Their shares of the time move together",
    "too_brief": "Too brief to show in the readings",
    "too_few_readings": "There are too few readings for so many kernels",
    "power_feedback": "The readings follow the power of all kernels together, and can hide a matmul's lower clock",
}


def render(result: KernelClocks, width: int) -> Page:
    page = Page(width)
    for position, gpu in enumerate(result.gpus):
        if position:
            page.line()
        _write_gpu(page, gpu)
    if result.table_file:
        page.heading("Kernel table with these clocks", result.table_file)
        page.command(f"gpuwhy predict {shlex.quote(result.table_file)}", indent=2)
    write_notes(page, result.notes)
    return page


def _write_gpu(page: Page, gpu: GpuClocks) -> None:
    found = [kernel for kernel in gpu.kernels if kernel.clock_mhz]
    which = f"GPU {gpu.id}" if gpu.rank is None else f"Rank {gpu.rank}"
    page.paragraph(
        f"{which}, {gpu.device}: found the clocks of {len(found)} of {counted(len(gpu.kernels), 'kernel')}",
        style="bold",
    )
    rule = f"The governor is {gpu.governor}. {governor_of(gpu.profile).description}"
    fit = f", which they fit to within {gpu.misfit_mhz:.0f} MHz" if found else ""
    page.paragraph(f"From {counted(gpu.readings, 'clock reading')}{fit}. {rule}", style="dim")
    if found:
        page.line()
        page.line((f"  {'clock':>9}  {'95% range':<14}  of time  kernel", "dim"))
    for kernel in found:
        span = f"{figure(kernel.low_mhz)} to {figure(kernel.high_mhz)}"
        _write_kernel(page, f"  {figure(kernel.clock_mhz or 0):>5} MHz  {span:<14}  ", kernel)
    for group in gpu.inseparable:
        _write_group(page, group)


def _write_group(page: Page, group: Inseparable) -> None:
    size = f"{counted(len(group.kernels), 'kernel')}, {percent(group.time_share)} of the time"
    page.heading("Cannot be separated", size)
    span = f"{figure(group.low_mhz)} to {figure(group.high_mhz)} MHz"
    clock = f"{figure(group.clock_mhz)} MHz ({span})" if group.clock_mhz else f"anywhere from {span}"
    alone = len(group.kernels) == 1 and group.cause == "run_together"
    cause = "Its share moves with the other kernels' or with the gaps" if alone else _CAUSES[group.cause]
    page.paragraph(f"{cause}." + f" The mean clock is {clock}." * (group.cause != "power_feedback"), lead="  ")
    for kernel in group.kernels[:_MOST_NAMED]:
        _write_kernel(page, "", kernel)
    if (more := len(group.kernels) - _MOST_NAMED) > 0:
        page.line((f"{'':9}and {more} more, which `--json` lists", "dim"))


def _write_kernel(page: Page, lead: str, kernel: KernelClock) -> None:
    lead += f"{percent(kernel.time_share):>7}  "
    shape = f" {kernel.shape}" if kernel.shape else ""
    name, room = kernel.name.removeprefix("void "), max(page.width - len(lead) - len(shape), 12)
    page.line(lead, name if len(name) <= room else name[: room - 1] + "…", (shape, "dim"))
