"""A long run gives the same diagnosis in parts as whole. The runs are simulated, and the parts are made small."""

import gzip
import json
import math
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest

import gpuwhy
from gpuwhy.analysis.long_runs import marks, side_tables, thinned, windows
from gpuwhy.api.record import Run
from gpuwhy.cli import output
from gpuwhy.cli.main import main
from gpuwhy.fleet.inputs import files, spill, split_file
from gpuwhy.fleet.inputs.split_by_host import Piece
from gpuwhy.model.recording import TABLES
from gpuwhy.readers.logs import parts
from gpuwhy.readers.logs.parts import read, recording, text

START_S, A100 = 1_767_000_000, "NVIDIA A100-SXM4-40GB"
# Utilization, memory utilization, clock, power and clock events.
KINDS = {
    "idle": (0, 0, 210, 55, 1),
    "matmul": (100, 45, 1300, 395, 4),
    "stream": (100, 95, 1410, 260, 0),
    "starved": (50, 20, 1410, 180, 0),
    "bursty": (100, 45, 1410, 350, 0),
    "hot": (100, 45, 900, 300, 32),
}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    sizes = {
        parts: {"LONG_BYTES": 1000, "LEAST_FILE_BYTES": 1000},
        read: {"BLOCK_BYTES": 30_000},
        text: {"PART_ROWS": 1500},
        recording: {"PART_POLLS": 2000},
        windows: {"WINDOW_SAMPLES": 1200, "MARGIN_SAMPLES": 240},
        thinned: {"KEPT_ROWS": 400},
        side_tables: {"MOST_ROWS": 1000},
    }
    for module, values in sizes.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def polls_of(seed, count=4000, kinds=tuple(KINDS)):
    """One GPU's readings, a row a poll, in phases of 150 to 1,500 polls."""
    random, phases = np.random.default_rng(seed), []
    while sum(map(len, phases)) < count:
        kind, length = random.choice(kinds), random.integers(150, 1500)
        phase = np.tile(np.array(KINDS[kind], dtype=float), (length, 1))
        phase[:, :2] -= random.integers(0, 3, (length, 2)) * (kind != "idle")
        if kind == "bursty":
            phase[np.arange(length) % 12 >= 8, :4] = 0, 0, 1410, 80
        phase[:, 3] += random.uniform(-3, 3, length).round(2)
        phases.append(phase)
    return np.concatenate(phases)[:count]


def csv_lines(gpus, stamp=lambda at: f"{START_S + at:.3f}"):
    header = "timestamp,index,name,gpu_util_pct,mem_util_pct,sm_clock_mhz,power_w,clock_events"
    rows = (
        f"{stamp(at)},{index},{A100}," + ",".join(f"{value:g}" for value in polls[at])
        for at in range(len(gpus[0]))
        for index, polls in enumerate(gpus)
    )
    return [header, *rows]


def recording_lines(gpus, host="node", more=()):
    entries = [{"index": at, "uuid": f"GPU-{host}-{at}", "name": A100} for at in range(len(gpus))]
    header = {"gpuwhy_recording": 1, "start_unix_s": START_S, "interval_s": 1, "host": host, "program": "python"}
    header |= {"gpus": entries, "tables": {name: ["time_s", *columns] for name, columns in TABLES.items()}}
    rows = [*more, *(("frame", 0, {**FRAME, "id": at, "line": at}) for at in (1, 2))]
    for gpu, polls in enumerate(gpus):
        energy_j = polls[:, 3].cumsum()
        for at, poll in enumerate(polls.tolist()):
            rows.append(("poll", at + gpu / 100, {"gpu": gpu, **dict(zip(TABLES["poll"][1:], poll, strict=True))}))
            idle_ms = 1000 - 10 * poll[0]
            stretch = {"samples": 100, "span_ms": 1000, "busy_ms": 1000 - idle_ms, "empty_ms": idle_ms, "unsure_ms": 0}
            rows.append(("stacks", at, {"gpu": gpu, "pid": 7 + gpu, "stacks": 1 + (at % 3 == 0), **stretch}))
            if at % 2:
                rows.append(("counters", at + 0.3, {"gpu": gpu, "energy_total_j": energy_j[at]}))
                rows.append(("status", at + 0.4, {"gpu": gpu, "temp_c": 50 + at % 7, "mem_used_mib": 9000}))
                rows.append(("process", at + 0.4, {"gpu": gpu, "pid": 7 + gpu, "name": "python", "in_job": 1}))

    def line(table, time_s, cells):
        texts = (cell if isinstance(cell := cells.get(name, ""), str) else f"{cell:.10g}" for name in TABLES[table])
        return "\t".join([table, f"{time_s:.3f}", *texts, ";"])

    return [json.dumps(header), *(line(*row) for row in sorted(rows, key=lambda row: row[1]))]


