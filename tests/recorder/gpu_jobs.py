"""Jobs for the stand-in CUDA driver: python gpu_jobs.py NAME [ARGUMENT...]. They run on any Python from 3.9."""

import ctypes
import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

STEPS = 12


class Gpu:
    def __init__(self, device=0, stream=0):
        self.cuda, self.device, self.stream = ctypes.CDLL("libcuda.so.1"), device, stream
        self.cuda.standin_use(device)

    def launch(self, ms):
        self.cuda.standin_launch(self.device, self.stream, ms)

    def synchronize(self, leaving_ms=0):
        self.cuda.standin_synchronize(self.device, self.stream, leaving_ms)


def stalling(device=0, steps=STEPS):
    gpu = Gpu(int(device))
    for _ in range(int(steps)):
        gpu.launch(40)
        gpu.synchronize()
        time.sleep(0.06)  # stall


def healthy(stream=0):
    gpu = Gpu(stream=int(stream))
    time.sleep(0.8)  # start-up
    for _ in range(3):
        gpu.launch(500)
        gpu.synchronize(leaving_ms=400)


def on_a_side_stream():
    gpu = Gpu(stream=1)
    for _ in range(2):
        gpu.launch(1000)
        time.sleep(1)
        time.sleep(1)  # stall


def collecting():
    gpu, kept = Gpu(), [[] for _ in range(400_000)]
    for _ in range(STEPS):
        gpu.launch(20)
        gpu.synchronize()
        for _ in range(3):
            gc.collect()  # collection
    return kept


def in_a_thread():
    thread = threading.Thread(target=stalling, args=(0, 2 * STEPS))
    thread.start()
    thread.join()


def in_a_child(method):
    ctypes.CDLL("libcuda.so.1")  # loaded, but not initialized
    time.sleep(0.1)
    child = multiprocessing.get_context(method).Process(target=stalling)
    child.start()
    child.join()


def with_a_worker():
    Gpu()
    if not (worker := os.fork()):
        time.sleep(0.3)
        os._exit(len(os.listdir("/proc/self/task")) - 1)  # noqa: PTH208
    stalling()
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))


def as_a_rank():
    Gpu(0)  # a context that rank 1 never gives work
    stalling(os.environ["LOCAL_RANK"])


def with_ranks():
    """The launcher has a context too, and each rank sees only its own GPU."""
    Gpu()
    own = [{"RANK": rank, "CUDA_VISIBLE_DEVICES": rank} for rank in "01"]
    for rank in [subprocess.Popen([sys.executable, __file__, "stalling"], env={**os.environ, **one}) for one in own]:
        rank.wait()


def dying(number):
    stalling(steps=2 * STEPS)
    os.kill(os.getpid(), int(number))


def looking_at_itself():
    random.seed(1)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    stalling()
    os.kill(os.getpid(), signal.SIGUSR1)  # fatal, if any thread lets it in
    time.sleep(0.1)
    print(random.random(), sys.path, threading.active_count(), gc.isenabled(), gc.callbacks, signal.sigpending())
    print([signal.getsignal(number) for number in sorted(signal.valid_signals())])
    print(getattr(sys.modules.get("sitecustomize"), "__file__", None))


def beside_a_neighbour():
    with Path(os.environ["STANDIN"], "processes").open("a") as file:
        file.write(f"0 0 {os.getpid()} 4000 40\n1 0 1 9000 95\n")
    stalling(steps=2 * STEPS)


def recording_a_block(path):
    import gpuwhy

    before = dict(os.environ)
    with gpuwhy.record(path):
        stalling()
    assert dict(os.environ) == before


def until_traced(trace, step=lambda: None):
    gpu = Gpu()
    __import__("torch.profiler")
    for _ in range(2000):
        step()
        gpu.launch(20)
        gpu.synchronize()
        time.sleep(0.03)  # stall
        if Path(trace).exists():
            return stalling()
    sys.exit("no trace came")


def training(trace):
    """On the CPU, with the stand-in's work beside it. The job's own profiler starts in the middle of the trace."""
    import torch

    model, seen = torch.nn.Linear(8, 8), []

    def step():
        model(torch.ones(4, 8)).sum().backward()
        seen.extend([True] * torch.autograd._profiler_enabled())
        if len(seen) == 2:
            with torch.profiler.profile() as own:
                seen.append(torch.ones(2).exp())
            print(any(event.name == "aten::exp" for event in own.events()))

    until_traced(trace, step)


def interrupted(trace):
    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    try:
        until_traced(trace)
    except TimeoutError:
        print("interrupted")


def with_a_waiting_profiler():
    import torch.profiler

    own = torch.profiler.profile()
    while Path(os.environ["GPUWHY_PROBE"], "trace-wanted").exists():
        stalling(steps=1)
    return own


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
