"""Works out which GPU each row of one log is about."""

import re
from collections import Counter
from dataclasses import astuple

import numpy as np
import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.fields import ACTIVITY_FIELDS
from gpuwhy.model.result import Note
from gpuwhy.model.words import listed
from gpuwhy.readers.logs.normalize.match_gpus import listing_order
from gpuwhy.readers.logs.normalize.polls import Integers, codes_of, examples_of
from gpuwhy.readers.logs.normalize.unnumbered_gpus import NO_GPU, positions_by_name, positions_in_sweep
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.stages import IDENTITY, POLL, Identity, RawLog
from gpuwhy.readers.source import refuse_if_over

_NO_VALUE = r"(?i)|-|n/?a|nan|none|null|\[.*\]|<<<.*"
_MASKED_UUID = r"(?i)(gpu-|0x)?[0x*-]+"  # hidden before a log was shared, so the same for every GPU
_INDEX = r"(?i)(?:gpu|cuda|card|nvidia|device)?[ _:#\[-]?(\d{1,9})(?:[.,]0+)?(?:e\+0+)?\]?"
_LONGEST_TEXT = 200
_MOST_GPUS = 200_000
_MOST_GPUS_OF_HOST = 16
_UUID_LENGTH = 40
_LEAST_ROWS_TO_DOUBT = 10


def identify(raw: RawLog, rows: pl.DataFrame, options: ReadOptions) -> tuple[pl.DataFrame, list[Identity]]:
    """`rows` with a `gpu` column of positions in the list, in place of the identity columns."""
    if raw.gpus:
        return rows, [Identity(gpu.host, gpu.id, gpu.uuid, None, gpu.name) for gpu in raw.gpus]
    if _index_numbers_rows(rows):
        rows = rows.drop("gpu_index")
    codes, spellings, counts = _distinct(rows)
    if not any(found.index or found.uuid or found.bus for found in spellings) and "pid" not in rows.columns:
        rows = _with_guessed_index(raw, rows, len({found.host for found in spellings}) > 1, options)
        if "gpu_index" in rows.columns:
            codes, spellings, counts = _distinct(rows)
    gpus, positions = _merged(spellings, counts)
    if not set(ACTIVITY_FIELDS) & set(rows.columns):
        _check_plausible(gpus)
    gpu = np.array(positions, np.int32)[codes]
    rows = rows.drop(IDENTITY, strict=False).with_columns(pl.Series("gpu", gpu.view(np.uint32)))
    if NO_GPU in positions:
        raw.skipped_lines += int((gpu == NO_GPU).sum())
        rows = rows.filter(gpu != NO_GPU)
    return rows, gpus


def _distinct(rows: pl.DataFrame) -> tuple[Integers, list[Identity], list[int]]:
    codes = codes_of(rows, IDENTITY)
    counts = np.bincount(codes)
    refuse_if_over(len(counts), _MOST_GPUS, "GPUs", "Is a column mapped wrongly?")
    examples = examples_of(codes, len(counts))
    cells = [
        rows[name].gather(examples).to_list() if name in rows.columns else [None] * len(counts) for name in IDENTITY
    ]
    return codes, [_identity_of(*values) for values in zip(*cells, strict=True)], counts.tolist()


def _identity_of(*cells: object) -> Identity:
    texts = ("" if cell is None else str(cell).strip(" \t\"'")[:_LONGEST_TEXT] for cell in cells)
    host, index, uuid, bus, name = (None if re.fullmatch(_NO_VALUE, text) else text for text in texts)
    if index and (number := re.fullmatch(_INDEX, index)):
        index = str(int(number[1]))
    elif index and re.match(r"GPU-[0-9a-f]{8}", index):
        index, uuid = None, uuid or index
    if uuid:
        uuid = None if re.fullmatch(_MASKED_UUID, uuid) else re.sub(r"^(gpu-)?(?=\w{8}-)", "GPU-", uuid.lower())
    return Identity(host, index, uuid, bus and bus.lower().removeprefix("00000000:").removeprefix("0000:"), name)


