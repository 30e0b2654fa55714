"""What a chart shows, as data. `{{ ui.chart(spec) }}` puts one in a page, and assets/ draws it.

Charts on a time axis zoom together. A tone is a class `tone-NAME` of assets/theme.css: a colour with a texture.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from gpuwhy.analysis.arrays import Floats
from gpuwhy.render.chart_data.downsampling import Outline

# Solid, dotted and dashed. A level is a limit that never moves, whose label gives its value.
Role = Literal["main", "second", "limit", "level"]


@dataclass(frozen=True)
class Line:
    """Steps: each value holds from the time before its own. NaN leaves a gap."""

    label: str
    role: Role
    time_s: Floats
    values: Floats
    lows: Floats | None = None  # with `highs`, the range of the readings behind each value
    highs: Floats | None = None

    @classmethod
    def of(cls, label: str, role: Role, outline: Outline) -> "Line":
        """With no more digits than a chart can show."""
        digits = 6 - math.floor(math.log10(max(float(outline.time_s[-1]), 1e-9)))
        extremes = [] if role == "limit" or not outline.is_reduced else [outline.lows, outline.highs]
        return cls(label, role, outline.time_s.round(digits), *(v.round(1) for v in (outline.means, *extremes)))

    @classmethod
    def level(cls, label: str, value: float, start_s: float, end_s: float) -> "Line":
        return cls(label, "level", np.array([start_s, end_s]).round(9), np.full(2, round(value, 1)))


@dataclass(frozen=True)
class Track:
    title: str
    unit: str
    lines: Sequence[Line]
    top: float | None = None  # the axis reaches at least this far
    from_zero: bool = True


@dataclass(frozen=True)
class Band:
    start_s: float
    end_s: float
    tone: str
    label: str


@dataclass(frozen=True)
class Ribbon:
    """A row of labelled stretches above the tracks."""

    title: str
    bands: Sequence[Band]
    shades: str | None = None  # "*" tints every track, and a track's title marks that one


@dataclass(frozen=True)
class View:
    name: str
    ribbons: Sequence[Ribbon]
    tracks: Sequence[Track]


@dataclass(frozen=True)
class Timeline:
    """Tracks on one time axis. With several views, the reader picks one."""

    chart: ClassVar[str] = "timeline"

    start_s: float
    end_s: float
    views: Sequence[View]
    start_unix_s: float | None = None  # labels the axis with UTC dates in place of elapsed time


@dataclass(frozen=True)
class Layer:
    title: str
    unit: str
    values: Floats  # a row for each of the map's, in equal stretches of time
    low: float
    high: float


@dataclass(frozen=True)
class HeatMap:
    """A click on a row picks the timeline's view at the same position."""

    chart: ClassVar[str] = "heatmap"

    start_s: float
    end_s: float
    rows: Sequence[str]
    layers: Sequence[Layer]
    shown_first: int = 0
    start_unix_s: float | None = None


@dataclass(frozen=True)
class Region:
    label: str
    tone: str
    x: tuple[float, float]
    y: tuple[float, float]


@dataclass(frozen=True)
class Plane:
    """Two percentages against each other, with a dot's area for its share of the time."""

    chart: ClassVar[str] = "plane"

    x_title: str
    y_title: str
    regions: Sequence[Region]
    x: Floats
    y: Floats
    shares: Floats
