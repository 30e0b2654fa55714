"""What `generate` of transformers 5 runs: an operator at a time from Python, on a cache that is copied to grow it.

A row's `host_calls` are the operators and modules that the model's code has called since the row before.
"""

from gpuwhy.readers.kernels.language_model.decoder import Experts, Layer
from gpuwhy.readers.kernels.language_model.rows import FULL, HALF, Pass, Row, Rows

_TINY_BYTES = 64  # a few positions or flags
_POSITION_KERNELS, _ROTARY_TABLE_KERNELS, _MASK_KERNELS = 2, 9, 10
_ROUTING_KERNELS = 19  # top-k, sorting the tokens by expert, and undoing that
_BOOKKEEPING_KERNELS = 20  # `generate` extends the tokens and the mask, and asks whether to stop
_SPELLED_OUT_GELUS = ("gelu_new", "gelu_fast")
_SPELLED_OUT_GELU_PASSES = (2, 2, 2, 3, 2, 2, 2, 3)


def before_layers(work: Pass) -> Rows:
    yield from _calling(3, work.embedding())
    is_rotary = work.decoder.family.positions == "rotary"
    has_mask = any(_is_masked(work, kind) for kind in set(work.decoder.layers))
    yield from _tiny(
        work, "positions", _POSITION_KERNELS + is_rotary * _ROTARY_TABLE_KERNELS + has_mask * _MASK_KERNELS
    )


