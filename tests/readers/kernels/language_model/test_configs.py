"""Which configs are understood, and what is said of the others."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.readers.kernels.language_model.from_config import decoder_of
from tests.readers.kernels.language_model.configs import GPT2, LLAMA, MIXTRAL, SMALL, words
from tests.simulator.tables import LAYER

FLOAT8 = {"config_groups": {"group_0": {"weights": {"type": "float", "num_bits": 8}}}}
INT4 = {"config_groups": {"group_0": {"weights": {"type": "int", "num_bits": 4}}}}


def test_published_parameter_counts(predicted):
    assert predicted(LLAMA).language_model.parameters == 8_030_261_248
    assert predicted(GPT2).language_model.parameters == 124_439_808
    mixtral = predicted(MIXTRAL | LLAMA | {"model_type": "mixtral", "vocab_size": 32000}).language_model
    assert (round(mixtral.parameters / 1e9, 1), round(mixtral.active_parameters / 1e9, 1)) == (46.7, 12.9)


def test_a_nested_config_takes_what_it_leaves_out_from_its_family(predicted):
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34, "sliding_window": 1024}
    gemma = predicted({"model_type": "gemma3", "text_config": text | {"model_type": "gemma3_text"}})
    assert gemma.language_model.parameters == 3_880_263_168
    assert "text_only" in [note.code for note in gemma.notes]


@pytest.mark.parametrize(
    ("quantization", "dtype"),
    [({"quant_method": "fp8"}, "fp8"), ({"quant_method": "compressed-tensors", **FLOAT8}, "fp8"), (None, "bf16")],
)
def test_the_config_sets_the_precision(predicted, quantization, dtype):
    assert predicted(SMALL | {"quantization_config": quantization}).request.dtype == dtype


def test_a_name_that_says_more_than_its_config_is_noted(tmp_path):
    (folder := tmp_path / "Small-NVFP4").mkdir()
    (folder / "config.json").write_text(json.dumps(SMALL), encoding="utf-8-sig")
    assert "The name says NVFP4" in words(gpuwhy.predict(folder, device="L4", prompt=8, generate=2))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (LLAMA | {"model_type": "bert"}, "bert is an encoder"),
        (LLAMA | {"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification.*classifier"),
        ({"model_type": "t5", "is_encoder_decoder": True}, "t5 is an encoder-decoder"),
        ({"model_type": "mamba", "state_size": 16}, "mamba has state-space"),
        (LLAMA | {"model_type": "deepseek_v3", "kv_lora_rank": 512}, "deepseek_v3 has latent attention"),
        (LLAMA | {"model_type": "next_year"}, "next_year is no kind of decoder.*llama"),
        ({"model_type": "mllama", "text_config": LLAMA | {"cross_attention_layers": [3]}}, "cross-attention"),
        (LLAMA | {"model_type": None}, 'no "model_type"'),
        (LLAMA | {"quantization_config": {"quant_method": "awq", "bits": 4}}, "quantized with awq"),
        (LLAMA | {"quantization_config": {"quant_method": "compressed-tensors", **INT4}}, "compressed-tensors"),
        (SMALL | {"layer_types": ["full_attention", "linear_attention"] * 2}, "linear_attention"),
        (LLAMA | {"num_local_experts": 8}, "has experts"),
        ({key: value for key, value in LLAMA.items() if key != "hidden_size"}, "no hidden_size"),
        (LLAMA | {"num_hidden_layers": "32"}, "num_hidden_layers is '32'"),
        (LLAMA | {"num_hidden_layers": 10**9}, "from 1 to 1,000"),
        (LLAMA | {"num_key_value_heads": 5}, "cannot share"),
        (MIXTRAL | {"num_experts_per_tok": 9}, "from 1 to 8"),
        ([LLAMA], "no JSON object"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(predicted, config, message):
    with pytest.raises(gpuwhy.GpuwhyError, match=f"config.json: .*{message}"):
        predicted(config)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": None, "generate": None}, "--prompt 1024 --generate 256"),
        ({"generate": 0}, "--generate must be"),
        ({"batch": 1.5}, "batch must be a whole"),
        ({"dtype": "int4"}, "bf16, fp16, fp8"),
        ({"engine": "fastest"}, "serving, eager"),
        ({"device": None}, "--device"),
        ({"measured_on": "T4"}, "no timings"),
        ({"prompt": 1000, "generate": 26}, "positions for 1,024 tokens"),
    ],
)
def test_bad_requests_are_refused(predicted, options, message):
    with pytest.raises(gpuwhy.GpuwhyError, match=message):
        predicted(GPT2, **options)


@pytest.mark.parametrize("source", [LAYER, "model.py:build"])
def test_a_request_needs_a_config(source):
    with pytest.raises(gpuwhy.GpuwhyError, match="go with a language model's config"):
        gpuwhy.predict(source, device="T4", batch=8)


KEYS = [*MIXTRAL, "head_dim", "sliding_window", "layer_types", "text_config", "architectures", "quantization_config"]
KEYS += ["mlp_only_layers", "rope_parameters", "tie_word_embeddings", "attention_bias", "sliding_window_pattern"]
SCALARS = st.none() | st.booleans() | st.integers(-2, 10**30) | st.floats() | st.text(max_size=3)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS), inner), max_leaves=4
)


@given(st.sampled_from(["mixtral", "gemma3_text", "llama"]), st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2))
def test_a_damaged_config_is_read_or_refused(model_type, damage):
    config = (MIXTRAL if model_type == "mixtral" else SMALL) | {"model_type": model_type} | damage
    try:
        decoder = decoder_of(config, "config.json")
    except gpuwhy.GpuwhyError:
        return
    assert 0 < decoder.active_parameters <= decoder.parameters
