"""`tegrastats`, of every Jetson and JetPack."""

import re

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.source import Source

NAME = "tegrastats"
PRIORITY = 50

_START = r"RAM \d+/\d+ ?MB"
_GPU = r"\bGR3D(?:_FREQ)? "
# The GPU's own power rail if the board has one, else the one it shares with least.
_RAILS = {
    "VDD_GPU": None,
    "POM_5V_GPU": None,
    "VDD_SYS_GPU": None,
    "GPU": None,
    "VDD_GPU_SOC": "the SoC",
    "VDD_CPU_GPU_CV": "the CPU",
    "VDD_IN": "the whole module",
}


def locate(log: Source) -> int | None:
    return log.find(_START + r" \(lfb ", holding="(lfb ")


def read(log: Source, options: ReadOptions) -> RawLog:
    rail = next((rail for rail in _RAILS if re.search(rf" {rail} \d+(mW)?/\d", log.head)), None)
    line = pl.col("line")
    frames: list[pl.DataFrame] = []
    skipped = 0
    for block in log.blocks():
        lines = pl.read_lines(block).filter(line.str.contains(r"\S"))
        is_whole = (line.str.count_matches(_START) == 1) & line.str.contains(r"CPU \[.*\]\S* (?:\S+ \S+ |GR3D)|cpu \[")
        if "GR3D" in log.head:
            is_whole &= line.str.contains(_GPU + r"\S*[%\d\]]( |$)")
        whole = lines.filter(is_whole)
        titles = 0 if frames or whole.is_empty() else lines.select(is_whole.arg_max()).item()
        skipped += lines.height - whole.height - titles
        frames.append(whole.select(_readings(rail)))
    rows = pl.concat(frames) if frames else pl.DataFrame(schema={"time_text": pl.String})
    if rows["time_text"].null_count() * 2 > rows.height:
        rows = rows.drop("time_text")
    raw = RawLog(rows.with_columns(gpu_index=pl.lit("0"), gpu_name=pl.lit("NVIDIA Tegra")), month_first=True)
    raw.skipped_lines = skipped + log.torn_lines
    if command := re.search(r"tegrastats\b.*--interval[ =](\d{1,7})\b", log.head):
        raw.interval_s = int(command[1]) / 1000 or None
    if rail and _RAILS[rail]:
        raw.notes.append(Note("shared_rail", f"Power is that of the {rail} rail, which also feeds {_RAILS[rail]}."))
    return raw


def _readings(rail: str | None) -> list[pl.Expr]:
    def number(pattern: str) -> pl.Expr:
        return pl.col("line").str.extract(pattern).cast(pl.Float64, strict=False)

    # A cluster that is powered off shows a clock of 0.
    clocks_mhz = pl.col("line").str.extract(_GPU + r"(?:\d+%)?@\[?([\d,]+)").str.split(",")
    temp_c = number(r"(?i)\bgpu@(-?[\d.]+)C")
    return [
        pl.col("line").str.extract(r"^[\[ ]*(.*?\d[:.]\d.*?|\d{9,})[\]:,|\- \t]*RAM ").alias("time_text"),
        number(_GPU + r"(\d+)%").alias("gpu_util_pct"),
        number(r"\bEMC(?:_FREQ)? (\d+)%").alias("mem_util_pct"),
        clocks_mhz.cast(pl.List(pl.Float64), strict=False).list.max().alias("sm_clock_mhz"),
        number(r"\bEMC(?:_FREQ)? (?:\d+%)?@(\d+)").alias("mem_clock_mhz"),
        pl.when(temp_c > -256).then(temp_c).alias("temp_c"),  # -256 while the GPU is powered off
        (number(rf" {rail} (\d+)(?:mW)?/\d") / 1000).alias("power_w"),
    ]
