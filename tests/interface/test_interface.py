"""What users' programs depend on stays, is documented, and matches its schema."""

import ast
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from dataclasses import replace

import jsonschema
import pytest

import gpuwhy
from scripts import make_schema, pin_interface

SCHEMA = json.loads(make_schema.PATH.read_text())
RELEASED = set(pin_interface.PATH.read_text().splitlines())
LAYER, STARVED, HOT = (gpuwhy.example(name) for name in ("transformer-layer", "starved-training", "hot-straggler"))


def test_nothing_that_was_released_is_gone():
    assert sorted(RELEASED - pin_interface.interface()) == []


def test_additions_are_pinned():
    assert sorted(pin_interface.interface() - RELEASED) == [], "run scripts/pin_interface.py"


def test_the_schema_is_current():
    assert make_schema.build() == SCHEMA, "run scripts/make_schema.py"


@pytest.mark.parametrize("name", gpuwhy.__all__)
def test_each_public_name_is_documented(name):
    (definition,) = ast.parse(inspect.getsource(getattr(gpuwhy, name))).body
    assert ast.get_docstring(definition)  # from the source, since a dataclass without one makes up a __doc__
    assert re.search(rf"`{name}\b", (pin_interface.ROOT / "docs" / "python-api.md").read_text())


def test_ipython_shows_the_text_of_a_result():
    assert gpuwhy.diagnose(STARVED)._repr_mimebundle_()["text/plain"].startswith("Starved of work")


def test_a_prediction_is_not_sent_to_a_logger():
    telemetry = gpuwhy.predict(LAYER, device="T4").to_telemetry()
    assert "nvidia-smi --query" not in str(gpuwhy.diagnose(telemetry))
    assert "nvidia-smi --query" in str(gpuwhy.diagnose(replace(telemetry, simulated=False, format="nvidia-smi CSV")))


def test_importing_the_package_loads_nothing():
    code = "import sys, gpuwhy; print(*(name for name in sys.modules if name.startswith(('gpuwhy.', 'numpy'))))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


@pytest.mark.parametrize(
    "arguments",
    [
        ("diagnose", gpuwhy.example("t4-matmul"), "--device", "T4", "--tflops", 3),
        ("diagnose", HOT, "--price-per-kwh", 0.2),
        ("compare", STARVED, HOT),
        ("fleet", gpuwhy.example("cluster"), "--workers", 1),
        ("predict", LAYER, "--device", "T4", "--sweep", "--timeline"),
        ("reorder", LAYER, LAYER, "--device", "T4"),
        ("calibrate", "--simulate", "immediate"),
        ("devices",),
    ],
    ids=lambda arguments: arguments[0],
)
def test_output_matches_the_schema(cli, tmp_path, arguments):
    output = cli.json(*arguments, cwd=tmp_path)
    jsonschema.validate(output, {"$defs": SCHEMA["$defs"], "$ref": f"#/$defs/{arguments[0]}"})
    assert output.keys() == SCHEMA["$defs"][arguments[0]]["properties"].keys()


def test_no_module_takes_a_public_name():
    """Importing it would hide the function."""
    assert {module.name for module in pkgutil.iter_modules(gpuwhy.__path__)} & set(gpuwhy.__all__) == set()
