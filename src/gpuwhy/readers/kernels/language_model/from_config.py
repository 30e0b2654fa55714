"""From the keys of a config.json to a Decoder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.kernels.language_model.decoder import Decoder, Experts, Layer
from gpuwhy.readers.kernels.language_model.families import ALIASES, BIAS_KEYS, FAMILIES, SIZE_KEYS, Family
from gpuwhy.readers.kernels.language_model.refusals import quantization_of, why_not_a_known_decoder

_LARGEST_SIZE = 100_000_000
_MOST_LAYERS = 1000
_LAYER_TYPES = ("full_attention", "sliding_attention")
_FLAT_MULTIMODAL = ("qwen2_vl", "qwen2_5_vl")  # their older configs have the language model's keys at the top
_WIDE_BY_DEFAULT = ("gpt2", "gpt_bigcode", "gptj", "bloom", "falcon")  # their MLP is four times the width


@dataclass(frozen=True)
class _Keys:
    """A config's values by Llama's names for them."""

    given: Mapping[str, Any]
    defaults: Mapping[str, Any]
    where: str

    def get(self, key: str) -> Any:
        values = [self.given[name] for name in (key, *ALIASES.get(key, ())) if name in self.given]
        return next((value for value in values if value is not None), None) if values else self.defaults.get(key)

    def flag(self, key: str) -> bool:
        if not isinstance(value := self.get(key), bool | None):
            raise self.refusal(f"{key} is {_shown(value)}, but must be true or false. Correct it.")
        return bool(value)

    def size(self, key: str, default: int | None = None, *, least: int = 1, most: int = _LARGEST_SIZE) -> int:
        if (value := self.get(key)) is None and default is not None:
            return default
        if value is None:
            raise self.refusal(f"it has no {key}. Give the whole config.json that comes with the model.")
        if type(value) is not int or not least <= value <= most:
            raise self.refusal(f"{key} is {_shown(value)}, but must be a whole number from {least} to {most:,}.")
        return value

    def refusal(self, cause: str) -> GpuwhyError:
        return GpuwhyError(f"{self.where}: {cause}")


def text_part(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The language model's keys: the config itself, unless the model also sees or hears."""
    nested = next((config[key] for key in ("text_config", "llm_config") if isinstance(config.get(key), dict)), None)
    if nested is None and config.get("model_type") in _FLAT_MULTIMODAL:
        return {**config, "model_type": f"{config['model_type']}_text"}
    return config if nested is None else nested


