"""Says what a config describes, where that is not a decoder that can be predicted."""

import re
from collections.abc import Mapping
from typing import Any

from gpuwhy.readers.kernels.language_model.families import FAMILIES

_BY_CODE = "Predict it as a PyTorch module (`model.py:function`) or from a profiler trace instead."
_KEYS_OF = {
    "latent attention": r"kv_lora_rank",
    "state-space or linear-attention layers": r"(mamba|ssm|time_step|linear_key)_.*|d_state|state_size",
    "cross-attention": r"add_cross_attention|cross_attention_layers",
}
_NOT_GENERATING = r"For(MaskedLM|\w+Classification|QuestionAnswering|MultipleChoice|PreTraining)$"
_ENCODERS = r"bert|electra|mpnet|^vit|clip|siglip|dino|wav2vec"
_FP8_METHODS = ("fp8", "fbgemm_fp8")


def why_not_a_known_decoder(outer: Mapping[str, Any], text: Mapping[str, Any]) -> str | None:
    """`text` is the part of the config that is about the language model, which may be all of it."""
    model_type, names = text.get("model_type"), outer.get("architectures")
    names = [name for name in names if isinstance(name, str)] if isinstance(names, list) else []
    types = dict.fromkeys(str(config["model_type"])[:60] for config in (outer, text) if config.get("model_type"))
    called = " with ".join(types) + (f" ({names[0][:60]})" if names else "") if types else "".join(names[:1])[:60]
    if outer.get("is_encoder_decoder") or text.get("is_encoder_decoder") or "num_decoder_layers" in text:
        return f"{called or 'it'} is an encoder-decoder, and only decoders are predicted from a config. {_BY_CODE}"
    is_encoder = re.search(_ENCODERS, str(model_type)) or text.get("use_bidirectional_attention") is True
    if is_encoder or any(re.search(_NOT_GENERATING, name) for name in names):
        return f"{called} is an encoder or a classifier, which generates no tokens. {_BY_CODE}"
    for what, pattern in _KEYS_OF.items():
        if key := next((key for key, value in text.items() if value and re.fullmatch(pattern, key)), None):
            return f"{called or 'it'} has {what} ({key[:60]}), which gpuwhy cannot lay out from a config. {_BY_CODE}"
    if not isinstance(model_type, str):
        return 'it has no "model_type" to say what its keys mean. Give the config.json that comes with the model.'
    if model_type not in FAMILIES:
        known = ", ".join(sorted(FAMILIES))
        return f"{called} is no kind of decoder that gpuwhy knows. {_BY_CODE} The known model types are {known}."
    return None


def quantization_of(outer: Mapping[str, Any], text: Mapping[str, Any]) -> str | None:
    """None for 16-bit weights, "fp8", or else the name of the method."""
    keys = ("quantization_config", "compression_config", "quantization")
    found = next((config[key] for config in (outer, text) for key in keys if config.get(key)), None)
    if not isinstance(found, dict):
        return found and str(found)[:60]
    groups = found.get("config_groups")
    groups = groups.values() if isinstance(groups, dict) else ()
    weights = [group.get("weights") if isinstance(group, dict) else None for group in groups]
    has_fp8_weights = [isinstance(w, dict) and (w.get("type"), w.get("num_bits")) == ("float", 8) for w in weights]
    method = found.get("quant_method") or "an unnamed method"
    if method in _FP8_METHODS or (all(has_fp8_weights) if weights else found.get("quant_algo") == "FP8"):
        return "fp8"
    return str(method)[:60]
