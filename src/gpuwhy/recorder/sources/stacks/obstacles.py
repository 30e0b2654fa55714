"""Why the probe got no samples from a job, or from a part of it."""

import os
import re
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePath

import psutil

from gpuwhy.recorder.probe.gpuwhy_probe import FOLDERS_VARIABLE
from gpuwhy.recorder.probe_start import PROBE_PATH
from gpuwhy.recorder.sources.job_processes import Job

RAREST_LOOK_S = 30.0
MOST_REMEMBERED = 4096

_PYTHON = re.compile(r"(?:python|pypy)(\d+)?(?:\.(\d+))?\w?")
_ISOLATING = re.compile(r"-[bBdiOPqsuvx]*([IES])")
_NO_PYTHON = "no Python process was seen in the job. If it hands its work to a container or a server, run gpuwhy there"
_NO_CONTEXT = "no Python process of the job was seen using CUDA"
_OTHER_GPU = "the job used a GPU that was not recorded. Set CUDA_VISIBLE_DEVICES before gpuwhy, not inside the command"


class Obstacles:
    def __init__(self, job: Job, folder: str) -> None:
        self._job, self._folder = job, folder
        self._by_pid: dict[int, str] = {}
        self._next_look_s = 0.0
        self._saw_python = self._has_samples = self._used_other_gpu = False

    def look(self, now_s: float) -> None:
        """Ever more rarely, since listing processes is slow."""
        if now_s < self._next_look_s or (root := self._job.root) is None:
            return
        self._next_look_s = now_s + min(now_s / 2, RAREST_LOOK_S)
        is_recorded_block = root.pid == os.getppid()  # which started its own probe
        self._saw_python |= is_recorded_block
        for process in [root][is_recorded_block:] + root.children(recursive=True):
            with suppress(psutil.Error):
                if process.pid != os.getpid() and len(self._by_pid) < MOST_REMEMBERED and (why := self._why(process)):
                    self._by_pid[process.pid] = why

    def heard_from(self, pid: int, *, is_on_recorded_gpu: bool) -> None:
        self._by_pid.pop(pid, None)
        self._has_samples |= is_on_recorded_gpu
        self._used_other_gpu |= not is_on_recorded_gpu

    def explanation(self) -> str | None:
        what = "A part of the job has no source lines" if self._has_samples else "No source lines were sampled"
        return f"{what}: {cause}." if (cause := self.cause()) else None

    def cause(self) -> str | None:
        on_gpu = [why for pid, why in self._by_pid.items() if pid in self._job.gpu_pids]
        causes = [_OTHER_GPU] * self._used_other_gpu + on_gpu
        if not self._has_samples:
            causes += [*self._by_pid.values(), _NO_CONTEXT if self._saw_python else _NO_PYTHON]
        return causes[0] if causes else None

    def _why(self, process: psutil.Process) -> str | None:
        if process.uids().effective != os.geteuid():
            return "the job runs as another user. Run gpuwhy as that user"
        if not (python := _PYTHON.fullmatch(PurePath(process.exe()).name)):
            return None
        self._saw_python = True
        if python[2] and (int(python[1]), int(python[2])) < (3, 9):
            return f"the job runs Python {python[1]}.{python[2]}, and the probe needs 3.9 or later"
        options = takewhile(lambda word: word.startswith("-") and word not in ("-c", "-m"), process.cmdline()[1:])
        if flag := next(filter(None, map(_ISOLATING.match, options)), None):
            return f"python -{flag[1]} keeps the probe out. Leave that flag out, or use gpuwhy.record() in the script"
        if not (environment := process.environ()):  # it is ending
            return None
        if self._folder not in environment.get(FOLDERS_VARIABLE, ""):
            return f"the job clears its environment. Pass PYTHONPATH and {FOLDERS_VARIABLE} on"
        if PROBE_PATH not in environment.get("PYTHONPATH", ""):
            return "the job replaces PYTHONPATH, which brings the probe. Add to it, as in PYTHONPATH=$PYTHONPATH:src"
        for entry in filter(None, environment["PYTHONPATH"].partition(PROBE_PATH)[0].split(os.pathsep)):
            if os.access(PurePath(process.cwd(), entry, "sitecustomize.py"), os.F_OK):
                return "the job puts another sitecustomize ahead of the probe. Add its folder to the end of PYTHONPATH"
        return None
