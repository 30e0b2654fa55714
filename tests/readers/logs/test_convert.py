import csv
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gpuwhy
from gpuwhy.api.convert import convert
from gpuwhy.model.telemetry import Gpu, Telemetry
from tests.readers.logs.samples import DCGMI, EVERY_FORMAT, labels, prometheus

TABLES = ("samples", "instances", "processes", "owners", "host", "marks")
ABOUT = ("gpus", "notes", "format", "start_unix_s", "interval_s", "simulated", "local_time")


def assert_same(first, second):
    for table in TABLES:
        assert_frame_equal(getattr(first, table), getattr(second, table), check_exact=True)
    assert [getattr(first, key) for key in ABOUT] == [getattr(second, key) for key in ABOUT]


@pytest.mark.parametrize("name", EVERY_FORMAT)
def test_every_format_reads_back_the_same(read, tmp_path, name):
    telemetry = read(EVERY_FORMAT[name])
    for output in ("flat.csv", "flat.parquet"):
        convert(telemetry, tmp_path / output)
        assert_same(telemetry, gpuwhy.read(tmp_path / output))


def test_the_command_keeps_the_diagnosis(cli, tmp_path):
    example, output = gpuwhy.example("starved-training"), tmp_path / "flat.csv.gz"
    assert "Wrote" in cli("convert", example, "-o", output).stderr
    before, after = (gpuwhy.diagnose(path).to_dict() | {"source": None} for path in (example, output))
    assert before == after
    assert gpuwhy.read(output).simulated


def test_csv_goes_to_standard_output(cli):
    rows = list(csv.DictReader(cli("convert", "-", "--interval", "2", input=DCGMI).stdout.splitlines()))
    assert [(row["time_s"], row["power_w"]) for row in rows[:2]] == [("0.0", "30.0"), ("2.0", "45.0")]


def test_text_is_never_a_formula(read, tmp_path):
    pairs = labels(0, pod='=HYPERLINK(1),"x"', namespace="@a", container="'b") | {"modelName": "-2+3"}
    telemetry = read(prometheus(("DCGM_FI_DEV_GPU_UTIL", pairs, [5, 6])))
    convert(telemetry, tmp_path / "flat.csv")
    cells = [cell for row in csv.reader((tmp_path / "flat.csv").read_text().splitlines()) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "@", "-", "+"))]
    assert_same(telemetry, gpuwhy.read(tmp_path / "flat.csv"))


def test_host_readings_and_marks_survive(tmp_path):
    samples = pl.DataFrame({"gpu": pl.Series([0, 0], dtype=pl.UInt32), "time_s": [0.0, 1.0], "power_w": [5.0, 6.0]})
    host, marks = pl.DataFrame({"time_s": [0.5], "cpu_pct": [99.0]}), pl.DataFrame({"time_s": [0.25], "name": ["go"]})
    telemetry = Telemetry((Gpu(),), samples, host=host, marks=marks, format="made up")
    convert(telemetry, tmp_path / "flat.csv")
    assert_same(telemetry, gpuwhy.read(tmp_path / "flat.csv"))


def test_a_table_of_version_1_still_opens(refusal):
    path = Path(__file__).with_name("saved") / "table-1.csv"
    telemetry = gpuwhy.read(path)
    assert (telemetry.samples["power_w"].to_list(), telemetry.start_unix_s) == ([150, 160], 1773400000)
    assert telemetry.instances.select("instance", "gr_active_pct").rows() == [("3", 80), ("3", 90)]
    assert telemetry.owners["pod"].to_list() == ["train", "train"]
    assert "newer gpuwhy" in refusal(path.read_text().replace("version,1", "version,2"))


@pytest.mark.parametrize(
    "row",
    ['sample,0.0,0,"1,980.0",61.5', "Sample, 0, 0.0, 1980, 61.5 W", "sample;0,0;0;1.980;61,5", "sample;0;0;1 980;61,5"],
)
def test_a_table_saved_again_by_a_spreadsheet(read, row):
    header = "record,time_s,gpu,sm_clock_mhz,power_w".replace(",", ";" if ";" in row else ",")
    telemetry = read(f"{header}\n{row}\n")
    found = telemetry.samples.select("sm_clock_mhz", "power_w").rows()
    assert (telemetry.gpus[0].id, found, telemetry.notes) == ("0", [(1980, 61.5)], ())


@pytest.mark.parametrize(
    "edit",
    [
        lambda at, cells: [str(at - 1) * (at > 0), *cells],
        lambda at, cells: cells[::-1],
        lambda at, cells: cells if at else [name.replace("_", " ").title() for name in cells],
    ],
    ids=["pandas' index", "reversed", "names as words"],
)
def test_a_table_whose_columns_were_moved_or_renamed(read, edit):
    text = (Path(__file__).parent / "saved" / "table-1.csv").read_text()
    rows = (",".join(edit(at, line.split(","))) for at, line in enumerate(text.splitlines()))
    edited, whole = read("\n".join(rows) + "\n"), read(text)
    for table in ("samples", "instances", "owners"):
        assert getattr(edited, table).to_dicts() == getattr(whole, table).to_dicts() != []


def test_a_scripts_record_number_is_no_table_of_gpuwhys(read):
    assert read("record,time_s,gpu_util\n1,0,90\n2,1,91\n").samples["gpu_util_pct"].to_list() == [90, 91]


def test_a_cell_that_is_no_number_is_noted(read):
    telemetry = read("record,time_s,gpu,power_w\nsample,0,0,61\nsample,1,0,6 or 7\n")
    assert [note.code for note in telemetry.notes] == ["dropped_values"]


def test_nothing_is_lost_on_a_refusal(saved):
    log, earlier = saved(DCGMI, "log.csv"), saved("record,time_s,earlier", "out.csv")
    for source, output, cause in (
        (log, log, "also an input"),
        (saved(""), earlier, "empty"),
        (log, "a.xls", "must end"),
    ):
        with pytest.raises(gpuwhy.GpuwhyError, match=cause):
            convert(source, output)
    assert (log.read_text(), earlier.read_text()) == (DCGMI, "record,time_s,earlier")


def test_kernels_become_a_kernel_table(saved, tmp_path):
    assert "kernel table" in convert(saved("name,op,latency_ms\nmm,matmul,2\n", "k.csv"), tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv").select("name", "latency_ms").rows() == [("mm", 2)]
