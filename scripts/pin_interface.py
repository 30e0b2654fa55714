"""Adds today's public interface to tests/interface/released.txt, from which a test lets nothing disappear."""

import inspect
import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import typer

import gpuwhy
from gpuwhy.api.record import Run
from gpuwhy.cli.main import build_app
from gpuwhy.model.fields import FIELDS

ROOT = Path(__file__).resolve().parents[1]
PATH = ROOT / "tests" / "interface" / "released.txt"
_PUBLIC_METHODS = ("samples_of", "to_telemetry", "save", "run", "measure", "objective", "evaluate")


def interface() -> set[str]:
    """One line for each name, argument, option and JSON key that a user's program can depend on."""
    schema = json.loads((ROOT / "docs" / "output.schema.json").read_text())
    lines = {f"field {name}" for name in FIELDS}
    for name in gpuwhy.__all__:
        lines |= {f"python {name}", *_members(name, getattr(gpuwhy, name))}
    lines |= {f"python record().{name}" for name in dir(Run) if not name.startswith("_")}
    for name, command in typer.main.get_command(build_app([])).commands.items():
        options = (option for parameter in command.params for option in parameter.opts if option.startswith("-"))
        lines |= {f"command {name}", *(f"command {name} {option}" for option in options)}
    for output in schema["anyOf"]:
        lines |= set(_keys(f"json {output['$ref'].rpartition('/')[2]}", output, schema["$defs"]))
    return lines


def _members(name: str, value: Any) -> Iterator[str]:
    if inspect.isfunction(value):
        yield from _arguments(name, value)
        return
    if value in (gpuwhy.Telemetry, gpuwhy.Kernels) and is_dataclass(value):
        yield from (f"python {name}.{field.name}" for field in fields(value))
    if value is gpuwhy.GpuObjectives:
        yield from _arguments(name, value)
    for attribute, member in vars(value).items():
        if inspect.isfunction(member) and attribute in _PUBLIC_METHODS:
            yield f"python {name}.{attribute}"
            yield from _arguments(f"{name}.{attribute}", member)


def _arguments(name: str, function: Any) -> Iterator[str]:
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD) else f"at {position}"
        if parameter.name != "self":
            yield f"python {name}({parameter.replace(annotation=parameter.empty)}) {place}"


def _keys(path: str, schema: dict[str, Any], definitions: dict[str, Any]) -> Iterator[str]:
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from _keys(f"{path}.{key}", inner, definitions)
    for inner in (*schema.get("anyOf", ()), *filter(None, map(schema.get, ("items", "additionalProperties")))):
        yield from _keys(path, inner, definitions)


if __name__ == "__main__":
    released = set(PATH.read_text().splitlines()) if PATH.exists() else set()
    PATH.write_text("\n".join(sorted(released | interface())) + "\n")
