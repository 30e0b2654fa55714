"""Notes, the trend, money and metrics."""

import email
import email.policy
import shutil
import subprocess

import pytest

import gpuwhy
from gpuwhy.render.fleet.metrics import as_metrics
from gpuwhy.render.fleet.notes import NoteWriter
from tests.fleet.slurm.site import ALL, Job, Site, idle, moment

ODD_USER, ODD_JOB = '../x"\\<b>', "{{7*7}} [a](http://b) <script>\x1b[2J\rBcc: c@example.org"


@pytest.fixture(scope="module")
def fleet(two_days):
    return gpuwhy.diagnose_fleet(*two_days, serving="serve", price_per_gpu_hour=2, currency="EUR")


@pytest.fixture(scope="module")
def odd_fleet(tmp_path_factory):
    jobs = [Job("1", ODD_USER, {"gpu01": ALL}, 0, 5, idle), Job("2", "ana", {"gpu02": ALL}, 0, 4, idle, name=ODD_JOB)]
    return gpuwhy.diagnose_fleet(*Site(jobs, 5).write(tmp_path_factory.mktemp("odd")))


def notes_of(fleet, folder, settings=""):
    (folder / "notes.toml").write_text(settings)
    NoteWriter(folder / "notes", folder / "notes.toml", ()).write(fleet)
    return {path.name: path.read_text() for path in (folder / "notes").iterdir()}


def test_one_command_writes_notes_and_metrics(two_days, cli, tmp_path):
    money = ("--price-per-gpu-hour", "2", "--currency", "$")
    done = cli("fleet", *two_days, *money, "--notes", "notes", "--textfile", "gpuwhy.prom", cwd=tmp_path)
    assert (done.returncode, "Wrote 4 notes" in done.stderr, "Waste cost $" in done.stdout) == (0, True, True)
    assert 'gpuwhy_wasted_gpu_seconds{owner="ben",cause="waiting"} 172800' in (tmp_path / "gpuwhy.prom").read_text()


def test_a_note_has_its_owners_jobs_and_no_others(fleet, tmp_path):
    notes = notes_of(fleet, tmp_path)
    assert set(notes) == {"ana.md", "ben.md", "cy.md"}
    for expected in ("job 110", "Used 1 of its 4 GPUs", "60.80 EUR", "Ask for 1 GPU"):
        assert expected in notes["ana.md"]
    assert not any(other in notes["ana.md"] for other in ("ben", "job 111", "job 112"))


def test_last_weeks_notes_go_and_the_admins_files_stay(fleet, tmp_path):
    notes_of(fleet, tmp_path)
    (tmp_path / "notes" / "todo.md").write_text("mine")
    assert set(notes_of(fleet, tmp_path, 'least_gpu_hours = 30\nexclude = ["b*"]')) == {"ana.md", "todo.md"}


def test_the_admins_template(fleet, tmp_path):
    (tmp_path / "own.jinja").write_text("{{ owner }}: {{ jobs[0].id }} {{ cause }}")
    assert notes_of(fleet, tmp_path, 'template = "own.jinja"')["ben.md"].endswith("ben: 111 waiting\n")
    (tmp_path / "own.jinja").write_text("{{ fleet.groups }}")
    with pytest.raises(gpuwhy.GpuwhyError, match="A template gets owner"):
        notes_of(fleet, tmp_path, 'template = "own.jinja"')


@pytest.mark.parametrize(("settings", "said"), [("least = 1", "It may set"), ('sender = "hpc"', "not a plain address")])
def test_bad_settings(fleet, tmp_path, settings, said):
    with pytest.raises(gpuwhy.GpuwhyError, match=said):
        notes_of(fleet, tmp_path, settings)


def test_names_stay_text_in_markdown_and_in_file_names(odd_fleet, tmp_path):
    notes = notes_of(odd_fleet, tmp_path)
    assert (len(notes), {path.name for path in tmp_path.iterdir()}) == (2, {"notes", "notes.toml"})
    assert not any(markup in notes["ana.md"] for markup in ("49", "[a](", " <script", "\x1b", "\nBcc"))
    assert "script" in notes["ana.md"]


def test_names_stay_text_in_mail(odd_fleet, tmp_path):
    (text,) = notes_of(odd_fleet, tmp_path, 'sender = "hpc@example.org"').values()  # the other has no address
    mail = email.message_from_string(text, policy=email.policy.default)
    assert (mail["From"], mail["To"], mail["Bcc"]) == ("hpc@example.org", "ana@example.org", None)
    assert "{{7*7}} [a](http://b) <script>" in mail.get_content()
    assert "\x1b" not in mail.get_content()


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool; .ci/install-prometheus installs it")
def test_promtool_accepts_the_metrics(fleet, odd_fleet):
    for text in map(as_metrics, (fleet, odd_fleet)):
        done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_trend_by_group(two_days):
    fleet = gpuwhy.diagnose_fleet(*two_days, since="1d", until=moment(48), trend=True)
    changes = {one.name: (one.previous_wasted_gpu_hours, one.wasted_gpu_hours) for one in fleet.trend.groups}
    assert changes["ben"] == pytest.approx((20, 48.64))
    assert changes["cy"][0] == 0
    for shown in (str(fleet), gpuwhy.to_html(fleet)):
        assert "Worse than the period before" in shown
        assert "+28.6" in shown


def test_no_history_is_no_trend(two_days):
    fleet = gpuwhy.diagnose_fleet(*two_days, since="2d", until=moment(48), trend=True)
    assert (fleet.trend, fleet.notes[-1].code) == (None, "no_trend")


def test_a_note_blames_no_healthy_job(two_days, cli, tmp_path):
    cli("fleet", *two_days, "--notes", tmp_path)
    assert [line.split()[2] for line in (tmp_path / "ana.md").read_text().splitlines() if line[:1] == "-"] == ["110"]
