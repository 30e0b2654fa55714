"""What people type at first, and what they are told."""

import shutil
from pathlib import Path

import pytest

import gpuwhy

LAYER, LLAMA = gpuwhy.example("transformer-layer"), gpuwhy.example("llama-8b")
TRACE, FIXED = gpuwhy.example("gpt2-trace"), gpuwhy.example("gpt2-fixed-trace")
REQUEST = ("--prompt", 64, "--generate", 8)


def test_devices_and_prices_may_be_repeated_or_listed(cli):
    listed = cli.json("predict", LAYER, "--device", "T4,L4", "--price", "T4=0.5,L4=0.7")
    assert listed == cli.json("predict", LAYER, "--device", "T4", "--device", "L4", "--price=T4=0.5", "--price=L4=0.7")
    assert [prediction["price_per_hour"] for prediction in listed["predictions"]] == [0.5, 0.7]


def test_a_decimal_comma_in_a_price_is_refused(cli):
    assert "plain number" in cli.refusal("predict", LAYER, "--device", "T4", "--price", "T4=0,5")


def test_fixes_may_be_listed(cli):
    gain = cli.json("predict", LAYER, "--device", "H100", "--fix", "tf32,larger_batch=2")["gain"]
    assert set(gain["kinds"]) == {"tf32", "larger_batch"}


def test_pytorchs_names_for_a_precision_and_an_engine_are_known(cli):
    request = cli.json("predict", LLAMA, *REQUEST, "--device", "H100", "--dtype", "float16", "--engine", "vllm")
    assert (request["request"]["dtype"], request["request"]["engine"]) == ("fp16", "serving")


def test_a_model_that_does_not_fit_says_so_first(cli):
    assert cli("predict", LLAMA, *REQUEST, "--device", "T4").stdout.startswith("This does not fit in memory")


@pytest.mark.parametrize("log", ["gpt2", "starved-training"])
def test_predict_asks_for_a_trace_in_place_of_a_log(cli, log):
    assert "gpuwhy run --trace" in cli.refusal("predict", gpuwhy.example(log), "--fix", "tf32")


def test_a_hub_name_without_its_prefix_gets_it_suggested(cli, tmp_path):
    assert "hf:Qwen/Qwen3-0.6B" in cli.refusal("predict", "Qwen/Qwen3-0.6B", "--device", "H100", cwd=tmp_path)
    assert "hf:" not in cli.refusal("predict", "runs/train.gpuwhy", "--device", "H100", cwd=tmp_path)


def test_a_log_given_as_the_report_is_not_to_be_removed(cli, tmp_path):
    log = Path(shutil.copy(gpuwhy.example("starved-training"), tmp_path))
    message = cli.refusal("diagnose", "--html", log)
    assert "taken as the name of the report" in message
    assert "remove" not in message


def test_two_traces_of_one_gpu_are_both_named_and_sent_to_compare(cli):
    text = " ".join(cli("diagnose", TRACE, FIXED).stdout.split())
    assert f"{TRACE.name} and {FIXED.name}" in text
    assert "gpuwhy compare" in text


def test_a_fleet_of_other_dates_says_which(cli):
    message = cli.refusal("fleet", gpuwhy.example("cluster"), "--since", "2031-01-01", "--until", "2031-01-08")
    assert "cluster.csv.gz has samples from 20" in message


def test_a_label_that_matches_nothing_says_how_to_list_its_values(cli):
    assert "--by LABEL" in cli.refusal("fleet", gpuwhy.example("cluster"), "--label", "model=A100")


def test_a_kernel_table_may_speak_of_utilization(cli, tmp_path):
    (table := tmp_path / "k.csv").write_text("name,latency_ms\nat full utilization.gpu,1\n")
    assert cli.json("predict", table, "--device", "T4")["kernel_count"] == 1


def test_a_folders_name_is_left_out_whatever_its_words(cli, tmp_path):
    (folder := tmp_path / "before and after").mkdir()
    log = Path(shutil.copy(gpuwhy.example("starved-training"), folder))
    assert f"\n{log.name} (" in cli("diagnose", log).stdout
