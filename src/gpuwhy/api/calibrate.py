"""Measures a card's clock governor, refits saved measurements, or recovers kernels' clocks from a trace."""

from gpuwhy.argument_types import checks_types
from gpuwhy.calibration.calibrate import calibrate_from
from gpuwhy.calibration.results import Calibration, KernelClocks
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.output_file import File
from gpuwhy.profile_file import DeviceChoice


@checks_types
def calibrate(
    *inputs: File | Telemetry,
    output: File | None = None,
    gpu: int | str | None = None,
    simulate: str | None = None,
    device: DeviceChoice | None = None,
    overwrite: bool = False,
) -> Calibration | KernelClocks:
    """Find out what a GPU's clock governor does.

    Args:
        inputs: Nothing, to run the experiments on a GPU; a measurements file, to fit it again; or a trace and a
            recording of the same run, to recover each kernel's clock.
        output: The profile to write, by default `gpu-profile.json` for a real GPU and none otherwise. Measurements
            go beside it, as `gpu-profile.measurements.jsonl`. With a trace, a kernel table with the clocks found.
        gpu: The card to measure: PyTorch's index, or the start of its UUID. By default the first.
        simulate: Measure an invented GPU instead: "windowed", "immediate", "feedback", "coarse" or "stale".
        device: With a trace, the profile or GPU name that gives the governor. By default the GPU that it names.
        overwrite: Replace output files that exist.
    """
    return calibrate_from(inputs, output, gpu, simulate, device, overwrite)
