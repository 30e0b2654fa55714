"""Rules advise in the terms of NVIDIA's tools and PyTorch. This puts that in the terms of the user's own."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.rule import RuleInput
from gpuwhy.analysis.what_to_record import tool_of
from gpuwhy.model.result import Note

_TOOLS = ("amd-smi", "rocm-smi", "jetson")
# NVIDIA's command as rules write it, and its like in each of _TOOLS.
_COMMANDS = {
    r"nvidia-smi -pl \d+": ("amd-smi reset --power-cap --gpu all", "rocm-smi --resetpoweroverdrive", "nvpmodel -m 0"),
    r"nvidia-smi -rgc` and `nvidia-smi -rac": ("amd-smi reset --clocks --gpu all", "rocm-smi --resetclocks", None),
    r"nvidia-smi -q -d TEMPERATURE,POWER,CLOCK": (
        "amd-smi metric --temperature --power --clock",
        "rocm-smi --showtemp --showmaxpower --showclocks",
        "jetson_clocks --show",
    ),
    r"nvidia-smi -q -d POWER": ("amd-smi static --limit", "rocm-smi --showmaxpower", "nvpmodel -q"),
    r"nvidia-smi -q -d CLOCK": ("amd-smi metric --clock --perf-level", "rocm-smi --showperflevel", "nvpmodel -q"),
    r"nvidia-smi -q -d ECC(,ROW_REMAPPER)?": ("amd-smi metric --ecc", "rocm-smi --showrasinfo", None),
    r"(?<=with )nvidia-smi(?=;)": ("amd-smi process", "rocm-smi --showpids", None),
    r"CUDA_VISIBLE_DEVICES": ("HIP_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
}
_NVIDIA_ONLY = r"nvidia-smi|dcgmi|DCGM|gpuwhy (run|record)\b|\bMPS or MIG"
_WITH_NO_COMMAND = "Look into it with the tools that came with the GPU."

_PYTORCH_ONLY = r"(?i)torch|DataLoader|pin_memory|non_blocking|with_stack|ProfilerActivity|\bDDP\b"
_FEWER_LAUNCHES = "Launch fewer, larger kernels: raise the batch size, jit the whole step, and loop with jax.lax.scan."
_IN_JAX = {
    "launch_bound": _FEWER_LAUNCHES,
    "kernel_overhead": _FEWER_LAUNCHES,
    "host_waiting": "Take that work out of the step, or prefetch batches with jax.device_put. JAX_LOG_COMPILES=1 shows "
    "whether it is compiling, and jax.profiler.TraceAnnotation names other code.",
    "synchronization": "Take block_until_ready(), jax.device_get and prints of arrays out of the step; "
    'jax.transfer_guard("log") finds the copies.',
    "starved": "The launches are missing. Profile again with jax.profiler.trace, at its default host_tracer_level.",
    "transfer_bound": "Send the next batch ahead with jax.device_put, and keep arrays on the GPU between steps.",
    "underfilled": "Give each kernel more work: a larger batch, or jax.vmap over independent problems.",
    "bandwidth_bound": "Move fewer bytes: jit the whole step so that XLA fuses it, compute in bfloat16, and use "
    "jax.nn.dot_product_attention.",
    "compute_bound": "Compute in bfloat16 if you do not yet. Past that, only less arithmetic will gain much.",
    "exposed_communication": "Overlap it with compute (XLA_FLAGS=--xla_gpu_enable_latency_hiding_scheduler=true), or "
    "shard so that less is sent. A collective also lasts until the last GPU joins it.",
}


def in_own_tools(
    findings: Sequence[Finding], trace_notes: list[Note], run: RuleInput
) -> tuple[tuple[Finding, ...], list[Note]]:
    if "JAX" in (run.telemetry.format or ""):
        findings = [_for_jax(finding) for finding in findings]
        trace_notes = [note for note in trace_notes if note.code != "no_shapes"]  # its profiler cannot record them
    if (tool := tool_of(run)) in (*_TOOLS, "amd on windows"):
        findings = [_for_tool(finding, tool) for finding in findings]
    return tuple(findings), trace_notes


def _for_jax(finding: Finding) -> Finding:
    if not re.search(_PYTORCH_ONLY, finding.advice):
        return finding
    return replace(finding, advice=_IN_JAX.get(finding.code) or _without(_PYTORCH_ONLY, finding.advice))


def _for_tool(finding: Finding, tool: str) -> Finding:
    advice = finding.advice
    for nvidias, others in _COMMANDS.items():
        if own := dict(zip(_TOOLS, others, strict=True)).get(tool):
            advice = re.sub(nvidias, own, advice)
    return replace(finding, advice=_without(_NVIDIA_ONLY, advice))


def _without(pattern: str, advice: str) -> str:
    """Without the asides that match, and then without the sentences that do."""
    advice = re.sub(r" \([^()]*\)", lambda aside: "" if re.search(pattern, aside[0]) else aside[0], advice)
    kept = [sentence for sentence in re.split(r"(?<=\.) ", advice) if not re.search(pattern, sentence)]
    return " ".join(kept) or _WITH_NO_COMMAND
