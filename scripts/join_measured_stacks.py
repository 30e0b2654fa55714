"""Joins a measured job's recording and its stack samples into one recording, as `gpuwhy run` would have written it.

    python scripts/join_measured_stacks.py JOB OUTPUT

JOB is as in ../shared/measured/h100/jobs/resnet_jpeg_loader, without a suffix. The stacks cover only the end of the
recording, so the rest is cut. They are from the probe's prototype, which did not tell garbage collections apart.
"""

import gzip
import json
import math
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from gpuwhy.model.recording import SEPARATOR, TABLES
from gpuwhy.model.stacks import Frame
from gpuwhy.recorder.probe.gpuwhy_probe import BUSY, EMPTY, UNSURE
from gpuwhy.recorder.probe.gpuwhy_probe.sampling import state_since
from gpuwhy.recorder.sources.stacks.rows import Sender, StackRows
from gpuwhy.recorder.sources.stacks.source_text import with_source
from gpuwhy.recorder.writer import Writer

STATES = {0: EMPTY, 600: BUSY}


def joined(job: Path) -> str:
    first_line, *rows = Path(f"{job}.gpuwhy").read_text().splitlines(keepends=True)
    header = json.loads(first_line)
    header["tables"] = {name: ["time_s", *columns] for name, columns in TABLES.items()} | header["tables"]
    samples = [json.loads(line) for line in gzip.decompress(Path(f"{job}.stacks.jsonl.gz").read_bytes()).splitlines()]
    first_s, last_s = (samples[at]["unix_s"] - header["start_unix_s"] for at in (0, -1))
    kept = [row for row in rows if first_s <= float(row.split(SEPARATOR)[1]) <= last_s or row.startswith("end")]
    stacks = stack_rows(samples, header["start_unix_s"], job.resolve().parents[2] / "programs")
    return "".join([json.dumps(header) + "\n", stacks, *kept])


def stack_rows(samples: list[dict], start_unix_s: float, programs: Path) -> str:
    def describe(frame: Frame) -> Frame:
        if (programs / frame.file).exists():
            return with_source(frame._replace(file=str(programs / frame.file)))._replace(file=frame.file)
        return frame

    def place_of(text: str) -> tuple[str, int, str]:
        name, line, function = text.rsplit(":", 2)
        # The prototype dropped the folders of the standard library's packages.
        return "/lib/python3.12/" * (name == "__init__.py") + name, int(line), function

    with tempfile.TemporaryFile("w+") as file:
        rows = StackRows(writer := Writer(file.fileno()))
        for before, sample in pairwise(samples):
            states = (STATES.get(one["status"], UNSURE) for one in (before, sample))
            state = state_since(*states, sample["late_ms"] / 1e3, collected=False)
            stack_id = rows.stack_id([place_of(text) for text in sample["stack"] if state != BUSY], describe)
            time_s, weight_s = sample["unix_s"] - start_unix_s, sample["unix_s"] - before["unix_s"]
            rows.add(Sender(gpu=0, pid=1, rank=None), time_s, weight_s, state, stack_id)
        rows.close_before(math.inf)
        writer.flush()
        file.seek(0)
        return file.read()


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(joined(Path(sys.argv[1])))
