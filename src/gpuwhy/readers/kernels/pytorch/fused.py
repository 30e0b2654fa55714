"""Operators that are one kernel on CUDA, and that the CPU's build takes apart or cannot run without values."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpuwhy.readers.kernels.flops import attention_product, causally_skipped
from gpuwhy.readers.kernels.pytorch.autocast import HALF
from gpuwhy.readers.kernels.pytorch.memory.allocations import tensors_in
from gpuwhy.readers.kernels.pytorch.rows import Launch, Rows

_LARGEST_FLASH_HEAD = 256


def attention(
    rows: Rows,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    """`scaled_dot_product_attention`."""
    inputs = [query, key, value]
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise RuntimeError(f"query, key and value do not fit together: {[tuple(t.shape) for t in inputs]}")
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = _additive(attn_mask, query)
    if (kernel := _fused_kernel(inputs, attn_mask)) is None:
        return _unfused(inputs, attn_mask, dropout_p, is_causal, options.get("enable_gqa", False))
    if kernel == "efficient" and attn_mask is not None and any(step % 8 for step in attn_mask.stride()[:-1]):
        length = attn_mask.shape[-1]
        attn_mask = functional.pad(attn_mask, (0, 8 - length % 8))[..., :length]
    masks = [mask.expand(*query.shape[:-1], key.shape[-2]) for mask in tensors_in(attn_mask)]
    columns = {
        "skipped_share": causally_skipped(query.shape[-2], key.shape[-2]) if is_causal else None,
        "layout": "masked" if masks or dropout_p else None,
    }
    return _Attention.apply(rows, columns, *inputs, *masks)  # type: ignore[no-untyped-call]


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    return torch.where(mask, like.new_empty(()), like.new_empty(()))


def _unfused(inputs: list[Tensor], mask: Tensor | None, dropout_p: float, is_causal: bool, shares_keys: bool) -> Tensor:
    """PyTorch's fallback, which works in FP32. On the CPU its dropout would be three kernels and keep an FP32 mask."""
    dtype = inputs[0].dtype
    query, key, value = (tensor.float() if dtype in HALF else tensor for tensor in inputs)
    scaled = query * 0.5  # the scale's root goes on each factor, and its value does not matter
    if is_causal:
        mask = _additive(query.new_ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril(), query)
    if shares_keys and query.shape[-3] != key.shape[-3]:
        key, value = (tensor.repeat_interleave(query.shape[-3] // tensor.shape[-3], -3) for tensor in (key, value))
    scores = scaled @ (key.mT * 0.5)
    if mask is not None:
        scores += mask
    scores = torch.ops.aten._safe_softmax(scores, -1)
    if dropout_p:
        scores = torch.native_dropout(scores, dropout_p, True)[0]
    _, output = scores.to(dtype), (scores @ value).to(dtype)  # it narrows the scores too, though nothing reads them
    return output


def _fused_kernel(inputs: Sequence[Tensor], mask: Tensor | None) -> str | None:
    """The first that takes these, in an H100's order. If none does, the scores are written out."""
    query, key, value = inputs
    if any(tensor.dim() != 4 or len(tensor) != len(query) for tensor in inputs):
        return None
    if any(tensor.stride(-1) != 1 and tensor.shape[-1] > 1 for tensor in (*inputs, *tensors_in(mask))):
        return None
    is_aligned = all(tensor.shape[-1] * tensor.element_size() % 16 == 0 for tensor in inputs)
    is_small_half = query.dtype in HALF and query.shape[-1] <= _LARGEST_FLASH_HEAD
    switches: Any = torch.backends.cuda
    learns_mask = mask is not None and mask.requires_grad
    is_plain = mask is None and query.shape[-1] == value.shape[-1]
    has_own_keys = query.shape[1] == key.shape[1]
    takes = {
        "cudnn": switches.cudnn_sdp_enabled() and is_small_half and is_aligned and not learns_mask,
        "flash": switches.flash_sdp_enabled() and is_small_half and is_plain,
        "efficient": switches.mem_efficient_sdp_enabled() and is_aligned and has_own_keys and query.itemsize <= 4,
    }
    return next((kernel for kernel, is_taken in takes.items() if is_taken), None)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Rows, masking: dict[str, Any], *inputs: Tensor) -> Tensor:
        query, key, value = inputs[:3]
        with rows.as_one_call():
            # The result lies as the queries do, or with heads inside positions. Either makes the usual reshape free.
            is_as_queries = query.dtype in HALF and len(inputs) == 3 and query.stride(1) > query.stride(2)
            batch, heads, length, _ = query.shape
            if is_as_queries:
                output = query.new_empty(batch, heads, length, value.shape[-1])
            else:
                output = query.new_empty(batch, length, heads, value.shape[-1]).transpose(1, 2)
            row_sums = query.new_empty(query.shape[:-1] if any(ctx.needs_input_grad) else 0, dtype=torch.float32)
        ctx.rows, ctx.masking = rows, masking
        columns = attention_product(query.shape, key.shape, value.shape)._asdict() | masking
        rows.add(Launch("attention", "attention", inputs, [output], columns))
        ctx.save_for_backward(*inputs, output, row_sums)
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, output, _ = ctx.saved_tensors
        query, key, value = inputs[:3]
        with ctx.rows.as_one_call():
            gradients = [torch.empty_like(tensor) for tensor in inputs[:3]]
            gradients += [mask.new_empty(mask.shape) for mask in inputs[3:] if ctx.needs_input_grad[-1]]
        columns = attention_product(query.shape, key.shape, value.shape, backward=True)._asdict()
        columns |= ctx.masking | {"gradient": "input"}
        summed_bytes = 4 * query.numel()  # the queries' gradient is added up in FP32
        reads = [*inputs, upstream, output]
        ctx.rows.add(Launch("attention_backward", "attention", reads, gradients, columns, summed_bytes))
        return None, None, *gradients, *[None] * (len(inputs) - len(gradients))


def rms_norm(rows: Rows, input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: Any = None) -> Any:
    if weight is not None and weight.dtype != input.dtype:
        return functional.rms_norm(input, normalized_shape, weight, eps)  # PyTorch fuses only like types
    length = prod(normalized_shape)
    return _RmsNorm.apply(rows, length, input.contiguous(), *tensors_in(weight))  # type: ignore[no-untyped-call]


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Rows, length: int, *inputs: Tensor) -> Tensor:
        output = torch.empty_like(inputs[0])
        ctx.rows, ctx.sums = rows, {"m": output.numel() // max(length, 1), "n": length}
        rows.add(Launch("rms_norm", "norm", inputs, [output], ctx.sums))
        ctx.save_for_backward(*inputs)
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        with ctx.rows.as_one_call():
            gradients = [*map(torch.empty_like, inputs)]
        columns = ctx.sums | {"gradient": "input"}
        ctx.rows.add(Launch("rms_norm_backward", "norm", [upstream, *inputs], gradients, columns))
        return None, None, *gradients


def ctc_loss(rows: Rows, log_probs: Tensor, targets: Tensor, *rest: Any) -> Any:
    """The targets are taken to be equally long. Its time goes by the steps of its recursion, which no row describes."""
    rows.unknown_operators["aten::ctc_loss"] += 1
    losses = _CtcLoss.apply(rows, log_probs, targets)  # type: ignore[no-untyped-call]
    is_reduced = len(rest) < 4 or rest[3]  # after both lengths and the blank
    return losses.sum() if is_reduced else losses


class _CtcLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Rows, log_probs: Tensor, targets: Tensor) -> Tensor:
        batch = log_probs.shape[1:-1]
        with rows.as_one_call():
            paths = log_probs.new_empty(*batch, len(log_probs), 2 * targets.numel() // batch.numel() + 1)
            losses = log_probs.new_empty(batch)
        rows.add(Launch("ctc_loss", "other", [log_probs, targets], [paths, losses]))
        ctx.rows = rows
        ctx.save_for_backward(log_probs, paths)
        return losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        log_probs, paths = ctx.saved_tensors
        gradient = torch.empty_like(log_probs)
        reads = [upstream, log_probs, paths]
        ctx.rows.add(Launch("ctc_loss_backward", "other", reads, [gradient], workspace_bytes=paths.nbytes))
        return None, gradient, None
