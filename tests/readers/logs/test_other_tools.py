"""AMD's tools, nvitop, nvtop and gpustat. The layouts follow each tool's own, and the readings are invented."""

import json

import pytest

import gpuwhy
from tests.readers.logs.checks import assert_is_clean, assert_is_the_run, notes, values
from tests.readers.logs.samples import OTHER_TOOLS, POLLS, START_S, stamp


def first_row(telemetry, gpu=0):
    row = telemetry.samples_of(gpu).drop("gpu", "time_s").row(0, named=True)
    return {field: value for field, value in row.items() if value is not None}


@pytest.mark.parametrize("name", OTHER_TOOLS)
def test_ts_may_stamp_every_line(read, name):
    text = "".join(
        f"{stamp(poll, '%b %d %H:%M:%S')} {line}\n" for poll in POLLS for line in OTHER_TOOLS[name](poll).splitlines()
    )
    telemetry = read(text)
    assert_is_the_run(telemetry)
    assert "assumed_interval" not in notes(telemetry)


@pytest.mark.parametrize("name", OTHER_TOOLS)
def test_a_date_line_may_time_each_poll(read, name):
    telemetry = read("".join(f"{stamp(poll, '%a %b %d %H:%M:%S UTC %Y')}\n{OTHER_TOOLS[name](poll)}" for poll in POLLS))
    assert_is_the_run(telemetry)
    assert "assumed_interval" not in notes(telemetry)


