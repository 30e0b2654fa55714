"""The slowest GPU of a job."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.analysis.traces.activity import KernelActivity


def with_slowest(activities: Sequence[KernelActivity]) -> list[KernelActivity]:
    """A collective ends together on every rank, so the rank that arrives last spends the least time in it.

    That needs no common clock, but the same collectives on each rank. Otherwise the one that computes longest is it.
    """
    if len(activities) < 2:
        return list(activities)
    collectives = [activity.communication for activity in activities if activity.communication]
    if len(collectives) < len(activities) or len({found.count for found in collectives}) > 1:
        slowest = max(activities, key=lambda activity: activity.compute_ms)
        return [replace(activity, slowest=activity is slowest) for activity in activities]
    last = min(collectives, key=lambda found: found.total_ms)
    return [
        replace(activity, slowest=own is last, communication=replace(own, peer_wait_ms=own.total_ms - last.total_ms))
        for activity, own in zip(activities, collectives, strict=True)
    ]
