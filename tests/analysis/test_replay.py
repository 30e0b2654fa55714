"""The replay engine, on invented jobs whose every delay is known."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwhy.analysis.replay.engine import replay
from gpuwhy.analysis.replay.from_trace import program_of
from gpuwhy.model.intervals import Intervals
from gpuwhy.readers.traces.read import read_traces
from tests.readers.traces.writing import ADD, NCCL, Job

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


@pytest.fixture
def traced(tmp_path):
    return lambda job: read_traces([job.write(tmp_path / "t.json")]).gpus[0]


def step_us(program):
    return replay(program).step_ns.mean() / 1e3


def layers(count, length, host=20):
    return lambda job: [job.launch(length, host) for _ in range(count)]


def largest_shift_ns(gpu):
    program = program_of(gpu, with_profiler=True)
    return np.ptp(replay(program, steady=False).start_ns - program.work["start_ns"].to_numpy())


ACTIONS = st.one_of(
    st.tuples(
        st.just("launch"),
        st.integers(1, 400),
        st.integers(8, 90),
        st.sampled_from([7, 7, 9]),
        st.sampled_from([None, 7, 9]),
    ),
    st.tuples(st.just("work"), st.integers(1, 3000)),
    st.tuples(
        st.just("wait"), st.sampled_from(["cudaStreamSynchronize", "cudaDeviceSynchronize"]), st.sampled_from([7, 9])
    ),
    st.tuples(st.just("thread"), st.sampled_from([5, 6])),
)


def played(actions):
    job = Job().launch(10)
    for action, *values in actions:
        if action == "launch":
            job.launch(*values[:2], stream=values[2], after=values[3])
        elif action == "thread":
            job.thread = values[0]
        else:
            getattr(job, action)(*values)
    return job


@settings(max_examples=40)
@given(st.lists(ACTIONS, max_size=25))
def test_an_unchanged_program_runs_as_traced_and_less_work_never_takes_longer(tmp_path_factory, actions):
    gpu = read_traces([played(actions).write(tmp_path_factory.getbasetemp() / "any.json")]).gpus[0]
    assert largest_shift_ns(gpu) < 1
    traced, untraced = program_of(gpu, with_profiler=True), program_of(gpu)
    chain = [traced, untraced, halved := untraced.with_durations(untraced.duration_ns / 2), halved.without_waits()]
    lengths_ns = [replay(program, steady=False).length_ns for program in chain]
    assert np.diff(lengths_ns).max() <= 0


@pytest.mark.parametrize("job", ["llm_eager_decode", "upload", "matmul_fp32"])
def test_a_real_trace_runs_as_traced(job):
    assert largest_shift_ns(read_traces([Path(__file__).parents[1] / f"measured/{job}.trace.json.zst"]).gpus[0]) < 1


def test_a_steady_step_overlaps_the_next(traced):
    """The one traced step is 5 ms of the host and then 10 ms of the GPU."""
    gpu = traced(Job().run(lambda job: layers(10, 999)(job.work(5000)), count=1))
    assert step_us(program_of(gpu)) == pytest.approx(10_000, rel=0.001)


@pytest.mark.parametrize("call", ["cudaStreamSynchronize", "cudaDeviceSynchronize"])
def test_a_step_that_synchronizes_does_not(traced, call):
    program = program_of(traced(Job().run(lambda job: (layers(10, 999)(job.work(5000)), job.wait(call)))))
    assert step_us(program) == pytest.approx(15_000, rel=0.005)
    assert step_us(program.without_waits()) == pytest.approx(10_000, rel=0.001)


def test_a_gain_stops_at_the_next_bottleneck(traced):
    program = program_of(traced(Job().run(layers(50, 99, host=40))), with_profiler=True)
    faster = [step_us(program.with_durations(program.duration_ns * factor)) for factor in (1, 0.5, 0.1, 0.01)]
    assert faster == pytest.approx([5000, 2525, 2000, 2000], rel=0.01)
    graphed = program.with_durations(program.duration_ns * 0.1).with_host_scaled(0)
    assert step_us(graphed) == pytest.approx(50 * 10.9, rel=0.01)


def test_fused_kernels_take_their_launches_with_them(traced):
    def step(job):
        for _ in range(20):
            job.launch(30, 20).launch(2, 40, ADD, "aten::add")

    program = program_of(traced(Job().run(step)), with_profiler=True)
    is_add = (program.work["operator"] == "aten::add").to_numpy()
    assert step_us(program.without_work(is_add)) == pytest.approx(1200, rel=0.01)
    kept = np.ones(len(program.host.own_ns))
    kept[program.launched_in[is_add]] = 0
    assert step_us(program.without_work(is_add).with_host_scaled(kept)) == pytest.approx(20 * 32, rel=0.01)


def test_a_stall_is_taken_out_by_its_range(traced):
    gpu = traced(Job().run(lambda job: job.work(1000).work(4000, "tokenize").launch(2000).wait()))
    stalls = Intervals.covering(gpu.host_events.filter(pl.col("name") == "tokenize"))
    program = program_of(gpu)
    kept = 1 - program.host.own_within(stalls) / np.maximum(program.host.own_ns, 1)
    assert step_us(program.with_host_scaled(kept)) == pytest.approx(3020, rel=0.005)


def test_a_full_queue_is_no_work_of_the_hosts(traced):
    program = program_of(traced(Job(depth=300).run(layers(400, 199, host=10))), with_profiler=True)
    assert step_us(program) == pytest.approx(80_000, rel=0.001)
    assert step_us(program.with_durations(program.duration_ns / 10)) == pytest.approx(400 * 20.9, rel=0.01)


def test_the_queue_hides_only_so_much_of_a_stall(traced):
    program = program_of(traced(Job(depth=300).run(lambda job: (layers(600, 99, 10)(job), job.work(40_000)), count=2)))
    assert step_us(program) == pytest.approx(60_000 + 40_000 - 30_000, rel=0.01)


def test_a_wait_between_streams_binds_once_the_host_is_quick(traced):
    def step(job):
        job.launch(100, 300).launch(100, 300, NCCL, stream=9, after=7).launch(100, 300, after=9)

    assert step_us(program_of(traced(Job().run(step))).with_host_scaled(0)) == pytest.approx(303, abs=3)


def test_a_loaders_workers_set_the_pace(traced):
    program = program_of(traced(Job().run(lambda job: layers(200, 10, 40)(job.work(12_000, LOADER)))))
    assert step_us(program) == step_us(program.with_host_scaled(0)) == pytest.approx(20_000, rel=0.001)
    assert step_us(program.with_loader_scaled(0.5)) == pytest.approx(10_000, rel=0.001)
    assert step_us(program.without_waits()) == pytest.approx(200 * 31, rel=0.01)


def test_work_from_before_the_trace_is_no_part_of_a_step(traced):
    job = Job()
    job.program.kernel(ADD, 90, 3000, launched=False)
    job.stream_ends[7] = 3090
    assert step_us(program_of(traced(job.run(layers(10, 499), count=1)))) == pytest.approx(5000, rel=0.001)
