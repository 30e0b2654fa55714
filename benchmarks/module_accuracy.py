"""Predicts BERT-large and OPT-1.3B from their Hugging Face configurations, against NeuSight's measurements.

Needs torch and transformers. Nothing is downloaded, and no weights are made.
"""

import csv
import re
from importlib.util import find_spec
from statistics import mean

from measuring import SHARED_DATA, against

import gpuwhy

MEASURED = SHARED_DATA / "latency" / "measured.csv"
TARGET_DEVICES = ("T4", "L4")


def build_models() -> dict[str, object]:
    import torch
    import transformers

    shared = {"num_hidden_layers": 24, "attn_implementation": "eager"}
    bert = transformers.BertConfig(hidden_size=1024, num_attention_heads=16, intermediate_size=4096, **shared)
    opt = transformers.OPTConfig(hidden_size=2048, num_attention_heads=32, ffn_dim=8192, **shared)
    with torch.device("meta"):
        return {
            "bert_large": transformers.BertForSequenceClassification(bert),
            "opt_13": transformers.OPTForCausalLM(opt),
        }


def main() -> None:
    if missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
        print(f"Skipped: needs {' and '.join(missing)}.")
        return
    if not MEASURED.exists():
        print(f"Skipped: needs {MEASURED}, which is not part of the project.")
        return
    import torch

    models, errors = build_models(), {"T4 and L4": [], "V100": []}
    print(
        f"{'model':<11}{'batch':>6}  {'device':<15}{'measured':>9}{'gpuwhy':>9}"
        f"{'error':>8}{'plain sum':>10}{'NeuSight':>9}"
    )
    for row in csv.DictReader(MEASURED.read_text().splitlines()):
        name, length, batch = re.search(r"-(\w+)-inf-(\d+)-(\d+)", row["kernels"]).groups()
        kernels = gpuwhy.kernels_of(models[name], torch.zeros(int(batch), int(length), dtype=torch.long))
        prediction, measured_ms = gpuwhy.predict(kernels, device=row["device"]), float(row["measured_ms"])
        estimates_ms = (prediction.latency_ms, prediction.sum_of_kernels_ms, float(row["neusight_ms"]))
        ours, plain, peer = (estimate_ms / measured_ms - 1 for estimate_ms in estimates_ms)
        print(
            f"{name:<11}{batch:>6}  {row['device']:<15}{measured_ms:>9.0f}{prediction.latency_ms:>9.0f}"
            f"{ours:>+8.1%}{plain:>+10.1%}{peer:>+9.1%}"
        )
        errors["T4 and L4" if row["device"] in TARGET_DEVICES else "V100"].append((ours, plain, peer))
    for devices, runs in errors.items():
        ours, plain, peer = (100 * mean(map(abs, column)) for column in zip(*runs, strict=True))
        print(f"Mean error on {devices}, in %: {against(ours, 10)}. The plain sum: {plain:.2f}. NeuSight: {peer:.2f}.")
    print("NeuSight had seen no L4 kernels.")


if __name__ == "__main__":
    main()
