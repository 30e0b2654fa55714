import itertools
import json
import re
import threading

import polars as pl
import pytest

import gpuwhy
from gpuwhy.model.fields import ClockEvent
from gpuwhy.readers import source
from gpuwhy.readers.logs.normalize import row_times
from gpuwhy.readers.logs.parse import csv_rows, wide_table
from tests.readers.logs import samples
from tests.readers.logs.checks import assert_is_clean, assert_is_the_run, notes, values
from tests.readers.logs.samples import DCGMI, ROWS, SMI_CSV, START_S, WHOLE_RUN, braces, labels, lines, polls, stamp


@pytest.mark.parametrize("name", WHOLE_RUN)
def test_every_format_gives_the_same_run(read, name):
    telemetry = read(WHOLE_RUN[name])
    assert telemetry.format == name.partition("/")[0]
    assert_is_the_run(telemetry)
    assert_is_clean(telemetry)


@pytest.mark.parametrize("name", WHOLE_RUN)
def test_blocks_may_end_anywhere(read, monkeypatch, name):
    monkeypatch.setattr(source, "BLOCK_BYTES", 150)
    monkeypatch.setattr(source, "_LOOK_AHEAD_BYTES", 0)  # or each block would run on to the end of its line
    monkeypatch.setattr(wide_table, "LEAST_MEMO_CELLS", 1)
    assert_is_the_run(read(WHOLE_RUN[name]))


