"""Finds what a column holds from its name."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.fields import FIELDS, ClockEvent
from gpuwhy.readers.logs.stages import LABEL, REASON, TOTAL
from gpuwhy.readers.logs.values.aliases import FIELD_ALIASES, KEY_ALIASES, OWNER_LABELS, TOTAL_ALIASES
from gpuwhy.readers.logs.values.units import ALL_UNITS, factors_for, plain_unit

_LONGEST_NAME = 300
_LEADING_WORDS = {"dcgm", "fi", "dev", "prof", "nvidia", "smi", "nvml", "amd", "gpu", "device", "avg", "mean"}
_REASON_PREFIX = r"(clocks?)?(event|throttle)(reasons?)?"
_REASON_SPELLINGS = {"idle": "gpuidle", "displayclockssetting": "displayclocksetting"}
_REASONS = {name.lower().replace("_", ""): name for name in ClockEvent.__members__}
_NUMBERED_GPU = r"(?i)(?<![a-z])(?:gpu|cuda|card|device)[ _.:#/\[-]{0,2}(\d{1,3})(?!\d)\]?"
# Alone, these words are readings only with a unit to say so.
_BY_UNIT = {
    "pct": ("gpu_util_pct", {"gpu", "load", "usage"}),
    "mib": ("mem_used_mib", {"mem", "memory", "vram", "used", "memusage", "memoryusage", "vramusage"}),
}
_ALSO_OF_HOST = ("power_w", "temp_c", "mem_util_pct", "mem_used_mib", "mem_free_mib", "mem_total_mib")
_SAYS_GPU = "gpu|board|vram|fb|dcgm|nvml|nvidia|draw|controller|copy"
_MOST_COMPARED = 100
_MAIN_READINGS = {
    "gpu_util_pct": r"util|\bload|\buse\b|activity",
    "power_w": r"(power|pwr)(?![_ ]man)|\[W\]",
    "temp_c": r"temp|C[\])]$",
    "sm_clock_mhz": r"clock|clk",
}
_MAP_WORDS = {"time": "time", "gpu": "gpu_index", "host": "gpu_host", "uuid": "gpu_uuid", "name": "gpu_name"}


class Column(NamedTuple):
    target: str  # a field, a key of KEY_ALIASES, or a label or reason with its prefix
    unit: str | None = None  # if not the target's own
    rank: int = 0  # of several columns with one target, the lowest that has a value is used
    gpu: str | None = None  # set where each GPU has columns of its own
    host: str | None = None

    @property
    def is_reading(self) -> bool:
        return self.target in FIELDS or self.target.startswith((REASON, TOTAL, "process_mem", "process_util"))


Namer = Callable[[Sequence[str]], list[Column | None]]


def name_columns(names: Sequence[str]) -> list[Column | None]:
    """The columns of a table that may be anyone's."""
    columns = [column_named(name) or _column_of_numbered_gpu(name) for name in names]
    keys = [key_of(name) for name in names]
    if "sm" in keys and "mem" in keys:  # nvidia-smi dmon's names
        columns[keys.index("mem")] = Column("mem_util_pct")
    if "load" in keys and "memoryutil" in keys:  # GPUtil's, where the second is the share allocated
        columns[keys.index("load")], columns[keys.index("memoryutil")] = Column("gpu_util_pct", "ratio"), None
    return [None if _is_of_host(at, keys, columns) else column for at, column in enumerate(columns)]


def _is_of_host(position: int, keys: list[str], columns: list[Column | None]) -> bool:
    """Whether a plain "power" or "mem_used" is the machine's: the GPU has its own, or a CPU column comes before."""
    column, key = columns[position], keys[position]
    if not column or column.gpu or column.target not in _ALSO_OF_HOST or re.search(_SAYS_GPU, key):
        return False
    if position and keys[position - 1].startswith("cpu") and key.startswith("mem"):
        return True
    return any(
        other.startswith("gpu") and found and found.target == column.target
        for other, found in zip(keys[:_MOST_COMPARED], columns, strict=False)
    )


@lru_cache(maxsize=4096)
def column_named(name: str) -> Column | None:
    if len(name) > _LONGEST_NAME:
        return None
    words, unit = _words_and_unit(name)
    for start in range(len(words)):
        if column := _column_from(words[start:], unit):
            # "gpu_time" or "device_name" is not simply the time or the name.
            return column if not start or column.is_reading or words[0] == "dcgm" else None
        if words[start] not in _LEADING_WORDS:
            break
    return None


def mapped(names: Sequence[str], columns: list[Column | None], column_map: Mapping[str, str]) -> list[Column | None]:
    """`columns` with the user's --map applied. A name there may hold `*`."""
    columns = list(columns)
    for source, target in column_map.items():
        pattern = re.compile(".*".join(re.escape(part.strip()) for part in source.split("*")), re.IGNORECASE)
        for position, name in enumerate(names):
            if pattern.fullmatch(name.strip()) or ("*" not in source and key_of(source) == key_of(name) != ""):
                known = columns[position]
                column = map_target(target, name)
                gpu = known.gpu if known else numbered_gpu(name)[0]
                is_of_one_gpu = column is not None and column.is_reading and gpu is not None
                columns[position] = column._replace(gpu=gpu) if column and is_of_one_gpu else column
    return columns