@pytest.mark.parametrize("name", OTHER_TOOLS)
def test_one_pasted_poll_has_both_gpus(read, name):
    telemetry = read(f"user@box:~$ ./look\n{OTHER_TOOLS[name](0)}user@box:~$ \n")
    assert telemetry.samples.select("gpu", "gpu_util_pct", "power_w").rows() == [(0, 10, 30), (1, 90, 64)]
    assert_is_clean(telemetry)


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        (
            "GPU  POWER  GPU_TEMP  MEM_TEMP  GFX_UTIL  GFX_CLOCK  MEM_UTIL  MEM_CLOCK  ENC_UTIL  ENC_CLOCK  THROTTLE  "
            "SINGLE_ECC  DOUBLE_ECC  PCIE_REPLAY  VRAM_USED  VRAM_TOTAL   PCIE_BW",
            "  0  310 W     66 °C     50 °C      88 %   2100 MHz      30 %   1300 MHz       N/A     29 MHz  UNTHROTTLED"
            "           0           0            0    2048 MB   196592 MB  165 Mb/s",
            {"gpu_util_pct": 88, "mem_util_pct": 30, "sm_clock_mhz": 2100, "mem_used_mib": 2048, "mem_temp_c": 50},
        ),
        (
            "GPU  XCP  POWER  PWR_CAP   GPU_T   MEM_T   GFX_CLK   GFX%   MEM%   ENC%   DEC%      VRAM_USAGE",
            "  0    0  310 W    750 W   66 °C     N/A  2100 MHz   88 %   30 %    N/A    0 %    2.0/ 48.0 GB\n"
            "  0    1    N/A      N/A     N/A     N/A  2100 MHz    1 %    N/A    N/A    0 %    0.3/ 48.0 GB",
            {"gpu_util_pct": 88, "power_limit_w": 750, "temp_c": 66, "mem_used_mib": 2048, "mem_total_mib": 49152},
        ),
        (
            "GPU  POWER   GFX%  PVIOL  TVIOL  TVIOL_ACTIVE  PHOT_TVIOL  VR_TVIOL  HBM_TVIOL",
            "  0  310 W   88 %   40 %    0 %         False         0 %       0 %       12 %",
            {"gpu_util_pct": 88, "power_violation_pct": 40, "thermal_violation_pct": 12},
        ),
        ("GPU  POWER  GFX_CLOCK  PCIE_BW", "  0  310 W   142 MHz  N/A Mb/s", {"sm_clock_mhz": 142}),
        ("GPU  POWER  PWR_CAP", "  0  310 W    750 W", {"power_limit_w": 750}),
        (
            "GPU  POWER   GFX%  VRAM_USED  VRAM_FREE  VRAM_TOTAL    VRAM%",
            "  0  310 W   88 %    2048 MB    6144 MB     8192 MB  25.00 %",
            {"mem_free_mib": 6144, "mem_util_pct": None},
        ),
    ],
    ids=["ROCm 6.1", "partitions", "violations", "a unit alone", "power alone", "memory"],
)
def test_amd_smi_monitor_with_any_columns(read, header, row, expected):
    telemetry = read(f"{header}\n{row}\n")
    found = first_row(telemetry)
    assert (telemetry.format, telemetry.samples.height, found["power_w"]) == ("amd-smi monitor", 1, 310)
    assert {field: found.get(field) for field in expected} == expected


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        (
            "GPU  Temp (DieEdge)  AvgPwr  SCLK     MCLK     Fan     Perf    PwrCap  VRAM%  GPU%",
            "0    61.0c           212.0W  1700Mhz  1600Mhz  23.92%  manual  300.0W   40%   97%",
            {"sm_clock_mhz": 1700, "mem_clock_mhz": 1600, "power_limit_w": 300},
        ),
        (
            "GPU  Temp (DieEdge)  AvgPwr  SCLK  MCLK     Fan  Perf  PwrCap       VRAM%  GPU%",
            "0    61.0c           212.0W  None  1600Mhz  0%   auto  Unsupported   40%   97%",
            {"mem_clock_mhz": 1600},
        ),
        (
            "GPU  Temp  AvgPwr  SCLK    MCLK    PCLK        Fan    Perf  PwrCap  SCLK OD  MCLK OD  GPU%",
            "0    61c   212.0W  1700Mhz 1600Mhz 8.0GB, x16  30.2%  auto  300.0W  0%       0%       97%",
            {"sm_clock_mhz": 1700, "mem_clock_mhz": 1600, "power_limit_w": 300},
        ),
        (
            "Device  [Model : Revision]  Temp    Power   Partitions  SCLK     MCLK     Fan  Perf  PwrCap  VRAM%  GPU%",
            "0       [0x0c34 : 0x02]     61.0°C  212.0W  N/A, N/A    1700Mhz  1600Mhz  0%   auto  300.0W   40%   97%\n"
            "        Instinct MI210",
            {"sm_clock_mhz": 1700, "mem_clock_mhz": 1600, "power_limit_w": 300},
        ),
        (
            "Device  Node  IDs              Temp    Power   Partitions   SCLK  MCLK  Fan  Perf  PwrCap  VRAM%  GPU%",
            "0       1     0x15bf,   12345  61.0°C  212.0W  N/A, N/A, 0  N/A   N/A   0%   auto  N/A     40%    97%",
            {},
        ),
    ],
    ids=["ROCm 5", "APU", "ROCm 2", "ROCm 6.0", "no clocks"],
)
def test_every_age_of_rocm_smis_table(read, header, row, expected):
    text = (
        f"==== ROCm System Management Interface ====\nGPU[0]\t\t: get_power_cap, Not supported\n{header}\n{row}\n====\n"
    )
    assert first_row(read(text)) == {"gpu_util_pct": 97, "power_w": 212, "temp_c": 61} | expected


