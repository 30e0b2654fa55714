"""gpuwhy tells you why your GPU is slow and what would change it.

The names in `__all__` are the public API. They load on first use, so `import gpuwhy` costs a running job nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuwhy.analysis.comparison.result import Comparison as Comparison
    from gpuwhy.analysis.diagnosis import Diagnosis as Diagnosis
    from gpuwhy.api.bundled import example as example
    from gpuwhy.api.calibrating import calibrate as calibrate
    from gpuwhy.api.catalogue import devices as devices
    from gpuwhy.api.comparing import compare as compare
    from gpuwhy.api.converting import convert as convert
    from gpuwhy.api.diagnosing import diagnose as diagnose
    from gpuwhy.api.diagnosing import scores as scores
    from gpuwhy.api.fleets import diagnose_fleet as diagnose_fleet
    from gpuwhy.api.modules import kernels_of as kernels_of
    from gpuwhy.api.objectives import GpuObjectives as GpuObjectives
    from gpuwhy.api.predicting import predict as predict
    from gpuwhy.api.prometheus import read_prometheus as read_prometheus
    from gpuwhy.api.reading import read as read
    from gpuwhy.api.recording import mark as mark
    from gpuwhy.api.recording import record as record
    from gpuwhy.api.reordering import reorder as reorder
    from gpuwhy.api.reporting import to_html as to_html
    from gpuwhy.api.reporting import to_markdown as to_markdown
    from gpuwhy.api.searching import search as search
    from gpuwhy.calibration.results import Calibration as Calibration
    from gpuwhy.calibration.results import KernelClocks as KernelClocks
    from gpuwhy.fleet.result import FleetDiagnosis as FleetDiagnosis
    from gpuwhy.model.errors import GpuwhyError as GpuwhyError
    from gpuwhy.model.kernels import Kernels as Kernels
    from gpuwhy.model.telemetry import Telemetry as Telemetry
    from gpuwhy.optimize.reordering.plan import Plan as Plan
    from gpuwhy.simulator.prediction import Prediction as Prediction

__version__ = "0.1.0"

_HOMES = {
    "Calibration": "calibration.results",
    "Comparison": "analysis.comparison.result",
    "Diagnosis": "analysis.diagnosis",
    "FleetDiagnosis": "fleet.result",
    "GpuObjectives": "api.objectives",
    "GpuwhyError": "model.errors",
    "KernelClocks": "calibration.results",
    "Kernels": "model.kernels",
    "Plan": "optimize.reordering.plan",
    "Prediction": "simulator.prediction",
    "Telemetry": "model.telemetry",
    "calibrate": "api.calibrating",
    "compare": "api.comparing",
    "convert": "api.converting",
    "devices": "api.catalogue",
    "diagnose": "api.diagnosing",
    "diagnose_fleet": "api.fleets",
    "example": "api.bundled",
    "kernels_of": "api.modules",
    "mark": "api.recording",
    "predict": "api.predicting",
    "read": "api.reading",
    "read_prometheus": "api.prometheus",
    "record": "api.recording",
    "reorder": "api.reordering",
    "scores": "api.diagnosing",
    "search": "api.searching",
    "to_html": "api.reporting",
    "to_markdown": "api.reporting",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:  # a type checker should reject a misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'gpuwhy' has no attribute {name!r}")
        import_module("gpuwhy.api")  # it teaches results to print themselves
        return getattr(import_module(f"gpuwhy.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
