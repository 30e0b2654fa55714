"""The table that plain `nvidia-smi` prints, once or in a loop, from drivers old and new."""

import polars as pl

from gpuwhy.readers.logs.normalize.polls import codes_of, polls_between_repeats, previous_occurrence
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.spaced_rows import squeezed, with_stamp_lines
from gpuwhy.readers.logs.stages import POLL, RawLog
from gpuwhy.readers.source import Source

NAME = "nvidia-smi table"
PRIORITY = 50

_BANNER = r"\| ?NVIDIA-SMI "
_MISSING = r"N/A|ERR!|Not Supported"
# Each pattern is for a line with single spaces, and names Telemetry's columns.
_IDENTITY = (
    r"\| ?(?<gpu_index>\d+) (?<gpu_name>[^|]+?) (?:On|Off|N/A|TCC|WDDM|MCDM|ERR!) ?"
    r"\| ?(?<gpu_bus>[0-9A-Fa-f]+:[0-9A-Fa-f:.]+)?[^|]*\| ?(?<ecc_uncorrected>\d+)?[^|]*\|$"
)
_READINGS = (
    rf"\| ?(?:\d+%|{_MISSING}) (?:(?<temp_c>\d+)C|{_MISSING}) (?:P\d+|{_MISSING}) "
    rf"(?:(?<power_w>\d+)W|{_MISSING}) ?/ ?(?:(?<power_limit_w>\d+)W|{_MISSING}) ?"
    r"\| ?(?:(?<mem_used_mib>\d+)Mi?B ?/ ?(?<mem_total_mib>\d+)Mi?B)?[^|]*\| ?(?:(?<gpu_util_pct>\d+)%)?[^|]*\|$"
)
_INSTANCE = r"\| ?(?<gpu_index>\d+) (?<instance>\d+) \d+ \d+ \| ?(?<mem_used_mib>\d+)MiB ?/ ?(?<mem_total_mib>\d+)MiB"
_PROCESS = (
    r"\| ?(?<gpu_index>\d+) (?:\S+ \S+ )?(?<pid>\d+) [CGMO+]+ (?<process_name>[^|]*?) "
    r"(?:(?<process_mem_mib>\d+)MiB|N/A) ?\|$"
)
_TEXT_COLUMNS = ("number", "gpu_index", "gpu_name", "gpu_bus", "instance", "process_name", "pid")


def locate(log: Source) -> int | None:
    banner = log.find(_BANNER, holding="nvidia-smi ")
    return banner if banner is not None else log.find(r"\|.* \d+C +P\d+ .*/.*\|.*\|", holding="|")


def read(log: Source, options: ReadOptions) -> RawLog:
    found = _matches(log)
    named = found[_IDENTITY].with_columns(pl.col("number") + 1)
    gpus = found[_READINGS].join(named, on="number", how="left", maintain_order="left")
    torn = found[_IDENTITY].height - gpus["gpu_index"].count()
    if named.is_empty():  # only the lines of readings were kept, as by `grep %`
        rows = gpus.drop("gpu_index", "gpu_name", "gpu_bus")
        polls = 1
    else:
        torn += gpus["gpu_index"].null_count()
        gpus = gpus.drop_nulls("gpu_index")
        gpus = gpus.with_columns(_polls(gpus, found[_BANNER]))
        others = pl.concat([found[_INSTANCE].drop_nulls("instance"), found[_PROCESS]], how="diagonal_relaxed").sort(
            "number"
        )
        others = others.join_asof(gpus.select("number", POLL), on="number").drop_nulls(POLL)
        others = others.unique([POLL, "gpu_index", "instance", "pid"], maintain_order=True)
        rows = pl.concat([gpus, others], how="diagonal_relaxed").sort("number")
        polls = gpus[POLL].n_unique()
    if rows.height:
        rows, _ = with_stamp_lines(rows, found["stamps"], polls)
    return RawLog(rows.drop("number"), skipped_lines=torn)


def _matches(log: Source) -> dict[str, pl.DataFrame]:
    """For each pattern the lines that match it, with their number, and as "stamps" those outside the tables."""
    line, number = pl.col("line"), 0
    frames: dict[str, list[pl.DataFrame]] = {
        key: [] for key in (_IDENTITY, _READINGS, _INSTANCE, _PROCESS, _BANNER, "stamps")
    }
    for block in log.blocks():
        lines = pl.read_lines(squeezed(block)).filter(line != "").with_row_index("number", number)
        number += lines.height
        for pattern in (_IDENTITY, _READINGS, _INSTANCE, _PROCESS):
            cells = lines.filter(line.str.contains(pattern)).select(
                "number", line.str.extract_groups(pattern).struct.unnest()
            )
            frames[pattern].append(cells.with_columns(pl.exclude(_TEXT_COLUMNS).cast(pl.Float64, strict=False)))
        frames[_BANNER].append(lines.filter(line.str.contains(_BANNER)).select("number"))
        frames["stamps"].append(lines.filter(~line.str.contains(r"[|]|^\+") & line.str.contains(r"\d")))
    found = {key: pl.concat(parts) for key, parts in frames.items()}
    return found | {_PROCESS: found[_PROCESS].with_columns(pl.col("pid").cast(pl.Int64, strict=False))}


def _polls(gpus: pl.DataFrame, banners: pl.DataFrame) -> pl.Series:
    previous = previous_occurrence(codes_of(gpus, ["gpu_index"]))
    table = banners["number"].search_sorted(gpus["number"]).to_numpy()
    starts = (table[1:] != table[:-1]).nonzero()[0]
    previous[starts + 1] = starts
    return pl.Series(POLL, polls_between_repeats(previous))
