"""Slurm's records, from saved output or from sacct itself."""

import math
import os
import secrets
import subprocess
import time
from collections.abc import Sequence

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.readers.prometheus.window import Window
from gpuwhy.readers.slurm.records import COMMAND, FIELDS, Records
from gpuwhy.readers.slurm.sacct_json import read_json
from gpuwhy.readers.slurm.sacct_text import read_text
from gpuwhy.readers.sniff import sacct_format
from gpuwhy.readers.source import Source

SACCT_TIMEOUT_S = 600


def read_saved(source: Source) -> Records:
    if sacct_format(source) == "rows":
        raise source.refusal(f"it is sacct's output without its header. Save this instead:\n  {COMMAND}")
    return read_json(source) if sacct_format(source) == "json" else read_text(source)


def ask_sacct(window: Window, options: Sequence[str] = ()) -> Records:
    """Every user's jobs that ran in the window. `options` narrow them further."""
    report_progress("Asking sacct")
    delimiter = f"|{secrets.token_hex(4)}|"  # so that no job's name can pass for other fields or for another row
    edges = (("--starttime", window.since_s - 1), ("--endtime", window.until_s + 1))
    command = [
        *("sacct", "--allusers", "--allocations", "--duplicates", "--parsable2"),
        *(f"--delimiter={delimiter}", f"--format={FIELDS}", *options),
        *(f"{name}={time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(at))}" for name, at in edges if math.isfinite(at)),
    ]
    environment = os.environ | {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC0"}
    advice = "Save its output where it works, and give that file in place of --sacct"
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=SACCT_TIMEOUT_S
        )
    except OSError as error:
        raise GpuwhyError(f"sacct cannot be run here ({error.strerror}). {advice}:\n  {COMMAND}") from None
    except subprocess.TimeoutExpired:
        raise GpuwhyError(f"sacct gave no answer in {SACCT_TIMEOUT_S} s. Ask for a shorter time.") from None
    if done.returncode or not done.stdout:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise GpuwhyError(f"sacct failed: {said or 'it printed nothing'}. {advice}.")
    return read_text(Source(done.stdout, "sacct"), delimiter)
