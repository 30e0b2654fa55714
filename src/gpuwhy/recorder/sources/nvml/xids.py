"""The XID errors that the driver raises for a GPU while it is recorded."""

from contextlib import suppress

import pynvml as nv

from gpuwhy.recorder.sources.nvml.queries import Handle

MOST_AT_ONCE = 100  # a failing GPU can raise them without end


class XidEvents:
    """Empty where the driver has no events, as under WSL."""

    def __init__(self, handle: Handle) -> None:
        self._events = None
        with suppress(nv.NVMLError):
            events = nv.nvmlEventSetCreate()
            nv.nvmlDeviceRegisterEvents(handle, nv.nvmlEventTypeXidCriticalError, events)
            self._events = events

    def drain(self) -> list[int]:
        """The different numbers since the last call."""
        xids: list[int] = []
        with suppress(nv.NVMLError):  # a timeout says that there are no more
            while self._events is not None and len(xids) < MOST_AT_ONCE:
                xids.append(nv.nvmlEventSetWait_v2(self._events, 0).eventData)
        return list(dict.fromkeys(xids))
