"""Finds out once what a GPU and its driver can answer, and asks only that from then on."""

from collections.abc import Callable
from typing import Any, TypeVar

import pynvml as nv

from gpuwhy.recorder.sources.nvml.queries import Handle, Queries, Way

Answer = TypeVar("Answer")

# Errors that say nothing about the next try: timeout, no data yet, not ready, unknown.
_PASSING_ERRORS = (10, 21, 27, 999)


class GpuLostError(Exception):
    """The GPU has fallen off the bus."""


def ask(function: Callable[..., Answer], *arguments: Any) -> Answer | None:
    """The driver's answer, or None if it has none."""
    try:
        return function(*arguments)
    except nv.NVMLError as error:
        if error.value == nv.NVML_ERROR_GPU_IS_LOST:
            raise GpuLostError from error
        return None


class Gauges:
    """Those of some queries that work on one device."""

    def __init__(self, handle: Handle, queries: Queries) -> None:
        self._handle = handle
        self._working: list[tuple[tuple[str, ...], Way]] = []
        self.unsupported: list[str] = []
        for fields, ways in queries.items():
            if way := _working_way(handle, ways):
                self._working.append((fields, way))
            else:
                self.unsupported += fields

    def read(self) -> dict[str, float]:
        """The readings now, by field name. One that fails this time is left out."""
        readings: dict[str, float] = {}
        for fields, way in self._working:
            if values := ask(way, self._handle):
                readings.update(zip(fields, values, strict=True))
        return readings


def _working_way(handle: Handle, ways: tuple[Way, ...]) -> Way | None:
    may_work_later = None
    for way in ways:
        try:
            way(handle)
        except nv.NVMLError as error:
            if error.value in _PASSING_ERRORS:
                may_work_later = may_work_later or way
        except AttributeError:  # newer than the installed nvidia-ml-py
            continue
        else:
            return way
    return may_work_later
