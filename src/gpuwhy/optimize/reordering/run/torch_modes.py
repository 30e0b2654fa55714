"""Keeps what one task sets in PyTorch from reaching another.

A generator that yields inside `with torch.no_grad():` leaves gradients off for whatever runs next.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.words import listed

_AUTOCAST_DEVICES = ("cuda", "cpu")
_Modes = tuple[bool, list[tuple[bool, Any]]]


class TaskModes:
    """Does nothing unless the program has imported PyTorch."""

    def __init__(self) -> None:
        self._torch: Any = sys.modules.get("torch")
        self._saved: dict[str, _Modes] = {}
        self._drawing: dict[str, None] = {}  # tasks that used the global random generator
        self._ambient = self._current() if self._torch else (True, [])

    @contextmanager
    def of(self, task: str) -> Iterator[None]:
        if not (torch := self._torch):
            yield
            return
        self._set(self._saved.get(task, self._ambient))
        inference, random_state = torch.is_inference_mode_enabled(), self._random_state()
        yield
        if torch.is_inference_mode_enabled() != inference:
            raise GpuwhyError(
                f"{task!r} yields inside `with torch.inference_mode():`, which would hold for the other tasks too. "
                "Decorate the generator with @torch.inference_mode() instead, or put the block around the whole run."
            )
        self._saved[task] = self._current()
        if not all(map(torch.equal, random_state, self._random_state())):
            self._drawing[task] = None

    def restore(self) -> None:
        if self._torch:
            self._set(self._ambient)

    def warn_of_shared_draws(self) -> None:
        if len(self._drawing) > 1:
            warnings.warn(
                f"{listed(list(self._drawing))} draw from PyTorch's global random generator, so which numbers each "
                "gets depends on the order. Give each task a torch.Generator of its own for equal outputs.",
                stacklevel=6,
            )

    def _current(self) -> _Modes:
        torch = self._torch
        autocast = [(torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in _AUTOCAST_DEVICES]
        return torch.is_grad_enabled(), autocast

    def _set(self, modes: _Modes) -> None:
        if modes == self._current():
            return
        self._torch.set_grad_enabled(modes[0])
        for kind, (enabled, dtype) in zip(_AUTOCAST_DEVICES, modes[1], strict=True):
            self._torch.set_autocast_enabled(kind, enabled)
            self._torch.set_autocast_dtype(kind, dtype)
        self._torch.clear_autocast_cache()  # it holds weights in the last task's precision and gradient mode

    def _random_state(self) -> list[Any]:
        cuda = self._torch.cuda
        return [self._torch.get_rng_state(), *([cuda.get_rng_state()] if cuda.is_initialized() else [])]


@contextmanager
def task_modes() -> Iterator[TaskModes]:
    modes = TaskModes()
    try:
        yield modes
    finally:
        modes.restore()
    modes.warn_of_shared_draws()
