"""Reads dates and times in any spelling as seconds."""

import re
from datetime import date

import numpy as np
import polars as pl

from gpuwhy.model.errors import GpuwhyError

DAY_S = 86_400
UNIX_FROM_S = 1e8  # 1973: smaller numbers count from the start of a run or a boot
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NUMBERS = {name: number for number, name in enumerate(_MONTHS, start=1)} | {"okt": 10, "dez": 12, "mai": 5}
_MONTH_NUMBERS |= {"mär": 3}
_YEAR_FIRST = r"( ?)\d{4}([-/])\d\d[-/]\d\d([ T])\d\d:\d\d:\d\d(?:\.\d+)?(Z|[+-]\d\d:?\d\d)?"
_PACKED_CLOCK = r"^(\d{4}[-_/]?\d\d[-_/]?\d\d)[-_t ]?(\d\d)[-_.]?(\d\d)[-_.]?(\d\d)([.,]\d+)?(z?)$"
_PARTS = (
    r"^(?<before>.*?)(?<hour>\d{1,2}):(?<minute>\d{1,2})(?::(?<second>\d{1,2}))?(?:[.,:](?<fraction>\d{1,9}))?"
    r"\s*(?<half>[ap]\.?m\.?)?\s*(?<zone>z\b|(?:utc|gmt)?\s?[+-]\d\d:?\d\d|(?:utc|gmt)?[+-]\d\d?\b|utc|gmt)?(?<after>.*)$"
)
_LONGEST_STAMP = 64
_SPREADSHEET_DAYS = (36_526, 73_050)  # the years 2000 to 2099, counted as spreadsheets do
_SPREADSHEET_EPOCH_DAYS = 25_569

# A line or prefix that is one timestamp, as `date` and `ts` write them.
STAMP = (
    r"(?i)^[#=*\-\[\s]*(?:(?:timestamp|time|date|at)\s*[:=]?\s*)?"
    r"(\d{9,10}(?:\.\d+)?|\d{13}|"
    r"(?:[a-z]{3,9}[.,]? +|\d{1,8}[-/.,t_ ]+){0,5}\d\d?:\d\d:\d\d[\w.,:+ -]{0,28}?)[#=*\-\]:|,\s]*$"
)
_MINUTE_WIDTH = len("2026-01-01 10:00:")
_LAYOUT = np.dtype([("day", "u8"), ("minute", "u8"), ("seconds", "u1", 7)])  # "2026/01/", "01 10:00" and ":07.250"
_MOST_SECONDS = 61  # with a leap second


def quick_time(cells: pl.Series, example: str) -> pl.Series | None:
    """Seconds from the cells that are written like `example`, if that is a form that needs no context."""
    if found := re.fullmatch(_YEAR_FIRST, example):
        space, dash, between, zone = found.groups()
        cells = cells.str.strip_prefix(" ") if space else cells
        if zone in (None, "Z"):
            cells = cells.str.strip_suffix("Z") if zone else cells
            return seconds_by_minute(cells, f"%Y{dash}%m{dash}%d{between}%H:%M:").alias("time_s" if zone else "local_s")
        parsed = cells.str.to_datetime(f"%Y{dash}%m{dash}%d{between}%H:%M:%S%.f%z", time_unit="us", strict=False)
        return (parsed.dt.epoch("us") / 1e6).alias("time_s")
    if re.fullmatch(r" *-?[\d.]+([eE][-+]?\d+)? *", example) and not re.match(r" *20\d{12}(\.|$)", example):
        return cells.str.strip_chars().cast(pl.Float64, strict=False).alias("time_s")
    return None


