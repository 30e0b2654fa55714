"""One invented run of two GPUs, written in the layout of each format."""

import io
import json
from datetime import UTC, datetime

import polars as pl

START_S = 1_773_400_000  # 2026-03-13 11:06:40 UTC
POLLS = range(4)
UTIL_PCT = [[10, 40, 70, 100], [90, 91, 92, 93]]
POWER_W = [[30, 45, 60, 69], [64, 65, 66, 67]]
UUIDS = [f"GPU-{n}2345678-aaaa-4bbb-8ccc-0123456789ab" for n in (1, 2)]
ROWS = [(poll, gpu, UTIL_PCT[gpu][poll], POWER_W[gpu][poll]) for poll in POLLS for gpu in (0, 1)]
METRICS = (("DCGM_FI_DEV_GPU_UTIL", UTIL_PCT), ("DCGM_FI_DEV_POWER_USAGE", POWER_W))


def stamp(poll, form="%Y/%m/%d %H:%M:%S.000"):
    return datetime.fromtimestamp(START_S + poll, UTC).strftime(form)


def lines(header, row):
    return header + "\n" + "".join(row(*values) + "\n" for values in ROWS)


def polls(before, row, after=""):
    return "".join(
        before(poll) + "".join(row(*values) for values in ROWS if values[0] == poll) + after for poll in POLLS
    )


def labels(gpu, **more):
    return {"gpu": str(gpu), "UUID": UUIDS[gpu], "modelName": "Tesla T4", "Hostname": "node-a", **more}


def braces(pairs):
    return "{" + ",".join(f'{key}="{value}"' for key, value in pairs.items()) + "}"


