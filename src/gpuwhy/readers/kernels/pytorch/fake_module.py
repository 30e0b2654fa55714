"""A copy of a module that holds fake tensors, so that running it leaves the original as it was."""

import copy
from collections.abc import Callable
from functools import partial
from types import MethodType, ModuleType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.nn.parameter import is_lazy

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.kernels.pytorch.memory.allocations import Allocations, named_tensors

# Fake CUDA tensors need a CUDA build for their backward pass, so every stand-in claims to be on the CPU.
DEVICE = torch.device("cpu")
MOST_KNOWN_ELEMENTS = 2**20  # larger tensors are never computed
_PLAIN = (bool, int, float, str, type(None))
_WHOLE_NUMBERS = (torch.bool, torch.int32, torch.int64)
_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def fake_like(
    tensor: torch.Tensor, mode: FakeTensorMode, dtype: torch.dtype | None = None, *, requires_grad: bool = False
) -> FakeTensor:
    shell = torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype or tensor.dtype, device="meta")
    return FakeTensor(mode, shell.requires_grad_(requires_grad), DEVICE)


class StandIns:
    """Copies modules, tensors and what holds them. Other objects are shared, since many cannot be copied."""

    def __init__(self, mode: FakeTensorMode, allocations: Allocations, *, narrowed: bool) -> None:
        self._mode, self._allocations, self._narrowed = mode, allocations, narrowed
        self._made: dict[int, tuple[Any, Any]] = {}  # the original is kept so that its id is not reused
        self.wrapper_types: set[str] = set()  # such as quantized or sharded weights, whose insides are not followed
        self.lacks_integers = False  # ids, masks or lengths came without their values

    def of(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return value
        if id(value) not in self._made:
            self._made[id(value)] = value, self._make(value)
        return self._made[id(value)][1]

    def _make(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, torch.nn.Module):
            return self._module(value)
        if isinstance(value, dict | list | set):
            return self._container(value)
        if isinstance(value, tuple) and type(value) is tuple:
            return tuple(map(self.of, value))
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return value._make(map(self.of, value))
        if isinstance(value, MethodType) and isinstance(value.__self__, torch.nn.Module):
            return MethodType(value.__func__, self.of(value.__self__))
        if type(value) is partial:
            return partial(self.of(value.func), *self.of(value.args), **self.of(value.keywords))
        if hasattr(value, "__dict__") and not isinstance(value, ModuleType) and _holds_tensors(value):
            return self._holder(value)
        return value

    def _holder(self, value: Any) -> Any:
        """Such as a cache of keys and values, which the run would fill with fake tensors."""
        try:
            twin = copy.copy(value)
        except (TypeError, RuntimeError, RecursionError):
            return value
        self._made[id(value)] = value, twin
        if twin is not value:
            vars(twin).update({name: self.of(item) for name, item in vars(value).items()})
        return twin

    def _container(self, value: dict[Any, Any] | list[Any] | set[Any]) -> Any:
        twin: Any = value.copy() if not value or type(value) in (dict, list) else copy.copy(value)
        self._made[id(value)] = value, twin
        if not isinstance(value, set):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if (stand_in := self.of(item)) is not item:
                    twin[key] = stand_in
        return twin

    def _module(self, module: torch.nn.Module) -> Any:
        if isinstance(module, torch.jit.ScriptModule):
            raise GpuwhyError("A TorchScript module hides its layers. Pass the module that it was made from.")
        if isinstance(module, _WRAPPERS):
            return self.of(module.module)
        if (uncompiled := module._modules.get("_orig_mod")) is not None:
            return self.of(uncompiled)
        twin = object.__new__(type(module))
        self._made[id(module)] = module, twin
        vars(twin).update({name: self.of(value) for name, value in vars(module).items()}, _compiled_call_impl=None)
        vars(twin)["_apply"] = partial(_converted, twin)
        return twin

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if is_lazy(tensor):
            raise GpuwhyError("The module has lazy layers whose shapes are not known yet. Run it once first.")
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            raise GpuwhyError("Sparse, nested and quantized tensors cannot be costed. Profile the program instead.")
        has_values = not (tensor.is_meta or isinstance(tensor, FakeTensor | torch.nn.Parameter))
        dtype = torch.bfloat16 if self._narrowed and tensor.dtype == torch.float32 else tensor.dtype
        if hasattr(tensor, "__tensor_flatten__"):
            self.wrapper_types.add(type(tensor).__name__)
        elif tensor.numel() <= MOST_KNOWN_ELEMENTS and not tensor.requires_grad:
            if has_values and (dtype in _WHOLE_NUMBERS or _is_additive_mask(tensor)):
                twin = tensor.to(DEVICE, dtype, copy=True)
                self._allocations.of(twin).values = "known"
                return twin
            self.lacks_integers |= dtype in _WHOLE_NUMBERS
        fake = fake_like(tensor, self._mode, dtype, requires_grad=tensor.requires_grad)
        if isinstance(tensor, torch.nn.Parameter):
            fake._is_param = True  # how a tensor subclass passes for a Parameter
        self._allocations.of(fake)
        return fake


def _is_additive_mask(tensor: torch.Tensor) -> bool:
    """nn.Transformer looks at one to see whether attention is simply causal."""
    return tensor.is_floating_point() and tensor.itemsize > 1 and bool(tensor.isneginf().any())


def _converted(module: torch.nn.Module, convert: Callable[[torch.Tensor], torch.Tensor]) -> torch.nn.Module:
    """For `layer.to(...)` inside `forward`. PyTorch would swap each fake tensor's contents, which it cannot do here."""
    for layer in module.modules():
        tensors: Any
        for tensors in (layer._parameters, layer._buffers):
            for name, tensor in tensors.items():
                if tensor is not None and (converted := convert(tensor)) is not tensor:
                    tensors[name] = converted.detach().requires_grad_(tensor.requires_grad)
    return module


def _holds_tensors(value: Any) -> bool:
    """A cache that is still empty will."""
    return not callable(value) and ("Cache" in type(value).__name__ or any(True for _ in named_tensors(value, depth=3)))
