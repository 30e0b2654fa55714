"""Output of several tasks or hosts in one file, each line led by whose it is, as by `srun --label`, pdsh and mpirun.

Docker Compose's names, and the marks of a quoted message, are labels too.
"""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.readers.logs.stages import IDENTITY, RawLog
from gpuwhy.readers.source import Source

_LABEL = (
    r"^(?: *(\d{1,5}):(?: |$)|\[\d+,(\d{1,5})\]<stdout>:|([A-Za-z][\w.-]{0,80}):(?: |$)"
    r"|([A-Za-z][\w.-]{0,80}[-_]\d+) +\|(?: |$)|(>)(?: ?>)* ?)"
)
_NO_HOSTS = ("INFO", "DEBUG", "WARNING", ">")
_EXAMPLE_LINES = 200
_LABELLED_SHARE = 0.6  # a job's script writes a few lines of its own
_TASK = "task "


def usual_label(log: Source) -> str | None:
    """One of the labels, if most lines have one."""
    lines = [line for line in log.head[:20_000].split("\n", _EXAMPLE_LINES)[:_EXAMPLE_LINES] if line]
    if sum(any(sign in line[:100] for sign in ":|>") for line in lines) < _LABELLED_SHARE * len(lines):
        return None
    labels = [found[0] for line in lines if (found := re.match(_LABEL, line))]
    is_usual = len(labels) >= max(_LABELLED_SHARE * len(lines), 2 * len(set(labels)), 2)
    return labels[len(labels) // 2] if is_usual else None


def logs_by_label(log: Source) -> Iterator[tuple[str | None, Source]]:
    """Each label's lines as a log of their own, with the host that it stands for."""
    line = pl.col("line")
    task = pl.coalesce(line.str.extract(_LABEL, 1), line.str.extract(_LABEL, 2))
    label = pl.coalesce(pl.lit(_TASK) + task, *(line.str.extract(_LABEL, group) for group in (3, 4, 5)))
    texts: dict[str, list[bytes]] = {}
    for block in log.blocks():
        lines = pl.read_lines(block).select(line.str.replace(_LABEL, ""), label=label).drop_nulls()
        for name, text in lines.group_by("label", maintain_order=True).agg(line.str.join("\n")).iter_rows():
            texts.setdefault(name, []).append(text.encode() + b"\n")
    for name in list(texts):
        yield None if name in _NO_HOSTS else name, Source(b"".join(texts.pop(name)), log.name)


def joined(raws: Sequence[tuple[str | None, RawLog]]) -> RawLog:
    """One raw log, in which a label is the host of the rows that name none."""
    first = raws[0][1]
    frames = []
    for host, raw in raws:
        rows = raw.samples.with_columns(pl.col(name).cast(pl.String) for name in IDENTITY if name in raw.samples)
        is_lone_task = len(raws) == 1 and (host or "").startswith(_TASK)
        frames.append(
            rows if "gpu_host" in rows or is_lone_task else rows.with_columns(gpu_host=pl.lit(host, pl.String))
        )
    first.samples = pl.concat(frames, how="diagonal_relaxed")
    for _, raw in raws[1:]:
        first.skipped_lines += raw.skipped_lines
        first.notes += [note for note in raw.notes if note not in first.notes]
        first.unreadable_cells += raw.unreadable_cells
    if len(raws) > 1 and (raws[0][0] or "").startswith(_TASK) and "gpu_uuid" not in first.samples:
        message = "Each task was taken to see GPUs of its own. If tasks share a node, log each GPU's uuid too."
        first.notes.append(Note("assumed_gpus", message))
    return first
