"""Runs an Optuna study so that stopping and resuming it changes nothing, and reads its trials back."""

import json
import random
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Named, plain_data
from gpuwhy.optimize.search.candidate_costs import Figures
from gpuwhy.optimize.search.result import EVALUATED, FAILED, OUTCOME, REASON, Candidate

_SETTINGS = "gpuwhy"  # the study's user attribute
_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)


@contextmanager
def opened_study(
    storage: str | None, name: str, directions: Sequence[Any], settings: Mapping[str, Any]
) -> Iterator[optuna.Study]:
    """A new study, or the stored one if it was run with the same `settings`. `storage` is a SQLite file or a URL."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = _study(storage, name, directions)
        stored = study.user_attrs.get(_SETTINGS, {} if study.get_trials(deepcopy=False) else settings)
        if changed := [key for key, value in settings.items() if stored.get(key) != value]:
            raise GpuwhyError(
                f"The stored study {name!r} was run with other settings ({', '.join(changed)}), so its trials cannot "
                "be compared with new ones. Give the same options again, or another name with --study."
            )
        study.set_user_attr(_SETTINGS, settings)
        yield study
    finally:
        optuna.logging.set_verbosity(verbosity)


def _study(storage: str | None, name: str, directions: Sequence[Any]) -> optuna.Study:
    is_url = storage is not None and "://" in storage
    url = storage if storage is None or is_url else f"sqlite:///{Path(storage).resolve()}"
    try:
        return optuna.create_study(storage=url, study_name=name, directions=directions, load_if_exists=True)
    except (SQLAlchemyError, ImportError, RuntimeError, ValueError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        where = "The storage's URL" if is_url else storage  # a URL may hold a password
        raise GpuwhyError(f"{where}: cannot keep a study there ({cause}). Give a new file, as in study.db.") from None


def run_trials(
    study: optuna.Study, objective: Callable[[optuna.Trial], Sequence[float]], trials: int, seed: int
) -> bool:
    """Until `trials` have finished in all. False if Ctrl-C came first."""
    done, failed = _tally(study)
    trials += done if done == failed else 0  # a space that only failed has been mended since, so it starts afresh
    try:
        while done < trials:
            report_progress(f"Trial {done + 1} of {trials}" + (f" ({failed} failed)" if failed else ""), done, trials)
            with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
                # Each draw depends on the finished trials alone, so a resumed search goes on as it would have.
                study.sampler = optuna.samplers.TPESampler(seed=_mixed(seed, done), constant_liar=False)
            with _seeded(_mixed(seed, done)):
                study.optimize(objective, n_trials=1)
            done, failed = _tally(study)
    except KeyboardInterrupt:
        return False
    return True


def _tally(study: optuna.Study) -> tuple[int, int]:
    finished = study.get_trials(deepcopy=False, states=_FINISHED)
    return len(finished), sum(trial.user_attrs[OUTCOME] == FAILED for trial in finished)


def _mixed(seed: int, other: Any) -> int:
    return zlib.crc32(json.dumps([seed, other]).encode())


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators that a user's functions draw from, and puts the caller's back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_available() else []):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def candidates_of(study: optuna.Study) -> tuple[Candidate, ...]:
    return tuple(_candidate(trial) for trial in study.get_trials(deepcopy=False, states=_FINISHED))


def _candidate(trial: FrozenTrial) -> Candidate:
    recorded = trial.user_attrs
    return Candidate(
        trial=trial.number,
        params=Named({name: _as_json(value) for name, value in trial.params.items()}),
        outcome=recorded[OUTCOME],
        reason=recorded.get(REASON),
        quality=trial.values[0] if recorded[OUTCOME] == EVALUATED else None,
        **{figure.name: recorded.get(figure.name) for figure in fields(Figures)},
    )


def _as_json(value: Any) -> Any:
    """Optuna lets a choice be any object, such as a class."""
    return json.loads(json.dumps(plain_data(value), default=lambda other: getattr(other, "__name__", str(other))))
