"""A choice of GPUs in words and rows, the same in every report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuwhy.model.result import Note
from gpuwhy.model.words import duration_ms, energy, figure, listed, memory_size, money
from gpuwhy.render.wording.fixes import times
from gpuwhy.render.wording.memory import what_would_fit
from gpuwhy.render.wording.request import request_in_words
from gpuwhy.simulator.caveats import lacking_precisions
from gpuwhy.simulator.gpu_choice import GpuChoice
from gpuwhy.simulator.prediction import Prediction

_STEP_UNITS = ((1, "a step"), (1_000, "1,000 steps"), (1_000_000, "a million steps"))
_LEAST_READABLE_COST = 0.01
_NOTHING = "\u2013"


@dataclass(frozen=True)
class Span:
    """A figure and its likely range."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Row:
    label: str
    prediction: Prediction
    time_ms: Span | None  # of a step; None where the work does not run
    cost: Span | None
    lacks: str  # precisions that the work uses and the GPU has no units for

    @property
    def is_eligible(self) -> bool:
        return self.time_ms is not None and not _lacking(self.prediction, with_stored=False)

    @property
    def obstacle(self) -> str:
        peak_mib, usable_mib = self.prediction.peak_memory_mib, self.prediction.usable_memory_mib
        if self.time_ms is None and peak_mib and usable_mib:
            return f"does not fit: needs {memory_size(peak_mib)}, has {memory_size(usable_mib)}"
        return f"no {self.lacks} units" if self.lacks else ""


@dataclass(frozen=True)
class Column:
    header: str
    cells: list[str]
    is_spare: bool = False  # left out where room is short


@dataclass(frozen=True)
class Bar:
    """Lengths are shares of the longest range in the panel."""

    label: str
    span: Span | None
    text: str
    is_best: bool


@dataclass(frozen=True)
class Panel:
    title: str
    bars: list[Bar]


def cost_unit(predictions: Sequence[Prediction]) -> tuple[float, str]:
    """How many steps a cost is shown for, and what that is called."""
    if request := predictions[0].request:
        return 1e6 / (request.batch * request.generate), "a million tokens"
    least = min((p.cost_per_step for p in predictions if p.cost_per_step), default=1.0)
    return next((unit for unit in _STEP_UNITS if unit[0] * least >= _LEAST_READABLE_COST), _STEP_UNITS[-1])


def step_name(choice: GpuChoice) -> str:
    return "the request" if choice.predictions[0].request else "a step"


def cost_in_words(prediction: Prediction) -> str | None:
    if prediction.cost_per_step is None or prediction.price_per_hour is None:
        return None
    steps, unit = cost_unit([prediction])
    return f"{money(steps * prediction.cost_per_step)} for {unit}, at {money(prediction.price_per_hour)} an hour"


def rows_of(choice: GpuChoice) -> list[Row]:
    steps, _ = cost_unit(choice.predictions)
    return [
        Row(
            label,
            p,
            _with_range(p.step.latency_ms, p) if p.runs else None,
            None if p.cost_per_step is None else _with_range(steps * p.cost_per_step, p),
            _lacking(p, with_stored=True),
        )
        for label, p in zip(choice.labels, choice.predictions, strict=True)
    ]


def _lacking(prediction: Prediction, *, with_stored: bool) -> str:
    """Weights can be stored in a precision that the GPU cannot multiply in. TF32 is only ever a permission."""
    stored = {prediction.request.dtype or ""} if prediction.request and with_stored else set()
    names = (set(lacking_precisions(prediction)) | stored - set(prediction.profile.pipes)) - {"tf32"}
    return listed([name.upper() for name in sorted(names)])


def _with_range(value: float, prediction: Prediction) -> Span:
    if (bounds := prediction.error_range) is None:
        return Span(value, value, value)
    return Span(value, *(value * ms / prediction.latency_ms for ms in (bounds.low_ms, bounds.high_ms)))


def headline(choice: GpuChoice) -> str:
    rows = rows_of(choice)
    eligible = [row for row in rows if row.is_eligible]
    times = _ranked(eligible, lambda row: row.time_ms)
    if not times:
        lacking = ["the memory"] * any(row.time_ms is None for row in rows)
        lacking += ["the precision"] * any(row.time_ms and row.lacks for row in rows)
        return f"None of these GPUs suits this work: each lacks {' or '.join(lacking)}."
    costs = _ranked(eligible, lambda row: row.cost)
    time = f"{duration_ms(times[0][1].value)} for {step_name(choice)}"
    cost = f"{money(costs[0][1].value)} for {cost_unit(choice.predictions)[1]}" if costs else None
    if len(times) == 1:
        verb = "takes" if len(rows) == 1 else "alone suits this work, at"
        return f"{times[0][0]} {verb} {time}{f' and {cost}' if cost else ''}."
    text = f"{times[0][0]} is the quickest, at {time}{_doubt(times)}."
    if len(costs) > 1:
        among = "" if len(costs) == len(times) else " of those with a price"
        text += f" {costs[0][0]} is the cheapest{among}, at {cost}{_doubt(costs)}."
    return text


def _ranked(rows: Sequence[Row], figure_of: Callable[[Row], Span | None]) -> list[tuple[str, Span]]:
    return sorted(((row.label, span) for row in rows if (span := figure_of(row))), key=lambda pair: pair[1].value)


