"""Starts and stops the recorder's process. Nothing that happens to that process raises here."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from gpuwhy.recorder.settings import START_TIMEOUT_S, Settings

STARTED, FAILED, EXITED, STOP = "gpuwhy started", "gpuwhy failed: ", "exited ", "stop"
STOP_TIMEOUT_S = 10.0  # long enough to find that the driver hangs, and to write that down
NO_ANSWER = f"The NVIDIA driver did not answer within {START_TIMEOUT_S:g} s. Check nvidia-smi."

# This copy of gpuwhy, which with -P no file of the job's can shadow.
_MAIN = "import sys; sys.path.append(sys.argv.pop(1)); from gpuwhy.recorder.process_main import main; main()"


class RecorderProcess:
    """Returns once the first poll is written. If there will be none, `started` is False and `failure` says why."""

    def __init__(self, descriptor: int, settings: Settings) -> None:
        self.started = False
        self.failure: str | None = None
        self.mailbox: str | None = None
        self.probe_folder: str | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._settled = threading.Event()
        self._last_words = ""
        self._listener = threading.Thread(target=self._listen, name="gpuwhy-recorder", daemon=True)
        try:
            self._launch(descriptor, settings)
            if not self._settled.wait(START_TIMEOUT_S):
                self.failure = NO_ANSWER
        except (OSError, RuntimeError) as error:
            self.failure = f"The recorder could not be started ({error})."
        finally:
            if not self.started:
                self.stop()

    def follow(self, job_pid: int) -> None:
        self._send(str(job_pid))

    def job_exited(self, status: int) -> None:
        self._send(f"{EXITED}{status}")

    def stop(self) -> None:
        if process := self._process:
            self._send(STOP)
            try:
                process.wait(STOP_TIMEOUT_S if self.started or self._settled.is_set() else 0)
                self._listener.join(STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()
                self.failure = self.failure or "The recorder hung, in the driver or on the disk, and was killed."
            if not self.failure and (process.returncode or not self.started):
                self.failure = f"The recorder died with status {process.returncode}. {self._last_words}".strip()
            self._process = None
            if process.stdin:
                process.stdin.close()
        if self.mailbox:
            Path(self.mailbox).unlink(missing_ok=True)
        if self.probe_folder:
            shutil.rmtree(self.probe_folder, ignore_errors=True)

    def _launch(self, descriptor: int, settings: Settings) -> None:
        with suppress(OSError):  # with no room for it, only the marks and the stacks are lost
            mailbox_descriptor, self.mailbox = tempfile.mkstemp(prefix="gpuwhy-", suffix=".marks")
            os.close(mailbox_descriptor)
            if settings.probe or settings.trace:
                self.probe_folder = tempfile.mkdtemp(prefix="gpuwhy-", suffix=".probe")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _MAIN, str(Path(__file__).parents[2])],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=descriptor,
            stderr=subprocess.PIPE,
            start_new_session=True,  # out of reach of the terminal's signals
        )
        self._messages = self._process.stderr
        self._listener.start()
        self._send(json.dumps(asdict(replace(settings, mailbox=self.mailbox, probe_folder=self.probe_folder))))

    def _send(self, line: str) -> None:
        if self._process and self._process.stdin and self._process.poll() is None:
            with suppress(OSError):
                self._process.stdin.write(f"{line}\n".encode())

    def _listen(self) -> None:
        assert self._messages is not None
        with self._messages:
            for line in (raw.decode(errors="replace").strip() for raw in self._messages):
                if line == STARTED:
                    self.started = True
                    self._settled.set()
                elif line.startswith(FAILED):
                    self.failure = line.removeprefix(FAILED)
                elif line:
                    self._last_words = line
        self._settled.set()
