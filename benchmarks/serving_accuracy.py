"""Predicts measured requests to Llama models from their configs, beside AIConfigurator.

The vLLM rows and Llama 2 7B under transformers were in view while the model was shaped; `--seen` scores only those.
The peer is not a dependency. Install aiconfigurator beside gpuwhy, or set AICONFIGURATOR_PYTHON to a Python with it.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from measuring import GPUWHY, SHARED_DATA, against, measure

import gpuwhy

SERVING = SHARED_DATA / "serving"
LLAMA_3 = json.loads(gpuwhy.example("llama-8b").read_text()) | {"architectures": ["LlamaForCausalLM"]}
LLAMA_2 = LLAMA_3 | {"vocab_size": 32000, "intermediate_size": 11008, "num_key_value_heads": 32}
LARGER = {"hidden_size": 5120, "intermediate_size": 13824, "num_hidden_layers": 40}
CONFIGS = {
    "Meta-Llama-3-8B": LLAMA_3,
    "Llama-2-7b-hf": LLAMA_2,
    "Llama-2-13b-hf": LLAMA_2 | LARGER | dict.fromkeys(("num_attention_heads", "num_key_value_heads"), 40),
}
EAGER_FILES = {"Llama-2-7b-hf": "llama2-7b-a100.csv", "Llama-2-13b-hf": "llama2-13b-a100.csv"}
PEER_PYTHON = os.environ.get("AICONFIGURATOR_PYTHON", sys.executable)
PEER_BACKENDS = {"vLLM": "vllm", "TensorRT-LLM": "trtllm"}
PEER = """
import json, sys
from aiconfigurator.cli.api import cli_estimate

def request_ms(folder, backend, length, batch):
    try:
        found = cli_estimate(
            folder, "h100_sxm", mode="static", backend_name=backend, isl=length, osl=length, batch_size=batch
        )
    except RuntimeError:  # the batch does not fit at once
        return None
    return found.ttft + (length - 1) * found.tpot

print(json.dumps([request_ms(*request) for request in json.load(sys.stdin)]))
"""


def error_pct(predicted: str, measured: str = "measured_ms") -> pl.Expr:
    return 100 * (pl.col(predicted) / pl.col(measured) - 1)


def summary() -> dict[str, pl.Expr]:
    return {
        "runs": pl.len(),
        "error %": error_pct("ours_ms").abs().mean(),
        "bias %": error_pct("ours_ms").mean(),
        "worst %": error_pct("ours_ms").abs().max(),
        "in range %": 100 * pl.col("measured_ms").is_between("low_ms", "high_ms").mean(),
    }


def with_predictions(runs: pl.DataFrame, models: Path, engine: str) -> pl.DataFrame:
    found = []
    for model, device, prompt, generate, batch in runs["model", "device", "prompt", "generate", "batch"].iter_rows():
        request = {"prompt": prompt, "generate": generate, "batch": batch, "dtype": "fp16", "engine": engine}
        p = gpuwhy.predict(models / model, device=device, **request)
        found.append((p.request_ms, p.error_range.low_ms, p.error_range.high_ms, p.peak_memory_mib))
    return runs.hstack(pl.DataFrame(found, ["ours_ms", "low_ms", "high_ms", "ours_mib"], orient="row"))


def engine_runs(only_seen: bool) -> pl.DataFrame:
    runs = pl.read_csv(SERVING / "llama-engines.csv").select(
        engine="Framework",
        device=pl.col("Hardware").str.split(" ").list.get(1),
        model=pl.col("Model").str.split("/").list.last(),
        prompt="Input Output Length",
        generate="Input Output Length",
        batch="Batch Size",
        measured_ms=1e3 * pl.col("Latency"),
    )
    return runs.filter(engine="vLLM") if only_seen else runs


def eager_runs(model: str) -> pl.DataFrame:
    return pl.read_csv(SERVING / EAGER_FILES[model]).select(
        model=pl.lit(model),
        device=pl.lit("A100-80GB"),
        prompt="benchmark.input_shapes.sequence_length",
        generate="benchmark.new_tokens",
        batch="benchmark.input_shapes.batch_size",
        measured_ms=1e3 * pl.col("generate.latency(s)"),
        measured_mib=pl.col("generate.max_memory_allocated(MB)") * 1e6 / 2**20,
    )


def beside_the_peer(runs: pl.DataFrame, models: Path) -> None:
    """On the H100: the peer has no GH200, and its A100 is the faster one of 80 GB."""
    if subprocess.run([PEER_PYTHON, "-c", "import aiconfigurator"], capture_output=True).returncode:
        print("Skipped the peer: pip install aiconfigurator, or set AICONFIGURATOR_PYTHON.")
        return
    rows = runs["model", "engine", "prompt", "batch"].iter_rows()
    requests = json.dumps([(str(models / model), PEER_BACKENDS[engine], *sizes) for model, engine, *sizes in rows])
    done = subprocess.run([PEER_PYTHON, "-c", PEER], input=requests, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"The peer failed:\n{done.stderr}")
    both = runs.with_columns(peer_ms=pl.Series(json.loads(done.stdout.splitlines()[-1]), dtype=pl.Float64)).drop_nulls()
    errors = {"gpuwhy %": error_pct("ours_ms").abs().mean(), "AIConfigurator %": error_pct("peer_ms").abs().mean()}
    print(f"On the H100, where the peer answers {len(both)} of {len(runs)} runs:")
    print(both.group_by("engine").agg(runs=pl.len(), **errors).sort("engine"))


def score(models: Path, only_seen: bool) -> None:
    served = with_predictions(engine_runs(only_seen), models, "serving")
    print(served.group_by("engine", "device").agg(**summary()).sort("engine", "device"))
    on_h100 = served.filter(device="H100")
    for (engine,), runs in on_h100.group_by("engine", maintain_order=True):
        print(f"Mean error under {engine} on the H100, in %: {against(runs.select(summary()['error %']).item(), 15)}")
    beside_the_peer(on_h100, models)
    eager = with_predictions(pl.concat(map(eager_runs, list(EAGER_FILES)[: 1 if only_seen else 2])), models, "eager")
    memory = {"memory error %": error_pct("ours_mib", "measured_mib").abs().mean()}
    print("Under transformers 4.35 on an A100, which kept two copies of the cache where version 5 keeps one:")
    print(eager.group_by("model", maintain_order=True).agg(**summary(), **memory))


def main() -> None:
    request = ("--prompt", 1024, "--generate", 256, "--batch", 32, "--device", "H100")
    cost = measure(GPUWHY, "predict", gpuwhy.example("llama-8b"), *request)
    print(f"A prediction from a config, in s: {against(cost.wall_s, 2)}; {cost.cpu_s:.2f} s of CPU")
    if not SERVING.exists():
        print(f"Skipped the accuracy: needs {SERVING}, which is not part of the project.")
        return
    style = pl.Config(float_precision=1, tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True, tbl_cols=-1)
    with tempfile.TemporaryDirectory() as folder, style:
        for name, config in CONFIGS.items():
            Path(folder, name).mkdir()
            Path(folder, name, "config.json").write_text(json.dumps(config))
        score(Path(folder), only_seen="--seen" in sys.argv)


if __name__ == "__main__":
    main()
