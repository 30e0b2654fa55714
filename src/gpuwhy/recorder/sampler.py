"""The sampling loop, and the threads that keep everything slow away from it."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpuwhy import __version__
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.recording import SLOW_INTERVAL_S
from gpuwhy.recorder.mailbox import Mailbox
from gpuwhy.recorder.schedule import deadlines
from gpuwhy.recorder.settings import Settings
from gpuwhy.recorder.sources.dcgm import DcgmSource
from gpuwhy.recorder.sources.host import HostSource
from gpuwhy.recorder.sources.job_processes import Job
from gpuwhy.recorder.sources.nvml.devices import Device, open_devices
from gpuwhy.recorder.sources.nvml.source import GpuSource, driver_version
from gpuwhy.recorder.sources.nvml.supported import GpuLostError
from gpuwhy.recorder.writer import Writer

FLUSH_INTERVAL_S = 0.25  # so that a kill loses well under a second
THREAD_END_S = 2.0  # a thread stuck in the driver is left behind


class Sampler:
    """Records into a file descriptor until `stop` is set."""

    def __init__(self, descriptor: int, settings: Settings) -> None:
        self.stop = threading.Event()
        self.job = Job(settings.mailbox)
        self._descriptor, self._settings = descriptor, settings
        self._writer = Writer(descriptor)
        self._mailbox = Mailbox(settings.mailbox) if settings.mailbox else None
        self._sources: list[GpuSource] = []
        self._write_error: OSError | None = None

    def run(self, on_start: Callable[[], None]) -> None:
        """`on_start` is called once the first poll is on disk."""
        with open_devices() as (devices, notes):
            self._begin(devices)
            for note in notes:
                self._writer.note(note.code, note.message)
            if not self._write_error:
                self._sample(on_start)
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

    def _begin(self, devices: list[Device]) -> None:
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
        self._poll_totals()
        self._poll()
        self._flush()

    def _sample(self, on_start: Callable[[], None]) -> None:
        settings = self._settings
        needing_dcgm = {s.position: s.device for s in self._sources if settings.profiling and not s.has_gpm}
        dcgm = DcgmSource(needing_dcgm, self._writer)
        status_loop = partial(self._status_loop, dcgm)
        works = {"status": status_loop, "host": self._host_loop, "dcgm": dcgm.run, "writer": self._flush_loop}
        if settings.probe_folder:
            works["probe"] = self._probe_loop
        threads = [threading.Thread(target=self._guarded, args=item, daemon=True) for item in works.items()]
        for thread in threads:
            thread.start()
        try:
            on_start()
            self._poll_loop()
        finally:
            self.stop.set()
            dcgm.stop()
            give_up_s = time.monotonic() + THREAD_END_S
            for thread in threads:
                thread.join(max(0, give_up_s - time.monotonic()))
            if not any(thread.is_alive() for thread in threads):
                self._poll_totals()
                self._writer.add("end", {})
            self._flush()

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
        for source in self._sources:
            source.poll()

    def _poll_totals(self) -> None:
        for source in self._sources:
            source.poll_totals()

    def _status_loop(self, dcgm: DcgmSource) -> None:
        self._poll_status(dcgm)
        for _ in deadlines(max(SLOW_INTERVAL_S, self._settings.interval_s), self.stop):
            self._poll_totals()
            self._poll_status(dcgm)

    def _poll_status(self, dcgm: DcgmSource) -> None:
        for source in self._sources:
            source.poll_status(self.job, needs_pcie=source.position not in dcgm.gives_pcie)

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
        for unix_s, name in self._mailbox.collect() if self._mailbox else ():
            self._writer.add("mark", {"name": name}, max(0.0, self._writer.time_of(unix_s)))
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
