"""Profiling fields from `dcgmi dmon`, for the GPUs whose driver does not give them itself."""

import math
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gpuwhy.model.fields import FIELDS
from gpuwhy.model.recording import ENGINE_FIELDS, LINK_FIELDS, SLOW_INTERVAL_S
from gpuwhy.model.words import listed
from gpuwhy.recorder.sources.nvml.devices import Device
from gpuwhy.recorder.writer import Cell, Writer

_UUID_FIELD_ID = 54
_MODULE_NOT_LOADED = "Result: -33"
_ROW = re.compile(r"\s*(GPU(?:-I)? \d+)\s+(.*)")
_GPU_UUID = re.compile(r"GPU-[0-9a-f]{8}-[0-9a-f-]+")
_HIERARCHY_INSTANCE = re.compile(r"-> I \d+/(\d+)\s*\|\s*GPU Instance \(EntityID: (\d+)\)")
_BLANKS_FROM = 2.0**47


@dataclass(frozen=True)
class _Entity:
    option: str  # as `dcgmi dmon -i` takes it
    table: str
    keys: dict[str, Cell]


class _RefusedError(Exception):
    """dcgmi ended with an error, which is the message."""


class DcgmSource:
    def __init__(self, devices: Mapping[int, Device], writer: Writer) -> None:
        self._devices, self._writer = devices, writer  # by position in the header
        self._process: subprocess.Popen[str] | None = None
        self._stopped = False
        self.gives_pcie: set[Cell] = set()  # for these positions, which saves NVML's slowest call

    def run(self) -> None:
        """Stamp and write dcgmi's rows until `stop`. Without dcgmi, return at once."""
        if not self._devices or not shutil.which("dcgmi"):
            return
        try:
            entities = self._find_entities()
            fields = ENGINE_FIELDS + LINK_FIELDS
            try:
                self._follow(entities, fields)
            except _RefusedError as refusal:
                if _MODULE_NOT_LOADED in str(refusal):
                    raise
                self._follow(entities, self._accepted(entities, fields, refusal))
        except (_RefusedError, OSError) as error:
            self._writer.note("dcgm_unavailable", f"DCGM's profiling fields are missing. dcgmi said: {error}")

    def stop(self) -> None:
        self._stopped = True
        if self._process:
            self._process.kill()  # it has inherited the recorder's deafness to TERM

    def _lines(self, *arguments: str) -> Iterator[str]:
        if self._stopped:
            return
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process: subprocess.Popen[str] = subprocess.Popen(["dcgmi", *arguments], errors="replace", **streams)  # type: ignore[call-overload]
        self._process, complaint = process, None
        with process:
            if self._stopped:
                process.kill()
            for line in process.stdout or ():
                complaint = complaint or (line.strip()[:200] if line.startswith("Error") else None)
                yield line
        if not self._stopped and (complaint or process.returncode):
            raise _RefusedError(complaint or f"exit status {process.returncode}")

    def _find_entities(self) -> dict[str, _Entity]:
        """By the name that their rows begin with. DCGM numbers the node's GPUs, not the job's, so UUIDs join them."""
        by_uuid = {device.uuid: (position, device) for position, device in self._devices.items()}
        entities = {}
        for line in self._lines("dmon", "-e", str(_UUID_FIELD_ID), "-d", "100", "-c", "2"):
            row = _ROW.match(line)
            if row and row[1].startswith("GPU ") and (known := by_uuid.get(row[2].strip())) and not known[1].instances:
                entities[row[1]] = _Entity(row[1].split()[1], "profile", {"gpu": known[0]})
        if any(device.instances for device in self._devices.values()):
            known = None
            for line in self._lines("discovery", "-c"):
                if uuid := _GPU_UUID.search(line):
                    known = by_uuid.get(uuid[0])
                elif known and (found := _HIERARCHY_INSTANCE.search(line)):
                    keys: dict[str, Cell] = {"gpu": known[0], "instance": int(found[1])}
                    if any(instance.id == keys["instance"] for instance in known[1].instances):
                        entities[f"GPU-I {found[2]}"] = _Entity(f"i:{found[2]}", "instance_profile", keys)
        if not entities and not self._stopped:
            raise _RefusedError("nothing about these GPUs")
        return entities

    def _dmon(self, entities: Mapping[str, _Entity], fields: Sequence[str], *more: str) -> Iterator[str]:
        field_ids = ",".join(str(FIELDS[name].dcgm_id) for name in fields)
        return self._lines("dmon", "-e", field_ids, "-i", ",".join(e.option for e in entities.values()), *more)

    def _accepted(self, entities: Mapping[str, _Entity], fields: Sequence[str], refusal: _RefusedError) -> list[str]:
        """dcgmi never says which field it rejects, and some cannot be counted together, so add one at a time."""
        accepted: list[str] = []
        for name in fields:
            with suppress(_RefusedError):
                list(self._dmon(entities, [*accepted, name], "-d", "100", "-c", "1"))
                accepted.append(name)
        if not accepted:
            raise refusal
        if rejected := [name for name in fields if name not in accepted]:
            self._writer.note("unsupported_fields", f"DCGM does not offer {listed(rejected)} on these GPUs.")
        return accepted

    def _follow(self, entities: Mapping[str, _Entity], fields: Sequence[str]) -> None:
        starts: list[int] = []
        for line in self._dmon(entities, fields, "-d", f"{SLOW_INTERVAL_S * 1000:.0f}"):
            if line.startswith("#Entity"):
                starts = [tag.start() for tag in re.finditer(r"\S+", line)][1:]
            elif (row := _ROW.match(line)) and (entity := entities.get(row[1])):
                cells = row[2].split()
                if len(cells) != len(fields):  # since version 4 a field that an entity lacks prints as spaces
                    cells = [line[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False)]
                if len(cells) == len(fields) and (readings := _readings(fields, cells)):
                    self._writer.add(entity.table, {**entity.keys, **readings})
                    if entity.table == "profile" and "pcie_rx_bytes_s" in readings:
                        self.gives_pcie.add(entity.keys["gpu"])


def _readings(fields: Sequence[str], cells: Sequence[str]) -> dict[str, float]:
    readings = {}
    for name, cell in zip(fields, cells, strict=True):
        with suppress(ValueError):  # N/A, or cut short with dots
            if math.isfinite(value := float(cell)) and value < _BLANKS_FROM:
                readings[name] = value * 100 if name in ENGINE_FIELDS else value
    return readings