def _doubt(ranked: Sequence[tuple[str, Span]]) -> str:
    close = [label for label, span in ranked[1:] if span.low <= ranked[0][1].high]
    return f", though its range overlaps that of {listed(close)}" if close else ""


def columns(choice: GpuChoice) -> list[Column]:
    rows = rows_of(choice)

    def where_it_runs(cell: Callable[[Prediction], str]) -> list[str]:
        return [cell(row.prediction) if row.time_ms else _NOTHING for row in rows]

    is_memory_known = any(prediction.memory for prediction in choice.predictions)
    found = [
        Column("GPU", [row.label for row in rows]),
        Column("fits", [_fits(row.prediction) for row in rows if is_memory_known]),
        Column("lacks", [row.lacks for row in rows]),
    ]
    time = where_it_runs(lambda p: duration_ms(p.step.latency_ms))
    likely = Column("likely", [_range(row.time_ms, duration_ms) or _NOTHING for row in rows], is_spare=True)
    if choice.predictions[0].request:
        found += [
            Column(
                "max batch",
                [_NOTHING if (n := row.prediction.largest_batch) is None else f"{n:,}" for row in rows],
                True,
            ),
            Column("TTFT", where_it_runs(lambda p: duration_ms(p.first_token_ms or 0)), is_spare=True),
            Column("TPOT", where_it_runs(lambda p: duration_ms(p.token_ms) if p.token_ms else _NOTHING), True),
            Column("request", time),
            Column("tokens/s", where_it_runs(lambda p: figure(p.tokens_per_s or 0))),
            Column("J/token", where_it_runs(lambda p: figure(p.energy_per_token_j or 0)), is_spare=True),
        ]
        found.insert(-2, likely)
    else:
        found += [Column("a step", time), likely, Column("energy", where_it_runs(lambda p: energy(p.step.energy_j)))]
    found.append(Column("gain", [f"{times(p.gain.speedup)}x" for p in choice.predictions if p.gain]))
    if any(row.cost for row in rows):
        found.append(Column("cost", [money(row.cost.value) if row.cost else _NOTHING for row in rows]))
    return [column for column in found if any(column.cells)]


def legend(choice: GpuChoice) -> str:
    cost = f" The cost is for {cost_unit(choice.predictions)[1]}." * any(row.cost for row in rows_of(choice))
    if request := request_in_words(choice.predictions[-1]):
        terms = (
            "Max batch is the largest that would fit. TTFT is the time to the first token, and TPOT to each later one."
        )
        return f"The request is {request}. {terms}{cost}"
    memory = "" if choice.predictions[0].memory else " A table or a trace does not tell whether it fits in memory."
    step = "one pass of the input" if choice.predictions[0].steps_a_loop == 1 else "one of the trace's steps"
    return f"A step is {step}, in the midst of a long job.{cost}{memory}"


def _fits(prediction: Prediction) -> str:
    if prediction.waves and prediction.waves > 1:
        return f"{prediction.waves:,} waves"
    return {True: "yes", False: "no", None: "unknown"}[prediction.fits]


def _range(span: Span | None, words: Callable[[float], str]) -> str | None:
    if span is None or span.low == span.high:
        return None
    low, high = words(span.low), words(span.high)
    return f"{low.removesuffix(' ' + high.partition(' ')[2])} to {high}"


def panels(choice: GpuChoice) -> list[Panel]:
    rows = rows_of(choice)
    found = [Panel(f"Time for {step_name(choice)}", _bars(rows, lambda row: row.time_ms, duration_ms))]
    if any(row.cost for row in rows):
        found.append(Panel(f"Cost of {cost_unit(choice.predictions)[1]}", _bars(rows, lambda row: row.cost, money)))
    return found


def _bars(rows: Sequence[Row], figure_of: Callable[[Row], Span | None], words: Callable[[float], str]) -> list[Bar]:
    spans = [figure_of(row) for row in rows]
    longest = max((span.high for span in spans if span), default=0.0) or 1.0
    best = min((span.value for row, span in zip(rows, spans, strict=True) if span and row.is_eligible), default=None)
    bars = []
    for row, span in zip(rows, spans, strict=True):
        if span is None:
            bars.append(Bar(row.label, None, "no price" if row.time_ms else row.obstacle, is_best=False))
            continue
        aside = "; ".join(filter(None, (_range(span, words), row.obstacle)))
        shares = Span(span.value / longest, span.low / longest, span.high / longest)
        text = words(span.value) + (f" ({aside})" if aside else "")
        bars.append(Bar(row.label, shares, text, is_best=span.value == best and row.is_eligible))
    return bars


def notes_of(choice: GpuChoice) -> list[Note]:
    """Each once, with the GPUs that it is about unless it is about all."""
    labels_by_note: dict[Note, list[str]] = {}
    for row in rows_of(choice):
        remedies = [] if row.time_ms else what_would_fit(row.prediction)
        own = [Note("would_fit", f"To fit, use {'; or '.join(remedies)}.")] if remedies else []
        # What a run assumes is of no interest where it does not happen.
        for note in (*own, *(n for n in row.prediction.notes if row.time_ms or n.code == "device_variant")):
            labels_by_note.setdefault(note, []).append(row.label)
    return [
        note
        if len(labels) == len(choice.labels) or note.code == "device_variant"
        else Note(note.code, f"{listed(labels)}: {note.message}")
        for note, labels in labels_by_note.items()
    ]
