"""The part of a run that a user wants diagnosed: --from, --to and --phase."""

import math
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.model.words import duration, listed

Time = str | float | timedelta | datetime
Spans = list[tuple[float, float]]

_UNITS_S = {"ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_AMOUNT = rf"({_NUMBER}) ?(ms|min|[smhd])"


@dataclass(frozen=True)
class Window:
    """False where it leaves nothing out."""

    start: Time | None = None
    end: Time | None = None
    phase: str | None = None

    def __post_init__(self) -> None:
        for option, time in (("--from", self.start), ("--to", self.end)):
            if time is not None and _parsed(time) is None:
                raise GpuwhyError(
                    f"{option} takes a time since the start (90, 90s, 5m, 1:30), before the end (-30s), or a date and "
                    f"time as the log has them (2026-03-01T08:00), not {time!r}."
                )

    def __bool__(self) -> bool:
        return (self.start, self.end, self.phase) != (None, None, None)

    def __str__(self) -> str:
        parts = {"in the phase": self.phase and f'"{self.phase}"', "from": self.start, "up to": self.end}
        return " ".join(f"{words} {value}" for words, value in parts.items() if value is not None)

    def bounds_s(self, length_s: float, start_unix_s: float | None) -> tuple[float, float]:
        def seconds(time: Time | None, default: float) -> float:
            parsed = None if time is None else _parsed(time)
            if isinstance(parsed, datetime):
                if start_unix_s is None:
                    raise GpuwhyError(f"The input has no dates to set {time} against. Give a time since its start.")
                return parsed.timestamp() - start_unix_s
            return default if parsed is None else parsed + length_s * (parsed < 0)

        return seconds(self.start, -math.inf), seconds(self.end, math.inf)

    @property
    def counts_from_end(self) -> bool:
        times = (_parsed(time) for time in (self.start, self.end) if time is not None)
        return any(isinstance(time, float) and time < 0 for time in times)

    def spans_of(self, marks: pl.DataFrame, length_s: float, start_unix_s: float | None) -> Spans:
        start_s, end_s = self.bounds_s(length_s, start_unix_s)
        spans = _marked(marks, self.phase) if self.phase is not None else [(-math.inf, math.inf)]
        spans = [(max(start, start_s), min(end, end_s)) for start, end in spans if start < end_s and end > start_s]
        return spans if start_s < end_s else []

    def spans_s(self, telemetry: Telemetry) -> Spans:
        """Never empty."""
        if not self:
            return [(-math.inf, math.inf)]
        time_s = telemetry.samples["time_s"].to_numpy()
        if self.phase is not None:
            _check_marked(telemetry, self.phase)
        spans = self.spans_of(telemetry.marks, length_s := float(time_s.max()), telemetry.start_unix_s)
        if not inside(time_s, spans).any():
            began = telemetry.start_unix_s and f", from {datetime.fromtimestamp(telemetry.start_unix_s, UTC):%FT%T}"
            raise GpuwhyError(f"{_name(telemetry)} has no sample {self}. It lasts {duration(length_s)}{began or ''}.")
        return spans


def narrowed(
    telemetry: Telemetry, window: Window, spans_s: Spans, counts: tuple[int, int] | None = None
) -> tuple[Telemetry, list[int]]:
    """With its times as they were, and the old positions of the GPUs that still have samples.

    `counts` are those of the samples inside and of all, if `telemetry` does not hold them.
    """

    def within(table: pl.DataFrame) -> pl.DataFrame:
        return table.filter(inside(table["time_s"].to_numpy(), spans_s))

    samples = within(telemetry.samples)
    kept = sorted(samples["gpu"].unique())

    def renumbered(table: pl.DataFrame) -> pl.DataFrame:
        position = pl.col("gpu").replace_strict(kept, range(len(kept)), return_dtype=pl.UInt32)
        return table.filter(pl.col("gpu").is_in(kept)).with_columns(position)

    count, total = counts or (len(samples), len(telemetry.samples))
    message = f"Only the samples {window} are diagnosed: {count:,} of {total:,}."
    if absent := len(telemetry.gpus) - len(kept):
        message += f" {absent} of the GPUs had none then."
    return replace(
        telemetry,
        gpus=tuple(telemetry.gpus[at] for at in kept),
        samples=renumbered(samples),
        instances=renumbered(within(telemetry.instances)),
        processes=renumbered(within(telemetry.processes)),
        owners=renumbered(within(telemetry.owners)),
        stacks=renumbered(within(telemetry.stacks)),
        host=within(telemetry.host),
        notes=(Note("narrowed", message), *telemetry.notes),
    ), kept


def inside(time_s: np.ndarray, spans_s: Spans) -> np.ndarray:
    edges_s = np.array(spans_s, dtype=np.float64).ravel() - 1e-6  # a stamp of 0.3 s may be a hair under it
    return np.asarray(np.searchsorted(edges_s, time_s, side="right") % 2 == 1)


def _marked(marks: pl.DataFrame, phase: str) -> Spans:
    marks = marks.sort("time_s", maintain_order=True).with_columns(end_s=pl.col("time_s").shift(-1))
    return marks.filter(pl.col("name") == phase).select("time_s", pl.col("end_s").fill_null(math.inf)).rows()


def _check_marked(telemetry: Telemetry, phase: str) -> None:
    marked = telemetry.marks.sort("time_s", maintain_order=True)["name"]
    if phase not in (names := marked.drop_nulls().unique(maintain_order=True).to_list()):
        known = f"It has {listed([repr(name) for name in names], most=12)}."
        unmarked = "It has no marks: call gpuwhy.mark(NAME) in a recorded job, or use --from and --to."
        raise GpuwhyError(f"{_name(telemetry)} has no phase {phase!r}. {known if names else unmarked}")


def _name(telemetry: Telemetry) -> str:
    return telemetry.source or "The telemetry"


def _parsed(time: Time) -> float | datetime | None:
    """Seconds since the start, or before the end if negative. A date with no zone is UTC, as a log's is."""
    if isinstance(time, datetime):
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    if isinstance(time, timedelta):
        return time.total_seconds()
    if isinstance(time, int | float):
        return float(time) if math.isfinite(time) else None
    text = str(time).strip()
    sign, length = -1 if text.startswith("-") else 1, text.removeprefix("-")
    if re.fullmatch(rf"(\d+:){{0,2}}({_NUMBER})", length):
        return sign * sum(float(part) * 60.0**at for at, part in enumerate(reversed(length.split(":"))))
    if re.fullmatch(f"({_AMOUNT})+", length):
        return sign * sum(float(amount) * _UNITS_S[unit] for amount, unit in re.findall(_AMOUNT, length))
    try:
        return _parsed(datetime.fromisoformat(text.replace("/", "-")))
    except ValueError:
        return None
