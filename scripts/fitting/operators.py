"""Single operators as others and we timed them, as kernel tables with a `latency_ms`."""

from functools import cache

import polars as pl

from fitting.measurements import DATA, H100, table_of

# AIConfigurator's names for its GPUs. It timed BF16 operators in CUDA graphs, a few runs at a time.
SERVING_GPUS = {
    "NVIDIA A100-SXM4-80GB": "a100_sxm",
    "NVIDIA H100 80GB HBM3": "h100_sxm",
    "NVIDIA H200": "h200_sxm",
    "NVIDIA B200": "b200_sxm",
    "NVIDIA L40S": "l40s",
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": "rtx_pro_6000_server",
}
_LARGEST_SIZE = 32768  # past this, libraries fall back on kernels that models seldom meet
_HEAD_SIZE = 128
# Tensors that each of our streaming operators reads or writes, and its row.
_STREAMS = {
    "add": (3, "elementwise", None),
    "add_row": (2, "elementwise", "strided"),
    "gelu": (2, "elementwise", None),
    "cat": (4, "copy", None),
    "transpose": (2, "copy", "transposed"),
    "softmax": (2, "softmax", None),
    "layer_norm": (2, "norm", None),
    "rms_norm": (2, "norm", None),
    "sum_rows": (1, "reduce", None),
    "sum_columns": (1, "reduce", "transposed"),
}


@cache
def h100_bursts() -> pl.DataFrame:
    """Ours, launched one by one from far ahead. Adds the `kind`, its `true_mhz` and the `host_us` of a call."""
    timed = pl.read_ndjson(H100 / "kernels.jsonl.gz", infer_schema_length=None)
    rows = table_of([_burst_row(run) | {"latency_ms": run["latency_us"] / 1e3} for run in timed.iter_rows(named=True)])
    rows = rows.with_columns(kind=timed["op"], true_mhz=timed["true_clock_mhz"], host_us=timed["host_us"])
    # Autograd takes the host so long that it set the pace of short backward passes.
    return rows.filter((pl.col("kind") != "attention_backward") | (pl.col("host_us") < 800 * pl.col("latency_ms")))


def _burst_row(run: dict) -> dict:
    op, dtype, m, n = run["op"], run["dtype"], run["m"], run["n"]
    size = 4 if dtype in ("fp32", "tf32") else 2
    if op == "matmul":
        return {name: run[name] for name in ("op", "dtype", "layout", "batch", "m", "n", "k")}
    if op == "conv":
        image = (run["batch"], run["in_channels"], run["side"], run["side"])
        weight = (run["out_channels"], run["in_channels"] // run["groups"], run["window"], run["window"])
        return conv_row(image, weight, (-(-run["side"] // run["stride"])) ** 2, size) | {
            name: run[name] for name in ("dtype", "layout")
        }
    if op.startswith("attention"):
        heads = run["batch"] * run["heads"], run["batch"] * run["kv_heads"]
        return attention_row(heads, (m, n, run["k"]), size, causal=run["causal"], backward=op.endswith("backward"))
    if op == "cast":
        return {
            "op": "copy",
            "dtype": dtype,
            "m": m * n,
            "bytes": 6 * m * n,
            "layout": "strided" if size == 2 else None,
        }
    if op == "dropout":
        return {"op": "elementwise", "dtype": dtype, "bytes": (2 * size + 1) * m * n}
    tensors, kind, layout = _STREAMS[op]
    sizes = {"m": m * n} if kind in ("elementwise", "copy") else {"m": n, "n": m} if layout else {"m": m, "n": n}
    return {"op": kind, "dtype": dtype, "layout": layout, "bytes": tensors * size * m * n, **sizes}


def conv_row(image: tuple, weight: tuple, output_pixels: int, size: int) -> dict:
    groups, window = image[1] // weight[1], weight[2] * weight[3]
    m, k = image[0] * output_pixels, weight[1] * window
    elements = image[0] * image[1] * image[2] * image[3] + (m + k) * weight[0]
    sizes = {"batch": groups, "m": m, "n": weight[0] // groups, "k": k, "window": window}
    return {"op": "conv", "bytes": size * elements, **sizes}


def attention_row(heads: tuple, sizes: tuple, size: int, *, causal: bool, backward: bool = False) -> dict:
    """`heads` are all sequences' query heads, and their key heads."""
    m, n, k = sizes
    return {
        "op": "attention",
        "dtype": "bf16" if size == 2 else "fp32",
        "batch": heads[0],
        "m": m,
        "n": n,
        "k": k,
        "flops": 4.0 * heads[0] * m * n * k * (2.5 if backward else 1),
        "bytes": 2 * size * k * (heads[0] * m + heads[1] * n) * (1 + backward),
        "skipped_share": (m - 1) / (2 * n) if causal else None,
        "gradient": "input" if backward else None,
    }


@cache
def serving_matmuls(gpu: str, l2_mb: float) -> pl.DataFrame:
    """Without thin ones whose weights stayed in L2 from run to run, as a model's do not."""
    timed = pl.read_csv(next((DATA / "operators").glob(f"gemm-{SERVING_GPUS[gpu]}-*")))
    timed = timed.filter(pl.min_horizontal("n", "k") >= 256, pl.max_horizontal("n", "k") <= _LARGEST_SIZE)
    timed = timed.filter((pl.col("m") >= 1024) | (2 * pl.col("n") * pl.col("k") > l2_mb * 2**20 / 3))
    return table_of(timed.with_columns(op=pl.lit("matmul"), dtype=pl.lit("bf16"), latency_ms="latency"))


@cache
def serving_attention(gpu: str, phase: str) -> pl.DataFrame:
    """vLLM's `prefill` or `decode`, which includes writing to the cache. Empty for a GPU that has none."""
    rows = []
    for path in (DATA / "operators").glob(f"{phase}-attention-{SERVING_GPUS[gpu]}-*"):
        for run in pl.read_csv(path).filter(pl.col("num_heads") >= 8).iter_rows(named=True):
            heads = run["batch_size"] * run["num_heads"], run["batch_size"] * run["num_key_value_heads"]
            sizes = (run["isl"], run["isl"]) if phase == "prefill" else (1, run["step"] + 1)
            row = attention_row(heads, (*sizes, _HEAD_SIZE), 2, causal=phase == "prefill")
            rows.append(row | {"latency_ms": run["latency"]})
    return table_of(rows or pl.DataFrame(schema={"op": pl.String})).head(len(rows))


@cache
def layer_matmuls(gpu: str) -> pl.DataFrame:
    """The four FP16 matmuls of a decoder's layer, from Vidur."""
    layers = pl.read_csv(DATA / "operators/layer-ops.csv.gz", infer_schema_length=None).filter(pl.col("gpu") == gpu)
    width, hidden = pl.col("n_embd"), pl.col("n_expanded_embd")
    shapes = {
        "attn_pre_proj_ms": (width + 2 * width // pl.col("n_head") * pl.col("n_kv_head"), width),
        "attn_post_proj_ms": (width, width),
        "mlp_up_proj_ms": (hidden * (1 + pl.col("use_gated_mlp")), width),
        "mlp_down_proj_ms": (width, hidden),
    }
    timed = pl.concat(layers.select(m="num_tokens", n=n, k=k, latency_ms=column) for column, (n, k) in shapes.items())
    return table_of(timed.drop_nulls().with_columns(op=pl.lit("matmul"), dtype=pl.lit("fp16")))
