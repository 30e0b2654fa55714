"""Puts a host's consecutive shards end to end before the readers join what is left."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from gpuwhy.readers.logs.stages import TimedLog

_SAME_POLL_S = 0.5  # shards that come closer than this may hold halves or copies of one poll


def stacked(shards: Iterable[TimedLog]) -> Iterator[TimedLog]:
    """Shards that simply follow one another, as a file a day does, need none of the work of joining."""
    alike: dict[object, list[TimedLog]] = defaultdict(list)
    for shard in shards:
        if shard.clock != "unix" or "samples" not in shard.tables:
            yield shard
        else:
            columns = tuple((name, *rows.schema.items()) for name, rows in shard.tables.items())
            alike[tuple(shard.gpus), shard.format, shard.simulated, columns].append(shard)
    for group in alike.values():
        runs: list[list[TimedLog]] = []
        end_s = 0.0
        for shard in sorted(group, key=TimedLog.span_s):
            if not runs or shard.span_s()[0] <= end_s + _SAME_POLL_S:
                runs.append([])
            runs[-1].append(shard)
            end_s = shard.span_s()[1]
        yield from map(_concatenated, runs)


def _concatenated(run: list[TimedLog]) -> TimedLog:
    if len(run) == 1:
        return run[0]
    tables = {
        name: pl.concat([shard.tables[name] for shard in run]).sort("gpu", maintain_order=True)
        for name in run[0].tables
    }
    notes = list(dict.fromkeys(note for shard in run for note in shard.notes))
    return replace(run[0], tables=tables, notes=notes)
