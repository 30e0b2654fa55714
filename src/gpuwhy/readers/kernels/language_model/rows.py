"""One pass of a decoder over some tokens, and the kinds of row that both engines make of it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpuwhy.readers.kernels.language_model.decoder import Decoder, Experts, Layer

Row = dict[str, Any]
Rows = Iterator[Row]
HALF, FULL = 2, 4  # bytes of a 16-bit and of an FP32 number


@dataclass(frozen=True)
class Precision:
    half: str  # of activations and the cache: bf16 or fp16
    weight_bytes: int  # of the layers' large matrices
    multiplies_fp8: bool


@dataclass(frozen=True)
class Pass:
    """Each sequence gives `queries` new tokens, after which it has `context`."""

    decoder: Decoder
    precision: Precision
    sequences: int
    queries: int
    context: int

    @property
    def tokens(self) -> int:
        return self.sequences * self.queries

    def stream(self, name: str, size_bytes: float, op: str = "elementwise", **columns: Any) -> Row:
        return {"name": name, "op": op, "dtype": self.precision.half, "bytes": size_bytes, **columns}

    def norm(self, name: str, count: int, length: int, passes: int = 2) -> Row:
        return self.stream(name, HALF * (passes * count + 1) * length, "norm", m=count, n=length)

    def matmul(self, name: str, m: int, n: int, k: int, batch: int = 1, **columns: Any) -> Row:
        """Of 16-bit factors."""
        sizes = {"batch": batch, "m": m, "n": n, "k": k, "flops": 2 * batch * m * n * k}
        return self.stream(name, HALF * batch * (m * k + k * n + m * n), "matmul", **sizes, **columns)

    def linear(self, name: str, inputs: int, outputs: int, experts: Experts | None = None) -> Rows:
        """A layer's matrix. Experts' are one grouped matmul, which reads only those that some token chose."""
        precision = self.precision
        rows = self.tokens * (experts.chosen if experts else 1)
        groups = experts.touched(self.tokens) if experts else 1
        if precision.multiplies_fp8:
            yield self.stream("quantize", (HALF + 1) * rows * inputs)
        activation_bytes = rows * (inputs * (1 if precision.multiplies_fp8 else HALF) + outputs * HALF)
        yield self.matmul(name, math.ceil(rows / groups), outputs, inputs, groups) | {
            "dtype": "fp8" if precision.multiplies_fp8 else precision.half,
            "flops": 2 * rows * inputs * outputs,
            "bytes": activation_bytes + groups * inputs * outputs * precision.weight_bytes,
        }

    def head(self) -> Rows:
        """Only each sequence's last token needs its logits."""
        decoder = self.decoder
        if decoder.embedding_width != decoder.width:
            yield self.matmul("project_out", self.tokens, decoder.embedding_width, decoder.width)
        yield self.matmul("lm_head", self.sequences, decoder.vocab, decoder.embedding_width)

    def embedding(self) -> Rows:
        decoder, size_bytes = self.decoder, HALF * self.tokens * self.decoder.width
        yield self.stream("embedding", 2 * HALF * self.tokens * decoder.embedding_width, "copy")
        if decoder.embedding_width != decoder.width:
            yield self.matmul("project_in", self.tokens, decoder.width, decoder.embedding_width)
        if decoder.family.positions == "learned":
            yield self.stream("embedding", 2 * size_bytes / self.sequences, "copy")
            yield self.stream("embedding", 2 * size_bytes, layout="strided")

    def keys_read(self, layer: Layer) -> int:
        return min(self.context, layer.keys_seen(self.context) + self.queries - 1)

    def attention(self, layer: Layer, *, kv_width: int, skips: bool = True) -> Row:
        """Fused. It `skips` the keys that lie after a query or before its window."""
        decoder, keys = self.decoder, self.keys_read(layer)
        pairs = _pairs_up_to(self.context, layer) - _pairs_up_to(self.context - self.queries, layer)
        return self.stream(
            "attention",
            2 * HALF * self.sequences * (self.queries * decoder.query_width + keys * kv_width),
            "attention",
            batch=self.sequences * decoder.heads,
            m=self.queries,
            n=keys,
            k=decoder.head_size,
            flops=4 * self.tokens * keys * decoder.query_width,
            skipped_share=1 - pairs / (self.queries * keys) if skips else 0.0,
        )


def _pairs_up_to(context: int, layer: Layer) -> int:
    """Of a query and a key that it sees, among a sequence's first tokens."""
    growing = layer.keys_seen(context)
    return growing * (growing + 1) // 2 + (context - growing) * growing
