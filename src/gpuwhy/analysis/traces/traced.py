"""What every GPU that was diagnosed from a trace has."""

from gpuwhy.analysis.diagnosis import GpuDiagnosis
from gpuwhy.analysis.traces.activity import KernelActivity


def activity_of(gpu: GpuDiagnosis) -> KernelActivity:
    if gpu.kernels is None:
        raise ValueError(f"GPU {gpu.label} was not diagnosed from a trace.")
    return gpu.kernels
