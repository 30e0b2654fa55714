"""Configs written for these tests. Their sizes are those of published models."""

import json

import gpuwhy

LLAMA = json.loads(gpuwhy.example("llama-8b").read_text())
SMALL = LLAMA | {"num_hidden_layers": 4, "hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 32000}
MIXTRAL = SMALL | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024, "vocab_size": 50257}


def words(result):
    return " ".join(str(result).split())