def layer(work: Pass, kind: Layer) -> Rows:
    decoder, family = work.decoder, work.decoder.family
    widths = (decoder.query_width, decoder.kv_width, decoder.kv_width)
    residual = work.stream("residual", 3 * HALF * work.tokens * decoder.width, host_calls=1)
    for _ in range(family.norms - 1):
        yield from _norm(work, "norm", work.tokens, decoder.width)
    for width in [sum(widths)] if "qkv" in family.joined else widths:
        yield from _calling(4, work.linear("qkv", decoder.width, width))
    for width in widths[:2] if family.qk_norm else ():
        length = decoder.head_size if family.qk_norm == "head" else width
        yield from _norm(work, "qk_norm", work.tokens * width // length, length)
    for width in widths[:2] if family.positions == "rotary" else ():
        yield from _rotary(work, HALF * work.tokens * width)
    cache_bytes = HALF * work.sequences * work.keys_read(kind) * decoder.kv_width
    yield from [work.stream("cache", 2 * cache_bytes, "copy", layout="strided", host_calls=1)] * 2
    yield from _attention(work, kind)
    yield from _calling(4, work.linear("attention_out", decoder.query_width, decoder.width))
    yield residual
    yield from _norm(work, "norm", work.tokens, decoder.width)
    experts = decoder.experts_of(kind)
    yield from _experts(work, experts) if experts else _mlp(work, "mlp", decoder.hidden)
    yield residual


def after_layers(work: Pass) -> Rows:
    sequences, vocab = work.sequences, work.decoder.vocab
    yield from _norm(work, "norm", work.tokens, work.decoder.width)
    yield from _calling(3, work.head())
    yield work.stream("sampling", (HALF + FULL) * sequences * vocab, "copy", host_calls=2)
    yield work.stream("sampling", FULL * sequences * vocab, "reduce", dtype="fp32", m=sequences, n=vocab, host_calls=1)
    yield from _tiny(work, "sampling", _BOOKKEEPING_KERNELS)


def cached_tokens(work: Pass, kind: Layer) -> int:
    """A window is kept as a slice of the whole prompt's keys, until the next token's are joined to it."""
    return work.keys_read(kind)


def activation_bytes(work: Pass, kind: Layer) -> int:
    """At their most: in the MLP, in attention, or in the logits."""
    decoder, experts = work.decoder, work.decoder.experts_of(kind)
    mlp = decoder.hidden * (4 if decoder.activation in _SPELLED_OUT_GELUS else 2 + decoder.family.gated)
    if experts:
        mlp = experts.chosen * (4 * experts.hidden + 2 * decoder.width)
    keys = work.sequences * work.keys_read(kind)
    attention = HALF * (4 * work.tokens * decoder.query_width + keys * decoder.kv_width)
    attention += 2 * HALF * keys * decoder.query_width * _repeats_keys(work, kind)
    if not decoder.family.fused_attention:
        attention += (HALF + 2 * FULL) * keys * work.queries * decoder.heads
    in_a_layer = HALF * work.tokens * 4 * decoder.width + max(HALF * work.tokens * mlp, attention)
    return max(in_a_layer, (HALF + 2 * FULL) * work.sequences * decoder.vocab)


def _calling(calls: int, rows: Rows) -> Rows:
    return (row | {"host_calls": calls} for row in rows)


def _tiny(work: Pass, name: str, count: int) -> list[Row]:
    return [work.stream(name, _TINY_BYTES, host_calls=2)] * count


def _norm(work: Pass, name: str, count: int, length: int) -> Rows:
    """An RMS norm is spelled out, in FP32."""
    if work.decoder.family.norm != "rms":
        yield work.norm(name, count, length) | {"host_calls": 3}
        return
    size = count * length
    full: Row = {"dtype": "fp32", "host_calls": 1}
    yield work.stream(name, (HALF + FULL) * size, "copy", host_calls=3)
    yield work.stream(name, 2 * FULL * size, **full)
    yield work.stream(name, FULL * (size + count), "reduce", m=count, n=length, **full)
    yield from [work.stream(name, 2 * FULL * count, **full)] * 2
    yield work.stream(name, FULL * (2 * size + count), layout="strided", **full)
    yield work.stream(name, (HALF + FULL) * size, "copy", host_calls=1)
    yield work.stream(name, HALF * (2 * size + length), layout="strided", host_calls=1)


def _rotary(work: Pass, size_bytes: int) -> Rows:
    """x * cos + cat(-x2, x1) * sin, on the part of each head that turns."""
    share = work.decoder.rotary_share
    steps = (("elementwise", 2, 2), ("elementwise", 1, 3), ("copy", 2, 1), ("elementwise", 2, 1), ("elementwise", 3, 1))
    for op, passes, calls in steps:
        yield work.stream("rotary", passes * share * size_bytes, op, layout="strided", host_calls=calls)
    if share < 1:
        yield work.stream("rotary", 2 * size_bytes, "copy", layout="strided", host_calls=3)


def _is_masked(work: Pass, kind: Layer) -> bool:
    """Plain causal attention needs no mask."""
    return not work.decoder.family.fused_attention or work.context >= (kind.window or work.context + 1)


def _repeats_keys(work: Pass, kind: Layer) -> bool:
    """The kernels that take a mask do not take grouped heads."""
    return _is_masked(work, kind) and work.decoder.heads != work.decoder.kv_heads


def _attention(work: Pass, kind: Layer) -> Rows:
    decoder, keys = work.decoder, work.keys_read(kind)
    if _repeats_keys(work, kind):
        size_bytes = HALF * work.sequences * keys * (decoder.kv_width + decoder.query_width)
        yield from [work.stream("repeat_kv", size_bytes, "copy", layout="strided", host_calls=3)] * 2
    if decoder.family.fused_attention:
        is_masked = _is_masked(work, kind)
        kv_width = decoder.query_width if is_masked else decoder.kv_width
        yield work.attention(kind, kv_width=kv_width, skips=not is_masked) | {
            "host_calls": 1,
            "layout": "masked" if is_masked else None,
        }
        return
    heads, queries = work.sequences * decoder.heads, work.queries
    scores = heads * queries * keys
    yield work.matmul("attention", queries, keys, decoder.head_size, heads, host_calls=3)
    yield work.stream("attention", 2 * HALF * scores, host_calls=1)
    yield work.stream("attention", 2 * HALF * scores, layout="strided", host_calls=1)
    yield work.stream("attention", (HALF + FULL) * scores, "softmax", m=heads * queries, n=keys, host_calls=1)
    yield work.stream("attention", (HALF + FULL) * scores, "copy", host_calls=1)
    yield work.matmul("attention", queries, decoder.head_size, keys, heads, layout="nn", host_calls=3)


def _mlp(work: Pass, name: str, hidden: int, experts: Experts | None = None) -> Rows:
    decoder, family = work.decoder, work.decoder.family
    size_bytes = HALF * work.tokens * (experts.chosen if experts else 1) * hidden
    is_joined = experts or not family.gated or "gate_up" in family.joined
    for outputs in [decoder.up_width(hidden)] if is_joined else [hidden, hidden]:
        yield from _calling(3, work.linear(f"{name}_up", decoder.width, outputs, experts))
    spelled_out = decoder.activation in _SPELLED_OUT_GELUS
    for passes in (*(_SPELLED_OUT_GELU_PASSES if spelled_out else [2]), *[3] * family.gated):
        yield work.stream("activation", passes * size_bytes, host_calls=1)
    yield from _calling(2, work.linear(f"{name}_down", hidden, decoder.width, experts))


def _experts(work: Pass, experts: Experts) -> Rows:
    decoder, rows = work.decoder, work.tokens * experts.chosen
    size_bytes = HALF * rows * decoder.width
    yield work.matmul("router", work.tokens, experts.count, decoder.width, host_calls=5)
    yield from _tiny(work, "routing", _ROUTING_KERNELS)
    yield work.stream("routing", 2 * size_bytes, "copy", host_calls=1)
    yield from _mlp(work, "experts", experts.hidden, experts)
    # It masks the rows of experts on other GPUs, though there are none, then weights, unsorts and sums the rows.
    yield work.stream("routing", 4 * HALF * rows * decoder.up_width(experts.hidden), layout="strided", host_calls=1)
    for passes in (2, 4, 3, 4):
        yield work.stream("routing", passes * size_bytes, layout="strided", host_calls=2)
    yield work.stream("experts_sum", 2 * size_bytes * (1 + 1 / experts.chosen), host_calls=3)
    if experts.shared_hidden:
        yield from _mlp(work, "shared_expert", experts.shared_hidden)
        yield work.stream("experts_sum", 3 * HALF * work.tokens * decoder.width, host_calls=1)
