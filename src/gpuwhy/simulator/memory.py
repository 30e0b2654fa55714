"""Whether a prediction's work fits in its GPU's memory, and what would if it does not."""

from collections.abc import Iterator
from dataclasses import replace

from gpuwhy.model.devices import device_in_log
from gpuwhy.model.memory import Memory, usable_mib
from gpuwhy.model.result import Note
from gpuwhy.model.words import memory_size
from gpuwhy.simulator.prediction import Prediction, WouldFit

# The allocator's blocks leave gaps between them, and the peak is an estimate. Advice keeps under this share.
SAFE_SHARE = 0.9


def with_memory(prediction: Prediction, memory: Memory | None) -> Prediction:
    if memory is None:
        return prediction
    prediction = replace(prediction, peak_memory_mib=round(memory.peak_mib, 3), memory=memory)
    if (device := device_in_log(prediction.device)) is None:
        note = Note("unknown_memory", "This GPU is not in the catalogue, so whether the work fits is not known.")
        return replace(prediction, notes=(*prediction.notes, note))
    room_mib = usable_mib(device)
    prediction = replace(prediction, usable_memory_mib=room_mib, fits=memory.peak_mib <= room_mib)
    if not prediction.fits:
        return replace(prediction, would_fit=_simplest([*_would_fit(memory, SAFE_SHARE * room_mib)]))
    if memory.peak_mib > SAFE_SHARE * room_mib:
        spare = memory_size(room_mib - memory.peak_mib)
        note = Note("tight_fit", f"It fits with only {spare} to spare, which gaps between allocations can use up.")
        return replace(prediction, notes=(*prediction.notes, note))
    return prediction


def _simplest(ways: list[WouldFit]) -> tuple[WouldFit, ...]:
    """Two changes at once are offered only if they hold a larger batch than any one does, and only the best pair."""
    single = [way for way in ways if way.kind != "combined"]
    best = max([*single, *ways], key=lambda way: way.batch or 1, default=None)
    return (*single, best) if best and best.kind == "combined" else tuple(single)


def _would_fit(memory: Memory, room_mib: float) -> Iterator[WouldFit]:
    """Each variant at the whole batch if that fits, and else at the largest that does."""
    for variant in memory.variants:
        kind = variant.kind if variant.change else "smaller_batch"
        if variant.peak_mib() <= room_mib:
            yield WouldFit(kind, variant.change, variant.batch, round(variant.peak_mib(), 3))
        elif batch := variant.largest_batch(room_mib):
            change = " and ".join(filter(None, (variant.change, f"a batch of {batch:,}")))
            yield WouldFit(kind, change, batch, round(variant.peak_mib(batch), 3))
