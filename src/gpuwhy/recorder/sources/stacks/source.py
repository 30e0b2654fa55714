"""Collects the probe's messages, and finds the GPU of each."""

import marshal
import math
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from gpuwhy.model.stacks import GARBAGE_COLLECTION, Frame
from gpuwhy.recorder.probe.gpuwhy_probe import MESSAGE_SUFFIX
from gpuwhy.recorder.settings import Settings
from gpuwhy.recorder.sources.job_processes import Job
from gpuwhy.recorder.sources.nvml.devices import Device
from gpuwhy.recorder.sources.stacks.installed import recorded_name
from gpuwhy.recorder.sources.stacks.obstacles import Obstacles
from gpuwhy.recorder.sources.stacks.rows import Sender, StackRows
from gpuwhy.recorder.sources.stacks.source_text import with_source
from gpuwhy.recorder.sources.stacks.trace_news import TraceNews
from gpuwhy.recorder.writer import Writer

Message = dict[str, Any]

COLLECT_INTERVAL_S = 0.2
SILENT_S = 3.0  # after which a process has ended, or a half-written message will stay so


class StackSource:
    def __init__(self, settings: Settings, devices: Sequence[Device], job: Job, writer: Writer) -> None:
        folder = settings.probe_folder or ""
        self._keeps_samples, self._trace = settings.probe, TraceNews(writer) if settings.trace else None
        self._folder, self._devices, self._writer = Path(folder), devices, writer
        self._rows, self._obstacles = StackRows(writer), Obstacles(job, folder)

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(COLLECT_INTERVAL_S):
            with suppress(psutil.Error):
                self._obstacles.look(self._writer.now_s())
            self._collect()
            self._rows.close_before(self._writer.now_s() - SILENT_S)
        self._collect()
        self._rows.close_before(math.inf)
        if self._keeps_samples and (why := self._obstacles.explanation()):
            self._writer.note("probe_unavailable", why)
        if self._trace:
            self._trace.close(self._obstacles.cause())

    def _collect(self) -> None:
        messages = []
        for path in self._folder.glob(f"*{MESSAGE_SUFFIX}"):
            with suppress(OSError):
                try:
                    messages.append(marshal.loads(path.read_bytes()))
                except (EOFError, ValueError, TypeError):
                    if time.time() - path.stat().st_mtime < SILENT_S:
                        continue
                path.unlink()
        # With a shared TMPDIR, ranks on other nodes write here too.
        for message in sorted((m for m in messages if m["host"] == os.uname().nodename), key=_sent_s):
            self._take_samples(message)
            if self._trace and message["trace"]:
                self._trace.hear(*message["trace"])

    def _take_samples(self, message: Message) -> None:
        gpu = gpu_of(self._devices, message["ordinal"], message["uuid"], message["visible"])
        self._obstacles.heard_from(message["pid"], is_on_recorded_gpu=gpu is not None)
        if gpu is None or not self._keeps_samples:
            return

        paths = {
            file: _path(file, message["cwd"]) for file in {f for *_, flat in message["samples"] for f in flat[::3]}
        }
        names = {file: recorded_name(path) for file, path in paths.items()}
        files = {name: file for file, name in names.items()}

        def describe(frame: Frame) -> Frame:
            file = files.get(frame.file, frame.file)
            found = with_source(frame._replace(file=paths.get(file, file)), message["texts"].get(file))
            return found._replace(file=frame.file)

        sender = Sender(gpu, message["pid"], message["rank"])
        for sampled_s, weight_s, state, collected, flat in message["samples"]:
            places = list(zip(map(names.__getitem__, flat[-3::-3]), flat[-2::-3], flat[-1::-3], strict=True))
            places += [(GARBAGE_COLLECTION, 0, "collect")] * bool(collected and places)
            stack_id = self._rows.stack_id(places, describe)
            self._rows.add(sender, self._writer.time_of(sampled_s), weight_s, state, stack_id)


def gpu_of(devices: Sequence[Device], ordinal: int, uuid: str | None, visible: str | None) -> int | None:
    """The position among the recorded GPUs of a process's CUDA device."""
    names = [
        (at, name)
        for at, device in enumerate(devices)
        for name in (device.uuid or "", *(name for instance in device.instances for name in instance.uuids))
    ]
    if by_uuid := [at for at, name in names if name[4:].replace("-", "") == uuid]:
        return by_uuid[0]
    if visible == os.environ.get("CUDA_VISIBLE_DEVICES"):  # the GPUs are recorded in CUDA's order
        return ordinal if ordinal < len(devices) else None
    entry = str(ordinal) if visible is None else "".join(visible.split(",")[ordinal : ordinal + 1]).strip()
    by_index = [at for at, device in enumerate(devices) if entry == str(device.index)]
    return next(iter(by_index or [at for at, name in names if entry and name.startswith(entry)]), None)


def _path(file: str, folder: str) -> str:
    return file if file.startswith("<") else os.path.normpath(os.path.join(folder, file))  # noqa: PTH118


def _sent_s(message: Message) -> float:
    return float(message["samples"][0][0]) if message["samples"] else 0.0
