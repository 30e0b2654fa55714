"""Runs one job of each kind on a real Slurm, and saves what sacct and gpuwhy then say in a folder.

The files in `fixtures` are the sacct* of such a run, on Slurm 22.05.8.
"""

import sys
import time
from pathlib import Path

from tests.fleet.slurm.cluster import NODES, Slurm

FIELDS = "JobID,JobIDRaw,JobName,User,Account,Partition,State,Start,End,Elapsed,Timelimit,NodeList,AllocTRES"
GPUWHY = (sys.executable, "-m", "gpuwhy")
ODD_NAME = "a|b <i>"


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


def main(folder):
    started_s = time.time()
    slurm = Slurm(folder)
    running = run_jobs(slurm)
    sacct = ("sacct", "--allusers", "--duplicates", "--starttime=now-1hours")
    (folder / "sacct-local.txt").write_text(slurm(*sacct, "--parsable2", "-o", FIELDS))
    (folder / "sacct-unix.txt").write_text(slurm(*sacct, "--parsable", "-o", "ALL", SLURM_TIME_FORMAT="%s"))
    (folder / "sacct.json").write_text(slurm(*sacct, "--json"))
    (folder / "sacct-table.txt").write_text(slurm(*sacct))
    (folder / "logs").mkdir()
    for node in NODES:
        polls = range(int(started_s), int(time.time()) + 1)
        rows = (f"{time_s},{gpu},{95 * (gpu == 0)}\n" for time_s in polls for gpu in (0, 1))
        (folder / "logs" / f"{node}.csv").write_text("timestamp,index,utilization.gpu\n" + "".join(rows))
    (folder / "fleet.json").write_text(slurm(*GPUWHY, "fleet", "logs", "--sacct", "--by", "job", "--json"))
    (folder / "job.json").write_text(slurm(*GPUWHY, "diagnose", "logs", "--sacct", "--job", running, "--json"))
    # GPUWHY


if __name__ == "__main__":
    main(Path(sys.argv[1]))
