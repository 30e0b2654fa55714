"""Whether an input holds a job from its start to its end. Only then does its length say how fast the job is."""

from gpuwhy.analysis.arrays import run_lengths, run_starts
from gpuwhy.analysis.diagnosis import Diagnosis, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import working_phases
from gpuwhy.analysis.thresholds import IDLE_PCT


def is_of_a_command(diagnosis: Diagnosis) -> bool:
    """Whether it begins and ends with a command that succeeded, so that idle time at its ends is the job's too."""
    return diagnosis.telemetry.exit_status == 0 and all(note.code != "narrowed" for note in diagnosis.notes)


def has_failed(diagnosis: Diagnosis) -> bool:
    return bool(diagnosis.telemetry.exit_status)


def why_partial(diagnosis: Diagnosis) -> str | None:
    """As in "the earlier run ..."; None for a whole job."""
    sampled = [gpu for gpu in diagnosis.gpus if gpu.is_sampled]
    if not sampled:
        return "is a trace of only some of its steps" if _has_steps(diagnosis) else "is a trace without steps"
    if all(gpu.samples == 1 for gpu in sampled):
        return "is a single sample"
    if has_failed(diagnosis):
        return "failed"
    if is_of_a_command(diagnosis):
        return None
    if not (working := [gpu for gpu in sampled if working_phases([gpu])]):
        return "shows no work" if any(gpu.scores for gpu in sampled) else "has no reading of activity"
    begins, ends = (any(not _rests_at(gpu, end) for gpu in working) for end in (0, -1))
    cut = " and ".join(word for word, is_cut in (("begins", begins), ("ends", ends)) if is_cut)
    return f"{cut} in mid-work" if cut else None


def _has_steps(diagnosis: Diagnosis) -> bool:
    return any(gpu.kernels and gpu.kernels.steps for gpu in diagnosis.gpus)


def _rests_at(gpu: GpuDiagnosis, end: int) -> bool:
    """If a job pauses as long both early and late, the idle time at an end may be just another pause."""
    if (phase := gpu.phases[end]).bottleneck != "idle":
        return False
    is_idle = gpu.series.activity_pct < IDLE_PCT
    starts = run_starts(is_idle)
    is_as_long = is_idle[starts] & (run_lengths(starts, len(is_idle)) >= len(is_idle[phase.rows]))
    pauses, middle = starts[1:-1][is_as_long[1:-1]], (starts[min(1, len(starts) - 1)] + starts[-1]) / 2
    return not ((pauses < middle).any() and (pauses >= middle).any())
