"""Turns the probe's samples into rows: each frame once, and each process's time by stack, a short stretch a row."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuwhy.model.recording import MOST_FRAMES
from gpuwhy.model.stacks import Frame, library_path
from gpuwhy.recorder.probe.gpuwhy_probe import BUSY, EMPTY
from gpuwhy.recorder.writer import Writer

# A stretch is as short as a poll at first, and grows so that a week takes under 150,000 rows a process.
STRETCH_S, LONGEST_STRETCH_S, STRETCHES_PER_AGE = 0.1, 5.0, 6000
MOST_LIBRARY_FRAMES = MOST_FRAMES * 2 // 3  # the rest is kept for the user's
_MACHINERY = ("<frozen importlib", "torch/_dynamo/convert_frame", "torch/_inductor/compile_fx")


class Sender(NamedTuple):
    gpu: int
    pid: int
    rank: int | None


@dataclass
class _Stretch:
    end_s: float = 0.0
    samples: int = 0
    span_s: float = 0.0
    busy_s: float = 0.0
    empty_and_unsure_s: dict[int, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0.0, 0.0]))


class StackRows:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._ids: dict[tuple[int, str, int, str], int] = {}
        self._open: dict[Sender, _Stretch] = defaultdict(_Stretch)

    def stack_id(self, places: list[tuple[str, int, str]], describe: Callable[[Frame], Frame]) -> int:
        """Of places from the outermost inwards. 0 is a stack that is unknown."""
        caller = 0
        for file, line, function in _without_machinery(places):
            if (key := (caller, file, line, function)) not in self._ids:
                if len(self._ids) >= MOST_LIBRARY_FRAMES and library_path(file) is not None:
                    continue
                if len(self._ids) >= MOST_FRAMES:
                    return 0
                self._ids[key] = len(self._ids) + 1
                cells = describe(Frame(file, line, function))._asdict()
                self._writer.add("frame", {"id": self._ids[key], "caller": caller, **cells})
            caller = self._ids[key]
        return caller

    def add(self, sender: Sender, time_s: float, weight_s: float, state: int, stack_id: int) -> None:
        length_s = _length_s(time_s)
        if sender in self._open and (weight_s > length_s or time_s - weight_s - self._open[sender].end_s > length_s):
            self._write(sender)
        stretch = self._open[sender]
        stretch.end_s, stretch.span_s, stretch.samples = time_s, stretch.span_s + weight_s, stretch.samples + 1
        if state == BUSY:
            stretch.busy_s += weight_s
        else:
            stretch.empty_and_unsure_s[stack_id][state != EMPTY] += weight_s
        if stretch.span_s >= length_s:
            self._write(sender)

    def close_before(self, time_s: float) -> None:
        for sender in [sender for sender, stretch in self._open.items() if stretch.end_s < time_s]:
            self._write(sender)

    def _write(self, sender: Sender) -> None:
        stretch = self._open.pop(sender)
        by_stack = stretch.empty_and_unsure_s
        empty_ms, unsure_ms = (" ".join(_ms(both[at]) for both in by_stack.values()) for at in (0, 1))
        cells = {"samples": stretch.samples, "span_ms": _ms(stretch.span_s), "busy_ms": _ms(stretch.busy_s)}
        lists = {"stacks": " ".join(map(str, by_stack)), "empty_ms": empty_ms, "unsure_ms": unsure_ms}
        self._writer.add("stacks", {**sender._asdict(), **cells, **lists}, stretch.end_s)  # type: ignore[dict-item]


def _without_machinery(places: list[tuple[str, int, str]]) -> list[tuple[str, int, str]]:
    """Importing and compiling make thousands of stacks that all mean the same, and would use up the frames."""
    end = len(places)
    for at in reversed(range(end)):
        if (path := library_path(places[at][0])) is None and places[at][0] != "<string>":
            break
        if path and path.startswith(_MACHINERY):
            end = at + 1
    return places[:end]


def _length_s(time_s: float) -> float:
    return min(max(STRETCH_S, time_s / STRETCHES_PER_AGE), LONGEST_STRETCH_S)


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.1f}".removesuffix(".0")
