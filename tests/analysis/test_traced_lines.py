"""Lines from a trace that holds Python calls."""

import json
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.model.intervals import Nested
from tests.readers.traces.writing import Job
from tests.render.logs import Stretch, telemetry, write_csv

ITEM = "<built-in method item of Tensor object at 0x7f5d343efc50>"
MODULE = ("nn.Module: Net_0", "torch/nn/modules/module.py(1782): _call_impl")
LOADER = ("torch/utils/data/dataloader.py(728): __next__", "data.py(7): __getitem__")


@contextmanager
def calling(job, *names):
    with ExitStack() as calls:
        for name in names:
            calls.enter_context(job.within(name, "python_function"))
            job.work(1)
        yield


def forward(job, length=500):
    with calling(job, *MODULE, "model.py(12): forward"):
        for _ in range(20):
            job.launch(length, 40)


def traced(step):
    job = Job()
    with calling(job, "train.py(90): <module>", "train.py(60): main"):
        job.run(step)
    return job


@pytest.fixture
def diagnose(tmp_path):
    return lambda step, *more: gpuwhy.diagnose([traced(step).write(tmp_path / "t.json"), *more])


def places(diagnosis):
    return [(line.file, line.line, line.function, line.cause) for line in diagnosis.lines]


def stalling(job):
    with calling(job, "train.py(20): step"):
        with calling(job, *LOADER):
            job.work(8000)
        forward(job)
        with calling(job, "train.py(40): keep", "torch/serialization.py(900): save"):
            job.wait().work(3000)


def test_each_stall_is_charged_to_the_users_innermost_function(diagnose):
    diagnosis = diagnose(stalling)
    assert places(diagnosis) == [("data.py", 7, "__getitem__", "loader"), ("train.py", 40, "keep", "checkpoint")]
    assert [line.idle_s for line in diagnosis.lines] == pytest.approx([0.024, 0.009], rel=0.02)
    assert [line.share for line in diagnosis.lines] == pytest.approx([8 / 21, 3 / 21], rel=0.02)
    assert diagnosis.lines[1].call == "torch.serialization.save()"
    assert "lines_from_trace" in [note.code for note in diagnosis.notes]


def test_work_that_the_queue_hides_costs_nothing(diagnose):
    def step(job):
        forward(job)
        with calling(job, "train.py(30): tokenize"):
            job.work(5000)

    assert diagnose(step).lines == ()


def test_the_gap_after_a_wait_belongs_to_the_wait_and_one_function_can_hold_two_causes(diagnose):
    def step(job):
        with calling(job, "train.py(20): step"):
            for _ in range(40):
                job.launch(20, 100)
                with calling(job, ITEM):
                    job.wait()
            with calling(job, "<built-in function sleep>"):
                job.work(2000)

    diagnosis = diagnose(step)
    assert [(line.function, line.cause, line.call) for line in diagnosis.lines] == [
        ("step", "synchronization", "item()"),
        ("step", "host_work", "sleep()"),
    ]
    assert sum(line.idle_s for line in diagnosis.lines) == pytest.approx(diagnosis.budget_s.starved, rel=0.03)


def test_the_profilers_cost_is_charged_to_no_line(diagnose):
    assert places(diagnose(lambda job: forward(job, length=5))) == [("model.py", 12, "forward", "launches")]
    healthy = diagnose(lambda job: forward(job, length=34))
    assert (healthy.gpus[0].kernels.busy_pct < 86, healthy.lines) == (True, ())


def test_a_backward_pass_is_charged_to_the_thread_that_waits_for_it(diagnose):
    def step(job):
        forward(job, length=40)
        with calling(job, "train.py(25): learn", "torch/_tensor.py(600): backward"):
            job.thread = 6
            with calling(job, "torch/autograd/function.py(300): apply"):
                job.work(1)
            for _ in range(100):
                job.launch(5, 60)
            job.thread = 5

    assert places(diagnose(step)) == [("train.py", 25, "learn", "launches")]


def test_samples_without_gaps_outweigh_the_trace(diagnose, tmp_path):
    def beside(activity_pct):
        log = telemetry([Stretch(60, gpu_util_pct=activity_pct)], name="Tesla T4")
        return diagnose(stalling, write_csv(tmp_path / "log.csv", log)).lines

    assert (len(beside(50)), beside(100)) == (2, ())


def test_who_launched_a_kernel_and_who_waited(diagnose):
    gpu = diagnose(stalling).gpus[0]
    calls, waits = gpu.timeline.python_calls, gpu.trace.host_events.filter("blocks_host")
    assert calls.main_frame(gpu.trace.events["launch_start_ns"].to_numpy())[:3] == ("model.py", 12, "forward")
    assert calls.main_frame(waits["start_ns"].to_numpy() + 1).function == "keep"
    assert calls.main_frame(np.array([-(10**12)])) is None


def test_a_trace_without_python_calls_has_no_lines(tmp_path):
    diagnosis = gpuwhy.diagnose(Job().run(lambda job: job.work(9000).launch(100)).write(tmp_path / "t.json"))
    assert diagnosis.lines == ()
    assert diagnosis.gpus[0].timeline.python_calls.main_frame(np.array([5])) is None


def test_the_names_that_pytorch_writes_are_understood(tmp_path):
    torch = pytest.importorskip("torch")

    def read_one(tensor):
        return tensor.item()

    with torch.profiler.profile(with_stack=True) as profiler:
        read_one(torch.ones(1))
    profiler.export_chrome_trace(str(tmp_path / "real.json"))
    names = [event["name"] for event in json.loads((tmp_path / "real.json").read_text())["traceEvents"]]
    ours = [next(name for name in names if word in name) for word in ("): read_one", "method item of")]

    def step(job):
        with calling(job.launch(100), *ours):
            job.wait().work(500)

    line = gpuwhy.diagnose(traced(step).write(tmp_path / "t.json")).lines[0]
    assert (line.function, line.line, line.call) == ("read_one", read_one.__code__.co_firstlineno, "item()")


@given(st.lists(st.booleans(), max_size=60))
def test_nested_calls_find_their_callers(opens):
    starts, ends, outer, running = [], [], [], []
    for now, is_call in enumerate([*opens, *[False] * len(opens)]):
        if is_call:
            outer.append(running[-1] if running else -1)
            running.append(len(starts))
            starts.append(now)
            ends.append(None)
        elif running:
            ends[running.pop()] = now
    assert Nested(np.array(starts, np.int64), np.array(ends, np.int64)).outer.tolist() == outer
