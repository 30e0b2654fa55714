"""Writes docs/output.schema.json, the JSON Schema of every command's output, from the result types."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import gpuwhy
from gpuwhy.analysis.job_story import JobStory
from gpuwhy.analysis.traces.activity import KernelActivity
from gpuwhy.model.devices import Catalogue
from gpuwhy.model.result import SCHEMA_VERSION, Result
from gpuwhy.optimize.search.result import Search
from gpuwhy.simulator.gpu_choice import GpuChoice

PATH = Path(__file__).resolve().parents[1] / "docs" / "output.schema.json"
RESULTS = {
    "diagnose": gpuwhy.Diagnosis,
    "compare": gpuwhy.Comparison,
    "fleet": gpuwhy.FleetDiagnosis,
    "predict": gpuwhy.Prediction,
    "predict-several": GpuChoice,
    "reorder": gpuwhy.Plan,
    "search": Search,
    "calibrate": gpuwhy.Calibration,
    "calibrate-trace": gpuwhy.KernelClocks,
    "devices": Catalogue,
}
_SCALARS = {str: "string", bool: "boolean", int: "integer", float: "number", NoneType: "null"}
_IMPORTED_FOR_TYPING_ONLY = {"KernelActivity": KernelActivity, "JobStory": JobStory}


def build() -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    for command, result in RESULTS.items():
        definitions[command] = _object(result, definitions)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "What gpuwhy prints with --json",
        "description": "Each command's output is under its name in $defs. Later releases may add keys and codes.",
        "anyOf": [{"$ref": f"#/$defs/{command}"} for command in RESULTS],
        "$defs": dict(sorted(definitions.items())),
    }


def _object(kind: type, definitions: dict[str, Any]) -> dict[str, Any]:
    properties: dict[str, Any] = {"schema": {"const": SCHEMA_VERSION}} if issubclass(kind, Result) else {}
    names = {**vars(sys.modules[kind.__module__]), **_IMPORTED_FOR_TYPING_ONLY}
    for field in fields(kind):
        if field.metadata.get("json", True):
            annotation = eval(field.type, names) if isinstance(field.type, str) else field.type
            properties[field.name] = _schema_of(annotation, definitions)
    return {"type": "object", "properties": properties, "required": list(properties)}


def _schema_of(annotation: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return {}
    if annotation in _SCALARS:
        return {"type": _SCALARS[annotation]}
    if is_dataclass(annotation):
        name = annotation.__module__.split(".")[1] + "." + annotation.__name__
        definitions[name] = _object(annotation, definitions)
        return {"$ref": f"#/$defs/{name}"}
    if origin is Literal:  # these lists may grow, so they are not an enum
        return {"type": "string", "examples": list(arguments)}
    if origin in (Union, UnionType):
        choices = [_schema_of(argument, definitions) for argument in arguments]
        is_plain = all(choice.keys() == {"type"} for choice in choices)
        return {"type": [choice["type"] for choice in choices]} if is_plain else {"anyOf": choices}
    if origin and issubclass(origin, Mapping):
        return {"type": "object", "additionalProperties": _schema_of(arguments[-1], definitions)}
    if origin and issubclass(origin, Sequence):
        return {"type": "array", "items": _schema_of(arguments[0], definitions)}
    raise TypeError(f"no JSON Schema for {annotation!r}")


if __name__ == "__main__":
    PATH.write_text(json.dumps(build(), indent=1) + "\n")
