"""Where the fields cannot tell the bottleneck, the line that would."""

from collections.abc import Iterator

from gpuwhy.analysis.case import Case, Group, longest, phase_mean
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.headline import is_on_video
from gpuwhy.analysis.what_to_record import PROFILE, basic_command, profile_command, profiling_caveat, spelled_out
from gpuwhy.model.words import listed


def find(case: Case) -> Iterator[Finding]:
    if group := case.where(lambda gpu: gpu.scores is None and not any(part.scores for part in gpu.instances)):
        yield group.finding(
            "missing_fields",
            "info",
            "The log has no reading of activity, so it cannot tell how the GPU was used.",
            "Record utilization. Under MIG that is unavailable: use `dcgmi dmon -e 1001,1002,1004,1005`.",
            command=basic_command(case),
            missing=["gpu_util_pct"],
            fields_logged=len(group.gpus[0].series.fields),
        )
    if group := case.where(lambda gpu: gpu.bottleneck == "busy" and not is_on_video(gpu)):
        yield _busy_on_what(case, group)


def _busy_on_what(case: Case, group: Group) -> Finding:
    phases = group.phases("busy")
    typical = longest(phases)
    missing = [field for field in PROFILE if field not in typical.means]
    summary = f"The bottleneck cannot be told: {typical.reason}."
    if "mem_util_pct" not in typical.means and "dram_active_pct" not in typical.means:
        missing = ["mem_util_pct", *missing]
        advice = "Memory utilization (utilization.memory) would tell compute from bandwidth, on GPUs that report it."
        command = basic_command(case)
    elif missing:
        advice = f"Record {listed(spelled_out(missing))}.{profiling_caveat(group)}"
        command = None if profiling_caveat(group) else profile_command(case)
    else:
        advice = (
            "No unit is near its limit, as with a mix of kernels or with latency-bound ones. A profiler trace shows "
            "which take the time: `gpuwhy diagnose trace.json`."
        )
        command = None
    return group.finding(
        "missing_fields", "info", summary, advice, command=command, missing=missing, activity_pct=phase_mean(phases)
    )
