"""What the diagnosis of a cluster's job holds besides. The attributes are the JSON's keys."""

from dataclasses import dataclass


@dataclass(frozen=True)
class JobGpu:
    label: str  # as in the diagnosis
    host: str | None
    id: str | None
    mean_activity_pct: float | None
    peak_memory_mib: float | None
    memory_mib: float | None


@dataclass(frozen=True)
class JobEvent:
    """A stretch in which some of its GPUs lost time in one way."""

    kind: str  # a bottleneck or a limiter
    start_unix_s: float | None
    end_unix_s: float | None
    gpus: tuple[str, ...]  # their labels
    hosts: tuple[str, ...]
    summary: str


@dataclass(frozen=True, kw_only=True)
class JobStory:
    """A job of a cluster. What only Slurm knows is None without its records."""

    id: str
    namespace: str | None
    name: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    state: str | None = None
    nodes: tuple[str, ...]
    start_unix_s: float | None
    end_unix_s: float | None  # None while Slurm runs it
    time_limit_s: float | None = None
    attempts: int | None = None  # more than one if it was requeued
    summary: str
    gpus: tuple[JobGpu, ...]
    events: tuple[JobEvent, ...]  # the costliest few, in order of time
