"""Arithmetic sets the pace: no fault, but it says what would help."""

from collections.abc import Iterator

import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import longest, phase_mean, phase_means
from gpuwhy.analysis.rule import Rule, RuleInput, activity, known_limit
from gpuwhy.analysis.what_to_record import has_nvidia_tools, profile_recipe
from gpuwhy.model.fields import PIPE_FIELDS

_ON_TENSOR_CORES = "The tensor cores are in use. Only less arithmetic or a faster GPU will gain much."
_OFF_TENSOR_CORES = (
    "Matmuls and convolutions run several times faster on the tensor cores: try torch.autocast, or TF32 "
    '(torch.set_float32_matmul_precision("high")).'
)
_BY_PRECISION = {
    "fp64": "Use FP32 or mixed precision where the result allows; otherwise only a faster GPU will gain much.",
    "fp32": _OFF_TENSOR_CORES,
    "tf32": "The matmuls run in TF32. With torch.autocast they would run in BF16, at up to twice the rate.",
}


def find(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.where(lambda gpu: gpu.bottleneck == "compute_bound")):
        return
    phases = group.phases("compute_bound")
    pipes = {field: mean for field, mean in phase_means(phases, *PIPE_FIELDS).items() if mean is not None}
    busiest = max(pipes, key=lambda field: pipes[field], default=None)
    is_proven = busiest is not None and pipes[busiest] >= th.UNIT_HIGH_PCT
    summary = f"Arithmetic sets the pace: {longest(phases).reason}."
    recipe = profile_recipe(run, group)
    rates = [gpu.throughput.of_peak_at_clock or gpu.throughput.of_peak for gpu in group.gpus if gpu.throughput]
    if not is_proven and rates and th.GOOD_OF_PEAK <= min(rates) <= th.ABOVE_PEAK:
        is_proven, summary = True, f"{summary} The measured rate bears that out."
        advice = _OFF_TENSOR_CORES if run.options.precision == "fp32" else _ON_TENSOR_CORES
    elif not is_proven:
        summary = (
            f"Arithmetic seems to set the pace: {longest(phases).reason}. A mix with memory-bound kernels "
            "can read the same."
        )
        can_rate = run.options.tflops is None and has_nvidia_tools(run)
        advice = (
            "What would help depends on whether the tensor cores are in use. "
            f"To find out, {'give --tflops, or ' * can_rate}{recipe.step}."
        )
    elif busiest == "tensor_active_pct":
        advice = _ON_TENSOR_CORES
    elif busiest == "fp64_active_pct":
        advice = _BY_PRECISION["fp64"]
    else:
        advice = _OFF_TENSOR_CORES
    yield group.finding(
        "compute_bound",
        "info",
        summary,
        advice,
        command=None if is_proven else recipe.command,
        activity_pct=phase_mean(phases),
        **phase_means(phases, "mem_util_pct", "dram_active_pct", "sm_active_pct"),
        **pipes,
    )


def find_in_trace(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.where(lambda gpu: gpu.bottleneck == "compute_bound")):
        return
    from gpuwhy.model.kernels import MULTIPLYING_OPS

    kernels = pl.concat(gpu.trace.events.filter(pl.col("op").is_in(MULTIPLYING_OPS)) for gpu in group.gpus if gpu.trace)
    by_type = kernels.group_by("dtype").agg(ns=(pl.col("end_ns") - pl.col("start_ns")).sum()).sort("ns")
    dtype = by_type["dtype"][-1]
    advice = _BY_PRECISION.get(dtype, _ON_TENSOR_CORES) if dtype else "Only less arithmetic will gain much."
    yield group.finding("compute_bound", "info", f"{group.gpus[0].reason}.", advice, dtype=dtype)


RULE = Rule(("compute_bound",), find, (activity, known_limit), find_in_trace, (known_limit,))