def decoder_of(config: Mapping[str, Any], where: str) -> Decoder:
    text = text_part(config)
    if cause := why_not_a_known_decoder(config, text):
        raise GpuwhyError(f"{where}: {cause}")
    if (quantization := quantization_of(config, text)) not in (None, "fp8"):
        raise GpuwhyError(
            f"{where}: its weights are quantized with {quantization}, and gpuwhy predicts only 16-bit and FP8 ones. "
            "To see the model in those, give its config without the quantization's entry, and --dtype bf16 or fp8."
        )
    model_type = text["model_type"]
    family = FAMILIES[model_type]
    defaults = dict(family.defaults)
    if text is not config:  # transformers writes only those keys of a nested config that differ from its class's
        defaults |= dict(zip(SIZE_KEYS, family.sizes or (), strict=False))
        defaults |= {key: config[key] for key in ("tie_word_embeddings",) if key in config}
    keys = _Keys(text, defaults, where)
    width, heads = keys.size("hidden_size"), keys.size("num_attention_heads")
    family = _as_configured(family, keys)
    experts = _experts(keys) if family.has_experts else None
    if not experts and keys.get("num_experts"):
        raise keys.refusal(f"it has experts, which a {model_type} model has not. Check its model_type.")
    count = keys.size("num_hidden_layers", most=_MOST_LAYERS)
    layers = tuple(map(Layer, _windows(keys, family, count), _routed(keys, count) if experts else [False] * count))
    is_all_experts = all(layer.has_experts for layer in layers)
    return Decoder(
        model_type=model_type,
        family=family,
        layers=layers,
        width=width,
        heads=heads,
        kv_heads=_kv_heads(keys, heads),
        head_size=keys.size("head_dim", width // heads or None),
        hidden=keys.size("intermediate_size", 4 * width if model_type in _WIDE_BY_DEFAULT or is_all_experts else None),
        activation=str(keys.get("hidden_act") or "silu"),
        experts=experts,
        vocab=keys.size("vocab_size"),
        embedding_width=keys.size("word_embed_proj_dim", width),
        tied=keys.flag("tie_word_embeddings"),
        longest_context=keys.size("max_position_embeddings", 0) or None,
        rotary_share=_rotary_share(keys),
        is_fp8=quantization == "fp8",
    )


def _as_configured(family: Family, keys: _Keys) -> Family:
    biased = family.biased
    for key, matrices in (*BIAS_KEYS.items(), ("attention_bias", family.attention_bias)):
        if keys.get(key) is not None:
            biased = biased | matrices if keys.flag(key) else biased - matrices
    family = replace(family, biased=biased)
    if keys.flag("use_qk_norm") or keys.flag("qk_layernorm"):
        family = replace(family, qk_norm=family.qk_norm or "head")
    if keys.flag("parallel_attn"):  # Falcon
        family = replace(family, norms=keys.size("num_ln_in_parallel_attn", 1 + keys.flag("new_decoder_architecture")))
    return replace(family, positions="alibi") if keys.flag("alibi") else family


def _kv_heads(keys: _Keys, heads: int) -> int:
    is_multi_query = keys.defaults.get("multi_query") and keys.flag("multi_query")
    if is_multi_query and not keys.flag("new_decoder_architecture"):
        return 1
    if heads % (kv_heads := keys.size("num_key_value_heads", heads)):
        raise keys.refusal(
            f"its {heads} heads cannot share {kv_heads} num_key_value_heads evenly. Correct one of them."
        )
    return kv_heads


def _rotary_share(keys: _Keys) -> float:
    share = keys.get("partial_rotary_factor")
    if isinstance(rope := keys.get("rope_parameters"), dict):
        share = rope.get("partial_rotary_factor", share)
    return float(share) if isinstance(share, int | float) and 0 < share < 1 else 1.0


def _experts(keys: _Keys) -> Experts:
    count = keys.size("num_experts")
    hidden = keys.size("moe_intermediate_size", 0) or keys.size("intermediate_size")
    shared_hidden = keys.size("shared_expert_intermediate_size", 0, least=0)
    return Experts(
        count=count,
        chosen=keys.size("num_experts_per_tok", most=count),
        hidden=hidden,
        shared_hidden=shared_hidden or hidden * keys.size("n_shared_experts", 0, least=0),
    )


def _routed(keys: _Keys, count: int) -> list[bool]:
    first, step = keys.size("first_k_dense_replace", 0, least=0), keys.size("decoder_sparse_step", 1)
    if not isinstance(dense := keys.get("mlp_only_layers") or [], list):
        raise keys.refusal(f"mlp_only_layers is {_shown(dense)}, but must be a list of layers. Correct it.")
    return [at >= first and (at + 1) % step == 0 and at not in dense for at in range(count)]


def _windows(keys: _Keys, family: Family, count: int) -> list[int | None]:
    """Like transformers, this passes over a `sliding_window` that the family has no use for."""
    listed = keys.get("layer_types")
    if listed is not None and not (isinstance(listed, list) and len(listed) == count):
        raise keys.refusal(f"layer_types must list each of its {count} layers. Correct it.")
    if unknown := [kind for kind in listed or () if kind not in _LAYER_TYPES]:
        raise keys.refusal(
            f"it has layers of type {_shown(unknown[0])}, and gpuwhy lays out only {' and '.join(_LAYER_TYPES)}. "
            "Predict it as a PyTorch module (`model.py:function`) or from a profiler trace instead."
        )
    if listed:
        sliding = [kind == "sliding_attention" for kind in listed]
    elif family.windowed is None or ("use_sliding_window" in keys.defaults and not keys.flag("use_sliding_window")):
        sliding = [False] * count
    elif isinstance(family.windowed, int):
        pattern = keys.get("sliding_window_pattern")  # a number, or letters as in "LLLG"
        every = len(pattern) if isinstance(pattern, str) else keys.size("sliding_window_pattern", family.windowed)
        sliding = [(at + 1) % max(every, 1) != 0 for at in range(count)]
    else:
        edge = keys.size("max_window_layers", 0, least=0)
        rules = {"all": range(count), "upper": range(edge, count), "lower_even": range(0, edge, 2)}
        sliding = [at in rules[family.windowed] for at in range(count)]
    window = keys.size("sliding_window", 0, least=0) if any(sliding) else 0
    return [window if slides and window else None for slides in sliding]


def _shown(value: object) -> str:
    return repr(value)[:60]
