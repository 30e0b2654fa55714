"""The rest of a training step: the backward pass and the optimizer."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.kernels.pytorch.memory.allocations import Allocation, tensors_in
from gpuwhy.readers.kernels.pytorch.rows import Launch, Rows, size_bytes

# The host's work between kernels, from traces of five training steps beside an H100.
_HOST_CALLS_A_TENSOR = 0.25  # a multi-tensor operator checks each one
_HOST_CALLS_A_WEIGHT = 2  # the optimizer gathers its gradient and state in Python
_HOST_CALLS_A_STEP = 300  # to hand the backward pass to autograd's thread, and to take over again


class Optimizer(NamedTuple):
    """Sizes are in copies of the weights."""

    passes: dict[str, int]  # its multi-tensor operators, with what each reads and writes
    state: int
    temporaries: int = 0


# PyTorch's default on CUDA is `foreach`. SGD is with momentum.
_ADAM = {"mean": 3, "decay_variance": 2, "variance": 3, "sqrt": 2, "unbias": 2, "add_eps": 2, "update": 4}
OPTIMIZERS = {
    "adamw": Optimizer({"decay_weights": 2, **_ADAM}, state=2, temporaries=1),
    "adam": Optimizer(_ADAM, state=2, temporaries=1),
    "sgd": Optimizer({"decay_momentum": 2, "momentum": 3, "update": 3}, state=1),
    "fused_adamw": Optimizer({"update": 7}, state=2),
    "fused_adam": Optimizer({"update": 7}, state=2),
    "fused_sgd": Optimizer({"update": 5}, state=1),
}


def losses_in(output: Any) -> list[Tensor]:
    """The loss if the module returns one, or else every output."""
    if is_dataclass(output) and not isinstance(output, Mapping):
        output = vars(output)
    outputs = [tensor for tensor in tensors_in(output) if tensor.requires_grad]
    if not outputs:
        raise GpuwhyError("No output of the module needs a gradient, so it cannot be trained. Leave out training=True.")
    return (tensors_in(output.get("loss")) if isinstance(output, Mapping) else []) or outputs


def backward(losses: list[Tensor], rows: Rows) -> None:
    torch.autograd.backward(losses, [(torch.empty_like if loss.dim() else torch.ones_like)(loss) for loss in losses])
    rows.delay_last(_HOST_CALLS_A_STEP)


def optimizer_step(weights: list[Tensor], optimizer: Optimizer, rows: Rows) -> None:
    allocations, gradients = rows.allocations, tensors_in([weight.grad for weight in weights])
    allocations.moment += 1
    for weight in weights:
        size, moment = size_bytes([weight]), allocations.moment
        # From the second step on, the state is there throughout.
        allocations.all.append(Allocation(optimizer.state * size, 0, part="optimizer", dtype=weight.dtype))
        allocations.all.append(Allocation(optimizer.temporaries * size, moment, part="optimizer", dtype=weight.dtype))
    weight_bytes = size_bytes(weights)
    rows.host_calls += _HOST_CALLS_A_WEIGHT * len(weights)
    for name, passes in optimizer.passes.items():
        rows.host_calls += 1 + _HOST_CALLS_A_TENSOR * len(weights)
        rows.add(Launch(name, "elementwise", gradients, weights, {"bytes": passes * weight_bytes}))
        gradients = []  # the later kernels wait for them through this one
