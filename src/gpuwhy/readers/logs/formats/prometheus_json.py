"""Answers of Prometheus's `/api/v1/query` and `/api/v1/query_range`: one, or several appended."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from gpuwhy.model.progress import report_progress
from gpuwhy.readers.logs.normalize.polls import Floats
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.json_documents import DAMAGED_JSON, documents
from gpuwhy.readers.logs.parse.labelled_series import Labels, rows_of_arrays
from gpuwhy.readers.logs.stages import RawLog
from gpuwhy.readers.source import Source

NAME = "Prometheus JSON"
PRIORITY = 70

_BATCH_BYTES = 8 << 20
_COMMAS_TO_LINES = bytes.maketrans(b",", b"\n")


def locate(log: Source) -> int | None:
    is_answer = any(key in log.head for key in ('"resultType"', '"errorType"', '"__name__"')) or (
        '"metric"' in log.head and '"values"' in log.head
    )
    return log.find(r'^\s*[{\[]\s*["{]') if is_answer else None


def read(log: Source, options: ReadOptions) -> RawLog:
    series: list[tuple[Labels, Floats, Floats]] = []
    batch: list[Any] = []
    batch_bytes = 0
    results = list(_results(log))
    for number, result in enumerate(results, start=1):
        batch.append(result)
        batch_bytes += len(result.values)
        if batch_bytes > _BATCH_BYTES or number == len(results):
            report_progress(f"Reading the series of {log.name}", number, len(results))
            series += _arrays(batch, log)
            batch, batch_bytes = [], 0
    if log.torn_lines and not series:
        raise log.refusal(DAMAGED_JSON)
    del results
    raw = rows_of_arrays(series, options)
    raw.skipped_lines += log.torn_lines
    return raw


def _results(log: Source) -> Iterator[Any]:
    for answer in _answers(log):
        for part in answer if isinstance(answer, list) else [answer]:
            if part.error:
                raise log.refusal(f"Prometheus answered with an error: {part.error[:300]!r}. Correct the query.")
            yield from [part] if part.metric is not None else (part.data or part).result


def _answers(log: Source) -> list[Any]:
    """Finding where each document ends takes ten times as long as decoding, so it waits until that has failed."""
    from msgspec import DecodeError

    with suppress(DecodeError, RecursionError):
        return list(_decoder().decode_lines(log.text()))
    answers = []
    for _, document, _ in documents(log, json.JSONDecoder(object_pairs_hook=len)):  # which keeps no object
        try:
            answers.append(_decoder().decode(document))
        except DecodeError:
            log.torn_lines += 1
    return answers


def _arrays(results: list[Any], log: Source) -> list[tuple[Labels, Floats, Floats]]:
    """Parses the pairs of many series in one call, without making a Python object of each."""
    texts = [bytes(result.values or result.value).translate(_COMMAS_TO_LINES, b'[]" \t\n') for result in results]
    counts = [text.count(b"\n") + 1 if text and text != b"null" else 0 for text in texts]
    if any(count % 2 for count in counts) or any(result.timestamps for result in results):
        raise log.refusal("its series are not pairs of a time and a value. Save the answer of /api/v1/query_range.")
    lines = pl.read_lines(b"\n".join([*(text for text, count in zip(texts, counts, strict=True) if count), b"0\n"]))
    numbers = lines["line"].cast(pl.Float64, strict=False).to_numpy()
    pairs = np.split(numbers[:-1], np.cumsum(counts)[:-1])
    labels = (
        {key: str(value) for key, value in (result.metric or {}).items() if value is not None} for result in results
    )
    return [(found, pair[::2], pair[1::2]) for found, pair in zip(labels, pairs, strict=True)]


@cache
def _decoder() -> Any:
    """An answer, its `data`, or a series alone, as `jq` and `promtool` cut them out."""
    import msgspec

    series = [
        ("metric", dict[str, str | int | None] | None, None),
        *((name, msgspec.Raw, msgspec.Raw()) for name in ("values", "value", "timestamps")),
    ]
    result: list[Any] = [("result", list[msgspec.defstruct("Series", series)], [])]  # type: ignore[misc]
    data = [("data", msgspec.defstruct("Data", result) | None, None), ("error", str, "")]
    answer = msgspec.defstruct("Answer", [*series, *result, *data])
    return msgspec.json.Decoder(answer | list[answer])  # type: ignore[valid-type]
