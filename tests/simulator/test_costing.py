import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwhy import GpuwhyError, predict
from gpuwhy.model.kernels import DTYPES, OPS
from gpuwhy.profile_file import profile_for
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from tests.simulator.tables import LAYER, MATMUL, STREAM, kernels, timed

sizes = st.integers(1, 20_000)
shaped_rows = st.fixed_dictionaries(
    {
        "op": st.sampled_from([op for op in OPS if op != "idle"]),
        "m": sizes,
        "n": sizes,
        "k": sizes,
        "bytes": st.floats(0, 1e10),
    },
    optional={"dtype": st.sampled_from(DTYPES), "batch": st.integers(1, 64)},
)
traced_rows = st.fixed_dictionaries(
    {"op": st.sampled_from(OPS), "latency_ms": st.floats(0.001, 60)}, optional={"repeat": st.integers(0, 5)}
) | st.builds(lambda row, time_ms: row | {"latency_ms": time_ms}, shaped_rows, st.floats(0.001, 60))


def costs_of(*rows, device="T4", **options):
    return cost_kernels(kernels(*rows), profile_for(device), **options)


def test_throughput_rises_and_the_clock_falls_with_size():
    sides = np.array([32, 128, 512, 2048])
    costs = costs_of(*({"op": "matmul", "m": side, "n": side, "k": side} for side in sides.tolist()))
    assert (np.diff(sides**3 / costs.latency_ms) > 0).all()
    assert (np.diff(costs.clock_mhz) <= 0).all()
    assert costs.clock_mhz[0] == 1590
    assert costs.clock_mhz[-1] < 950


def test_equal_work_can_be_given_its_own_clock_and_time():
    costs = costs_of(MATMUL | {"clock_mhz": 700}, MATMUL | {"clock_mhz": 1400}, MATMUL | {"latency_ms": 99})
    assert costs.clock_mhz[:2].tolist() == [700, 1400]
    assert costs.latency_ms[0] == pytest.approx(2 * costs.latency_ms[1], rel=0.01)
    assert costs.latency_ms[2] == pytest.approx(99)


@pytest.mark.parametrize(("device", "least_mhz"), [("T4", 1300), ("A100", 1410), ("V100", 1530), ("H100", 1980)])
def test_memory_bound_kernels_keep_a_high_clock(device, least_mhz):
    assert costs_of(STREAM, device=device).clock_mhz[0] >= least_mhz


def test_decoding_keeps_a_higher_clock_than_prefill():
    decode, prefill = costs_of(*(MATMUL | {"dtype": "fp16", "m": tokens} for tokens in (4, 4096))).clock_mhz
    assert decode > 1.3 * prefill


def test_decoding_and_depthwise_convolutions_are_bound_by_memory():
    decode = {"op": "matmul", "dtype": "fp16", "m": 1, "n": 4096, "k": 11008}
    attend = {"op": "attention", "dtype": "fp16", "batch": 256, "m": 1, "n": 2048, "k": 128}
    depthwise = {
        "op": "conv",
        "dtype": "fp16",
        "batch": 256,
        "m": 200_000,
        "n": 1,
        "k": 9,
        "bytes": 204.8e6,
        "layout": "nhwc",
    }
    moved_bytes = np.array([2 * 4096 * 11008, 4 * 256 * 2048 * 128, 204.8e6])
    gb_s = moved_bytes / costs_of(decode, attend, depthwise, device="L4").latency_ms / 1e6
    assert ((gb_s > 150) & (gb_s < 300)).all()


def test_lower_precisions_are_faster_only_where_the_gpu_has_units_for_them():
    rows = [MATMUL | {"dtype": dtype} for dtype in ("fp64", "fp32", "tf32", "fp16", "bf16")]
    fp64, fp32, tf32, fp16, bf16 = costs_of(*rows, device="L4").latency_ms
    assert fp64 > fp32 > tf32 > fp16 == bf16
    _, fp32, tf32, fp16, bf16 = costs_of(*rows).latency_ms
    assert fp32 == tf32 > 4 * fp16
    assert "no_such_precision" in [note.code for note in predict(kernels(*rows), device="T4").notes]


@given(
    st.lists(shaped_rows, min_size=1, max_size=4), st.sampled_from(["T4", "L4", "A100", "RTX 3090"]), st.floats(0.6, 1)
)
def test_any_shape_has_a_sound_cost_and_a_lower_limit_never_speeds_it(rows, device, share):
    profile = profile_for(device)
    loops = int(5000 / predict(kernels(*rows), device=device).latency_ms) + 1  # long enough for the limit to act
    free = predict(kernels(*rows), device=device, loops=loops)
    limited = predict(kernels(*rows), device=device, loops=loops, power_limit_w=share * profile.power_limit_w)
    assert 0 < free.latency_ms <= limited.latency_ms * 1.001
    assert profile.idle_w <= free.mean_power_w <= profile.power_limit_w * 1.0001
    assert profile.lowest_clock_mhz <= limited.mean_clock_mhz <= profile.top_clock_mhz
    assert sum(free.time_shares.values()) == pytest.approx(1)


@given(st.floats(35, 70))
def test_a_throttled_stream_started_from_rest_does_not_outrun_dram(limit_w):
    latency_ms = predict(kernels(STREAM), device="T4", power_limit_w=limit_w).latency_ms
    assert STREAM["bytes"] / latency_ms / 1e6 <= profile_for("T4").dram_gb_s


