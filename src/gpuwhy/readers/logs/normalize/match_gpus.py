"""Finds the same GPU in several logs: by UUID, else by host and bus or index."""

import re
from collections import defaultdict
from dataclasses import astuple

from gpuwhy.readers.logs.stages import Identity


class Registry:
    """The GPUs of all logs so far. Give it the logs that say most about their GPUs first."""

    def __init__(self) -> None:
        self.gpus: list[Identity] = []
        self._by_uuid: dict[str, int] = {}
        self._by_place: dict[str, dict[str | None, set[int]]] = defaultdict(lambda: defaultdict(set))  # and host

    def positions(self, found: list[Identity]) -> list[int]:
        """The position of each GPU of one log, which is added if it is new."""
        positions: list[int] = []
        taken: set[int] = set()
        for gpu, known in zip(found, [self._match(gpu, is_alone=len(found) == 1) for gpu in found], strict=True):
            positions.append(self._enter(gpu, None if known in taken else known))
            taken.add(positions[-1])
        return positions

    def _enter(self, gpu: Identity, position: int | None) -> int:
        if position is None:
            position = len(self.gpus)
            self.gpus.append(gpu)
        else:
            pairs = zip(astuple(self.gpus[position]), astuple(gpu), strict=True)
            self.gpus[position] = Identity(*(known or new for known, new in pairs))
        merged = self.gpus[position]
        if merged.uuid:
            self._by_uuid[merged.uuid] = position
        for place in [*filter(None, (merged.index, merged.bus))] or ["0"]:
            self._by_place[place][merged.host].add(position)
        return position

    def _match(self, gpu: Identity, *, is_alone: bool) -> int | None:
        if gpu.uuid in self._by_uuid:
            return self._by_uuid[gpu.uuid]
        says_no_place = not gpu.index and not gpu.bus
        if is_alone and says_no_place and len(self.gpus) == 1:
            return 0 if _may_be_same(self.gpus[0], gpu) else None
        for place in filter(None, (gpu.bus, gpu.index, "0" if says_no_place and not gpu.uuid else None)):
            by_host = self._by_place[place]
            others = [by_host.get(None, set())] if gpu.host else by_host.values()
            for candidates in ([by_host.get(gpu.host, set())], others):
                fitting = {at for same_host in candidates for at in same_host if _may_be_same(self.gpus[at], gpu)}
                if len(fitting) == 1:
                    return fitting.pop()
        return None


def listing_order(gpu: Identity) -> tuple[object, ...]:
    """By host and then index, with numbers in numeric order: node2 comes before node10."""

    def natural(text: str | None) -> tuple[tuple[int, str], ...]:
        words = re.findall(r"[0-9]{1,18}|[^0-9]+", text or "")
        return tuple((int(word), "") if word.isascii() and word.isdigit() else (-1, word) for word in words)

    return natural(gpu.host), gpu.index is None, natural(gpu.index), gpu.bus or "", gpu.uuid or ""


def _may_be_same(known: Identity, gpu: Identity) -> bool:
    def model(name: str | None) -> str:
        return re.sub(r"nvidia|tesla|geforce|\W", "", (name or "").partition("...")[0].lower())

    pairs = ((known.uuid, gpu.uuid), (known.host, gpu.host), (known.bus, gpu.bus))
    if any(first and second and first != second for first, second in pairs):
        return False
    shorter, longer = sorted((model(known.name), model(gpu.name)), key=len)
    return longer.startswith(shorter)
