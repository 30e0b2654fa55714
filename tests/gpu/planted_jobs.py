"""Jobs that do not know of gpuwhy: python planted_jobs.py NAME [SECONDS]. `# cause` marks what holds the GPU up."""

import gc
import sys
import tempfile
import time

import torch
from torch.utils.data import DataLoader

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIDE = 4096 if DEVICE == "cuda" else 64  # on a CPU they only show that they run
WEIGHTS = torch.randn(SIDE, SIDE, device=DEVICE)


def healthy():
    return WEIGHTS @ WEIGHTS


def on_a_side_stream():
    if DEVICE == "cuda" and torch.cuda.current_stream() == torch.cuda.default_stream():
        torch.cuda.set_stream(torch.cuda.Stream())
    healthy()


def slowly(samples):
    time.sleep(0.2)
    return samples


def loader():
    for _ in DataLoader(range(4), num_workers=1, collate_fn=slowly):  # cause
        healthy()


def synchronization():
    healthy()
    return [WEIGHTS[0, at % SIDE].item() for at in range(4000)]  # cause


def launches():
    row = WEIGHTS[0]
    for _ in range(1000):
        row.mul_(1.0)  # cause


def checkpoint():
    with tempfile.TemporaryFile() as file:
        torch.save(healthy(), file)  # cause


def garbage_collection():
    healthy()
    gc.collect()  # cause


def capturing():
    """Each capture lasts for several samples, any of which could break it."""
    expected = healthy()
    if DEVICE == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            product = healthy()
            time.sleep(0.05)
        graph.replay()
        assert torch.allclose(product, expected, atol=1e-2)
    time.sleep(0.1)


if __name__ == "__main__":
    step, end_s = globals()[sys.argv[1]], time.monotonic() + float(sys.argv[2] if sys.argv[2:] else 12)
    while time.monotonic() < end_s:
        step()
