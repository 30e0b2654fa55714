"""Appends rows to a recording. Any thread may add them; only `flush` touches the disk."""

import json
import os
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from gpuwhy.model.recording import ROW_END, SEPARATOR, TABLES, VERSION, VERSION_KEY
from gpuwhy.model.words import printable

Cell = float | str | None

MOST_WAITING_ROWS = 50_000  # minutes of rows; beyond it a stalled disk costs rows rather than the job's memory


class Writer:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting: deque[str] = deque(maxlen=MOST_WAITING_ROWS)
        self._flushing = threading.Lock()
        self._noted: set[tuple[str, str]] = set()
        self._origin_s = time.monotonic()

    def now_s(self) -> float:
        """The recording's time, which no change of the system's clock moves."""
        return time.monotonic() - self._origin_s

    def time_of(self, monotonic_s: float) -> float:
        return monotonic_s - self._origin_s

    def begin(self, facts: Mapping[str, Any]) -> None:
        """Write the header, and count time from now."""
        self._origin_s, start_unix_s = time.monotonic(), time.time()
        tables = {name: ["time_s", *columns] for name, columns in TABLES.items()}
        header = {VERSION_KEY: VERSION, "start_unix_s": round(start_unix_s, 4), **facts, "tables": tables}
        self._write(json.dumps(header) + "\n")

    def add(self, table: str, cells: Mapping[str, Cell], time_s: float | None = None) -> None:
        row = [table, f"{self.now_s() if time_s is None else time_s:.4f}"]
        row += [_cell_text(cells.get(column)) for column in TABLES[table]]
        self._waiting.append(SEPARATOR.join([*row, ROW_END]) + "\n")

    def note(self, code: str, message: str) -> None:
        """Say something about the data, once."""
        if (code, message) not in self._noted:
            self._noted.add((code, message))
            self.add("note", {"code": code, "message": message})

    def flush(self) -> None:
        with self._flushing:
            self._write("".join([self._waiting.popleft() for _ in range(len(self._waiting))]))

    def _write(self, text: str) -> None:
        data = text.encode(errors="replace")
        while data:
            data = data[os.write(self._descriptor, data) :]


def _cell_text(cell: Cell) -> str:
    if cell is None:
        return ""
    if isinstance(cell, str):
        return printable(cell.replace(SEPARATOR, " "))
    return str(int(cell)) if isinstance(cell, int) else f"{cell:.3f}".rstrip("0").rstrip(".")
