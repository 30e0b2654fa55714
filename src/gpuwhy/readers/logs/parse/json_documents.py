"""The JSON documents of a log: one, or many that a loop appended, with other lines between them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuwhy.readers.source import Source

_MOST_NESTING = 64
_PIECE_BYTES = 4 << 20
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_IS_MARK = _STEPS != 0
_IS_MARK[list(b'"\n')] = True


def documents(log: Source) -> Iterator[tuple[bytes, bytes]]:
    """The text before each document, and the document. One that is cut short counts in `log.torn_lines`."""
    text = log.text()
    plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    edges, depth, start = [], 0, 0
    while start < len(plain):
        end = plain.find(b'"', start + _PIECE_BYTES) + 1 or len(plain)
        if end < len(plain) and plain.count(b'"', max(start, plain.rfind(b"\n", start, end)), end) % 2:
            end = plain.find(b'"', end) + 1 or len(plain)  # never cut within a string
        positions, steps = _brackets(np.frombuffer(plain, np.uint8, end - start, start))
        depths = depth + np.cumsum(steps, dtype=np.int64)
        depths -= np.minimum(np.minimum.accumulate(depths), 0)  # closing brackets of a document whose start is lost
        if depths.max(initial=0) > _MOST_NESTING:
            raise log.refusal(f"its JSON is nested deeper than the limit of {_MOST_NESTING}, which no GPU log is.")
        was_outside = np.append(depth, depths[:-1])[: len(depths)] == 0
        edges += (start + positions[was_outside != (depths == 0)]).tolist()
        depth, start = int(depths[-1]) if len(depths) else depth, end
    log.torn_lines = len(edges) % 2
    previous = 0
    for first, last in zip(edges[::2], edges[1::2], strict=False):
        yield text[previous:first], text[first : last + 1]
        previous = last + 1


def _brackets(signs: NDArray[np.uint8]) -> tuple[NDArray[np.intp], NDArray[np.int8]]:
    """Where the brackets outside strings are, and whether each opens or closes. No string spans lines."""
    positions = np.flatnonzero(_IS_MARK[signs])
    marks = signs[positions]
    quotes = np.cumsum(marks == ord('"'), dtype=np.int32)
    quotes -= np.maximum.accumulate(np.where(marks == ord("\n"), quotes, 0))
    steps = _STEPS[marks]
    is_bracket = (steps != 0) & (quotes % 2 == 0)
    return positions[is_bracket], steps[is_bracket]
