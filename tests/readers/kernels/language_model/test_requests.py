"""A request's figures follow from its weights, its cache and the GPU."""

import json
import subprocess
import sys

import jsonschema
import pytest

import gpuwhy
from gpuwhy.readers.kernels.language_model import model_request
from scripts import make_schema
from tests.readers.kernels.language_model.configs import LLAMA, MIXTRAL, SMALL, words

EXAMPLE = gpuwhy.example("llama-8b")
WEIGHT_BYTES, CACHE_BYTES_A_TOKEN = 2 * 8_030_261_248, 2 * 2 * 32 * 8 * 128


def time_ms(prediction, name):
    return prediction.kernels.filter(name=name)["time_ms"].sum()


def test_the_command_gives_figures_that_add_up(cli):
    request = ("--prompt", 1024, "--generate", 256, "--batch", 32)
    found = cli.json("predict", EXAMPLE, *request, "--device", "H100", "--price", "H100=3.6")
    definitions = json.loads(make_schema.PATH.read_text())["$defs"]
    jsonschema.validate(found, {"$defs": definitions, "$ref": "#/$defs/predict"})
    assert found["request_ms"] == pytest.approx(found["first_token_ms"] + 255 * found["token_ms"])
    assert found["error_range"]["low_ms"] < found["request_ms"] == found["latency_ms"]
    assert found["tokens_per_s"] == pytest.approx(32 * 256 / found["request_ms"] * 1e3)
    assert found["energy_per_token_j"] == pytest.approx(found["energy_j"] / (32 * 256))
    assert found["cost_per_million_tokens"] == pytest.approx(1e3 / found["tokens_per_s"])
    assert found["memory"]["weights_mib"] == WEIGHT_BYTES / 2**20
    assert found["memory"]["cache_mib"] == 32 * 1279 * CACHE_BYTES_A_TOKEN / 2**20
    read_ms = (WEIGHT_BYTES - 2 * 128256 * 4096 + 32 * 1152 * CACHE_BYTES_A_TOKEN) / 3350e6
    assert read_ms < found["token_ms"] < 2 * read_ms
    multiplied_ms = 2 * 6.98e9 * 32 * 1024 / 989e9
    assert multiplied_ms < found["first_token_ms"] < 2.2 * multiplied_ms


@pytest.mark.parametrize("batch", [1, 256])
def test_the_range_holds_an_engine_that_never_waits_and_one_that_waits_twice_as_long(predicted, batch):
    found = predicted(SMALL, generate=64, batch=batch)
    wait_ms = time_ms(found, "prompt.scheduler") + time_ms(found, "token.scheduler")
    assert wait_ms > 0.3 * found.request_ms
    assert 0 < found.error_range.low_ms < found.request_ms - wait_ms
    assert found.error_range.high_ms > found.request_ms + wait_ms
    assert "engine_wait" in {note.code for note in found.notes}
    assert "engine_wait" not in {note.code for note in predicted(LLAMA).notes}


