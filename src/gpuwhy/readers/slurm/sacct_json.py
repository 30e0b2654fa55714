"""`sacct --json`. From Slurm 23.02 a number may come in an object, and from 23.11 a state is a list."""

import msgspec
import polars as pl
from msgspec import Struct, field

from gpuwhy.readers.slurm.records import COLUMNS, COMMAND, Records
from gpuwhy.readers.source import Source

_NO_VALUE = 0xFFFF_FFFE  # and one more is Slurm's infinity


class _Wrapped(Struct):
    set: bool = True
    infinite: bool = False
    number: int = 0


_Number = int | _Wrapped | None


class _Time(Struct):
    start: _Number = None
    end: _Number = None
    elapsed: _Number = None
    limit: _Number = None  # minutes


class _Family(Struct):
    job_id: _Number = None
    task_id: _Number = None
    job_offset: _Number = None


class _State(Struct):
    current: str | list[str] | None = None


class _Resource(Struct):
    type: str
    count: int | None = None
    name: str | None = None


class _Resources(Struct):
    allocated: list[_Resource] | None = None


class _Job(Struct):
    job_id: int
    time: _Time
    nodes: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    name: str | None = None
    state: _State = field(default_factory=_State)
    array: _Family = field(default_factory=_Family)
    het: _Family = field(default_factory=_Family)
    tres: _Resources = field(default_factory=_Resources)


class _Reply(Struct):
    jobs: list[_Job]


def read_json(source: Source) -> Records:
    text = source.text()
    try:
        reply = msgspec.json.decode(memoryview(text)[text.find(b"{") :], type=_Reply)  # after any warning
    except (msgspec.DecodeError, RecursionError) as error:
        raise source.refusal(
            f"it is not the whole of what `sacct --json` prints ({error}). Try:\n  {COMMAND}"
        ) from None
    return Records(pl.DataFrame([_row(job) for job in reply.jobs], COLUMNS))


def _row(job: _Job) -> dict[str, object]:
    state, limit_min = job.state.current, _value(job.time.limit)
    resources = (f"{one.type}/{one.name}={one.count}" for one in job.tres.allocated or () if one.type == "gres")
    return {
        "job": _id_of(job),
        "raw_id": str(job.job_id),
        **{name: getattr(job, name) for name in ("user", "account", "partition", "nodes")},
        "job_name": job.name,
        "state": next(iter(state), None) if isinstance(state, list) else state,
        "resources": ",".join(resources),
        "start_s": _value(job.time.start),
        "end_s": _value(job.time.end) or None,
        "elapsed_s": _value(job.time.elapsed),
        "limit_s": 60 * limit_min if limit_min else None,
    }


def _id_of(job: _Job) -> str:
    for parent, sign, place in ((job.array.job_id, "_", job.array.task_id), (job.het.job_id, "+", job.het.job_offset)):
        if _value(parent) and _value(place) is not None:
            return f"{_value(parent)}{sign}{_value(place)}"
    return str(job.job_id)


def _value(number: _Number) -> int | None:
    if isinstance(number, _Wrapped):
        number = number.number if number.set and not number.infinite else None
    return number if number is not None and 0 <= number < _NO_VALUE else None
