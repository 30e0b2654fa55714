"""From a module and what the user asks of it to Kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import Kernels
from gpuwhy.readers.kernels.pytorch.dispatch import AUTOCAST_DTYPES, Step, dispatch
from gpuwhy.readers.kernels.pytorch.training import OPTIMIZERS


def kernels_of_module(
    module: object,
    inputs: Sequence[Any],
    keyword_inputs: Mapping[str, Any] | None = None,
    training: bool = False,
    optimizer: str | None = None,
    autocast: str | torch.dtype | None = None,
) -> Kernels:
    """`gpuwhy.kernels_of` describes the arguments."""
    if not isinstance(module, torch.nn.Module):
        raise GpuwhyError(f"kernels_of takes a torch.nn.Module and its inputs, not a {type(module).__name__}.")
    if optimizer is not None and optimizer not in OPTIMIZERS:
        raise GpuwhyError(f"Unknown optimizer {optimizer!r}. Choose from {', '.join(OPTIMIZERS)} and None.")
    if autocast is None:
        enclosing = [device for device in ("cuda", "cpu") if torch.is_autocast_enabled(device)]
        autocast = torch.get_autocast_dtype(enclosing[0]) if enclosing else None
    dtype = next((dtype for name, dtype in AUTOCAST_DTYPES.items() if autocast in (name, dtype)), None)
    if autocast and dtype is None:
        raise GpuwhyError(f"Cannot autocast to {autocast!r}. Choose 'fp16' or 'bf16'.")
    return dispatch(module, Step(tuple(inputs), keyword_inputs or {}, training, optimizer, dtype))