def test_a_long_table_costs_as_its_rows_do():
    rows = [MATMUL, STREAM, timed(2, 900, 0.5), MATMUL | {"k": 64}]
    assert costs_of(*rows * 600).latency_ms == pytest.approx(np.tile(costs_of(*rows).latency_ms, 600))


@given(st.lists(traced_rows, max_size=12), st.sampled_from(["T4", "L4", "A100"]), st.none() | st.floats(600, 1400))
def test_a_trace_on_its_own_gpu_gives_back_its_span(rows, device, start_mhz):
    rows = [row | {"timed": "sequence"} for row in (*rows, {"op": "matmul", "latency_ms": 1.0})]
    prediction = predict(kernels(*rows, measured_on=profile_for(device).name), start_clock_mhz=start_mhz)
    assert prediction.latency_ms == pytest.approx(sum(row["latency_ms"] * row.get("repeat", 1) for row in rows))
    assert prediction.error_range is None


def test_undoing_a_sequence_recovers_the_looped_times():
    rows = [timed(30, 800, 1), timed(25, 1500, 0.2), timed(50, 700, 0.9)]
    as_run_ms = predict(kernels(*rows), device="T4").kernels["time_ms"]
    traced = [row | {"latency_ms": time_ms} for row, time_ms in zip(rows, as_run_ms, strict=True)]
    assert costs_of(*traced, timed="sequence").latency_ms == pytest.approx([30, 25, 50])


@pytest.mark.parametrize("looped_ms", [0.5, 8, 30, 400])
def test_undoing_a_burst_recovers_the_looped_time(looped_ms):
    burst_ms = predict(kernels(timed(looped_ms, 800, 1, 5)), device="T4").latency_ms / 5
    assert burst_ms < looped_ms
    assert costs_of(timed(burst_ms, 800, 1), timed="burst").latency_ms[0] == pytest.approx(looped_ms)
    assert costs_of(timed(burst_ms, 800, 1), timed="burst", device="A100").latency_ms[0] == pytest.approx(burst_ms)


def test_a_burst_that_is_already_slower_than_its_shape_is_not_lengthened():
    row = MATMUL | {"m": 256}
    looped_ms = costs_of(row).latency_ms[0]
    undone_ms = [costs_of(row | {"latency_ms": part * looped_ms}, timed="burst").latency_ms[0] for part in (0.8, 1.2)]
    assert undone_ms == pytest.approx([looped_ms, 1.2 * looped_ms], rel=1e-3)


def test_the_timed_column_decides_row_by_row():
    costs = costs_of(timed(1, 795, 1, timed="loop"), timed(1, 795, 1), timed="burst")
    assert costs.latency_ms == pytest.approx([1, 2])
    assert costs.plain_ms.tolist() == [1, 1]


def test_a_lock_is_a_ceiling_that_the_power_limit_still_undercuts():
    work = kernels(timed(1, 800, 1, 3000))
    held = predict(work, device="T4", lock_clock_mhz=400)
    assert held.latency_ms == pytest.approx(6000)
    assert "lock_not_held" not in [note.code for note in held.notes]
    above = predict(work, device="T4", lock_clock_mhz=1200)
    assert above.final_clock_mhz == pytest.approx(800)
    assert "lock_not_held" in [note.code for note in above.notes]


def test_a_given_power_is_kept_and_a_limit_acts_only_above_it():
    def run(power_w, **options):
        return predict(kernels({"latency_ms": 1000, "power_w": power_w}), device="V100", **options)

    assert (run(20).energy_j, run(250).energy_j) == pytest.approx((20, 250))
    assert run(120, power_limit_w=150).latency_ms == pytest.approx(1000)
    assert run(250, power_limit_w=150).latency_ms > 1100
    assert run(250, power_limit_w=150).mean_power_w <= 150


def test_a_higher_limit_speeds_up_a_throttled_laptop():
    assert (
        predict(LAYER, device="RTX 3060M", power_limit_w=130, loops=20).latency_ms
        < predict(LAYER, device="RTX 3060M", loops=20).latency_ms
    )


def test_timings_move_to_another_gpu_by_shape_or_by_kind():
    on_a100_ms, on_t4_ms = (costs_of(MATMUL, device=device).latency_ms[0] for device in ("A100", "T4"))
    rows = MATMUL | {"latency_ms": 2 * on_a100_ms}, {"op": "norm", "latency_ms": 10}, {"op": "idle", "latency_ms": 7}
    moved = predict(kernels(*rows), device="T4", measured_on="A100")
    shaped_ms, scaled_ms, idle_ms = moved.kernels["latency_ms"]
    assert (shaped_ms, idle_ms) == pytest.approx((2 * on_t4_ms, 7), rel=1e-3)
    assert 40 < scaled_ms < 80
    assert moved.kernels["origin"].to_list() == ["shapes", "scaled", "idle"]
    assert moved.measured_on == "NVIDIA A100-SXM4-40GB"


def test_a_trace_from_an_unknown_gpu_needs_a_device_and_says_what_it_assumes():
    trace = kernels({"latency_ms": 5, "timed": "sequence"}, measured_on="Future GPU")
    with pytest.raises(GpuwhyError, match=r"Future GPU.*--device"):
        predict(trace)
    assert "assumed_measured_on" in [note.code for note in predict(trace, device="L4").notes]
