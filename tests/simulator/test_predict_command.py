import json
from pathlib import Path

import pytest
from xopen import xopen

import gpuwhy
from tests.simulator.tables import LAYER, MATMUL, STREAM, kernels, timed

DECODE_TRACE = Path(__file__).parents[1] / "measured" / "llm_eager_decode.trace.json.zst"
TINY_KERNELS = kernels(*(STREAM | {"bytes": 1000 * size} for size in range(1, 99)))


def test_json_has_the_prediction_its_sum_and_a_sweep(cli):
    result = cli.json("predict", LAYER, "--device", "L4", "--loops", 24, "--timeline", "--sweep")
    assert result == gpuwhy.predict(LAYER, device="L4", loops=24, timeline=True, sweep=True).to_dict()
    assert result["error_range"]["low_ms"] < result["latency_ms"] < result["sum_of_kernels_ms"]
    assert result["energy_j"] == pytest.approx(result["mean_power_w"] * result["latency_ms"] / 1e3)
    assert [tick["t_ms"] for tick in result["timeline"][:3]] == [0, 20, 40]
    assert result["clock_pullers"][0]["name"].startswith("mlp_")
    latencies_ms = [point["latency_ms"] for point in result["sweep"]]
    assert latencies_ms[0] == result["sustained"]["latency_ms"]
    assert latencies_ms == sorted(set(latencies_ms))
    least_j = [point["energy_j"] for point in result["sweep"] if point["least_energy"]]
    assert least_j == [min(point["energy_j"] for point in result["sweep"])]


