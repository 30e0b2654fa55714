"""The sampling loop, and the threads that keep everything slow away from it."""

import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from gpuwhy import __version__
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.recording import SLOW_INTERVAL_S
from gpuwhy.model.result import Note
from gpuwhy.recorder.mailbox import Mailbox
from gpuwhy.recorder.process import NO_ANSWER
from gpuwhy.recorder.schedule import ClockSteps, deadlines
from gpuwhy.recorder.settings import START_TIMEOUT_S, Settings
from gpuwhy.recorder.sources.dcgm import DcgmSource
from gpuwhy.recorder.sources.host import HostSource
from gpuwhy.recorder.sources.job_processes import Job
from gpuwhy.recorder.sources.nvml.devices import Device, open_devices
from gpuwhy.recorder.sources.nvml.source import GpuSource, driver_version
from gpuwhy.recorder.sources.nvml.supported import GpuLostError
from gpuwhy.recorder.watchdog import HUNG_S, LOOK_INTERVAL_S, Watchdog, in_thread
from gpuwhy.recorder.writer import Writer

FLUSH_INTERVAL_S = 0.25  # so that a kill loses well under a second
THREAD_END_S = 2.0


class Sampler:
    """Records into a file descriptor until `stop` is set. The thread that calls `run` never calls the driver."""

    def __init__(self, descriptor: int, settings: Settings) -> None:
        self.stop = threading.Event()
        self.is_stuck = False  # a thread was left behind in the driver
        self.job = Job(settings.mailbox)
        self._descriptor, self._settings = descriptor, settings
        self._writer = Writer(descriptor)
        self._watchdog = Watchdog(self._writer)
        self._mailbox = Mailbox(settings.mailbox) if settings.mailbox else None
        self._sources: list[GpuSource] = []
        self._write_error: OSError | None = None

    def run(self, on_start: Callable[[], None]) -> None:
        """`on_start` is called once the first poll is on disk."""
        driver = ExitStack()
        try:
            self._await_start(in_thread(lambda: self._begin(*driver.enter_context(open_devices()))))
            if not self._write_error:
                self._sample(on_start)
        finally:
            self.is_stuck = self.is_stuck or bool(wait([in_thread(driver.close)], THREAD_END_S).not_done)
        if (hung_s := self._watchdog.hung_since_s) is not None:
            raise GpuwhyError(
                f"The NVIDIA driver stopped answering after {hung_s:.1f} s. What came before is kept. "
                "Check nvidia-smi, and look for an Xid message in dmesg."
            )
        if self._write_error and not isinstance(self._write_error, BrokenPipeError):
            raise GpuwhyError(
                f"The recording stopped after {self._writer.now_s():.1f} s because it could not be written: "
                f"{self._write_error.strerror}. What came before is kept."
            )
        if all(source.lost for source in self._sources):
            raise GpuwhyError("The recording stopped because every GPU was lost. What came before is kept.")

    def job_exited(self, status: int) -> None:
        self._writer.add("exit", {"status": status})

    def stop_soon(self) -> None:
        """For signal handlers, which may interrupt this thread while it holds the event's lock."""
        threading.Thread(target=self.stop.set, daemon=True).start()

    def _await_start(self, start: Future[object]) -> None:
        patience_s = START_TIMEOUT_S
        while wait([start], LOOK_INTERVAL_S).not_done:
            patience_s = min(patience_s, HUNG_S if self.stop.is_set() else math.inf) - LOOK_INTERVAL_S
            if patience_s <= 0:
                self.is_stuck = True
                raise GpuwhyError("Stopped before the NVIDIA driver answered." if self.stop.is_set() else NO_ANSWER)
        start.result()

    def _begin(self, devices: list[Device], notes: list[Note]) -> None:
        settings = self._settings
        gpus: list[dict[str, object]] = []
        for device in devices:
            try:
                source = GpuSource(len(gpus), device, self._writer, settings)
                gpus.append(source.facts())
                self._sources.append(source)
            except GpuLostError:
                self._writer.note("gpu_lost", f"GPU {device.index} is lost, and was not recorded.")
        if not gpus:
            raise GpuwhyError("Every GPU is lost. Look for an Xid message in dmesg, and reset or reboot.")
        if settings.job_pid is not None:
            self.job.follow(settings.job_pid)
        facts = {"gpuwhy": __version__, "host": socket.gethostname(), "driver": driver_version()}
        try:
            if settings.overwrite:
                os.ftruncate(self._descriptor, 0)
            self._writer.begin({**facts, "program": settings.program, "interval_s": settings.interval_s, "gpus": gpus})
        except OSError as error:
            raise GpuwhyError(f"The recording could not be written: {error.strerror}.") from error
        for note in notes:
            self._writer.note(note.code, note.message)
        self._poll_totals()
        self._poll()
        self._flush()

    def _sample(self, on_start: Callable[[], None]) -> None:
        settings = self._settings
        needing_dcgm = {s.position: s.device for s in self._sources if settings.profiling and not s.has_gpm}
        dcgm = DcgmSource(needing_dcgm, self._writer)
        others = {"host": self._host_loop, "dcgm": dcgm.run, "writer": self._flush_loop}
        if settings.probe_folder:
            others["probe"] = self._probe_loop
        threads = [in_thread(partial(self._guarded, name, work)) for name, work in others.items()]
        status = in_thread(partial(self._guarded, "status", partial(self._status_loop, dcgm)))
        polls = in_thread(self._poll_loop)
        polls.add_done_callback(lambda _: self.stop.set())
        try:
            on_start()
            self._oversee()
        finally:
            self.stop.set()
            dcgm.stop()
            if self._are_answered([polls, status]):
                self._are_answered([in_thread(partial(self._guarded, "last", self._poll_totals))])
            wait(threads, THREAD_END_S)
            self._writer.add("end", {})
            self._flush()
        if polls.done():
            polls.result()

    def _oversee(self) -> None:
        """Until the end, which a hung poll cannot announce."""
        end_s, steps = time.monotonic() + (self._settings.duration_s or math.inf), ClockSteps()
        while not self.stop.wait(LOOK_INTERVAL_S) and time.monotonic() < end_s:
            self._watchdog.look()
            if step_s := steps.since_last_s():
                self._writer.note(
                    "clock_step",
                    f"The system's clock jumped by {step_s:+,.1f} s after {self._writer.now_s():.1f} s. Times here "
                    "count on from the start, so later dates differ by that from those of other logs and traces.",
                )

    def _are_answered(self, callers: Iterable[Future[object]]) -> bool:
        """Wait for threads that call the driver, until they end or it hangs."""
        while callers := wait(callers, LOOK_INTERVAL_S).not_done:
            self._watchdog.look()
            if self._watchdog.hung_since_s is not None:
                self.is_stuck = True
                return False
        self._watchdog.look()
        return True

    def _poll_loop(self) -> None:
        polled_s = self._writer.now_s()
        for late in deadlines(self._settings.interval_s, self.stop, self._settings.duration_s):
            if late:
                self._writer.add("late", {"polls": late})
            polled_s = self._writer.now_s()
            self._poll()
            if all(source.lost for source in self._sources):
                return
        # Cover the job's last moments, unless that would take two readings of one.
        if self._writer.now_s() - polled_s > self._settings.interval_s / 2:
            self._poll()

    def _poll(self) -> None:
        self._ask_each(GpuSource.poll)

    def _poll_totals(self) -> None:
        self._ask_each(GpuSource.poll_totals)

    def _ask_each(self, ask: Callable[[GpuSource], None]) -> None:
        for source in self._sources:
            with self._watchdog.calling(source.position):
                ask(source)

    def _status_loop(self, dcgm: DcgmSource) -> None:
        self._poll_status(dcgm)
        for _ in deadlines(max(SLOW_INTERVAL_S, self._settings.interval_s), self.stop):
            self._poll_totals()
            self._poll_status(dcgm)

    def _poll_status(self, dcgm: DcgmSource) -> None:
        self._ask_each(lambda source: source.poll_status(self.job, needs_pcie=source.position not in dcgm.gives_pcie))

    def _host_loop(self) -> None:
        host = HostSource(self.job)
        for _ in deadlines(max(SLOW_INTERVAL_S, self._settings.interval_s), self.stop):
            self._writer.add("host", host.read())
            if self._settings.job_pid is not None and self.job.has_ended():
                self.stop.set()

    def _probe_loop(self) -> None:
        from gpuwhy.recorder.sources.stacks.source import StackSource

        StackSource(self._settings, [source.device for source in self._sources], self.job, self._writer).run(self.stop)

    def _flush_loop(self) -> None:
        while not self.stop.wait(FLUSH_INTERVAL_S):
            self._flush()

    def _flush(self) -> None:
        if self._write_error:
            return
        for monotonic_s, name in self._mailbox.collect() if self._mailbox else ():
            self._writer.add("mark", {"name": name}, max(0.0, self._writer.time_of(monotonic_s)))
        try:
            self._writer.flush()
        except OSError as error:
            self._write_error = error
            self.stop.set()

    def _guarded(self, name: str, work: Callable[[], None]) -> None:
        """A fault in one source costs only that source."""
        with suppress(OSError):  # lets top -H say what each thread costs
            Path(f"/proc/self/task/{threading.get_native_id()}/comm").write_text(f"gpuwhy-{name}")
        try:
            work()
        except Exception as error:
            self._writer.note("recorder_fault", f"The {name} readings stopped ({type(error).__name__}: {error}).")
