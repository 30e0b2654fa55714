"""The rest of a training step: the backward pass and the optimizer."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import torch

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.kernels.pytorch.operators import tensors_in
from gpuwhy.readers.kernels.pytorch.rows import Launch, Rows, size_bytes

# The multi-tensor kernels of each optimizer's default CUDA path, with the tensors that each reads and writes for
# every parameter. SGD is with momentum.
_ADAM = (("mean", 3), ("decay_variance", 2), ("variance", 3), ("sqrt", 2), ("unbias", 2), ("add_eps", 2), ("update", 4))
OPTIMIZERS = {
    "sgd": (("decay_momentum", 2), ("momentum", 3), ("update", 3)),
    "adam": _ADAM,
    "adamw": (("decay_weights", 2), *_ADAM),
}


def backward(output: Any) -> None:
    """From the loss if the module returns one, or else from every output."""
    if is_dataclass(output) and not isinstance(output, Mapping):
        output = vars(output)
    outputs = [tensor for tensor in tensors_in(output) if tensor.requires_grad]
    if not outputs:
        raise GpuwhyError("No output of the module needs a gradient, so it cannot be trained. Leave out training=True.")
    named_loss = [*tensors_in(output.get("loss"))] if isinstance(output, Mapping) else []
    roots = named_loss or outputs
    torch.autograd.backward(roots, [torch.empty_like(root) for root in roots])


def optimizer_step(module: torch.nn.Module, optimizer: str, rows: Rows) -> None:
    weights = [parameter for parameter in module.parameters() if parameter.grad is not None]
    gradients = [*tensors_in([weight.grad for weight in weights])]
    weight_bytes = size_bytes(weights)
    for name, passes in OPTIMIZERS[optimizer]:
        rows.add(Launch(name, "elementwise", gradients, weights, moved_bytes=passes * weight_bytes))
        gradients = []  # the later kernels wait for them through this one