def _prefixed(text, prefix):
    return "".join(prefix(max(number - 2, 0) // 2) + line for number, line in enumerate(text.splitlines(True)))


@pytest.mark.parametrize(
    "text",
    [
        "$ dcgmi dmon -e 203,155\n" + re.sub(" +", " ", DCGMI) + "\n\ndmon was stopped due to receiving a signal\n",
        lines(
            "# Entity  POWER  GPUTL\n      Id      W", lambda _, gpu, util, power: f"     GPU {gpu}  {power}  {util}"
        ),
        _prefixed(DCGMI, lambda poll: f"[{stamp(poll, '%Y-%m-%d %H:%M:%S.250')}] "),
        _prefixed(DCGMI, lambda poll: f"{START_S + poll}.123456789 "),
        _prefixed(DCGMI, lambda poll: f"{stamp(poll, '%b %d %H:%M:%S')} "),
        lines(
            "#Entity DVNAM GPUTL POWER\nID W", lambda _, gpu, util, power: f"GPU {gpu} NVIDIA H100 PCIe {util} {power}"
        ),
        lines(
            "#Entity   GPUTL   SMACT   POWER  \nID", lambda _, gpu, util, power: f"GPU {gpu}     {util:<16}{power}     "
        ),
        polls(lambda poll: f"{stamp(poll)}\n#Entity GPUTL POWER\nID W\n", lambda _, gpu, u, w: f"GPU {gpu} {u} {w}\n"),
    ],
    ids=["pasted", "version 2", "ts", "epoch", "ts without a year", "name", "blank cell", "date in a loop"],
)
def test_dcgmi_layouts(read, text):
    assert_is_the_run(read(text))


def test_dcgmi_header_that_changes(read):
    telemetry = read("#Entity GPUTL POWER\nID W\nGPU 0 10 50\n#Entity POWER SMACT\nID W\nGPU 0 60 0.5\n")
    assert telemetry.samples.drop("gpu", "time_s").rows() == [(10, None, 50), (None, 50, 60)]


def test_dcgmi_rows_without_a_header_need_the_field_ids(read, refusal):
    text = "GPU 0     80   0.500\nGPU 0     90   0.700\n"
    assert "--columns" in refusal(text)
    assert values(read(text, columns="203,1002"), "sm_active_pct") == [50, 70]


def test_interval_comes_from_the_option_or_the_echoed_command(read):
    assert values(read("dcgmi dmon -e 203,155 -d 100\n" + DCGMI), "time_s") == [0, 0.1, 0.2, 0.3]
    telemetry = read(DCGMI, interval_s=5)
    assert (values(telemetry, "time_s"), telemetry.interval_s, notes(telemetry)) == ([0, 5, 10, 15], 5, {})


def test_dcgmi_instances_go_under_their_gpu(read):
    telemetry = read(samples.MIG_DCGMI)
    assert (values(telemetry, "power_w"), values(telemetry, "gr_active_pct")) == ([200] * 3, [40] * 3)
    instances = telemetry.instances.unique(["gpu", "instance"], maintain_order=True)
    assert instances.select("gpu", "instance", "gr_active_pct").rows() == [(0, "0", 90), (0, "1", 0), (1, "7", 70)]
    assert "power_w" not in instances.columns


def test_instances_stamped_a_moment_apart_are_one_poll(read):
    rows = (f"{START_S + poll}.00{n} GPU-I {n} 0.5 200\n" for poll in range(3) for n in (0, 1))
    assert values(read("#Entity GRACT POWER\n" + "".join(rows)), "time_s") == [0, 1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "| NVIDIA-SMI 535.54 |\n|   0  NVIDIA A100-SXM4-40GB  On | 00000000:07:00.0 Off |   On |\n"
        "| N/A   30C    P0    88W / 400W |     75MiB / 40960MiB |     N/A      Default |\n"
        "|  0    1   0   0  |     50MiB / 19968MiB | 42      0 |  3   0    2    0    0 |\n"
        "|  0    2   0   1  |     25MiB / 19968MiB | 42      0 |  3   0    2    0    0 |\n",
        "==NVSMI LOG==\nGPU 00000000:07:00.0\n"
        + "".join(
            f"    MIG Device\n        Index : 0\n        GPU Instance ID : {n}\n        FB Memory Usage\n"
            f"            Used : {used} MiB\n"
            for n, used in ((1, 50), (2, 25))
        )
        + "    FB Memory Usage\n        Used : 75 MiB\n    GPU Power Readings\n        Power Draw : 88 W\n",
        "time,gpu,GPU_I_ID,power_w,mem_used_mib\n5,0,1,88,50\n5,0,2,88,25\n",
        "time,entity_type,entity_id,POWER,FBUSD\n5,GPU,0,88,75\n5,GPU-I,1,88,50\n5,GPU-I,2,88,25\n",
    ],
    ids=["table", "-q", "CSV", "CSV with entities"],
)
def test_mig_in_other_formats(read, text):
    telemetry = read(text)
    assert telemetry.samples["power_w"].to_list() == [88]
    assert telemetry.instances.select("instance", "mem_used_mib").rows() == [("1", 50), ("2", 25)]


def test_headerless_csv(read, refusal):
    text = SMI_CSV.partition("\n")[2]
    assert "--columns" in refusal(text)
    assert "names 2, but its rows have 5" in refusal(text, columns="index,name")
    assert_is_the_run(read(text, columns="timestamp,index,name,utilization.gpu,power.draw"))


def test_gpus_without_an_index_are_told_apart_by_timing(read):
    text = lines(
        "timestamp, utilization.gpu, power.draw", lambda poll, gpu, u, w: f"{stamp(poll)[:-1]}{gpu * 4}, {u}, {w}"
    )
    assert_is_the_run(read(text))
    assert len(read(text, gpu_count=1).gpus) == 1


def test_gpus_without_index_or_time_are_told_apart_by_steady_readings(read):
    text = lines("utilization.gpu, power.draw, memory.used", lambda _, gpu, u, w: f"{u}, {w}, {300 + gpu * 9000}")
    assert_is_the_run(read(text))
    assert_is_the_run(read(lines("util,power", lambda _, gpu, u, w: f"{u},{w}"), gpu_count=2))


def test_a_stalling_gpu_is_not_taken_for_two(read):
    text = "time,util,temp\n" + "".join(f"10:00:{n // 2:02},{n % 2 * 100},{60 + n // 9}\n" for n in range(40))
    assert values(read(text), "time_s") == [n / 2 for n in range(40)]


def test_a_row_number_is_no_gpu_index(read):
    assert len(read("index,time,gpu_util\n" + "".join(f"{n},{n},50\n" for n in range(9))).gpus) == 1


def test_scale_is_the_documented_one(read):
    telemetry = read("gpu_util,sm_active,dram_active_pct,TOTEC,PVIOL,temp_f\n1,1,1,2000,3000000000,122\n")
    assert telemetry.samples.drop("gpu", "time_s").row(0) == pytest.approx((1, 100, 1, 2, 50, 3))


def test_a_ratio_that_runs_to_100_is_a_percentage(read):
    telemetry = read("sm_active\n0\n0.5\n45\n90\n")
    assert values(telemetry, "sm_active_pct") == [0, 0.5, 45, 90]
    assert "assumed_scale" in notes(telemetry)


def test_map_names_unknown_columns(read, refusal):
    text = lines("when,card_no,busy,juice,loss", lambda poll, gpu, u, w: f"{poll},{gpu},{u},{w * 1000},0.3")
    assert "--map" in refusal(text)
    telemetry = read(
        text, column_map={"when": "time", "card_no": "gpu", "busy": "gpu_util_pct", "juice": "power_w[mW]"}
    )
    assert_is_the_run(telemetry)
    assert "loss" in notes(telemetry)["ignored_columns"]
    assert "Did you mean gpu_util_pct" in refusal(text, column_map={"busy": "gpu_utl_pct"})


def test_a_column_for_each_gpu(read):
    rows = (f"{a[0]},{a[2]},{a[3]},{b[2]},{b[3]}\n" for a, b in zip(ROWS[::2], ROWS[1::2], strict=True))
    assert_is_the_run(read("time,gpu0_util,gpu0_power_w,gpu1_util,gpu1_power_w\n" + "".join(rows)))


def test_phases_and_owners_of_a_csv(read):
    telemetry = read("time,phase,job,util\n0,load,7,0\n1,train,7,90\n2,train,,90\n")
    assert telemetry.marks.rows() == [(0, "load"), (1, "train")]
    assert telemetry.owners.select("time_s", "job").rows() == [(0, "7"), (1, "7")]


def test_pmon_sums_processes(read):
    telemetry = read(samples.PMON)
    assert (values(telemetry, "gpu_util_pct"), values(telemetry, "gpu_util_pct", 1)) == ([75, 100], [0, 0])
    assert telemetry.processes.select("time_s", "pid", "name", "gpu_util_pct").rows()[1:3] == [
        (0, 4002, "render", 45),
        (1, 4001, "python a.py", 70),
    ]


@pytest.mark.parametrize("name", ["nvidia-smi table", "nvidia-smi -q", "nvidia-smi XML"])
def test_processes_of_reports(read, name):
    processes = read(WHOLE_RUN[name]).processes.filter(gpu=1)
    assert processes.select("time_s", "pid", "mem_used_mib").rows() == [(poll, 711, 900) for poll in range(4)]


def test_table_of_an_old_driver_and_one_cut_by_grep(read):
    readings = "| 22%   34C    P8    16W / 250W |      0MiB / 12206MiB |      7%      Default |\n"
    named = "| NVIDIA-SMI 352.39 |\n|   0  GeForce GTX TIT...  Off  | 0000:02:00.0     Off |      N/A |\n"
    assert values(read((named + readings) * 2), "gpu_util_pct") == values(read(readings * 2), "gpu_util_pct") == [7, 7]


def test_gpu_z(read):
    telemetry = read(samples.GPU_Z)
    assert telemetry.samples.select("gpu_util_pct", "power_w", "temp_c", "clock_events").rows() == [
        (98, 199.5, 61.5, ClockEvent.SW_POWER_CAP),
        (None, 20.5, 55, ClockEvent.GPU_IDLE),
    ]


def test_hwinfo_footer_names_the_gpus(read):
    text = WHOLE_RUN["HWiNFO"].decode()
    footer = ",,Memory Timings," + '"GPU [#0]: Radeon: ",' * 2 + '"GPU [#1]: NVIDIA GeForce RTX 3080: ",' * 2
    telemetry = read(text + text.partition("\n")[0] + "\n" + footer + "\n")
    assert_is_the_run(telemetry)
    assert telemetry.gpus[1].name == "NVIDIA GeForce RTX 3080"
    assert "mem_clock_mhz" not in telemetry.samples.columns


def test_amd_mem_is_a_temperature_in_metric_and_a_utilization_in_monitor(read):
    assert values(read(WHOLE_RUN["amd-smi"]), "mem_temp_c")[0] == 41
    assert values(read("gpu,power_usage,gfx,mem\n0,300,97,41\n"), "mem_util_pct") == [41]


def test_grafana_legends_take_their_metric_from_the_title_or_map(saved, refusal, read):
    text = '"Time","node-a GPU 0","node-b GPU 0"\n2026-03-13 10:00:00,45%,0%\n2026-03-13 10:00:30,55%,\n'
    assert "--map '*=gpu_util_pct'" in refusal(text)
    by_title = gpuwhy.read(saved(text, "GPU Utilization-data-as-joinbyfield-2026-03-13 10_05_00.csv"))
    for telemetry in (by_title, read(text, column_map={"*": "gpu_util_pct"})):
        assert [(gpu.host, gpu.id) for gpu in telemetry.gpus] == [("node-a", "0"), ("node-b", "0")]
        assert telemetry.samples["gpu_util_pct"].to_list() == [45, 55, 0]


@pytest.mark.parametrize(
    "line",
    [
        lambda poll, text: f"### {stamp(poll * 30, '%Y-%m-%dT%H:%M:%SZ')}\n{text}",
        lambda poll, text: f"{text} {(START_S + poll * 30) * 1000}",
        lambda poll, text: f"{stamp(poll * 30)} {text}",
    ],
    ids=["line between", "own timestamp", "prefix"],
)
def test_times_of_scrapes(read, line):
    series = "DCGM_FI_DEV_GPU_UTIL" + braces(labels(0, pod="a} 5"))
    telemetry = read("".join(line(poll, f"{series} {poll + 50}") + "\n" for poll in range(3)))
    assert telemetry.samples.select("time_s", "gpu_util_pct").rows() == [(0, 50), (30, 51), (60, 52)]
    assert telemetry.start_unix_s == START_S


def test_nvidia_gpu_exporter(read):
    uuid = 'uuid="{}"'.format(samples.UUIDS[0].removeprefix("GPU-"))
    telemetry = read(
        f'nvidia_smi_gpu_info{{name="Tesla T4",{uuid}}} 1\nnvidia_smi_utilization_gpu_ratio{{{uuid}}} 0.5\n'
        f"nvidia_smi_clocks_current_sm_clock_hz{{{uuid}}} 1.59e+09\n"
    )
    assert telemetry.samples.select("gpu_util_pct", "sm_clock_mhz").row(0) == (50, 1590)
    assert (telemetry.gpus[0].name, telemetry.gpus[0].uuid) == ("Tesla T4", samples.UUIDS[0])


def test_prometheus_errors_and_unnamed_series(read, refusal):
    assert "parse error" in refusal('{"status":"error","errorType":"bad_data","error":"parse error"}')
    assert "no series" in refusal(samples.prometheus())
    vector = json.dumps({"data": {"resultType": "vector", "result": [{"metric": labels(0), "value": [START_S, "7"]}]}})
    assert "--map value=" in refusal(vector)
    assert values(read(vector, column_map={"value": "gpu_util_pct"}), "gpu_util_pct") == [7]


@pytest.mark.parametrize("name", ["JSON records", "rocm-smi/json", "amd-smi/json", "Prometheus JSON"])
def test_a_torn_json_document_costs_only_itself(read, name):
    text = WHOLE_RUN[name].decode()
    opening = text.index("{")
    telemetry = read(text[: opening + 40] + "\n" + text)
    assert values(telemetry, "gpu_util_pct") == samples.UTIL_PCT[0]
    assert "1 line" in notes(telemetry)["skipped_lines"]


@pytest.mark.parametrize("between", ["", "\n", "\nFri Mar 13 11:06:40 UTC 2026\n"])
def test_prometheus_replies_that_a_loop_appended(read, between):
    replies = (
        samples.prometheus((metric, labels(gpu), found[gpu])) for metric, found in samples.METRICS for gpu in (0, 1)
    )
    assert_is_the_run(read(between.join(replies)))


def test_simulated_logs_say_so(read):
    assert read("# simulated by a test\n" + SMI_CSV).simulated
    assert not read(SMI_CSV).simulated


def test_nvml_units_that_a_script_left_unconverted(read):
    telemetry = read(f"power,memory_used\n65000,{2**30}\n70500,{2**32}\n")
    assert telemetry.samples.select("power_w", "mem_used_mib").rows() == [(65, 1024), (70.5, 4096)]
    assert "assumed_scale" in notes(telemetry)


def test_a_utilization_of_0_to_1_is_questioned(read):
    text = "gpu_util\n0.25\n0.98\n"
    assert "[ratio]" in notes(read(text))["assumed_scale"]
    assert values(read(text, column_map={"gpu_util": "gpu_util_pct[ratio]"}), "gpu_util_pct") == [25, 98]


def test_date_lines_time_a_csv(read):
    header = "index, utilization.gpu [%], power.draw [W]"
    telemetry = read(
        polls(
            lambda poll: f"{stamp(poll, '%a %d %b %Y %r UTC')}\n{header}\n", lambda _, n, u, w: f"{n}, {u} %, {w} W\n"
        )
    )
    assert_is_the_run(telemetry)
    assert telemetry.start_unix_s == START_S


def test_a_loop_that_clears_the_screen_is_still_read(read):
    assert_is_the_run(read(WHOLE_RUN["nvidia-smi table"].replace(b"Fri Mar", b"\x1b[H\x1b[2J\x1b[3JFri Mar")))


def test_a_large_logs_next_block_is_split_while_the_first_is_converted(read, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 150)
    meeting = Meeting()
    meets_on_calls(monkeypatch, csv_rows.CellReader, "_regular_cells", meeting, calls={1})
    meets_on_calls(monkeypatch, wide_table.WideTable, "add", meeting, calls={0})
    assert_is_the_run(read(SMI_CSV))
    assert len(meeting.passed) == 2


def test_a_large_logs_columns_are_put_in_order_side_by_side(read, monkeypatch):
    monkeypatch.setattr(row_times, "_LARGE_ROWS", 1)
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 2)
    meeting = Meeting()
    meets_on_calls(monkeypatch, pl.Series, "rechunk", meeting, calls={0, 1})
    assert_is_the_run(read(SMI_CSV))
    assert len(meeting.passed) == 2


