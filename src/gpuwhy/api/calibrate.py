"""Measures a card's clock governor, refits saved measurements, or recovers kernels' clocks from a trace."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwhy.api.tracing import align_traces, is_trace
from gpuwhy.calibration.fit.conclusions import calibration_of
from gpuwhy.calibration.fit.from_trace import clocks_of_traced_gpu, notes_on_clocks, with_clocks
from gpuwhy.calibration.measure import measurements as raw
from gpuwhy.calibration.measure.bench import Bench
from gpuwhy.calibration.measure.experiments import TITLES, check_room, planned_trials, run_experiments
from gpuwhy.calibration.measure.simulated_gpu import KINDS, SimulatedGpu
from gpuwhy.calibration.results import Calibration, GpuClocks, KernelClocks
from gpuwhy.model.devices import device_in_log
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.output_file import MEASUREMENTS, PROFILE, check_output
from gpuwhy.profile_file import profile_for, save_profile
from gpuwhy.readers.kernels.from_csv import KERNEL_TABLE, write_kernel_table
from gpuwhy.simulator.profiles.bundled import profile_of
from gpuwhy.simulator.profiles.profile import Profile

if TYPE_CHECKING:
    from gpuwhy.analysis.traces.alignment import AlignedGpu, Alignment

File = str | os.PathLike[str]

DEFAULT_PROFILE = "gpu-profile.json"
_RECORD_BOTH = "Profile under `gpuwhy run --interval 0.02 -o run.gpuwhy -- COMMAND`, and give both files."


def calibrate(
    *inputs: File | Telemetry,
    output: File | None = None,
    gpu: int | str | None = None,
    simulate: str | None = None,
    device: File | Profile | None = None,
    overwrite: bool = False,
) -> Calibration | KernelClocks:
    """Find out what a GPU's clock governor does.

    Args:
        inputs: Nothing, to run the experiments on a GPU; a measurements file, to fit it again; or a trace and a
            recording of the same run, to recover each kernel's clock.
        output: The profile to write, by default `gpu-profile.json` for a real GPU and none otherwise. Measurements
            go beside it, as `gpu-profile.measurements.jsonl`. With a trace, a kernel table with the clocks found.
        gpu: The card to measure: PyTorch's index, or the start of its UUID. By default the first.
        simulate: Measure an invented GPU instead: "windowed", "immediate", "coarse" or "stale".
        device: With a trace, the profile or GPU name that gives the governor. By default the GPU that it names.
        overwrite: Replace output files that exist.
    """
    paths = [Path(given) for given in inputs if not isinstance(given, Telemetry)]
    if missing := next((path for path in paths if not path.exists() and str(path) != "-"), None):
        raise GpuwhyError(f"{missing}: no such file. To name the profile to write, use `-o FILE`.")
    target = None if output is None else Path(output)
    if not inputs:
        _refuse_unused("when measuring", device=device)
        if simulate is not None:
            _refuse_unused("with --simulate", gpu=gpu)
        return _measure(_bench(gpu, simulate), target or (None if simulate else Path(DEFAULT_PROFILE)), overwrite)
    _refuse_unused("with input files", gpu=gpu, simulate=simulate)
    is_refit = len(inputs) == len(paths) == 1 and raw.is_measurements(paths[0])
    if target:
        given = [*paths, None if isinstance(device, Profile) else device]
        check_output(target, PROFILE if is_refit else KERNEL_TABLE, given, force=overwrite)
    if is_refit:
        _refuse_unused("with a measurements file", device=device)
        return _fit(raw.read_measurements(paths[0]), paths[0], target)
    traces = [path for path in paths if is_trace(path)]
    logs = [given for given in inputs if isinstance(given, Telemetry) or Path(given) not in traces]
    if not traces:
        raise GpuwhyError(
            f"{paths[0] if paths else 'The recording'}: `calibrate` takes one measurements file that it wrote, or a "
            "kernel trace together with a recording. With no file, it measures this machine's GPU."
        )
    if not logs:
        raise GpuwhyError(f"{traces[0]}: a trace holds no clock readings. {_RECORD_BOTH}")
    return _recover(traces, logs, None if device is None else profile_for(device), target)


def _refuse_unused(when: str, **options: object) -> None:
    if name := next((name for name, value in options.items() if value is not None), None):
        raise GpuwhyError(f"--{name} has no meaning {when}. Leave it out; `gpuwhy calibrate --help` shows each use.")


def _bench(gpu: int | str | None, simulate: str | None) -> AbstractContextManager[Bench]:
    if simulate is None:
        from gpuwhy.calibration.measure.real_gpu import open_gpu

        return open_gpu(gpu)
    if simulate not in KINDS:
        raise GpuwhyError(f"There is no simulated GPU {simulate!r}. Use one of: {', '.join(KINDS)}.")
    return nullcontext(SimulatedGpu(KINDS[simulate]))


def _measure(opening: AbstractContextManager[Bench], target: Path | None, overwrite: bool) -> Calibration:
    saved = None
    if target:
        check_output(target, PROFILE, force=overwrite)
        saved = target.with_name(f"{target.name.removesuffix('.json')}.measurements.jsonl")
        check_output(saved, MEASUREMENTS, force=overwrite)
    trials: list[raw.Trial] = []
    with _telling_what_is_kept(saved, trials), opening as bench, ExitStack() as files:
        check_room(card := bench.card)
        taken = raw.Measurements(card, (), planned_trials(card), datetime.now(UTC).isoformat(timespec="seconds"))
        file = None
        report_progress(TITLES["warm_up"], 0, taken.planned_trials)
        for trial in run_experiments(bench):
            if saved:
                if file is None:  # only now, so that a card that cannot run leaves no file and replaces none
                    file = files.enter_context(saved.open("wb" if overwrite else "xb"))
                    raw.write_header(file, taken)
                raw.append(file, trial)
            trials.append(trial)
            report_progress(TITLES[trial.experiment], len(trials), taken.planned_trials)
    with _telling_what_is_kept(saved, trials):
        return _fit(replace(taken, trials=tuple(trials)), saved, target)


@contextmanager
def _telling_what_is_kept(saved: Path | None, trials: Sequence[raw.Trial]) -> Iterator[None]:
    try:
        yield
    except (GpuwhyError, OSError, KeyboardInterrupt) as error:
        if not (saved and trials):
            raise
        kept = f"What was measured is kept; `gpuwhy calibrate {shlex.quote(str(saved))}` reports on it."
        if isinstance(error, KeyboardInterrupt):
            error.add_note(kept)
            raise
        cause = f"{error.filename or saved}: {error.strerror}." if isinstance(error, OSError) else error
        raise GpuwhyError(f"{cause} {kept}") from error


def _fit(measurements: raw.Measurements, saved: Path | None, target: Path | None) -> Calibration:
    report_progress("Fitting")
    found = replace(calibration_of(measurements), measurements_file=str(saved) if saved else None)
    if not target or (profile := found.profile) is None:
        return found
    save_profile(profile, target, force=True)
    return replace(found, profile_file=str(target))


def _recover(
    traces: Sequence[Path], logs: Sequence[File | Telemetry], chosen: Profile | None, target: Path | None
) -> KernelClocks:
    telemetry = _telemetry(logs)
    alignment = align_traces(traces, telemetry)
    if target and len(alignment.gpus) > 1:
        raise GpuwhyError(f"{target}: a kernel table is of one GPU, and the trace has several. Give one rank's file.")
    gpus: list[GpuClocks] = []
    notes = [note for note in alignment.notes if note.code != "coarse_alignment"]
    for aligned in alignment.gpus:
        report_progress("Separating the kernels", len(gpus), len(alignment.gpus))
        profile = chosen or _profile_of(aligned)
        readings = aligned.samples.select("time_s", "sm_clock_mhz").drop_nulls().to_numpy().T
        if found := clocks_of_traced_gpu(aligned.traced, (readings[0] - aligned.offset_s) * 1e3, readings[1], profile):
            gpus.append(found)
            notes += notes_on_clocks(found)
        else:
            notes.append(Note("no_readings", f"No clock reading falls within the work of GPU {aligned.traced.id}."))
    if not gpus:
        raise GpuwhyError(
            f"{telemetry.source or 'The recording'}: none of its clock readings falls within the work of {traces[0]}. "
            f"Trace some seconds, and read the clock often. {_RECORD_BOTH}"
        )
    if target and not any(kernel.clock_mhz for kernel in gpus[0].kernels):
        notes.append(Note("no_table", f"{target} was not written, since no kernel's clock was found."))
        target = None
    if target:
        _write_table(alignment, gpus[0], target)
    return KernelClocks(gpus=tuple(gpus), notes=tuple(dict.fromkeys(notes)), table_file=str(target) if target else None)


def _telemetry(logs: Sequence[File | Telemetry]) -> Telemetry:
    from gpuwhy.api.read import read

    files = [log for log in logs if not isinstance(log, Telemetry)]
    if len(files) < len(logs) > 1:
        raise GpuwhyError("Give one Telemetry, or files. `gpuwhy.read` joins several files into one.")
    telemetry = logs[0] if isinstance(logs[0], Telemetry) else read(files)
    if "sm_clock_mhz" not in telemetry.samples.columns:
        raise GpuwhyError(f"{telemetry.source or 'The recording'}: it has no SM clock (`clocks.sm`). {_RECORD_BOTH}")
    return telemetry


def _profile_of(aligned: "AlignedGpu") -> Profile:
    traced = aligned.traced
    if known := device_in_log(aligned.logged.name) or device_in_log(traced.catalogue_name):
        return profile_of(known)
    raise GpuwhyError(
        f"{traced.source}: the governor of {traced.name or aligned.logged.name or 'its GPU'} is not known. Run "
        "`gpuwhy calibrate` on that card and give its profile with `--device`, or name a GPU like it."
    )


def _write_table(alignment: "Alignment", found: GpuClocks, target: Path) -> None:
    from gpuwhy.model.trace import Trace
    from gpuwhy.readers.kernels.from_trace import LONGEST_NAME, kernels_of_trace

    traced = alignment.gpus[0].traced
    kernels = with_clocks(kernels_of_trace(Trace((traced,), traced.source, "trace")), found, LONGEST_NAME)
    write_kernel_table(kernels, target, force=True)
