"""Runs a module on fake tensors and notes every kernel."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import Kernels
from gpuwhy.model.result import Note
from gpuwhy.model.words import counted, listed
from gpuwhy.readers.kernels.pytorch.cuda_paths import CudaHabits
from gpuwhy.readers.kernels.pytorch.fake_module import DEVICE, StandIns
from gpuwhy.readers.kernels.pytorch.operators import kind_of, launches
from gpuwhy.readers.kernels.pytorch.rows import Rows
from gpuwhy.readers.kernels.pytorch.training import backward, optimizer_step

AUTOCAST_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
MOST_ASSUMED_VALUES = 1000  # beyond this, a loop is waiting for a value that will never come
_PROFILE_INSTEAD = "Profile the program on a GPU and pass the trace instead."


@dataclass(frozen=True)
class Step:
    """What to run."""

    inputs: tuple[Any, ...]
    keyword_inputs: Mapping[str, Any]
    training: bool
    optimizer: str | None
    autocast: torch.dtype | None


class _Watcher(TorchDispatchMode):
    def __init__(self, rows: Rows) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._rows = rows
        self.assumed_in: Counter[str] = Counter()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and guarding against it would import the compiler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        kwargs = kwargs or {}
        try:
            result = func(*args, **kwargs)
        except DataDependentOutputException:
            return self._assumed_value(func, args[0])
        if kind := kind_of(func):
            with torch._C.DisableTorchFunction():
                for launch in launches(func, args, kwargs, result):
                    self._rows.add(launch)
                    if kind == "other":
                        self._rows.unknown_operators[func.name()] += 1
        return result

    def _assumed_value(self, func: Any, tensor: Tensor) -> bool | float:
        """A test or a logged number rarely decides the work. An integer is often a size, so none is guessed."""
        is_test = tensor.dtype == torch.bool or func is not torch.ops.aten._local_scalar_dense.default
        self.assumed_in[self._rows.scopes[-1]] += 1
        if not (is_test or tensor.is_floating_point()) or self.assumed_in.total() > MOST_ASSUMED_VALUES:
            raise DataDependentOutputException(func)
        return False if is_test else 1.0


def dispatch(module: torch.nn.Module, step: Step) -> Kernels:
    source = type(module).__name__
    mode, rows = FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False), Rows()
    watcher = _Watcher(rows)
    with torch.inference_mode(False), torch.set_grad_enabled(step.training):
        twin, inputs, keyword_inputs = StandIns(mode).of((module, step.inputs, dict(step.keyword_inputs)))
        twin.train(step.training)
        _follow_scopes(twin, rows)
        try:
            with _unlogged_failures(), _on_stand_in_device(), mode, watcher:
                _run(twin, lambda: twin(*inputs, **keyword_inputs), step, rows)
        except GpuwhyError:
            raise
        except Exception as error:
            raise GpuwhyError(_failure(f"{source}.{rows.scopes[-1]}".rstrip("."), error)) from error
    table = rows.table()
    if table.is_empty():
        raise GpuwhyError(f"{source} launches no kernel on these inputs: it only takes views of them.")
    return Kernels(table, source=source, notes=_notes(rows, watcher, source))


@contextmanager
def _unlogged_failures() -> Iterator[None]:
    """Fake tensors log a traceback for every error that they also raise."""
    logger = logging.getLogger(FakeTensorMode.__module__)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _on_stand_in_device() -> Any:
    return nullcontext() if torch.empty(0).device == DEVICE else DEVICE


def _run(module: torch.nn.Module, forward: Callable[[], Any], step: Step, rows: Rows) -> None:
    with torch.autocast("cpu", step.autocast, enabled=step.autocast is not None), CudaHabits(rows):
        output = forward()
    if step.training:
        with torch.autocast("cpu", enabled=False):
            rows.scopes.append("backward")
            backward(output)
        if step.optimizer:
            rows.scopes.append("optimizer")
            optimizer_step(module, step.optimizer, rows)


def _follow_scopes(module: torch.nn.Module, rows: Rows) -> None:
    def leave(*_: Any) -> None:
        rows.scopes.pop()

    for path, layer in module.named_modules():
        layer.register_forward_pre_hook(lambda *_, path=path: rows.scopes.append(path), prepend=True)
        layer.register_forward_hook(leave)


def _failure(place: str, error: Exception) -> str:
    if isinstance(error, DataDependentOutputException | DynamicOutputShapeException):
        return f"The work of {place} depends on the values in its tensors ({error.func}). {_PROFILE_INSTEAD}"
    cause = f"{type(error).__name__}: {error}".strip().splitlines()[0].rstrip(".")
    return f"{place} failed on the example inputs ({cause}). Check that they suit it. If they do: {_PROFILE_INSTEAD}"


def _notes(rows: Rows, watcher: _Watcher, source: str) -> tuple[Note, ...]:
    notes = []
    if unknown := [f"{name} ({counted(n, 'call')})" for name, n in rows.unknown_operators.most_common()]:
        message = f"Costed by their bytes alone, since their arithmetic is not known: {listed(unknown, len(unknown))}."
        notes.append(Note("unknown_operators", message))
    if rows.has_recurrent_layers:
        message = "Recurrent layers are costed step by step. cuDNN fuses the steps, so they will run faster than this."
        notes.append(Note("unfused_recurrence", message))
    if places := [path or source for path in watcher.assumed_in]:
        message = f"Values are read from tensors in {listed(places)}. Tests were taken as false and numbers as 1."
        notes.append(Note("assumed_values", message))
    return tuple(notes)