def map_target(target: str, source: str) -> Column | None:
    """What the right side of `--map SOURCE=TARGET` means."""
    word = target.strip().lower()
    if word == "ignore":
        return None
    if word == "label":
        return Column(LABEL + source.strip())
    column = Column(_MAP_WORDS[word]) if word in _MAP_WORDS else column_named(target)
    if column is None:
        from difflib import get_close_matches

        close = get_close_matches(word, [*FIELDS, *_MAP_WORDS], n=2)
        guess = f" Did you mean {' or '.join(close)}?" if close else ""
        raise GpuwhyError(
            f"--map {source}={target}: {target!r} is no field.{guess} Give a field such as gpu_util_pct or "
            f"'power_w[mW]', or one of {', '.join(_MAP_WORDS)}, label and ignore."
        )
    source_unit = _words_and_unit(source)[1]
    keeps_unit = "[" not in target and source_unit in factors_for(column.target)
    return column._replace(rank=-1, unit=source_unit if keeps_unit else column.unit)


def dcgm_tag(field_id: str) -> str | None:
    """The dmon tag of a DCGM field id. Unlike the field's own name, it stands for DCGM's unit."""
    field = next((field for field in FIELDS.values() if str(field.dcgm_id) == field_id), None)
    tags = (alias.partition("[")[0] for alias in FIELD_ALIASES[field.name].split()) if field else iter(())
    return next((tag for tag in tags if tag.isupper() and "_" not in tag), None)


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """A name without case, punctuation or a bracketed unit."""
    return "".join(_words_and_unit(name)[0])


def numbered_gpu(name: str) -> tuple[str | None, str]:
    """The index in a name such as "gpu0_power", and the name without it."""
    found = re.search(_NUMBERED_GPU, name[:_LONGEST_NAME])
    return (found[1], f"{name[: found.start()]} {name[found.end() :]}") if found else (None, name)


def _column_of_numbered_gpu(name: str) -> Column | None:
    gpu, rest = numbered_gpu(name)
    if gpu is None and (found := re.fullmatch(r"(.{3,80})[_. ](\d{1,2})", name.strip())):
        rest, gpu = found.groups()
    column = gpu and (column_named(rest) or column_named(f"gpu {rest}"))
    return column._replace(gpu=gpu) if column and column.target in (*FIELDS, "gpu_name", "gpu_uuid") else None


def _words_and_unit(name: str) -> tuple[list[str], str | None]:
    name = unicodedata.normalize("NFKC", name)  # an East Asian keyboard's brackets and signs
    unit = "%" if "%" in name else None
    bracket = re.search(r"[\[(]([^\[\]()]{0,16})[\])]\W*$", name)
    if bracket and (plain_unit(bracket[1]) in ALL_UNITS or bracket[0].startswith("[")):
        name, unit = name[: bracket.start()], "%" if "%" in bracket[1] else plain_unit(bracket[1]) or None
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-zA-Z]|[WC]$)", " ", name)
    other_scripts = "" if name.isascii() else r"|[\u0400-\u04ff\u3040-\u9fff]+"  # slow to compile
    return re.findall(rf"[a-z]+\d*|\d+{other_scripts}", spaced.lower()), unit


def _column_from(words: list[str], unit: str | None) -> Column | None:
    if words[-1] == "total" and len(words) > 2 and words[-2] in ALL_UNITS:  # Prometheus's suffix for counters
        column = _column_from(words[:-1], unit)
        is_rate = column is not None and column.target.endswith("_bytes_s")
        return Column(TOTAL + column.target) if column and is_rate else column
    if column := _with_unit("".join(words), unit):
        return column
    for count in (3, 2, 1):
        last = "".join(words[-count:])
        if len(words) > count and last in ALL_UNITS and (column := _with_unit("".join(words[:-count]), unit or last)):
            return column
    return None


def _with_unit(key: str, unit: str | None) -> Column | None:
    for dimension, (field, keys) in _BY_UNIT.items():
        if key in keys and unit in factors_for(field) and FIELDS[field].unit == dimension:
            return Column(field, unit, rank=99)
    column = _aliases().get(key) or _reason(key)
    if column is None or unit is None:
        return column
    if column.target.endswith("_violation_s") and unit in factors_for("gpu_util_pct"):
        return Column(column.target.replace("_s", "_pct"), unit)
    if unit in factors_for(column.target):
        return column._replace(unit=unit)
    # "GPU Power [%]" is a share of the limit, not the power.
    return None if unit in ALL_UNITS and not column.target.startswith(REASON) else column


def _reason(key: str) -> Column | None:
    bare = re.sub(f"^{_REASON_PREFIX}", "", key)
    name = _REASONS.get(_REASON_SPELLINGS.get(bare, bare))
    return Column(REASON + name) if name and (bare != key or "idle" not in key) else None


@cache
def _aliases() -> dict[str, Column]:
    aliases = {label.replace("_", ""): Column(LABEL + label) for label in OWNER_LABELS.split()}
    totals = {TOTAL + field: spellings for field, spellings in TOTAL_ALIASES.items()}
    for target, spellings in (KEY_ALIASES | FIELD_ALIASES | totals).items():
        for rank, spelling in enumerate(spellings.lower().replace("_", "").replace(".", "").split(), start=1):
            key, _, unit = spelling.partition("[")
            aliases.setdefault(key, Column(target, unit.rstrip("]") or None, rank))
    return aliases | {name.replace("_", ""): Column(name) for name in FIELDS}


def may_hold_missing_fields(unknown: Sequence[str], found: Sequence[str]) -> list[str]:
    """Of a tool's hundreds of other columns, those worth a note: they sound like a main reading that was not found."""
    words = [pattern for field, pattern in _MAIN_READINGS.items() if field not in found]
    return [name for name in unknown if any(re.search(pattern, name[:_LONGEST_NAME], re.I) for pattern in words)]
