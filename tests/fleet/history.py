"""Two hours of a made-up cluster whose totals can be worked out by hand, as dcgm-exporter's series."""

import json
from dataclasses import dataclass

START_S, STEP_S, POLLS = 1_767_261_600, 30, 240  # 2026-01-01 10:00 UTC
END_S = START_S + STEP_S * (POLLS - 1)
WINDOW = ("--since", "2026-01-01T10:00", "--until", "2026-01-01T12:00")
ODD_POD = 'x"} or up{a="\\ <b>=1'
GAP = range(80, 140)
RESET_AT = 100
NEXT_DAY = 86_400 // STEP_S  # as a poll

WORKING = {"GPU_UTIL": 100, "MEM_COPY_UTIL": 50, "FB_USED": 30_000, "SM_CLOCK": 1410}
RESTING = {"GPU_UTIL": 0, "MEM_COPY_UTIL": 0, "FB_USED": 0, "SM_CLOCK": 210}

GPU_HOURS = 5 * 2 + 1.5
# node-a: 300 W for an hour and 60 W for one, and 200 W for 1.5 h. node-b: 140 W and 250 W. node-c: 80 W and 70 W.
ENERGY_KWH = 0.36 + 0.3 + 2 * (0.14 + 0.25) + 2 * (0.08 + 0.07)
UNALLOCATED_GPU_HOURS = 0.5 + 2 * 2 / 7  # between two pods; a free MIG instance and a slice in none
BY_OWNER = {
    "team-a": {"gpu_hours": 1 + 2 * 3 / 7 + 1, "wasted_gpu_hours": 0, "gpu_count": 3},
    "team-b": {"gpu_hours": 0.5 + 1.5 + 1, "idle_allocated_gpu_hours": 0.5, "starved_gpu_hours": 0.9, "gpu_count": 3},
    "team-c": {"gpu_hours": 2 * 2 / 7 + 2, "idle_allocated_gpu_hours": 2 * 2 / 7, "model_loaded_gpu_hours": 2},
    "4711": {"gpu_hours": 2, "waiting_gpu_hours": 2},
    "(unallocated)": {"gpu_hours": UNALLOCATED_GPU_HOURS, "allocated_gpu_hours": 0},
}


@dataclass(frozen=True)
class Series:
    labels: dict
    points: list


def series():
    return [*_node_a(), *_node_b(), *_node_c()]


def next_day():
    """An hour of two hosts, one of them free, whose exporter nothing marks as one."""
    polls = range(NEXT_DAY, NEXT_DAY + 120)
    busy, free = (_gpu(node, 0) | {"Hostname": f"node-{node}"} | _pod("infra", f"agent-{node}") for node in "de")
    return [*_polled(busy | _pod("team-a", "train-2", "exported_"), polls, WORKING), *_polled(free, polls, RESTING)]


def open_metrics(listed):
    """What promtool back-fills from."""
    lines = []
    for one in sorted(listed, key=lambda one: one.labels["__name__"]):
        labels = ",".join(f"{name}={json.dumps(value)}" for name, value in one.labels.items() if name != "__name__")
        lines += [f"{one.labels['__name__']}{{{labels}}} {value} {time_s}" for time_s, value in one.points]
    return "\n".join([*lines, "# EOF", ""])


def reply(listed, after_s=0.0, until_s=float("inf")):
    result = [
        {"metric": one.labels, "values": values}
        for one in listed
        if (values := [[time_s, str(value)] for time_s, value in one.points if after_s <= time_s <= until_s])
    ]
    return {"status": "success", "data": {"resultType": "matrix", "result": result}}


def _node_a():
    """Pod churn under Prometheus' own pod labels, a counter reset and a gap."""
    exporter = {"Hostname": "node-a", "pod": "dcgm-exporter-x1", "namespace": "monitoring"}
    first = _gpu("a", 0) | exporter
    watts = [300] * 120 + [60] * 120
    totals_mj = [
        1000 * STEP_S * sum(watts[RESET_AT if poll >= RESET_AT else 0 : poll + 1]) + (poll < RESET_AT) * 10**9
        for poll in range(POLLS)
    ]
    metered = {"POWER_USAGE": watts, "TOTAL_ENERGY_CONSUMPTION": totals_mj}
    yield from _polled(first | _pod("team-a", "train-1", "exported_"), range(120), WORKING | metered)
    yield from _polled(first, range(120, 180), RESTING | metered)
    yield from _polled(first | _pod("team-b", "notebook", "exported_"), range(180, 240), RESTING | metered)
    starved = WORKING | {"GPU_UTIL": 40, "MEM_COPY_UTIL": 20, "POWER_USAGE": 200}
    polls = [poll for poll in range(POLLS) if poll not in GAP]
    yield from _polled(_gpu("a", 1) | exporter | _pod("team-b", "loader", "exported_"), polls, starved)


def _node_b():
    """A newer exporter, with MIG on one GPU and time-slicing on the other."""
    host, polls = {"hostname": "node-b"}, range(POLLS)
    for number, profile, active, holder in (
        (1, "3g.40gb", 1, _pod("team-a", "mig-train")),
        (3, "2g.20gb", 0, _pod("team-c", ODD_POD)),
        (9, "1g.10gb", 0, {}),
    ):
        labels = _gpu("b", 0) | host | {"GPU_I_ID": str(number), "GPU_I_PROFILE": profile} | holder
        yield from _polled(labels, polls, {"GR_ENGINE_ACTIVE": active, "POWER_USAGE": 140, "FB_USED": 9000 * active})
    for holder in (_pod("team-a", "slice"), _pod("team-b", "slice")):
        yield from _polled(_gpu("b", 1) | host | holder, polls, WORKING | {"POWER_USAGE": 250})


def _node_c():
    """A hung Slurm job, and a server that nobody calls."""
    host, polls = {"Hostname": "node-c", "cluster": "west"}, range(POLLS)
    hung = WORKING | {"MEM_COPY_UTIL": 0, "POWER_USAGE": 80}
    yield from _polled(_gpu("c", 0) | host | {"hpc_job": "4711"}, polls, hung)
    quiet = RESTING | {"FB_USED": 70_000, "POWER_USAGE": 70}
    yield from _polled(_gpu("c", 1) | host | _pod("team-c", "chat"), polls, quiet)


def _gpu(node, index):
    uuid = f"GPU-{node * 7}{index}-0000-4000-8000-000000000000"
    scrape = {"job": "gpus", "instance": f"node-{node}:9400", "DCGM_FI_DRIVER_VERSION": "550" if node == "a" else "570"}
    return {"gpu": str(index), "UUID": uuid, "modelName": "NVIDIA A100-SXM4-80GB", **scrape}


def _pod(namespace, pod, prefix=""):
    return {f"{prefix}namespace": namespace, f"{prefix}pod": pod}


def _polled(labels, polls, readings):
    for name, values in readings.items():
        metric = f"DCGM_FI_{'PROF' if name == 'GR_ENGINE_ACTIVE' else 'DEV'}_{name}"
        points = [(START_S + STEP_S * poll, values[poll] if isinstance(values, list) else values) for poll in polls]
        yield Series({"__name__": metric, **labels}, points)
