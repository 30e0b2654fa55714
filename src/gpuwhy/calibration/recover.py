"""Reads a trace and a recording of the same run, and recovers each kernel's clock from them."""

from collections.abc import Sequence
from pathlib import Path

from gpuwhy.analysis.traces.alignment import AlignedGpu, align
from gpuwhy.calibration.fit.from_trace import clocks_of_traced_gpu, notes_on_clocks, with_clocks
from gpuwhy.calibration.results import GpuClocks, KernelClocks
from gpuwhy.model.devices import device_in_log
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.model.trace import Trace
from gpuwhy.output_file import File
from gpuwhy.readers.kernels.from_csv import write_kernel_table
from gpuwhy.readers.kernels.from_trace import LONGEST_NAME, kernels_of_trace
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.read import read_paths
from gpuwhy.readers.traces.read import read_traces
from gpuwhy.simulator.profiles.bundled import profile_of
from gpuwhy.simulator.profiles.profile import Profile

_RECORD_BOTH = "Profile under `gpuwhy run --interval 0.02 -o run.gpuwhy -- COMMAND`, and give both files."


def recover_clocks(
    traces: Sequence[Path], logs: Sequence[File | Telemetry], chosen: Profile | None, target: Path | None
) -> KernelClocks:
    if not logs:
        raise GpuwhyError(f"{traces[0]}: a trace holds no clock readings. {_RECORD_BOTH}")
    telemetry = _telemetry(logs)
    alignment = align(read_traces(traces), telemetry)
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
        traced = alignment.gpus[0].traced
        kernels = kernels_of_trace(Trace((traced,), traced.source, "trace"))
        write_kernel_table(with_clocks(kernels, gpus[0], LONGEST_NAME), target, force=True)
    return KernelClocks(gpus=tuple(gpus), notes=tuple(dict.fromkeys(notes)), table_file=str(target) if target else None)


def _telemetry(logs: Sequence[File | Telemetry]) -> Telemetry:
    files = [log for log in logs if not isinstance(log, Telemetry)]
    if len(files) < len(logs) > 1:
        raise GpuwhyError("Give one Telemetry, or files. `gpuwhy.read` joins several files into one.")
    telemetry = logs[0] if isinstance(logs[0], Telemetry) else read_paths(files, ReadOptions())
    if "sm_clock_mhz" not in telemetry.samples.columns:
        raise GpuwhyError(f"{telemetry.source or 'The recording'}: it has no SM clock (`clocks.sm`). {_RECORD_BOTH}")
    return telemetry


def _profile_of(aligned: AlignedGpu) -> Profile:
    traced = aligned.traced
    if known := device_in_log(aligned.logged.name) or device_in_log(traced.catalogue_name):
        return profile_of(known)
    raise GpuwhyError(
        f"{traced.source}: the governor of {traced.name or aligned.logged.name or 'its GPU'} is not known. Run "
        "`gpuwhy calibrate` on that card and give its profile with `--device`, or name a GPU like it."
    )
