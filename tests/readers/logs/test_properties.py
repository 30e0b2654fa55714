import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.readers import source
from gpuwhy.readers.logs.normalize.polls import polls_between_repeats, previous_occurrence
from gpuwhy.readers.logs.parse import wide_table
from gpuwhy.readers.logs.read import read_bytes
from gpuwhy.readers.logs.values.numbers import NumberMemo
from tests.readers.logs.checks import assert_is_clean
from tests.readers.logs.samples import EVERY_FORMAT

SAMPLES = EVERY_FORMAT | {"gpuwhy table": (Path(__file__).with_name("saved") / "table-1.csv").read_bytes()}
INSERTS = [
    *(bytes([sign]) for sign in b'\n\0\xff,;"{}[]<>#*^ -.:9'),
    b"1e999",
    b"NaN",
    b"9" * 25,
    b"\x1b[0m",
    "٣²".encode(),
]
EDITS = st.lists(
    st.tuples(
        st.sampled_from(["cut", "drop", "repeat", "insert", "replace"]), st.integers(0, 9999), st.integers(0, 9999)
    ),
    min_size=1,
    max_size=4,
)


def mutated(content, edits):
    for kind, place, choice in edits:
        start = place * 7919 % (len(content) + 1)
        end, insert = start + choice % 200, INSERTS[choice % len(INSERTS)]
        before, after = {
            "cut": (content[:start], b""),
            "drop": (content[:start], content[end:]),
            "repeat": (content[:end], content[start:]),
            "insert": (content[:start] + insert, content[start:]),
            "replace": (content[:start] + insert, content[start + 1 :]),
        }[kind]
        content = before + after
    return content


def is_diagnosed_and_not_refused(content):
    try:
        telemetry = read_bytes(content, "mutant")
    except gpuwhy.GpuwhyError as error:
        message = str(error)
    else:
        assert_is_clean(telemetry)
        json.dumps(gpuwhy.diagnose(telemetry).to_dict(), allow_nan=False)
        return True
    assert message.startswith("mutant: ")
    return False


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=25)
@given(edits=EDITS)
@example(edits=[])
def test_a_damaged_log_is_diagnosed_or_refused(name, edits):
    is_diagnosed = is_diagnosed_and_not_refused(mutated(SAMPLES[name], edits))
    assert is_diagnosed or edits  # the log that the damage starts from is read


@given(st.lists(st.integers(0, 5), max_size=60))
def test_polls_match_a_plain_loop(codes):
    expected, seen, poll = [], set(), 0
    for code in codes:
        if code in seen:
            seen, poll = set(), poll + 1
        seen.add(code)
        expected.append(poll)
    assert polls_between_repeats(previous_occurrence(np.array(codes, np.int64))).tolist() == expected


@given(st.lists(st.sampled_from(["5 W", "5.5 W", "70", "900 mW", "[N/A]", "", "x7"]), min_size=1, max_size=60))
def test_remembered_cells_read_as_parsed_ones(cells):
    content = ("gpu,power\n0,1 W\n" + "".join(f"0,{cell}\n" for cell in cells)).encode()
    parsed = read_bytes(content)
    with (
        patch.object(wide_table, "LEAST_MEMO_CELLS", 1),
        patch.object(source, "BLOCK_BYTES", 60),
        patch.object(NumberMemo, "numbers", autospec=True, side_effect=NumberMemo.numbers) as looked_up,
    ):
        remembered = read_bytes(content)
    assert looked_up.called
    assert (remembered.samples.rows(), remembered.notes) == (parsed.samples.rows(), parsed.notes)
