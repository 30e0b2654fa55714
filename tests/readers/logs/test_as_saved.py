"""Files as people save them, and several at once."""

import csv
import gzip
import io

import pytest

import gpuwhy
from gpuwhy.readers.logs.read import read_bytes
from tests.readers.compressing import compressed
from tests.readers.logs.checks import assert_is_the_run, notes, values
from tests.readers.logs.samples import DCGMI, SMI_CSV, START_S, WHOLE_RUN, lines, stamp

HEADER, *ROW_LINES = SMI_CSV.splitlines(True)
WAYS_TO_SAVE = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": lambda text: text.rstrip(),
    "title": lambda text: "GPU utilization, power\nrun 7 (50 °C)\n\n".encode("latin-1") + text.encode(),
    "blank rows": lambda text: text.replace("\n", "\n\n"),
    "gzip": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
    "zstd": lambda text: compressed(text.encode(), "zst"),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_every_format_however_saved(read, way):
    for name, content in WHOLE_RUN.items():
        if name != "Parquet":
            assert_is_the_run(read(WAYS_TO_SAVE[way](content.decode())))


@pytest.mark.parametrize(
    "text",
    [
        SMI_CSV.replace(", ", ";").replace(".00 W", ",00 W").replace(".000;", ",000;"),
        SMI_CSV.replace(", ", "\t"),
        SMI_CSV.upper(),
        "".join('"' + line.rstrip().replace(", ", '","') + '",""\n' for line in SMI_CSV.splitlines()),
        HEADER + "".join(ROW_LINES[n] for n in (5, 0, 7, 2, 1, 6, 3, 4)),
        HEADER + ",,,,\n" + HEADER.join(ROW_LINES),
        "# " + SMI_CSV,
        lines("time,gpu,util,power\ns,,%,mW", lambda poll, gpu, util, power: f"{poll},{gpu},{util},{power * 1000}"),
    ],
    ids=["semicolons", "tabs", "capitals", "quotes", "shuffled", "repeated header", "commented header", "units row"],
)
def test_csv_dialects(read, text):
    assert_is_the_run(read(text))


@pytest.mark.parametrize(
    "form",
    [
        *("%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%d/%m/%Y %H:%M:%S", "%d-%b-%Y %H:%M:%S.000"),
        *("%a %b %d %H:%M:%S UTC %Y", "%Y-%m-%dT%H:%M:%S+00:00", "%Y%m%d_%H%M%S", "%Y%m%d%H%M%S", "%s", "%s000000000"),
    ],
)
def test_date_spellings(read, form):
    telemetry = read(
        lines(
            "timestamp,gpu,util,power",
            lambda poll, *rest: ",".join(map(str, [stamp(poll, form.replace("%s", str(START_S + poll))), *rest])),
        )
    )
    assert_is_the_run(telemetry)
    assert telemetry.start_unix_s == START_S


def timed(*stamps):
    return "timestamp,gpu,util\n" + "".join(f"{text},0,50\n" for text in stamps)


@pytest.mark.parametrize(
    "stamps",
    [
        ("23:59:58", "23:59:59", "00:00:00", "00:00:01"),
        ("01/02/2026 23:59:58", "01/02/2026 23:59:59", "02/02/2026 00:00:00", "02/02/2026 00:00:01"),
        ("01/02/2026 23:59:58", "01/02/2026 23:59:59", "01/03/2026 00:00:00", "01/03/2026 00:00:01"),
        ("2026/10/25 02:59:58", "2026/10/25 02:59:59", "2026/10/25 02:00:00", "2026/10/25 02:00:01"),
        ("2026/03/29 01:59:58", "2026/03/29 01:59:59", "2026/03/29 03:00:00", "2026/03/29 03:00:01"),
        ("2026-10-25T02:59:58+02:00", "2026-10-25T02:59:59+02:00", "2026-10-25T02:00:00+01:00", "2026-10-25T01:00:01Z"),
        ("59:58.0", "59:59.0", "00:00.0", "00:01.0"),
    ],
    ids=["midnight", "day first", "month first", "autumn", "spring", "zones", "spreadsheet"],
)
def test_time_runs_on(read, stamps):
    assert values(read(timed(*stamps)), "time_s") == [0, 1, 2, 3]


