"""Which of a long run's marks begin phases. One at each step would make millions of them."""

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.model.words import counted, duration

MOST_MARKS = 1_000  # that always do
_QUICK_S = 600.0


class PhaseMarks:
    """After the first thousand, a name that soon returns begins no phase. A series of such is one, with no name."""

    def __init__(self) -> None:
        self._last_s: dict[str | None, float] = {}  # by name, without digits
        self._count, self._passed_over, self._is_in_series = 0, 0, False

    def among(self, marks: pl.DataFrame) -> pl.DataFrame:
        kept: list[tuple[float, str | None]] = []
        for time_s, name, stem in marks.with_columns(stem=pl.col("name").str.replace_all(r"\d+", "")).iter_rows():
            self._count += 1
            is_quick = self._count > MOST_MARKS and abs(time_s - self._last_s.get(stem, float("inf"))) < _QUICK_S
            if not (is_quick and self._is_in_series):
                kept.append((time_s, None if is_quick else name))
            self._last_s[stem], self._is_in_series = time_s, is_quick
            self._passed_over += is_quick
        return pl.DataFrame(kept, marks.schema, orient="row")

    def notes(self) -> list[Note]:
        message = (
            f"{counted(self._passed_over, 'mark')} after the first {MOST_MARKS:,} repeat a name within "
            f"{duration(_QUICK_S)}, and begin no phase. --phase and `gpuwhy compare` still use them."
        )
        return [Note("many_marks", message)] if self._passed_over else []
