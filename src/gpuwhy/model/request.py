"""A request to a language model, and its kernels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import Kernels

ENGINES = ("serving", "eager")
REQUEST_DTYPES = ("bf16", "fp16", "fp8")
_MOST = {"prompt": 10_000_000, "generate": 10_000_000, "batch": 1_000_000}


@dataclass(frozen=True, kw_only=True)
class Request:
    """`batch` sequences that arrive together, each with `prompt` tokens in and `generate` tokens out."""

    prompt: int
    generate: int
    batch: int
    dtype: str | None  # None leaves it to the config and the GPU
    engine: str

    def __post_init__(self) -> None:
        for name, most in _MOST.items():
            if not 1 <= (value := getattr(self, name)) <= most:
                raise GpuwhyError(f"--{name} must be a whole number from 1 to {most:,}, not {value!r}.")
        for name, known in (("dtype", REQUEST_DTYPES), ("engine", ENGINES)):
            if (value := getattr(self, name)) not in known and (name, value) != ("dtype", None):
                raise GpuwhyError(f"Unknown {name} {value!r} for a language model. Use one of: {', '.join(known)}.")

    @property
    def context(self) -> int:
        """The tokens in a sequence's cache at the end. The last one that is generated is never read."""
        return self.prompt + self.generate - 1


@dataclass(frozen=True)
class LanguageModel:
    model_type: str
    parameters: int
    active_parameters: int  # without the experts that a token does not use


@dataclass(frozen=True, eq=False, kw_only=True)
class RequestKernels:
    """A request as one GPU would run it."""

    kernels: Kernels
    request: Request
    model: LanguageModel
    largest_batch: int | None  # None where the GPU's memory is not known
    waves: int  # parts of the batch that run one after another
    first_token_rows: int  # the rows up to the first wave's first token
    later_token_rows: NDArray[np.bool_]  # those that make any later token
