"""Each experiment's kernel as a PyTorch call on operands of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gpuwhy.calibration.measure.bench import Kernel

Launch = Callable[[], Any]

_DTYPES = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_PARTS = 8  # of a matmul that is batched or split


def launcher(torch: Any, kernel: Kernel, device: Any) -> Launch:
    """A function that runs the kernel once and returns its result."""
    if kernel.op == "spin":
        return partial(torch.cuda._sleep, kernel.m)
    generator = torch.Generator(device).manual_seed(0)

    def random(rows: int, columns: int) -> Any:
        # Zeros would flip no bits, draw far less power, and keep a higher clock.
        return torch.randn(
            rows, columns, dtype=getattr(torch, _DTYPES[kernel.dtype]), device=device, generator=generator
        )

    if kernel.op == "matmul":
        return _matmul(torch, kernel.implementation, random(kernel.m, kernel.k), random(kernel.k, kernel.n))
    x = random(kernel.m, kernel.n)
    if kernel.op == "softmax":
        return lambda: torch.softmax(x, dim=-1)
    if kernel.op == "norm":
        return lambda: torch.nn.functional.layer_norm(x, (kernel.n,))
    out = torch.empty_like(x)
    if kernel.op == "add":
        y = random(kernel.m, kernel.n)
        return lambda: torch.add(x, y, out=out)
    # clamp_min is the kernel that torch.relu runs, which itself takes no `out`.
    return (lambda: torch.clamp_min(x, 0, out=out)) if kernel.op == "relu" else (lambda: out.copy_(x))


def _matmul(torch: Any, implementation: str, a: Any, b: Any) -> Launch:
    out = a.new_empty(a.shape[0], b.shape[1])
    if implementation in ("a_transposed", "both_transposed"):
        a = a.T.contiguous().T
    if implementation in ("b_transposed", "both_transposed"):
        b = b.T.contiguous().T
    if implementation == "unaligned":  # an odd row length rules out vector loads
        a, b = (torch.nn.functional.pad(operand, (0, 1))[:, :-1] for operand in (a, b))

    calls = [partial(torch.mm, a, b, out=out)]
    if implementation == "batched":
        lefts, rights, outs = a.unflatten(0, (_PARTS, -1)), b.expand(_PARTS, -1, -1), out.unflatten(0, (_PARTS, -1))
        calls = [partial(torch.bmm, lefts, rights, out=outs)]
    if implementation == "split_rows":
        pieces = zip(a.chunk(_PARTS), out.chunk(_PARTS), strict=True)
        calls = [partial(torch.mm, rows, b, out=part) for rows, part in pieces]
    if implementation == "split_k":
        pieces = zip(a.chunk(_PARTS, dim=1), b.chunk(_PARTS), strict=True)
        calls = [partial(out.addmm_, left, right, beta=min(i, 1)) for i, (left, right) in enumerate(pieces)]

    def launch() -> Any:
        for call in calls:
            call()
        return out

    return launch
