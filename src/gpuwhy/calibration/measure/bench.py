"""What the experiments ask of a GPU, real or simulated, and what they get back."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Protocol

import msgspec

Size = Annotated[int, msgspec.Meta(ge=1, le=2**32)]
Positive = Annotated[float, msgspec.Meta(ge=1e-3, le=1e9)]
Time = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
Precision = Literal["fp32", "tf32", "fp16", "bf16"]
Operation = Literal["matmul", "relu", "add", "copy", "softmax", "norm", "spin"]

# Ways to get the same product from PyTorch, each of which makes cuBLAS pick other kernels.
IMPLEMENTATIONS = (
    "plain",
    "a_transposed",
    "b_transposed",
    "both_transposed",
    "unaligned",
    "batched",
    "split_rows",
    "split_k",
)


class Kernel(msgspec.Struct, frozen=True, omit_defaults=True):
    """A matmul of (m x k)(k x n), a pass over an m x n tensor, or one thread that spins for m cycles."""

    op: Operation
    m: Size
    n: Size
    k: Size = 1
    dtype: Precision = "fp32"
    implementation: str = "plain"

    @property
    def flops(self) -> float:
        return 2.0 * self.m * self.n * self.k if self.op == "matmul" else 0.0

    @property
    def bytes(self) -> float:
        """Read plus written."""
        if self.op == "spin":
            return 0.0
        inputs = self.k * (self.m + self.n) if self.op == "matmul" else self.m * self.n * (1 + (self.op == "add"))
        return float(inputs + self.m * self.n) * (2 if self.dtype in ("fp16", "bf16") else 4)

    @property
    def name(self) -> str:
        if self.op == "spin":
            return f"spin {self.m} cycles"
        sizes = (self.m, self.n, self.k) if self.op == "matmul" else (self.m, self.n)
        name = f"{self.op} {self.dtype} {'x'.join(map(str, sizes))}"
        return name if self.implementation == "plain" else f"{name} {self.implementation}"


class Block(NamedTuple):
    """Runs of one kernel that are timed together."""

    kernel: Kernel
    runs: int


class Card(msgspec.Struct, frozen=True, kw_only=True):
    """What the driver says of the GPU before any experiment."""

    name: str
    sms: Size
    capability: tuple[Size, Annotated[int, msgspec.Meta(ge=0)]]
    l2_mb: Positive
    free_mb: Positive
    max_clock_mhz: Positive | None = None
    power_limit_w: Positive | None = None
    default_power_limit_w: Positive | None = None
    power_is_averaged: bool = False  # over the last second
    spins: bool = False  # PyTorch has a kernel that spins for a number of cycles, whose time gives the true clock
    uuid: str | None = None
    driver: str | None = None
    torch: str | None = None
    simulated: bool = False

    @property
    def precisions(self) -> tuple[Precision, ...]:
        """Those that it has units for."""
        if self.capability >= (8, 0):
            return "fp32", "tf32", "fp16", "bf16"
        return ("fp32", "fp16") if self.capability >= (7, 0) else ("fp32",)


class Observation(msgspec.Struct, frozen=True, kw_only=True):
    """Blocks run back to back. Times count from the start of the first."""

    ended_ms: list[Time]  # when the GPU finished each block
    queued_ms: list[Time]  # when the host had launched all of it
    polled_ms: list[Time]
    clock_mhz: list[Positive]  # at each poll
    power_w: list[Positive | None]  # likewise; read less often
    clock_events: int | None = None  # every reason bit that was seen
    temp_c: float | None = None  # at the end
    true_clock_mhz: Positive | None = None  # of a spin beside the blocks, from the end of the first


class Bench(Protocol):
    @property
    def card(self) -> Card: ...

    def run(self, blocks: Sequence[Block], poll_ms: float, beside_cycles: int = 0) -> Observation:
        """Run the blocks with no gap between them, reading the clock about every `poll_ms`.

        Once the first has ended, another stream spins for `beside_cycles`.
        """
