"""Holds `kernels_of` against traces of the same models on an H100, operator by operator, and against their peak memory.

python module_kernels.py [PATTERN] takes the models whose names match. Needs torch and transformers.
"""

import json
import re
import sys
from importlib.util import find_spec
from statistics import mean

from measuring import SHARED_DATA, against
from traced_operators import Work, in_table, in_trace

import gpuwhy

MEASURED = SHARED_DATA.parent / "measured"
SET_ASIDE = ("gpt2", "vit")  # no rule of kernels_of was written with these in view
TOLERANCE = 0.02  # of an operator's FLOPs and bytes


def kernels_of(model: dict):
    import nets
    import torch

    module, inputs = nets.build(model, "meta")
    torch.backends.cuda.matmul.allow_tf32 = model["precision"] == "tf32"
    autocast = "bf16" if model["precision"] == "autocast" else None
    return gpuwhy.kernels_of(module, keyword_inputs=inputs, training=model["training"], autocast=autocast)


def differences(ours: Work, real: Work) -> list[str]:
    found = [f"{ours.count} calls for {real.count}"] if ours.count != real.count else []
    if ours.unvectorized != real.unvectorized:
        found.append(f"{ours.unvectorized} unvectorized for {real.unvectorized}")
    for name, value, wanted in (("FLOPs", ours.flops, real.flops), ("bytes", ours.bytes, real.bytes)):
        if wanted and abs(value / wanted - 1) > TOLERANCE:
            found.append(f"{name} {value / wanted - 1:+.0%} of {wanted:.2g}")
    return found


def compare(table: dict[str, Work], trace: dict[str, Work]) -> tuple[dict[str, float], list[str]]:
    """The errors of the whole step, and a line for each operator that differs."""
    pairs = {name: (table.get(name, Work()), trace.get(name, Work())) for name in sorted({*table, *trace})}
    differing = {name: found for name, pair in pairs.items() if (found := differences(*pair))}
    total_ms, sized = sum(real.time_ms for real in trace.values()), [pair for pair in pairs.values() if pair[1].bytes]
    errors = {
        "calls": sum(abs(ours.count - real.count) for ours, real in pairs.values())
        / sum(real.count for real in trace.values()),
        "flops": sum(abs(ours.flops - real.flops) for ours, real in pairs.values())
        / sum(real.flops for real in trace.values()),
        "bytes": sum(abs(ours.bytes - real.bytes) for ours, real in sized) / sum(real.bytes for _, real in sized),
        "unsized": sum(real.time_ms for real in trace.values() if not real.bytes) / total_ms,
    }
    lines = [
        f"    {name}, {pairs[name][1].time_ms / total_ms:.1%} of the time: {', '.join(found)}"
        for name, found in differing.items()
    ]
    return errors, lines


def main() -> None:
    if missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
        print(f"Skipped: needs {' and '.join(missing)}.")
        return
    if not MEASURED.exists():
        print(f"Skipped: needs {MEASURED}, which is not in the repository.")
        return
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(MEASURED / "programs"))
    print("Calls, FLOPs and bytes: the operators' absolute errors, added up, over the trace's total.")
    print("Unsized: the share of the kernels' time whose bytes the trace does not tell.")
    groups: dict[str, list[dict[str, float]]] = {}
    for run in map(json.loads, (MEASURED / "h100" / "models.jsonl").read_text().splitlines()):
        if not re.search("|".join(sys.argv[1:]), run["name"]):
            continue
        kernels, trace = kernels_of(run["model"]), in_trace(MEASURED / "h100/models" / f"{run['name']}.trace.json.zst")
        errors, lines = compare(in_table(kernels.table), trace) if trace else ({}, [])
        errors["memory"] = kernels.memory.peak_mib / run["peak_memory_mib"] - 1
        shown = [f"{name} {error:6.1%} " for name, error in errors.items()]
        print(f"{run['name']:<34}", *shown, f"({errors['memory'] * run['peak_memory_mib']:+.0f} MiB)", flush=True)
        print(*lines, sep="\n", end="\n" if lines else "")
        groups.setdefault("Set aside" if run["family"] in SET_ASIDE else "Others", []).append(errors)
    for group, runs in groups.items():
        print(f"{group}, {len(runs)} models:")
        for name in ("calls", "flops", "bytes", "unsized", "memory"):
            if found := [100 * abs(errors[name]) for errors in runs if name in errors]:
                worst = against(max(found), 10) if name == "memory" else f"{max(found):.2f}"
                print(f"    {name}, in %, of {len(found)}: mean {mean(found):.2f}, worst {worst}")


if __name__ == "__main__":
    main()