def _merged(spellings: list[Identity], counts: list[int]) -> tuple[list[Identity], list[int]]:
    """The GPUs, and for each spelling its GPU's position, or NO_GPU for what a damaged line left."""
    numbered = sum(count for found, count in zip(spellings, counts, strict=True) if (found.index or "").isdigit())
    has_numbers, most_rows = numbered * 2 > sum(counts), max(counts)
    groups: dict[tuple[str | None, ...], list[int]] = {}
    uuid_at: dict[tuple[str | None, ...], tuple[str | None, ...]] = {}
    for at in sorted(range(len(counts)), key=lambda at: (spellings[at].uuid is None, -counts[at])):
        found = spellings[at]
        if has_numbers and not (found.index or "").isdigit() and not (found.uuid and not found.index):
            continue
        if _is_stray(found, counts[at], most_rows):
            continue
        place = (found.host, found.index or found.bus)
        key = (found.uuid,) if found.uuid else uuid_at.get(place, place)
        uuid_at.setdefault(place, key)
        groups.setdefault(key, []).append(at)
    positions = [NO_GPU] * len(spellings)
    gpus: list[tuple[Identity, list[int]]] = []
    for members in groups.values():
        parts = zip(*(astuple(spellings[at]) for at in members), strict=True)
        gpus.append((Identity(*(next(filter(None, values), None) for values in parts)), members))
    gpus.sort(key=lambda gpu: listing_order(gpu[0]))  # or the rows would have to be sorted a second time
    for position, (_, members) in enumerate(gpus):
        for at in members:
            positions[at] = position
    return [gpu for gpu, _ in gpus], positions


def _is_stray(found: Identity, count: int, most_rows: int) -> bool:
    """One row with an index that no machine has, or half a UUID, is a spliced line."""
    is_odd_index = (found.index or "").isdecimal() and int(found.index or 0) >= _MOST_GPUS_OF_HOST
    is_odd_uuid = (found.uuid or "").startswith("GPU-") and len(found.uuid or "") != _UUID_LENGTH
    return count == 1 and most_rows >= _LEAST_ROWS_TO_DOUBT and (is_odd_index or is_odd_uuid)


def _index_numbers_rows(rows: pl.DataFrame) -> bool:
    """Whether a column called "index" or "id" only counts the rows, as pandas and databases write one."""
    if "gpu_index" not in rows.columns or POLL in rows.columns or rows.height < 3:
        return False
    first = rows.head(200)
    if first["gpu_index"].n_unique() < first.height or {"gpu_uuid", "gpu_bus"} & set(rows.columns):
        return False
    span_s = np.ptp(first["time_s"].to_numpy()) if "time_s" in rows.columns else 0
    return rows["gpu_index"].n_unique() == rows.height and (rows.height > 4 * _MOST_GPUS_OF_HOST or span_s > 1.5)


def _with_guessed_index(raw: RawLog, rows: pl.DataFrame, has_hosts: bool, options: ReadOptions) -> pl.DataFrame:
    if POLL in rows.columns or "instance" in rows.columns:
        return rows
    if "time_s" in rows.columns and not rows["time_s"].is_sorted():
        if not options.gpu_count and rows.is_duplicated().all():  # one log, written twice
            return rows.drop("gpu_index", strict=False)
        rows = rows.sort("time_s", maintain_order=True)
    parts, counts = [], Counter[int]()
    for part in rows.partition_by("gpu_host") if has_hosts else [rows]:
        positions = positions_in_sweep(part, options.gpu_count)
        positions = positions_by_name(part) if positions is None and not options.gpu_count else positions
        if positions is not None:
            counts[int(positions.max()) + 1] += 1
            part = part.with_columns(gpu_index=pl.Series(positions))
        parts.append(part.drop("gpu_index", strict=False) if positions is None else part)
    if not counts:
        return rows.drop("gpu_index", strict=False)
    if not options.gpu_count:
        message = (
            f"The log has no index column; its rows were taken as {max(counts)} GPUs in turn. "
            "If that is wrong, add --gpu-count."
        )
        raw.notes.append(Note("assumed_gpus", message))
    return pl.concat(parts, how="diagonal_relaxed").with_columns(pl.col("gpu_index").fill_null(0))


def _check_plausible(gpus: list[Identity]) -> None:
    """In a log with no other utilization, a column called "gpu" may be it, and would make a GPU of every value."""
    if len({gpu.host for gpu in gpus}) > 1 or any(gpu.uuid or gpu.bus for gpu in gpus):
        return
    indexes = [gpu.index for gpu in gpus if gpu.index and re.fullmatch(r"[0-9]{1,3}([.,][0-9]+)?", gpu.index)]
    highest = max((float(index.replace(",", ".")) for index in indexes), default=0)
    if len(indexes) > 1 and max(_MOST_GPUS_OF_HOST, len(indexes)) <= highest <= 100:
        raise GpuwhyError(
            f"its GPU column holds {listed(indexes, 4)}, which are no indexes. If it is the utilization, add "
            "--map gpu=gpu_util_pct; if it is something else, --map gpu=ignore."
        )
