"""The user's measured TFLOPS against the peak, and against the peak at the clock observed."""

from collections.abc import Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import mean_of
from gpuwhy.analysis.notes import hides_clock
from gpuwhy.analysis.rule import Rule, RuleInput, activity
from gpuwhy.model.words import figure, percent


def find(run: RuleInput) -> Iterator[Finding]:
    rates = [gpu.throughput for gpu in run.gpus if gpu.throughput]
    if not rates:
        return
    of_peak = mean_of(rate.of_peak for rate in rates) or 0
    at_clock, clock_mhz = mean_of(rate.of_peak_at_clock for rate in rates), mean_of(rate.clock_mhz for rate in rates)
    summary = f"{figure(rates[0].tflops)} TFLOPS is {percent(of_peak)} of the {rates[0].precision.upper()} peak"
    if at_clock and clock_mhz:
        summary += f", and {percent(at_clock)} of the peak at the observed {figure(clock_mhz)} MHz."
    else:
        summary += ". The clock is not logged, so the peak at the real clock is unknown."
    reached = at_clock or of_peak
    if reached > th.ABOVE_PEAK:
        advice = (
            "That is more than the GPU can do. Give one GPU's rate, and check --precision: FP32 code may run as TF32."
        )
    elif reached >= th.GOOD_OF_PEAK:
        advice = (
            "The kernels get nearly all that this clock allows. Only a higher clock or a lower precision can gain much."
        )
    else:
        advice = (
            "The clock does not explain the rest. A profiler trace shows which kernels and gaps take the time: "
            "`gpuwhy diagnose trace.json`."
        )
        if rates[0].precision != "fp32" and any(map(hides_clock, run.gpus)):
            advice = advice.replace("The clock does not", "The reported clock, which can be too high here, does not")
        if any(gpu.kernels for gpu in run.gpus):
            advice = "The budget and the top kernels show where the rest goes."
        elif at_clock is None:
            advice = "Record clocks.sm to see how much of the rest is the clock."
    yield run.where(lambda gpu: gpu.throughput).finding(
        "throughput", "info", summary, advice, of_peak=of_peak, of_peak_at_clock=at_clock, clock_mhz=clock_mhz
    )


def _given_rate(gpu: GpuDiagnosis, _: RuleInput) -> str | None:
    return None if gpu.bottleneck == "idle" else "no rate was given to set against the peak. Give --tflops."


RULE = Rule(("throughput",), find, (activity, _given_rate), find, (_given_rate,))
