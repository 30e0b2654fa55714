"""Decodes a Chrome trace a few megabytes at a time, so that its size does not bound memory."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.source import Source

BLOCK_BYTES = 2 << 20
PROFILE_AGAIN = (
    "Profile again with torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], "
    "record_shapes=True) around a few steps on the GPU, and let export_chrome_trace finish."
)

_EVENTS_START = re.compile(rb'"traceEvents"\s*:\s*\[|\A\s*\[')
_BETWEEN_EVENTS = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|ts|dur|pid|tid)"\s*:)')
_NAME = re.compile(r'("name":\s*")(.*?)(",\s*"(?:pid|ph|cat|ts|tid)":)', re.S)
_NOT_A_NUMBER = re.compile(r"(?<=:)\s*-?(inf(inity)?|nan)(?=\s*[,}])", re.I)
_CONTROL_CODES = re.compile(r"[\x00-\x1f]")
_UNDECODABLE = (msgspec.DecodeError, RecursionError)


class Arguments(Struct, gc=False):
    """Operators reuse these keys for values of other types, so the types are checked only where they are used."""

    correlation: Any = None
    device: Any = None
    stream: Any = None
    grid: Any = None
    size_bytes: Any = field(default=None, name="bytes")
    dims: Raw = field(default=Raw(), name="Input Dims")
    types: Raw = field(default=Raw(), name="Input type")
    values: Raw = field(default=Raw(), name="Concrete Inputs")
    strides: Raw = field(default=Raw(), name="Input Strides")
    # XLA's
    name: Any = None
    correlation_id: Any = None
    kernel_details: Any = None
    memcpy_details: Any = None


class Event(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float | None = None
    dur: float | None = None
    args: Arguments | None = None


class DeviceProperties(Struct):
    id: int = 0
    name: str | None = None
    sms: int | None = field(default=None, name="numSms")
    memory_bytes: int | None = field(default=None, name="totalGlobalMem")


class Distributed(Struct):
    rank: int | None = None


class Document(Struct):
    events: list[Event] = field(default_factory=list, name="traceEvents")
    devices: list[DeviceProperties] | None = field(default=None, name="deviceProperties")
    distributed: Distributed | None = field(default=None, name="distributedInfo")
    base_time_ns: int = field(default=0, name="baseTimeNanoseconds")
    host_name: str | None = None


_EVENTS = msgspec.json.Decoder(list[Event], strict=False)
_DOCUMENT = msgspec.json.Decoder(Document | list[Event], strict=False)


class ChromeTrace:
    """Iterate for batches of events. After that, `document` holds the other top-level keys."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.document = Document()
        self.skipped_events = 0

    def __iter__(self) -> Iterator[list[Event]]:
        head: bytes | None = None
        pending = b""
        for block in self._source.text_chunks(BLOCK_BYTES):
            # Cutting only once another block has come keeps what follows the events out of every batch.
            if head is not None and (cut := _last_boundary(pending)):
                yield self._events(pending[: cut.start() + 1])
                pending = pending[cut.end() :]
            pending += block
            if head is None and (start := _EVENTS_START.search(pending)):
                head, pending = pending[: start.end()], pending[start.end() :]
        if head is None:
            raise self._damaged("it has no list of events")
        yield self._last_events(head, pending)

    def _events(self, text: bytes) -> list[Event]:
        try:
            return _EVENTS.decode(b"".join((b"[", text, b"]")))
        except _UNDECODABLE:
            return [event for piece in _BETWEEN_EVENTS.split(text[:-1]) for event in self._mended(piece + b"}")]

    def _last_events(self, head: bytes, rest: bytes) -> list[Event]:
        try:
            return self._finish(head + rest)
        except _UNDECODABLE as error:
            cause = "it ends in the middle of its JSON" if "truncated" in str(error) else str(error)
        # The fault may lie in one event. The closing bracket is the first after which the rest is whole.
        for closing in re.finditer(rb"\}\s*,?\s*\]", rest):
            try:
                self._finish(_repaired(head + rest[closing.end() - 1 :]))
            except _UNDECODABLE:
                continue
            return self._events(rest[: closing.start() + 1])
        raise self._damaged(cause)

    def _finish(self, text: bytes) -> list[Event]:
        decoded = _DOCUMENT.decode(text)
        self.document = decoded if isinstance(decoded, Document) else Document(decoded)
        events: list[Event] = self.document.events
        self.document.events = []
        return events

    def _mended(self, text: bytes) -> list[Event]:
        """Kineto has written unescaped names and `inf`. One such event should not cost the whole trace."""
        for attempt in (bytes, _repaired):
            try:
                return _EVENTS.decode(b"[%b]" % attempt(text))
            except _UNDECODABLE:
                continue
        self.skipped_events += 1
        return []

    def _damaged(self, cause: str) -> GpuwhyError:
        return self._source.refusal(
            f"the trace is truncated or damaged ({cause}). "
            f"The program may have been stopped while it wrote, or a copy cut short. {PROFILE_AGAIN}"
        )


def _last_boundary(text: bytes) -> re.Match[bytes] | None:
    """Prefers an event that opens with "ph", since objects inside an event may open with "name"."""
    for start in (max(len(text) - 8192, 0), 0):
        if found := list(_BETWEEN_EVENTS.finditer(text, start)):
            return next((cut for cut in reversed(found) if b'"ph"' in text[cut.end() : cut.end() + 24]), found[-1])
    return None


def _repaired(text: bytes) -> bytes:
    def escaped(name: re.Match[str]) -> Any:
        return name[1] + json.dumps(name[2])[1:-1] + name[3]

    flat = _CONTROL_CODES.sub(" ", text.decode())
    return _NAME.sub(escaped, _NOT_A_NUMBER.sub("null", flat), count=1).encode()
