"""Writes the simulated example logs in src/gpuwhy/examples. Seeded, so a rerun changes nothing."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "src" / "gpuwhy" / "examples"
SMI_HEADER = (
    "timestamp, index, name, utilization.gpu [%], utilization.memory [%], memory.used [MiB], power.draw [W], "
    "enforced.power.limit [W], clocks.current.sm [MHz], temperature.gpu, clocks_event_reasons.active"
)
IDLE, POWER_CAP, SW_THERMAL = 0x1, 0x4, 0x20
noise = random.Random(2026)


def smi_row(
    time_s: float, gpu: int, util: float, mem: float, power_w: float, clock_mhz: float, temp_c: float, events: int
) -> str:
    stamp = (datetime(2026, 1, 15, 9) + timedelta(seconds=time_s)).strftime("%Y/%m/%d %H:%M:%S.%f")[:-3]
    return (
        f"{stamp}, {gpu}, NVIDIA A100-SXM4-40GB, {util:.0f} %, {mem:.0f} %, {0 if events == IDLE else 31200} MiB, "
        f"{power_w + noise.gauss(0, power_w / 80):.2f} W, 400.00 W, {15 * round(clock_mhz / 15)} MHz, {temp_c:.0f}, "
        f"0x{events:016X}"
    )


def starved_training() -> Iterator[str]:
    yield "# simulated: training that waits 2 s for its data loader after every 2.5 s of work, then evaluates"
    yield SMI_HEADER
    for step in range(360):
        time_s = step / 2
        if time_s < 12:
            yield smi_row(time_s, 0, 0, 0, 54, 210, 33, IDLE)
        elif time_s < 140 and (step - 24) % 9 >= 5:
            yield smi_row(time_s, 0, 0, 0, 82, 1410, 49, 0)
        else:
            yield smi_row(time_s, 0, noise.uniform(96, 100), noise.gauss(44, 3), 318, 1410, 58, 0)


def hot_straggler() -> Iterator[str]:
    yield "# simulated: four GPUs train at the power limit; GPU 2 overheats after 40 s"
    yield SMI_HEADER
    for time_s in range(180):
        for gpu in range(4):
            if gpu == 2 and time_s >= 40:
                yield smi_row(time_s, gpu, 100, noise.gauss(36, 2), 265, noise.gauss(885, 25), 87, SW_THERMAL)
            else:
                temp_c = min(87, 62 + time_s * 0.6) if gpu == 2 else 66
                yield smi_row(time_s, gpu, 100, noise.gauss(46, 2), 394, noise.gauss(1305, 12), temp_c, POWER_CAP)


def llm_serving() -> Iterator[str]:
    yield "# simulated: a language model server that idles, reads long prompts, then generates"
    yield "#Entity   GPUTL   SMACT   TENSO   FP32A   DRAMA   POWER"
    yield "ID                                                W"
    phases = (
        (15, 0, (0, 0, 0, 0), 116),
        (30, 100, (0.93, 0.68, 0.05, 0.24), 640),
        (90, 100, (0.66, 0.03, 0.02, 0.68), 430),
    )
    for seconds, util, shares, power_w in phases:
        for _ in range(seconds):
            cells = [
                util,
                *(f"{share * noise.gauss(1, 0.02):.3f}" for share in shares),
                f"{noise.gauss(power_w, 3):.3f}",
            ]
            yield ("GPU 0     " + "".join(f"{cell:<8}" for cell in cells)).rstrip()


if __name__ == "__main__":
    logs = {
        "starved-training.csv": starved_training,
        "hot-straggler.csv": hot_straggler,
        "llm-serving.txt": llm_serving,
    }
    for name, lines in logs.items():
        (FOLDER / name).write_text("\n".join(lines()) + "\n")
