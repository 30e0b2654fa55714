"""What an engine such as vLLM, SGLang or TensorRT-LLM runs: fused kernels on a paged cache, replayed from a graph."""

from gpuwhy.readers.kernels.language_model.decoder import Experts, Layer
from gpuwhy.readers.kernels.language_model.rows import FULL, HALF, Pass, Rows

MOST_TOKENS_IN_A_PASS = 8192  # prompts are read in chunks, which bounds their activations
# The GPU's wait between passes, while the host schedules and collects tokens. Fitted to the vLLM of 2024 on an
# H100 it is twice this, and an engine that schedules during the pass has none. The error range spans both.
_WAIT_MS, _WAIT_PER_SEQUENCE_MS = 0.85, 0.035


def before_layers(work: Pass) -> Rows:
    return _in_a_graph(work.embedding())


def layer(work: Pass, kind: Layer) -> Rows:
    return _in_a_graph(_layer(work, kind))


def after_layers(work: Pass) -> Rows:
    yield from _in_a_graph(_next_token(work))
    yield {"name": "scheduler", "op": "idle", "latency_ms": _WAIT_MS + _WAIT_PER_SEQUENCE_MS * work.sequences}


def cached_tokens(work: Pass, kind: Layer) -> int:
    return kind.keys_seen(work.context)


def activation_bytes(work: Pass, kind: Layer) -> int:
    """At their most: in the MLP, in attention, or in the logits."""
    decoder, experts = work.decoder, work.decoder.experts_of(kind)
    mlp = decoder.up_width(decoder.hidden) + decoder.hidden
    if experts:
        mlp = experts.chosen * (decoder.up_width(experts.hidden) + experts.hidden + decoder.width)
    widest = 3 * decoder.width + max(mlp, decoder.qkv_width + decoder.query_width)
    return max(HALF * work.tokens * widest, (HALF + FULL) * work.sequences * decoder.vocab)


def _in_a_graph(rows: Rows) -> Rows:
    return (row | {"host_calls": 0} for row in rows)


def _layer(work: Pass, kind: Layer) -> Rows:
    decoder, family, tokens = work.decoder, work.decoder.family, work.tokens
    for _ in range(family.norms - 1):
        yield work.norm("norm", tokens, decoder.width, passes=4)  # it also adds the residual
    yield from work.linear("qkv", decoder.width, decoder.qkv_width)
    for width in (decoder.query_width, decoder.kv_width) if family.qk_norm else ():
        length = decoder.head_size if family.qk_norm == "head" else width
        yield work.norm("qk_norm", tokens * width // length, length)
    if family.positions == "rotary":
        yield work.stream("rotary", 2 * HALF * tokens * (decoder.query_width + decoder.kv_width) * decoder.rotary_share)
    yield work.stream("cache", 4 * HALF * tokens * decoder.kv_width, "copy")
    yield work.attention(kind, kv_width=decoder.kv_width)
    yield from work.linear("attention_out", decoder.query_width, decoder.width)
    yield work.norm("norm", tokens, decoder.width, passes=4)
    experts = decoder.experts_of(kind)
    yield from _experts(work, experts) if experts else _mlp(work, "mlp", decoder.hidden)


def _mlp(work: Pass, name: str, hidden: int, experts: Experts | None = None) -> Rows:
    decoder, rows = work.decoder, work.tokens * (experts.chosen if experts else 1)
    yield from work.linear(f"{name}_up", decoder.width, decoder.up_width(hidden), experts)
    yield work.stream("activation", HALF * rows * (decoder.up_width(hidden) + hidden))
    yield from work.linear(f"{name}_down", hidden, decoder.width, experts)


def _experts(work: Pass, experts: Experts) -> Rows:
    tokens, width = work.tokens, work.decoder.width
    yield work.matmul("router", tokens, experts.count, width)
    yield work.stream("routing", 2 * FULL * tokens * experts.count, "softmax", m=tokens, n=experts.count)
    yield work.stream("routing", 2 * FULL * tokens * experts.chosen, "other")  # sorts the tokens by expert
    yield from _mlp(work, "experts", experts.hidden, experts)
    yield work.stream("experts_sum", HALF * tokens * width * (experts.chosen + 1))
    if experts.shared_hidden:
        yield from _mlp(work, "shared_expert", experts.shared_hidden)
        yield work.stream("experts_sum", 3 * HALF * tokens * width)


def _next_token(work: Pass) -> Rows:
    sequences, vocab = work.sequences, work.decoder.vocab
    yield work.norm("norm", work.tokens, work.decoder.width, passes=4)
    yield from work.head()
    yield work.stream("sampling", (HALF + FULL) * sequences * vocab, "copy")
    yield work.stream("sampling", FULL * sequences * vocab, "reduce", dtype="fp32", m=sequences, n=vocab)