def test_the_second_die_of_an_mi250_has_no_power_of_its_own(read):
    telemetry = read(
        "GPU  Temp   AvgPwr  SCLK     MCLK     Fan  Perf  PwrCap  VRAM%  GPU%\n"
        "0    50.0c  420.0W  1700Mhz  1600Mhz  0%   auto  560.0W   40%   97%\n"
        "1    52.0c  N/A     1700Mhz  1600Mhz  0%   auto  0.0W     40%   96%\n"
    )
    assert telemetry.samples.select("gpu_util_pct", "power_w", "power_limit_w").rows() == [
        (97, 420, 560),
        (96, None, None),
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("[0] Tesla T4 | 61°C,  93 % |  900 / 15360 MB | ann(880M)", {}),
        ("[0] Tesla T4 | 61'C,  40 %,  93 % |  900 / 15360 MB |", {}),
        ("[0] Tesla T4 | 61°C,  ?? %,  93 %,   ?? /  70 W |  900 / 15360 MB |", {"power_limit_w": 70}),
        ("[0] Tesla T4 | 61°C,  93 %,   66 W |  900 / 15360 MB | a/77(880M)\n └─ 77 ( 99%, 2GB): a", {"power_w": 66}),
        (
            "[0] Tesla T4 | 61°C,  40 %,  93 % (E:   5 %  D:   0 %),   66 /  70 W |  900 / 15360 MB |",
            {"power_w": 66, "power_limit_w": 70, "encoder_util_pct": 5, "decoder_util_pct": 0},
        ),
        ("\x1b[36m[0]\x1b(B\x1b[m \x1b[34mTesla T4\x1b(B\x1b[m | 61°C,  93 %\x1b(B\x1b[m |  900 / 15360 MB |", {}),
    ],
    ids=["default", "fan", "unsupported", "commands", "all", "colour"],
)  # fmt: skip
def test_gpustat_with_any_options(read, line, expected):
    telemetry = read(f"node-a   Fri Mar 13 11:06:40 2026  550.54.15\n{line}\n")
    assert (
        first_row(telemetry)
        == {"gpu_util_pct": 93, "temp_c": 61, "mem_used_mib": 900, "mem_total_mib": 15360} | expected
    )
    assert (telemetry.gpus[0].host, telemetry.gpus[0].name, telemetry.start_unix_s) == ("node-a", "Tesla T4", START_S)


def test_nvtops_memory_share_is_no_traffic_and_like_cards_stay_apart(read):
    card = {"device_name": "Tesla T4", "fan_speed": None, "power_draw": "30W", "mem_util": "80%", "mem_used": "1048576"}
    telemetry = read(json.dumps([card | {"gpu_util": "5%"}, card | {"gpu_util": "95%"}], indent=1))
    assert [first_row(telemetry, gpu) for gpu in (0, 1)] == [
        {"gpu_util_pct": util, "power_w": 30, "mem_used_mib": 1} for util in (5, 95)
    ]


def test_nvtop_with_sorted_keys_or_a_missing_comma(read):
    whole = "".join(map(OTHER_TOOLS["nvtop"], POLLS))
    assert_is_the_run(read(whole.replace('"device_name"', '"decode": null,\n  "device_name"')))
    assert_is_the_run(read(whole.replace('W",', 'W"').replace("null,", "null")))


def test_a_scripts_list_of_gpus_without_an_index(read):
    polls = ({"time": START_S + poll, "gpus": [{"util": 0}, {"util": 90}]} for poll in POLLS)
    telemetry = read("\n".join(map(json.dumps, polls)))
    assert (values(telemetry, "gpu_util_pct", 0), values(telemetry, "gpu_util_pct", 1)) == ([0] * 4, [90] * 4)


def test_rows_of_different_models_are_never_averaged(read):
    telemetry = read("name,util\nTesla T4,0\nNVIDIA L4,90\nTesla T4,0\nNVIDIA L4,92\n")
    assert (values(telemetry, "gpu_util_pct", 1), "assumed_gpus" in notes(telemetry)) == ([90, 92], True)


def collected(prefix, util_pct):
    names = [f"{prefix}/gpu_utilization (%)/{statistic}" for statistic in ("mean", "min", "max")]
    header = [*names, "run/host/cpu_percent (%)/mean", "run/pid:7/gpu:0/gpu_sm_utilization (%)/mean"]
    so_far = (util_pct[: count + 1] for count in range(len(util_pct)))
    rows = (
        f"{sum(own) / len(own)},{min(own)},{max(own)},55,1,{5 * len(own)},{START_S + 5 * len(own)}" for own in so_far
    )
    return "\n".join([",".join([*header, "run/duration (s)", "run/timestamp"]), *rows]) + "\n"


@pytest.mark.parametrize("prefix", ["run/gpu:3", "run/cuda:0 (gpu:3)"])
def test_nvitops_running_means_become_each_intervals_own(read, prefix):
    telemetry = read(collected(prefix, [100, 100, 0, 0, 50]))
    assert ([gpu.id for gpu in telemetry.gpus], values(telemetry, "gpu_util_pct")) == (["3"], [100, 100, 0, 0, 50])
    assert set(notes(telemetry)) == {"running_means"}


