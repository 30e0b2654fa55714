"""CUDA's autocast, for tensors that claim to be on the CPU. The lists are those of ATen/autocast_mode.h."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from gpuwhy.readers.kernels.pytorch.memory.allocations import tensors_in
from gpuwhy.readers.kernels.pytorch.operators import names

HALF = (torch.float16, torch.bfloat16)
_LOWER = names(
    """conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution prelu
    addmm addmv addr matmul __matmul__ linalg_matmul einsum mm mv linalg_vecdot linear addbmm baddbmm bmm chain_matmul
    linalg_multi_dot lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell lstm gru rnn_tanh rnn_relu
    scaled_dot_product_attention"""
)
_FP32 = names(
    """acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow square softplus layer_norm
    native_layer_norm rms_norm group_norm frobenius_norm nuclear_norm cosine_similarity poisson_nll_loss
    cosine_embedding_loss nll_loss nll_loss2d nll_loss_nd hinge_embedding_loss kl_div l1_loss smooth_l1_loss huber_loss
    mse_loss margin_ranking_loss multilabel_margin_loss soft_margin_loss triplet_margin_loss multi_margin_loss
    binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp upsample_nearest1d upsample_nearest2d
    upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d
    upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d upsample_bicubic2d _upsample_bicubic2d_aa"""
)
_FP32_RESULT = names("prod softmax log_softmax cumprod cumsum linalg_vector_norm linalg_matrix_norm linalg_norm sum")
_WIDEST = names("addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add")
_LISTED = _LOWER | _FP32 | _FP32_RESULT | _WIDEST
_DEVICES = ("cuda", "cpu")
_ONE_RUN_AT_A_TIME = threading.RLock()


class Autocast:
    def __init__(self) -> None:
        self.met_a_disabled_decorator = False
        self._weights: dict[tuple[int, torch.dtype, bool], tuple[Tensor, Tensor]] = {}

    def cast(self, name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The arguments as the function of that name would get them."""
        if name not in _LISTED or not torch.is_autocast_enabled("cuda") or kwargs.get("out") is not None:
            return args, kwargs
        found = [tensor.dtype for tensor in tensors_in((args, kwargs))]
        if name in _FP32_RESULT:
            is_open = not any(isinstance(argument, torch.dtype) for argument in (*args, *kwargs.values()))
            return args, {**kwargs, "dtype": torch.float32} if is_open and found[0] in HALF else kwargs
        is_narrow = name in _LOWER or (name in _WIDEST and torch.float32 not in found)
        dtype = torch.get_autocast_dtype("cuda") if is_narrow else torch.float32
        args, kwargs = tree_map_only(Tensor, lambda tensor: self._to(tensor, dtype), (args, kwargs))
        return args, kwargs

    def _to(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        if tensor.dtype == dtype or tensor.dtype not in (*HALF, torch.float32):
            return tensor
        is_weight = tensor.requires_grad and tensor.is_leaf and not tensor._is_view()
        if not (is_weight and tensor.dtype == torch.float32 and torch.is_autocast_cache_enabled()):
            return tensor.to(dtype)
        if (key := (id(tensor), dtype, torch.is_grad_enabled())) not in self._weights:
            self._weights[key] = tensor, tensor.to(dtype)  # kept to the end of the block, which takes memory
        return self._weights[key][1]

    @contextmanager
    def following_blocks(self) -> Iterator[None]:
        """Within this, on this thread, a `torch.autocast` block for CUDA or the CPU holds for both, GPU or no GPU.

        Code names either: "cuda" outright, or its tensors' own device.
        """
        thread, block_type = threading.get_ident(), torch.autocast

        def make(
            block: Any, device_type: str, dtype: Any = None, enabled: bool = True, *rest: Any, **more: Any
        ) -> None:
            if threading.get_ident() != thread or device_type not in _DEVICES:
                originals["__init__"](block, device_type, dtype, enabled, *rest, **more)
                return
            dtype = dtype or torch.get_autocast_dtype("cuda")
            originals["__init__"](block, "cpu", dtype, enabled and dtype in HALF, *rest, **more)
            block.device, block.is_as_written = device_type, True

        def follow(method: Any) -> Any:
            def followed(block: Any, *args: Any) -> Any:
                result = method(block, *args)
                if threading.get_ident() == thread and block.device in _DEVICES:
                    self._follow(block)
                return result

            return followed

        def cast_inputs(value: Any, device_type: str, dtype: torch.dtype) -> Any:
            """`torch.amp.custom_fwd` casts only the tensors on the device that it names."""
            return own_cast(value, "cpu" if threading.get_ident() == thread else device_type, dtype)

        with _ONE_RUN_AT_A_TIME:
            amp = vars(torch.amp.autocast_mode)
            own_cast = amp["_cast"]
            originals: dict[str, Any] = {name: vars(block_type)[name] for name in ("__init__", "__enter__", "__exit__")}
            before = {
                device: (torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)) for device in _DEVICES
            }
            try:
                amp["_cast"] = cast_inputs
                for name, method in originals.items():
                    setattr(block_type, name, make if name == "__init__" else follow(method))
                for device in _DEVICES:
                    _set(device, False, before["cuda"][1])
                yield
            finally:
                amp["_cast"] = own_cast
                for name, method in originals.items():
                    setattr(block_type, name, method)
                for device, state in before.items():
                    _set(device, *state)

    def _follow(self, block: Any) -> None:
        enabled, dtype = torch.is_autocast_enabled(block.device), torch.get_autocast_dtype(block.device)
        for device in _DEVICES:
            _set(device, enabled, dtype)
        if not (enabled or block.prev):
            self._weights.clear()
        if block.device == "cuda" and not (block._enabled or hasattr(block, "is_as_written")):
            self.met_a_disabled_decorator |= not torch.cuda.is_available()


def _set(device: str, enabled: bool, dtype: torch.dtype) -> None:
    torch.set_autocast_enabled(device, enabled)
    torch.set_autocast_dtype(device, dtype)