def test_an_hours_pause_is_no_clock_change(read):
    stamps = (f"2026/03/29 {clock}" for clock in ("14:20:58", "14:20:59", "15:21:00", "15:21:01"))
    assert values(read(timed(*stamps)), "time_s") == [0, 1, 3602, 3603]


def test_ambiguous_dates_name_their_option(read, refusal):
    text = timed("01/02/2026 10:00:00", "03/04/2026 10:00:00")
    assert "--date-order" in refusal(text)
    assert values(read(text, date_order="day-first"), "time_s") == [0, 61 * 86400]


def test_polls_that_share_a_timestamp_spread_over_it(read):
    assert values(read(timed(*["10:00:00"] * 4, *["10:00:01"] * 2)), "time_s") == [0, 0.25, 0.5, 0.75, 1, 1.5]


def test_a_log_written_twice_counts_once(read):
    telemetry = read(timed(*[f"10:00:0{n}.12{n}" for n in range(3)] * 2))
    assert values(telemetry, "time_s") == [0, 1.001, 2.002]


@pytest.mark.parametrize("text", [SMI_CSV, DCGMI], ids=["CSV", "dcgmi"])
def test_torn_and_spliced_lines_are_counted(read, text):
    rows = text.splitlines(True)
    cut = rows[-1][: len(rows[-1]) // 3].rstrip()
    telemetry = read("".join(rows[:-2]) + cut + "\n" + cut + rows[-2] + "".join(rows[-2:]) + cut)
    assert values(telemetry, "gpu_util_pct") == [10, 40, 70, 100]
    assert "3 lines" in notes(telemetry)["skipped_lines"]


def test_a_last_value_cut_short_is_not_read(read):
    assert values(read(SMI_CSV[:-7]), "power_w", 1) == [64, 65, 66]


def test_a_compressed_log_that_breaks_off_keeps_its_start(read):
    whole = gzip.compress(timed(*range(5000)).encode())
    telemetry = read(whole[: len(whole) // 2])
    assert 1000 < telemetry.samples.height < 5000
    assert any("breaks off" in note.message for note in telemetry.notes)


def test_overlapping_pieces_count_once(read):
    assert_is_the_run(read(HEADER + "".join(ROW_LINES[2:]), HEADER + "".join(ROW_LINES[:6])))


def test_logs_of_different_fields_share_their_polls(read):
    util = lines("time,gpu,util", lambda poll, gpu, util, _: f"{START_S + poll},{gpu},{util}")
    power = lines("time,gpu,power", lambda poll, gpu, _, power: f"{START_S + poll + 0.3},{gpu},{power}")
    assert_is_the_run(read(power, util))


def test_a_copy_without_timestamps_counts_once_and_a_sequel_follows(read):
    assert values(read(DCGMI, DCGMI), "time_s") == [0, 1, 2, 3]
    assert values(read(DCGMI, DCGMI.replace("100", "55 ")), "gpu_util_pct") == [10, 40, 70, 100, 10, 40, 70, 55]


def test_a_folder_of_unnamed_machines(saved):
    saved(SMI_CSV, "logs/node10.csv")
    saved(gzip.compress(SMI_CSV.replace(".00 W", ".50 W").encode()), "logs/more/node2.csv.gz")
    telemetry = gpuwhy.read(saved("notes", "logs/README").parent)
    assert [(gpu.host, gpu.id) for gpu in telemetry.gpus] == [(host, n) for host in ("node2", "node10") for n in "01"]
    assert "README" in notes(telemetry)["skipped_files"]


def test_gpus_are_in_numeric_order(read):
    telemetry = read("host,gpu,util\nb,2,1\na,10,2\na,9,3\n")
    assert [(gpu.host, gpu.id) for gpu in telemetry.gpus] == [("a", "9"), ("a", "10"), ("b", "2")]
    assert telemetry.samples["gpu_util_pct"].to_list() == [3, 2, 1]


def test_standard_input_and_memory(cli):
    assert [gpu["samples"] for gpu in cli.json("diagnose", "-", input=DCGMI)["gpus"]] == [4, 4]
    assert_is_the_run(read_bytes(DCGMI.encode()))


def test_logs_are_joined_by_host_and_index(read):
    util, power = "time,host,gpu,util\n5,a,0,1\n5,b,0,2\n", "time,host,gpu,power\n5,b,0,20\n5,a,0,10\n5,a,1,30\n"
    assert read(util, power).samples.drop("time_s").rows() == [(0, 1, 10), (1, None, 30), (2, 2, 20)]


def test_western_letters_in_a_windows_encoding(read):
    assert read("phase,util\nGröße €,5\n".encode("cp1252")).marks["name"].to_list() == ["Größe €"]


TABLES = ("nvidia-smi CSV", "CSV", "long CSV", "Grafana CSV", "amd-smi", "rocm-smi", "Weights & Biases", "HWiNFO")
TABLE_EDITS = {
    "the first column last": lambda cells, is_header: [*cells[1:], cells[0]],
    "remarks": lambda cells, is_header: [*cells, "Remarks" if is_header else "warm, still"],
    "remarks first": lambda cells, is_header: ["Remarks" if is_header else "", *cells],
    "capitals": lambda cells, is_header: [cell.upper() for cell in cells],
}


@pytest.mark.parametrize("edit", TABLE_EDITS)
@pytest.mark.parametrize("name", TABLES)
def test_a_table_edited_in_a_spreadsheet(read, name, edit):
    text, edited = WHOLE_RUN[name].decode().removeprefix("sep=,\n"), io.StringIO()
    rows = [[cell for cell in row if cell] for row in csv.reader(text.splitlines(), skipinitialspace=True) if row]
    csv.writer(edited).writerows(TABLE_EDITS[edit](row, row == rows[0]) for row in rows)
    assert_is_the_run(read(edited.getvalue()))


@pytest.mark.parametrize(
    ("metric", "cell", "expected"),
    [("SM_CLOCK", "1.02 K", 1020), ("FB_USED", "40.1 K", 40_100), ("TOTAL_ENERGY_CONSUMPTION", "2.5 Bil", 2.5e6)],
)
def test_grafanas_short_numbers(read, metric, cell, expected):
    telemetry = read(f'Time,"DCGM_FI_DEV_{metric}{{gpu=""0""}}"\n{stamp(0)},{cell}\n')
    assert (telemetry.samples.row(0)[2:], notes(telemetry)) == ((expected,), {})


def test_a_row_of_units_that_the_names_have_already(read):
    header, _, rows = WHOLE_RUN["HWiNFO"].decode().partition("\n")
    assert_is_the_run(read(f"{header}\n,,-,%,W,%,W,\n{rows}"))


def test_an_index_in_exponent_notation(read):
    assert [gpu.id for gpu in read("gpu,util\n0E+00,1\n1.00E+00,2\n").gpus] == ["0", "1"]


@pytest.mark.parametrize("margin", ["> ", "> > ", "    ", "monitor-1  | "])
def test_every_format_quoted_indented_or_from_docker_compose(read, margin):
    for name, content in WHOLE_RUN.items():
        if name not in ("Parquet", "Prometheus JSON"):
            assert_is_the_run(read("".join(margin + line for line in content.decode().splitlines(True))))


@pytest.mark.parametrize("name", ["Weights & Biases", "nvitop collector", "Grafana CSV"])
def test_a_logs_own_times_come_before_those_of_kubectl(read, name):
    rows = WHOLE_RUN[name].decode().splitlines(True)
    assert_is_the_run(read("".join(f"2026-03-14T09:00:00.{at:09}Z {row}" for at, row in enumerate(rows))))


def test_full_width_signs(read):
    telemetry = read("gpu_util\uff08\uff05\uff09,power\uff08mW\uff09,temp\n\uff19\uff10,61500,70\u2103\n")
    assert telemetry.samples.row(0)[2:] == (90, 61.5, 70)


def test_a_table_apart_by_bars_has_no_labels(read):
    telemetry = read("host | util | power\nnode-1 | 90 | 200\nnode-1 | 91 | 201\nnode-1 | 92 | 202\n")
    assert (telemetry.gpus[0].host, values(telemetry, "gpu_util_pct")) == ("node-1", [90, 91, 92])
