"""Runs every check on every GPU, and says in one note for each kind what it found."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from gpuwhy.model.fields import FIELDS
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import Gpu
from gpuwhy.model.words import counted, duration, listed
from gpuwhy.readers.logs.cleaning.contradictions import CHECKS, energy_that_is_no_counter
from gpuwhy.readers.logs.cleaning.frozen import frozen_s
from gpuwhy.readers.logs.cleaning.impossible import GLITCHES, dropped_note
from gpuwhy.readers.logs.cleaning.readings import Flags, Readings, arrays_of


class _Findings:
    def __init__(self) -> None:
        self.dropped: Counter[str] = Counter()
        self.contradictions: dict[str, list[int]] = defaultdict(list)
        self.frozen: dict[int, tuple[int, float]] = {}
        self.resets: dict[int, tuple[float, list[str]]] = {}  # when the first was, and of which counters

    def check(self, gpu: int, readings: Readings) -> None:
        if found := energy_that_is_no_counter(readings):
            self.contradictions[found].append(gpu)
        for field, find in GLITCHES.items():
            if readings.has(field) and (is_glitch := find(readings)) is not None and is_glitch.any():
                readings.distrust([field], is_glitch)
                self.dropped[field] += int(is_glitch.sum())
        if (frozen := frozen_s(readings))[0]:
            self.frozen[gpu] = frozen
        for check in CHECKS:
            if found := check(readings):
                self.contradictions[found].append(gpu)
        for field in readings.fields:
            if FIELDS[field].kind == "counter":
                is_logged = ~np.isnan(readings[field])
                if len(falls := np.flatnonzero(np.diff(readings[field][is_logged]) < 0)):
                    when_s = float(readings["time_s"][is_logged][falls[0] + 1])
                    self.resets.setdefault(gpu, (when_s, []))[1].append(field)

    def notes(self, gpus: Sequence[Gpu]) -> list[Note]:
        def where(positions: Sequence[int]) -> str:
            labels = [_label(gpus[at], at) for at in dict.fromkeys(positions)]
            return f" (GPU {listed(labels, 4)})" if len(gpus) > 1 else ""

        notes = [dropped_note(self.dropped, "impossible for this GPU")] if self.dropped else []
        if self.frozen:
            polls, total_s = (sum(values) for values in zip(*self.frozen.values(), strict=True))
            message = (
                f"{counted(int(polls), 'sample')} ({duration(total_s)}) only repeat an earlier one to the last digit"
                f"{where(list(self.frozen))}. The source had stopped updating, so that time counts as unknown."
            )
            notes.append(Note("frozen_readings", message))
        notes += [Note("contradiction", f"{found}{where(at)}.") for found, at in self.contradictions.items()]
        if self.resets:
            fields = list(dict.fromkeys(field for _, names in self.resets.values() for field in names))
            first_s = min(when_s for when_s, _ in self.resets.values())
            message = (
                f"{listed(fields)} started again from a lower value{where(list(self.resets))}, first after "
                f"{duration(first_s)}, as when the driver is reloaded. That step is not counted."
            )
            notes.append(Note("counter_reset", message))
        return notes


def checked(tables: dict[str, pl.DataFrame], gpus: Sequence[Gpu]) -> tuple[dict[str, pl.DataFrame], list[Note]]:
    """The tables, sorted already, with what cannot be trusted set to null."""
    findings = _Findings()
    cleaned = {name: _checked(tables[name], gpus, findings) for name in ("samples", "instances") if name in tables}
    return tables | cleaned, findings.notes(gpus)


def _checked(rows: pl.DataFrame, gpus: Sequence[Gpu], findings: _Findings) -> pl.DataFrame:
    keys = rows.select("gpu", "instance").to_struct() if "instance" in rows.columns else rows["gpu"]
    table, positions, start = arrays_of(rows), rows["gpu"].to_numpy(), 0
    fields = [name for name in rows.columns if name in FIELDS]
    distrusted: dict[str, Flags] = {}
    for count in keys.rle().struct.field("len"):
        gpu, own_rows = int(positions[start]), slice(start, start + count)
        readings = Readings(table, fields, own_rows, gpus[gpu].name)
        findings.check(gpu, readings)
        for field, flags in readings.distrusted.items():
            if field not in distrusted:
                distrusted[field] = np.zeros(rows.height, bool)
            distrusted[field][own_rows] = flags
        start += count
    return rows.with_columns(rows[field].set(pl.Series(flags), None) for field, flags in distrusted.items())


def _label(gpu: Gpu, position: int) -> str:
    index = gpu.id or str(position)
    return f"{gpu.host}/{index}" if gpu.host else index
