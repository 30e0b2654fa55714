"""Quantities and lists as they read in a sentence, the same in every command."""

import re
from collections.abc import Sequence

_CONTROL_CODES = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(?:[mµ]?s|min|h|days|[mk]?J|kWh|W|MHz|C|GB/s|TFLOPS|[MG]iB)\b)")
NO_BREAK_SPACE = "\u00a0"


def printable(text: str, *, keep_newlines: bool = False) -> str:
    """Text from a file, with nothing left that a terminal would act on."""
    return _CONTROL_CODES.sub("\ufffd", text if keep_newlines else text.replace("\n", " "))


def with_units_glued(text: str) -> str:
    """So that a number stays on one line with its unit."""
    return _BEFORE_UNIT.sub(NO_BREAK_SPACE, text)


def figure(value: float) -> str:
    """About three significant digits, never in exponent form."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{float(f'{value:.3g}'):f}".rstrip("0").rstrip(".")


def duration(seconds: float) -> str:
    for unit, size_s, from_s in (("days", 86400, 259200), ("h", 3600, 7200), ("min", 60, 300), ("s", 1, 1)):
        if abs(seconds) >= from_s:
            return f"{figure(seconds / size_s)} {unit}"
    if seconds == 0:
        return "0 s"
    return f"{figure(seconds * 1e3)} ms" if abs(seconds) >= 1e-3 else f"{figure(seconds * 1e6)} µs"


def duration_ms(milliseconds: float) -> str:
    return duration(milliseconds / 1e3)


def energy(joules: float) -> str:
    for unit, size_j in (("kWh", 3.6e6), ("kJ", 1e3), ("J", 1)):
        if abs(joules) >= size_j:
            return f"{figure(joules / size_j)} {unit}"
    return f"{figure(joules * 1e3)} mJ" if joules else "0 J"


def memory_size(mib: float) -> str:
    return f"{figure(mib / 1024)} GiB" if mib >= 1024 else f"{figure(mib)} MiB"


def money(amount: float) -> str:
    """With no symbol, since prices come with none; small amounts keep two significant digits."""
    if 0 < abs(amount) < 0.1:
        return f"{float(f'{amount:.2g}'):.12f}".rstrip("0").rstrip(".")
    return f"{amount:,.0f}" if abs(amount) >= 1000 else f"{amount:.2f}"


def percent(share: float) -> str:
    """A share of 1, never rounded to a false 0% or 100%."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0 < share < 0.01 or 0.99 < share < 0.9995:
        return f"{share:.1%}"
    return f"{share:.0%}"


def mid_sentence(text: str) -> str:
    """Without its capital, unless it starts with a word such as GPU."""
    return text[0].lower() + text[1:] if text[1:2].islower() else text


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Sequence[str], most: int = 6) -> str:
    """Join as "a, b and c", cutting a long list short."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def gpus_called(labels: Sequence[str], most: int = 5) -> str:
    """As in "GPU 3" or "GPUs 0-3 and 6"."""
    return f"{'GPU' if len(labels) == 1 else 'GPUs'} {listed(label_ranges(labels), most)}"


def label_ranges(labels: Sequence[str]) -> list[str]:
    """Labels with each run of consecutive numbers shortened, as "node7:0-3"."""
    runs: list[list[str]] = []
    expected = None
    for label in labels:
        if label == expected:
            runs[-1].append(label)
        else:
            runs.append([label])
        host, colon, index = label.rpartition(":")
        expected = f"{host}{colon}{int(index) + 1}" if index.isdecimal() else None
    return [run[0] if len(run) == 1 else f"{run[0]}-{run[-1].rpartition(':')[2]}" for run in runs]