def test_text_answers_first_fits_80_columns_and_keeps_names_as_text(cli, tmp_path):
    table = tmp_path / "odd.csv"
    table.write_text(f"name,latency_ms,clock_mhz,compute_share\n[bold]\x07{'x' * 90},500,800,1\n")
    lines = cli("predict", table, "--device", "T4", "--lock-clock", 800, "--sweep").stdout.splitlines()
    assert lines[0].startswith("500 ms on Tesla T4, at 800 MHz")
    assert max(map(len, lines)) <= 80
    assert any("█" in line for line in lines)
    text = str(gpuwhy.predict(table, device="T4"))
    assert "[bold]" in text
    assert "\x07" not in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "T5"}, "Unknown device 'T5'"),
        ({}, "names no GPU.*--device"),
        ({"device": "T4", "timed": "often"}, "loop, burst, sequence"),
        ({"device": "T4", "loops": 0}, "loops"),
        ({"device": "T4", "power_limit_w": 0}, "power limit of 0 W"),
        ({"device": "T4", "lock_clock_mhz": float("nan")}, "locked clock"),
        ({"device": "T4", "loops": 10**7, "timeline": True}, "timeline"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(gpuwhy.GpuwhyError, match=message):
        gpuwhy.predict(LAYER, **options)


def test_a_short_run_says_what_a_long_job_takes_and_sweeps_that():
    work = kernels(MATMUL | {"m": 512}, STREAM | {"bytes": 1e8})
    short = gpuwhy.predict(work, device="T4", sweep=[70, 60])
    long = gpuwhy.predict(work, device="T4", loops=10_000, sweep=[70, 60])
    assert short.latency_ms < 0.7 * short.sustained.latency_ms
    assert short.sustained.latency_ms == pytest.approx(long.latency_ms / 10_000, rel=0.005)
    assert short.sustained.energy_j == pytest.approx(long.energy_j / 10_000, rel=0.005)
    assert short.sustained.mean_clock_mhz == pytest.approx(long.mean_clock_mhz, rel=0.005)
    assert short.sweep[1].latency_change == pytest.approx(long.sweep[1].latency_change, abs=0.01)
    assert short.sweep[1].latency_change > 0.1
    assert "from an idle start" in str(short).splitlines()[0]
    assert "Sustained" in str(short)
    assert long.sustained is None
    assert gpuwhy.predict(work, device="A100").sustained is None
    assert gpuwhy.predict(work, device="T4", start_clock_mhz=1590).sustained is None


@pytest.mark.parametrize(
    ("row", "what"),
    [
        (MATMUL | {"dtype": "fp16"}, "FP16 matmuls"),
        (MATMUL | {"m": 1}, "thin matmuls"),
        (MATMUL | {"op": "attention", "k": 64, "batch": 16}, "fused attention"),
        ({"latency_ms": 3}, "timings without a shape or a clock"),
    ],
)
def test_a_case_that_no_validation_covers_says_so(row, what):
    checked, unchecked = (gpuwhy.predict(kernels(one), device="T4") for one in (MATMUL, row))
    assert checked.error_range.not_validated == ()
    assert unchecked.error_range.not_validated == (what,)
    assert ["not validated" in str(one) for one in (checked, unchecked)] == [False, True]


def test_the_range_from_shapes_is_narrower_on_a_gpu_that_whole_models_were_checked_on():
    work = kernels(*(MATMUL | {"m": 512 * size} for size in range(8, 24)))
    checked, unchecked = (gpuwhy.predict(work, device=device) for device in ("H100", "RTX 4080"))
    assert checked.error_range.high_ms < 1.25 * checked.latency_ms
    assert 0.1 < checked.error_range.relative < unchecked.error_range.relative
    stated = unchecked.error_range
    ends_ms = (1 + stated.relative) * stated.low_ms, (1 - stated.relative) * stated.high_ms
    assert ends_ms == pytest.approx([unchecked.latency_ms] * 2, rel=0.002)


def test_the_range_of_a_run_that_waits_for_the_host_holds_a_faster_one_unless_the_host_is_given():
    assumed, given = (gpuwhy.predict(TINY_KERNELS, device="H100", launch_us=launch_us) for launch_us in (None, 30))
    assert assumed.error_range.low_ms < 0.6 * assumed.latency_ms
    assert given.error_range.low_ms > 0.8 * given.latency_ms


def test_the_range_of_timings_grows_with_what_the_governor_changed():
    little, much = (gpuwhy.predict(kernels(timed(1, 800, 1, runs)), device="T4") for runs in (5000, 400))
    assert little.error_range.relative < 0.1
    assert much.error_range.relative == pytest.approx(much.sum_of_kernels_ms / much.latency_ms - 1, abs=0.001)


def test_a_trace_that_is_moved_to_another_gpu_is_not_validated():
    work = kernels(MATMUL | {"latency_ms": 30}, measured_on="T4")
    assert gpuwhy.predict(work, device="L4").error_range.not_validated == ()
    assert gpuwhy.predict(work, device="L4", timed="sequence").error_range.not_validated == (
        "a trace moved to another GPU",
    )


def test_a_kernel_of_every_layer_pulls_the_clock_as_one():
    rows = [MATMUL | {"name": f"layers.{layer}.up"} for layer in range(8)]
    prediction = gpuwhy.predict(kernels(*rows, MATMUL | {"name": "head.0.mm"}), device="T4")
    assert [puller.name for puller in prediction.clock_pullers] == ["layers.*.up", "head.0.mm"]


def test_a_lock_above_the_top_clock_is_not_blamed_on_the_power_limit():
    codes = [note.code for note in gpuwhy.predict(LAYER, device="T4", lock_clock_mhz=1900).notes]
    assert "lock_above_top" in codes
    assert "lock_not_held" not in codes


def test_a_sweep_from_a_low_limit_stops_at_the_resting_draw():
    sweep = gpuwhy.predict(LAYER, device="T4", power_limit_w=50, sweep=True).sweep
    assert [point.power_limit_w for point in sweep] == [50, 45, 40, 35, 30]


def test_a_bad_table_exits_2(cli, tmp_path):
    (tmp_path / "bad.csv").write_text("name,latency_ms\na,-1\n")
    assert "row 1 (line 2, 'a'), column latency_ms" in cli.refusal("predict", tmp_path / "bad.csv", "--device", "T4")


@pytest.mark.parametrize(("row", "bottleneck"), [(MATMUL, "compute_bound"), (STREAM, "bandwidth_bound")])
def test_a_prediction_can_be_diagnosed(row, bottleneck):
    prediction = gpuwhy.predict(kernels(row | {"repeat": 1000}), device="T4")
    telemetry = prediction.to_telemetry()
    gpu = gpuwhy.diagnose(telemetry).gpus[0]
    assert telemetry.simulated
    assert gpu.bottleneck == bottleneck
    assert "power" in gpu.limiters
    assert gpu.energy_j == pytest.approx(prediction.energy_j, rel=0.01)


def slowed_trace(folder, times):
    with xopen(DECODE_TRACE, "rb", threads=0) as file:
        trace = json.load(file)
    first_us = min(event["ts"] for event in trace["traceEvents"] if "dur" in event)
    for event in trace["traceEvents"]:
        if "dur" in event:
            event.update(ts=first_us + times * (event["ts"] - first_us), dur=times * event["dur"])
    (path := folder / "slow.json").write_text(json.dumps(trace))
    return path


def test_a_trace_of_another_program_gives_the_host(cli, tmp_path):
    assumed = gpuwhy.predict(TINY_KERNELS, device="H100")
    same, slow = (
        gpuwhy.predict(TINY_KERNELS, device="H100", host_trace=trace)
        for trace in (DECODE_TRACE, slowed_trace(tmp_path, 2))
    )
    assert same.latency_ms == pytest.approx(assumed.latency_ms, rel=0.2)  # the profiles' host is this trace's
    assert 1.9 < slow.latency_ms / same.latency_ms < 3  # the profiler's part of an event is bounded
    assert same.error_range.low_ms > 0.8 * same.latency_ms
    assert ["--host-trace" in str(one) for one in (assumed, same)] == [True, False]
    found = cli.json("predict", LAYER, "--device", "T4,H100", "--host-trace", DECODE_TRACE)["predictions"]
    assert all("traced_host" in [note["code"] for note in one["notes"]] for one in found)


def test_a_trace_that_cannot_give_the_host_is_refused(tmp_path):
    cases = {
        "too few of PyTorch's operators": {"host_trace": DECODE_TRACE.with_name("upload.trace.json.zst")},
        "more than hosts differ by": {"host_trace": slowed_trace(tmp_path, 20)},
        "no trace here": {"host_trace": LAYER},
        "Give one of them": {"host_trace": DECODE_TRACE, "launch_us": 5},
    }
    for message, options in cases.items():
        with pytest.raises(gpuwhy.GpuwhyError, match=message):
            gpuwhy.predict(TINY_KERNELS, device="H100", **options)
