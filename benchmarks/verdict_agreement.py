"""How often verdicts are right: on jobs with known causes on an H100, and on 21 public HPC programs on a V100."""

import tempfile
from collections import Counter
from pathlib import Path

import polars as pl
from measuring import SHARED_DATA

import gpuwhy

JOBS = SHARED_DATA.parent / "measured/h100/jobs"
MEANS = SHARED_DATA / "logs/reference-aggregates/dcgm-means-21-apps-dgemm-stream.csv"
BOUND = ("compute_bound", "bandwidth_bound")

# Set aside, with all their changed runs, before the rule on utilization and power was chosen.
UNSEEN_JOBS = "bert_small_batch gpt2_tokenizing llm_optimizer_loop llm_plain_attention llm_prefill matmul_fp32"
UNSEEN_PROGRAMS = "bplustree cutcp fft heartwall hotspot lavamd lud nw srad"

# Model-labelled from how each job was built, or from the change that sped it up. The other 13 runs are mixes.
CAUSES = {
    "compute_bound": """beside_a_neighbour gpt2_fp32 llm_healthy_training llm_prefill matmul_bf16 matmul_fp32
        matmul_fp32--tf32 matmul_fp64""",
    "bandwidth_bound": """llm_eager_decode--cuda_graph llm_graph_decode llm_graph_decode--batch_16 llm_optimizer_loop
        llm_plain_attention vector_add""",
    "starved": """bert_small_batch bert_small_batch--batch_32 bursts_100ms_each_second gpt2_checkpoints
        gpt2_gradient_logging gpt2_tokenizing llm_eager_decode resnet_jpeg_loader resnet_jpeg_loader--workers_4
        steady_ten_percent tiny_kernels""",
    "underfilled": "few_blocks tiny_kernels--cuda_graph",
    "waiting": "spinning",
    "transfer_bound": "upload upload--pinned",
}
INPUTS = {
    "recording": (".gpuwhy",),
    "nvidia-smi log": (".smi.csv",),
    "trace": (".trace.json.zst",),
    "recording and trace": (".gpuwhy", ".trace.json.zst"),
}

UTILIZATION = {
    "gpu_util_pct": pl.col("gpu_utilization"),
    "mem_util_pct": pl.col("mem_copy_utilization"),
    "power_w": pl.col("power_usage"),
    "sm_clock_mhz": pl.col("sm_app_clock"),
}
# SM activity was not collected, and FP64 holds one filler value for most programs.
PROFILE = {
    "tensor_active_pct": pl.col("TENSO") * 100,
    "fp32_active_pct": pl.col("fp32_active") * 100,
    "fp64_active_pct": pl.when(pl.col("application") == "dgemm").then(pl.col("fp64_active") * 100).otherwise(0.0),
    "dram_active_pct": pl.col("dram_active") * 100,
}
DEVICE = "V100-PCIE-32GB"  # the file names none; its clocks end at this card's 1380 MHz
SAMPLES = 3  # of each run's means, since fewer always get a low confidence


def of_job(job: str, suffixes: tuple[str, ...]):
    files = [JOBS / f"{job}{suffix}" for suffix in suffixes]
    return gpuwhy.diagnose(files).gpus[0] if all(file.exists() for file in files) else None


def of_programs(runs: pl.DataFrame, fields: dict[str, pl.Expr]) -> list:
    """Each run stands as one GPU of a log."""
    log = runs.select(index=pl.int_range(pl.len()), **fields)
    log = log.join(pl.DataFrame({"timestamp": range(1_767_000_000, 1_767_000_000 + SAMPLES)}), how="cross")
    with tempfile.TemporaryDirectory() as folder:
        log.sort("timestamp", "index").write_csv(path := Path(folder, "means.csv"))
        return sorted(gpuwhy.diagnose(path, device=DEVICE).gpus, key=lambda gpu: int(gpu.id))


def print_agreement(title: str, pairs: list) -> None:
    """Each pair is a run's diagnosis without the profiling fields, and with them."""
    given = [(guess, truth) for guess, truth in pairs if guess.bottleneck in BOUND]
    bound = [guess for guess, truth in pairs if truth.bottleneck in BOUND]
    wrong = Counter(
        f"{g.bottleneck} ({g.confidence}) for {t.bottleneck}" for g, t in given if g.bottleneck != t.bottleneck
    )
    print(
        f"{title}: {len(given) - wrong.total()} of {len(given)} verdicts agree; "
        f"{sum(guess.bottleneck in BOUND for guess in bound)} of {len(bound)} bound runs got one. {dict(wrong)}"
    )


def print_confidence(found: dict) -> None:
    causes = {job: cause for cause, jobs in CAUSES.items() for job in jobs.split()}
    for name in INPUTS:
        judged = [(job, gpu) for job in causes if (gpu := found[job, name])]
        given = [(job, gpu) for job, gpu in judged if gpu.bottleneck != "busy"]
        cells = []
        for level in ("high", "medium", "low"):
            rights = [gpu.bottleneck == causes[job] for job, gpu in given if gpu.confidence == level]
            cells.append(f"{level} {sum(rights)} of {len(rights)}")
        wrong = [f"{job} {gpu.bottleneck} ({gpu.confidence})" for job, gpu in given if gpu.bottleneck != causes[job]]
        print(f"{name}: {', '.join(cells)}; no verdict {len(judged) - len(given)}. Wrong: {', '.join(wrong)}")


def main() -> None:
    if not (JOBS.exists() and MEANS.exists()):
        print("Skipped: the measurements in ../shared are absent.")
        return
    jobs = sorted(path.stem for path in JOBS.glob("*.gpuwhy"))
    found = {(job, name): of_job(job, suffixes) for job in jobs for name, suffixes in INPUTS.items()}
    runs = pl.read_csv(MEANS, infer_schema_length=None)
    programs = list(zip(of_programs(runs, UTILIZATION), of_programs(runs, UTILIZATION | PROFILE), strict=True))
    print("Compute-bound or bandwidth-bound from utilization and power, against the profiling fields")
    for is_unseen, title in ((True, "set aside"), (False, "used to set the rule")):
        chosen = [job for job in jobs if (job.split("--")[0] in UNSEEN_JOBS.split()) == is_unseen]
        print_agreement(f"H100, {title}", [(found[job, "nvidia-smi log"], found[job, "recording"]) for job in chosen])
        rows = (runs["application"].is_in(UNSEEN_PROGRAMS.split()) == is_unseen).arg_true()
        print_agreement(f"V100, {title}", [programs[row] for row in rows])
    print("\nRight verdicts by confidence, on the H100 jobs with a known cause")
    print_confidence(found)


if __name__ == "__main__":
    main()
