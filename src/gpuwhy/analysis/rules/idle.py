"""Time in which nothing ran."""

from collections.abc import Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import Group, is_worth_telling, phase_mean, phase_means, sampled_s, working_phases
from gpuwhy.analysis.rule import Rule, RuleInput, activity
from gpuwhy.analysis.rules._peers import absentees, holds_memory, unused
from gpuwhy.model.words import duration, figure, listed


def find(run: RuleInput) -> Iterator[Finding]:
    told = {gpu.label for gpu in unused(run.gpus)} | {one.gpu.label for one in absentees(run.gpus)}
    group = run.where(lambda gpu: _is_worth_telling(gpu) and gpu.label not in told)
    if not group:
        return
    idle_s, count = group.budget_s.idle, len(group.gpus)
    places_s = _places_s(group)
    where = listed([f"{duration(seconds / count)} {place}" for place, seconds in places_s.items() if seconds])
    if sum(map(bool, places_s.values())) == 1:
        where = max(places_s, key=lambda place: places_s[place])
    summary = f"Nothing ran for {group.cost('idle')}{', ' + where if where else ''}."
    if group.is_snapshot:
        summary = "Nothing was running."
    phases = group.phases("idle")
    clock_mhz, top_mhz = phase_mean(phases, "sm_clock_mhz"), group.gpus[0].hardware.highest_clock_mhz
    if clock_mhz and top_mhz and clock_mhz < th.MOSTLY * top_mhz and not any(phase.limiters for phase in phases):
        summary += f" The low clock then ({figure(clock_mhz)} MHz) is rest, not throttling."
    is_long = idle_s / count >= th.IDLE_WORTH_WARNING_S and idle_s >= th.LOSS_WORTH_WARNING * group.budget_s.total()
    yield group.finding(
        "idle",
        "warning" if is_long else "info",
        summary,
        _advice(group, places_s),
        wasted="idle",
        idle_share=idle_s / group.budget_s.total(),
        **phase_means(phases, "power_w", "sm_clock_mhz", "mem_used_mib"),
    )


def _is_worth_telling(gpu: GpuDiagnosis) -> bool:
    """In a starved job, a moment at either end of the log may be one more gap."""
    is_a_gap = gpu.bottleneck == "starved" and gpu.budget_s.idle < th.PAUSE_MIN_S
    return is_worth_telling(gpu.budget_s.idle, gpu.duration_s) and not is_a_gap


_BEFORE, _BETWEEN, _AFTER = "before the work", "in pauses", "after the work"


def _places_s(group: Group) -> dict[str, float]:
    places_s: dict[str, float] = {}
    for gpu in group.gpus:
        if not (work := working_phases([gpu])):
            continue
        for phase in Group((gpu,)).phases("idle"):
            place = _BEFORE if phase.start_s < work[0].start_s else _AFTER if phase.end_s > work[-1].end_s else _BETWEEN
            places_s[place] = places_s.get(place, 0.0) + sampled_s(gpu, [phase])
    return places_s


def _advice(group: Group, places_s: dict[str, float]) -> str:
    if not places_s:
        if any(gpu.bottleneck == "idle" and gpu.confidence == "low" for gpu in group.gpus):
            return "Its power is high for a GPU at rest. Record for a minute or more before you act on this."
        if any(map(holds_memory, group.gpus)):
            return (
                "A process holds memory but launches nothing: a server with no traffic, an open notebook or a stuck "
                "job. Stop it, or share the GPU."
            )
        return (
            "If a job should be running, check that it uses this GPU (CUDA_VISIBLE_DEVICES, "
            "torch.cuda.is_available()). Otherwise release it."
        )
    return {
        _BEFORE: (
            "If that is start-up, do downloads and preprocessing before taking the GPU, and cache compiled kernels. "
            "If the logger only started early, ignore it."
        ),
        _BETWEEN: (
            "Find what the job does in the pauses: write checkpoints in the background, and prepare the next "
            "epoch or task while this one runs."
        ),
        _AFTER: (
            "Release the GPU when the work ends. If only the logger ran on, ignore it; `gpuwhy run -- COMMAND` "
            "records just the job."
        ),
    }[max(places_s, key=lambda place: places_s[place])]


RULE = Rule(("idle",), find, needs=(activity,))
