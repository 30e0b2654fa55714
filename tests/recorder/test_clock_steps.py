"""Steps of the system's clock, simulated by replacing `time.time` in the tests' own processes."""

import json
import os
import sys
import time
from types import SimpleNamespace

import pynvml
import pytest

import gpuwhy
from gpuwhy.recorder.mailbox import Mailbox
from gpuwhy.recorder.sources.nvml.processes import ProcessList
from gpuwhy.recorder.sources.nvml.source import SampleBuffers
from tests.recorder.standin import BUSY

STEPPING = """
import os, time
real = time.time
time.time = lambda: real() + {step_s} * os.path.exists({switch!r})
"""
JOB = """
import sys, time
from gpuwhy import mark
for name in ("first", "just before", "just after", "last"):
    if name == "just after":
        open(sys.argv[1], "w").close()
    print(time.monotonic())
    mark(name)
    time.sleep(0.01 if name == "just before" else 0.6)
"""


@pytest.mark.parametrize("step_s", [-3600, 3600])
def test_marks_keep_their_places(cli, machine, tmp_path, step_s):
    switch, path = str(tmp_path / "stepped"), tmp_path / "run"
    (tmp_path / "sitecustomize.py").write_text(STEPPING.format(step_s=step_s, switch=switch))
    environment = machine(BUSY) | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = cli("run", "-o", path, sys.executable, "-c", JOB, switch, env=environment)
    sent_s = [float(line) for line in done.stdout.split()]
    telemetry = gpuwhy.read(path)
    marks_s = telemetry.marks["time_s"]
    assert list(marks_s - marks_s[0]) == pytest.approx([time_s - sent_s[0] for time_s in sent_s], abs=0.1)
    assert any(note.code == "clock_step" and f"{step_s:+,}" in note.message for note in telemetry.notes)


def test_marks_of_an_older_release_or_another_host_go_by_the_date_unless_it_cannot_be_true(tmp_path):
    mailbox, now_s, unix_s = Mailbox(str(tmp_path / "marks")), time.monotonic(), time.time()
    lines = [[unix_s - 1, "older"], [unix_s - 0.5, "elsewhere", now_s + 9e4], [unix_s + 3600, "older, set back"]]
    (tmp_path / "marks").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    assert [sent_s - now_s for sent_s, _ in mailbox.collect()] == pytest.approx([-1, -0.5, 0], abs=0.2)


class Driver:
    """Keeps its samples under the dates that they were taken at."""

    def __init__(self, monkeypatch):
        self.samples, self.step_s, real = [], 0, time.time
        monkeypatch.setattr(time, "time", lambda: real() + self.step_s)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetSamples", lambda _, _kind, seen_us: (1, self.since(seen_us)))
        monkeypatch.setattr(pynvml, "nvmlDeviceGetProcessUtilization", lambda _, seen_us: self.since(seen_us))
        monkeypatch.setattr(ProcessList, "_newest_version", lambda *_: lambda _: [PROCESS])

    def take(self, value):
        reading = {"sampleValue": SimpleNamespace(uiVal=1000 * value), "smUtil": value, "pid": 7}
        self.samples.append(SimpleNamespace(timeStamp=int(time.time() * 1e6) + 1, **reading))

    def since(self, seen_us):
        return [sample for sample in self.samples if sample.timeStamp > seen_us]


PROCESS = SimpleNamespace(pid=7, usedGpuMemory=None)


@pytest.mark.parametrize("step_s", [-3600, 3600])
def test_the_drivers_samples_go_on_after_a_step(monkeypatch, step_s):
    driver = Driver(monkeypatch)
    buffers, processes, seen = SampleBuffers(None, 0.1), ProcessList(None), []
    for value in (10, 20, 30, 40):
        driver.take(value)
        driver.step_s = step_s * (value >= 20)
        power = [watts for _, watts in buffers.drain().get("power_w", ())]
        seen.append((power, processes.read(is_idle=False)[0].gpu_util_pct))
    assert seen == [([10], 10), ([], None), ([30], 30), ([40], 40)]
