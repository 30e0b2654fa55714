"""Whose a job was, what each of its GPUs did, and when and where it went wrong."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import filled
from gpuwhy.analysis.diagnosis import Diagnosis, GpuDiagnosis, Phase
from gpuwhy.analysis.job_story import JobEvent, JobGpu, JobStory
from gpuwhy.fleet.job.find import FoundJob
from gpuwhy.fleet.report.words import moment
from gpuwhy.model.words import duration, gpus_called, listed
from gpuwhy.readers.slurm.node_lists import nodes_in

MOST_EVENTS = 8
_MOST_REPEATS = 3  # of one trouble on one GPU; more are told as one
_TOGETHER_SAMPLES = 5  # GPUs that change within this many samples of each other do so together
_WHAT = {
    "idle": "ran nothing",
    "waiting": "spun without doing work, as in a hang",
    "starved": "waited for work between kernels",
    "power": "ran under a lowered power limit",
    "thermal": "slowed down from heat",
    "hw_slowdown": "had a hardware slowdown",
    "clock_setting": "ran at a lowered clock setting",
}


@dataclass(frozen=True)
class _Spell:
    kind: str
    start_s: float
    end_s: float
    gpus: tuple[GpuDiagnosis, ...]
    count: int = 1
    between_s: float = 0.0  # the time between its repeats

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s - self.between_s


def story_of(found: FoundJob, diagnosis: Diagnosis) -> JobStory | None:
    if not found.labels:
        return None
    zero_s = diagnosis.telemetry.start_unix_s
    first_s = min(gpu.phases[0].start_s for gpu in diagnosis.gpus)
    last_s = max(gpu.phases[-1].end_s for gpu in diagnosis.gpus)
    spells = sorted(_spells(diagnosis), key=lambda one: -one.length_s * len(one.gpus))[:MOST_EVENTS]
    story = JobStory(
        id=found.labels["job"],
        namespace=found.labels.get("namespace"),
        user=found.labels.get("user"),
        nodes=tuple(dict.fromkeys(gpu.host for gpu in diagnosis.gpus if gpu.host)),
        start_unix_s=zero_s and zero_s + first_s,
        end_unix_s=zero_s and zero_s + last_s,
        summary="",
        gpus=tuple(map(_gpu, diagnosis.gpus)),
        events=tuple(_event(spell, zero_s) for spell in sorted(spells, key=lambda one: one.start_s)),
    )
    story = story if found.attempts is None else _with_record(story, found.attempts)
    return replace(story, summary=_summary(story))


def _with_record(story: JobStory, attempts: pl.DataFrame) -> JobStory:
    last = attempts.row(-1, named=True)
    return replace(
        story,
        name=last["job_name"],
        **{name: last[name] for name in ("user", "account", "partition", "state")},
        nodes=tuple(dict.fromkeys(node for text in attempts["nodes"] for node in nodes_in(text))),
        start_unix_s=attempts["start_s"][0],
        end_unix_s=last["end_s"],
        time_limit_s=last["limit_s"],
        attempts=len(attempts) // attempts["job"].n_unique(),
    )


def _summary(story: JobStory) -> str:
    called = f"Pod {story.namespace}/{story.id}" if story.namespace else f"Job {story.id}"
    places = [f"{kind} {name}" for kind in ("account", "partition") if (name := getattr(story, kind))]
    words = [called, story.name and f'"{story.name}"', story.user and f"of {story.user}"]
    words += [places and f"({', '.join(places)})", "ran" if story.end_unix_s or not story.state else "has run"]  # type: ignore[list-item]
    words += [f"on {listed(story.nodes, 4)}" if story.nodes else None]
    if story.start_unix_s:
        end = story.end_unix_s
        words.append(
            f"from {moment(story.start_unix_s)} UTC" + (f" for {duration(end - story.start_unix_s)}" if end else "")
        )
    facts = [
        story.state and f"State {story.state}",
        story.time_limit_s and f"Time limit {duration(story.time_limit_s)}",
        (story.attempts or 0) > 1 and f"Started {story.attempts} times",
    ]
    return ". ".join([" ".join(filter(None, words)), *(str(fact) for fact in facts if fact)]) + "."


def _gpu(gpu: GpuDiagnosis) -> JobGpu:
    series, activity_pct = gpu.series, gpu.scores.mean_pct if gpu.scores else None
    size_mib = filled(series["mem_total_mib"], series["mem_used_mib"] + series["mem_free_mib"])
    known_mib = size_mib[size_mib > 0]
    peak_mib = series.highest("mem_used_mib")
    return JobGpu(
        gpu.label, gpu.host, gpu.id, activity_pct, peak_mib, float(known_mib.max()) if len(known_mib) else None
    )


def _spells(diagnosis: Diagnosis) -> list[_Spell]:
    spells: dict[str, list[_Spell]] = defaultdict(list)
    for gpu in diagnosis.gpus:
        for own in _spells_of(gpu):
            alike, near_s = spells[own.kind], _TOGETHER_SAMPLES * gpu.interval_s
            apart_s = [
                max(
                    abs(one.start_s - own.start_s),
                    abs(one.end_s - own.end_s),
                    abs(one.length_s - own.length_s) / own.count,
                )
                for one in alike
            ]
            if apart_s and min(apart_s) <= near_s:
                at = apart_s.index(min(apart_s))
                alike[at] = replace(alike[at], gpus=(*alike[at].gpus, gpu))
            else:
                alike.append(own)
    return [spell for alike in spells.values() for spell in alike]


def _spells_of(gpu: GpuDiagnosis) -> Iterator[_Spell]:
    spells: dict[str, list[_Spell]] = defaultdict(list)
    for kind, run in groupby(gpu.phases, _trouble):
        if kind:
            phases = list(run)
            spells[kind].append(_Spell(kind, phases[0].start_s, phases[-1].end_s, (gpu,)))
    least_s = min(th.LOSS_WORTH_TELLING * gpu.duration_s, th.LONG_LOSS_S)
    for spell in (spell for alike in spells.values() for spell in _with_repeats_joined(alike)):
        if spell.length_s >= (min(least_s, th.HANG_MIN_S) if spell.kind == "waiting" else least_s):
            yield spell


def _with_repeats_joined(alike: list[_Spell]) -> list[_Spell]:
    """A trouble that comes and goes is one spell, unless one time is most of it, as a hang at the end is."""
    lengths_s, first, end_s = [one.length_s for one in alike], alike[0], alike[-1].end_s
    if len(alike) <= _MOST_REPEATS or max(lengths_s) >= th.MOSTLY * sum(lengths_s):
        return alike
    return [replace(first, end_s=end_s, count=len(alike), between_s=end_s - first.start_s - sum(lengths_s))]


def _trouble(phase: Phase) -> str | None:
    if phase.bottleneck in _WHAT:
        return phase.bottleneck
    return next((kind for kind, one in phase.limiters.items() if one.share >= th.MOSTLY and not one.power_wall), None)


def _event(spell: _Spell, zero_s: float | None) -> JobEvent:
    by_host: dict[str | None, list[str]] = defaultdict(list)
    for gpu in spell.gpus:
        by_host[gpu.host].append(gpu.id or gpu.label)
    where = listed([gpus_called(ids) + (f" of {host}" if host else "") for host, ids in by_host.items()], 4)
    first, length = spell.gpus[0], duration(spell.length_s)
    start = f"{moment(zero_s + spell.start_s)} UTC" if zero_s else f"{duration(spell.start_s)} in"
    is_to_end, is_from_start = spell.end_s >= first.phases[-1].end_s, spell.start_s <= first.phases[0].start_s
    when = f"From {start} to the last sample ({length})" if is_to_end else f"From {start} for {length}"
    if spell.count > 1:
        when = f"On and off from {start} ({spell.count} times, {length} in all)"
    elif is_to_end and is_from_start:
        when = f"Throughout ({length})"
    return JobEvent(
        kind=spell.kind,
        start_unix_s=zero_s and zero_s + spell.start_s,
        end_unix_s=zero_s and zero_s + spell.end_s,
        gpus=tuple(gpu.label for gpu in spell.gpus),
        hosts=tuple(filter(None, by_host)),
        summary=f"{when}, {where} {_WHAT[spell.kind]}.",
    )
