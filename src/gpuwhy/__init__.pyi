# The public names. Type checkers read this file, and so does __init__.py.
from .analysis.comparison.result import Comparison as Comparison
from .analysis.diagnosis import Diagnosis as Diagnosis
from .api.bundled import devices as devices
from .api.bundled import example as example
from .api.calibrate import calibrate as calibrate
from .api.compare import compare as compare
from .api.convert import convert as convert
from .api.diagnose import diagnose as diagnose
from .api.diagnose import scores as scores
from .api.fleet import diagnose_fleet as diagnose_fleet
from .api.fleet import diagnose_job as diagnose_job
from .api.kernels_of import kernels_of as kernels_of
from .api.predict import predict as predict
from .api.read import read as read
from .api.read import read_prometheus as read_prometheus
from .api.record import mark as mark
from .api.record import record as record
from .api.reorder import reorder as reorder
from .api.report import to_html as to_html
from .api.report import to_markdown as to_markdown
from .api.search import search as search
from .calibration.results import Calibration as Calibration
from .calibration.results import KernelClocks as KernelClocks
from .fleet.result import FleetDiagnosis as FleetDiagnosis
from .model.errors import GpuwhyError as GpuwhyError
from .model.kernels import Kernels as Kernels
from .model.telemetry import Telemetry as Telemetry
from .optimize.reordering.plan import Plan as Plan
from .optimize.search.objectives import GpuObjectives as GpuObjectives
from .simulator.prediction import Prediction as Prediction

__version__: str
