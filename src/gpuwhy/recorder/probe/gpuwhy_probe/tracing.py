"""Takes one short PyTorch trace. The profiler records operators only on the thread that starts it."""

from __future__ import annotations

import gc
import os
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from time import monotonic

from . import TRACE_WANTED
from .main_thread import Errand
from .steadiness import Steadiness, is_starting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

# Of Nsight and of Kineto's daemon. A process can have only one user of CUPTI.
PROFILER_VARIABLES = (
    "CUDA_INJECTION64_PATH",
    "NSYS_PROFILING_SESSION_ID",
    "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
    "KINETO_USE_DAEMON",
)
# In torch.autograd.profiler, the ways by which the job can start a profiler.
ENTRANCES = (("profile", "_prepare_trace"), ("emit_nvtx", "__enter__"), ("emit_itt", "__enter__"))
_OTHER_PROFILER = "the job has a profiler of its own. Give that one's trace to gpuwhy diagnose"

_kept: list[Errand] = []  # Python holds no reference to a pending call's argument


class Tracing:
    def __init__(self, folder: str) -> None:
        self.why_not: str | None = None
        self.moments_s: list[float] = []  # when starting began and ended, and stopping
        self._request, self._path = f"{folder}/{TRACE_WANTED}", ""
        self._steadiness, self._errand = Steadiness(), Errand(self._act)
        self._length_s, self._is_over, self._pid = 0.0, False, os.getpid()
        self._profiler: Any = None
        self._guarded: list[tuple[type, str, Any]] = []
        _kept.append(self._errand)

    def is_under_way(self) -> bool:
        """On the probe's thread, as is `consider`."""
        if self._profiler and len(self.moments_s) == 2 and monotonic() > self.moments_s[1] + self._length_s:
            self._errand.request()
        return bool(self.moments_s) and not self._is_over

    def consider(self, now_s: float, stack: list[str | int], *, is_busy: bool, is_main_thread: bool) -> None:
        if self._is_over or self.moments_s:
            return
        length_s = self._steadiness.trace_s(now_s, stack, is_busy=is_busy)
        if "torch.profiler" not in sys.modules:
            self.why_not = "the job does not use PyTorch"
        elif not is_main_thread:
            self.why_not = "the job does not give the GPU its work from the main thread, where the profiler must run"
        else:
            self.why_not = None
            if length_s:
                self._length_s = length_s
                self._errand.request()

    def finish(self) -> None:
        """Keeps what a job that ends or starts its own profiler has been traced for."""
        self._is_over = self._is_over or not self._profiler
        self._attempt(self._stop)

    def _act(self) -> None:
        if not self._is_over:
            self._attempt(self._stop_if_safe if self._profiler else self._start)

    def _attempt(self, step: Callable[[], None]) -> None:
        if os.getpid() != self._pid:  # a fork inherits the pending call and the guards
            return
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                step()
        except BaseException as error:
            self.why_not, self._is_over = f"the profiler was stopped by {error!r}", True
            if _is_the_jobs(error):
                raise

    def _start(self) -> None:
        torch = sys.modules["torch"]
        if not _is_safe_moment(torch):
            return
        try:
            with open(self._request, "rb") as file:
                self._path = os.fsdecode(file.read())
            os.unlink(self._request)
        except FileNotFoundError:  # another rank was first
            self._is_over = True
            return
        if _has_other_profiler(torch):
            self.why_not, self._is_over = _OTHER_PROFILER, True
            return
        self.moments_s.append(monotonic())
        profiler = torch.profiler.profile(record_shapes=True)
        profiler.start()
        self._profiler = profiler
        self.moments_s.append(monotonic())
        for kind, name in ENTRANCES:
            with suppress(AttributeError):
                self._guard(getattr(torch.autograd.profiler, kind), name)

    def _guard(self, kind: type, name: str) -> None:
        """The job's own profiler would fail beside this one, so this one ends first."""
        original = getattr(kind, name)

        def enter(*arguments: Any, **options: Any) -> Any:
            self.finish()
            return original(*arguments, **options)

        setattr(kind, name, enter)
        self._guarded.append((kind, name, original))

    def _stop_if_safe(self) -> None:
        if _is_safe_moment(sys.modules["torch"]):
            self._stop()

    def _stop(self) -> None:
        profiler, self._profiler = self._profiler, None
        while self._guarded:
            setattr(*self._guarded.pop())
        if profiler is None:
            return
        self.moments_s.append(monotonic())
        draft = os.path.join(os.path.dirname(self._path), f".gpuwhy-{os.urandom(6).hex()}.json")
        try:
            profiler.stop()
            profiler.export_chrome_trace(draft)
            os.replace(draft, self._path)
        finally:
            self.moments_s.append(monotonic())
            self._is_over = True
            for name in (draft, f"{draft}.tmp"):
                with suppress(OSError):
                    os.unlink(name)


def _is_safe_moment(torch: Any) -> bool:
    """Stopping synchronizes, which would break a graph capture. A backward pass restores the profiler's old state."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if (
            is_starting(frame.f_code.co_filename, frame.f_code.co_name)
            or "torch/cuda/graphs" in frame.f_code.co_filename
        ):
            return False
        frame = frame.f_back
    if _asked(torch, "_C._current_graph_task_id", -1) != -1 or _asked(torch, "_C._len_torch_dispatch_stack", 0):
        return False
    return not (_asked(torch, "cuda.is_initialized", 0) and _asked(torch, "cuda.is_current_stream_capturing", 0))


def _is_the_jobs(error: BaseException) -> bool:
    """One of its signal handlers may run, and raise, in the middle of the profiler's work."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    in_handler = any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
    return in_handler or not isinstance(error, Exception)


def _has_other_profiler(torch: Any) -> bool:
    """One with a schedule counts while it waits, too."""
    if any(map(os.environ.get, PROFILER_VARIABLES)) or _asked(torch, "autograd._profiler_enabled", 0):
        return True
    kind = torch.profiler.profile
    return any(type(one) is kind for one in gc.get_referrers(kind))


def _asked(torch: Any, name: str, otherwise: int) -> Any:
    """What a function says, where this version of PyTorch has it."""
    for part in name.split("."):
        torch = getattr(torch, part, None)
    return torch() if torch else otherwise
