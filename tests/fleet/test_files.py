"""However the samples are laid out in files and parts, the answer is the same."""

import gzip
import shutil
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.fleet.inputs import files, spill
from gpuwhy.fleet.inputs import split_by_host as pieces
from gpuwhy.fleet.inputs import split_file as cuts
from gpuwhy.model.progress import progress_to
from tests.fleet import history
from tests.fleet.checks import assert_is_the_known_history, figures

NAMELESS = ("Hostname", "UUID", "namespace", "pod")


@pytest.fixture(scope="module")
def whole(simulated, tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "all.parquet"
    simulated.write_parquet(path)
    return path


@pytest.fixture(scope="module")
def expected(whole):
    return figures(gpuwhy.diagnose_fleet(whole))


def test_a_saved_reply_gives_the_known_totals(history_file):
    assert_is_the_known_history(gpuwhy.diagnose_fleet(history_file).to_dict())


def test_it_is_the_analysis_of_diagnose(whole, expected):
    diagnosis = gpuwhy.diagnose(whole)
    assert expected["gpu_hours"] == pytest.approx(diagnosis.budget_s.total() / 3600)
    assert expected["energy_kwh"] == pytest.approx(diagnosis.budget_j.total() / 3.6e6)
    for part in ("idle", "waiting", "working"):
        assert expected[f"{part}_gpu_hours"] == pytest.approx(getattr(diagnosis.budget_s, part) / 3600, rel=0.01)


def test_a_file_a_day(daily_files, expected):
    assert figures(gpuwhy.diagnose_fleet(daily_files)) == expected


@settings(max_examples=5)
@given(st.lists(st.tuples(st.integers(0, 6911), st.integers(1, 3000)), max_size=3), st.integers(1, 6911), st.booleans())
def test_any_cutting_with_any_copies(simulated, expected, tmp_path_factory, copies, cut, by_time):
    folder, rows = tmp_path_factory.mktemp("cut"), simulated.sort("timestamp") if by_time else simulated
    for number, (first, count) in enumerate([(0, cut), (cut, None), *copies]):
        rows.slice(first, count).write_parquet(folder / f"{number}.parquet")
    assert figures(gpuwhy.diagnose_fleet(folder)) == expected


@pytest.mark.parametrize("kind", ["Parquet", "CSV", "converted"])
def test_a_large_file_is_read_in_pieces(simulated, whole, expected, tmp_path, monkeypatch, cli, kind):
    monkeypatch.setattr(cuts, "PIECE_ROWS", 2000)
    monkeypatch.setattr(cuts, "PIECE_BYTES", 200_000)
    path = tmp_path / ("all.csv" if kind == "CSV" else "all.parquet")
    if kind == "converted":
        assert cli("convert", whole, "-o", path).returncode == 0
    else:
        getattr(simulated.sort("timestamp"), f"write_{kind.lower()}")(path)
    assert len(pieces.pieces_of([path])) > 3
    assert figures(gpuwhy.diagnose_fleet(path, workers=1)) == expected


def test_a_csv_whose_header_changes_is_not_cut(simulated, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(cuts, "PIECE_BYTES", 200_000)
    reordered = simulated.tail(-3000).select(reversed(simulated.columns))
    (path := tmp_path / "all.csv").write_text(simulated.head(3000).write_csv() + reordered.write_csv())
    assert len(pieces.pieces_of([path])) == 1


def test_the_size_of_parts_and_a_missing_scratch_folder_change_nothing(daily_files, expected, monkeypatch):
    monkeypatch.setattr(files, "_LEAST_PARTS", 2)
    put = spill.put
    monkeypatch.setattr(spill, "put", lambda path, shards: put(path.parent / "unseen" / path.name, shards))
    assert figures(gpuwhy.diagnose_fleet(daily_files)) == expected


def test_each_file_is_parsed_once_and_progress_is_reported(daily_files, monkeypatch, tmp_path):
    parsed, reports, read = [], [], pieces.Piece.read
    monkeypatch.setattr(pieces.Piece, "read", lambda piece, *rest: parsed.append(piece.name) or read(piece, *rest))
    with progress_to(lambda *report: reports.append(report)):
        gpuwhy.diagnose_fleet(daily_files, daily_files, scratch=tmp_path)
    assert len(parsed) == 2
    assert reports[-1][1:] == (6, 6)
    assert list(tmp_path.iterdir()) == []


def test_processes_work_from_a_script_without_a_main_guard(daily_files, expected, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import gpuwhy\nfrom gpuwhy.fleet.inputs.split_by_host import Piece\n"
        "Piece.read = None  # so that only another process can read a file\n"
        f"print('start')\nprint(gpuwhy.diagnose_fleet({str(daily_files)!r}, workers=2).verdict)"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert (done.stdout.splitlines(), done.stderr) == (["start", expected["verdict"]], "")


def test_unreadable_files_are_reported_and_the_rest_goes_on(cli, daily_files, whole, expected, tmp_path):
    shutil.copytree(daily_files, tmp_path, dirs_exist_ok=True)
    (tmp_path / "cut.parquet").write_bytes(whole.read_bytes()[:5000])
    (tmp_path / "empty.csv").touch()
    (tmp_path / "_SUCCESS").touch()
    fleet = gpuwhy.diagnose_fleet(tmp_path)
    assert [failure.source for failure in fleet.failures] == [
        str(tmp_path / name) for name in ("cut.parquet", "empty.csv")
    ]
    assert (fleet.complete, fleet.gpu_hours) == (False, expected["gpu_hours"])
    done = cli("fleet", tmp_path, "--fail-if-incomplete")
    assert done.returncode == 1
    assert done.stdout.startswith("Incomplete: 2 inputs could not be read")


@pytest.mark.parametrize(
    "pattern",
    ["{host}-2026-03-0{day}.csv", "{host}/gpu-2026030{day}.csv", "2026/03/0{day}/{host}.log", "{host}-2026-1{day}.csv"],
)
def test_logs_without_a_host_are_named_after_their_paths(simulated, tmp_path, pattern):
    for (host, day), rows in simulated.group_by("Hostname", pl.col("timestamp") // 86_400 % 2 + 1):
        (path := tmp_path / pattern.format(host=host, day=day)).parent.mkdir(parents=True, exist_ok=True)
        rows.drop(NAMELESS).write_csv(path)
    fleet = gpuwhy.diagnose_fleet(tmp_path)
    assert (fleet.gpu_count, fleet.gpu_hours, fleet.has_owners) == (12, 12 * 48, False)
    assert {group.name for group in fleet.groups} == set(simulated["Hostname"])


def test_a_log_from_each_tool_is_of_one_host(simulated, tmp_path):
    for (host,), rows in simulated.head(2304).group_by("Hostname"):
        (tmp_path / host).mkdir()
        rows.select("timestamp", "gpu", "DCGM_FI_DEV_GPU_UTIL").write_csv(tmp_path / host / "nvidia-smi.csv")
        rows.select("timestamp", "gpu", "DCGM_FI_DEV_POWER_USAGE").write_csv(tmp_path / host / "dcgm.csv")
    fleet = gpuwhy.diagnose_fleet(tmp_path)
    assert {group.name: group.gpu_hours for group in fleet.groups} == {"node000": 96, "node001": 96}


def test_two_hosts_at_rest_may_write_the_same_undated_log(tmp_path):
    for host in ("left", "right"):
        (tmp_path / f"{host}.log").write_text("#Entity  GPUTL\nID\n" + "GPU 0  0\nGPU 1  0\n" * 60)
    fleet = gpuwhy.diagnose_fleet(tmp_path, interval_s=60)
    assert (fleet.host_count, fleet.gpu_hours) == (2, 4)


def test_one_machine_under_several_names_counts_once(simulated, tmp_path):
    first, second = (simulated.filter(Hostname=host) for host in ("node000", "node001"))
    first.write_csv(tmp_path / "short.csv")
    first.with_columns(pl.col("Hostname") + ".example").write_csv(tmp_path / "long.csv")
    first.drop("Hostname").write_csv(tmp_path / "uuids.csv")
    second.drop(NAMELESS).write_csv(tmp_path / "other.csv")
    (tmp_path / "backup.gz").write_bytes(gzip.compress((tmp_path / "other.csv").read_bytes()))
    fleet = gpuwhy.diagnose_fleet(tmp_path)
    assert (fleet.gpu_count, fleet.gpu_hours) == (4, 4 * 48)


def test_a_cluster_with_no_host_column_is_split_by_gpu(simulated, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "_MOST_GPUS_OF_HOST", 8)
    simulated.drop("Hostname").write_parquet(tmp_path / "all.parquet")
    fleet = gpuwhy.diagnose_fleet(tmp_path)
    assert (fleet.host_count, fleet.wasted_gpu_hours) == (12, expected["wasted_gpu_hours"])


def test_a_window_applies_to_files(history_file):
    fleet = gpuwhy.diagnose_fleet(history_file, since="2026-01-01T12:30+01:00")
    assert (fleet.gpu_hours, fleet.start_unix_s) == (pytest.approx(3), history.START_S + 5400)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"since": "7"}, "--since must be a time ago"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "must come before"),
        ({"since": "2026-02-01"}, "no GPU sample was found from 2026-02-01"),
        ({"labels": "pod"}, "--label must be NAME=VALUE"),
        ({"labels": "=c"}, "not a label's name"),
        ({"labels": "pod=~("}, "not a regular expression"),
        ({"labels": "pod=nobody"}, "no GPU sample was found with pod=nobody"),
        ({"by": "tema"}, "no label 'tema'"),
        ({"workers": 0}, "--workers must be 1 or more"),
        ({"top": 0}, "--top must be 1 or more"),
        ({"price_per_kwh": -1}, "price of a kWh"),
        ({"scratch": "no/such/folder"}, "--scratch must be a folder"),
        ({"prometheus": "never-asked"}, "but not both"),
    ],
)
def test_bad_usage_is_explained(history_file, asked, message):
    with pytest.raises(gpuwhy.GpuwhyError, match=message):
        gpuwhy.diagnose_fleet(history_file, **asked)


def test_no_input_or_no_log_is_refused(cli, tmp_path):
    assert "--prometheus URL" in cli.refusal("fleet")
    (tmp_path / "notes.txt").write_text("hello\n")
    with pytest.raises(gpuwhy.GpuwhyError, match=r"notes.txt"):
        gpuwhy.diagnose_fleet(tmp_path)
    with pytest.raises(gpuwhy.GpuwhyError, match="no such file"):
        gpuwhy.diagnose_fleet(tmp_path / "absent")
