"""Logs as shell loops, job launchers and people's own scripts write them."""

import json
import random

import pytest

import gpuwhy
from tests.readers.logs.checks import assert_is_the_run, notes, values
from tests.readers.logs.samples import ROWS, SMI_CSV, START_S, WHOLE_RUN

LINE_FORMATS = ["nvidia-smi CSV", "dcgmi dmon", "nvidia-smi dmon", "nvidia-smi table", "rocm-smi"]


def table(header, row):
    return header + "\n" + "".join(row(*cells) + "\n" for cells in ROWS)


def polls(header, row, count=6):
    return header + "\n" + "".join(row(poll) + "\n" for poll in range(count))


@pytest.mark.parametrize("name", LINE_FORMATS)
@pytest.mark.parametrize(("label", "host"), [("{}: ", "task {}"), ("[1,{}]<stdout>:", "task {}"), ("n{}: ", "n{}")])
def test_labelled_lines_are_not_mixed(read, name, label, host):
    lines = WHOLE_RUN[name].decode().splitlines()
    telemetry = read("".join(f"{label.format(task)}{line}\n" for line in lines for task in (0, 1)))
    assert [(gpu.host, gpu.id) for gpu in telemetry.gpus] == [(host.format(task), id) for task in "01" for id in "01"]
    assert values(telemetry, "gpu_util_pct", 2) == [10, 40, 70, 100]


def test_one_task_among_others_that_print_no_log(read):
    telemetry = read("".join(f"0: {line}\n1: loss 0.5\n" for line in SMI_CSV.splitlines()))
    assert [(gpu.host, gpu.id) for gpu in telemetry.gpus] == [(None, "0"), (None, "1")]
    assert "9 lines" in notes(telemetry)["skipped_lines"]


HOME_MADE = {
    "time on the first GPU alone": table(
        "timestamp,run,index,gpu_util,power_w",
        lambda poll, gpu, util, power: f"{START_S + poll},a," * (gpu == 0) + f"{gpu}, {util}, {power}",
    ),
    "time on the first GPU alone, and no index": table(
        "timestamp,gpu_util,power_w",
        lambda poll, gpu, util, power: f"{START_S + poll}," * (gpu == 0) + f"{util}, {power}",
    ),
    "name=value after the GPU": table(
        "", lambda poll, gpu, util, power: f"11:06:4{poll} cuda:{gpu} util={util}% power={power}W"
    ),
    "ts before a CSV": table(
        "Mar 13 11:06:40 index, utilization.gpu [%], power.draw [W]",
        lambda poll, gpu, util, power: f"Mar 13 11:06:4{poll} {gpu}, {util} %, {power} W",
    ),
    "ts before a report": "".join(
        f"2026-03-13T11:06:40.5Z {line}\n" for line in WHOLE_RUN["nvidia-smi -q"].decode().splitlines()
    ),
    "unknown name for the time": table(
        "logged,local_rank,gpu_util,power_w", lambda poll, gpu, util, power: f"11:06:4{poll},{gpu},{util},{power}"
    ),
    "the host's power too": table(
        "time,gpu,power_w,gpu_power_w,gpu_util", lambda poll, gpu, util, power: f"{poll},{gpu},900,{power},{util}"
    ),
    "spaces": table(
        "timestamp            GPU  GFX_UTIL  Power (W)",
        lambda poll, gpu, util, power: f"2026-03-13 11:06:4{poll}  {gpu:3}  {util:6} %  {power:6}",
    ),
    "name=value": table(
        "starting, lr=0.1",
        lambda poll, gpu, util, power: f"[11:06:4{poll}] gpu={gpu} util={util}%, power={power} W time=0.3s\nloss=2",
    ),
}


@pytest.mark.parametrize("name", HOME_MADE)
def test_home_made_logs(read, name):
    assert_is_the_run(read(HOME_MADE[name]))


def test_a_time_column_is_found_by_its_cells_but_bytes_are_none(read):
    timed = read(polls("epoch,gpu_util", lambda poll: f"{START_S + 5 * poll},90", 3))
    assert values(timed, "time_s") == [0, 5, 10]
    assert "assumed_interval" in notes(read(polls("rss,gpu_util", lambda poll: f"{START_S + 5 * poll},90")))


