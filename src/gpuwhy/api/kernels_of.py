"""Kernels from PyTorch modules."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from gpuwhy.model.errors import GpuwhyError, import_extra
from gpuwhy.model.kernels import Kernels
from gpuwhy.readers.kernels.user_file import as_arguments

if TYPE_CHECKING:
    import torch


def kernels_of(
    module: "torch.nn.Module",
    *example_inputs: Any,
    keyword_inputs: Mapping[str, Any] | None = None,
    training: bool = False,
    optimizer: Literal["adamw", "adam", "sgd"] | None = "adamw",
    autocast: "Literal['fp16', 'bf16'] | torch.dtype | None" = None,
) -> Kernels:
    """The kernels that `module(*example_inputs, **keyword_inputs)` would launch on a GPU, in eager mode.

    Only shapes and types are used, so the module and inputs may be on any device, `meta` included. The module is
    left as it was. `training` adds the backward pass and a step of `optimizer`; otherwise the module runs in eval
    mode. `autocast` defaults to that of an enclosing `torch.autocast` block.
    """
    torch = import_extra("torch", extra="torch", needed_for="Reading a PyTorch module")
    from gpuwhy.readers.kernels.pytorch.dispatch import AUTOCAST_DTYPES, Step, dispatch
    from gpuwhy.readers.kernels.pytorch.training import OPTIMIZERS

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
    return dispatch(module, Step(example_inputs, keyword_inputs or {}, training, optimizer, dtype))


def kernels_of_file(path: Path, function: str | None) -> Kernels:
    """The kernels of the model that a function in a Python file builds."""
    if function is None:  # code runs only when it is asked for by name
        raise GpuwhyError(f"{path}: name the function that builds the model, as in {path}:build")
    torch = import_extra("torch", extra="torch", needed_for=f"Reading the model in {path}")
    from gpuwhy.readers.kernels.model_file import built

    source = f"{path}:{function}"
    with built(path, function) as result:
        if isinstance(result, Kernels):
            return replace(result, source=source)
        if not (isinstance(result, tuple | list) and len(result) > 1 and isinstance(result[0], torch.nn.Module)):
            raise GpuwhyError(
                f"{source} returned a {type(result).__name__}. It must return the module and its example inputs, "
                "as in `return model, torch.randn(8, 3, 224, 224)`, or the result of gpuwhy.kernels_of."
            )
        module, *inputs = result
        positional, keyword_inputs = as_arguments(inputs)
        try:
            return replace(kernels_of(module, *positional, keyword_inputs=keyword_inputs), source=source)
        except GpuwhyError as error:
            raise GpuwhyError(f"{source}: {error}") from error
