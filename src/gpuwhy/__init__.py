"""gpuwhy tells you why your GPU is slow and what would change it.

Names load on first use, so that `import gpuwhy` costs a running job nothing.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "GpuwhyError": "model.errors",
    "Telemetry": "model.telemetry",
    "Kernels": "model.kernels",
    "devices": "api.catalogue",
    "example": "api.bundled",
    "Diagnosis": "analysis.diagnosis",
    "read": "api.reading",
    "diagnose": "api.diagnosing",
    "scores": "api.diagnosing",
    "compare": "api.comparing",
    "record": "api.recording",
    "mark": "api.recording",
    "predict": "api.predicting",
    "calibrate": "api.calibrating",
    "kernels_of": "api.modules",
    "reorder": "api.reordering",
    "Prediction": "governor.prediction",
    "read_prometheus": "api.prometheus",
    "FleetDiagnosis": "fleet.result",
    "Plan": "optimize.reordering.plan",
    "search": "api.searching",
    "GpuObjectives": "api.searching",
    "to_html": "api.reporting",
    "to_markdown": "api.reporting",
    "Comparison": "analysis.comparison",
    "diagnose_fleet": "api.fleets",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuwhy' has no attribute {name!r}")
    import_module("gpuwhy.api")
    return getattr(import_module(f"gpuwhy.{_HOMES[name]}"), name)