def prometheus(*series, step_s=1):
    """Each series is a metric, its labels and its values; None leaves a poll out."""
    result = [
        {
            "metric": {"__name__": metric, **pairs},
            "values": [[START_S + at * step_s, str(value)] for at, value in enumerate(values) if value is not None],
        }
        for metric, pairs, values in series
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def _table_gpu(poll, gpu, util, power):
    return (
        f"|   {gpu}  Tesla T4                       On  |   00000000:0{gpu}:00.0 Off |                    0 |\n"
        f"| N/A   61C    P0             {power}W /   70W |    900MiB /  15360MiB |    {util:3}%      Default |\n"
        "|                                         |                        |                  N/A |\n"
        "+-----------------------------------------+------------------------+----------------------+\n"
    )


def _query_gpu(poll, gpu, util, power):
    return f"""GPU 00000000:0{gpu}:00.0
    Product Name                          : Tesla T4
    GPU UUID                              : {UUIDS[gpu]}
    Clocks Throttle Reasons
        SW Power Cap                      : Active
        HW Slowdown                       : Not Active
            HW Thermal Slowdown           : Not Active
    Utilization
        Gpu                               : {util} %
    Power Readings
        Power Draw                        : {power}.00 W
    Module Power Readings
        Power Draw                        : 999.00 W
    Processes
        GPU instance ID                   : N/A
        Process ID                        : 71{gpu}
            Name                          : python train.py
            Used GPU Memory               : 900 MiB

"""


def _xml_gpu(poll, gpu, util, power):
    return (
        f'<gpu id="00000000:0{gpu}:00.0">\n<product_name>Tesla T4</product_name><uuid>{UUIDS[gpu]}</uuid>\n'
        f"<utilization><gpu_util>{util} %</gpu_util></utilization>\n"
        f"<gpu_power_readings><instant_power_draw>{power}.00 W</instant_power_draw></gpu_power_readings>\n"
        f"<processes><process_info><pid>71{gpu}</pid><process_name>a & b</process_name>"
        "<used_memory>900 MiB</used_memory></process_info></processes>\n</gpu>\n"
    )


def _by_poll(cells):
    return "".join(",".join(map(str, cells(poll))) + "\n" for poll in POLLS)


def _readings(poll):
    return [values[gpu][poll] for gpu in (0, 1) for values in (UTIL_PCT, POWER_W)]


def _parquet():
    table = pl.DataFrame(ROWS, ["timestamp", "gpu", "gpu_util", "power_watts"], orient="row")
    file = io.BytesIO()
    table.with_columns(pl.from_epoch(pl.col("timestamp") + START_S)).write_parquet(file)
    return file.getvalue()


_CTIME = "%a %b %d %H:%M:%S %Y"
SMI_CSV = lines(
    "timestamp, index, name, utilization.gpu [%], power.draw [W]",
    lambda poll, gpu, util, power: f"{stamp(poll)}, {gpu}, Tesla T4, {util} %, {power}.00 W",
)
DCGMI = lines(
    "#Entity   GPUTL       POWER       \nID                     W          ",
    lambda poll, gpu, util, power: f"GPU {gpu}     {util:<12}{power:<12.3f}",
)
_TEXTS = {
    "nvidia-smi CSV": SMI_CSV,
    "dcgmi dmon": DCGMI,
    "nvidia-smi dmon": lines(
        "#Date       Time        gpu    pwr  mtemp     sm \n#YYYYMMDD   HH:MM:SS    Idx      W      C      % ",
        lambda poll, gpu, util, power: f" {stamp(poll, '%Y%m%d   %H:%M:%S')}      {gpu} {power:6}      - {util:6} ",
    ),
    "CSV": lines(
        "gpu_id,epoch_ms,power_mw,GPU Utilization (%)",
        lambda poll, gpu, util, power: f"{gpu},{(START_S + poll) * 1000},{power * 1000},{util}",
    ),
    "long CSV": "time,gpu,metric,value\n"
    + "".join(
        f"{stamp(poll, '%Y-%m-%dT%H:%M:%S')}.00{at}Z,{gpu},{metric},{values[gpu][poll]}\n"
        for poll, gpu, _, _ in ROWS
        for at, (metric, values) in enumerate(METRICS)
    ),
    "dcgm-exporter text": "".join(
        f"# TYPE {metric} gauge\n" + "".join(f"{metric}{braces(labels(gpu))} {values[gpu][poll]}\n" for gpu in (0, 1))
        for poll in POLLS
        for metric, values in METRICS
    ),
    "Prometheus JSON": prometheus(
        *((metric, labels(gpu), values[gpu]) for metric, values in METRICS for gpu in (0, 1))
    ),
    "Grafana CSV": "sep=,\nTime,"
    + ",".join(
        '"{}"'.format((metric + braces(labels(gpu))).replace('"', '""')) for gpu in (0, 1) for metric, _ in METRICS
    )
    + "\n"
    + _by_poll(lambda poll: [stamp(poll, "%Y-%m-%d %H:%M:%S"), *_readings(poll)]),
    "nvidia-smi table": polls(
        lambda poll: f"{stamp(poll, _CTIME)}   \n+------+\n| NVIDIA-SMI 550.54.15    Driver Version: 550.54.15 |\n",
        _table_gpu,
        "|    1   N/A  N/A       711      C   python train.py       900MiB |\n",
    ),
    "nvidia-smi -q": polls(
        lambda poll: f"\n==============NVSMI LOG==============\n\nTimestamp      : {stamp(poll, _CTIME)}\n", _query_gpu
    ),
    "nvidia-smi XML": polls(
        lambda poll: (
            '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n'
            f"<nvidia_smi_log>\n<timestamp>{stamp(poll, _CTIME)}</timestamp>\n"
        ),
        _xml_gpu,
        "</nvidia_smi_log>\n",
    ),
    "amd-smi": lines(
        "timestamp,gpu,gfx_activity,vcn_activity,socket_power,mem",
        lambda poll, gpu, util, power: f"{START_S + poll},{gpu},{util},\"[0, 'N/A']\",{power},41",
    ),
    "amd-smi/json": "\n".join(
        json.dumps(
            {
                "gpu_data": [
                    {
                        "gpu": gpu,
                        "usage": {"gfx_activity": {"value": UTIL_PCT[gpu][poll], "unit": "%"}},
                        "power": {"socket_power": {"value": POWER_W[gpu][poll], "unit": "W"}},
                    }
                    for gpu in (0, 1)
                ]
            },
            indent=1,
        )
        for poll in POLLS
    ),
    "rocm-smi": polls(
        lambda poll: "device,GPU use (%),Average Graphics Package Power (W),GPU Memory Allocated (VRAM%)\n",
        lambda poll, gpu, util, power: f"card{gpu},{util},{power}.0,55\n",
        "\n",
    ),
    "rocm-smi/json": "".join(
        f"{stamp(poll, _CTIME)}\n"
        + json.dumps(
            {
                f"card{gpu}": {
                    "GPU use (%)": str(UTIL_PCT[gpu][poll]),
                    "Current Socket Graphics Package Power (W)": str(POWER_W[gpu][poll]),
                }
                for gpu in (0, 1)
            }
        )
        + "\n"
        for poll in POLLS
    ),
    "Weights & Biases": "Relative Time (Process),"
    + ",".join(f"run-1 - system/gpu.{gpu}.{metric}" for gpu in (0, 1) for metric in ("gpu", "powerWatts"))
    + "\n"
    + _by_poll(lambda poll: [poll + 15.5, *_readings(poll)]),
    "Weights & Biases/json": "".join(
        json.dumps(
            {"_timestamp": START_S + poll, "system.cpu": 3}
            | {f"system.gpu.{gpu}.gpu": UTIL_PCT[gpu][poll] for gpu in (0, 1)}
            | {f"system.gpu.{gpu}.powerWatts": POWER_W[gpu][poll] for gpu in (0, 1)}
        )
        + "\n"
        for poll in POLLS
    ),
    "HWiNFO": 'Date,Time,"Memory Clock [MHz]",'
    + '"GPU Core Load [%]","GPU Power [W]",' * 2
    + "\n"
    + _by_poll(lambda poll: ["13.3.2026", f"11:6:{40 + poll}.500", 3200.0, *_readings(poll), ""]),
    "JSON records": "".join(
        json.dumps({"ts": START_S + poll, "gpu": gpu, "util": util, "power_w": power}) + "\n"
        for poll, gpu, util, power in ROWS
    ),
}


def _poll_of(before, row, after=""):
    return lambda poll: (
        before.replace("TIME", stamp(poll, _CTIME))
        + "".join(row.format(gpu=gpu, util=util, power=power) for at, gpu, util, power in ROWS if at == poll)
        + after
    )


def _nvtop(poll):
    cards = (
        {"device_name": "Tesla T4", "fan_speed": None, "power_draw": f"{power}W", "gpu_util": f"{util}%"}
        for at, _, util, power in ROWS
        if at == poll
    )
    return json.dumps(list(cards), indent=1) + "\n"


# What each prints for one poll.
OTHER_TOOLS = {
    "amd-smi monitor": _poll_of(
        "GPU  POWER   GPU_T   GFX_CLK   GFX%   ENC%      VRAM_USAGE\n",
        "  {gpu}   {power} W   61 °C  1400 MHz  {util:3} %    N/A    2.0/192.0 GB\n",
    ),
    "amd-smi/text": _poll_of(
        "",
        "GPU: {gpu}\n    USAGE:\n        GFX_ACTIVITY: {util} %\n        VCN_ACTIVITY: [0 %, N/A,\n            N/A]\n"
        "    POWER:\n        SOCKET_POWER: {power} W\n    TEMPERATURE:\n        EDGE: 61 °C\n        MEM: 50 °C\n\n",
    ),
    "amd-smi table": _poll_of(
        "+------+\n| AMD-SMI 26.0.0      amdgpu version: 6.14.14  ROCm version: 7.0.0    |\n"
        "| BDF                        GPU-Name | Mem-Uti   Temp   UEC       Power-Usage |\n"
        "| GPU  HIP-ID  OAM-ID  Partition-Mode | GFX-Uti    Fan               Mem-Usage |\n|======|\n",
        "| 0000:0{gpu}:00.0    AMD Instinct MI300X | 12 %     61 °C   0            {power}/750 W |\n"
        "|   {gpu}       {gpu}       2        SPX/NPS1 | {util} %        N/A           283/196592 MB |\n|------|\n",
    ),
    "rocm-smi table": _poll_of(
        "\n==== ROCm System Management Interface ====\n==== Concise Info ====\n"
        "Device  Node  IDs              Temp    Power  Partitions    SCLK     MCLK    Fan  Perf  PwrCap  VRAM%  GPU%\n"
        "              (DID,     GUID)  (Edge)  (Avg)  (Mem, Compute, ID)\n====\n",
        "{gpu}       {gpu}     0x744c,   4242   61.0°C  {power}.0W  N/A, N/A, 0   1400Mhz  96Mhz   0%   auto  "
        "300.0W  55%    {util}%\n",
        "====\n==== End of ROCm SMI Log ====\n",
    ),
    "rocm-smi/text": _poll_of(
        "==== ROCm System Management Interface ====\n",
        "GPU[{gpu}]\t\t: GPU use (%): {util}\nGPU[{gpu}]\t\t: Average Graphics Package Power (W): {power}.0\n"
        "GPU[{gpu}]\t\t: sclk clock level: 1: (1400Mhz)\n",
        "==== End of ROCm SMI Log ====\n",
    ),
    "gpustat": _poll_of(
        "node-a   TIME  550.54.15\n",
        "[{gpu}] Tesla T4 | 61°C, {util:3} %,   {power} /  70 W |   900 / 15360 MB | ann(880M)\n",
    ),
    "nvitop screen": _poll_of(
        "TIME\n╒══════╕\n│ NVITOP 1.5.3      Driver Version: 550.54.15      CUDA Driver Version: 12.4 │\n"
        "│ GPU  Name        Persistence-M│ Bus-Id        Disp.A │ Volatile Uncorr. ECC │\n"
        "│ Fan  Temp  Perf  Pwr:Usage/Cap│         Memory-Usage │ GPU-Util  Compute M. │\n╞══════╡\n",
        "│   {gpu}  Tesla T4            On   │ 00000000:0{gpu}:00.0 Off │                    0 │\n"
        "│ N/A   61C    P0     {power}W / 70W │    900MiB / 15.00GiB │    {util:3}%      Default │\n├──────┤\n",
    ),
    "nvtop": _nvtop,
}
_TEXTS |= {name: "".join(map(one_poll, POLLS)) for name, one_poll in OTHER_TOOLS.items()}
_TEXTS["nvitop collector"] = (
    "run/timestamp,"
    + ",".join(f"run/gpu:{gpu}/{name}/mean" for gpu in (0, 1) for name in ("gpu_utilization (%)", "power_usage (W)"))
    + "\n"
    + _by_poll(lambda poll: [START_S + poll, *_readings(poll)])
)
# By format name; what follows a slash tells two layouts of one format apart.
WHOLE_RUN = {name: text.encode() for name, text in _TEXTS.items()} | {"Parquet": _parquet()}

TEGRASTATS = "".join(
    f"03-04-2026 10:00:0{poll} RAM 900/7000MB (lfb 2x4MB) CPU [2%@729,off] EMC_FREQ 7%@2133 GR3D_FREQ {load} "
    f"cpu@50C gpu@{temp}C VDD_IN 9000mW/9000mW VDD_GPU_SOC 4500mW/4000mW\n"
    for poll, (load, temp) in enumerate([("60%@900", 48), ("70%@[900]", 49), ("80%@[0,900]", 50), ("@[900,900]", -256)])
)
PMON = """\
# gpu         pid   type     sm    mem    enc    dec    command
# Idx           #    C/G      %      %      %      %    name
    0        4001     C     30     10      -      -    python a.py
    0        4002   C+G     45      5      -      -    render
    1           -     -      -      -      -      -    -
    0        4001     C     70     10      -      -    python a.py
    0        4002   C+G     45      -      -      -    render
    1           -     -      -      -      -      -    -
"""
GPU_Z = (
    "  Date  , GPU Clock [MHz] , GPU Temperature [°C] , GPU Load [%] , Board Power Draw [W] , "
    "Power Consumption (%) [% TDP] , PerfCap Reason [] ,\r\n"
    "2026-03-13 11:06:40 ,  1800.0  ,  61.5  ,   98  ,  199.5  ,  99.7 ,   5  ,\r\n"
    "2026-03-13 11:06:41 ,   210.0  ,  55.0  ,    -  ,   20.5  ,  10.2 ,  16  ,\r\n"
).encode("latin-1")
APPS = "timestamp, gpu_uuid, pid, process_name, used_gpu_memory [MiB]\n" + "".join(
    f"{stamp(poll)}, {UUIDS[1]}, 2900001, [Not Found], 900 MiB\n" for poll in POLLS
)
MIG_DCGMI = (
    "#Entity   GRACT     POWER\nID                   W\n"
    + (
        "GPU 0     0.400     200.000\nGPU-I 0   0.900     200.000\nGPU-CI 0  0.900     200.000\n"
        "GPU-I 1   0.000     200.000\nGPU 1     0.100     90.000\nGPU-I 7   0.700     90.000\n"
    )
    * 3
)
EVERY_FORMAT = WHOLE_RUN | {
    "tegrastats": TEGRASTATS.encode(),
    "nvidia-smi pmon": PMON.encode(),
    "GPU-Z": GPU_Z,
    "nvidia-smi compute-apps": APPS.encode(),
    "dcgmi dmon/MIG": MIG_DCGMI.encode(),
}
