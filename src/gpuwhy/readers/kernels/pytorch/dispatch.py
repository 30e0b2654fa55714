"""Runs a module on fake tensors, and notes every kernel and every allocation."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensorMode

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import Kernels
from gpuwhy.model.result import Note
from gpuwhy.model.words import counted, listed
from gpuwhy.readers.kernels.pytorch.autocast import Autocast
from gpuwhy.readers.kernels.pytorch.cuda_paths import CudaHabits
from gpuwhy.readers.kernels.pytorch.fake_module import DEVICE, StandIns
from gpuwhy.readers.kernels.pytorch.memory.allocations import named_tensors, tensors_in
from gpuwhy.readers.kernels.pytorch.memory.peak_memory import Call, Lifetimes, memory_of, workspaces
from gpuwhy.readers.kernels.pytorch.rows import Rows
from gpuwhy.readers.kernels.pytorch.training import OPTIMIZERS, backward, losses_in, optimizer_step
from gpuwhy.readers.kernels.pytorch.values import Values
from gpuwhy.readers.kernels.pytorch.watcher import Watcher

AUTOCAST_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_CACHE_NAME = re.compile(r"caches?\b|past_key")
_PROFILE_INSTEAD = "Profile the program on a GPU and pass the trace instead."


@dataclass(frozen=True)
class Step:
    """What to run."""

    inputs: tuple[Any, ...]
    keyword_inputs: Mapping[str, Any]
    training: bool
    optimizer: str | None
    autocast: torch.dtype | None
    narrowed: bool = False  # FP32 weights and inputs are taken as BF16


def dispatch(module: nn.Module, step: Step) -> Kernels:
    source, run = type(module).__name__, _ran(module, step)
    table, lifetimes = run.rows.table(), run.lifetimes()
    if table.is_empty():
        raise GpuwhyError(
            f"{source} launches no kernel on these inputs: they are empty, or it only takes views of them."
        )
    memory = memory_of(lifetimes, _in_16_bits(module, step) if lifetimes.weights_dtype == torch.float32 else ())
    return Kernels(table, source=source, notes=tuple(_notes(run, source)), memory=memory)


def _ran(module: nn.Module, step: Step) -> "_Run":
    run = _Run(step)
    with torch.inference_mode(False), torch.set_grad_enabled(step.training), _on_stand_in_device():
        run.prepare(module)
        try:
            with _unlogged_failures(), run.autocast.following_blocks():
                run.step()
        except GpuwhyError:
            raise
        except Exception as error:
            place = f"{type(module).__name__}.{run.rows.scopes[-1]}".rstrip(".")
            raise GpuwhyError(_failure(place, error, lacks_integers=run.stand_ins.lacks_integers)) from error
    return run


def _in_16_bits(module: nn.Module, step: Step) -> Iterator[tuple[str, Lifetimes]]:
    """Only a run shows what a model keeps in FP32 even so. A way that it fails in is not offered."""
    ways = (
        {"autocast to 16 bits": replace(step, autocast=torch.bfloat16)} if not step.autocast and step.training else {}
    )
    ways["16-bit weights and activations"] = replace(step, autocast=None, narrowed=True)
    for change, narrower in ways.items():
        with suppress(GpuwhyError):
            yield change, _ran(module, narrower).lifetimes()


class _Run:
    def __init__(self, step: Step) -> None:
        self.rows, self.autocast = Rows(), Autocast()
        self._step, self._allocations = step, self.rows.allocations
        self._mode = FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self.values = Values(self._mode, self.rows)
        self.stand_ins = StandIns(self._mode, self._allocations, narrowed=step.narrowed)
        self._calls: list[Call] = []
        self._backward_start: int | None = None

    def prepare(self, module: nn.Module) -> None:
        given = module, self._step.inputs, dict(self._step.keyword_inputs)
        self._twin, self._inputs, self._keyword_inputs = self.stand_ins.of(given)
        self._twin.train(self._step.training)
        self._follow_modules()
        for tensor in (*self._twin.parameters(), *self._twin.buffers()):
            self._allocations.of(tensor).part = "weights"
        for layer in self._twin.modules():
            self._adapt(layer)
        inputs = [tensor for _, tensor in named_tensors((self._inputs, self._keyword_inputs)) if tensor.dim()]
        # Where a layer takes sequences first, the inputs' first size may be a length.
        is_batch_first = all(getattr(layer, "batch_first", True) for layer in self._twin.modules())
        self._batch = len(inputs[0]) if inputs and is_batch_first else None
        for tensor in inputs:
            self._allocations.of(tensor).grows = self._batch in tensor.shape[:2]
        self._mark_caches([self._inputs, self._keyword_inputs, dict(self._twin.named_buffers())])

    def step(self) -> None:
        step, rows = self._step, self.rows
        with Watcher(rows, self.values, self._batch), CudaHabits(rows, self.values, self.autocast):
            with torch.autocast("cuda", step.autocast) if step.autocast else nullcontext():
                output = self._twin(*self._inputs, **self._keyword_inputs)
            self._mark_caches(output)
            if not step.training:
                return
            output = losses_in(output)  # as in a training loop, the rest is let go
            rows.scopes[:], self._backward_start = ["backward"], self._allocations.moment + 2
            self._allocations.moment += 1
            backward(output, rows)
        weights = [weight for weight in self._twin.parameters() if weight.grad is not None]
        if step.optimizer:
            rows.scopes[:] = ["optimizer"]
            optimizer_step(weights, OPTIMIZERS[step.optimizer], rows)
        for gradient in map(self._allocations.of, tensors_in([weight.grad for weight in weights])):
            gradient.part, gradient.grows = "gradients", False

    def lifetimes(self) -> Lifetimes:
        self._allocations.close()
        allocations = [*self._allocations.all, workspaces(training=self._step.training)]
        return Lifetimes(allocations, self._allocations.moment + 1, self._backward_start, self._calls, self._batch)

    def _adapt(self, layer: nn.Module) -> None:
        if isinstance(layer, nn.TransformerEncoder):
            layer.use_nested_tensor = False  # how much padding that would skip depends on the values
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            if layer.sparse and self._step.training and layer.weight.requires_grad:
                raise GpuwhyError(
                    f"An embedding's sparse gradients depend on the values of its ids. {_PROFILE_INSTEAD}"
                )
            self._allocations.of(layer.weight).is_embedding = True

    def _mark_caches(self, holder: Any) -> None:
        for path, tensor in named_tensors(holder):
            if _CACHE_NAME.search(path):
                self._allocations.of(tensor).part = "cache"

    def _follow_modules(self) -> None:
        """Names rows by the running module, and notes the calls of the layers that could be checkpointed."""
        rows, starts = self.rows, []
        lists = (layer for layer in self._twin.modules() if isinstance(layer, nn.ModuleList | nn.Sequential))
        listed_layers = {layer for layers in lists for layer in layers.children() if layer._modules}

        def enter(path: str) -> None:
            # Checkpointing breaks off a layer that it has rerun far enough, so the backward pass keeps its own name.
            rows.scopes.append(path if self._backward_start is None else "backward")
            rows.host_calls += 1
            starts.append(self._allocations.moment + 1)

        def leave(layer: nn.Module, *_: Any) -> None:
            rows.scopes.pop()
            call = Call(type(layer).__name__, starts.pop(), self._allocations.moment + 1)
            if layer in listed_layers:
                self._calls.append(call)

        for path, layer in self._twin.named_modules():
            layer.register_forward_pre_hook(lambda *_, path=path: enter(path), prepend=True)
            layer.register_forward_hook(leave)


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


def _failure(place: str, error: Exception, *, lacks_integers: bool) -> str:
    if isinstance(error, DataDependentOutputException | DynamicOutputShapeException):
        hint = "If ids, masks or lengths decide it, pass real ones, not on the meta device. If not: " * lacks_integers
        return f"The work of {place} depends on the values in its tensors ({error.func}). {hint}{_PROFILE_INSTEAD}"
    if nested := re.search(r"no rule registered for HigherOrderOperator (\w+)", str(error)):
        return f"{place} calls {nested[1]}, whose kernels the compiler makes. {_PROFILE_INSTEAD}"
    cause = f"{type(error).__name__}: {error}".strip().splitlines()[0].rstrip(".")
    return f"{place} failed on the example inputs ({cause}). Check that they suit it. If they do: {_PROFILE_INSTEAD}"


def _notes(run: _Run, source: str) -> Iterator[Note]:
    if unknown := [f"{name} ({counted(n, 'call')})" for name, n in run.rows.unknown_operators.most_common()]:
        message = f"Costed by their bytes alone, since their arithmetic is not known: {listed(unknown, len(unknown))}."
        yield Note("unknown_operators", message)
    if wrappers := sorted(run.stand_ins.wrapper_types):
        message = f"Each {listed(wrappers)} is costed as a plain tensor: its time and memory may be far off."
        yield Note("plain_tensors", f"{message} {_PROFILE_INSTEAD}")
    if run.rows.has_recurrent_layers:
        message = "Recurrent layers are costed as two kernels a step. cuDNN may overlap or fuse them, and run faster."
        yield Note("unfused_recurrence", message)
    if places := [path or source for path in run.values.assumed_in]:
        message = f"Values are read from tensors in {listed(places)}. Tests were taken as false and numbers as 1."
        yield Note("assumed_values", message)
    if run.values.routes_evenly:
        yield Note("even_routing", "The work depends on which scores are highest. Each was taken to win equally often.")
    if run.autocast.met_a_disabled_decorator:
        message = (
            "An autocast decorator is off, as PyTorch turns it off where there is no GPU. "
            "If it is meant to be on, write it as a `with` block."
        )
        yield Note("autocast_off", message)
