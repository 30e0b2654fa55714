"""What the names of kernels, copies and calls say about them."""

import polars as pl

BLOCKING_CALLS = (
    r"^(cuda|cu|hip)((Device|Stream|Event|Ctx|Thread)Synchronize|Memcpy(2D|DtoH|HtoD|WithStream)?|Free)(_|$)"
)

GRAPH_LAUNCHES = r"^(cuda|cu|hip)GraphLaunch"

_COMMUNICATION = (
    r"(?i)^(void )?(nccl|rccl|msccl)|(nv|roc)shmem|mscclpp::|cross_device_reduce|userbuffers_"
    r"|_ep::|\bep::(inter|intra)node|\binternode(_ll)?::|\bintranode::|\bpplx::|\bmori::"  # expert parallelism
    r"|(all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|all2all)\w{0,24}kernel|(one|two)_?shot_?all_?reduce"
    r"|multimem_all_"
)
# In each table the first match holds.
_OPS = {
    "attention": r"flash_?(fwd|bwd|attn|attention)|fmha|sdpa|attention|attn_",
    "conv": r"conv(olve|olution|[123]d|_|$)|fprop|dgrad|wgrad|winograd|scudnn|884cudnn|1688cudnn|igemm_[fbw]",
    "matmul": r"gemm|gemv|matmul|nvjet|^cijk_|triton_tem_|marlin",
    "softmax": r"softmax",
    "norm": r"(layer|batch|group|rms|instance)_?norm|bn_[fb]w|gammabeta",
    "copy": r"catarray|direct_copy|nchwtonhwc|nhwctonchw",
    "elementwise": r"epilogue::|elementwise|multi_tensor_apply|reduce_?kernel|pool|dropout"
    r"|triton_(poi|red|per)_|index|scatter|embedding",
}
_DTYPES = {
    "fp8": r"gemm.*e(4m3|5m2)|fp8_gemm|nvjet_(sm\d+_)?[qr]{2}",  # whose names also hold their result's type
    "int8": r"gemm_(i8i|s8_|int8)",
    "bf16": r"bf16|bfloat16|nvjet_(sm\d+_)?t",
    "tf32": r"tf32|tensorop_s1688(gemm|fprop|dgrad|wgrad)_(optimized_|analytic_)?\d",
    "fp16": r"f16|fp16|half|h884|h1688|h16816|hgemm|nvjet_(sm\d+_)?h",
    "fp64": r"dgemm|d884",
    "fp32": r"sgemm|scudnn|f32f32_f32f32",
}
_DIRECTIONS = {
    "host_to_device": r"hto[da]|host.?to.?device",
    "device_to_host": r"[da]toh|device.?to.?host",
    "between_devices": r"ptop|peer",
    "on_device": r"",
}


def _first_match(patterns: dict[str, str]) -> pl.Expr:
    text = pl.col("name").cast(pl.String).str.to_lowercase().str.replace_all("fbgemm", "")  # a library of much else
    return pl.coalesce(pl.when(text.str.contains(pattern)).then(pl.lit(label)) for label, pattern in patterns.items())


def classified(work: pl.DataFrame) -> pl.DataFrame:
    """Adds `role`, `op`, `dtype`, `direction` and `to_pageable`."""
    text, kind = pl.col("name").cast(pl.String), pl.col("kind").cast(pl.String)
    is_kernel = kind == "kernel"
    kinds = work.select("name", "kind").unique()
    kinds = kinds.with_columns(
        op=pl.when(is_kernel).then(_first_match(_OPS).fill_null("other")).otherwise(pl.lit("copy")),
        dtype=pl.when(is_kernel).then(_first_match(_DTYPES)),
        direction=pl.when(kind == "copy").then(_first_match(_DIRECTIONS)),
        to_pageable=~is_kernel & text.str.contains("-> Pageable", literal=True),
    )
    role = (
        pl.when(is_kernel & text.str.contains(_COMMUNICATION))
        .then(pl.lit("communication"))
        .when(is_kernel)
        .then(pl.lit("compute"))
        .when(pl.col("direction") != "on_device")
        .then(pl.lit("transfer"))
        .otherwise(kind)
    )
    return work.join(kinds.with_columns(role=role), on=["name", "kind"], how="left", maintain_order="left")
