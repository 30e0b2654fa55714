"""Jobs with known causes, recorded on a real H100. Each trace is from a later run of its job."""

import re
from pathlib import Path

import pytest

import gpuwhy
from tests.analysis.logs import codes, finding

H100 = Path(__file__).parents[1] / "measured"
TRACE = ".trace.json.zst"


def diagnose(job, *suffixes):
    return gpuwhy.diagnose([H100 / f"{job}{suffix}" for suffix in suffixes or (".gpuwhy",)])


def advice(diagnosis):
    return " ".join(found.advice for found in diagnosis.findings)


@pytest.mark.parametrize(
    ("job", "recorded", "logged"),
    [
        ("matmul_bf16", "compute_bound", "compute_bound"),
        ("gpt2_fp32--autocast", "bandwidth_bound", "bandwidth_bound"),
        ("gpt2_fp32--tf32", "busy", "busy"),
        ("resnet_jpeg_loader", "starved", "starved"),
        ("tiny_kernels--cuda_graph", "underfilled", "waiting"),
    ],
)
def test_verdicts_from_a_recording_and_from_nvidia_smi(job, recorded, logged):
    assert [diagnose(job, suffix).gpus[0].bottleneck for suffix in (".gpuwhy", ".smi.csv")] == [recorded, logged]


def test_nvidia_smi_cannot_tell_tiny_kernels_from_a_spin():
    gpu = diagnose("tiny_kernels--cuda_graph", ".smi.csv").gpus[0]
    assert (gpu.confidence, "small kernels read the same" in gpu.reason) == ("low", True)


def test_gaps_of_a_tenth_come_first_whatever_the_verdict():
    diagnosis = diagnose("gpt2_gradient_logging")
    assert (codes(diagnosis)[0], diagnosis.gpus[0].confidence) == ("starved", "medium")
    assert "faster memory" not in advice(diagnosis)


def test_the_ramp_at_the_start_of_a_short_run_is_no_gap():
    diagnosis = diagnose("gpt2_fp32--autocast")
    assert diagnosis.budget_s.starved > 0.1 * diagnosis.budget_s.total()
    assert "starved" not in codes(diagnosis)


def test_a_loss_is_counted_once_on_one_base():
    diagnosis = diagnose("resnet_jpeg_loader")
    (starved,) = diagnosis.findings
    assert starved.evidence.share_of_run == pytest.approx(starved.lost_s / diagnosis.gpus[0].duration_s)
    assert re.search(rf"starved +\S+ +{starved.evidence.share_of_run:.0%}", str(diagnosis))
    assert f"{starved.evidence.share_of_run:.0%} of the run" in starved.summary
    assert "num_workers" in starved.advice


def test_a_full_recording_is_not_told_to_record_more():
    diagnosis = diagnose("gpt2_fp32--tf32")
    assert (codes(diagnosis), diagnosis.findings[0].command) == (["busy"], None)


@pytest.mark.parametrize("job", ["upload", "llm_eager_decode"])
@pytest.mark.parametrize("suffixes", [(".gpuwhy",), (".smi.csv",), (TRACE,), (".gpuwhy", TRACE)])
def test_a_job_with_no_loader_is_not_told_of_workers(job, suffixes):
    diagnosis = diagnose(job, *suffixes)
    assert diagnosis.findings
    assert "worker" not in advice(diagnosis)


def test_pageable_copies_are_named():
    assert "pin_memory" in finding(diagnose("upload"), "starved").advice
    assert diagnose("upload", ".gpuwhy", TRACE).verdict == "Bound by transfers."


def test_precision_advice_fits_the_kernels():
    assert "TF32" in advice(diagnose("matmul_fp32", TRACE))
    for diagnosis in (diagnose("matmul_bf16"), diagnose("matmul_bf16", ".smi.csv"), diagnose("gpt2_fp32--autocast")):
        assert not re.search("(?i)bf16|16-bit|autocast", advice(diagnosis))


def test_a_recording_with_its_trace_gives_one_diagnosis(cli, tmp_path):
    files = H100 / "llm_eager_decode.gpuwhy", H100 / f"llm_eager_decode{TRACE}"
    diagnosis = cli.json("diagnose", *files, "--html", tmp_path / "report.html")
    (gpu,), first = diagnosis["gpus"], diagnosis["findings"][0]
    assert (gpu["bottleneck"], gpu["samples"], first["code"]) == ("starved", 66, "starved")
    assert gpu["kernels"]["count"] > 500
    assert "CUDA graphs" in first["advice"]
    assert [found["lost_s"] for found in diagnosis["findings"] if found["lost_s"]] == [gpu["budget_s"]["starved"]]
    assert "Top kernels" in (tmp_path / "report.html").read_text()


def test_figures_that_rest_on_an_h100s_reported_clock_say_that_it_hides_the_droop():
    def told(result):
        return " ".join(note.message for note in result.notes if note.code == "hidden_clock")

    rated = gpuwhy.diagnose(H100 / "matmul_bf16.gpuwhy", tflops=500, precision="bf16")
    assert "throttled time" in told(rated)
    assert "share of the peak" in told(rated)
    assert "can be too high" in finding(rated, "throughput").advice
    assert "work per cycle" in told(gpuwhy.compare(*(H100 / f"gpt2_fp32--{to}.gpuwhy" for to in ("tf32", "autocast"))))
    assert not told(diagnose("upload"))
    assert not told(gpuwhy.diagnose(gpuwhy.example("t4-matmul"), device="T4", tflops=20, precision="fp16"))


def test_samples_before_the_first_reading_of_the_energy_counter_still_use_energy():
    found = diagnose("gpt2_gradient_logging", ".lines.gpuwhy")
    assert found.budget_j.total() == pytest.approx(455 * found.budget_s.total(), rel=0.03)  # the counter's 455 W
    assert found.budget_j.starved > 0
