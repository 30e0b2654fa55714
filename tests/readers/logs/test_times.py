from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwhy.readers.logs.values.times import seconds_by_minute

MINUTE = "%Y/%m/%d %H:%M:"
moments = st.datetimes(datetime(2000, 1, 1), datetime(2099, 1, 1))


@given(st.lists(moments, min_size=1, max_size=20), st.sampled_from([21, 23, 26]))
def test_any_number_of_decimals_reads_as_the_standard_library_does(times, width):
    texts = [time.strftime(MINUTE + "%S.%f")[:width] for time in times]
    expected = [datetime.strptime(text, MINUTE + "%S.%f").replace(tzinfo=UTC).timestamp() for text in texts]
    assert seconds_by_minute(pl.Series(texts), MINUTE).to_list() == pytest.approx(expected, rel=0, abs=1e-6)


@pytest.mark.parametrize(
    "odd",
    [
        "2026/01/01 10:00:0x.250",
        "2026/01/01 10:00:07,250",
        "2026/01/01 10:00:75.000",
        "1970/01/01 00:01x07.250",
        "1970/01/01 00:0é07.250",
        "2026/13/01 10:00:07.250",
        "",
        None,
    ],
)
def test_a_cell_that_is_written_otherwise_is_null(odd):
    seconds = seconds_by_minute(pl.Series(["1970/01/01 00:01:07.250", odd]), MINUTE)
    assert seconds.to_list() == [67.25, None]


@given(st.lists(st.integers(0, 200_000), min_size=1, max_size=40), moments)
def test_stamps_that_share_minutes_read_as_the_standard_library_does(offsets_ms, start):
    times = [start.replace(microsecond=0, tzinfo=UTC) + timedelta(milliseconds=ms) for ms in offsets_ms]
    texts = pl.Series([time.strftime(MINUTE + "%S.%f")[:23] for time in times])
    expected = [time.timestamp() for time in times]
    assert seconds_by_minute(texts, MINUTE).to_list() == pytest.approx(expected, rel=0, abs=1e-6)
