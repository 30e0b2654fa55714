"""Keeps every core busy on a large log. Polars, NumPy and file reads all release the interpreter's lock."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from typing import TypeVar

import polars as pl

Item = TypeVar("Item")
Made = TypeVar("Made")

_MOST_WORKERS = 4  # each holds a block, and Polars spreads each block over the cores as well


def prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """The items, each made while the one before is being used."""
    from concurrent.futures import ThreadPoolExecutor

    context = copy_context()  # for progress
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(context.run, lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = pool.submit(context.run, lambda: next(items, None))
            yield item


def in_parallel(make: Callable[[Item], Made], items: Iterable[Item]) -> list[Made]:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(pl.thread_pool_size(), _MOST_WORKERS)) as pool:
        return list(pool.map(make, items))
