"""Stack samples held against the GPU's activity: real ones from an H100, and invented ones."""

import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.model.stacks import Frame
from gpuwhy.model.telemetry import SAMPLE_KEYS, STACK_COLUMNS, Gpu, Telemetry
from gpuwhy.readers.logs.read import read_bytes

ROOT = Path(__file__).parents[2]
JOBS = ROOT.parent / "shared" / "measured" / "h100" / "jobs"
LOGGING = ROOT / "tests" / "measured" / "gpt2_gradient_logging.lines.gpuwhy"
PLANTED = {
    "bert_small_batch": "launches",
    "bursts_100ms_each_second": "host_work",
    "gpt2_checkpoints": "checkpoint",
    "gpt2_gradient_logging": "synchronization",
    "gpt2_tokenizing": "host_work",
    "llm_eager_decode": "launches",
    "resnet_jpeg_loader": "loader",
    "steady_ten_percent": "host_work",
    "tiny_kernels": "launches",
    "upload": "copy",
}
HEALTHY = "few_blocks gpt2_fp32 gpt2_odd_vocabulary llm_graph_decode llm_healthy_training resnet_layout"
HEALTHY += " llm_optimizer_loop llm_plain_attention llm_prefill matmul_fp32"


def replayed(job):
    if not JOBS.is_dir():
        pytest.skip("needs the H100's stack samples in ../shared/measured")
    joined = runpy.run_path(ROOT / "scripts" / "join_measured_stacks.py")["joined"]
    return gpuwhy.diagnose(read_bytes(joined(JOBS / job).encode()))


@pytest.mark.parametrize("job", PLANTED)
def test_on_an_h100_the_planted_line_comes_first(job):
    diagnosis = replayed(job)
    assert (diagnosis.lines[0].source[-7:], diagnosis.lines[0].cause) == ("# cause", PLANTED[job])
    assert not {"coarse_lines", "start_up"} & {note.code for note in diagnosis.notes}


@pytest.mark.parametrize("job", HEALTHY.split())
def test_on_an_h100_a_healthy_job_lists_no_line(job):
    assert replayed(job).lines == ()


def test_a_recording_with_stacks_opens_and_its_finding_names_the_line():
    diagnosis = gpuwhy.diagnose(LOGGING)
    top, starved = diagnosis.lines[0], diagnosis.findings[0]
    assert (top.file, top.line, top.share) == ("jobs.py", 144, pytest.approx(0.15, abs=0.02))
    assert ("jobs.py:144" in starved.summary, starved.advice) == (True, top.advice)
    assert diagnosis.gpus[0].energy_j == pytest.approx(450 * 2.5, rel=0.05)  # it begins before its first counter
    assert "jobs.py:144" in "".join(str(diagnosis).splitlines()[:6])


def test_recordings_that_are_read_together_keep_their_own_frames():
    both = gpuwhy.diagnose(LOGGING, LOGGING.with_name("llm_eager_decode.lines.gpuwhy"))
    assert {(144, "synchronization"), (207, "launches")} <= {(line.line, line.cause) for line in both.lines}


@settings(max_examples=20)
@given(st.data(), st.sampled_from([b"", b"\t", b" ", b"-", b"e99", b"nan", b"0"]))
def test_damaged_stack_rows_give_sound_lines(data, junk):
    content = LOGGING.read_bytes()
    at = data.draw(st.integers(content.index(b"\n") + 1, content.rindex(b"\nstacks\t")))
    lines = gpuwhy.diagnose(read_bytes(content[:at] + junk + content[at + 1 :])).lines
    assert all(0 < line.share <= 1 for line in lines)


def simulated(script, *, sees_the_stream, window_ms=200):
    """A script is (line, source, milliseconds, whether the GPU works). NVML holds the mean of its last whole window."""
    line_ms, works_ms = (np.repeat([step[at] for step in script], [step[2] for step in script]) for at in (0, 3))
    polls, rows = [], []
    for end in range(100, len(line_ms) + 1, 100):
        until = end // window_ms * window_ms
        polls.append((0, end / 1e3, round(100 * works_ms[max(0, until - window_ms) : until].sum() / window_ms)))
        is_seen = works_ms[end - 100 : end] & sees_the_stream
        lines, ms = np.unique(line_ms[end - 100 : end][~is_seen], return_counts=True)
        lists = lines.tolist(), (ms / 1e3).tolist(), [0.0] * len(ms)
        rows.append((0, end / 1e3, 1, None, 10, 0.1, is_seen.sum() / 1e3, *lists))
    return Telemetry(
        (Gpu("0"),),
        pl.DataFrame(polls, {**SAMPLE_KEYS, "gpu_util_pct": pl.Float64}, orient="row"),
        stacks=pl.DataFrame(rows, STACK_COLUMNS, orient="row"),
        frames={line: (Frame("/job.py", line, "main", source, True),) for line, source, *_ in script},
    )


@settings(max_examples=30)
@given(
    st.integers(5, 2000),
    st.integers(5, 2000),
    st.sampled_from(["sleep(t)", "y.block_until_ready()"]),
    st.booleans(),
    st.sampled_from([100, 200, 1000]),
)
def test_a_line_is_never_blamed_for_the_gpus_work(work_ms, stall_ms, waiting, sees_the_stream, window_ms):
    steps = 20_000 // (work_ms + stall_ms)
    script = [(1, waiting, work_ms, True), (2, "prepare()", stall_ms, False)] * steps
    log = simulated(script, sees_the_stream=sees_the_stream, window_ms=window_ms)
    idle_s = {line.line: line.idle_s for line in gpuwhy.diagnose(log).lines}
    stalled_s = steps * stall_ms / 1e3
    assert 1 not in idle_s
    assert idle_s.get(2, 0) <= stalled_s + 0.2
    if stall_ms > 0.2 * work_ms and (sees_the_stream or waiting != "sleep(t)"):
        assert idle_s[2] > 0.6 * stalled_s


def test_start_up_is_kept_apart_unless_it_is_asked_for():
    start_up = [(1, "model.cuda()", 300, True), (2, "data = prepare()", 5000, False)]
    log = simulated(start_up + [(3, "step()", 800, True), (4, "save()", 200, False)] * 10, sees_the_stream=True)
    diagnosis = gpuwhy.diagnose(log)
    assert [(line.line, round(line.idle_s, 1)) for line in diagnosis.lines] == [(4, 2.0)]
    assert "5 s, at job.py:2" in diagnosis.notes[0].message
    assert [line.line for line in gpuwhy.diagnose(log, end=5).lines] == [2]
