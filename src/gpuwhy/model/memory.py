"""The GPU memory that a piece of work needs at its peak, and what a GPU has for it."""

import re
from dataclasses import dataclass, field

from gpuwhy.model.devices import Device
from gpuwhy.model.result import NOT_IN_JSON

_CONTEXT_MIB = 1024.0  # for the driver and the CUDA context, which PyTorch does not count; an allowance, not measured
# These have GDDR memory and ship with ECC on, which keeps a sixteenth of it.
_GDDR_WITH_ECC = re.compile(r"\b(T4|A10G?|A40|L4|L20|L40S?)\b")


@dataclass(frozen=True)
class Variant:
    """The same work done one way. Its peak at a batch is the highest of some straight lines, one for each moment."""

    kind: str  # as_given, checkpointing, lower_precision, or those two combined
    change: str  # what to do for it; empty for as_given
    batch: int | None  # of the work as given; None where the inputs have no batch to shrink
    lines_mib: tuple[tuple[float, float], ...]  # what does not grow with the batch, and what does, at `batch`

    def peak_mib(self, batch: int | None = None) -> float:
        share = batch / self.batch if batch and self.batch else 1.0
        return max(fixed + share * growing for fixed, growing in self.lines_mib)

    def largest_batch(self, usable_mib: float) -> int | None:
        """No larger than the given one. None if no batch fits."""
        if self.batch is None or self.peak_mib(1) > usable_mib:
            return None
        shares = [(usable_mib - fixed) / growing for fixed, growing in self.lines_mib if growing]
        return max(1, int(min([1.0, *shares]) * self.batch))


@dataclass(frozen=True)
class Memory:
    """What is allocated at the moment of the peak, so the parts add up to it."""

    weights_mib: float
    gradients_mib: float = 0.0
    optimizer_mib: float = 0.0
    activations_mib: float = 0.0  # with inputs, temporaries and libraries' workspaces
    cache_mib: float = 0.0  # attention's keys and values, kept from one call to the next
    variants: tuple[Variant, ...] = field(default=(), metadata=NOT_IN_JSON, repr=False)

    @property
    def peak_mib(self) -> float:
        return self.weights_mib + self.gradients_mib + self.optimizer_mib + self.activations_mib + self.cache_mib


def usable_mib(device: Device) -> float:
    """What is left for tensors on a GPU that runs nothing else."""
    return device.memory_gb * 1024 * (15 / 16 if _GDDR_WITH_ECC.search(device.name) else 1) - _CONTEXT_MIB
