"""What is asked of every part."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from gpuwhy.analysis.options import Options
from gpuwhy.fleet.slurm.allocations import RECORD_LABELS, NodeJobs
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.words import listed
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.values.column_names import column_named
from gpuwhy.readers.prometheus.matchers import Matcher, plain_name

LABEL = "label:"  # sets users' labels apart from gpuwhy's own columns
# Labels that name a job, the preferred first, and those that name whom to ask about it.
BATCH_LABELS = ("hpc_job", "slurm_job", "slurm_job_id", "job_id", "jobid")
JOB_LABELS = (*BATCH_LABELS, "pod", "job_name", "job")
OWNER_LABELS = ("namespace", "user", "username", "account")
WORKLOAD_LABELS = ("pod", "namespace", "container", "hpc_job")
GPU_LABELS = ("host", "model", "gpu", "uuid", "mig_profile")  # gpuwhy's own, whatever the source calls them
_SYNONYMS = {
    "slurm_job": "job",
    "slurm-job": "job",
    "gpu-model": "model",
    "node": "host",
}


@dataclass(frozen=True)
class Query:
    by: tuple[str, ...] = ()  # none: by owner where there are owners, else by host
    filters: tuple[Matcher, ...] = ()  # applied after a shared GPU's time is split
    job_label: str | None = None
    options: Options = field(default_factory=Options)
    serving: tuple[str, ...] = ()  # patterns for the partitions and namespaces in which a quiet model is no waste
    jobs: NodeJobs | None = None  # Slurm's, on the host at hand

    @property
    def job_labels(self) -> tuple[str, ...]:
        return (self.job_label, *JOB_LABELS) if self.job_label else JOB_LABELS

    @property
    def id_labels(self) -> tuple[str, ...]:
        """Those that may hold a Slurm job's id."""
        return tuple(dict.fromkeys(name for name in self.job_labels if name not in ("pod", "job_name")))

    @property
    def owning_labels(self) -> tuple[str, ...]:
        """Any one of these says that the GPU is allocated."""
        return tuple(dict.fromkeys((*self.job_labels, *OWNER_LABELS)))

    @property
    def named_labels(self) -> list[str]:
        named = [*self.by, *(plain_name(one.name) for one in self.filters), *filter(None, [self.job_label])]
        return list(dict.fromkeys(named))

    def reading(self, options: ReadOptions) -> ReadOptions:
        """The options with which the readers keep every label that was named, even one that they would pass over."""
        unknown = {name: "label" for name in self.named_labels if name not in GPU_LABELS and not column_named(name)}
        return replace(options, column_map={**unknown, **options.column_map})

    def check_labels(self, in_source: Collection[str], *, has_records: bool) -> None:
        """A workload's usual labels may be absent, as on an empty cluster. Any other is then misspelled."""
        known = sorted(
            {*GPU_LABELS, *(RECORD_LABELS if has_records else ()), *map(plain_name, in_source)} - {"__name__"}
        )
        if unknown := [name for name in self.named_labels if name not in (*known, *WORKLOAD_LABELS, "job")]:
            message = f"The samples have no label {listed([repr(name) for name in unknown])}."
            if {"user", "account", "partition"} & set(unknown):
                message += " Under Slurm, add --sacct, or give sacct's output as an input."
            raise GpuwhyError(f"{message} They have: {listed(known, 30)}.")


def grouping_of(by: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_SYNONYMS.get(name) or plain_name(name) for name in names_in(by)))


def names_in(given: str | Sequence[str] | None) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str) else given or ()
    return tuple(filter(None, (name.strip() for text in texts for name in text.split(","))))
