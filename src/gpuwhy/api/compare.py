"""Compare two runs."""

from collections.abc import Sequence
from typing import Any

from gpuwhy.analysis.comparison.compare import compare_diagnoses
from gpuwhy.analysis.comparison.result import Comparison
from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.analysis.prices import Prices, priced
from gpuwhy.api.diagnose import File, diagnose
from gpuwhy.argument_types import checks_types
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.telemetry import Telemetry

Input = File | Sequence[File] | Telemetry | Diagnosis


@checks_types
def compare(
    before: Input,
    after: Input,
    *,
    device: File | None = None,
    price_per_gpu_hour: float | None = None,
    price_per_kwh: float | None = None,
    **reading: Any,
) -> Comparison:
    """Say how a run changed, and split the change in its time into idle, clock and work done per cycle.

    Each run is what `diagnose` takes, in any format, or what it returns. `device` names the GPU where a log does not,
    and other keywords go to `read`. To read the two in different ways, diagnose each first.
    """
    if before == "-" == after:
        raise GpuwhyError("Standard input can be only one of the two runs. Save the other to a file.")
    prices = Prices(price_per_gpu_hour, price_per_kwh)

    def diagnosed(run: Input) -> Diagnosis:
        if isinstance(run, Diagnosis):
            return priced(run, prices)
        return priced(diagnose(run, device=device, **({} if isinstance(run, Telemetry) else reading)), prices)

    return compare_diagnoses(diagnosed(before), diagnosed(after))
