"""A fleet's totals by owner and cause, for node_exporter's textfile collector."""

from collections.abc import Iterable, Iterator

from gpuwhy.fleet.accounting.uses import WASTE
from gpuwhy.fleet.result import FleetDiagnosis

NO_OWNER = "(no owner)"
_HOUR_S = 3600
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})

Sample = tuple[dict[str, str], float | None]


def as_metrics(fleet: FleetDiagnosis) -> str:
    """Gauges, since each run sums a window of its own. A job is never a label: there would be no end of series."""
    owners = [({"owner": owner.name or NO_OWNER}, owner) for owner in fleet.owners if owner.allocated_gpu_hours]
    wasted = [({**who, "cause": use}, _seconds(one.hours_of(use))) for who, one in owners for use in WASTE]
    currency = {"currency": fleet.currency} if fleet.currency else {}
    gauges: dict[tuple[str, str], Iterable[Sample]] = {
        ("wasted_gpu_seconds", "GPU time wasted in the window."): wasted,
        ("allocated_gpu_seconds", "GPU time held in the window."): [
            (who, _seconds(one.allocated_gpu_hours)) for who, one in owners
        ],
        ("wasted_cost", "What the waste cost."): [(who | currency, one.wasted_cost) for who, one in owners],
        ("unallocated_gpu_seconds", "GPU time that nobody held."): [({}, _seconds(fleet.unallocated_gpu_hours))],
        ("first_sample_timestamp_seconds", "The start of the window."): [({}, fleet.start_unix_s)],
        ("last_sample_timestamp_seconds", "The end of the window."): [({}, fleet.end_unix_s)],
        ("unread_inputs", "Files or hosts that are missing from the figures."): [({}, len(fleet.failures))],
    }
    return "".join(line for (name, text), samples in gauges.items() for line in _lines(f"gpuwhy_{name}", text, samples))


def _seconds(hours: float | None) -> float | None:
    return hours and hours * _HOUR_S


def _lines(name: str, text: str, samples: Iterable[Sample]) -> Iterator[str]:
    known = [(labels, value) for labels, value in samples if value is not None]
    if known:
        yield f"# HELP {name} {text}\n# TYPE {name} gauge\n"
    for labels, value in known:
        terms = ",".join(f'{label}="{content.translate(_ESCAPES)}"' for label, content in labels.items())
        yield f"{name}{terms and '{' + terms + '}'} {round(value, 3)}\n"