def test_dmon_as_csv_keeps_its_own_units(read):
    telemetry = read("#gpu, pwr, sm, mem, pviol, smutil\n#Idx, W, %, %, %, %\n" + "0, 69, 99, 10, 40, 70\n" * 2)
    for field, value in {"gpu_util_pct": 99, "sm_active_pct": 70, "power_violation_pct": 40}.items():
        assert values(telemetry, field) == [value] * 2


@pytest.mark.parametrize(
    "text",
    [
        polls("time,gpu_util,memory_util", lambda poll: f"{poll},{97 + poll % 3},91.37"),
        polls("time,cpu_util,mem_util,gpu_util", lambda poll: f"{poll},20,{88 + poll},99"),
    ],
)
def test_memory_that_is_full_is_not_bandwidth(saved, text):
    assert gpuwhy.diagnose(saved(text)).gpus[0].bottleneck == "busy"


def test_memory_in_gib(read):
    assert values(read("gpu_util,memory_used,memory_total\n90,10.5,24.0\n"), "mem_used_mib") == [10752]


def test_several_values_in_a_cell_are_not_one_number(read):
    telemetry = read(polls("time,gpu_util,power_w,temp_c", lambda poll: f'{poll},90,200 50,"[60, 40]"'))
    assert telemetry.samples.columns == ["gpu", "time_s", "gpu_util_pct"]
    assert "6 of power_w and 6 of temp_c" in notes(telemetry)["dropped_values"]


def test_names_in_another_script_are_told_apart(read):
    text = polls("时间,GPU利用率,GPU温度", lambda poll: f"11:06:4{poll},90,55", 2)
    assert values(read(text, column_map={"GPU利用率": "gpu_util_pct", "GPU温度": "temp_c"}), "gpu_util_pct") == [90, 90]


def test_the_wake_up_glitch_in_whole_watts(read):
    laptop = read("# gpu pwr sm\n0 590 0\n0 9 0\n0 590 30\n0 30 40\n")
    assert values(laptop, "power_w") == [None, 9, None, 30]
    assert values(read("# gpu pwr sm\n0 90 0\n0 590 100\n0 95 0\n"), "power_w") == [90, 590, 95]


def test_a_damaged_parquet_file_prints_nothing(saved, capfd):
    content, chance, refused = WHOLE_RUN["Parquet"], random.Random(2), 0
    for _ in range(40):
        damaged = bytearray(content)
        damaged[chance.randrange(4, len(content) - 8)] = chance.randrange(256)
        try:
            gpuwhy.read(saved(bytes(damaged)))
        except gpuwhy.GpuwhyError:
            refused += 1
    assert refused
    assert capfd.readouterr().err == ""


def test_another_programs_lines_are_no_second_gpu(read):
    row = "2026/03/13 11:06:4{0}.000, 90 %, 200 W\n{0}, 0.53".format
    telemetry = read(polls("timestamp, utilization.gpu [%], power.draw [W]", row))
    assert len(telemetry.gpus) == 1
    assert values(telemetry, "time_s") == [0, 1, 2, 3, 4, 5]
    assert values(telemetry, "gpu_util_pct") == [90] * 6


def test_a_small_number_among_dates_is_no_time(read):
    telemetry = read(polls("time,gpu_util", lambda poll: f"{START_S + poll},90", 3) + "6,54\n")
    assert values(telemetry, "time_s") == [0, 1, 2]
    assert "skipped_lines" in notes(telemetry)


def test_words_over_numbers_are_no_table(refusal):
    assert "no GPU log" in refusal("GPU power and temperature\nwere 90 and 80\n")


def test_series_that_name_no_gpu_are_not_mixed(read):
    result = [
        {"metric": {"__name__": "DCGM_FI_DEV_GPU_UTIL", "pod": pod}, "values": [[START_S, util], [START_S + 30, util]]}
        for pod, util in (("a", "90"), ("b", "10"))
    ]
    telemetry = read(json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}}))
    assert [gpu.id for gpu in telemetry.gpus] == ["pod=a", "pod=b"]
    assert [values(telemetry, "gpu_util_pct", gpu) for gpu in (0, 1)] == [[90, 90], [10, 10]]
    assert "each pod" in notes(telemetry)["assumed_gpus"]


def test_name_value_lines_with_decimal_commas(read):
    telemetry = read("gpu_util=70,power=161,5W,temp=60\n" * 2)
    assert (values(telemetry, "gpu_util_pct"), values(telemetry, "power_w")) == ([70, 70], [161.5, 161.5])
