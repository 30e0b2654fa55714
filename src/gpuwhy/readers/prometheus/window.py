"""The stretch of time that a user asks about."""

import math
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from gpuwhy.model.errors import GpuwhyError

Moment = str | float | datetime | timedelta

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}
_AMOUNT = r"(\d+(?:\.\d+)?)([smhdwy])"
_UNIX_RANGE_S = (1e8, 1e11)  # a smaller number is more likely a duration without its unit, a larger one milliseconds


@dataclass(frozen=True)
class Window:
    """From `since_s` to `until_s` in Unix time, both included."""

    since_s: float = -math.inf
    until_s: float = math.inf

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.since_s) or math.isfinite(self.until_s)

    def __str__(self) -> str:
        edges = (("from", self.since_s), ("to", self.until_s))
        return " ".join(f"{word} {utc_text(unix_s)}" for word, unix_s in edges if math.isfinite(unix_s))


def window_of(since: Moment | None, until: Moment | None, *, default_s: float | None = None) -> Window:
    """A length as `since` counts back from `until`. With `default_s`, a missing end is now and the window that long."""
    now_s = time.time()
    until_s = now_s if until is None else _unix_s(until, now_s, "--until")
    since_s = until_s - (default_s or math.inf) if since is None else _unix_s(since, until_s, "--since")
    if since_s >= until_s:
        raise GpuwhyError(f"--since ({utc_text(since_s)}) must come before --until ({utc_text(until_s)}).")
    return Window(since_s, math.inf if until is None and default_s is None else until_s)


def length_s(length: str | timedelta, option: str) -> float:
    is_length = isinstance(length, timedelta) or re.fullmatch(f"(?:{_AMOUNT})+", str(length))
    if not is_length or (seconds := -(_parsed(length, 0.0) or 0.0)) <= 0:
        raise GpuwhyError(f"{option} must be a length of time, such as 45m or 2h, not {length!r}.")
    return seconds


def utc_text(unix_s: float) -> str:
    """As --since and --until accept it."""
    return datetime.fromtimestamp(unix_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _unix_s(moment: Moment, back_from_s: float, option: str) -> float:
    unix_s = _parsed(moment, back_from_s)
    if unix_s is None or not 0 <= unix_s < _UNIX_RANGE_S[1]:
        raise GpuwhyError(
            f"{option} must be a time ago (90m, 7d, 1w), a date (2026-03-01, 2026-03-01T08:00+01:00; UTC unless it "
            f"says otherwise) or Unix seconds, not {moment!r}."
        )
    return unix_s


def _parsed(moment: Moment, back_from_s: float) -> float | None:
    if isinstance(moment, timedelta):
        return back_from_s - moment.total_seconds()
    if isinstance(moment, datetime):
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    text = str(moment).strip()
    if text == "now":
        return time.time()
    if re.fullmatch(f"(?:now)?-?(?:{_AMOUNT})+", text):
        return back_from_s - sum(float(amount) * _UNITS_S[unit] for amount, unit in re.findall(_AMOUNT, text))
    if re.fullmatch(r"\d+(\.\d*)?", text) and float(text) >= _UNIX_RANGE_S[0]:
        return float(text)
    try:
        return _parsed(datetime.fromisoformat(text), back_from_s)
    except (ValueError, OverflowError):
        return None
