"""Which of a node's GPUs each job held. sacct gives only how many, so the rest must follow from what was in use.

Time is cut into segments at every start and end. A set of GPUs is the bits of an integer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

_MOST_UNEXPLAINED = 0.05  # of the segments; with more, something that the records lack uses the node


@dataclass
class Segment:
    in_use: int = 0  # GPUs that worked or held memory, and had no job's label
    labelled: int = 0
    is_watched: bool = False  # it has samples well clear of its edges
    claims: list["Claim"] = field(default_factory=list)

    def known(self) -> int:
        gpus = self.labelled
        for claim in self.claims:
            gpus |= claim.gpus
        return gpus


@dataclass(eq=False)
class Claim:
    """One job on this node."""

    segments: range
    count: int  # of GPUs, or a guess at it; 0 if Slurm does not count them
    is_exact: bool
    present: int  # the GPUs that the logs have in its time
    gpus: int = 0  # those known to be its own
    is_settled: bool = False
    possible: int = -1  # those that are not ruled out


def settle(claims: Sequence[Claim], segments: Sequence[Segment]) -> None:
    """Sets each claim's GPUs. A job is settled with all of them or not at all, since a part could mislead."""
    for claim in claims:
        for at in claim.segments:
            segments[at].claims.append(claim)
    _narrow_to_used(claims, segments)
    waiting = [claim for claim in claims if claim.is_exact and not _is_overbooked(claim, segments)]
    pending, still_open = dict.fromkeys(reversed(waiting)), set(waiting)
    while pending:
        claim, _ = pending.popitem()
        if _learn(claim, segments):
            neighbours = (other for at in claim.segments for other in segments[at].claims)
            pending |= dict.fromkeys(other for other in neighbours if other in still_open and not other.is_settled)
    for claim in waiting:
        if not claim.is_settled:
            _take_unused(claim, segments)
    for claim in claims:
        if not claim.count and all(len(segments[at].claims) == 1 for at in claim.segments):
            claim.gpus, claim.is_settled = reduce(or_, (segments[at].in_use for at in claim.segments)), True


def is_all_known(segments: Sequence[Segment], at: int, count: int) -> bool:
    """Whether the jobs that are not settled had exactly this many GPUs, and nothing else can have used them."""
    unsettled = [claim for claim in segments[at].claims if not claim.is_settled]
    return sum(claim.count for claim in unsettled) == count and all(
        claim.is_exact and not _strays(claim, segments) & segments[at].in_use for claim in unsettled
    )


def members(gpus: int) -> Iterator[int]:
    return (at for at in range(gpus.bit_length()) if gpus >> at & 1)


def _narrow_to_used(claims: Sequence[Claim], segments: Sequence[Segment]) -> None:
    """Where just as many GPUs are in use as the jobs hold, the jobs have those and no others."""
    watched = [one for one in segments if one.is_watched]
    surplus = [one.in_use.bit_count() - sum(claim.count for claim in one.claims) for one in watched]
    if sum(count > 0 for count in surplus) > _MOST_UNEXPLAINED * len(watched):
        return
    for segment, count in zip(watched, surplus, strict=True):
        if count == 0 and all(claim.is_exact for claim in segment.claims):
            for claim in segment.claims:
                claim.possible &= segment.in_use
    for claim in claims:
        if claim.possible >= 0 and claim.possible.bit_count() < claim.count:  # the readings contradict each other
            claim.possible = -1


def _is_overbooked(claim: Claim, segments: Sequence[Segment]) -> bool:
    """Jobs hold more GPUs than the logs have: some are not logged, or a job was suspended."""
    return any(
        one.is_watched
        and len(one.claims) > 1
        and sum(other.count for other in one.claims) > (claim.present & ~one.labelled).bit_count()
        for one in map(segments.__getitem__, claim.segments)
    )


def _learn(claim: Claim, segments: Sequence[Segment]) -> bool:
    """A GPU in use is this job's if no other job could have it. So are the only ones that the others leave."""
    candidates, own = _candidates(claim, segments), claim.gpus
    if (candidates | own).bit_count() <= claim.count:
        claim.gpus, claim.is_settled = candidates | own, bool(candidates | own)
        return claim.is_settled
    for segment in map(segments.__getitem__, claim.segments):
        left = segment.in_use & ~segment.labelled
        for other in segment.claims:
            if other is not claim:
                left &= ~(other.gpus if other.is_settled else other.possible)
        own |= left
    new = own & ~claim.gpus
    is_narrowed, claim.possible = claim.possible != candidates | claim.gpus, candidates | claim.gpus
    if not new or new & ~candidates or own.bit_count() > claim.count or new & _strays(claim, segments):
        return is_narrowed
    claim.gpus, claim.is_settled = own, own.bit_count() == claim.count
    return True


def _candidates(claim: Claim, segments: Sequence[Segment]) -> int:
    taken = 0
    for at in claim.segments:
        if segments[at].is_watched:
            taken |= segments[at].known()
    return claim.present & claim.possible & ~taken


def _strays(claim: Claim, segments: Sequence[Segment]) -> int:
    """GPUs in use just before or after the job with no job to explain it. The records lack whoever uses them."""
    strays = 0
    for segment in (segments[claim.segments.start - 1], segments[claim.segments.stop]):
        if segment.in_use.bit_count() > sum(other.count for other in segment.claims):
            strays |= segment.in_use & ~segment.known()
    return strays


def _take_unused(claim: Claim, segments: Sequence[Segment]) -> None:
    """If none of the GPUs that the job could have was ever used in its time, it does not matter which it had."""
    during = [segments[at] for at in claim.segments if segments[at].is_watched]
    if not during or any(segment.in_use & ~segment.known() for segment in during):
        return
    spare, lacking = list(members(_candidates(claim, segments))), claim.count - claim.gpus.bit_count()
    if len(spare) >= lacking:
        claim.gpus |= sum(1 << at for at in spare[:lacking])
        claim.is_settled = True
