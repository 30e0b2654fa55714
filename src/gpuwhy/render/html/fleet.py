"""A fleet's diagnosis as a page."""

from functools import partial

from gpuwhy.fleet.accounting.uses import WASTE
from gpuwhy.fleet.report.words import unit_of
from gpuwhy.fleet.result import FleetDiagnosis, Period
from gpuwhy.render.html.page import Page
from gpuwhy.render.wording import fleet

MOST_ROWS = 200  # of a table; JSON and CSV have all
_TONES = {"power_wall": "wall", "model_loaded": "accent"}


def render(result: FleetDiagnosis) -> Page:
    changes = (*result.trend.groups[:MOST_ROWS], result.trend.total) if result.trend else ()
    context = {
        "fleet": result,
        "words": fleet,
        "priced": partial(fleet.priced, currency=result.currency),
        "changes": [[change.name, *fleet.change_cells(result, change)] for change in changes],
        "unit": unit_of(result).name,
        "time": fleet.time_amounts(result),
        "tones": {use: _TONES.get(use, use) for use in fleet.USES},
        "waste": WASTE,
        "periods": _with_gaps(result.timeline),
        "tallest": max((sum(period.gpu_hours.values()) for period in result.timeline), default=0),
        "most_rows": MOST_ROWS,
    }
    return Page("fleet.html", "Fleet", result.verdict, result.source, context, result.simulated)


def _with_gaps(periods: tuple[Period, ...]) -> list[Period | None]:
    """An empty column for each period without samples, so that the axis is even."""
    if not periods:
        return []
    start_s, step_s = periods[0].start_unix_s, periods[0].end_unix_s - periods[0].start_unix_s
    by_place = {round((period.start_unix_s - start_s) / step_s): period for period in periods}
    return [by_place.get(place) for place in range(max(by_place) + 1)]
