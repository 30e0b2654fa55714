"""Where PyTorch takes another path on CUDA than on the CPU, takes CUDA's."""

from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gpuwhy.readers.kernels.pytorch import fused
from gpuwhy.readers.kernels.pytorch.autocast import Autocast
from gpuwhy.readers.kernels.pytorch.fake_module import DEVICE
from gpuwhy.readers.kernels.pytorch.recurrent import recurrent_cell, recurrent_layers
from gpuwhy.readers.kernels.pytorch.rows import Rows
from gpuwhy.readers.kernels.pytorch.values import Values

_PYTHON_LAYERS = ("torch.nn.functional", "torch.functional", "torch._tensor")
_BACKWARD_PASSES = (torch.autograd.backward, torch.autograd.grad)
_MODE_CHECKS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
_native: Any = vars(torch._C)["_nn"]


class CudaHabits(TorchFunctionMode):
    def __init__(self, rows: Rows, values: Values, autocast: Autocast) -> None:
        super().__init__()
        self._autocast, self._values = autocast, values
        self._inside: Any = None
        self._replacements: dict[Any, Callable[..., Any]] = {
            functional.scaled_dot_product_attention: partial(fused.attention, rows),
            torch.rms_norm: partial(fused.rms_norm, rows),
            torch.ctc_loss: partial(fused.ctc_loss, rows),
            torch.lstm_cell: partial(recurrent_cell, rows),
            torch.gru_cell: partial(recurrent_cell, rows),
            torch._pack_padded_sequence: self._packed,
            torch._pad_packed_sequence: _padded,
            torch.dropout: _dropout,
            torch.group_norm: lambda input, *rest, **more: torch.group_norm(input.contiguous(), *rest, **more),
            torch.softmax: _softmax,
            Tensor.softmax: _softmax,
            Tensor.cuda: lambda tensor, *_, **__: tensor,
            Tensor.to: _to,
            Tensor.tolist: partial(self._reading, Tensor.tolist),
            Tensor.numpy: partial(self._reading, Tensor.numpy),
        }
        for layers in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
            self._replacements[layers] = partial(recurrent_layers, rows)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return func(*args)
        if "device" in kwargs:
            kwargs = {**kwargs, "device": DEVICE}
        if func is _native.cross_entropy_loss and _is_of_classes(*args, **kwargs):
            return self._looking_inside(func, _cross_entropy, args, kwargs)
        if func in _BACKWARD_PASSES:  # checkpointing reruns layers inside them
            return self._looking_inside(func, _deaf_to_modes(func), args, kwargs)
        if type(func) is FunctionType and func.__module__ in _PYTHON_LAYERS and func is not self._inside:
            return self._looking_inside(func, _deaf_to_modes(func), args, kwargs)
        args, kwargs = self._autocast.cast(name, args, kwargs)
        with torch._C._DisableAutocast():  # the CPU's own
            return self._replacements.get(func, func)(*args, **kwargs)

    def _looking_inside(self, func: Any, body: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        outer, self._inside = self._inside, func
        try:
            with self:
                return body(*args, **kwargs)
        finally:
            self._inside = outer

    def _reading(self, method: Callable[..., Any], tensor: Tensor, **options: Any) -> Any:
        self._values.read(tensor)
        return method(tensor, **options)

    def _packed(self, padded: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
        """The steps that are not padding, and how many sequences reach each."""
        known = self._reading(Tensor.tolist, lengths)
        steps = (padded.transpose(0, 1) if batch_first else padded).flatten(0, 1)[: sum(known)].clone()
        return steps, torch.tensor([sum(length > step for length in known) for step in range(max(known))])


@cache
def _deaf_to_modes(function: FunctionType) -> FunctionType:
    """A mode does not see the calls inside a function that hands itself to it. This copy does not do that."""
    scope = {**function.__globals__, **dict.fromkeys(_MODE_CHECKS, lambda *_: False)}
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _padded(steps: Tensor, counts: Tensor, batch_first: bool, padding: float, length: int) -> tuple[Tensor, Tensor]:
    """A packed sequence, padded again."""
    known = counts.tolist()
    padded = functional.pad(steps, [0, 0] * (steps.dim() - 1) + [0, length * known[0] - len(steps)], value=padding)
    padded = padded.view(length, known[0], *steps.shape[1:])
    lengths = torch.tensor([sum(count > at for count in known) for at in range(known[0])])
    return padded.transpose(0, 1) if batch_first else padded, lengths


def _dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return torch.native_dropout(input, p, True)[0] if train and 0 < p < 1 else torch.dropout(input, p, train)


def _softmax(input: Tensor, dim: int = -1, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    """From FP16, though not from BF16, CUDA widens as it goes."""
    dim = options.get("axis", dim)
    if input.dtype == torch.float16 and dtype == torch.float32:
        return torch._softmax(input, dim, True)
    return input.softmax(dim, dtype=dtype)


def _is_of_classes(logits: Tensor, target: Tensor, *rest: Any, **options: Any) -> bool:
    """Whether a cross entropy is the usual one, whose targets are not probabilities."""
    return len(rest) == 4 and not (target.is_floating_point() or options)


def _cross_entropy(logits: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int, smoothing: float) -> Any:
    """Taken apart as PyTorch does it, since autocast widens only its second half."""
    classes = int(logits.dim() > 1)
    logs = logits.log_softmax(classes, dtype=logits.dtype)
    loss = _native.nll_loss_nd(logs, target, weight, reduction, ignored)
    if not smoothing:
        return loss
    spread = logs.sum(classes)
    return (1 - smoothing) * loss - smoothing * (spread if loss.dim() else spread.sum())


def _to(tensor: Tensor, *targets: Any, **options: Any) -> Any:
    if targets and isinstance(targets[0], str | int | torch.device):
        targets = (DEVICE, *targets[1:])
    return tensor.to(*targets, **options)
