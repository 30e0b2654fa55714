"""Compare two runs."""

from collections.abc import Sequence
from typing import Any

from gpuwhy.analysis.comparison.compare import compare_diagnoses
from gpuwhy.analysis.comparison.result import Comparison
from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.analysis.prices import Prices, priced
from gpuwhy.api.diagnose import File, diagnose
from gpuwhy.argument_types import checks_types
from gpuwhy.fixes.applied import with_applied_fixes
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.telemetry import Telemetry

Input = File | Sequence[File | Telemetry] | Telemetry | Diagnosis
THROUGHPUT_TAKES = (
    "--throughput takes the work that each run did in a second, as two numbers above 0, such as 1200,1350."
)


@checks_types
def compare(
    before: Input,
    after: Input,
    *,
    throughput: tuple[float, float] | None = None,
    device: File | None = None,
    price_per_gpu_hour: float | None = None,
    price_per_kwh: float | None = None,
    **reading: Any,
) -> Comparison:
    """Say how much faster or slower a run became, and whether idle time, the clock or the code did it.

    Each run is what `diagnose` takes, in any format, or what it returns. Speed comes from `throughput` (the work that
    each run did in a second, in any one unit), from repeated marks, from traces' steps or from two whole jobs' lengths.
    `device` names the GPU where a log does not, and other keywords go to `read`. To read the two in different ways,
    diagnose each first.
    """
    if throughput is not None and not (len(throughput) == 2 and all(1e-12 < rate < 1e24 for rate in throughput)):
        raise GpuwhyError(THROUGHPUT_TAKES)
    if before == "-" == after:
        raise GpuwhyError("Standard input can be only one of the two runs. Save the other to a file.")
    prices = Prices(price_per_gpu_hour, price_per_kwh)

    def diagnosed(run: Input) -> Diagnosis:
        if isinstance(run, Diagnosis):
            return priced(run, prices)
        return priced(diagnose(run, device=device, **({} if isinstance(run, Telemetry) else reading)), prices)

    return with_applied_fixes(compare_diagnoses(diagnosed(before), diagnosed(after), throughput))
