"""One test for each kind of fault that users of other tools have reported."""

import re

import pytest

from gpuwhy.model.fields import ClockEvent
from tests.readers.logs import samples
from tests.readers.logs.checks import assert_is_the_run, notes, values
from tests.readers.logs.samples import UUIDS, braces, labels, prometheus, stamp

UTIL, POWER, ENERGY = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"


def table(step_s=1, **columns):
    rows = zip(*columns.values(), strict=True)
    return f"time,{','.join(columns)}\n" + "".join(
        f"{n * step_s},{','.join(map(str, row))}\n" for n, row in enumerate(rows)
    )


def scrape(*series):
    return "".join(f"{metric}{braces(pairs)} {value}\n" for metric, pairs, value in series)


def test_blank_markers_are_missing_and_a_large_counter_is_not(read):
    readings = {
        UTIL: 2147483633,
        "DCGM_FI_DEV_GPU_TEMP": 9223372036854775792,
        "DCGM_FI_PROF_PCIE_RX_BYTES": "1.40737488355328e+14",
        "DCGM_FI_DEV_POWER_VIOLATION": 9223372036854776000,
        "DCGM_FI_DEV_THERMAL_VIOLATION": 2**47,
        ENERGY: 7_000_000_000,
    }
    telemetry = read(scrape(*((metric, labels(0), value) for metric, value in readings.items())))
    assert telemetry.samples.drop("gpu", "time_s").to_dicts() == [
        {"energy_total_j": 7e6, "thermal_violation_s": 140737.488355}
    ]
    assert "1 of gpu_util_pct" in notes(telemetry)["dropped_values"]


def test_garbage_is_dropped_not_clamped(read):
    telemetry = read("#Entity GPUTL POWER\nGPU 0 5 40\nGPU 0 4294967295 41\nGPU 0 101 42\n")
    assert (values(telemetry, "gpu_util_pct"), values(telemetry, "power_w")) == ([5, None, None], [40, 41, 42])


def test_spellings_of_not_available_are_null_without_a_note(read):
    telemetry = read(table(util=["[N/A]", "60 %", "[Unknown Error]", "N/A"], power=["[Not Supported]"] * 4))
    assert values(telemetry, "gpu_util_pct") == [None, 60, None, None]
    assert ("power_w" in telemetry.samples.columns, notes(telemetry)) == (False, {})


