"""Tells from the samples when a job has settled into its steps, and about how long one takes."""

from __future__ import annotations

from collections import deque

STEADY_S, LONGEST_WAIT_S = 2.0, 30.0
LEAST_LAPS = 2
STEPS = 5  # of which the profiler's cost may leave half
SHORTEST_TRACE_S, LONGEST_TRACE_S = 0.2, 10.0
BLIND_TRACE_S = 1.0  # where no laps are seen

_STARTING_FILES = ("<frozen importlib", "torch/_dynamo/convert_frame", "torch/jit/_trace", "triton/compiler/compiler")
_STARTING_FUNCTIONS = ("from_pretrained", "load_state_dict", "_lazy_init")


def is_starting(file: str, function: str) -> bool:
    """Importing, compiling or loading a model."""
    return function in _STARTING_FUNCTIONS or any(part in file for part in _STARTING_FILES)


class Steadiness:
    """A step is a lap of the outermost loop that is seen to move: its frame's line goes back."""

    def __init__(self) -> None:
        self._since_s: float | None = None
        self._worked_s = float("-inf")
        self._stack: list[str | int] = []
        self._moves: deque[tuple[float, int, bool]] = deque()  # when, how deep, and whether back

    def trace_s(self, now_s: float, stack: list[str | int], *, is_busy: bool) -> float | None:
        """How long to trace, once it is time to."""
        files, functions = list(map(str, stack[::3])), map(str, stack[2::3])
        if is_busy or any("torch/nn/modules/module" in file for file in files):  # a side stream never shows as busy
            self._worked_s = now_s
        if any(map(is_starting, files, functions)) or now_s - self._worked_s > LONGEST_WAIT_S:
            self._since_s, self._worked_s = None, float("-inf")
            return None
        self._since_s = self._since_s or now_s
        self._note_move(now_s, stack)
        # Only the later half counts, so that the last lines of the set-up drop out.
        window_s = min(now_s - self._since_s, LONGEST_WAIT_S) / 2
        while self._moves and self._moves[0][0] < now_s - window_s:
            self._moves.popleft()
        if 2 * window_s < STEADY_S or self._worked_s < now_s:
            return None
        outermost = min((depth for _, depth, _ in self._moves), default=0)
        laps = sum(is_back for _, depth, is_back in self._moves if depth == outermost)
        if laps >= LEAST_LAPS:
            return min(max(SHORTEST_TRACE_S, STEPS * window_s / laps), LONGEST_TRACE_S)
        is_one_line = not self._moves and window_s > STEADY_S
        return BLIND_TRACE_S if is_one_line or 2 * window_s >= LONGEST_WAIT_S else None

    def _note_move(self, now_s: float, stack: list[str | int]) -> None:
        before, self._stack = self._stack, stack
        for depth in range(min(len(before), len(stack)) // 3):
            old, new = (int(one[-3 * depth - 2]) for one in (before, stack))
            if old != new:
                self._moves.append((now_s, depth, new < old))
                return
