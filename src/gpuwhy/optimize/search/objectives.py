"""A GPU's predicted latency, energy, memory and clock stability, as objectives and constraints of an Optuna study."""

import inspect
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NoReturn

from gpuwhy.argument_types import checks_types
from gpuwhy.model.errors import GpuwhyError, import_extra
from gpuwhy.model.kernels import Kernels
from gpuwhy.optimize.search.candidate_costs import METRICS, figures_of
from gpuwhy.optimize.search.result import EVALUATED, FAILED, OUTCOME, OVER_BUDGET, REASON
from gpuwhy.profile_file import DeviceChoice, profile_for
from gpuwhy.readers.kernels.user_file import as_arguments, failure_in
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.profiles.profile import constants_of

if TYPE_CHECKING:
    import optuna

_SHORT_NAMES = {"latency": "latency_ms", "energy": "energy_j", "clock": "clock_variation", "memory": "peak_memory_mib"}
_FAILURE_VIOLATION = 1e6  # a sampler should shun what fails more than what is over budget


class GpuObjectives:
    """Predicted figures to `minimize`, and `budgets` that they must keep, for candidates on `device`.

    The figures are `latency_ms`, `energy_j`, `peak_memory_mib` and `clock_variation` (the clock's sigma over its
    mean). They are for one pass among many in a row, or with `sustained=False` for a single pass from rest.
    """

    @checks_types
    def __init__(
        self,
        *,
        device: DeviceChoice,
        minimize: Sequence[str] = ("latency_ms",),
        budgets: Mapping[str, float] | None = None,
        sustained: bool = True,
        power_limit_w: float | None = None,
        launch_us: float | None = None,
    ) -> None:
        self._optuna = import_extra("optuna", extra="nas", needed_for="Architecture search")
        if not hasattr(self._optuna.Trial, "set_constraint"):
            raise GpuwhyError("Architecture search needs Optuna 5 or newer. Run: pip install --upgrade optuna")
        self.minimize = tuple(dict.fromkeys(map(_metric, [minimize] if isinstance(minimize, str) else minimize)))
        self.budgets = {_metric(name): float(most) for name, most in (budgets or {}).items()}
        for name, most in self.budgets.items():
            if not 0 < most < math.inf:
                raise GpuwhyError(f"The budget of {name} is {most:g}. Give a number above 0.")
        self.sustained = sustained
        self._profile = profile_for(device)
        self._settings = Settings(power_limit_w=power_limit_w, launch_us=launch_us).checked(self._profile)

    def _study_settings(self) -> dict[str, Any]:
        """What a stored study must have been run with."""
        return {
            "sustained": self.sustained,
            "power_limit_w": self._settings.power_limit_w,
            "launch_us": self._settings.launch_us,
            "minimize": list(self.minimize),
            "budgets": self.budgets,
            "device": zlib.crc32(repr((self._profile.governor, constants_of(self._profile))).encode()),
        }

    @property
    def directions(self) -> list[str]:
        """For the study, after the direction of the quality."""
        return ["minimize"] * len(self.minimize)

    def evaluate(self, trial: "optuna.Trial", candidate: Any, *example_inputs: Any) -> tuple[float, ...]:
        """The figures to minimize, for a module and its inputs or for the result of `kernels_of`.

        All figures go into the trial's user attributes, and the budgets into its constraints. A candidate over a
        budget is pruned, so that what follows this call is skipped.
        """
        kernels = candidate if isinstance(candidate, Kernels) else _kernels_of(candidate, example_inputs)
        figures = asdict(figures_of(kernels, self._profile, self._settings, sustained=self.sustained))
        if kernels.memory is None and "peak_memory_mib" in (*self.minimize, *self.budgets):
            raise GpuwhyError("These kernels do not tell their memory. Give the module, or its `kernels_of`.")
        for name, value in figures.items():
            trial.set_user_attr(name, value)
        for name, most in self.budgets.items():
            trial.set_constraint(name, figures[name] / most - 1)
        over = [f"{name} {figures[name]:.4g} > {most:g}" for name, most in self.budgets.items() if figures[name] > most]
        if over:
            self._prune(trial, OVER_BUDGET, ", ".join(over))
        return tuple(figures[name] for name in self.minimize)

    def objective(
        self, build: Callable[["optuna.Trial"], Any], quality: Callable[..., float]
    ) -> Callable[["optuna.Trial"], tuple[float, ...]]:
        """A function for `study.optimize` that returns the quality and then the figures to minimize.

        `build(trial)` returns a module and its example inputs, or a module and its `kernels_of`. `quality(module)`
        also gets the trial if it has a parameter of that name. If either raises, the trial is pruned with the reason.
        Parameters that were evaluated before keep that quality, unless `quality` takes the trial.
        """
        wants_trial = "trial" in inspect.signature(quality).parameters

        def run(trial: "optuna.Trial") -> tuple[float, ...]:
            failing: Callable[..., Any] = build
            try:
                module, kernels = _module_and_kernels(build(trial))
                figures = self.evaluate(trial, kernels)
                failing = quality
                known = None if wants_trial else self._earlier_quality(trial)
                value = float(quality(module, **{"trial": trial} if wants_trial else {}) if known is None else known)
                if not math.isfinite(value):
                    raise GpuwhyError(f"The quality is {value}")
            except self._optuna.TrialPruned as pruned:
                if OUTCOME in trial.user_attrs:
                    raise
                self._fail(trial, f"pruned by the search space: {pruned}".rstrip(": "))
            except Exception as error:
                place = getattr(inspect.unwrap(failing), "__code__", None)
                self._fail(trial, failure_in(error, place and place.co_filename))
            trial.set_constraint(FAILED, 0.0)
            trial.set_user_attr(OUTCOME, EVALUATED)
            return value, *figures

        return run

    def _earlier_quality(self, trial: "optuna.Trial") -> float | None:
        """Samplers often repeat themselves in a discrete space."""
        complete = trial.study.get_trials(deepcopy=False, states=[self._optuna.trial.TrialState.COMPLETE])
        same = (t for t in complete if t.params == trial.params and t.user_attrs.get(OUTCOME) == EVALUATED)
        return next((float(earlier.values[0]) for earlier in same), None)

    def _fail(self, trial: "optuna.Trial", reason: str) -> NoReturn:
        """Samplers ignore Optuna's own failed state, and would come back to the same place."""
        trial.set_constraint(FAILED, _FAILURE_VIOLATION)
        self._prune(trial, FAILED, reason)

    def _prune(self, trial: "optuna.Trial", outcome: str, reason: str) -> NoReturn:
        trial.set_user_attr(OUTCOME, outcome)
        trial.set_user_attr(REASON, reason)
        raise self._optuna.TrialPruned(reason)


def _metric(name: str) -> str:
    if (metric := _SHORT_NAMES.get(name, name)) not in METRICS:
        raise GpuwhyError(f"Unknown figure {name!r}. Choose from {', '.join(METRICS)}.")
    return metric


def _module_and_kernels(built: Any) -> tuple[Any, Kernels]:
    if not (isinstance(built, tuple | list) and len(built) > 1):
        raise GpuwhyError(
            f"build returned a {type(built).__name__}. It must return the module and its example inputs, as in "
            "`return model, torch.empty(8, 3, 224, 224)`"
        )
    module, *inputs = built
    if isinstance(inputs[0], Kernels):
        return module, inputs[0]
    return module, _kernels_of(module, *as_arguments(inputs))


def _kernels_of(module: Any, inputs: Sequence[Any], keyword_inputs: Mapping[str, Any] | None = None) -> Kernels:
    import_extra("torch", extra="nas", needed_for="Reading a PyTorch module")
    from gpuwhy.readers.kernels.pytorch.from_module import kernels_of_module

    return kernels_of_module(module, inputs, keyword_inputs)
