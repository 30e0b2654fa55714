"""Runs one job of each kind on a real Slurm, and saves what sacct and gpuwhy then say in a folder.

The files in `fixtures` are the sacct* of such a run, on Slurm 22.05.8.
"""

import json
import re
import sys
import time
from pathlib import Path

from tests.fleet.slurm.cluster import NODES, Slurm
from tests.recorder import standin

FIELDS = "JobID,JobIDRaw,JobName,User,Account,Partition,State,Start,End,Elapsed,Timelimit,NodeList,AllocTRES"
GPUWHY = (sys.executable, "-m", "gpuwhy")
ODD_NAME = "a|b <i>"
MANUAL = Path(__file__).parents[3] / "docs" / "fleets.md"


def run_jobs(slurm):
    brief = ("--output=/dev/null", "--chdir=/", "--wrap", "sleep 2")
    array = slurm.submit("--array=7-8", "--gres=gpu:a100:2", "-J", ODD_NAME, "-A", "vision", *brief)
    slurm.wait_for(array, "COMPLETED", "COMPLETED")
    parts = slurm.submit("-w", "gpu08", "--gres=gpu:2", ":", "-w", "gpu09", "--gres=gpu:1", *brief)
    no_gpu = slurm.submit("-J", "no-gpu", *brief)
    slurm.wait_for(parts, "COMPLETED", "COMPLETED")
    slurm.wait_for(no_gpu, "COMPLETED")
    endless = ("--output=/dev/null", "--chdir=/", "--wrap", "srun sleep 600")
    requeued = slurm.submit("--gres=gpu:1", "-p", "serve", *endless)
    slurm.wait_for(requeued, "RUNNING")
    time.sleep(2)
    slurm("scontrol", "requeuehold", requeued)
    running = slurm.submit("-N2", "--gres=gpu:2", "--time=1-12", "-J", "train", *endless)
    slurm.wait_for(running, "RUNNING")
    time.sleep(3)
    return running


def write_logs(folder, started_s, util_pct):
    """Up to now. `util_pct` is that of each of a node's GPUs."""
    folder.mkdir()
    for node in NODES:
        polls = range(int(started_s), int(time.time()) + 1)
        rows = (f"{time_s},{gpu},{pct}\n" for time_s in polls for gpu, pct in enumerate(util_pct))
        (folder / f"{node}.csv").write_text("timestamp,index,utilization.gpu\n" + "".join(rows))


def cancel_the_stalled(slurm, started_s):
    """As an admin's script would."""
    write_logs(slurm.folder / "idle", started_s, (0, 0))
    answer = slurm(*GPUWHY, "fleet", "idle", "--sacct", "--stalled-for", "2s", "--json", check=False)
    (slurm.folder / "stalled.json").write_text(answer)
    slurm("scancel", *(job["id"] for job in json.loads(answer)["stalled_jobs"]))


def cancel_the_manuals_batch_script(slurm):
    folder = slurm.folder
    (script,) = re.findall(r"```sh\n(#!/bin/bash[^`]*gpuwhy run[^`]*)```", MANUAL.read_text())
    (folder / "job.sh").write_text(script)
    (folder / "train.py").write_text("import time\ntime.sleep(1)\nprint('training', flush=True)\ntime.sleep(600)\n")
    variables = standin.machine(folder / "gpus", standin.build_library(folder / "driver"), [standin.BUSY] * 2)
    variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
    job, log = slurm.submit("--output=job.log", "job.sh", **variables), folder / "job.log"
    slurm.wait_until(lambda: log.exists() and log.read_text().count("training") == len(NODES))
    slurm("scancel", job)
    slurm.wait_until(lambda: not slurm("squeue", "-h", "-j", job))


def main(folder):
    started_s = time.time()
    slurm = Slurm(folder)
    running = run_jobs(slurm)
    sacct = ("sacct", "--allusers", "--duplicates", "--starttime=now-1hours")
    (folder / "sacct-local.txt").write_text(slurm(*sacct, "--parsable2", "-o", FIELDS))
    (folder / "sacct-unix.txt").write_text(slurm(*sacct, "--parsable", "-o", "ALL", SLURM_TIME_FORMAT="%s"))
    (folder / "sacct.json").write_text(slurm(*sacct, "--json"))
    (folder / "sacct-table.txt").write_text(slurm(*sacct))
    write_logs(folder / "logs", started_s, (95, 0))
    (folder / "fleet.json").write_text(slurm(*GPUWHY, "fleet", "logs", "--sacct", "--by", "job", "--json"))
    (folder / "job.json").write_text(slurm(*GPUWHY, "diagnose", "logs", "--sacct", "--job", running, "--json"))
    cancel_the_stalled(slurm, started_s)
    cancel_the_manuals_batch_script(slurm)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