def test_a_config_needs_neither_pytorch_nor_the_hub():
    code = (
        f"import sys, gpuwhy; gpuwhy.predict({str(EXAMPLE)!r}, device='L4', prompt=9, generate=2, engine='eager');"
        "print(*{'torch', 'transformers', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_one_token_has_no_later_ones_and_loops_repeat_the_request(predicted):
    once, thrice = (predicted(SMALL, generate=1, loops=loops) for loops in (1, 3))
    assert (once.token_ms, once.first_token_ms) == (None, pytest.approx(once.request_ms))
    assert thrice.request_ms == pytest.approx(once.request_ms, rel=0.05) == thrice.latency_ms / 3


def test_the_cache_grows_while_tokens_are_generated_up_to_any_window(predicted):
    def token_ms(config, prompt, generate):
        return predicted(config, prompt=prompt, generate=generate, batch=64).token_ms

    assert token_ms(SMALL, 1, 8001) == pytest.approx(token_ms(SMALL, 4000, 2), rel=0.03)
    assert token_ms(SMALL, 4000, 2) > 1.1 * token_ms(SMALL, 1000, 2)
    windowed = SMALL | {"model_type": "mistral", "sliding_window": 1001}
    assert token_ms(windowed, 4000, 2) == pytest.approx(token_ms(SMALL, 1000, 2), rel=0.02)
    assert predicted(windowed, prompt=4000).memory.cache_mib == predicted(SMALL, prompt=1000).memory.cache_mib


@pytest.mark.parametrize(("prompt", "batch"), [(300, 61), (20_000, 3), (300_000, 1)])
def test_chunks_of_prompts_do_all_of_the_work(prompt, batch):
    request = {"prompt": prompt, "generate": 1, "batch": batch, "dtype": None, "engine": "serving"}
    table = model_request.ModelRequest.read(EXAMPLE, request).kernels_for(["bf16"], None).kernels.table
    done = table.with_columns(done=table["flops"] * table["repeat"] * (1 - table["skipped_share"].fill_null(0)))
    assert done.filter(name="prompt.mlp_down")["done"].sum() == pytest.approx(32 * 2 * batch * prompt * 14336 * 4096)
    pairs = batch * prompt * (prompt + 1) / 2
    assert done.filter(name="prompt.attention")["done"].sum() == pytest.approx(32 * 4 * pairs * 4096)
    assert table["m"].max() == (8100 if prompt == 300 else 8192)


@pytest.mark.parametrize(("engine", "device"), [("serving", "L4"), ("eager", "H100")])
def test_folding_steps_together_hardly_changes_the_time(predicted, monkeypatch, engine, device):
    request = {"prompt": 2000, "generate": 500, "batch": 16, "engine": engine, "device": device}
    folded = predicted(LLAMA, **request)
    monkeypatch.setattr(model_request, "_MOST_ROWS", 10**9)
    whole = predicted(LLAMA, **request)
    assert len(whole.kernels) > 2 * len(folded.kernels)
    assert folded.kernel_count == whole.kernel_count
    assert folded.request_ms == pytest.approx(whole.request_ms, rel=0.02)


def test_a_batch_reads_only_the_experts_that_it_touches(predicted):
    one, four, many = (time_ms(predicted(MIXTRAL, batch=batch), "token.experts_up") for batch in (1, 4, 32))
    assert many / one == pytest.approx(8 / 2, rel=0.2)
    assert four / many == pytest.approx(1 - 0.75**4, rel=0.15)


@pytest.mark.parametrize("engine", ["serving", "eager"])
def test_the_largest_batch_is_where_it_stops_fitting(predicted, engine):
    request = {"device": "L4", "prompt": 2000, "generate": 3, "engine": engine}
    most = predicted(LLAMA, **request).largest_batch
    fitting, over = (predicted(LLAMA, batch=batch, **request) for batch in (most, most + 1))
    assert (fitting.fits, fitting.waves, over.fits, over.waves) == (True, 1, False, 2 if engine == "serving" else 1)
    assert [way.kind for way in over.would_fit] == ["smaller_batch", "lower_precision"]
    for way, dtype in zip(over.would_fit, ("bf16", "fp8"), strict=True):
        advised = predicted(LLAMA, batch=way.batch, dtype=dtype, **request)
        assert advised.fits
        assert advised.peak_memory_mib == pytest.approx(way.peak_memory_mib, rel=0.01)


def test_waves_take_as_long_as_their_batches_one_after_another(predicted):
    request = {"device": "A100", "prompt": 4000, "generate": 100}
    most = predicted(LLAMA, **request).largest_batch
    whole, full, rest = (predicted(LLAMA, batch=batch, **request) for batch in (3 * most + 5, most, 5))
    assert whole.waves == 4
    assert whole.request_ms == pytest.approx(3 * full.request_ms + rest.request_ms, rel=0.01)
    assert whole.first_token_ms == pytest.approx(full.first_token_ms, rel=0.01)
    assert "runs in 4 waves" in words(whole)


def test_each_gpu_runs_the_precision_that_it_has(predicted):
    devices = ["T4", "A100", "H100"]
    halves, eighths = (predicted(LLAMA, device=devices, prompt=2000, dtype=dtype) for dtype in (None, "fp8"))
    assert [(p.request.dtype, p.fits) for p in halves.predictions] == [("fp16", False), *[("bf16", True)] * 2]
    assert all(p.fits for p in eighths.predictions)
    (_, a100, h100), (_, a100_fp8, h100_fp8) = halves.predictions, eighths.predictions
    assert h100_fp8.first_token_ms < 0.8 * h100.first_token_ms
    assert a100_fp8.first_token_ms == pytest.approx(a100.first_token_ms, rel=0.05)
    assert a100_fp8.token_ms < 0.75 * a100.token_ms
    assert "T4 and A100: This GPU has no FP8 units" in words(eighths)
    assert "T4: To fit, use FP8 weights" in words(halves)
    for result in (halves, eighths, h100):
        assert max(map(len, str(result).splitlines())) <= 80
