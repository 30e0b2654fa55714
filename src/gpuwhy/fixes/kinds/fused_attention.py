"""One kernel does the matmuls, the mask and the softmax of attention, and never writes the scores to memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from gpuwhy.fixes.job import OP, OPERATOR, PART, Job
from gpuwhy.fixes.kinds import Edit, Kind
from gpuwhy.readers.kernels.flops import ATTENTION_BACKWARD_FACTOR, causally_skipped

_REACH = 16  # kernels between a softmax and its matmuls
_MAKES_MASK = ("ones", "triu", "tril")
_CAUSAL = r"^(triu|tril|masked_fill|where)"


def apply(job: Job, _: float | None) -> Edit | str:
    blocks = list(_blocks(job))
    if not blocks:
        return "no softmax lies between two batched matmuls"
    leaders, gone = np.zeros((2, len(job.work)), dtype=bool)
    products_ns = np.zeros(len(job.work))
    is_compute, is_product = job.where(pl.col("role").is_in(["compute", "fill", "copy"])), job.where(OP == "matmul")
    for leader, first, last in blocks:
        leaders[leader], gone[first : last + 1] = True, is_compute[first : last + 1]
        products_ns[leader] = job.duration_ns[first : last + 1] @ is_product[first : last + 1]
    inside = job.work.filter(gone)["operator"]
    is_causal = bool(inside.str.contains(_CAUSAL).any())
    is_masked = bool(inside.str.contains("dropout").any() or (not is_causal and inside.str.contains("^add").any()))

    shaped = leaders & job.where(~pl.col("is_guess"))
    m, n, k, heads = map(pl.col, ("m", "n", "k", "batch"))
    lengths = job.work.filter(shaped, m == n, is_causal)["m"].unique()
    skipped = {length: causally_skipped(length, length) for length in lengths}
    backward = PART == "backward"
    after = job.without((gone | job.calls_of(leaders)) & ~leaders).reshaped(
        shaped,
        kept=0,
        doubt=0.4,
        op=pl.lit("attention"),
        flops=4.0 * heads * m * n * k * pl.when(backward).then(ATTENTION_BACKWARD_FACTOR).otherwise(1.0),
        bytes=pl.lit(None),
        skipped_share=pl.when(m == n).then(m.replace_strict(skipped, default=None, return_dtype=pl.Float64)),
        layout=pl.lit("masked" if is_masked else None, pl.String),
        gradient=pl.when(backward).then(pl.lit("input")),
    )
    # With no shapes, the fused kernel is taken to last as long as the matmuls did.
    guessed = leaders & ~shaped
    after = after.with_times(np.where(guessed, products_ns, after.duration_ns)).in_doubt(guessed, 0.5)
    options = ", is_causal=True" if is_causal else ", attn_mask=mask" if is_masked else ""
    return Edit(
        after.with_columns(guessed, op=pl.lit("attention")),
        "Use fused attention" + (", if the mask is causal as it seems" if is_causal else ""),
        f'F.scaled_dot_product_attention(q, k, v{options})  # or attn_implementation="sdpa"',
        "Results differ by rounding, and the attention weights are not returned.",
    )


def _blocks(job: Job) -> Iterator[tuple[int, int, int]]:
    """For each attention: the matmul that has the shape of the scores, and its first and last row."""
    rows = job.work.with_row_index("row").filter(job.where(pl.col("has_shape")))
    rows = rows.with_row_index("place")
    products = rows.filter(OP == "matmul").select("row", "place", "batch", "m", "n", "k", "is_guess", "operator")
    places, found = products["place"].to_numpy(), products.to_dicts()
    softmaxes = rows.filter(OP == "softmax", ~OPERATOR.str.contains("log_softmax"))
    for place, part in softmaxes.select("place", "part").iter_rows():
        at = int(np.searchsorted(places, place))
        if not 0 < at < len(found) or max(place - places[at - 1], places[at] - place) > _REACH:
            continue
        before, after = found[at - 1], found[at]
        if part != "backward":
            if _is_batched(before) and _is_batched(after) and _uses_scores(after, before):
                yield before["row"], _first_preparation(job, before["row"]), after["row"]
        # The gradients of the values and the weights come before it, and those of the queries and keys after.
        elif len(around := found[max(at - 2, 0) : at + 2]) == 4 and all(map(_is_batched, around)):
            scores = [one for one in around[:2] if any(_uses_scores(later, one) for later in around[2:])]
            if scores:
                yield scores[-1]["row"], around[0]["row"], around[-1]["row"]


def _first_preparation(job: Job, row: int) -> int:
    """A batched matmul first copies its strided factors, which a fused kernel reads in place. It needs no mask made."""
    ops, operators, last = job.work["op"], job.work["operator"], row
    while row > max(last - 2, 0) and ops[row - 1] == "copy":
        row -= 1
    while row > 0 and operators[row - 1] in _MAKES_MASK:
        row -= 1
    return row


def _is_batched(product: dict[str, Any]) -> bool:
    return "bmm" in product["operator"] or (product["batch"] or 1) > 1


def _uses_scores(later: dict[str, Any], scores: dict[str, Any]) -> bool:
    if later["is_guess"] or scores["is_guess"]:
        return True
    return all(later[own] == scores[other] for own, other in (("batch", "batch"), ("m", "m"), ("k", "n")))


FIX = Kind(apply, order=20, is_local=True)
