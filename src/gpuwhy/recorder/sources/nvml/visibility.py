"""Which GPUs a job may use. NVML ignores CUDA_VISIBLE_DEVICES, so CUDA's rules are applied here."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note

_OLD_MIG_NAME = re.compile(r"MIG-(GPU-[^/]+)/(\d+)/\d+")


@dataclass(frozen=True)
class Card:
    index: int
    uuid: str | None
    name: str | None
    instance_ids: Mapping[str, int] = field(default_factory=dict)  # by MIG UUID


@dataclass(frozen=True)
class Choice:
    instances_by_index: dict[int, set[int]]  # no instance named means the whole GPU
    notes: tuple[Note, ...] = ()


def visible_cards(cards: Sequence[Card], environment: Mapping[str, str]) -> Choice:
    listed = environment.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return _whole(_slurm_allocation(cards, environment))
    entries = [entry.strip() for entry in listed.split(",")]
    chosen: dict[int, set[int]] = {}
    for entry in entries:
        if (match := _find(entry, cards)) is None:
            break  # as CUDA does
        chosen.setdefault(match[0], set()).update(match[1])
    if not chosen:
        raise GpuwhyError(f"CUDA_VISIBLE_DEVICES={listed!r} leaves no GPU visible. Unset it, or list a GPU in it.")
    mixed = len({card.name for card in cards}) > 1
    by_bus = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if mixed and not by_bus and len(chosen) < len(cards) and any(entry.isdecimal() for entry in entries):
        message = (
            "All GPUs were recorded: CUDA numbers different models by speed, so CUDA_VISIBLE_DEVICES does not say "
            "which are meant. List UUIDs in it, or set CUDA_DEVICE_ORDER=PCI_BUS_ID."
        )
        return _whole(cards, Note("gpu_order", message))
    return Choice(chosen)


def _whole(cards: Sequence[Card], *notes: Note) -> Choice:
    return Choice({card.index: set() for card in cards}, notes)


def _find(entry: str, cards: Sequence[Card]) -> tuple[int, set[int]] | None:
    """The GPU, and the MIG instance if any, that one entry names without doubt."""
    matches: list[tuple[int, set[int]]] = []
    if entry.isdecimal():
        matches = [(card.index, set()) for card in cards[int(entry) :][:1]]
    elif old := _OLD_MIG_NAME.fullmatch(entry):
        matches = [(card.index, {int(old[2])}) for card in cards if card.uuid == old[1]]
    elif entry.startswith("GPU-"):
        matches = [(card.index, set()) for card in cards if (card.uuid or "").startswith(entry)]
    elif entry.startswith("MIG-"):
        matches = [(c.index, {i}) for c in cards for uuid, i in c.instance_ids.items() if uuid.startswith(entry)]
    return matches[0] if len(matches) == 1 else None


def _slurm_allocation(cards: Sequence[Card], environment: Mapping[str, str]) -> Sequence[Card]:
    listed = environment.get("SLURM_STEP_GPUS") or environment.get("SLURM_JOB_GPUS") or ""
    ids = {int(entry) for entry in listed.split(",") if entry.isdecimal()}
    allocated = [card for card in cards if card.index in ids]
    # Slurm's ids are the node's. Where a cgroup hides the other GPUs, NVML numbers the rest from 0 and all are ours.
    return allocated if ids and len(allocated) == len(ids) else cards
