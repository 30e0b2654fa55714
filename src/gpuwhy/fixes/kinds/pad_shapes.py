"""The fast tensor-core kernels load 16 bytes at once, so they need each row of an operand to start on a multiple."""

import polars as pl

from gpuwhy.fixes.job import DTYPE, OP, USUAL_DOUBT, Job
from gpuwhy.fixes.kinds import Edit, Kind
from gpuwhy.fixes.shape_costs import NAMED_UNALIGNED

_PADDED_TO = 64
_LEAST_SIZE = 64  # padding a smaller one changes the model too much
_AT_ONCE = DTYPE.replace_strict({"fp16": 8, "bf16": 8, "tf32": 4, "fp8": 16, "int8": 16}, default=1)


def apply(job: Job, _: float | None) -> Edit | str:
    layout = pl.col("layout")
    is_odd = {size: (pl.col(size) % _AT_ONCE != 0) & (pl.col(size) >= _LEAST_SIZE) for size in "mnk"}
    is_odd["m"] &= layout.str.starts_with("t").fill_null(NAMED_UNALIGNED)
    is_odd["k"] &= layout.fill_null("") != "tn"
    rows = job.where(OP == "matmul", pl.col("has_shape"), pl.any_horizontal(is_odd.values()))
    if not rows.any():
        return "the sizes of all tensor-core matmuls are aligned"
    padded = {size: pl.when(odd).then(_padded(pl.col(size))).otherwise(size) for size, odd in is_odd.items()}
    after = job.reshaped(rows, kept=0, doubt=USUAL_DOUBT, flops=pl.lit(None), **padded).no_slower_than(job)

    saved = job.work.with_columns(saved_ns=job.duration_ns - after.duration_ns).filter(rows, ~pl.col("is_guess"))
    sizes = pl.concat(saved.filter(odd).select("saved_ns", size=size) for size, odd in is_odd.items())
    worst = sizes.group_by("size").sum().sort("saved_ns", "size").select("size", to=_padded(pl.col("size"))).rows()
    if not worst:
        return Edit(after, f"Pad the vocabulary, or whichever size of a matmul is odd, to a multiple of {_PADDED_TO}")
    size, to = worst[-1]
    return Edit(
        after,
        f"Pad the size {size} to {to}, so that its matmuls get the fast kernels",
        f"nn.Linear(..., {to})  # or vocab_size={to}",
        "Ignore or mask the added outputs.",
    )


def _padded(size: pl.Expr) -> pl.Expr:
    step = pl.when(size >= 16 * _PADDED_TO).then(_PADDED_TO).otherwise(16)
    return (size + step - 1) // step * step


FIX = Kind(apply, order=60, is_local=True)
