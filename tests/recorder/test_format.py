"""The recording's format. The fixture was recorded from the stand-in, and must open in every later release."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.readers.logs.read import read_bytes

VERSION_1 = Path(__file__).with_name("fixtures") / "scripted-v1.gpuwhy"
CONTENT = VERSION_1.read_bytes()
HEADER, _, ROWS = CONTENT.partition(b"\n")
POLLS = CONTENT.count(b"\npoll\t")
AFTER_FIRST_POLL = CONTENT.index(b"\n", CONTENT.index(b"\npoll\t") + 1) + 1


def with_header(rows=ROWS, **changes):
    return json.dumps(json.loads(HEADER) | changes).encode() + b"\n" + rows


def test_version_1_opens():
    diagnosis = gpuwhy.diagnose(VERSION_1)
    capped, split = diagnosis.gpus
    assert (capped.host, capped.name, capped.power_limit_w) == ("scripted", "Tesla T4", pytest.approx(70))
    assert (capped.bottleneck, list(capped.limiters)) == ("compute_bound", ["power"])
    assert [phase.name for phase in capped.phases if phase.name] == ["train", "eval"]
    assert [instance.bottleneck for instance in split.instances] == ["compute_bound", "idle"]
    assert "neighbour" in next(finding.summary for finding in diagnosis.findings if finding.code == "shared_gpu")
    assert len(diagnosis.telemetry.host) == 3


@settings(max_examples=25)
@given(st.integers(AFTER_FIRST_POLL, len(CONTENT)))
def test_cut_anywhere_it_gives_every_whole_poll_and_no_other(size):
    content = CONTENT[:size]
    samples = read_bytes(content).samples
    assert len(samples) == sum(line.startswith(b"poll") and line.endswith(b";") for line in content.split(b"\n"))
    assert set(samples["power_w"]) <= {69.5, 520}


@settings(max_examples=30)
@given(st.integers(0, len(CONTENT) - 1), st.sampled_from([b"", b"\t", b"\n", b"-", b"e99", b"\xff", b"nan", b'"']))
def test_damage_gives_a_diagnosis_or_a_message(position, junk):
    try:
        assert gpuwhy.diagnose(read_bytes(CONTENT[:position] + junk + CONTENT[position + 1 :], "run.gpuwhy")).gpus
    except gpuwhy.GpuwhyError as error:
        assert str(error).startswith("run.gpuwhy: ")  # noqa: PT017


@pytest.mark.parametrize("saved", [gzip.compress(CONTENT), CONTENT.replace(b"\n", b"\r\n"), b"a title\n" + CONTENT])
def test_it_is_known_by_content(saved):
    assert read_bytes(saved).samples.equals(read_bytes(CONTENT).samples)


def test_joined_recordings_keep_their_own_times():
    later = with_header(start_unix_s=json.loads(HEADER)["start_unix_s"] + 100)
    telemetry = read_bytes(CONTENT + b"poll\t9.9\t0\t1" + later)
    assert (len(telemetry.gpus), len(telemetry.samples)) == (2, 2 * POLLS)
    assert telemetry.samples["time_s"].max() > 100


def test_tables_and_columns_of_a_later_release_are_passed_over():
    tables = {"poll": ["time_s", "gpu", "new", "power_w"], "newer": ["time_s"]}
    telemetry = read_bytes(with_header(b"poll\t0\t0\t1\t50\t;\nnewer\t0\t;\npoll\t1\t0\t1\t60\t;\n", tables=tables))
    assert (telemetry.samples["power_w"].to_list(), telemetry.notes) == ([50, 60], ())


def test_slow_readings_are_put_on_the_polls():
    tables = {
        "poll": ["time_s", "gpu", "power_w"],
        "counters": ["time_s", "gpu", "energy_total_j"],
        "profile": ["time_s", "gpu", "sm_active_pct"],
        "buffer": ["time_s", "gpu", "field", "ages_ms", "values"],
    }
    rows = [f"poll\t{step / 2}\t0\t50" for step in range(7)]
    rows += [f"counters\t{time_s}\t0\t{joules}" for time_s, joules in enumerate((900, 950, 10, 60))]
    rows += ["profile\t1.01\t0\t20", "profile\t2.01\t0\t80", "buffer\t1.2\t0\tpower_w\t500 300 0\t30 40 65"]
    samples = read_bytes(
        with_header("".join(f"{r}\t;\n" for r in rows).encode(), tables=tables, interval_s=0.5)
    ).samples
    assert samples["energy_total_j"].to_list() == [900, 925, 950, 950, 10, 35, 60]
    assert samples["sm_active_pct"].to_list() == [20, 20, 20, 80, 80, None, None]
    assert samples["power_w"].to_list() == [50, 50, 35, 50, 50, 50, 50]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (with_header(gpuwhy_recording=2), "needs a newer gpuwhy"),
        (with_header(gpus="two"), "first line is damaged"),
        (HEADER[:300], "cut short"),
        (HEADER + b"\n", "no readings yet"),
    ],
)
def test_refusals(content, words):
    with pytest.raises(gpuwhy.GpuwhyError, match=words):
        read_bytes(content)
