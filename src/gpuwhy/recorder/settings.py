"""What to record."""

from dataclasses import dataclass

from gpuwhy.model.errors import GpuwhyError

DEFAULT_INTERVAL_S = 0.1
SHORTEST_INTERVAL_S = 0.01
LONGEST_INTERVAL_S = 3600.0
START_TIMEOUT_S = 20.0  # without persistence mode the driver takes a second or two for each GPU
LONGEST_ENDING_S = 12  # after which a recorder that was told to stop is stuck


@dataclass(frozen=True)
class Settings:
    interval_s: float = DEFAULT_INTERVAL_S
    duration_s: float | None = None
    profiling: bool = True
    program: str | None = None  # its name alone: arguments may hold secrets
    job_pid: int | None = None
    mailbox: str | None = None  # where marks arrive
    probe: bool = False  # sample the job's Python stacks
    probe_folder: str | None = None  # where those arrive
    trace: bool = False  # the probe is asked for a PyTorch trace
    overwrite: bool = False  # empty the file first, once it is sure that there is something to record

    def __post_init__(self) -> None:
        if not SHORTEST_INTERVAL_S <= self.interval_s <= LONGEST_INTERVAL_S:
            raise GpuwhyError(
                f"The interval must be from {SHORTEST_INTERVAL_S:g} to {LONGEST_INTERVAL_S:g} seconds, "
                f"not {self.interval_s:g}."
            )
        if self.duration_s is not None and not self.duration_s > 0:
            raise GpuwhyError(f"The duration must be more than 0 seconds, not {self.duration_s:g}.")
