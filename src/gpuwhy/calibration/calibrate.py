"""Measures a card or reads its saved measurements, and writes its profile. A trace goes to `recover`."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gpuwhy.calibration.fit.conclusions import calibration_of
from gpuwhy.calibration.host import with_measured_host
from gpuwhy.calibration.measure import measurements as raw
from gpuwhy.calibration.measure.bench import Bench
from gpuwhy.calibration.measure.experiments import TITLES, check_room, planned_trials, run_experiments
from gpuwhy.calibration.measure.simulated_gpu import KINDS, SimulatedGpu
from gpuwhy.calibration.results import Calibration, KernelClocks
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.output_file import MEASUREMENTS, PROFILE, File, check_output
from gpuwhy.profile_file import DeviceChoice, profile_for, save_profile
from gpuwhy.readers.kernels.from_csv import KERNEL_TABLE
from gpuwhy.readers.sniff import kind_of, trace_files
from gpuwhy.simulator.profiles.profile import Profile

DEFAULT_PROFILE = "gpu-profile.json"


def calibrate_from(
    inputs: Sequence[File | Telemetry],
    output: File | None,
    gpu: int | str | None,
    simulate: str | None,
    device: DeviceChoice | None,
    overwrite: bool,
) -> Calibration | KernelClocks:
    """`gpuwhy.calibrate` describes the arguments."""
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
    is_refit = len(inputs) == len(paths) == 1 and kind_of(paths[0]) == "measurements"
    if target:
        given = [*paths, None if isinstance(device, Profile) else device]
        check_output(target, (PROFILE if is_refit else KERNEL_TABLE)._replace(is_costly=True), given, force=overwrite)
    if is_refit:
        _refuse_unused("with a measurements file", device=device)
        return _fit(raw.read_measurements(paths[0]), paths[0], target)
    traces = [path for path in paths if trace_files(path)]
    logs = [given for given in inputs if isinstance(given, Telemetry) or Path(given) not in traces]
    if not traces:
        raise GpuwhyError(
            f"{paths[0] if paths else 'The recording'}: `calibrate` takes one measurements file that it wrote, or a "
            "kernel trace together with a recording. With no file, it measures this machine's GPU."
        )
    from gpuwhy.calibration.recover import recover_clocks

    return recover_clocks(traces, logs, None if device is None else profile_for(device), target)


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
    with _telling_what_is_kept(saved, trials):
        with opening as bench:
            check_room(card := bench.card)
            taken = raw.Measurements(card, (), planned_trials(card), datetime.now(UTC).isoformat(timespec="seconds"))
            report_progress(TITLES["warm_up"], 0, taken.planned_trials)
            for trial in run_experiments(bench):
                if saved:
                    if not trials:  # only now, so that a card that cannot run leaves no file and replaces none
                        raw.write_header(saved, taken, overwrite)
                    raw.append(saved, trial)
                trials.append(trial)
                report_progress(TITLES[trial.experiment], len(trials), taken.planned_trials)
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
    if found.profile:
        found = replace(found, profile=with_measured_host(found.profile, measurements))
    if not target or (profile := found.profile) is None:
        return found
    save_profile(profile, target, force=True)
    return replace(found, profile_file=str(target))
