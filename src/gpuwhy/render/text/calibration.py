"""A Calibration for the terminal."""

import shlex

import numpy as np

from gpuwhy.calibration.governors import KINDS, recogniser_of
from gpuwhy.calibration.results import Calibration, Orders, Response
from gpuwhy.model.words import counted, figure
from gpuwhy.render.text.layout.page import Page
from gpuwhy.render.text.layout.plot import write_plot
from gpuwhy.render.text.parts.findings import write_notes

_VERDICTS = {
    "holds": ("holds", "green"),
    "does_not_hold": ("does not hold", "red"),
    "cannot_tell": ("cannot tell", "yellow"),
}
_CONSTANTS = {
    "tensor_clock_share": "Tensor cores get {:.0%} of the top clock.",
    "peak_power_share": "From idle, the heaviest matmul draws {:.0%} of the limit.",
    "short_power_share": "It is then held at {:.0%} while the long mean has room.",
    "lookahead_ms": "That mean is brought to the limit within {:.0f} ms.",
    "gain_mhz_per_ms": "A tenth too much power lowers the clock by {tenth:.1f} MHz a millisecond.",
    "rise_mhz_per_ms": "The clock rises by at most {:.1f} MHz a millisecond.",
}
_SHOWN_BEFORE_MS, _SHOWN_AFTER_MS = 100, 300


def render(result: Calibration, width: int) -> Page:
    page = Page(width)
    page.paragraph(f"{result.device}: {_governor(result)}", style="bold")
    page.paragraph("The governor is how a GPU moves its clock to stay within its power limit.", style="dim")
    _write_files(page, result)
    page.heading("Claims about GPU clocks", "the lemmas of Le et al., arXiv:2607.08307")
    for lemma in result.lemmas:
        verdict, colour = _VERDICTS[lemma.verdict]
        page.paragraph(lemma.claim, lead=f"  {lemma.number} {verdict:<15}", lead_style=colour)
        page.paragraph(lemma.evidence, lead=" " * 19, style="dim")
    _write_step(page, result.step)
    _write_constants(page, result.governor_constants or {})
    _write_orders(page, result.orders)
    _write_sweeps(page, result)
    _write_recovered(page, result)
    write_notes(page, result.notes)
    return page


def _governor(result: Calibration) -> str:
    if result.governor is None:
        if result.step.fits_no_kind:
            return f"none of the known kinds of governor ({', '.join(KINDS)})"
        return "the measurements do not show the kind of governor"
    return recogniser_of(result.governor).headline(result.step)


def _write_step(page: Page, step: Response) -> None:
    if step.example is None:
        return
    times_ms, clock_mhz = step.example
    edges_ms = np.append(times_ms, _SHOWN_AFTER_MS).clip(-_SHOWN_BEFORE_MS, _SHOWN_AFTER_MS)
    page.heading("Clock readings", f"{_SHOWN_BEFORE_MS} ms of matmul, then ReLU")
    write_plot(page, clock_mhz, np.diff(edges_ms) / 1e3, top=0, unit="MHz")


def _write_constants(page: Page, constants: dict[str, float]) -> None:
    if constants:
        page.heading("The governor", "from the kernels' own times")
    for name, sentence in _CONSTANTS.items():
        if name in constants:
            page.paragraph(sentence.format(constants[name], tenth=constants[name] / 10), lead="  ")


def _write_orders(page: Page, orders: Orders | None) -> None:
    if orders is None:
        return
    predicted = "" if orders.predicted_gain is None else f"; the profile predicts {orders.predicted_gain:z.1%}"
    page.heading("Two orders", "of the same matmuls and ReLUs")
    page.paragraph(
        f"They took {orders.plain_ms:,.0f} ms one after the other, and {orders.interleaved_ms:,.0f} ms in turns. That "
        f"saves {orders.measured_gain:z.1%}{predicted}. Two runs of one order differed by up to {orders.spread:.1%}.",
        lead="  ",
    )


def _write_sweeps(page: Page, result: Calibration) -> None:
    if result.sweeps:
        page.heading("Size sweeps", "from the smallest matmul to the largest")
    for sweep in result.sweeps:
        clocks = f"{figure(sweep.first_clock_mhz):>5} to {figure(sweep.last_clock_mhz):>5} MHz"
        rates = f"{figure(sweep.first_tflops):>5} to {figure(sweep.last_tflops):>5} TFLOPS"
        remark = "" if sweep.follows_lemma else "moves, unlike lemma 1" if sweep.clock_moves else "steady clock"
        page.line(f"  {sweep.name:<21}{clocks}  {rates}  ", (remark, "dim"))


def _write_recovered(page: Page, result: Calibration) -> None:
    if result.recovered:
        page.heading("Clocks recovered from a shuffled sequence", "and as measured alone")
    for kernel in result.recovered:
        span = f"{figure(kernel.low_mhz)} to {figure(kernel.high_mhz)}"
        found = f"{figure(kernel.clock_mhz)} MHz ({span})" if kernel.clock_mhz else f"not separated ({span})"
        page.line(f"  {kernel.name:<29}{found:<31}{figure(kernel.alone_mhz):>5} MHz")


def _write_files(page: Page, result: Calibration) -> None:
    page.heading("Profile", result.profile_file or ("not written; give `-o FILE`" if result.profile else "none"))
    if errors := result.held_out_errors:
        power = "" if errors.power is None else f", power by {errors.power:.1%}"
        page.paragraph(
            f"On {counted(errors.points, 'matmul')} left out of a trial fit, latency is off by {errors.latency:.1%}"
            f"{power} and the clock by {errors.clock:.1%}.",
            lead="  ",
        )
    if result.measurements_file:
        page.paragraph(result.measurements_file, lead="  Raw measurements: ")
    if result.profile_file:
        page.command(f"gpuwhy predict KERNELS --device {shlex.quote(result.profile_file)}", indent=2)
