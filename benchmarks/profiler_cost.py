"""What PyTorch's profiler costs this machine's CPU for each event, by what it records. No GPU is needed."""

import json
import tempfile
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from statistics import median

WAYS = {
    "no shapes": {},
    "shapes": {"record_shapes": True},
    "shapes and Python calls": {"record_shapes": True, "with_stack": True},
}
STEPS, ROUNDS = 6, 15


def main() -> None:
    if not find_spec("torch"):
        print("Skipped: needs PyTorch.")
        return
    import torch

    torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, dropout=0)  # so small that dispatch is all
    model, tokens = torch.nn.TransformerEncoder(layer, 4), torch.randn(1, 4, 8)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def step_us() -> float:
        start_s = time.thread_time()
        model(tokens).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return (time.thread_time() - start_s) * 1e6

    extra_us = {way: [] for way in WAYS}
    for _ in range(ROUNDS):
        for way, options in WAYS.items():
            plain_us = median(step_us() for _ in range(STEPS))
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], **options) as profiler:
                extra_us[way].append(median(step_us() for _ in range(STEPS)) - plain_us)
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(str(path := Path(folder, "trace.json")))
        events = Counter(event.get("cat") for event in json.loads(path.read_text())["traceEvents"])
    bare, shaped, stacked = (median(extra_us[way]) * STEPS for way in WAYS)
    print(f"An operator with shapes:  {shaped / events['cpu_op']:.2f} µs")
    print(f"Without them:             {bare / shaped:.2f} of that")
    print(f"A Python call:            {(stacked - shaped) / events['python_function']:.2f} µs")


if __name__ == "__main__":
    main()
