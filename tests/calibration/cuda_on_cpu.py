"""Runs `gpuwhy calibrate` with real PyTorch on CPU tensors, and a stand-in for `torch.cuda`.

The experiments are shortened and shrunk to suit. $CUDA_UUIDS lists the cards as CUDA would number them.
"""

import os
import sys
import time
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gpuwhy.calibration.measure import experiments, real_gpu
from gpuwhy.cli.main import main

UUIDS = os.environ["CUDA_UUIDS"].split(",")


class Event:
    recorded = 0

    def __init__(self, *, enable_timing):
        assert enable_timing

    def record(self):
        Event.recorded += 1
        if str(Event.recorded) == os.environ.get("CUDA_FAILS_AT"):
            raise torch.OutOfMemoryError("CUDA out of memory.\nCUDA kernel errors might be reported later.")
        self.at_s = time.perf_counter()

    def synchronize(self):
        pass

    def elapsed_time(self, later):
        return (later.at_s - self.at_s) * 1e3


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls.append((function, args, kwargs or {}))
        return function(*args, **kwargs or {})

    def replay(self):
        assert len(self.calls) >= real_gpu.GRAPH_RUNS
        for function, args, kwargs in self.calls:
            function(*args, **kwargs)


@contextmanager
def capture(graph, *, stream):
    with graph:
        yield


def spin(cycles):
    """At 1,000 MHz, whatever the driver says."""
    time.sleep(cycles / 1e9)


def properties(index):
    uuid = {"uuid": UUIDS[index].partition("-")[2]} if UUIDS[index] else {}
    return SimpleNamespace(name="Card", major=6, minor=1, multi_processor_count=8, L2_cache_size=2**20, **uuid)


class Torch:
    cuda = SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: len(UUIDS),
        get_device_properties=properties,
        mem_get_info=lambda index: (2**20 * 4, 2**30),
        device=lambda index: nullcontext(),
        Stream=lambda: SimpleNamespace(synchronize=lambda: None, wait_event=lambda event: None),
        stream=lambda stream: nullcontext(),
        empty_cache=lambda: None,
        _sleep=spin,
        Event=Event,
        CUDAGraph=Graph,
        graph=capture,
    )

    def device(self, kind, index):
        return torch.device("cpu")

    def __getattr__(self, name):
        return getattr(torch, name)


if __name__ == "__main__":
    assert all(hasattr(torch.cuda, name) for name in vars(Torch.cuda))
    torch.set_num_threads(1)
    real_gpu.import_extra = lambda *_, **__: Torch()
    brief = {"POINT_MS": 12, "SETTLE_MS": 10, "POINT_RUNS": 3, "_MIX_MS": 30, "_SHUFFLE_MS": 30, "_LEAST_FREE_MB": 1}
    brief |= dict.fromkeys(("REST_MS", "LOAD_MS", "_RISE_MS", "_FALL_MS", "_ORDER_MS"), 20)
    for name, value in brief.items():
        assert hasattr(experiments, name)
        setattr(experiments, name, value)
    sys.argv[1:1] = ["calibrate"]
    main()
