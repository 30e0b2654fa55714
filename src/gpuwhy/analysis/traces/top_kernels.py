"""The kernels and operators that took the most time."""

import re
from collections import Counter

import polars as pl

from gpuwhy.analysis.thresholds import TOP_KERNELS
from gpuwhy.analysis.traces.activity import Operator, TopKernel

# These are shells, named by the template argument that does the work.
_CUTLASS = re.compile(r"cutlass::(?:Kernel\d?|device_kernel)<(?:[\w:]*enable_sm\w+<)?([\w:]+)")
_FUNCTOR = re.compile(
    r"\b(?![AB]?(?:Unary|Binary)Functor|gpu_)(\w+Functor\w*|\w*Functor_\w+|\w+_kernel_(?:cuda|impl))\b"
)


def top_kernels(kernels: pl.DataFrame) -> tuple[TopKernel, ...]:
    """`kernels` has `sm_clock_mhz` and `power_w` where a recording gave them."""
    length_ns = pl.col("end_ns") - pl.col("start_ns")

    def weighted(column: str) -> pl.Expr:
        reading = pl.col(column) if column in kernels else pl.lit(None, pl.Float64)
        return ((reading * length_ns).sum() / (length_ns * reading.is_not_null()).sum()).fill_nan(None)

    done_flops = pl.col("flops") * (1 - pl.col("skipped_share").fill_null(0))
    shaped_ns = (length_ns * pl.col("flops").is_not_null()).sum()
    totals = kernels.group_by("name", "operator", maintain_order=True).agg(
        op=pl.when(pl.col("role") == "communication").then(pl.lit("communication")).otherwise("op").first(),
        count=pl.len(),
        total_ms=length_ns.sum() / 1e6,
        tflops=pl.when(shaped_ns > 0).then(done_flops.sum() / shaped_ns / 1e3),
        clock_mhz=weighted("sm_clock_mhz"),
        power_w=weighted("power_w"),
    )
    totals = totals.with_columns(share=(pl.col("total_ms") / pl.col("total_ms").sum()).fill_nan(0))
    longest = totals.sort("total_ms", descending=True, maintain_order=True).head(TOP_KERNELS)
    return tuple(TopKernel(**row, short_name=short_name(row["name"])) for row in longest.iter_rows(named=True))


def operators(kernels: pl.DataFrame) -> tuple[Operator, ...]:
    """A kernel that no operator launched, as in a CUDA graph, stands for itself."""
    totals = kernels.group_by("operator", pl.when(pl.col("operator").is_null()).then("name").alias("kernel")).agg(
        count=pl.len(), total_ns=(pl.col("end_ns") - pl.col("start_ns")).sum()
    )
    counts: Counter[str] = Counter()
    totals_ns: Counter[str] = Counter()
    for operator, kernel, count, total_ns in totals.iter_rows():
        name = operator or short_name(kernel or "")
        counts[name] += count
        totals_ns[name] += total_ns
    whole_ns = max(totals_ns.total(), 1)
    found = (Operator(name, counts[name], total_ns / 1e6, total_ns / whole_ns) for name, total_ns in totals_ns.items())
    return tuple(sorted(found, key=lambda operator: (-operator.total_ms, operator.name)))


def short_name(name: str) -> str:
    """A C++ signature's function, without namespaces, template arguments or parameters."""
    if inner := _CUTLASS.search(name) or ("elementwise_kernel" in name and _FUNCTOR.search(name)):
        return inner[1].split("::")[-1]
    plain, nested = name.replace("(anonymous namespace)::", ""), 1
    while nested:  # parentheses first, since a > within them closes no template, as in enable_if<(8)>(0)>
        plain, nested = re.subn(r"\([^()]*\)", "\0", plain)
    plain, nested = re.sub(r"\0 ?(<<|>>|[<>]=?) ?\0|decltype ?\0", "", plain), 1
    while nested:
        plain, nested = re.subn(r"<[^<>]*>", "", plain)
    plain = plain.replace("\0", "(") if "\0" in plain else plain.partition("<")[0]  # a name may be cut short
    if "(" not in plain and "::" not in plain:
        return plain.removeprefix("void ") or name
    return re.split(r"::|\s", plain.split("(")[0].strip())[-1] or name
