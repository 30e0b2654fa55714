"""The peak of a run's memory, and what it would be with a smaller batch, checkpointing or narrower numbers."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from gpuwhy.model.devices import all_devices
from gpuwhy.model.memory import Memory, Variant, usable_mib
from gpuwhy.readers.kernels.pytorch.autocast import HALF
from gpuwhy.readers.kernels.pytorch.memory.allocations import Allocation, Part

_MIB = 2**20
_WORKSPACE_BYTES = 33 * _MIB  # cuBLAS's on an H100, for each thread; the backward pass has a thread of its own
_LEAST_SAVING = 0.05


class Call(NamedTuple):
    """A run of one of a list of like layers, as the moments of its first operator and after its last."""

    layer: str
    start: int
    end: int


class Lifetimes(NamedTuple):
    allocations: Sequence[Allocation]
    moments: int
    backward_start: int | None
    calls: Sequence[Call]
    batch: int | None

    @property
    def weights_dtype(self) -> torch.dtype | None:
        """That of most of their bytes."""
        sizes: Counter[torch.dtype | None] = Counter()
        for allocation in self.allocations:
            sizes[allocation.dtype] += allocation.size_bytes * (allocation.part == "weights")
        return max(sizes, key=sizes.__getitem__) if sizes.total() else None


def workspaces(*, training: bool) -> Allocation:
    return Allocation(_WORKSPACE_BYTES * (1 + training), 0)


def memory_of(run: Lifetimes, in_16_bits: Iterable[tuple[str, Lifetimes]]) -> Memory:
    """`in_16_bits` runs the module again, so it is drawn on only if some GPU is too small for the work as given."""
    parts = {
        f"{part}_mib": _in_use_mib([a for a in run.allocations if a.part == part], run.moments)
        for part in get_args(Part)
    }
    peak = np.sum([*parts.values()], axis=0).argmax()
    as_given = _variant("as_given", "", run.allocations, run)
    others = [*_checkpointing(run), *_with_8_bit_weights(run)]
    if as_given.peak_mib() > min(map(usable_mib, all_devices())):
        for change, rerun in in_16_bits:
            others.append(_variant("lower_precision", change, rerun.allocations, rerun))
            others += [
                replace(both, kind="combined", change=f"{change} with {both.change}") for both in _checkpointing(rerun)
            ]
    saving = (variant for variant in others if variant.peak_mib() < (1 - _LEAST_SAVING) * as_given.peak_mib())
    return Memory(**{name: float(in_use[peak]) for name, in_use in parts.items()}, variants=(as_given, *saving))


def _in_use_mib(allocations: Sequence[Allocation], moments: int) -> NDArray[np.float64]:
    sizes = np.array([allocation.size_bytes / _MIB for allocation in allocations])
    taken = np.array([allocation.taken for allocation in allocations], dtype=int)
    given_back = np.array([allocation.given_back or moments for allocation in allocations], dtype=int)
    changes = np.bincount(taken, sizes, moments + 1) - np.bincount(given_back, sizes, moments + 1)
    return np.cumsum(changes, dtype=np.float64)[:moments]


def _variant(kind: str, change: str, allocations: Sequence[Allocation], run: Lifetimes) -> Variant:
    fixed, growing = (_in_use_mib([a for a in allocations if a.grows == grows], run.moments) for grows in (False, True))
    # Only the moments that are the peak at some batch matter.
    batches = np.unique(np.geomspace(1, run.batch or 1, 32).round())
    peaks = sorted({int((fixed + growing * batch / (run.batch or 1)).argmax()) for batch in batches})
    return Variant(kind, change, run.batch, tuple((float(fixed[at]), float(growing[at])) for at in peaks))


def _checkpointing(run: Lifetimes) -> list[Variant]:
    """Of the kind of layer that saves the most."""
    if run.backward_start is None:
        return []
    by_layer: dict[str, list[Call]] = defaultdict(list)
    for call in sorted(run.calls, key=lambda call: (call.start, -call.end)):
        if call.end <= run.backward_start and (not by_layer[call.layer] or by_layer[call.layer][-1].end <= call.start):
            by_layer[call.layer].append(call)
    variants = (
        _variant("checkpointing", f"checkpointing of each {layer}", [*_recomputed(run, calls, run.backward_start)], run)
        for layer, calls in by_layer.items()
        if len(calls) > 1
    )
    return sorted(variants, key=Variant.peak_mib)[:1]


def _recomputed(run: Lifetimes, calls: Sequence[Call], backward_start: int) -> Iterator[Allocation]:
    """What each call saves for the backward pass is dropped as it ends, and made again. Its inputs are kept instead."""
    ends = [call.end for call in calls]
    saved, inputs = defaultdict(list), defaultdict(list)
    for allocation in run.allocations:
        last_use = max((at for at in allocation.reads if at < backward_start), default=allocation.taken)
        at = bisect_left(ends, last_use + 1)
        if at == len(calls) or last_use < calls[at].start or allocation.given_back is None:
            yield allocation
        elif allocation.taken < calls[at].start:
            inputs[at].append(allocation)
        elif allocation.given_back > backward_start:
            saved[at].append(allocation)
        else:
            yield allocation
    for at, call in enumerate(calls):
        needed = min((read for a in saved[at] for read in a.reads if read >= backward_start), default=backward_start)
        done = max((allocation.given_back or 0 for allocation in saved[at]), default=0)
        for allocation in saved[at]:
            # Autocast keeps its copies of the weights to the end of the forward pass.
            yield replace(allocation, given_back=call.end if allocation.grows else backward_start)
            yield replace(allocation, taken=min(needed, allocation.given_back or needed))
        yield from (replace(allocation, given_back=max(allocation.given_back or 0, done)) for allocation in inputs[at])


def _with_8_bit_weights(run: Lifetimes) -> Iterator[Variant]:
    """Quantizers leave embeddings as they are."""
    if run.backward_start is None and run.weights_dtype in HALF:
        narrower = [
            replace(a, size_bytes=a.size_bytes // 2)
            if a.part == "weights" and a.dtype in HALF and not a.is_embedding
            else a
            for a in run.allocations
        ]
        yield _variant("lower_precision", "8-bit weights", narrower, run)
