"""gpuwhy tells you why your GPU is slow and what would change it.

The names in `__all__` are the public API. They load on first use, so `import gpuwhy` costs a running job nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuwhy.analysis.comparison.result import Comparison as Comparison
    from gpuwhy.analysis.diagnosis import Diagnosis as Diagnosis
    from gpuwhy.api.calibrate import calibrate as calibrate
    from gpuwhy.api.compare import compare as compare
    from gpuwhy.api.convert import convert as convert
    from gpuwhy.api.devices import devices as devices
    from gpuwhy.api.diagnose import diagnose as diagnose
    from gpuwhy.api.diagnose import scores as scores
    from gpuwhy.api.example import example as example
    from gpuwhy.api.fleet import diagnose_fleet as diagnose_fleet
    from gpuwhy.api.kernels_of import kernels_of as kernels_of
    from gpuwhy.api.objectives import GpuObjectives as GpuObjectives
    from gpuwhy.api.predict import predict as predict
    from gpuwhy.api.prometheus import read_prometheus as read_prometheus
    from gpuwhy.api.read import read as read
    from gpuwhy.api.record import mark as mark
    from gpuwhy.api.record import record as record
    from gpuwhy.api.reorder import reorder as reorder
    from gpuwhy.api.report import to_html as to_html
    from gpuwhy.api.report import to_markdown as to_markdown
    from gpuwhy.api.search import search as search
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
    "calibrate": "api.calibrate",
    "compare": "api.compare",
    "convert": "api.convert",
    "devices": "api.devices",
    "diagnose": "api.diagnose",
    "diagnose_fleet": "api.fleet",
    "example": "api.example",
    "kernels_of": "api.kernels_of",
    "mark": "api.record",
    "predict": "api.predict",
    "read": "api.read",
    "read_prometheus": "api.prometheus",
    "record": "api.record",
    "reorder": "api.reorder",
    "scores": "api.diagnose",
    "search": "api.search",
    "to_html": "api.report",
    "to_markdown": "api.report",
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
