"""Runs the same tasks on a Dask cluster. Tasks name their data, and Dask reruns those of a worker that dies."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import metadata
from typing import Any
from uuid import uuid4

from gpuwhy import __version__
from gpuwhy.fleet.workers.local import Outcome, Runner, Task
from gpuwhy.model.errors import GpuwhyError, import_extra
from gpuwhy.model.progress import report_progress
from gpuwhy.model.words import duration

CONNECT_TIMEOUT_S = 10
WORKER_PATIENCE_S = 600.0  # long enough for Slurm or Kubernetes to start a worker
_POLL_S = 0.02
_CHECK_EVERY_S = 2.0
_SAME_INSTALL = "Install the same gpuwhy, with its [cluster] extra, on the scheduler and on every worker."


@contextmanager
def cluster_runner(scheduler: Any) -> Iterator[Runner]:
    """`scheduler` is an address, or a `distributed.Client`, which is left open."""
    distributed = import_extra("distributed", extra="cluster", needed_for="--scheduler")
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, distributed.Client):
            report_progress("Connecting to the scheduler")
            try:
                client = distributed.Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
            except (OSError, ValueError, TypeError, RuntimeError) as error:
                advice = "Give the address that `dask scheduler` prints, such as tcp://head-node:8786."
                raise GpuwhyError(f"{scheduler}: no Dask scheduler answers ({error}). {advice}") from None
            stack.enter_context(client)
        yield _Cluster(client, distributed)


class _Cluster(Runner):
    def __init__(self, client: Any, distributed: Any) -> None:
        self._client, self._distributed = client, distributed
        self._address = str(client.scheduler.address)
        try:
            client.run_on_scheduler(metadata.version, "gpuwhy")
            client.run(metadata.version, "gpuwhy")
        except metadata.PackageNotFoundError:
            raise GpuwhyError(f"{self._address}: part of this cluster has no gpuwhy. {_SAME_INSTALL}") from None

    def _outcomes(self, function: Callable[[Task], Outcome], tasks: Sequence[Task]) -> Iterator[Outcome]:
        # Inside a partial, Dask leaves a task alone instead of searching it for futures.
        calls = [partial(function, task) for task in tasks]
        # One at a time, since with Slurm's records in them all at once are a graph so large that Dask warns.
        futures = {self._client.submit(_call, call, key=f"gpuwhy-{uuid4().hex}", version=__version__) for call in calls}
        try:
            for future in self._finished(futures):
                outcome = future.result()
                futures.discard(future)
                future.release()
                yield outcome
        except self._distributed.KilledWorker:
            advice = "Give each worker thread more memory, or ask for a shorter window."
            raise GpuwhyError(f"{self._address}: several workers died on the same part. {advice}") from None
        except (CancelledError, OSError) as error:
            raise GpuwhyError(f"{self._address}: the scheduler was lost ({error}). Run this again.") from None
        finally:
            for future in futures:
                future.release()

    def _finished(self, futures: set[Any]) -> Iterator[Any]:
        pending = self._distributed.as_completed(futures, loop=self._client.loop)
        checked_s = staffed_s = time.monotonic()
        while not pending.is_empty():
            if batch := pending.next_batch(block=False):
                yield from batch
                continue
            time.sleep(_POLL_S)
            if (now_s := time.monotonic()) - checked_s < _CHECK_EVERY_S:
                continue
            checked_s = now_s
            if self._client.nthreads():
                staffed_s = now_s
            elif now_s - staffed_s < WORKER_PATIENCE_S:
                report_progress("Waiting for a Dask worker")
            else:
                advice = f"Start some with `dask worker {self._address}`."
                raise GpuwhyError(f"{self._address}: it has had no worker for {duration(now_s - staffed_s)}. {advice}")


def _call(call: Callable[[], Outcome], version: str) -> Outcome:
    if version != __version__:
        raise GpuwhyError(f"A worker has gpuwhy {__version__}, and this machine {version}. {_SAME_INSTALL}")
    return call()
