"""The shape of a decoder-only transformer."""

from dataclasses import dataclass
from functools import cached_property

from gpuwhy.readers.kernels.language_model.families import Family

_NORM_VECTORS = {"rms": 1, "layer": 2, "layer_unbiased": 1, "layer_plain": 0}


@dataclass(frozen=True)
class Layer:
    window: int | None  # the most keys that a query sees
    has_experts: bool

    def keys_seen(self, context: int) -> int:
        return min(context, self.window or context)


@dataclass(frozen=True, kw_only=True)
class Experts:
    count: int
    chosen: int  # by each token
    hidden: int
    shared_hidden: int  # of an MLP that every token also passes; 0 without one

    def touched(self, tokens: int) -> int:
        """How many a batch is expected to use, if tokens choose evenly and independently."""
        return round(self.count * (1 - (1 - self.chosen / self.count) ** tokens))


@dataclass(frozen=True, eq=False, kw_only=True)
class Decoder:
    model_type: str
    family: Family  # with what the config changes of it
    layers: tuple[Layer, ...]
    width: int
    heads: int
    kv_heads: int
    head_size: int
    hidden: int
    activation: str
    experts: Experts | None
    vocab: int
    embedding_width: int  # OPT-350M's is narrower than its layers
    tied: bool
    longest_context: int | None
    rotary_share: float  # of each head
    is_fp8: bool

    @property
    def query_width(self) -> int:
        return self.heads * self.head_size

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_size

    @property
    def qkv_width(self) -> int:
        return self.query_width + 2 * self.kv_width

    def up_width(self, hidden: int) -> int:
        return hidden * (2 if self.family.gated else 1)

    def experts_of(self, layer: Layer) -> Experts | None:
        return self.experts if layer.has_experts else None

    @cached_property
    def layer_weights(self) -> int:
        """Those of the layers' large matrices, which are what FP8 stores in one byte."""
        attention = self.width * (self.qkv_width + self.query_width)
        return sum(attention + self._mlp_weights(self._all_hidden(layer)) for layer in self.layers)

    @cached_property
    def parameters(self) -> int:
        family, norm = self.family, _NORM_VECTORS[self.family.norm]
        embeddings = self.vocab * self.embedding_width * (1 if self.tied else 2)
        embeddings += 2 * self.width * self.embedding_width * (self.embedding_width != self.width)
        embeddings += (self.longest_context or 0) * self.width * (family.positions == "learned")
        qk_norms = {None: 0, "head": 2 * self.head_size, "all": self.query_width + self.kv_width}[family.qk_norm]
        vectors = norm * (family.norms * self.width + qk_norms)
        vectors += self.qkv_width * ("qkv" in family.biased) + self.width * ("out" in family.biased)
        vectors += (self.up_width(self.hidden) + self.width) * ("mlp" in family.biased)
        routers = sum(self.width * experts.count for experts in map(self.experts_of, self.layers) if experts)
        last = norm * self.width + self.vocab * ("head" in family.biased)
        return embeddings + self.layer_weights + len(self.layers) * vectors + routers + last

    @property
    def active_parameters(self) -> int:
        routed = filter(None, map(self.experts_of, self.layers))
        return self.parameters - sum(self._mlp_weights((e.count - e.chosen) * e.hidden) for e in routed)

    def _all_hidden(self, layer: Layer) -> int:
        experts = self.experts_of(layer)
        return experts.count * experts.hidden + experts.shared_hidden if experts else self.hidden

    def _mlp_weights(self, hidden: int) -> int:
        return self.width * (self.up_width(hidden) + hidden)