FRAME = {"caller": 0, "file": "/job/train.py", "function": "main", "in_loop": 1, "source": "batch = load()"}


def written(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def flat(value, path=""):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: leaf for name, item in items for key, leaf in flat(item, f"{path}.{name}").items()}
    return {path: value}


def differences(ours, theirs):
    pairs = {key: (ours.get(key), theirs.get(key)) for key in ours | theirs}
    return {key: pair for key, pair in pairs.items() if not is_close(*pair)}


def is_close(one, other):
    are_numbers = isinstance(one, float) and isinstance(other, float)
    return math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-6) if are_numbers else one == other


def both_ways(*paths, **options):
    return gpuwhy.diagnose(*paths, **options), gpuwhy.diagnose(gpuwhy.read(*paths), **options)


def assert_same(in_parts, whole):
    ours, theirs = in_parts.to_dict(), whole.to_dict()
    assert "thinned" in [note["code"] for note in ours["notes"]]
    assert len(in_parts.telemetry.samples) < len(whole.telemetry.samples) / 2
    ours["notes"] = [note for note in ours["notes"] if note["code"] != "thinned"]
    for result in (ours, theirs):
        result["findings"] = [[one["code"], one["severity"], one["gpus"]] for one in result["findings"]]
        result["lines"] = [[one["line"], one["cause"]] for one in result["lines"]]
        del result["budget_j"], result["verdict"], result["fixes"]
        for gpu in result["gpus"]:
            del gpu["budget_j"]
            for phase in gpu["phases"]:
                phase["stalls"] *= phase["bottleneck"] != "idle"  # a long pause is no stall to a window within it
    assert differences(flat(ours), flat(theirs)) == {}
    speedups = [{fix.kind: fix.speedup for fix in found.fixes} for found in (in_parts, whole)]
    assert speedups[0] == pytest.approx(speedups[1], rel=0.05)  # from the thinned samples, here only 400
    assert in_parts.budget_j.parts() == pytest.approx(whole.budget_j.parts(), abs=1e-4 * whole.budget_j.total())


def assert_read_whole(*paths):
    in_parts, whole = both_ways(*paths)
    assert in_parts.to_dict() == whole.to_dict()


@pytest.mark.parametrize("seed", range(6))
def test_a_random_log(tmp_path, seed):
    lines = csv_lines([polls_of([seed, gpu]) for gpu in range(2)])
    random = np.random.default_rng(seed)
    outage = random.integers(100, 7000)
    del lines[outage : outage + 40]
    for at in random.integers(1, len(lines), 5):
        lines[at] = lines[at][:20]
    assert_same(*both_ways(written(tmp_path / "gpu.csv", lines), theta=random.choice([50, 80, 98.5])))


@pytest.mark.parametrize("seed", range(3))
def test_a_random_recording(tmp_path, seed):
    more = [("late", at, {"polls": 2}) for at in (10, 3000)] + [("exit", 3999, {"status": 0})]
    more += [("mark", at, {"name": name}) for at, name in ((5.5, "train"), (1961.5, "evaluate"), (2500.5, "train"))]
    path = written(tmp_path / "run.gpuwhy", recording_lines([polls_of([seed, gpu]) for gpu in range(2)], more=more))
    in_parts, whole = both_ways(path)
    assert_same(in_parts, whole)
    assert whole.lines
    assert [line.idle_s for line in in_parts.lines] == pytest.approx([line.idle_s for line in whole.lines], rel=0.02)
    assert in_parts.telemetry.exit_status == 0


def test_a_mark_at_each_step_does_not_make_a_phase_of_each(tmp_path, monkeypatch):
    monkeypatch.setattr(marks, "MOST_MARKS", 20)
    more = [("mark", at + 0.5, {"name": f"step {at}"}) for at in range(0, 3500, 4)] + [("mark", 3600, {"name": "test"})]
    path = written(tmp_path / "run.gpuwhy", recording_lines([polls_of(1, kinds=["stream"])], more=more))
    in_parts, whole = both_ways(path)
    assert [phase.name for phase in in_parts.gpus[0].phases][20:] == ["step 76", None, "test"]
    assert any(note.message.startswith("855 marks after the first 20") for note in in_parts.notes)
    assert in_parts.telemetry.marks.equals(whole.telemetry.marks)
    assert in_parts.gpus[0].energy_j == pytest.approx(whole.gpus[0].energy_j)
    assert gpuwhy.compare(in_parts, whole).step_ms.before == pytest.approx(4000)


