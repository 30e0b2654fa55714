"""The idle time of source lines as a tree of calls."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath

from gpuwhy.analysis.diagnosis import SourceLine
from gpuwhy.analysis.lines.charging import is_wrapper
from gpuwhy.model.stacks import Frame, Stack, library_path, own_positions

NARROWEST_SHARE = 0.004
DEEPEST = 24


@dataclass
class Call:
    label: str
    place: str = ""
    source: str | None = None
    is_own: bool = False
    idle_s: float = 0.0
    calls: dict[Frame, "Call"] = field(default_factory=dict)  # the widest first


def flame_graph(lines: Iterable[SourceLine]) -> Call | None:
    root = Call("all of these lines")
    for stack, idle_s in (pair for line in lines for pair in line.stacks):
        node = root
        node.idle_s += idle_s
        for frame, is_own in _shown(stack):
            node = node.calls.get(frame) or node.calls.setdefault(frame, _call(frame, is_own))
            node.idle_s += idle_s
    _prune(root, NARROWEST_SHARE * root.idle_s)
    return root if root.idle_s > 0 else None


def _shown(stack: Stack) -> list[tuple[Frame, bool]]:
    """From the user's first frame on."""
    own = own_positions(stack)
    frames = [(frame, at in own) for at, frame in enumerate(stack) if at in own or not is_wrapper(frame)]
    return frames[next((at for at, (_, is_own) in enumerate(frames) if is_own), 0) :][:DEEPEST]


def _call(frame: Frame, is_own: bool) -> Call:
    line = f":{frame.line}" if frame.line else ""
    place = f"{library_path(frame.file) or frame.file}{line}"
    label = f"{PurePath(frame.file).name}{line}  {frame.source or frame.function}" if is_own else frame.function
    return Call(label, place, frame.source, is_own)


def _prune(node: Call, least_s: float) -> None:
    widest = sorted(node.calls.items(), key=lambda item: -item[1].idle_s)
    node.calls = {frame: call for frame, call in widest if call.idle_s > least_s}
    for call in node.calls.values():
        _prune(call, least_s)
