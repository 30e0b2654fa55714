"""Small programs for `gpuwhy run` to run: python jobs.py NAME [ARGUMENT...]."""

import os
import signal
import sys
import time
from pathlib import Path


def on_gpu(gpu=0, instance=0, util=60):
    """Appear in the stand-in's list of processes, as a CUDA program would."""
    with Path(os.environ["STANDIN"], "processes").open("a") as file:
        file.write(f"{gpu} {instance} {os.getpid()} 4000 {util}\n")


def until_recorded(recording, table="host", rows=3):
    while Path(recording).read_text().count(f"\n{table}\t") < int(rows):
        time.sleep(0.1)


def resident(recording, instance=0):
    on_gpu(instance=instance)
    until_recorded(recording)


def detached(recording):
    """The process on the GPU is no descendant of the command, as under srun."""
    if not (child := os.fork()):
        if not os.fork():
            time.sleep(0.1)
            resident(recording)
        os._exit(0)
    os.waitpid(child, 0)
    until_recorded(recording)


def with_loader(recording):
    on_gpu()
    if not (worker := os.fork()):
        while True:
            pass
    until_recorded(recording)
    os.kill(worker, signal.SIGKILL)


def marking(recording):
    import gpuwhy

    gpuwhy.mark("train")
    polls = Path(recording).read_text().count("\npoll\t")  # the import can take many on a busy machine
    until_recorded(recording, "poll", polls + 10)
    gpuwhy.mark("eval\t\x1b[31m")
    gpuwhy.mark("eval\t\x1b[31m")
    until_recorded(recording, "poll", polls + 25)


def counting_signals():
    """Say which signals came before SIGUSR2."""
    awaited = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    print("ready", os.getpid(), flush=True)
    while (number := signal.sigwait(awaited)) != signal.SIGUSR2:
        print("got", number.name, flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