def test_rare_faults_and_a_brief_stranger_are_not_thinned_away(tmp_path):
    polls = polls_of(1, kinds=["stream"])
    polls[[1234, 2345], 4] = 128
    stranger = {"gpu": 0, "pid": 99, "name": "other", "mem_used_mib": 4000, "in_job": 0}
    more = [("xid", 1777, {"gpu": 0, "xid": 79}), ("xid", 1779, {"gpu": 0, "xid": 31}), ("process", 901.4, stranger)]
    in_parts, whole = both_ways(written(tmp_path / "run.gpuwhy", recording_lines([polls], more=more)))
    assert_same(in_parts, whole)
    for code in ("hw_slowdown", "gpu_errors", "shared_gpu"):
        ours, theirs = ([one.summary for one in found.findings if one.code == code] for found in (in_parts, whole))
        assert ours == theirs != []


def test_a_gpu_that_only_others_came_to_use_is_left_out(tmp_path):
    lines = recording_lines([polls_of(1, kinds=["matmul"]), polls_of(2)])
    lines = [line for line in lines if not (line.startswith(("stacks", "process")) and line.split("\t")[2] == "1")]
    lines.append("process\t3999.5\t1\t99\tother\t\t4000\t0\t;")
    in_parts, whole = both_ways(written(tmp_path / "run.gpuwhy", lines))
    assert_same(in_parts, whole)
    assert len(in_parts.gpus) == 1


@pytest.mark.parametrize("window", [{"start": 300, "end": "1h"}, {"start": "-50m"}, {"phase": "train"}])
def test_a_window(tmp_path, window):
    more = [("mark", at, {"name": name}) for at, name in ((5.5, "train"), (1500.5, "evaluate"), (1900.5, "train"))]
    path = written(tmp_path / "run.gpuwhy", recording_lines([polls_of(3)], more=more))
    assert_same(*both_ways(path, **window))


def test_a_short_window_keeps_every_sample_and_an_empty_one_is_refused(tmp_path):
    path = written(tmp_path / "gpu.csv", csv_lines([polls_of(1), polls_of(2)]))
    in_parts, whole = both_ways(path, start=1000, end=1900)
    assert in_parts.to_dict() == whole.to_dict()
    assert in_parts.telemetry.samples.equals(whole.telemetry.samples)
    with pytest.raises(gpuwhy.GpuwhyError, match=r"no sample from 5h\. It lasts 66\.7 min"):
        gpuwhy.diagnose(path, start="5h")
    with pytest.raises(gpuwhy.GpuwhyError, match="no phase 'train'"):
        gpuwhy.diagnose(path, phase="train")


def test_polls_that_share_a_timestamp(tmp_path):
    def stamp(at):
        return f"{datetime.fromtimestamp(START_S + at // 2, UTC):%Y-%m-%d %H:%M:%S}"

    assert_same(*both_ways(written(tmp_path / "gpu.csv", csv_lines([polls_of(1), polls_of(2)], stamp))))


@pytest.mark.parametrize("has_dates", [False, True])
@pytest.mark.parametrize(
    ("header", "lead"), [("#Entity GPUTL MCUTL SMCLK POWER", "GPU "), ("# gpu sm mem pclk pwr", "")]
)
def test_monitors(tmp_path, header, lead, has_dates):
    gpus, lines = [polls_of(gpu, 3000) for gpu in range(3)], [header]
    for at in range(3000):
        lines += [f"{datetime.fromtimestamp(START_S + at, UTC):%FT%T}"] * has_dates
        lines += [f"{lead}{gpu} " + " ".join(f"{value:g}" for value in gpus[gpu][at, :4]) for gpu in range(3)]
    assert_same(*both_ways(written(tmp_path / "gpu.txt", lines)))


def test_rotated_and_compressed_files(tmp_path):
    header, *rows = csv_lines([polls_of(4), polls_of(5)])
    written(tmp_path / "a.csv", [header, *rows[5000:]])
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress("\n".join([header, *rows[:5000], ""]).encode()))
    assert_same(*both_ways(tmp_path))


def test_a_recording_for_each_host(tmp_path):
    paths = [written(tmp_path / host, recording_lines([polls_of(len(host), 3000)], host)) for host in ("n10", "n2")]
    assert_same(*both_ways(*paths))


def test_power_that_is_missing_for_hours(tmp_path):
    lines = csv_lines([polls_of(6, 6000, ["stream", "starved", "idle"])])
    lines[1000:4500] = [line.rsplit(",", 2)[0] + ",N/A,0" for line in lines[1000:4500]]
    in_parts, whole = both_ways(written(tmp_path / "gpu.csv", lines))
    assert len(in_parts.telemetry.samples) < 1000
    assert in_parts.gpus[0].energy_j == pytest.approx(whole.gpus[0].energy_j, rel=1e-9)


def test_a_note_on_one_part_says_which(tmp_path):
    polls = polls_of(1)
    polls[[2000, 3900], 0] = 250
    notes = gpuwhy.diagnose(written(tmp_path / "gpu.csv", csv_lines([polls]))).notes
    (message,) = (note.message for note in notes if note.code == "dropped_values")
    assert message.startswith("From ")
    assert message.endswith("1 of gpu_util_pct. 1 later part of the log had such a note too.")


