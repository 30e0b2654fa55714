"""Diagnose a log, and score plain numbers."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from gpuwhy.analysis.diagnose import analyse
from gpuwhy.analysis.diagnosis import Diagnosis, Scores
from gpuwhy.analysis.options import Options, Scoring
from gpuwhy.analysis.prices import Prices, priced
from gpuwhy.analysis.samples.scores import score_array
from gpuwhy.analysis.window import Time, Window
from gpuwhy.api.read import read, read_options
from gpuwhy.argument_types import checks_types
from gpuwhy.fixes.of_diagnosis import with_fixes
from gpuwhy.model.devices import Device, device_named, variants_of
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.readers.logs.parts import NeedsWhole, files_if_long
from gpuwhy.readers.logs.read import name_of_all
from gpuwhy.readers.sniff import trace_files

if TYPE_CHECKING:
    from gpuwhy.model.trace import Trace

File = str | os.PathLike[str]


@checks_types
def diagnose(
    *inputs: File | Telemetry | Sequence[File | Telemetry],
    device: File | None = None,
    power_limit_w: float | None = None,
    tflops: float | None = None,
    precision: str = "fp32",
    lambda_: float = 1.0,
    alpha: float = 0.5,
    theta: float = 80.0,
    price_per_gpu_hour: float | None = None,
    price_per_kwh: float | None = None,
    start: Time | None = None,
    end: Time | None = None,
    phase: str | None = None,
    **reading: Any,
) -> Diagnosis:
    """Say how well each GPU was used, what held it back, what that cost and what to try.

    `inputs` are logs, folders, kernel traces or one Telemetry. `device` names the GPU where the log does not.
    `tflops` is one GPU's measured rate at `precision`. `lambda_`, `alpha` and `theta` are as in `scores`.
    `start` and `end` (seconds since the start, negative for before the end, "5m" or a datetime) and `phase` (a mark's
    name) narrow the diagnosis. Prices, in any one currency, put the losses in money.
    Other keywords, such as `interval_s`, go to `read`.
    """
    known_device = None if device is None else _device(device)
    options = Options(known_device, power_limit_w, tflops, precision.lower(), Scoring(lambda_, alpha, theta))
    prices = Prices(price_per_gpu_hour, price_per_kwh)
    diagnosis = with_fixes(priced(_diagnose(inputs, options, Window(start, end, phase), reading), prices))
    is_used = known_device and any(gpu.hardware.device is known_device for gpu in diagnosis.gpus)
    if known_device and is_used and len(variants_of(str(device))) > 1:
        note = Note("assumed_device", f"{device} is taken as {known_device.name}; `gpuwhy devices` lists the others.")
        return replace(diagnosis, notes=(*diagnosis.notes, note))
    return diagnosis


@checks_types
def scores(
    values: ArrayLike, times: ArrayLike | None = None, *, lambda_: float = 1.0, alpha: float = 0.5, theta: float = 80.0
) -> Scores:
    """Utilization statistics of percentages, weighted by `times` (seconds or datetimes) if they are given.

    `lambda_` weighs sigma in the effective utilization. `alpha` weighs the mean in the composite score, against the
    share of time above `theta`. None and NaN are missing readings.
    """
    return score_array(values, times, Scoring(lambda_, alpha, theta))


def _device(name_or_profile: File) -> Device:
    if not Path(name_or_profile).is_file():
        return device_named(str(name_or_profile))
    from gpuwhy.profile_file import load_profile

    return device_named(load_profile(Path(name_or_profile)).name)


def _diagnose(
    inputs: Sequence[File | Telemetry | Sequence[File | Telemetry]],
    options: Options,
    window: Window,
    reading: dict[str, Any],
) -> Diagnosis:
    flat = [one for item in inputs for one in (item if isinstance(item, list | tuple | Iterator) else [item])]
    given = [item for item in flat if isinstance(item, Telemetry)]
    traces = [item for item in flat if isinstance(item, str | os.PathLike) and trace_files(Path(item))]
    logs: list[Any] = [item for item in flat if not any(item is other for other in (*given, *traces))]
    if given and (len(given) > 1 or logs or any(reading.values())):
        raise GpuwhyError("A Telemetry is already read: give it alone, or give files and the options to read them by.")
    if given or (traces and not logs):
        return analyse(given[0] if given else None, options, _read_traces(traces), window)
    return diagnose_logs(logs, reading, options, traces, window)


def diagnose_logs(
    paths: Sequence[File],
    reading: dict[str, Any],
    options: Options,
    traces: Sequence[File] = (),
    window: Window | None = None,
    source: str | None = None,
) -> Diagnosis:
    """Long logs are read and diagnosed in parts, where they allow it. `source` is a name for them."""
    trace = _read_traces(traces)
    if files := files_if_long(paths):
        from gpuwhy.analysis.long_runs.diagnose import analyse_parts
        from gpuwhy.readers.logs.parts.read import LongLogs

        logs = LongLogs(files, source or name_of_all(paths), read_options(**reading))
        with suppress(NeedsWhole):
            return analyse_parts(logs.parts, options, trace, window or Window())
    log = read(*paths, **reading)
    return analyse(replace(log, source=source) if source else log, options, trace, window)


def _read_traces(paths: Sequence[File]) -> "Trace | None":
    if not paths:
        return None
    from gpuwhy.readers.traces.read import read_traces

    return read_traces(map(Path, paths))
