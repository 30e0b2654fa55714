"""`gpuwhy calibrate`: its report, its files and its refusals."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.calibration.measure.simulated_gpu import SimulatedGpu
from gpuwhy.model.progress import progress_to

VERSION_1 = Path(__file__).with_name("fixtures") / "measurements-v1.jsonl.gz"  # part of a simulated run
STEPS = slice(16, 19)  # of its trials


def test_the_report_is_labelled_and_fits_80_columns(cli, saved_run):
    done = cli("calibrate", saved_run[2], env={"COLUMNS": "80"})
    lines = done.stdout.splitlines()
    assert lines[0] == "Simulated GPU: windowed governor, with a tick of 25 ms and a window of 125 ms"
    assert "This GPU is simulated" in done.stdout
    assert max(map(len, lines)) <= 80


def test_the_profile_loads_as_a_device(cli, saved_run):
    report, profile, _ = saved_run
    assert report["simulated"] is True
    assert report["profile_file"] == str(profile)
    prediction = cli.json("predict", gpuwhy.example("transformer-layer"), "--device", profile)
    assert (prediction["device"], prediction["profile_basis"]) == ("Simulated GPU", "calibrated")
    assert "simulated GPU" in json.loads(profile.read_text())["sources"]["tick_ms"]


def test_refitting_gives_the_same_results_and_profile(saved_run, tmp_path):
    report, profile, measurements = saved_run
    again = gpuwhy.calibrate(measurements, output=tmp_path / "again.json").to_dict()
    assert again | {"profile_file": str(profile)} == report
    assert (tmp_path / "again.json").read_text() == profile.read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["again.json"]


def test_version_1_measurements_still_open(tmp_path):
    (path := tmp_path / "old.jsonl").write_bytes(gzip.decompress(VERSION_1.read_bytes()))
    result = gpuwhy.calibrate(path)
    assert (result.tick_ms, result.window_ms, result.profile.top_clock_mhz) == (25, 125, 1755)
    assert [lemma.verdict for lemma in result.lemmas] == ["holds", "holds", "does_not_hold", "holds", "holds"]


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), gpuwhy.GpuwhyError("The GPU was lost.")])
def test_a_run_that_stops_keeps_every_finished_trial(failure, tmp_path):
    saved = tmp_path / "card.measurements.jsonl"

    def stop_at_30(stage, done, total):
        if done == 30:
            assert len(saved.read_text().splitlines()) == 31  # on the disk already, while the run goes on
            raise failure

    with progress_to(stop_at_30), pytest.raises(type(failure), match="What was measured is kept"):
        gpuwhy.calibrate(simulate="windowed", output=tmp_path / "card.json")
    result = gpuwhy.calibrate(saved, output=tmp_path / "card.json")
    assert [lemma.verdict for lemma in result.lemmas] == ["holds", *["cannot_tell"] * 4]
    assert {"incomplete", "no_profile"} <= {note.code for note in result.notes}
    assert result.profile_file is None
    assert "30 of the 135" in " ".join(str(result).split())


@settings(max_examples=15)
@given(st.floats(0, 1), st.floats(0, 1), st.binary(max_size=3))
@example(kept=1.0, at=0.1, noise=b"\0")  # in the first line
@example(kept=1.0, at=0.5, noise=b"\0")  # in a sweep
@example(kept=1.0, at=0.8, noise=b"\0")  # in a step
def test_a_damaged_file_gives_one_message_or_what_its_whole_lines_show(tmp_path_factory, kept, at, noise):
    whole = gzip.decompress(VERSION_1.read_bytes())
    content = whole[: int(kept * len(whole))]
    place = int(at**4 * len(content))
    content = content[:place] + noise + content[place + 1 :]
    (path := tmp_path_factory.mktemp("damaged") / "m.jsonl").write_bytes(content)
    header, *trials = (line in content.splitlines() for line in whole.splitlines())
    try:
        outcome = gpuwhy.calibrate(path)
    except gpuwhy.GpuwhyError as error:
        outcome = error
    if isinstance(outcome, gpuwhy.GpuwhyError):
        assert str(path) in str(outcome)
        assert not (header and any(trials))
    else:
        assert outcome.tick_ms in ((25,) if all(trials[STEPS]) else (None, 25))


@pytest.mark.parametrize("damage", [(b'"seen"', b'"seen'), (b'"ended_ms":[', b'"ended_ms":[0.001,')])
def test_a_damaged_line_costs_its_own_trial_and_is_named(tmp_path, damage):
    whole = gzip.decompress(VERSION_1.read_bytes())
    (path := tmp_path / "m.jsonl").write_bytes(whole)
    before = gpuwhy.calibrate(path)
    path.write_bytes(whole.replace(*damage, 1))
    after = gpuwhy.calibrate(path)
    assert after.points == before.points[1:]
    assert [note.message for note in after.notes if note.code == "skipped_lines"] == [
        f"Skipped 1 damaged or unfinished line of {path}."
    ]


def test_a_file_that_windows_rewrote_reads_the_same(tmp_path):
    content = gzip.decompress(VERSION_1.read_bytes())
    (path := tmp_path / "m.jsonl").write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n") + b"\r\n")
    result = gpuwhy.calibrate(path)
    assert result.window_ms == 125
    assert "skipped_lines" not in [note.code for note in result.notes]


def test_newer_measurements_ask_for_an_upgrade(tmp_path):
    (path := tmp_path / "m.jsonl").write_text('{"gpuwhy_measurements": 3, "other": []}\n')
    with pytest.raises(gpuwhy.GpuwhyError, match=r"version 3 .* Upgrade"):
        gpuwhy.calibrate(path)


@pytest.mark.parametrize(
    ("existing", "output", "message"),
    [
        ("card.json", "card.json", "card.json exists"),
        ("card.measurements.jsonl", "card.json", "card.measurements.jsonl exists"),
        ("other", "missing/card.json", "cannot be written"),
        ("other", "other/card.json", "cannot be written"),
        ("other", ".", "not a file"),
        ("other", "-", "not a file"),
    ],
)
def test_a_bad_output_fails_before_measuring(existing, output, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(SimulatedGpu, "run", lambda *_: pytest.fail("it measured"))
    Path(existing).write_text("mine")
    with pytest.raises(gpuwhy.GpuwhyError, match=message):
        gpuwhy.calibrate(simulate="windowed", output=output)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {existing: "mine"}


def test_overwriting_replaces_outputs_but_never_an_input(tmp_path):
    profile, saved = tmp_path / "card.json", tmp_path / "card.measurements.jsonl"
    for path in (profile, saved):
        path.write_text("old")
    gpuwhy.calibrate(simulate="immediate", output=profile, overwrite=True)
    assert json.loads(profile.read_text())["governor"] == "immediate"
    with pytest.raises(gpuwhy.GpuwhyError, match="also an input"):
        gpuwhy.calibrate(saved, output=saved, overwrite=True)
    assert gpuwhy.calibrate(saved).governor == "immediate"


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ((), {"simulate": "fast"}, "Use one of: windowed"),
        ((), {"simulate": "windowed", "gpu": 1}, "--gpu has no meaning"),
        ((), {"device": "T4"}, "--device has no meaning"),
        (("absent.json",), {}, "no such file"),
        ((__file__,), {"simulate": "windowed"}, "--simulate has no meaning"),
        ((__file__,), {}, "takes one measurements file"),
    ],
)
def test_bad_usage_is_explained(inputs, options, message):
    with pytest.raises(gpuwhy.GpuwhyError, match=message):
        gpuwhy.calibrate(*inputs, **options)


def test_without_a_gpu_it_says_so_and_leaves_no_file(cli, tmp_path):
    pytest.importorskip("torch")
    assert "--simulate windowed" in cli.refusal("calibrate", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert not list(tmp_path.iterdir())
