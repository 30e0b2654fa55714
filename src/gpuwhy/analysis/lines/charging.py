"""Which line pays for a stack's idle time: the innermost that is the user's own, unless that would scatter it."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from pathlib import PurePath
from typing import NamedTuple

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import LineCause
from gpuwhy.analysis.lines.causes import calls_a_module, cause_of
from gpuwhy.model.stacks import GARBAGE_COLLECTION, Frame, Stack, library_path, own_positions

_TRAINER = re.compile(
    r"transformers/trainer|(trl|sentence_transformers)/.*trainer"
    r"|(lightning/pytorch|pytorch_lightning)/(trainer/(?!call\.py)|loops/(?!utilities)|callbacks/)"
)
_WRAPPER = re.compile(r"_?(wrapp(ed|er)\w*|inner|decorate_\w+|call_impl|use_grad|fn|compile_wrapper)")


class Feeder(NamedTuple):
    """Who gives a GPU its work. The idle time of one feeder adds up, and that of several runs side by side."""

    gpu: str | None = None  # its label
    rank: int | None = None
    number: int = 0  # among processes that have the same GPU and rank at the same time


class IdleStack(NamedTuple):
    frames: Stack
    idle_s: float
    feeder: Feeder = Feeder()
    doubtful_s: float = 0.0  # further time in which the GPU may have been idle
    traced_cause: LineCause | None = None  # a trace has no source text, but shows whether the host launched or waited


class Charge(NamedTuple):
    stack: IdleStack
    frames: Stack  # the user's, down to the one that pays
    cause: LineCause
    call: str | None
    trainer_part: Hashable = None  # tells apart what a trainer does under one line

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def place(self) -> Hashable:
        # A trace knows only functions, and one function may hold several causes.
        return self.frame.file, self.frame.line, self.trainer_part, self.stack.traced_cause and self.cause

    @property
    def seconds(self) -> float:
        return self.stack.idle_s + self.stack.doubtful_s


def charges_of(stacks: Iterable[IdleStack]) -> list[Charge]:
    """For one feeder. A stack that holds only PyTorch and the standard library is charged to nobody."""
    charges = _with_collections_together([charge for stack in stacks if (charge := _innermost(stack))])
    # The launches in a line that mostly waits are part of that wait's cost, so they stay with it.
    waiting_s: dict[Frame, float] = defaultdict(float)
    for charge in charges:
        waiting_s[charge.frame] += -charge.seconds if _is_diffuse(charge) else charge.seconds
    for depth in range(max((len(charge.frames) for charge in charges), default=0) - 1, 0, -1):
        under: dict[Hashable, list[Charge]] = defaultdict(list)
        for at, charge in enumerate(charges):
            can_move = len(charge.frames) > depth and _is_diffuse(charge) and waiting_s[charge.frame] <= 0
            under[(charge.frames[:depth], charge.cause) if can_move else at].append(charge)
        charges = [charge for group in under.values() for charge in _gathered(group, depth)]
    return charges


def is_wrapper(frame: Frame) -> bool:
    return _WRAPPER.fullmatch(frame.function) is not None


def _innermost(stack: IdleStack) -> Charge | None:
    frames = stack.frames
    if not (own := own_positions(frames)):
        return None
    cause, call = cause_of(frames)
    if stack.traced_cause in ("launches", "synchronization") and cause in ("launches", "host_work", "synchronization"):
        cause = stack.traced_cause
    users, below = tuple(frames[at] for at in own), frames[own[-1] + 1 :]
    if trainer := [frame for frame in below if _TRAINER.match(library_path(frame.file) or "")]:
        part = trainer[-1]
        call = f"{part.function} at {library_path(part.file)}:{part.line}"
        has_many_remedies = cause in ("synchronization", "io", "host_work")
        return Charge(stack, users, cause, call, (cause, part.function) if has_many_remedies else cause)
    called = next((f for f in below if f.file != GARBAGE_COLLECTION and not is_wrapper(f)), None)
    return Charge(stack, users, cause, _dotted(called) if called else call)


def _dotted(frame: Frame) -> str:
    path = (library_path(frame.file) or "").removeprefix("<frozen ").removesuffix(">")
    module = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    return f"{module}.{frame.function}()".removeprefix(".")


def _with_collections_together(charges: list[Charge]) -> list[Charge]:
    """Python's own collections fall on whichever line allocates, so they all go to the line that met the most."""

    def is_automatic(charge: Charge) -> bool:
        return charge.stack.frames[-1].file == GARBAGE_COLLECTION

    if not (automatic := list(filter(is_automatic, charges))):
        return charges
    frames = max(automatic, key=lambda charge: charge.seconds).frames
    call = None if "collect(" in (frames[-1].source or "") else "Python's own collections, here and at other lines"
    together = [charge._replace(frames=frames, call=call, trainer_part=call) for charge in automatic]
    return [*(charge for charge in charges if not is_automatic(charge)), *together]


def _is_diffuse(charge: Charge) -> bool:
    """Launching and computing go on in every line of a function. A wait, a copy or a save has one place."""
    is_computing = charge.cause == "host_work" and charge.call != "sleep()"
    return charge.trainer_part is None and (charge.cause == "launches" or is_computing)


def _gathered(charges: list[Charge], depth: int) -> list[Charge]:
    """What one call's idle time of one cause becomes: the call's own, if no line inside it stands out.

    A call that holds a loop keeps its lines, or `main()` would pay for everything. A model's loops do not count.
    """
    if len(charges) < th.SCATTERED_LINES:
        return charges
    caller = charges[0].frames[depth - 1]
    is_model = all(map(calls_a_module, (_called_by(caller, charge.stack.frames) for charge in charges)))
    seconds: Counter[Frame] = Counter()
    for charge in charges:
        frames = charge.stack.frames  # within a model, by the innermost lines even if they have been gathered
        seconds[frames[own_positions(frames)[-1]] if is_model else charge.frame] += charge.seconds  # type: ignore[assignment]
    (top, top_s), total_s = seconds.most_common(1)[0], seconds.total()
    lines = sum(own_s >= th.SCATTERED_LINE_SHARE * total_s for own_s in seconds.values())
    is_spread = top_s < th.STANDS_OUT_SHARE * total_s and lines >= th.SCATTERED_LINES
    is_straight = all(frame.in_loop is False for charge in charges for frame in charge.frames[depth:])
    if not (is_spread or top_s < th.SCATTERED_LINE_SHARE * total_s) or not (is_model or is_straight):
        return charges
    call = f"{len(seconds)} lines inside it, most of all {PurePath(top.file).name}:{top.line}"
    return [charge._replace(frames=charge.frames[:depth], call=call) for charge in charges]


def _called_by(caller: Frame, frames: Stack) -> Frame:
    return frames[frames.index(caller) + 1]
