"""How each kind of decoder differs from Llama, which a config.json leaves to the code for its `model_type`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Norm = Literal["rms", "layer", "layer_unbiased", "layer_plain"]
_ATTENTION = frozenset({"qkv", "out"})
_EVERYWHERE = _ATTENTION | {"mlp"}


@dataclass(frozen=True, kw_only=True)
class Family:
    norm: Norm = "rms"
    norms: int = 2  # in a layer
    qk_norm: Literal["head", "all"] | None = None  # a norm of queries and keys: for each head, or over all
    gated: bool = True  # the MLP has a third matrix, as in SwiGLU
    positions: Literal["rotary", "learned", "alibi"] = "rotary"
    biased: frozenset[str] = frozenset()  # of qkv, out, mlp and head, unless the config says otherwise
    attention_bias: frozenset[str] = _ATTENTION  # what the key of that name is about
    joined: frozenset[str] = frozenset()  # of qkv and gate_up: matrices that transformers keeps as one
    fused_attention: bool = True  # in transformers
    # Which layers have a sliding window if the config does not list them: all, or all but every so many.
    windowed: Literal["all", "upper", "lower_even"] | int | None = None
    has_experts: bool = False
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for keys that a config may leave out
    sizes: tuple[int, int, int, int, int] | None = None  # a nested config leaves out these too; see SIZE_KEYS


SIZE_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
_TIED = {"tie_word_embeddings": True}
_QKV = frozenset({"qkv"})

_LLAMA = Family(sizes=(4096, 11008, 32, 32, 32000))
_MISTRAL = Family(windowed="all", defaults={"num_key_value_heads": 8}, sizes=(4096, 14336, 32, 32, 32000))
_QWEN = {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28}
_QWEN2 = Family(biased=_QKV, attention_bias=frozenset(), windowed="upper", defaults=_QWEN)
_QWEN3 = Family(qk_norm="head", windowed="upper", defaults=_QWEN | {"head_dim": 128})
_QWEN3_MOE = Family(qk_norm="head", windowed="all", has_experts=True, defaults=_QWEN)
_GEMMA = _TIED | {"head_dim": 256, "hidden_act": "gelu_pytorch_tanh"}
_GEMMA2 = _GEMMA | {"num_key_value_heads": 4, "sliding_window": 4096}
_OLMO2 = Family(qk_norm="all")
_COHERE = Family(norm="layer_unbiased", norms=1, defaults=_TIED)
_GLM = Family(
    biased=_QKV,
    attention_bias=_QKV,
    joined=frozenset({"gate_up"}),
    defaults={"num_key_value_heads": 2, "head_dim": 128, "partial_rotary_factor": 0.5},
)
_GPT = Family(norm="layer", gated=False, biased=_EVERYWHERE, joined=_QKV, defaults=_TIED | {"hidden_act": "gelu"})
_GPT2 = replace(_GPT, positions="learned", defaults=_TIED | {"hidden_act": "gelu_new", "max_position_embeddings": 1024})

FAMILIES: dict[str, Family] = {
    "llama": _LLAMA,
    "mistral": replace(_MISTRAL, defaults={**_MISTRAL.defaults, "sliding_window": 4096}),
    "ministral": replace(_MISTRAL, defaults={**_MISTRAL.defaults, "sliding_window": 4096}),
    "ministral3": replace(_MISTRAL, defaults={**_MISTRAL.defaults, "head_dim": 128}, sizes=None),
    "mixtral": replace(_MISTRAL, has_experts=True),
    "qwen2": _QWEN2,
    "qwen2_5_vl_text": _QWEN2,
    "qwen2_vl_text": _QWEN2,
    "qwen2_moe": replace(_QWEN2, windowed="lower_even", has_experts=True),
    "qwen3": _QWEN3,
    "qwen3_vl_text": _QWEN3,
    "qwen3_moe": _QWEN3_MOE,
    "qwen3_vl_moe_text": _QWEN3_MOE,
    "gemma": Family(defaults=_GEMMA | {"num_key_value_heads": 16}, sizes=(3072, 24576, 28, 16, 256000)),
    "gemma2": Family(norms=4, windowed=2, defaults=_GEMMA2, sizes=(2304, 9216, 26, 8, 256000)),
    "gemma3_text": Family(norms=4, qk_norm="head", windowed=6, defaults=_GEMMA2, sizes=(2304, 9216, 26, 8, 262208)),
    "phi": replace(
        _GPT,
        norms=1,
        biased=_EVERYWHERE | {"head"},
        joined=frozenset(),
        defaults={"hidden_act": "gelu_new", "partial_rotary_factor": 0.5},
    ),
    "phi3": Family(joined=_QKV | {"gate_up"}, windowed="all"),
    "phimoe": replace(_MISTRAL, norm="layer", has_experts=True, sizes=None),
    "olmo": Family(norm="layer_plain"),
    "olmo2": _OLMO2,
    "olmo3": replace(_OLMO2, windowed=4, defaults={"sliding_window": 4096}),
    "olmoe": replace(_OLMO2, has_experts=True),
    "granite": Family(),
    "granitemoe": Family(has_experts=True),
    "cohere": _COHERE,
    "cohere2": replace(_COHERE, windowed=4, defaults=_TIED | {"sliding_window": 4096}),
    "glm": _GLM,
    "glm4": replace(_GLM, norms=4),
    "glm4_moe": Family(attention_bias=_QKV, has_experts=True, defaults={"partial_rotary_factor": 0.5}),
    "gpt_oss": Family(
        biased=_ATTENTION,
        fused_attention=False,
        windowed=2,
        has_experts=True,
        defaults={"head_dim": 64, "sliding_window": 128},
    ),
    "exaone4": Family(qk_norm="head", windowed=4, defaults={"sliding_window": 4096}),
    "seed_oss": Family(biased=_QKV, attention_bias=_QKV, defaults={"head_dim": 128, "num_key_value_heads": 8}),
    "smollm3": Family(defaults=_TIED | {"num_key_value_heads": 4}),
    "stablelm": Family(norm="layer", defaults={"partial_rotary_factor": 0.25}),
    "starcoder2": replace(_GPT, joined=frozenset(), windowed="all"),
    "gpt2": _GPT2,
    "gpt_bigcode": replace(_GPT2, defaults={**_GPT2.defaults, "hidden_act": "gelu_pytorch_tanh", "multi_query": True}),
    "gpt_neox": replace(_GPT, defaults={"hidden_act": "gelu", "partial_rotary_factor": 0.25}),
    "gptj": replace(
        _GPT,
        norms=1,
        biased=frozenset({"mlp", "head"}),
        joined=frozenset(),
        fused_attention=False,
        defaults={"hidden_act": "gelu_new", "partial_rotary_factor": 0.25},
    ),
    "opt": replace(_GPT2, joined=frozenset(), defaults=_TIED | {"hidden_act": "relu", "max_position_embeddings": 2048}),
    "bloom": replace(_GPT, positions="alibi", fused_attention=False, defaults=_TIED | {"hidden_act": "gelu_new"}),
    "falcon": replace(_GPT, biased=frozenset(), defaults={**_GPT.defaults, "multi_query": True, "parallel_attn": True}),
}

# Other families' names for Llama's keys.
ALIASES = {
    "hidden_size": ("n_embd", "n_embed"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "num_hidden_layers": ("n_layer",),
    "num_attention_heads": ("n_head",),
    "num_key_value_heads": ("num_kv_heads",),
    "max_position_embeddings": ("n_positions",),
    "hidden_act": ("hidden_activation", "activation_function", "activation"),
    "num_experts": ("num_local_experts", "n_routed_experts"),
    "num_experts_per_tok": ("experts_per_token",),
    "partial_rotary_factor": ("rotary_pct",),
    "sliding_window_pattern": ("_sliding_window_pattern",),
}
# The matrices that each of these keys gives a bias, or takes it from.
BIAS_KEYS = {
    **dict.fromkeys(("bias", "use_bias", "enable_bias"), _EVERYWHERE),
    **dict.fromkeys(("qkv_bias", "use_qkv_bias"), _QKV),
    "attention_out_bias": frozenset({"out"}),
    "mlp_bias": frozenset({"mlp"}),
    "lm_head_bias": frozenset({"head"}),
}
