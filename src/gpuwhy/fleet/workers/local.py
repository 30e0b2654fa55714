"""Runs tasks in this process or on this machine's cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

WORKER_BYTES = 1 << 30  # to allow for each worker: a part takes about half of it
_ONE_THREAD = dict.fromkeys(("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Runner:
    """Runs tasks one after another, here."""

    def run(self, function: Callable[[Task], Outcome], tasks: Sequence[Task], stage: str) -> Iterator[Outcome]:
        """The outcomes, in any order."""
        report_progress(stage, 0, len(tasks))
        for done, outcome in enumerate(self._outcomes(function, tasks), start=1):
            report_progress(f"{stage} ({done:,} of {len(tasks):,})", done, len(tasks))
            yield outcome

    def _outcomes(self, function: Callable[[Task], Outcome], tasks: Sequence[Task]) -> Iterator[Outcome]:
        return map(function, tasks)


class _Pool(Runner):
    def __init__(self, executor: Any, workers: int) -> None:
        self._executor, self._workers = executor, workers

    def _outcomes(self, function: Callable[[Task], Outcome], tasks: Sequence[Task]) -> Iterator[Outcome]:
        waiting = iter(tasks)
        running: set[Future[Outcome]] = set()
        while True:
            # Only a few are sent ahead, so that finished outcomes do not pile up.
            running |= {
                self._executor.submit(function, task) for task in islice(waiting, 2 * self._workers - len(running))
            }
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)


def local_workers(most: int) -> int:
    """As many as this process has cores and memory for."""
    import psutil
    from loky import cpu_count

    return max(1, min(most, int(cpu_count()), psutil.virtual_memory().available // WORKER_BYTES))


@contextmanager
def local_runner(workers: int) -> Iterator[Runner]:
    if workers == 1:
        yield Runner()
        return
    # Unlike multiprocessing's, loky's workers neither fork Polars' threads nor run the user's script again.
    from loky import BrokenProcessPool, ProcessPoolExecutor

    executor = ProcessPoolExecutor(workers, env=_ONE_THREAD, initializer=_leave_interrupts_to_parent)
    try:
        yield _Pool(executor, workers)
    except BrokenProcessPool:
        raise GpuwhyError("A worker process died, most likely for lack of memory. Try fewer --workers.") from None
    except BaseException:
        executor.shutdown(kill_workers=True)
        raise
    finally:
        executor.shutdown()


def _leave_interrupts_to_parent() -> None:
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)
