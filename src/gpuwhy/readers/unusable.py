"""Says what an input is when it cannot be diagnosed, and what to record instead."""

import re
from collections.abc import Sequence

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.fields import ACTIVITY_FIELDS
from gpuwhy.model.words import listed
from gpuwhy.readers.logs.parse.csv_header import find_header
from gpuwhy.readers.logs.values.column_names import column_named
from gpuwhy.readers.source import Log

RECORD_ADVICE = (
    "To record a good log, run `gpuwhy record -o gpu.gpuwhy`, or:\n"
    "  nvidia-smi --query-gpu=timestamp,index,name,utilization.gpu,utilization.memory,memory.used,power.draw,"
    "power.limit,clocks.sm,temperature.gpu,clocks_throttle_reasons.active --format=csv -l 1 > gpu.csv"
)
_UNPACK = "Unpack it, and give the files or their folder; only gzip and zstd are read as they are."
_BY_FIRST_BYTES = {
    b"PK\x03\x04": "it is a zip archive or a spreadsheet. Unpack it, or save the sheet as CSV.",
    b"\xd0\xcf\x11\xe0": "it is a spreadsheet or other Office file. Save the sheet as CSV.",
    b"BZh": f"it is compressed with bzip2. {_UNPACK}",
    b"\xfd7zXZ": f"it is compressed with xz. {_UNPACK}",
    b"7z\xbc\xaf": f"it is a 7-Zip archive. {_UNPACK}",
    b"\x1f\x8b": f"it is compressed twice. {_UNPACK}",
    b"\x89PNG": f"it is a picture, and its numbers cannot be read back. {RECORD_ADVICE}",
    b"\xff\xd8\xff": f"it is a picture, and its numbers cannot be read back. {RECORD_ADVICE}",
    b"%PDF": f"it is a PDF, and its numbers cannot be read back. {RECORD_ADVICE}",
    b":W&B": "it is a Weights & Biases run file. Export the run's system metrics as CSV from its charts.",
    b"NVIDIA Tegra Profiler": "it is an Nsight Systems report. Export it first: nsys export --type sqlite FILE",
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
    r"^\[\d+\] .*\| +\d+['°]C, +\d+ %": "the output of gpustat",
    r"NVITOP \d": "the screen of nvitop",
    r"ROCm System Management Interface": "rocm-smi's text table (add --csv or --json to rocm-smi)",
    r"^GPU \d+: .*\(UUID: ": "the list of `nvidia-smi -L`, which has no readings",
    r"^==PROF==|\"Section Name\",\"Metric Name\"": "an Nsight Compute report, which has no samples over time",
    r"^\s*<(!doctype )?html": "a web page, such as a login or error page saved in place of the data",
    r"^version https://git-lfs": "a Git LFS pointer, not the file itself (run `git lfs pull`)",
}
_KERNEL_COLUMNS = {"latency_ms", "op", "flops", "compute_share"}


def refuse_if_unusable(log: Log) -> None:
    """Catches the inputs in which a format might find something, and misread it."""
    start = log.first_bytes
    if cause := next((cause for magic, cause in _BY_FIRST_BYTES.items() if start.startswith(magic)), None):
        raise log.refusal(cause)
    if start[257:262] == b"ustar":
        raise log.refusal(f"it is a tar archive. {_UNPACK}")
    if start.startswith(b"SQLite format 3") or b'"traceEvents"' in start or b'"deviceProperties"' in start:
        raise log.refusal(
            "it is a kernel trace or a database, not a log of samples. Give a trace to `gpuwhy diagnose` on its own, "
            "or to `gpuwhy predict`."
        )
    if b"\x1b[" in start and log.head and not _is_binary(log) and re.search(_SCREEN_CODES, start):
        program = "`watch nvidia-smi`" if b"Every " in start else "a full-screen program"
        raise log.refusal(
            f"it is the screen of {program}, which redraws only the characters that change. {RECORD_ADVICE}"
        )
    if find_header(log, _is_of_kernels):
        raise log.refusal("it is a kernel table, not a log of samples. Give it to `gpuwhy predict`.")


def unknown_format(log: Log) -> GpuwhyError:
    if not log.head.strip():
        return log.refusal(f"it is empty. {RECORD_ADVICE}")
    if _is_binary(log):
        return log.refusal(f"it is a binary file, not a GPU log. {RECORD_ADVICE}")
    refuse_if_failed(log)
    for pattern, what in _OTHER_TOOLS.items():
        if log.find(pattern) is not None:
            return log.refusal(f"it is {what}. {RECORD_ADVICE}")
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
    return log.refusal(f"it is no GPU log that gpuwhy knows; it starts with {first!r}. {RECORD_ADVICE}")


def refuse_if_failed(log: Log) -> None:
    """Passes on the error that a monitor wrote in place of samples."""
    for pattern, cause in _BY_TEXT.items():
        if (start := log.find(pattern)) is not None:
            raise log.refusal(f"{cause}: {_line_at(log, start)!r}. {RECORD_ADVICE}")


def no_samples(name: str, format_name: str) -> GpuwhyError:
    return GpuwhyError(f"{name}: it starts as {format_name} but has no samples with a reading. {RECORD_ADVICE}")


def _is_of_kernels(names: Sequence[str]) -> bool:
    if not _KERNEL_COLUMNS & set(names):
        return False
    return not {"time", *ACTIVITY_FIELDS} & {column.target for name in names if (column := column_named(name))}


def _is_binary(log: Log) -> bool:
    start = log.head[:2000]
    return len(re.findall("[\x00-\x08\x0e-\x1a\x1c-\x1f\ufffd]", start)) * 50 > len(start)


def _line_at(log: Log, start: int) -> str:
    return log.head[start : start + 120].partition("\n")[0].strip()