def as_seconds(numbers: pl.Series) -> pl.Series:
    """Numeric timestamps in seconds: Unix time may be in ms, us or ns, or be a spreadsheet's days."""
    typical = numbers.gather_every(len(numbers) // 101 + 1).median()
    if not isinstance(typical, float):
        return numbers
    for per_second in (1e9, 1e6, 1e3):
        if typical / per_second > 9e8:
            return numbers / per_second
    if _SPREADSHEET_DAYS[0] < typical < _SPREADSHEET_DAYS[1]:
        step = numbers.unique().sort().diff().median()
        if isinstance(step, float) and step < 0.004:  # as seconds, faster than any poll
            return ((numbers - _SPREADSHEET_EPOCH_DAYS) * DAY_S).round(3)
    return numbers


def parse_times(texts: pl.Series, date_order: str | None, *, needs_dates: bool = False) -> pl.DataFrame:
    """`time_s` for the texts that fix an instant or are plain numbers, and `local_s` for those without a zone."""
    text = pl.col("text").str.head(_LONGEST_STAMP).str.to_lowercase().str.strip_chars(" \t[]()\"'=")
    distinct = (
        texts.drop_nulls().unique(maintain_order=True).alias("text").to_frame()
        .with_columns(plain=text.str.replace(_PACKED_CLOCK, "${1} ${2}:${3}:${4}${5}${6}"))
        .with_columns(parts=pl.col("plain").str.extract_groups(_PARTS))
        .unnest("parts")
        .with_columns(day=pl.coalesce(pl.col("before") + " " + pl.col("after"), "plain"))
    )  # fmt: skip
    day_starts_s = _day_starts_s(distinct["day"].unique(maintain_order=True).to_list(), date_order)
    day_s = pl.col("day").replace_strict(day_starts_s, default=None, return_dtype=pl.Float64)
    clock_s, has_dates = _clock_s(), needs_dates or any(start is not None for start in day_starts_s.values())
    number = (
        pl.col("plain").str.replace(",", ".").str.strip_suffix("s").str.strip_chars().cast(pl.Float64, strict=False)
    )
    if has_dates and distinct["hour"].is_not_null().any():
        # A spreadsheet shows midnight as the date alone.
        wall_s = day_s + pl.when(pl.col("hour").is_null()).then(0).otherwise(clock_s)
    else:
        wall_s = (
            pl.when(number.is_null()).then(day_s)
            if has_dates
            else pl.when(~pl.col("day").str.contains(r"\d")).then(clock_s)
        )
    distinct = distinct.select(
        "text",
        time_s=pl.coalesce(wall_s - _zone_s(), pl.when(wall_s.is_null()).then(number)),
        local_s=pl.when(pl.col("zone").is_null()).then(wall_s),
    )
    times = texts.alias("text").to_frame().join(distinct, on="text", how="left", maintain_order="left").drop("text")
    if has_dates:
        return times
    is_minutes = texts.str.contains(r"^\s*\d\d?:\d\d[.,]\d+\s*$").any()
    return times.with_columns(_past_midnight(pl.col("local_s"), 3600 if is_minutes else DAY_S))


def _clock_s() -> pl.Expr:
    hour, minute, second = (pl.col(part).cast(pl.Int32, strict=False) for part in ("hour", "minute", "second"))
    fraction = ("0." + pl.col("fraction")).cast(pl.Float64, strict=False).fill_null(0)
    half = pl.col("half")
    hour_of_day = (
        pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * half.str.starts_with("p").cast(pl.Int32))
    )
    is_minutes = second.is_null() & pl.col("fraction").is_not_null()  # "41:07.5", as spreadsheets show a timestamp
    whole_s = (
        pl.when(is_minutes).then(hour * 60 + minute).otherwise(hour_of_day * 3600 + minute * 60 + second.fill_null(0))
    )
    return pl.when((minute < 60) & (second.fill_null(0) <= 60)).then(whole_s + fraction)


def _zone_s() -> pl.Expr:
    zone = pl.col("zone")
    hours = zone.str.extract(r"[+-](\d\d?)").cast(pl.Int32, strict=False).fill_null(0)
    minutes = zone.str.extract(r"[+-]\d\d:?(\d\d)").cast(pl.Int32, strict=False).fill_null(0)
    return (1 - 2 * zone.str.contains("-", literal=True).cast(pl.Int32)) * (hours * 3600 + minutes * 60)


def _past_midnight(clock_s: pl.Expr, period_s: int) -> pl.Expr:
    """Times of day that go on counting when the clock starts again."""
    step_s = clock_s.forward_fill().diff().fill_null(0)
    turns = (step_s < -period_s / 2).cast(pl.Int32) - (step_s > period_s * 0.9).cast(pl.Int32)
    return clock_s + turns.cum_sum() * period_s


