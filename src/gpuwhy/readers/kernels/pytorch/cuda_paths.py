"""Where PyTorch takes another path on CUDA than on the CPU, takes CUDA's."""

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gpuwhy.readers.kernels.flops import attention_product
from gpuwhy.readers.kernels.pytorch.fake_module import DEVICE
from gpuwhy.readers.kernels.pytorch.operators import tensors_in
from gpuwhy.readers.kernels.pytorch.rows import Launch, Rows

_ATTENTION_BLOCK = 128  # queries that a fused kernel takes at once
_HALF = (torch.float16, torch.bfloat16)
# CUDA's autocast runs these in FP32, and the CPU's does not.
_FP32_RESULT = frozenset({"softmax", "log_softmax", "sum", "cumsum", "prod", "cumprod"})
_FP32_INPUT = frozenset(
    {"layer_norm", "group_norm", "pow", "__pow__", "exp", "log", "rsqrt", "reciprocal", "softplus", "logsumexp", "norm"}
)


class _Fused(torch.autograd.Function):
    """One kernel forward and one backward, for an operator that the CPU build takes apart."""

    @staticmethod
    def forward(ctx: Any, rows: Rows, name: str, skipped_share: float | None, *inputs: Tensor) -> Tensor:
        if name == "attention":
            query, _, value = inputs[:3]
            shape = [*query.shape[:-1], value.shape[-1]]
            # Heads come out innermost, which makes the usual transpose and reshape after it free.
            output = query.new_empty([*shape[:-3], *shape[-3:-1][::-1], shape[-1]])
            output = output.transpose(-3, -2) if len(shape) > 2 else output
        else:
            output = torch.empty_like(inputs[0])
        rows.add(_fused_launch(name, inputs, [output], skipped_share, backward=False))
        ctx.rows, ctx.kernel, ctx.inputs, ctx.output = rows, name, inputs, output.detach()
        ctx.skipped_share = skipped_share
        return output

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [torch.empty_like(tensor) if tensor.requires_grad else None for tensor in ctx.inputs]
        reads = (*ctx.inputs, *upstream, ctx.output)
        ctx.rows.add(_fused_launch(ctx.kernel, reads, [*tensors_in(gradients)], ctx.skipped_share, backward=True))
        return None, None, None, *gradients


def _fused_launch(
    name: str, reads: tuple[Tensor, ...], writes: list[Tensor], skipped_share: float | None, *, backward: bool
) -> Launch:
    launch = Launch(f"{name}_backward" if backward else name, "norm", reads, writes, skipped_share=skipped_share)
    if name == "attention":
        launch.op = "attention"
        launch.product = attention_product(reads[0].shape, reads[1].shape, reads[2].shape, backward=backward)
    return launch


def _causally_skipped(queries: int, keys: int) -> float:
    """The share of the scores that a causal kernel never computes. A block on the diagonal is computed whole."""
    starts = range(0, queries, _ATTENTION_BLOCK)
    computed = sum(min(_ATTENTION_BLOCK, queries - start) * min(start + _ATTENTION_BLOCK, keys) for start in starts)
    return 1 - computed / max(queries * keys, 1)


class CudaHabits(TorchFunctionMode):
    def __init__(self, rows: Rows) -> None:
        super().__init__()
        self._rows = rows
        self._replacements: dict[Any, Callable[..., Any]] = {
            functional.scaled_dot_product_attention: self._attention,
            functional.multi_head_attention_forward: self._multi_head_attention(),
            functional.dropout: _dropout,
            functional.rms_norm: self._rms_norm,
            torch.rms_norm: self._rms_norm,
            Tensor.cuda: lambda tensor, *_, **__: tensor,
            Tensor.to: _to,
        }
        for recurrent in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
            self._replacements[recurrent] = partial(self._step_by_step, recurrent)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        kwargs = kwargs or {}
        if "device" in kwargs:
            kwargs = {**kwargs, "device": DEVICE}
        if torch.is_autocast_enabled("cpu") and args and isinstance(args[0], Tensor) and args[0].dtype in _HALF:
            name = getattr(func, "__name__", None)
            if name in _FP32_INPUT:
                args = (args[0].float(), *args[1:])
            elif name in _FP32_RESULT and not any(isinstance(a, torch.dtype) for a in (*args, *kwargs.values())):
                kwargs = {**kwargs, "dtype": torch.float32}
        return self._replacements.get(func, func)(*args, **kwargs)

    def _attention(
        self, query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *rest: Any, **options: Any
    ) -> Any:
        inputs = [query, key, value]
        if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
            raise RuntimeError(f"query, key and value do not fit together: {[tuple(t.shape) for t in inputs]}")
        if torch.is_autocast_enabled("cpu"):
            inputs = [tensor.to(torch.get_autocast_dtype("cpu")) for tensor in inputs]
        is_causal = rest[1] if len(rest) > 1 else options.get("is_causal")  # it follows dropout_p
        skipped_share = _causally_skipped(query.shape[-2], key.shape[-2]) if is_causal else None
        return _Fused.apply(self._rows, "attention", skipped_share, *inputs, *tensors_in(attn_mask))  # type: ignore[no-untyped-call]

    def _rms_norm(self, input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
        return _Fused.apply(self._rows, "rms_norm", None, input, *tensors_in(weight))  # type: ignore[no-untyped-call]

    def _step_by_step(self, recurrent: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The CPU's fused layer would hide the matmuls."""
        self._rows.has_recurrent_layers = True
        was_enabled = torch._C._get_mkldnn_enabled()
        torch._C._set_mkldnn_enabled(False)
        try:
            return recurrent(*args, **kwargs)
        finally:
            torch._C._set_mkldnn_enabled(was_enabled)

    def _multi_head_attention(self) -> Callable[..., Any]:
        """A mode does not see the calls inside a function that it handles, so this copy has them replaced."""
        original: Any = functional.multi_head_attention_forward
        names = {**original.__globals__, "scaled_dot_product_attention": self._attention, "dropout": _dropout}
        return FunctionType(original.__code__, names, original.__name__, original.__defaults__, original.__closure__)


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if training and 0 < p < 1 and not inplace:
        return torch.native_dropout(input, p, True)[0]
    return functional.dropout(input, p, training, inplace)


def _to(tensor: Tensor, *targets: Any, **options: Any) -> Any:
    if targets and isinstance(targets[0], str | int | torch.device):
        targets = (DEVICE, *targets[1:])
    return tensor.to(*targets, **options)
