"""The table of a job's GPUs, as text, Markdown and HTML show it."""

from gpuwhy.analysis.job_story import JobStory
from gpuwhy.model.words import memory_size, percent

HEADERS = ("GPU", "active", "peak memory")
MOST_GPUS = 16


def gpu_rows(job: JobStory) -> list[list[str]]:
    """Of a large job, the least active."""
    gpus = job.gpus if len(job.gpus) <= MOST_GPUS else sorted(job.gpus, key=lambda gpu: gpu.mean_activity_pct or 0)
    rows = [
        [
            ":".join(filter(None, (gpu.host, gpu.id))) or gpu.label,
            "-" if gpu.mean_activity_pct is None else percent(gpu.mean_activity_pct / 100),
            " of ".join(memory_size(mib) for mib in (gpu.peak_memory_mib, gpu.memory_mib) if mib is not None)
            if gpu.peak_memory_mib is not None
            else "-",
        ]
        for gpu in gpus[:MOST_GPUS]
    ]
    return rows + ([[f"{len(gpus) - MOST_GPUS:,} busier ones", "", ""]] if len(gpus) > MOST_GPUS else [])