def _day_starts_s(days: list[str], date_order: str | None) -> dict[str, float | None]:
    orders = [date_order] if date_order else ["day-first", "month-first"]
    readings = [{day: _day_start_s(day, order == "day-first") for day in days} for order in orders]
    valid = [sorted(start for start in reading.values() if start is not None) for reading in readings]
    if len(orders) == 1 or len(valid[0]) != len(valid[1]) or valid[0] == valid[1]:
        chosen = max(range(len(orders)), key=lambda position: len(valid[position]))
    elif len(set(valid[0])) == 1:  # within one day the order changes no duration
        chosen = 0
    else:
        spans = [(starts[-1] - starts[0]) / DAY_S for starts in valid]
        chosen = spans.index(min(spans))
        if min(spans) >= len(set(valid[chosen])):  # neither order gives days in a row
            spelled = " and ".join(repr(day.strip()) for day in days[:2])
            raise GpuwhyError(
                f"dates such as {spelled} can be read with the day or the month first. "
                "Add --date-order day-first or --date-order month-first."
            )
    return readings[chosen]


def _day_start_s(text: str, day_first: bool) -> float | None:
    words = re.findall(r"[^\W\d_]+", text)
    named = [_MONTH_NUMBERS[word[:3]] for word in words if word[:3] in _MONTH_NUMBERS]
    digits = re.findall(r"[0-9]+", text)
    if len(digits) == 1 and len(digits[0]) == len("20260101"):
        digits = [digits[0][:4], digits[0][4:6], digits[0][6:]]
    values = [int(number) for number in digits]
    if named and len(values) in (1, 2):
        # `ts` and syslog write no year: a leap year fits every day, and this one is too early to pass for Unix time.
        day, year = (values[0], 1972) if len(values) == 1 else values[::-1] if values[0] > 31 else values
        month = named[-1]
    elif len(values) == 3 and len(digits[0]) == 4:
        year, month, day = values
    elif len(values) == 3 and len(digits[2]) in (2, 4):
        day, month, year = values if day_first or text.count(".") >= 2 else (values[1], values[0], values[2])
    else:
        return None
    try:
        return float((date(year + 2000 if year < 100 else year, month, day) - date(1970, 1, 1)).days * DAY_S)
    except (ValueError, OverflowError):
        return None


def seconds_by_minute(cells: pl.Series, minute_format: str) -> pl.Series:
    """Seconds since 1970, or null for a cell written otherwise. A long log has millions, but few distinct minutes."""
    if (found := _in_fixed_layout(cells)) is None:
        runs = cells.str.head(_MINUTE_WIDTH).rle().struct.unnest()
        seconds = cells.str.slice(_MINUTE_WIDTH).cast(pl.Float64, strict=False).to_numpy()
        found = runs["value"], runs["len"].to_numpy(), seconds
    minutes, counts, seconds = found
    minutes_ms = minutes.str.to_datetime(minute_format, time_unit="ms", strict=False).cast(pl.Int64).to_numpy()
    total = np.repeat(minutes_ms / 1000, counts) + seconds
    total[(seconds < 0) | (seconds > _MOST_SECONDS)] = np.nan
    return pl.Series(cells.name, total, nan_to_null=True)


def _in_fixed_layout(cells: pl.Series) -> tuple[pl.Series, np.ndarray, np.ndarray] | None:
    """Each minute, its number of cells, and every cell's seconds. nvidia-smi's layout is read from its bytes."""
    signs = cells.cast(pl.Binary).bin.reinterpret(dtype=pl.Array(pl.UInt8, _LAYOUT.itemsize))
    if not len(signs) or signs.has_nulls():
        return None
    stamps = signs.to_numpy().view(_LAYOUT)[:, 0]
    colon, tens, ones, point, tenths, hundredths, thousandths = stamps["seconds"].T.copy()
    digits = np.array([tens, ones, tenths, hundredths, thousandths]) - np.uint8(ord("0"))
    if digits.max() > 9 or (colon != ord(":")).any() or (point != ord(".")).any():
        return None
    day, minute = stamps["day"], stamps["minute"]
    firsts = np.flatnonzero(np.append(True, (day[1:] != day[:-1]) | (minute[1:] != minute[:-1])))
    milliseconds = (digits[0] * 10 + digits[1]) * np.int32(1000) + (digits[2] * 10 + digits[3]) * np.int32(10)
    minutes = cells.gather(firsts).str.head(_MINUTE_WIDTH)
    return minutes, np.diff(firsts, append=len(stamps)), (milliseconds + digits[4]) / 1000
