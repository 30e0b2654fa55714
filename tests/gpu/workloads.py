"""Workloads whose bottleneck is known by construction: python workloads.py NAME [SECONDS]."""

import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset

import gpuwhy

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SCALE = 1 if DEVICE == "cuda" else 32  # on a CPU they only show that they run


def matmul():
    """Thousands of operations for each byte moved."""
    side = 8192 // SCALE
    a, b, out = (torch.randn(side, side, device=DEVICE) for _ in range(3))
    return lambda: [torch.mm(a, b, out=out) for _ in range(4)]


def vector_add():
    """One operation for every twelve bytes, on arrays far larger than any L2 cache.

    The DCGM post expected low GPU utilization beside high memory utilization. By the fields' definitions both
    should be high, since a kernel that waits for memory is still running.
    """
    a, b, out = (torch.randn(2**27 // SCALE**2, device=DEVICE) for _ in range(3))
    return lambda: [torch.add(a, b, out=out) for _ in range(100)]


def tiny_kernel():
    """Each launch takes the host longer than the kernel takes the GPU."""
    x = torch.zeros(32, device=DEVICE)
    return lambda: [x.add_(1) for _ in range(5000)]


class CostlySamples(Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        end_s = time.process_time() + 0.05
        while time.process_time() < end_s:
            pass
        return torch.ones(1024)


def slow_loader():
    """One worker needs 200 ms of CPU for a batch that keeps the GPU busy for 40."""
    batches = iter(DataLoader(CostlySamples(), batch_size=4, num_workers=1))
    side = 4096 // SCALE
    weights = torch.randn(side, side, device=DEVICE)

    def step():
        scale, end_s = next(batches).to(DEVICE).mean(), time.monotonic() + 0.04
        while time.monotonic() < end_s:  # a fifth of the time, on a GPU of any speed
            (weights @ weights * scale).sum().item()

    return step


if __name__ == "__main__":
    step = globals()[sys.argv[1]]()
    step()
    gpuwhy.mark("measured")
    end_s = time.monotonic() + float(sys.argv[2] if sys.argv[2:] else 20)
    while time.monotonic() < end_s:
        step()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
    gpuwhy.mark("done")