@pytest.mark.parametrize("stretch_rows", [1, 3, 4])
def test_rows_may_be_put_in_order_a_stretch_at_a_time(read, monkeypatch, stretch_rows):
    monkeypatch.setattr(row_times, "_CACHED_ROWS", stretch_rows)
    assert_is_the_run(read(SMI_CSV))


class Meeting(threading.Barrier):
    def __init__(self):
        super().__init__(2, timeout=20)
        self.passed = []


def meets_on_calls(monkeypatch, owner, name, meeting, calls):
    """These calls of the method wait for another, which only a second thread can make."""
    method, numbers = getattr(owner, name), itertools.count()

    def waiting(*arguments):
        if next(numbers) in calls:
            meeting.passed.append(meeting.wait())
        return method(*arguments)

    monkeypatch.setattr(owner, name, waiting)


def test_a_utilization_called_gpu_makes_no_gpus(read, refusal):
    text = "time,gpu,power\n0,0,20\n1,35,50\n2,99,70\n3,99,70\n"
    assert "--map gpu=gpu_util_pct" in refusal(text)
    assert values(read(text, column_map={"gpu": "gpu_util_pct"}), "gpu_util_pct") == [0, 35, 99, 99]


def test_a_spliced_index_makes_no_gpu(read):
    telemetry = read("gpu,util\n" + "0,50\n" * 10 + "0140,50\n")
    assert (len(telemetry.gpus), "1 line" in notes(telemetry)["skipped_lines"]) == (1, True)


def test_gputil(read):
    assert read("id,load,memoryUtil\n0,0.5,0.9\n").samples.drop("gpu", "time_s").to_dicts() == [{"gpu_util_pct": 50}]
