"""The recorder as a process of its own, where neither a crash in the driver nor the job's GIL can reach the other.

Standard input brings the settings, then perhaps the job's process id and EXITED with its status, then STOP. The
recording goes to standard output. Standard error carries STARTED, and FAILED with a message.
"""

import json
import os
import select
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.recorder.process import EXITED, FAILED, STARTED, STOP
from gpuwhy.recorder.sampler import Sampler
from gpuwhy.recorder.settings import LONGEST_ENDING_S, Settings
from gpuwhy.recorder.signals import ignore_signals

PARENT_CHECK_S = 1.0


def main() -> None:
    ignore_signals()  # schedulers send them to every process of a job, and mean the job
    parent = os.getppid()
    recording = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what the driver prints must not get into the recording
    settings = Settings(**json.loads(_read_line()))
    sampler = Sampler(recording, settings)
    threading.Thread(target=_obey, args=(sampler, parent), daemon=True).start()
    try:
        sampler.run(on_start=lambda: _tell(STARTED))
    except GpuwhyError as error:
        _tell(f"{FAILED}{error}")
    except Exception as error:
        _tell(f"{FAILED}The recorder failed, which is a bug in gpuwhy ({type(error).__name__}: {error}).")
    finally:
        if settings.mailbox:
            Path(settings.mailbox).unlink(missing_ok=True)
        if settings.probe_folder:
            shutil.rmtree(settings.probe_folder, ignore_errors=True)
    os._exit(0)  # the driver's own exit handlers may wait for a call that hangs


def _obey(sampler: Sampler, parent: int) -> None:
    """A fork of the parent may hold the pipe open after the parent's death, so its end alone is not enough."""
    while os.getppid() == parent:
        if select.select([sys.stdin], [], [], PARENT_CHECK_S)[0]:
            if (line := _read_line()) in ("", STOP):
                break
            if line.startswith(EXITED):
                sampler.job_exited(int(line.removeprefix(EXITED)))
            else:
                sampler.job.follow(int(line))
    sampler.stop.set()
    threading.Event().wait(LONGEST_ENDING_S)
    os._exit(1)  # stuck in the driver or on the disk, perhaps with nobody left to kill it


def _read_line() -> str:
    """Unbuffered, so that `select` sees all that has not been read."""
    return b"".join(iter(lambda: os.read(sys.stdin.fileno(), 1).strip(b"\n"), b"")).decode()


def _tell(line: str) -> None:
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"\n{line}\n".encode(errors="replace"))
