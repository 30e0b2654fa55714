"""The one place that says what an input is, by its content: a log, a trace, a kernel table, a model or none of them.

Traces are looked for before every diagnosis, so that part imports nothing heavy.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.fields import ACTIVITY_FIELDS, AMD_COMMANDS
from gpuwhy.model.result import Note
from gpuwhy.model.words import listed
from gpuwhy.readers.logs.parse.csv_header import find_header, snake_case
from gpuwhy.readers.source import COMPRESSED, Source

TraceFormat = Literal["kineto", "xla", "nsys-sqlite", "nsys-csv", "nsys-report"]
Kind = Literal["trace", "kernel table", "model", "measurements", "jobs", "log"]

MODEL_FILE = re.compile(r"(?P<path>.+\.py)(:(?P<function>\w+))?")
NSYS_CSV_HEADER = re.compile(r"^(?=.*\bstart ?\(\w+\))(?=.*\bduration ?\(\w+\)).*\b(strm|grd ?x)\b.*", re.I | re.M)
TWO_RUNS = Note(
    "two_runs", "Both were diagnosed together. If they are two runs of a job, `gpuwhy compare` shows what changed."
)
RECORD_ADVICE = (
    "To record a good log, run `gpuwhy record -o gpu.gpuwhy`, or:\n"
    "  nvidia-smi --query-gpu=timestamp,index,name,utilization.gpu,utilization.memory,memory.used,power.draw,"
    "power.limit,clocks.sm,temperature.gpu,clocks_throttle_reasons.active --format=csv -l 1 > gpu.csv"
)

_TITLE_CHARACTERS = 4096  # nsys prints a few lines of its own before the header
_KINETO = r'"(deviceProperties|distributedInfo)"\s*:|"ph"\s*:\s*"\w"|\A\{\s*"schemaVersion"\s*:\s*1\s*(,|$)'
_XLA = r'"name"\s*:\s*"[^"]{0,200}/(device:[GT]PU:\d|host:CPU)'
_SACCT = {
    "json": r'\{(?=[\s\S]*"jobs"\s*:\s*\[)(?=[\s\S]*?("job_id"|"[Ss]lurm"\s*:))',
    "text": r"(?=.*\bJobID(Raw)?\b)(?=.*\b(State|NodeList|AllocTRES|Start|Elapsed)\b)(?!.*(?i:util))[A-Za-z| ]+\n"
    r"|(?=.*\bJobID(Raw)?\b)(?=.*\bNodeList\b)(?!.*(?i:util))[A-Za-z;^\t]+\n",
    "rows": r"\d[\d_+]*\|(?=.*\|(COMPLETED|RUNNING|FAILED|TIMEOUT|CANCELLED))",
}
_OWN_REPORT = r'\s*\{\s*"schema":\s*\d+,\s*"verdict":'
_NOT_LOGS: dict[Kind, str] = {
    "trace": "a kernel trace or a database, not a log of samples. Give a trace to `gpuwhy diagnose` as a file of its "
    "own, or to `gpuwhy predict`.",
    "kernel table": "a kernel table, not a log of samples. Give it to `gpuwhy predict`.",
    "measurements": "a calibration's measurements, not a log of samples. Give it to `gpuwhy calibrate`.",
    "jobs": "Slurm's accounting, which has no readings. Give it beside the logs to `gpuwhy fleet`, or to "
    "`gpuwhy diagnose` with --job ID.",
}
_UNPACK = "Unpack it, and give the files or their folder."
_BY_FIRST_BYTES: dict[bytes | tuple[bytes, ...], str] = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save the sheet as CSV.",
    b"\xd0\xcf\x11\xe0": "a spreadsheet or other Office file. Save the sheet as CSV.",
    b"7z\xbc\xaf": f"a 7-Zip archive. {_UNPACK}",
    COMPRESSED: f"compressed twice. {_UNPACK}",
    (b"\x89PNG", b"\xff\xd8\xff", b"%PDF"): f"a picture or a PDF, whose numbers cannot be read back. {RECORD_ADVICE}",
    b":W&B": "a Weights & Biases run file. Export the run's system metrics as CSV from its charts.",
    b"NVIDIA Tegra Profiler": "an Nsight Systems report. Export it first: nsys export --type sqlite FILE",
}
_SCREEN_CODES = rb"\x1b\[(\?1049h|\d+;\d+H|\d+d)|\x1b\[2J[^\n]{0,20}Every \d"
_BY_TEXT = {
    r"NVIDIA-SMI has failed|Failed to initialize NVML|No devices were found|nvidia-smi: (command )?not found"
    r"|is not a valid field to query|Unable to determine the device handle": "nvidia-smi failed and wrote no samples",
    r"unable to establish a connection|Unable to connect to host engine|Error setting watches": (
        "dcgmi failed and wrote no samples"
    ),
}
_OTHER_TOOLS = {
    r"ROCm System Management Interface": "the output of rocm-smi with no reading in it",
    r"^GPU \d+: .*\(UUID: ": "the list of `nvidia-smi -L`, which has no readings",
    r"^==PROF==|\"Section Name\",\"Metric Name\"": "an Nsight Compute report, which has no samples over time",
    r"^\s*<(!doctype )?html": "a web page, such as a login or error page saved in place of the data",
    r"^version https://git-lfs": "a Git LFS pointer, not the file itself (run `git lfs pull`)",
}


def kind_of(path: str | os.PathLike[str]) -> Kind:
    """What is nothing else counts as a log, whose reader says more. So does a pipe, which looking would consume."""
    if MODEL_FILE.fullmatch(os.fspath(path)):
        return "model"
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises in a folder that is closed)
        return _kind(Source.open(path))
    return "trace" if trace_files(Path(path)) else "log"


def trace_format(source: Source) -> TraceFormat | None:
    if source.first_bytes.startswith(b"SQLite format 3\0"):
        return "nsys-sqlite"
    if source.first_bytes and source.name.endswith((".nsys-rep", ".qdrep")):
        return "nsys-report"
    text = source.first_text.lstrip()
    if '"traceEvents"' in text or (text.startswith(("{", "[")) and re.search(_KINETO, text)):
        return "xla" if re.search(_XLA, text) else "kineto"
    return "nsys-csv" if NSYS_CSV_HEADER.search(text[:_TITLE_CHARACTERS]) else None


def sacct_format(source: Source) -> str | None:
    start = re.sub(r"\A((sacct: |#).*\n|\s)+", "", source.first_text[:_TITLE_CHARACTERS])
    return next((name for name, pattern in _SACCT.items() if re.match(pattern, start)), None)


def trace_files(path: Path) -> list[Path]:
    """The trace itself, or those in a folder."""
    if not os.path.isdir(path):  # noqa: PTH112
        return [path] if os.path.isfile(path) and trace_format(Source.open(path)) else []  # noqa: PTH113
    formats = {}
    runs = sorted(path.glob("plugins/profile/*/"))  # where JAX puts each run, named by its time
    for file in sorted((runs[-1] if runs else path).glob("[!.]*")):
        with suppress(GpuwhyError, OSError):  # whichever reader takes the folder notes what it passed over
            found = trace_format(source := Source.open(file)) if file.is_file() else None
            if found and (found != "nsys-sqlite" or b"StringIds" in source.first_bytes):
                formats[file] = found
    exports = [file for file, found in formats.items() if found != "nsys-report"]
    # `nsys stats` leaves the database beside the CSV that it makes from it.
    databases = tuple(f"{file.stem}_" for file in exports if formats[file] == "nsys-sqlite")
    exports = [file for file in exports if not (formats[file] == "nsys-csv" and file.name.startswith(databases))]
    if any(file.name.endswith(".trace.json.gz") for file in exports):  # JAX can write the same trace again
        exports = [file for file in exports if file.name != "perfetto_trace.json.gz"]
    return exports or list(formats)


def refuse_if_unusable(source: Source) -> None:
    """Catches what no reader can use, though one might find something in it and misread it."""
    start = source.first_bytes
    if what := next((what for magic, what in _BY_FIRST_BYTES.items() if start.startswith(magic)), None):
        raise source.refusal(f"it is {what}")
    if start[257:262] == b"ustar":
        raise source.refusal(f"it is a tar archive. {_UNPACK}")
    if b"\x1b[" in start and source.head and not _is_binary(source) and re.search(_SCREEN_CODES, start):
        program = "`watch nvidia-smi`" if b"Every " in start else "a full-screen program"
        raise source.refusal(
            f"it is the screen of {program}, which redraws only the characters that change. {RECORD_ADVICE}"
        )


def refuse_if_no_log(source: Source) -> None:
    refuse_if_unusable(source)
    if what := _NOT_LOGS.get(_kind(source)):
        raise source.refusal(f"it is {what}")
    if re.match(_OWN_REPORT, source.first_text):
        raise source.refusal(
            "it is a report that gpuwhy wrote, not a run. Give the logs or traces that it was made from."
        )


def record_advice(about: str) -> str:
    """With the tool that `about`, a format or the start of a log, shows the user to have."""
    tool = (
        "rocm-smi"
        if re.search(r"(?i)rocm.s", about)
        else "amd-smi"
        if re.search(r"(?i)amd.?smi|radeon", about)
        else None
    )
    return f"To record a good log, run:\n  {AMD_COMMANDS[tool]}" if tool else RECORD_ADVICE


def unknown_format(log: Source) -> GpuwhyError:
    """Says what is known of an input that has no format, and what to record instead."""
    if not log.head.strip():
        return log.refusal(f"it is empty. {RECORD_ADVICE}")
    if log.name.endswith(".xplane.pb"):
        return log.refusal("it is XLA's binary profile. Give the .trace.json.gz that the profiler wrote beside it.")
    if _is_binary(log):
        return log.refusal(f"it is a binary file, not a GPU log. {RECORD_ADVICE}")
    refuse_if_failed(log)
    for pattern, what in _OTHER_TOOLS.items():
        if log.find(pattern) is not None:
            return log.refusal(f"it is {what}. {record_advice(what)}")
    first = _line_at(log, len(log.head) - len(log.head.lstrip()))
    if re.match(r'"?\d', first) or re.search(r"\d (%|W|MiB|MHz)(,|$)|, *\d+ *,", first):
        return log.refusal(
            f"it has no header to say what its columns are; its first row is {first!r}. Name them in order, as given "
            "to nvidia-smi --query-gpu: for example --columns timestamp,utilization.gpu,power.draw"
        )
    header = None if first.startswith(("{", "[", "<")) else find_header(log, lambda names: len(names) > 1)
    if header:
        return log.refusal(
            f"none of its columns ({listed([name[:40] for name in header.names if name], 8)}) is a GPU reading that "
            f"gpuwhy knows. Name one with --map COLUMN=FIELD, as in --map load=gpu_util_pct. {RECORD_ADVICE}"
        )
    return log.refusal(f"it is no GPU log that gpuwhy knows; it starts with {first!r}. {record_advice(log.head)}")


def refuse_if_failed(log: Source) -> None:
    """Passes on the error that a monitor wrote in place of samples."""
    for pattern, cause in _BY_TEXT.items():
        if (start := log.find(pattern)) is not None:
            raise log.refusal(f"{cause}: {_line_at(log, start)!r}. {RECORD_ADVICE}")


def _kind(source: Source) -> Kind:
    if trace_format(source):
        return "trace"
    if '"gpuwhy_measurements"' in source.first_text[:_TITLE_CHARACTERS]:
        return "measurements"
    if sacct_format(source):
        return "jobs"
    return "kernel table" if find_header(source, _is_of_kernels) else "log"


def _is_of_kernels(header: Sequence[str]) -> bool:
    """A log may have a `name`, a `power_w` and even a `latency_ms`, but then it has a time or an activity too."""
    from gpuwhy.readers.logs.values.column_names import column_named

    names = set(map(snake_case, header)) - {""}
    if not names & {"latency_ms", "op", "flops", "compute_share"}:
        if not names & {"k", "bytes"}:
            return False
        from gpuwhy.model.kernels import KERNEL_COLUMNS

        if not names <= {*KERNEL_COLUMNS, "measured_on"} - {"power_w"}:
            return False
    return not {"time", *ACTIVITY_FIELDS} & {column.target for name in header if (column := column_named(name))}


def _is_binary(log: Source) -> bool:
    start = log.head[:2000]
    return len(re.findall("[\x00-\x08\x0e-\x1a\x1c-\x1f\ufffd]", start)) * 50 > len(start)


def _line_at(log: Source, start: int) -> str:
    return log.head[start : start + 120].partition("\n")[0].strip()
