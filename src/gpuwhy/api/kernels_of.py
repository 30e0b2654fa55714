"""Kernels from PyTorch modules."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from gpuwhy.argument_types import checks_types
from gpuwhy.model.errors import import_extra
from gpuwhy.model.kernels import Kernels

if TYPE_CHECKING:
    import torch


@checks_types
def kernels_of(
    module: "torch.nn.Module",
    *example_inputs: Any,
    keyword_inputs: Mapping[str, Any] | None = None,
    training: bool = False,
    optimizer: Literal["adamw", "adam", "sgd", "fused_adamw", "fused_adam", "fused_sgd"] | None = "adamw",
    autocast: "Literal['fp16', 'bf16'] | torch.dtype | None" = None,
) -> Kernels:
    """The kernels that `module(*example_inputs, **keyword_inputs)` would launch on a GPU, in eager mode.

    Only shapes and types are needed, so the module and inputs may be on any device, `meta` included. The module is
    left as it was. `training` adds the backward pass and a step of `optimizer`; otherwise the module runs in eval
    mode. `autocast` defaults to that of an enclosing `torch.autocast` block. The result has the peak `memory` too.
    """
    import_extra("torch", extra="torch", needed_for="Reading a PyTorch module")
    from gpuwhy.readers.kernels.pytorch.from_module import kernels_of_module

    return kernels_of_module(module, example_inputs, keyword_inputs, training, optimizer, autocast)