def test_logs_that_parts_would_misread_are_read_whole(tmp_path):
    header, *rows = csv_lines([polls_of(1), polls_of(2)])
    assert_read_whole(written(tmp_path / "unordered.csv", [header, *rows[4000:], *rows[:4000]]))
    assert_read_whole(written(tmp_path / "late_gpu.csv", [header, *rows[:4000:2], *rows[4000:]]))
    assert_read_whole(*(written(tmp_path / name, [header, *rows]) for name in ("log.csv", "copy.csv")))
    assert_read_whole(written(tmp_path / "joined.gpuwhy", recording_lines([polls_of(1)]) * 2))
    # Alone, the second half would pass for a utilization from 0 to 1.
    faint = np.concatenate([polls_of(1, 2000, ["matmul"]), polls_of(2, 4000, ["matmul"]) * [0.009, 1, 1, 1, 1]])
    assert_read_whole(written(tmp_path / "faint.csv", csv_lines([faint])))


def test_compare_has_the_same_scores_and_energy(tmp_path):
    paths = [written(tmp_path / f"{seed}.csv", csv_lines([polls_of(seed)])) for seed in (1, 2)]
    ours, theirs = (flat(gpuwhy.compare(*runs).to_dict()) for runs in (paths, map(gpuwhy.read, paths)))
    exact = [
        key for key in theirs if key.endswith((".before", ".after")) and "clock" not in key and "cycles" not in key
    ]
    assert {".energy_j.after", ".scores.score.before"} <= set(exact)
    assert differences(ours, theirs).keys().isdisjoint(exact)


@pytest.mark.parametrize("kind", ["recording", "unseen scratch", "gzip", "CSV", "late fault"])
def test_a_fleet_reads_a_long_file_in_stretches(tmp_path, monkeypatch, kind):
    gpus = [polls_of(1), polls_of(2)]
    lines = csv_lines(gpus) if kind in ("gzip", "CSV") else recording_lines(gpus)
    path = written(tmp_path / "node", lines + lines[:50] * (kind == "late fault"))
    if kind == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes()))
    monkeypatch.setattr(files, "SPAN_ROWS", 3000)
    with monkeypatch.context() as patch:
        patch.setattr(parts, "LONG_BYTES", 1 << 40)
        whole = gpuwhy.diagnose_fleet(path, workers=1).to_dict()

    sizes, begun, put, stretches = [], [], spill.put, Piece.stretches

    def counting_put(path, shards):
        sizes.extend(len(shard.tables["samples"]) for shard in shards.values())
        put(path / "unseen" if kind == "unseen scratch" else path, shards)

    monkeypatch.setattr(spill, "put", counting_put)
    monkeypatch.setattr(Piece, "stretches", lambda piece, *rest: begun.append(piece) or stretches(piece, *rest))
    monkeypatch.setattr(split_file, "HOST_PIECE_BYTES", 100_000)
    assert differences(flat(gpuwhy.diagnose_fleet(path, workers=1).to_dict()), flat(whole)) == {}
    assert max(sizes) >= 8000 if kind == "late fault" else max(sizes) < 3000
    assert kind != "unseen scratch" or len(begun) == 2


def test_the_report_of_a_run_is_that_of_its_recording(tmp_path):
    more = [("hang", 700, {"gpu": 0, "length_s": 30})]
    path = written(tmp_path / "run.gpuwhy", recording_lines([polls_of(1, kinds=["starved"])], more=more))
    reported = Run(SimpleNamespace(path=path, file=path, trace=None, finished=True)).diagnosis
    assert reported.fixes
    assert {"thinned", "driver_paused"} <= {note.code for note in reported.notes}
    assert reported.to_dict() == gpuwhy.diagnose(path).to_dict()


def test_the_command_reports_progress_and_draws_the_page(tmp_path, monkeypatch, capsys):
    def diagnose(*options):
        monkeypatch.setattr(sys, "argv", ["gpuwhy", "diagnose", str(path), *map(str, options)])
        with pytest.raises(SystemExit, match="0"):
            main()
        return capsys.readouterr()

    path = written(tmp_path / "gpu.csv", csv_lines([polls_of(1), polls_of(2)]))
    assert diagnose().err == ""
    monkeypatch.setattr(output, "PROGRESS_LINE_S", 0)
    printed = diagnose("--json", "--html", tmp_path / "page.html")
    assert f"gpuwhy: Diagnosing {path}: " in printed.err
    assert json.loads(printed.out)["gpus"][0]["samples"] == 4000
    assert "charts draw about one sample in" in (tmp_path / "page.html").read_text()
