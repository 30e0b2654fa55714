"""What every result has in common: plain data for JSON, and a way to show itself."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from types import MappingProxyType
from typing import Any, ClassVar, TypeVar

SCHEMA_VERSION = 1

# Field metadata for what renderers and Python callers may use but JSON leaves out, such as long series.
NOT_IN_JSON = MappingProxyType({"json": False})

Value = TypeVar("Value")


class Named(dict[str, Value]):
    """A JSON object with open keys, which also read as attributes: `means.power_w`."""

    def __getattr__(self, key: str) -> Value:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"no {key!r} here; there are: {', '.join(self) or 'none'}") from None


@dataclass(frozen=True)
class Note:
    """Something to know about the data, as opposed to the GPU."""

    code: str
    message: str


class Result:
    """Base of the frozen dataclasses that commands print. `kind` names the module that renders it."""

    kind: ClassVar[str]
    schema: ClassVar[int] = SCHEMA_VERSION
    # Filled by the API layer, since the model may not import the renderers.
    presenters: ClassVar[dict[str, Callable[["Result"], str | None]]] = {}

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {"schema": self.schema, **plain_data(self)}

    def __str__(self) -> str:
        return self._present("text") or repr(self)

    def _repr_html_(self) -> str | None:
        return self._present("html")

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """For IPython's terminal, which would otherwise list every field."""
        return {"text/plain": str(self)}

    def _present(self, medium: str) -> str | None:
        presenter = self.presenters.get(medium)
        return presenter(self) if presenter else None


def plain_data(value: Any) -> Any:
    """Dataclasses, mappings and NumPy values as strict JSON data, with null for what is not finite."""
    if is_dataclass(value):
        return {f.name: plain_data(getattr(value, f.name)) for f in fields(value) if f.metadata.get("json", True)}
    if isinstance(value, Mapping):
        return {str(key): plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return plain_data(value.tolist()) if hasattr(value, "tolist") else value
