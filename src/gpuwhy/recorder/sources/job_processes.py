"""Knows which processes belong to the recorded job."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from gpuwhy.recorder.mailbox import mailboxes

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the Linux kernel
_MOST_REMEMBERED = 4096


@dataclass(frozen=True)
class Identity:
    name: str | None  # of the program, never its arguments
    in_job: bool | None


class Job:
    """A process and all that descend from it. Before `follow`, and without it, no job is known."""

    def __init__(self, mailbox: str | None = None) -> None:
        self.root: psutil.Process | None = None
        self.gpu_pids: set[int] = set()
        self.has_foreign_ids = False  # the driver has named a process that cannot be looked up here
        self._mailbox = mailbox
        self._members: dict[int, psutil.Process] = {}
        self._adopted: set[psutil.Process] = set()
        self._last_known: dict[int, Identity] = {}
        self._membership: dict[psutil.Process, bool | None] = {}
        self._missed: set[int] = set()
        # In a container most drivers give the host's process ids, which mean something else here, or nothing.
        self.is_in_container = _in_pid_namespace()
        self._ids_match = not self.is_in_container

    def follow(self, pid: int) -> None:
        with suppress(psutil.Error):
            self.root = psutil.Process(pid)

    def has_ended(self) -> bool:
        try:
            return self.root is None or not self.root.is_running() or self.root.status() == psutil.STATUS_ZOMBIE
        except psutil.Error:
            return True

    def processes(self) -> list[psutil.Process]:
        """The job's live processes, without the recorder's own. One that loses its parent still belongs."""
        if self.root is None:
            return []
        members = {pid: process for pid, process in self._members.items() if process.is_running()}
        self._adopted.difference_update([process for process in tuple(self._adopted) if not process.is_running()])
        for top in (self.root, *tuple(self._adopted)):
            with suppress(psutil.Error):
                members = {process.pid: process for process in (top, *top.children(recursive=True))} | members
        own = os.getpid()
        self._members = {pid: p for pid, p in members.items() if pid != own and _parent_id(p) not in (own, None)}
        return list(self._members.values())

    def identify(self, pid: int) -> Identity:
        """Who a process on the GPU is. `in_job` is None wherever that cannot be known."""
        try:
            process = psutil.Process(pid)
            if process not in self._membership or self._membership[process] is None:
                self._membership[process] = self._includes(process)
            name, in_job = process.name(), self._membership[process]
        except (psutil.Error, ValueError, OverflowError):
            # It has just ended, or this is a container, or /proc hides other users.
            hidden = self.root is not None and self._ids_match and _exists(pid)
            if self.root is not None and not hidden and pid not in self._last_known:
                # One miss may be a process that has just ended. A second is an id from elsewhere.
                self.has_foreign_ids |= not self._ids_match or pid in self._missed
                self._missed.add(pid)
            return self._last_known.get(pid, Identity(None, False if hidden else None))
        if in_job:
            self._ids_match = True
            self.gpu_pids.add(pid)
        if len(self._last_known) > _MOST_REMEMBERED:
            for memory in (self._last_known, self._membership, self._missed):
                memory.clear()
        self.has_foreign_ids |= self.root is not None and not self._ids_match
        self._last_known[pid] = Identity(name, in_job) if self._ids_match else Identity(None, None)
        return self._last_known[pid]

    def _includes(self, process: psutil.Process) -> bool | None:
        if self.root is None:
            return None
        if self._members.get(process.pid) == process or process == self.root or self.root in process.parents():
            return True
        # What srun or a daemon started for the job is no descendant, but has inherited the job's environment.
        with suppress(psutil.AccessDenied):
            if self._mailbox in mailboxes(process.environ()):
                self._adopted.add(process)
                return True
        return False


def _parent_id(process: psutil.Process) -> int | None:
    try:
        return process.ppid()
    except psutil.Error:
        return None


def _in_pid_namespace() -> bool:
    try:
        return str(Path("/proc/self/ns/pid").readlink()) != _HOST_PID_NAMESPACE
    except OSError:
        return False


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)  # needs no permission, and does not go through /proc
    except (OSError, OverflowError):
        return False
    return True
