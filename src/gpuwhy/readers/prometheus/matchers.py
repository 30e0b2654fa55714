"""Label filters, and the PromQL selectors made of them."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gpuwhy.model.errors import GpuwhyError

Labels = Mapping[str, str | int] | Sequence[str] | str

_BARE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
# What exporters and Prometheus call each thing. Of those that a series has, the first is the one meant.
SPELLINGS = {
    "host": ("Hostname", "hostname", "host", "node", "instance"),
    "model": ("modelName", "model"),
    "uuid": ("UUID", "uuid"),
    "pod": ("exported_pod", "pod_name", "pod"),
    "namespace": ("exported_namespace", "pod_namespace", "namespace"),
    "container": ("exported_container", "container_name", "container"),
    "mig_profile": ("GPU_I_PROFILE",),
    "hpc_job": ("hpc_job", "slurm_job"),
}
_LABELS_OF_THEIR_OWN = ("instance", "node")  # they stand in for a missing host name, but are not another word for it
_PLAIN_NAMES = {
    **{name: plain for plain, names in SPELLINGS.items() for name in names if name not in _LABELS_OF_THEIR_OWN},
    "gpu_model": "model",
}


def plain_name(label: str) -> str:
    """ "host" for "Hostname", "pod" for "exported_pod"; any other label is itself."""
    return _PLAIN_NAMES.get(label, label)


@dataclass(frozen=True)
class Matcher:
    name: str
    operator: str  # =, !=, =~ or !~
    value: str

    def __post_init__(self) -> None:
        if not self.name or not self.name.isprintable():
            raise GpuwhyError(f"{self.name!r} is not a label's name. Give one as in --label pod=train-1.")
        if re.search("[\ud800-\udfff]", self.value):
            raise GpuwhyError(f"The value for the label {self.name} is not valid UTF-8.")
        if "~" in self.operator:
            try:
                re.compile(self.value)
            except re.error as error:
                raise GpuwhyError(f"--label {self}: that is not a regular expression ({error}).") from None

    def __str__(self) -> str:
        return f"{self.name}{self.operator}{self.value}"

    @property
    def needs_quotes(self) -> bool:
        """From Prometheus 3 a name may be any text, as OpenTelemetry's k8s.pod.name is."""
        return not re.fullmatch(_BARE_NAME, self.name)

    def accepts(self, value: str | None) -> bool:
        """As in Prometheus, a missing label is an empty one, and a pattern must match the whole value."""
        text = value or ""
        matches = bool(re.fullmatch(self.value, text)) if "~" in self.operator else text == self.value
        return matches != self.operator.startswith("!")


def matchers_of(labels: Labels | None) -> tuple[Matcher, ...]:
    """From a mapping, whose values are taken as they are, or from texts such as "pod=~train-.*"."""
    if isinstance(labels, Mapping):
        return tuple(Matcher(name, "=", str(value)) for name, value in labels.items())
    return tuple(map(_parsed, [labels] if isinstance(labels, str) else labels or ()))


def _parsed(text: str) -> Matcher:
    found = re.fullmatch(r"\s*([^=!]*?)\s*(=~|!~|!=|=)(.*)", text, re.DOTALL)
    if not found:
        raise GpuwhyError(f"--label must be NAME=VALUE, NAME!=VALUE, NAME=~PATTERN or NAME!~PATTERN, not {text!r}.")
    return Matcher(found[1].strip('"'), found[2], found[3])


def selector(matchers: Iterable[Matcher]) -> str:
    # Every escape of a JSON string means the same in PromQL, so no name or value can end its quotes.
    quoted = partial(json.dumps, ensure_ascii=False)
    terms = (
        f"{quoted(one.name) if one.needs_quotes else one.name}{one.operator}{quoted(one.value)}" for one in matchers
    )
    return "{" + ",".join(terms) + "}"


def spellings_among(name: str, on_server: Collection[str]) -> list[str]:
    return [one for one in SPELLINGS.get(plain_name(name), (name,)) if one in on_server]


def alternatives(matcher: Matcher, on_server: Collection[str]) -> list[tuple[Matcher, ...]]:
    """One filter as a set of matchers for each way that the server spells its label. No series fits two of them."""
    names = spellings_among(matcher.name, on_server) or [matcher.name]
    return [
        (
            *(Matcher(earlier, "=", "") for earlier in names[:at]),
            *([Matcher(name, "!=", "")] if name != names[-1] else []),
            replace(matcher, name=name),
        )
        for at, name in enumerate(names)
    ]
