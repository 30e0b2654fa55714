"""Puts the host of a user's trace in the place of a profile's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuwhy.analysis.replay.host_speed import host_slowness
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.readers.kernels.from_trace import busiest
from gpuwhy.readers.traces.read import read_traces
from gpuwhy.simulator.cost.host import MOST_UNLIKE_HOST, with_host
from gpuwhy.simulator.profiles.profile import Profile


@dataclass(frozen=True)
class TracedHost:
    path: Path
    slowness: float

    @classmethod
    def read(cls, path: Path) -> Self:
        advice = "Trace a few warm steps of an uncompiled model, as `gpuwhy run --trace` does, or give --launch-us."
        slowness = host_slowness(busiest(read_traces([path])))
        if slowness is None:
            raise GpuwhyError(f"{path}: too few of PyTorch's operators launch kernels in it to time the host. {advice}")
        if not 1 / MOST_UNLIKE_HOST <= slowness <= MOST_UNLIKE_HOST:
            raise GpuwhyError(
                f"{path}: its operators take {slowness:.2g} times the usual time, which is more than hosts differ by. "
                + advice
            )
        return cls(path, slowness)

    def put_in(self, profile: Profile) -> Profile:
        return with_host(profile, self.slowness, f"measured in {self.path}")

    @property
    def note(self) -> Note:
        message = f"The host is that of {self.path}, whose operators take {self.slowness:.2g} times the default's time."
        return Note("traced_host", message)
