"""Asks the CUDA driver whether the job's default streams have work. It never initializes CUDA or makes a context."""

from __future__ import annotations

import os
import sys

from . import BUSY, EMPTY, UNSURE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LIBRARY = "libcuda.so.1"
NOT_READY = 600
RELAXED_CAPTURE = 2
MOST_DEVICES = 32
# Their streams synchronize with the default one, so asking about it would break their graph captures in any mode.
BLOCKING_STREAMS = ("cupy", "warp", "numba", "pycuda", "cuda")


class Context:
    def __init__(self, ordinal: int, handle: Any, uuid: str | None) -> None:
        self.ordinal, self.handle, self.uuid = ordinal, handle, uuid
        self.times_busy = 0


class Driver:
    def __init__(self) -> None:
        self.had_context = False
        self._contexts: list[Context] = []  # the busiest first
        self._asked: set[int] = set()
        self._current: Context | None = None
        self._is_relaxed = self._checks_capture = False
        self._ctypes: Any = None
        # A call that may wait for the driver lets go of the GIL, since what the driver waits for may need it.
        self._cuda: Any = None
        self._with_gil: Any = None

    @property
    def main(self) -> Context | None:
        return self._contexts[0] if self._contexts else None

    def has_context(self) -> bool:
        self.had_context = self.had_context or (self._load() and bool(self._active()))
        return self.had_context

    def enter_thread(self) -> None:
        """In any other mode, a query from this thread breaks the job's graph capture."""
        exchange = getattr(self._cuda, "cuThreadExchangeStreamCaptureMode", None)
        mode = self._ctypes.c_int(RELAXED_CAPTURE)
        self._is_relaxed, self._current = exchange is not None and not exchange(self._ctypes.byref(mode)), None

    def survey(self) -> None:
        """Finds new contexts, and which are used: a rank often leaves one on GPU 0 that it never gives work."""
        active = self._active()
        if any(context.ordinal not in active for context in self._contexts):  # the job has reset the device
            self._contexts = [context for context in self._contexts if context.ordinal in active]
            self._asked, self._current = {context.ordinal for context in self._contexts}, None
        own = os.environ.get("LOCAL_RANK")
        for ordinal in sorted(set(active) - self._asked, key=lambda ordinal: (str(ordinal) != own, ordinal)):
            self._retain(ordinal)
        has_call = hasattr(self._with_gil, "cuStreamIsCapturing")
        self._checks_capture = has_call and any(name in sys.modules for name in BLOCKING_STREAMS)
        if len(self._contexts) > 1:
            for context in self._contexts:
                self._query(context)
            self._contexts.sort(key=lambda context: -context.times_busy)

    def state(self) -> int:
        """Empty only if all that the process uses are."""
        state = self._query(self._contexts[0]) if self._contexts else UNSURE
        for context in self._contexts[1:]:
            if state == EMPTY and context.times_busy:
                state = self._query(context)
        return state

    def release(self) -> None:
        release = getattr(self._cuda, "cuDevicePrimaryCtxRelease_v2", None)
        while release and self._contexts:
            release(self._contexts.pop().ordinal)

    def _load(self) -> bool:
        """Only the copy that the job has loaded. Importing ctypes to ask for it would cost the others."""
        if self._cuda is None:
            with open("/proc/self/maps", "rb") as maps:
                before, found, after = maps.read().partition(b"/libcuda.so")
            if not found:
                return False
            import ctypes

            line = before.rpartition(b"\n")[2] + found + after.partition(b"\n")[0]
            path = os.fsdecode(line[line.index(b"/") :])
            try:
                self._with_gil = ctypes.PyDLL(path if os.path.exists(path) else LIBRARY, os.RTLD_NOLOAD)
            except OSError:  # it is being loaded
                return False
            self._ctypes, self._cuda = ctypes, ctypes.CDLL(self._with_gil._name, os.RTLD_NOLOAD)
        return True

    def _active(self) -> list[int]:
        flags, is_active, byref = self._ctypes.c_uint(), self._ctypes.c_int(), self._ctypes.byref
        active = []
        for ordinal in range(MOST_DEVICES):
            if self._cuda.cuDevicePrimaryCtxGetState(ordinal, byref(flags), byref(is_active)):
                break  # not initialized, or no such device
            if is_active.value:
                active.append(ordinal)
        return active

    def _retain(self, ordinal: int) -> None:
        self._asked.add(ordinal)
        handle, uuid = self._ctypes.c_void_p(), self._ctypes.create_string_buffer(16)
        if self._cuda.cuDevicePrimaryCtxRetain(self._ctypes.byref(handle), ordinal):
            return
        if all(context.handle.value != handle.value for context in self._contexts):
            get_uuid = getattr(self._cuda, "cuDeviceGetUuid", None)
            has_uuid = get_uuid is not None and not get_uuid(uuid, ordinal)
            self._contexts.append(Context(ordinal, handle, uuid.raw.hex() if has_uuid else None))

    def _query(self, context: Context) -> int:
        if context is not self._current:
            if not self._is_relaxed or self._with_gil.cuCtxSetCurrent(context.handle):
                return UNSURE
            self._current = context
        if self._checks_capture and self._with_gil.cuStreamIsCapturing(None, self._ctypes.byref(self._ctypes.c_int())):
            return UNSURE
        status = self._cuda.cuStreamQuery(None)
        context.times_busy += status == NOT_READY
        return BUSY if status == NOT_READY else UNSURE if status else EMPTY