def test_mig_power_counts_once_and_its_dead_utilization_goes(read):
    slices = [labels(0, GPU_I_ID=str(n), GPU_I_PROFILE="1g.10gb") for n in (3, 12)]
    readings = ((POWER, (150, 150)), (UTIL, (0, 0)), ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", (0.8, 0)))
    telemetry = read(scrape(*((metric, *pair) for metric, both in readings for pair in zip(slices, both, strict=True))))
    assert telemetry.samples.drop("gpu", "time_s").to_dicts() == [{"power_w": 150}]
    assert telemetry.instances.select("instance", "gr_active_pct", "gpu_util_pct").rows() == [
        ("3", 80, None),
        ("12", 0, 0),
    ]


def test_a_new_pod_is_not_a_new_gpu(read):
    exporter = labels(0, pod="metrics-7", namespace="ops", cluster="east")
    telemetry = read(
        prometheus(
            (UTIL, exporter | {"exported_pod": "train", "exported_namespace": "ml"}, [80, None, None]),
            (UTIL, exporter, [None, 0, None]),
            (UTIL, exporter | {"exported_pod": "serve", "exported_namespace": "web"}, [None, None, 40]),
        )
    )
    assert (len(telemetry.gpus), values(telemetry, "gpu_util_pct")) == (1, [80, 0, 40])
    owners = telemetry.owners.select("pod", "namespace", "cluster").rows()
    assert owners == [("train", "ml", "east"), (None, None, "east"), ("serve", "web", "east")]


def test_readings_copied_to_each_pod_count_once(read):
    telemetry = read(scrape(*((POWER, labels(0, pod=pod), 55) for pod in "abc")) * 2)
    assert values(telemetry, "power_w") == [55, 55]
    assert telemetry.owners["pod"].to_list() == list("abcabc")


def test_a_counter_reset_is_noted_and_kept(read):
    telemetry = read(table(TOTEC=[900_000, 950_000, 2000, 52_000]))
    assert values(telemetry, "energy_total_j") == [900, 950, 2, 52]
    assert "after 2 s" in notes(telemetry)["counter_reset"]


def test_a_stray_counter_reading_is_no_reset(read):
    telemetry = read(table(TOTEC=[900_000, 0, 1_000_000, 77_000_000, 1_100_000]))
    assert values(telemetry, "energy_total_j") == [900, None, 1000, None, 1100]
    assert set(notes(telemetry)) == {"dropped_values"}


def test_throttle_reasons_under_both_names(read):
    text = "".join(
        f"timestamp, clocks_{name}_reasons.sw_power_cap, clocks_{name}_reasons.hw_slowdown\n{stamp(poll)}, {flags}\n"
        for poll, (name, flags) in enumerate([("throttle", "Active, Not Active"), ("event", "Not Active, Active")])
    )
    assert values(read(text), "clock_events") == [ClockEvent.SW_POWER_CAP, ClockEvent.HW_SLOWDOWN]


@pytest.mark.parametrize(
    "text",
    [
        "power.draw [W];clocks.sm\n61,500;1.590\n62,25;900\n",
        'power.draw [W],clocks.sm\n61.5,"1,590"\n62.25,900\n',
        "power.draw [W], clocks.sm\n61,50 W, 1590 MHz\n62,25 W, 900 MHz\n",
    ],
)
def test_decimal_commas_and_digit_groups(read, text):
    assert read(text).samples.select("power_w", "sm_clock_mhz").rows() == [(61.5, 1590), (62.25, 900)]


def test_a_process_name_in_an_unknown_encoding(read):
    xml = samples.WHOLE_RUN["nvidia-smi XML"].replace(b"a & b", "C:\\训练\\run.exe".encode("gbk"))
    assert re.fullmatch(r"C:\\[^\x00-\x7f]+\\run\.exe", read(xml).processes["name"][0])


def test_a_jobs_gpu_0_is_matched_by_uuid(read):
    header = "timestamp,index,uuid,utilization.gpu\n"
    host = header + "".join(f"{stamp(poll)},{gpu},{UUIDS[gpu]},{gpu * 90}\n" for poll in range(2) for gpu in (0, 1))
    job = header + "".join(f"{stamp(poll)},0,{UUIDS[1]},90\n" for poll in range(2))
    telemetry = read(job, host)
    assert [gpu.id for gpu in telemetry.gpus] == ["0", "1"]
    assert telemetry.samples["gpu_util_pct"].to_list() == [0, 0, 90, 90]


def test_host_pids_are_not_claimed_for_or_against_the_job(read):
    telemetry = read(samples.WHOLE_RUN["Prometheus JSON"], samples.APPS)
    assert telemetry.processes.select("gpu", "pid", "in_job").unique().rows() == [(1, 2900001, None)]
    assert values(telemetry, "gpu_util_pct", 1) == samples.UTIL_PCT[1]


@pytest.mark.parametrize(
    "evidence",
    [{"name": ["NVIDIA GB10"] * 3}, {"memory.total": ["[N/A]"] * 3}, {"power": [290] * 3, "power_limit": [300] * 3}],
)
def test_dead_memory_utilization(read, evidence):
    telemetry = read(table(util=[95] * 3, mem_util=[0] * 3, **evidence))
    assert "mem_util_pct" not in telemetry.samples.columns
    assert "contradiction" in notes(telemetry)


def test_allocated_share_is_not_memory_utilization(read):
    telemetry = read(table(util=[90] * 3, mem_util=[25.1, 87.5, 87.5], mem_used=[251, 875, 875], mem_total=[1000] * 3))
    assert "mem_util_pct" not in telemetry.samples.columns


def test_a_frozen_exporter(read):
    readings = {UTIL: [70, 80, 75, 75, 75, 75], POWER: [60.1, 62.2] + [61.3] * 4, ENERGY: [1e6, 3e6] + [5e6] * 4}
    telemetry = read(prometheus(*((metric, labels(0), found) for metric, found in readings.items()), step_s=30))
    assert values(telemetry, "gpu_util_pct") == [70, 80, 75, None, None, None]
    assert "3 samples (90 s)" in notes(telemetry)["frozen_readings"]


def test_frozen_without_an_energy_counter(read):
    telemetry = read(table(30, util=[70, 80, 71] + [75] * 7, power=[60.112, 62.271, 60.903] + [61.337] * 7))
    assert values(telemetry, "gpu_util_pct")[3:] == [75] + [None] * 6


def test_repeats_between_refreshes_and_steady_idling_are_not_frozen(read):
    refresh = [poll // 15 for poll in range(60)]
    scraped = table(2, util=[90] * 60, power=[200.123 + n for n in refresh], TOTEC=[6e6 * (n + 1) for n in refresh])
    idle = table(30, util=[0] * 20, power=[31.11, 32.22, 30.33] + [32.83] * 17)
    assert notes(read(scraped)) == notes(read(idle)) == {}


def test_profiling_fields_stuck_at_zero(read):
    telemetry = read(table(30, GPUTL=[99] * 6, GRACT=[0.99] * 2 + [0] * 4, DRAMA=[0.4] * 2 + [0] * 4))
    assert values(telemetry, "dram_active_pct") == [40, 40, None, None, None, None]
    assert values(telemetry, "gpu_util_pct") == [99] * 6
    assert "contradiction" in notes(telemetry)


@pytest.mark.parametrize("evidence", [{"power_limit": [70] * 4}, {"name": ["Tesla T4"] * 4}, {}])
def test_the_wake_up_glitch_goes_and_real_overshoot_stays(read, evidence):
    assert values(read(table(power=[590.01, 86, 590.01, 11], **evidence)), "power_w") == [None, 86, None, 11]


def test_dmon_columns_that_a_driver_added(read):
    old = "# gpu pwr temp sm mem\n# Idx W C % %\n 0 58 62 100 97\n"
    new = "# gpu pwr gtemp mtemp sm mem jpg\n# Idx W C C % % %\n 0 58 62 - 100 97 -\n"
    assert read(old + new).samples.drop("gpu", "time_s").rows() == [(100, 97, 58, 62)] * 2


def test_a_spinning_kernel_is_believed(read):
    zeros = [0] * 9
    telemetry = read(
        table(util=[100] * 9, mem_util=zeros, DRAMA=zeros, TENSO=zeros, power=[85] * 9, power_limit=[400] * 9)
    )
    assert (values(telemetry, "mem_util_pct"), values(telemetry, "dram_active_pct")) == (zeros, zeros)
    assert notes(telemetry) == {}


def test_every_form_of_tegrastats(read):
    telemetry = read(samples.TEGRASTATS)
    assert values(telemetry, "gpu_util_pct") == [60, 70, 80, None]
    assert (values(telemetry, "sm_clock_mhz"), values(telemetry, "power_w")) == ([900] * 4, [4.5] * 4)
    assert values(telemetry, "temp_c") == [48, 49, 50, None]
    assert "SoC" in notes(telemetry)["shared_rail"]


def test_a_spike_at_rest_goes_and_a_burst_of_work_stays(read):
    assert values(read(table(util=[0] * 4, power=[9, 752, 8, 9])), "power_w") == [9, None, 8, 9]
    assert values(read(table(util=[0, 0, 100, 0], power=[60, 650, 690, 60])), "power_w") == [60, 650, 690, 60]


def test_garbage_in_a_ratio_does_not_change_its_scale(read):
    telemetry = read("#Entity SMACT\n" + "".join(f"GPU 0 {value}\n" for value in (0.5, 31.8, 44.1, 1.002)))
    assert values(telemetry, "sm_active_pct") == [50, None, None, 100]


@pytest.mark.parametrize("energy_j", [[0] * 8, [5, 4, 6, 3, 7, 2, 8, 1]], ids=["dead", "per interval"])
def test_energy_that_is_no_running_total(read, energy_j):
    telemetry = read(table(power=range(50, 58), energy_j=energy_j))
    assert ("energy_total_j" in telemetry.samples.columns, set(notes(telemetry))) == (False, {"contradiction"})


def test_a_memory_utilization_that_ignores_the_work(read):
    assert "mem_util_pct" not in read(table(util=[0, 99] * 3, mem_util=[87.3] * 6)).samples.columns


def test_the_exporters_namespace_owns_nothing(read):
    exporter = labels(0, namespace="gpu-operator")
    telemetry = read(
        prometheus((UTIL, exporter | {"exported_namespace": "ml"}, [80, None]), (UTIL, exporter, [None, 0]))
    )
    assert telemetry.owners.select("time_s", "namespace").rows() == [(0, "ml")]


@pytest.mark.parametrize("glitch_w", [590.01, 752.67, 420.69])
def test_a_glitch_needs_no_remembered_value(read, glitch_w):
    telemetry = read(table(util=[40] * 4, power=[glitch_w, 55.2, glitch_w, 48.9]))
    assert values(telemetry, "power_w") == [None, 55.2, None, 48.9]


def test_a_spike_over_the_limit_at_rest_goes(read):
    telemetry = read(table(util=[0] * 4, power=[19, 752, 18, 19], power_limit=[350] * 4))
    assert values(telemetry, "power_w") == [19, None, 18, 19]


@pytest.mark.parametrize(
    ("field", "possible", "impossible", "evidence"),
    [
        ("pcie_rx_bytes_s", 100e9, 209e9, {}),
        ("pcie_tx_bytes_s", 15e9, 40e9, {"name": ["Tesla T4"] * 2}),
        ("pcie_tx_bytes_s", 30e9, 60e9, {"pcie_gen": [4, 1]}),
        ("pcie_tx_bytes_s", 30e9, 209e9, {"pcie_gen": [1, 1]}),
        ("pcie_rx_bytes_s", 12e9, 100e9, {"util": [0, 0], "mem_util": [0, 0]}),
        ("pcie_rx_bytes_s", 12e9, 52e9, {"util": [1, 1], "mem_util": [1, 1]}),
        ("pcie_rx_bytes_s", 55e9, 131e9, {"power": [70, 300]}),
        ("nvlink_rx_bytes_s", 290e9, 4e12, {"name": ["NVIDIA A100-SXM4-40GB"] * 2}),
        ("sm_clock_mhz", 1590, 4095, {"name": ["Tesla T4"] * 2}),
        ("sm_clock_mhz", 3100, 16384, {}),
    ],
)
def test_readings_beyond_the_cards_physical_limits(read, field, possible, impossible, evidence):
    telemetry = read(table(**{field: [possible, impossible]}, **evidence))
    assert values(telemetry, field) == [possible, None]
    assert f"1 of {field}" in notes(telemetry)["dropped_values"]


def test_a_dead_engine_counter_gives_way_to_the_sms(read):
    telemetry = read(table(GRACT=[0] * 8, SMACT=[0] * 4 + [0.41] * 4))
    assert (telemetry.samples.columns[2:], set(notes(telemetry))) == (["sm_active_pct"], {"contradiction"})


@pytest.mark.parametrize(("power_w", "is_dead"), [(510, True), (120, False)])
def test_empty_sms_at_a_heavy_power_are_a_dead_counter(read, power_w, is_dead):
    telemetry = read(table(GRACT=[0.95] * 8, SMACT=[0] * 8, power=[power_w] * 8, power_limit=[700] * 8))
    assert ("sm_active_pct" not in telemetry.samples, "contradiction" in notes(telemetry)) == (is_dead, is_dead)


@pytest.mark.parametrize(("field", "working"), [("gr_active_pct", 90), ("gpu_util_pct", 95)])
def test_a_counter_that_dies_midway(read, field, working):
    telemetry = read(table(30, **{field: [working] * 3 + [0] * 4}, SMACT=[0.85] * 7))
    assert values(telemetry, field) == [working] * 3 + [None] * 4


@pytest.mark.parametrize(
    ("power_w", "evidence"),
    [
        *(([290] * 8, {"power_limit": [400] * 8}), ([640] * 8, {}), ([63] + [228] * 7, {"power_limit": [700] * 8})),
        *(([300] * 8, {"power_limit": [700] * 8, "mem_util": [30] * 8}), ([250] * 8, {"DRAMA": [0.6] * 8})),
    ],
)
def test_no_activity_at_a_working_power_is_unknown(read, power_w, evidence):
    telemetry = read(table(util=[0] * 8, power=power_w, **evidence))
    assert ("gpu_util_pct" in telemetry.samples.columns, set(notes(telemetry))) == (False, {"contradiction"})


@pytest.mark.parametrize(
    "readings",
    [
        {"power": [38] * 8, "power_limit": [70] * 8},
        {"power": [70] + [125] * 7, "power_limit": [700] * 8},
        {"power": [65] * 8, "power_limit": [100] * 8, "name": ["NVIDIA A100-SXM4-40GB"] * 8},
        {"power": [60] * 8, "power_limit": [70] * 8, "enc": [90] * 8},
        {"power": [35] * 8, "power_limit": [350] * 8, "mem_util": [45] * 8},
        {"power": [60, 350, 60, 60, 340, 60, 60, 360], "power_limit": [400] * 8},
    ],
    ids=["a warm T4", "a context", "a lowered limit", "video", "a display", "bursts between glimpses"],
)
def test_zeros_that_power_does_not_disprove_stay(read, readings):
    assert values(read(table(util=[0] * 8, **readings)), "gpu_util_pct") == [0] * 8


@pytest.mark.parametrize(
    ("util", "readings", "expected"),
    [
        ([0.9, 0.58], {"power": [290, 200], "name": ["NVIDIA A100-SXM4-40GB"] * 2}, [90, 58]),
        ([1, 1], {"power": [68, 69], "power_limit": [70] * 2}, [100, 100]),
        ([0, 0.8], {"power": [20, 160]}, [0, 80]),
        ([0.9, 0.6], {"power": [11, 12]}, [0.9, 0.6]),
        ([0.9, 0.6], {}, None),
        ([0.12, 0.17], {"power": [110, 112], "power_limit": [400] * 2}, None),
    ],
    ids=["work", "full", "power follows", "rest", "cannot tell", "light work"],
)
def test_power_settles_whether_a_utilization_is_a_fraction(read, util, readings, expected):
    telemetry = read(table(**{"utilization.gpu [%]": util}, **readings))
    assert (values(telemetry, "gpu_util_pct") if "gpu_util_pct" in telemetry.samples else None) == expected
    assert set(notes(telemetry)) == {"assumed_scale"}


def test_the_user_may_say_that_fractions_are_percent(read):
    telemetry = read(table(gpu_load=[0.9, 0.6]), column_map={"gpu_load": "gpu_util_pct"})
    assert (values(telemetry, "gpu_util_pct"), notes(telemetry)) == ([0.9, 0.6], {})


def test_two_slow_refreshes_are_not_frozen(read):
    telemetry = read(table(15, util=[90] * 16, power=[200.123] * 8 + [201.456] * 8, TOTEC=[6e6] * 8 + [3e7] * 8))
    assert notes(telemetry) == {}


def test_cumulative_link_bytes_become_a_rate(read):
    totals = [5e12, 5e12 + 3e7, 5e12 + 9e7, 1e6, 3.1e7]
    telemetry = read(prometheus(("DCGM_FI_PROF_PCIE_TX_BYTES_TOTAL", labels(0), totals), step_s=30))
    assert values(telemetry, "pcie_tx_bytes_s") == [None, 1e6, 2e6, None, 1e6]


@pytest.mark.parametrize(
    "header",
    ["#Entity   GPUTL   POWER   Loading model", "#Entity   GPUTL   POWER   INFO 12 rows", "# gpu  sm  pwr Epoch 1/9"],
)
def test_a_jobs_output_after_a_header(read, header):
    row = "GPU 0     80      61.5\n" if "Entity" in header else "    0  80  61.5\n"
    assert read(f"{header}\n{row * 3}").samples.drop("gpu", "time_s").rows() == [(80, 61.5)] * 3


@pytest.mark.parametrize("text", ["Starting", "Epoch 1: loss 0.5, accuracy 3"])
def test_a_jobs_output_after_a_csv_header(read, text):
    assert_is_the_run(read(samples.SMI_CSV.replace("[W]", f"[W]{text}")))


def test_a_column_that_comes_twice_is_named_in_a_note(read):
    assert "a second util" in notes(read("time,util,util\n0,90,0\n"))["ignored_columns"]


@pytest.mark.parametrize("rounded", ["1.7734E+12", "1.7734E+09", "1,7734E+18"])
def test_rounded_timestamps_give_way_to_the_interval(read, rounded):
    text = "timestamp;index;util\n" + "".join(f"{rounded};{row % 2};{row}\n" for row in range(10))
    assert values(read(text, interval_s=10), "time_s", 1) == [0, 10, 20, 30, 40]
    assert "rounded" in notes(read(text))["assumed_interval"]


@pytest.mark.parametrize(
    ("evidence", "is_stuck"),
    [
        ({"mem_used": [0] * 8, "mem_total": [81920] * 8}, True),
        ({"mem_used": [4] * 8}, True),
        ({"mem_used": [520] * 8}, False),
        ({"mem_used": [0] * 8}, False),
        ({"mem_used": [0] * 8, "mem_total": [122_000] * 8, "name": ["NVIDIA GB10"] * 8}, False),
    ],
)
def test_a_utilization_stuck_at_100_with_no_memory_in_use(read, evidence, is_stuck):
    telemetry = read(table(util=[100] * 8, mem_util=[0] * 8, power=[55] * 8, **evidence))
    assert ("gpu_util_pct" not in telemetry.samples) == is_stuck


@pytest.mark.parametrize(("sm_active", "left"), [(0, "gpu_util_pct"), (0.3, "gr_active_pct")])
def test_two_activity_fields_outvote_the_third(read, sm_active, left):
    telemetry = read(table(GPUTL=[0] * 8, GRACT=[1] * 8, SMACT=[sm_active] * 8))
    assert telemetry.samples.columns[2:] == [left, "sm_active_pct"]


def test_a_laptop_cannot_draw_300_watts(read):
    telemetry = read(table(name=["NVIDIA GeForce RTX 3050 Ti Laptop GPU"] * 3, power=[6, 312.13, 95]))
    assert values(telemetry, "power_w") == [6, None, 95]


def test_timestamps_rounded_to_100_seconds_give_the_interval(read):
    telemetry = read("time,util\n" + "".join(f"{1_773_400_000_000 + poll * 5000:.7E},90\n" for poll in range(60)))
    assert values(telemetry, "time_s") == list(range(0, 300, 5))


def test_a_row_of_totals_does_not_hide_the_scale(read):
    telemetry = read("time,util,power\n10:00:00,0.9,290\n10:00:01,0.8,280\nTotal,1.7,570\n")
    assert (values(telemetry, "gpu_util_pct"), set(notes(telemetry))) == ([90, 80], {"assumed_scale", "skipped_lines"})
