"""A wrong type in any public function gets a message that names the argument."""

import inspect
import pickle
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import gpuwhy
from gpuwhy import GpuwhyError

LOG, LAYER = gpuwhy.example("starved-training"), gpuwhy.example("transformer-layer")
TABLE = pl.DataFrame({"name": ["a"], "latency_ms": [1.0]})
FUNCTIONS = {name: value for name in gpuwhy.__all__ if inspect.isfunction(value := getattr(gpuwhy, name))}
FUNCTIONS["GpuObjectives"] = gpuwhy.GpuObjectives
# Any value has a meaning for these, or they are another library's objects, which have checks of their own.
OPEN = {"mark.name", "search.space", "diagnose_fleet.scheduler"}
OPEN |= {"kernels_of.module", "kernels_of.example_inputs", "kernels_of.autocast"}
ARGUMENTS = [
    f"{name}.{parameter.name}"
    for name, function in FUNCTIONS.items()
    for parameter in inspect.signature(function).parameters.values()
    if parameter.kind is not parameter.VAR_KEYWORD and f"{name}.{parameter.name}" not in OPEN
]


@pytest.fixture(scope="module")
def required():
    """A good value for each argument that has no default."""
    paths = dict.fromkeys(("before", "after", "source"), LOG) | {"kernels": LAYER, "tasks": LAYER, "output": "-"}
    others = {"name": "cluster", "values": [1.0], "space": "example", "device": "T4", "module": None}
    return paths | others | {"result": gpuwhy.diagnose(LOG), "url": "no address"}


@pytest.mark.parametrize("wrong", [object(), TABLE, [object()]], ids=["object", "table", "list"])
def test_every_argument_is_checked(required, wrong):
    assert len(ARGUMENTS) > 100
    unnamed = {}
    for argument in ARGUMENTS:
        name, _, key = argument.partition(".")
        parameters = inspect.signature(FUNCTIONS[name]).parameters
        given = {key: required[key] for key, p in parameters.items() if p.default is p.empty and key in required}
        is_variadic = parameters[key].kind is parameters[key].VAR_POSITIONAL
        try:
            FUNCTIONS[name](wrong) if is_variadic else FUNCTIONS[name](**given | {key: wrong})
            unnamed[argument] = "accepted"
        except Exception as error:
            if not (isinstance(error, GpuwhyError) and f"{key} must be" in str(error)):
                unnamed[argument] = repr(error)
    assert unnamed == {}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gpuwhy.predict(TABLE), "kernels must be .* a path, not .* DataFrame. Save the table as CSV"),
        (lambda: gpuwhy.predict(LAYER, power_limit_w="60"), "power_limit_w must be a number or None, not the str '60'"),
        (lambda: gpuwhy.predict(LAYER, loops=1.5), "loops must be a whole number, not the float 1.5"),
        (lambda: gpuwhy.predict(LAYER, timeline="no"), "timeline must be True or False"),
        (lambda: gpuwhy.predict(LAYER, sweep="60"), "sweep must be True or False or a list of numbers"),
        (lambda: gpuwhy.predict(LAYER, prices={"T4": "1"}), "prices must be .* numbers by name, but it holds the str"),
        (lambda: gpuwhy.diagnose(LOG, interval_s="1"), "interval_s must be a number"),
        (lambda: gpuwhy.convert(LOG, "-", gpu_count="2"), "gpu_count must be a whole number"),
        (lambda: gpuwhy.Plan.save(None, 3), "path must be a string or a path, not the int 3"),
    ],
)
def test_the_message_says_what_was_wanted_and_what_came(call, message):
    with pytest.raises(GpuwhyError, match=message):
        call()


def test_what_stands_for_the_right_type_is_taken():
    plain = gpuwhy.predict(LAYER, device="T4", loops=10, power_limit_w=65, sweep=[60, 55], timeline=True)
    others = {"power_limit_w": Decimal(65), "sweep": np.array([60, 55]), "timeline": np.True_}
    for loops in (1e1, np.int32(10)):
        assert gpuwhy.predict(LAYER, device="T4", loops=loops, **others).to_dict() == plain.to_dict()
    assert gpuwhy.read(LOG.parent.glob(LOG.name)).samples.equals(gpuwhy.read(LOG).samples)


def test_the_functions_still_go_to_other_processes():
    assert pickle.loads(pickle.dumps(gpuwhy.diagnose)) is gpuwhy.diagnose
