import csv
import json
import re

import pytest

import gpuwhy
from tests.fleet import history
from tests.fleet.checks import CONTRACT_KEYS

HOSTILE = "=cmd|'/c calc'!A1</table><script>alert(1)</script>\x1b[2J[bold]"


@pytest.fixture
def hostile_file(tmp_path):
    series = history.series()
    for one in series:
        one.labels.update({name: HOSTILE for name, value in one.labels.items() if value in ("team-b", "loader")})
    (path := tmp_path / "history.json").write_text(json.dumps(history.reply(series)))
    return path


def test_the_bundled_example_reads_well_at_80_columns():
    text = str(gpuwhy.diagnose_fleet(gpuwhy.example("cluster"), price_per_gpu_hour=2))
    assert max(map(len, text.splitlines())) <= 80
    assert "GPU-hours were wasted" in text.splitlines()[0]
    for expected in ("(simulated)", "By namespace", "Costliest jobs", "Model loaded", "node001 GPU 1", "unallocated"):
        assert expected in text


def test_all_outputs_at_once_keep_labels_as_text(cli, hostile_file, tmp_path):
    answer = cli.json("fleet", hostile_file, "--csv", tmp_path / "out.csv", "--html", tmp_path / "out.html")
    assert answer["schema"] == 1
    assert all(key in part for part in (answer, *answer["groups"]) for key in CONTRACT_KEYS)
    assert HOSTILE in [group["name"] for group in answer["groups"]]

    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [float(row["gpu_hours"]) for row in rows] == pytest.approx([one["gpu_hours"] for one in answer["groups"]])
    assert any(row["name"].startswith("'=cmd") for row in rows)
    assert not any(cell.startswith("=") for row in rows for cell in row.values())

    page = (tmp_path / "out.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page
    assert all(f'id="{section}"' in page for section in ("groups", "jobs", "model-loaded", "advice", "notes"))

    text = str(gpuwhy.diagnose_fleet(hostile_file))
    assert "\x1b" not in text
    assert "[bold]" in text


def test_csv_goes_to_a_pipe_and_never_over_a_log(cli, hostile_file):
    assert cli("fleet", hostile_file, "--csv", "-", "--by", "host").stdout.splitlines()[1].startswith("node-c,2,4.0")
    before = hostile_file.read_bytes()
    assert "left alone" in cli.refusal("fleet", hostile_file.parent, "--csv", hostile_file)
    assert hostile_file.read_bytes() == before


def test_one_scrape_is_told_in_seconds_and_called_a_snapshot(tmp_path):
    lines = (f'DCGM_FI_DEV_GPU_UTIL{{gpu="{at}",Hostname="a",hpc_job="1{at}"}} {100 * at}\n' for at in (0, 1))
    (path := tmp_path / "scrape.prom").write_text("".join(lines))
    fleet = gpuwhy.diagnose_fleet(path)
    assert fleet.verdict.startswith("1 of 2 allocated GPU-seconds were wasted (50%).")
    assert "hpc_job 10: 1, mainly idle" in fleet.verdict
    assert "snapshot" in {note.code for note in fleet.notes}
    assert all("GPU-hours" not in page for page in (str(fleet), gpuwhy.to_html(fleet)))


@pytest.mark.parametrize(
    ("log", "advice"),
    [
        ("index, utilization.gpu [%]\n0, 90 %\n0, 91 %\n", r"`power.draw`.* `nvidia-smi --query-gpu`"),
        ("#Entity  GPUTL\nID\nGPU 0  90\nGPU 0  91\n", r"`155`.* `dcgmi dmon -e`"),
    ],
)
def test_missing_fields_are_named_for_the_tool_in_use(tmp_path, log, advice):
    (path := tmp_path / "node.log").write_text(log)
    assert re.search(advice, gpuwhy.diagnose_fleet(path).findings[-1].advice)
