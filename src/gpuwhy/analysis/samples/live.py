"""What holds at the end of a log that is still growing."""

import numpy as np

from gpuwhy.analysis.diagnosis import GpuDiagnosis, Phase
from gpuwhy.analysis.thresholds import PAUSE_MIN_S

IDLE_FROM_S = 2.0  # sooner than this, steady work has only drawn breath
SILENT_FROM_S = 3.0  # writers flush about once a second
SILENT_FROM_INTERVALS = 3
LATEST_S = 1.0  # one refresh of a live view


def current_phase(gpu: GpuDiagnosis) -> Phase:
    """The last phase, unless that is an idle tail which may yet turn out to be one more pause."""
    *earlier, last = gpu.phases
    if earlier and last.bottleneck == "idle" and last.duration_s < (PAUSE_MIN_S if earlier[-1].bursty else IDLE_FROM_S):
        return earlier[-1]
    return last


def has_fallen_silent(gpu: GpuDiagnosis, end_s: float) -> bool:
    """Whether this GPU's readings stopped while the log went on to `end_s`."""
    return end_s - gpu.phases[-1].end_s >= silence_s(gpu)


def silence_s(gpu: GpuDiagnosis) -> float:
    return max(SILENT_FROM_S, SILENT_FROM_INTERVALS * gpu.interval_s)


def latest(gpu: GpuDiagnosis, field: str) -> float | None:
    """A field's mean over the last second in which it was read."""
    series = gpu.series
    is_read = ~np.isnan(series[field])
    if not is_read.any():
        return None
    return series.mean(field, series.weight_s * (series.time_s > series.time_s[is_read][-1] - LATEST_S))
