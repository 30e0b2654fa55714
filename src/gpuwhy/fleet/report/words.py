"""How a fleet's sentences and tables name its time and its groups."""

from dataclasses import dataclass
from datetime import UTC, datetime

from gpuwhy.fleet.result import FleetDiagnosis, Group
from gpuwhy.model.words import figure


@dataclass(frozen=True)
class TimeUnit:
    name: str
    per_hour: int

    def figure(self, gpu_hours: float) -> str:
        return figure(gpu_hours * self.per_hour)

    def text(self, gpu_hours: float) -> str:
        return f"{self.figure(gpu_hours)} {self.name}"


def unit_of(fleet: FleetDiagnosis) -> TimeUnit:
    """In hours, a few scrapes would be all zeros."""
    return TimeUnit("GPU-seconds", 3600) if fleet.gpu_hours < 1 else TimeUnit("GPU-hours", 1)


def moment(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).strftime("%Y-%m-%d %H:%M")


def group_called(fleet: FleetDiagnosis, group: Group) -> str:
    """As in "hpc_job 12", since a bare value may read as a figure."""
    has_value = any(group.labels.values())
    return f"{fleet.by[0]} {group.name}" if len(fleet.by) == 1 and has_value else group.name
