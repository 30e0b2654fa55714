"""Makes an iterator's next item on another thread while this one is used. Polars, NumPy and reads release the GIL."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar

import polars as pl

Item = TypeVar("Item")


def prefetched(items: Iterator[Item], stage: str, ahead: int = 1) -> Iterator[Item]:
    """Each `stage` has one thread, so an iterator that draws on another prefetched one needs a name of its own."""
    if pl.thread_pool_size() == 1:
        yield from items
        return
    context, pool = copy_context(), _thread(stage, os.getpid())  # the context is for progress
    coming = deque(pool.submit(context.run, lambda: next(items, None)) for _ in range(ahead))
    while (item := coming.popleft().result()) is not None:
        coming.append(pool.submit(context.run, lambda: next(items, None)))
        yield item


@cache
def _thread(stage: str, pid: int) -> ThreadPoolExecutor:
    """Kept, since glibc holds some 40 MB for every thread that has read blocks. A fork needs a new one."""
    return ThreadPoolExecutor(1, f"gpuwhy-{stage}-{pid}")