def test_amds_exporter(read):
    series = '{{gpu_id="0",hostname="n1",card_model="MI300X",serial_number="1"{}}}'
    clocks = (("SYSTEM", 2100), ("MEMORY", 1300), ("VIDEO", 29))
    text = f"gpu_gfx_activity{series.format('')} 88\ngpu_package_power{series.format('')} 610\n" + "".join(
        "gpu_clock" + series.format(f',clock_index="0",clock_type="GPU_CLOCK_TYPE_{kind}"') + f" {mhz}\n"
        for kind, mhz in clocks
    )
    assert first_row(read(text)) == {"gpu_util_pct": 88, "power_w": 610, "sm_clock_mhz": 2100, "mem_clock_mhz": 1300}


@pytest.mark.parametrize("name", ["amd-smi monitor", "amd-smi/text", "rocm-smi table", "rocm-smi/text"])
def test_amd_users_are_advised_amds_commands(saved, name):
    diagnosis = gpuwhy.diagnose(saved("".join(map(OTHER_TOOLS[name], POLLS))))
    advice = " ".join(f"{found.advice} {found.command}" for found in diagnosis.findings)
    assert name.split()[0].partition("/")[0] in advice
    assert "nvidia-smi" not in advice


def test_amds_tools_with_no_reading_are_not_told_to_run_nvidia_smi(refusal):
    for text, tool in (
        ("==== ROCm System Management Interface ====\n", "rocm-smi"),
        ("AMDSMI Tool: 25.1\n", "amd-smi"),
    ):
        assert (f"{tool} " in refusal(text), "nvidia-smi" in refusal(text)) == (True, False)


HWINFO = 'Date,Time,"Read Activity [%]","GPU Core Load [%]","{}","GPU Core Load [%]",\n'


def test_hwinfo_sensor_names_with_commas(read):
    header = HWINFO.format("GPU Power [W]")
    sensors = ",,Drive: SSD (1) [C:, D:, E:],GPU [#0]: Card A: ,GPU [#0]: Card A: ,GPU [#1]: Card B: Maker, Inc,\n"
    telemetry = read(header + "13.3.2026,11:6:40.5,3,90,150,5,\n" + header + sensors)
    assert [gpu.name for gpu in telemetry.gpus] == ["Card A", "Card B"]
    assert telemetry.samples.select("gpu_util_pct", "power_w").rows() == [(90, 150), (5, None)]


def test_a_power_column_that_is_not_known_is_named_in_a_note(read):
    telemetry = read(HWINFO.format("GPU Whole Card Power [W]") + "13.3.2026,11:6:40.5,3,90,150,5,\n")
    assert "GPU Whole Card Power" in notes(telemetry)["ignored_columns"]


@pytest.mark.parametrize("mark", ".,")
def test_radeontop(saved, mark):
    cells = "gpu {}.50%, ee 0.00%, ta 9.00%, vram 10.00% 800.00mb, mclk inf% 1.750ghz, sclk 50.00% 1.300ghz"
    rows = (f"177340000{poll}.25: bus 03, {cells.format(90 + poll).replace('.', mark)}\n" for poll in POLLS)
    path = saved("Dumping to -, until termination.\n" + "".join(rows))
    samples = gpuwhy.read(path).samples.select("time_s", "gpu_util_pct", "sm_clock_mhz", "mem_used_mib")
    assert samples.rows() == [(poll, 90.5 + poll, 1300, 800) for poll in POLLS]
    assert {found.command.split()[0] for found in gpuwhy.diagnose(path).findings if found.command} == {"amd-smi"}


def test_nvitop_users_are_advised_its_collector(saved):
    rows = "".join(f"{1_773_400_000 + second},99\n" for second in range(30))
    findings = gpuwhy.diagnose(saved(f"run/timestamp,run/gpu:0/gpu_utilization (%)/mean\n{rows}")).findings
    assert "ResourceMetricCollector" in " ".join(found.advice for found in findings)
