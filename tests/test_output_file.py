"""Every output is written whole or not at all, and never over an input or a user's other data."""

import errno
import os
import resource
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import gpuwhy
from gpuwhy import GpuwhyError
from gpuwhy.cli.main import build_app
from gpuwhy.output_file import FLEET_TABLE, check_output, write_output

LOG, OTHER_LOG, LAYER = map(gpuwhy.example, ("starved-training", "hot-straggler", "transformer-layer"))
EARLIER, LATER = b"name,gpu_count,gpu_hours,earlier\n", b"name,gpu_count,gpu_hours,much,later\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with two logs in `d`."""
    monkeypatch.chdir(tmp_path)
    Path("d").mkdir()
    shutil.copy(LOG, "d/a.csv")
    shutil.copy(OTHER_LOG, "d/b.csv")


@pytest.fixture(scope="module")
def writers():
    """By a name for its file, each way to write one from Python."""
    diagnosis, plan = gpuwhy.diagnose(LOG), gpuwhy.reorder([LAYER, LAYER], device="T4")
    return {
        "report.html": lambda path: gpuwhy.to_html(diagnosis, path),
        "summary.md": lambda path: gpuwhy.to_markdown(diagnosis, path),
        "comparison.md": lambda path: gpuwhy.to_markdown(gpuwhy.compare(diagnosis, diagnosis), path),
        "plan.csv": plan.save,
        "kernels.csv": lambda path: gpuwhy.convert(LAYER, path),
        **{f"table.{end}": lambda path: gpuwhy.convert(LOG, path) for end in ("csv", "csv.gz", "parquet")},
    }


each_writer = pytest.mark.parametrize(
    "name",
    [
        "report.html",
        "summary.md",
        "comparison.md",
        "plan.csv",
        "kernels.csv",
        "table.csv",
        "table.csv.gz",
        "table.parquet",
    ],
)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def invoke(*arguments):
    words = list(map(str, arguments))
    return CliRunner().invoke(build_app(words), words, catch_exceptions=False)


def full_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def on_a_full_disk(write, *arguments):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    full_disk()
    try:
        write(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@each_writer
def test_an_empty_file_and_an_earlier_output_are_replaced(writers, name):
    (path := Path(name)).touch()
    writers[name](path)
    first = path.stat()
    writers[name](path)
    assert (path.stat().st_size, path.stat().st_ino != first.st_ino) == (first.st_size, True)
    assert first.st_size > 100


@each_writer
@pytest.mark.parametrize(
    "content",
    [
        LOG.read_bytes(),
        b"<!DOCTYPE html>\n<html>My own page</html>",
        b"### My notes\n",
        b"name,task,latency_ms\nmm,prefill,2.5\n",
        b"name,repeat,task,latency_ms\nmm,1,prefill,2\n",
        b"PAR1 and the rest",
    ],
    ids=["log", "page", "notes", "tasks", "tasks like a plan", "binary"],
)
def test_a_users_file_is_left_alone(writers, name, content):
    Path(name).write_bytes(content)
    with pytest.raises(GpuwhyError, match="left alone"):
        writers[name](name)
    assert Path(name).read_bytes() == content


@each_writer
def test_a_full_disk_leaves_no_part_and_spares_the_earlier_file(writers, name):
    writers[name](name)
    before = files()
    for path in (name, f"new-{name}"):
        with pytest.raises(GpuwhyError, match="cannot be written"):
            on_a_full_disk(writers[name], path)
    assert files() == before


@pytest.mark.parametrize(
    "command",
    [
        ("diagnose", "d/a.csv", "--html", "out"),
        ("reorder", LAYER, LAYER, "--device", "T4", "-o", "out"),
        ("fleet", "d", "--workers", 1, "--csv", "out"),
    ],
    ids=lambda command: command[0],
)
def test_a_command_says_that_the_disk_is_full(cli, command):
    assert cli(*command).returncode == 0
    before = files()
    assert "cannot be written" in cli.refusal(*command, preexec_fn=full_disk, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert files() == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("convert", "-o", "d/a.csv", "d/b.csv"), "left alone"),
        (("convert", "d", "-o", "d/a.csv"), "left alone"),
        (("diagnose", "--html", "d/a.csv", "d/b.csv"), "not HTML"),
        (("diagnose", "absent.csv", "--html", "absent/report.html"), "no folder"),
        (("diagnose", "absent.csv", "--html", "d"), "is a folder"),
        (("diagnose", "absent.csv", "--html", "d/a.csv/report.html"), "Not a directory"),
        (("fleet", "d", "--html", "out", "--csv", "out"), "another output"),
        (("reorder", "absent.csv", LAYER, "-o", "d/a.csv"), "not a plan"),
        (("run", "-o", "out", "--html", "out", "--", "touch", "ran"), "another output"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_command_refuses_before_it_works(cli, command, cause):
    before = files()
    assert cause in cli.refusal(*command)
    assert files() == before


@pytest.mark.parametrize(
    "job",
    [
        (sys.executable, "train.py"),
        (sys.executable, "-m", "train"),
        ("sh", "-c", "python ./train.py --fast"),
        ("echo", "--script=train.py"),
        ("echo", "."),
    ],
)
def test_force_spares_the_files_of_the_job(cli, job):
    Path("train.py").write_text("open('ran', 'w')")
    before = files()
    assert "also an input" in cli.refusal("run", "--force", "-o", "train.py", "--", *job)
    assert files() == before


@pytest.mark.parametrize(
    "command",
    [
        ("diagnose", LOG, "--html"),
        ("compare", LOG, LOG, "--html"),
        ("predict", LAYER, "--device", "T4", "--html"),
        ("fleet", "d", "--workers", 1, "--csv"),
        ("reorder", LAYER, LAYER, "--device", "T4", "-o"),
        ("convert", LOG, "-o"),
        ("convert", LAYER, "-o"),
    ],
    ids=lambda command: command[0],
)
def test_force_replaces_a_users_file(command):
    (path := Path("mine.csv")).write_text("my notes")
    with pytest.raises(GpuwhyError, match=r"left alone.*--force"):
        invoke(*command, path)
    assert invoke(*command, path, "--force").exit_code == 0
    assert path.stat().st_size > 100


@pytest.mark.parametrize(
    "command",
    [
        ("diagnose", "d", "--html", "d/a.csv"),
        ("convert", "d/a.csv", "-o", "d/a.csv"),
        ("fleet", "d", "--csv", "d/b.csv"),
        ("predict", "model.py:build", "--device", "T4", "--html", "model.py"),
        ("reorder", "model.py:build", LAYER, "-o", "model.py"),
        ("reorder", LAYER, LAYER, "--device", "card.json", "-o", "card.json"),
        ("search", "example", "--device", "card.json", "--html", "card.json"),
        ("search", "example", "--device", "T4", "--storage", "sqlite:///study.db", "--html", "study.db"),
    ],
    ids=lambda command: command[0],
)
def test_force_spares_every_input(command):
    for name in ("model.py", "card.json", "study.db"):
        Path(name).write_text("mine")
    before = files()
    with pytest.raises(GpuwhyError, match="also an input"):
        invoke(*command, "--force")
    assert files() == before


def test_every_command_that_writes_a_file_takes_force():
    commands = typer.main.get_command(build_app([])).commands
    flags = {name: {flag for option in command.params for flag in option.opts} for name, command in commands.items()}
    writing = {name for name in flags if flags[name] & {"--output", "--html", "--csv"}}
    assert writing == {name for name in flags if "--force" in flags[name]} > {"diagnose"}


def test_a_script_cannot_record_over_itself():
    Path("train.py").write_text(source := "import gpuwhy\nwith gpuwhy.record('train.py', overwrite=True): pass")
    assert "also an input" in subprocess.run([sys.executable, "train.py"], capture_output=True, text=True).stderr
    assert Path("train.py").read_text() == source


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("alias", ["d/../in", "soft", "hard"])
def test_an_input_is_known_by_any_alias(alias, force):
    Path("in").write_bytes(EARLIER)
    Path("soft").symlink_to("in")
    Path("hard").hardlink_to("in")
    for output, given in ((alias, "in"), ("in", alias)):
        with pytest.raises(GpuwhyError, match="also an input"):
            check_output(output, FLEET_TABLE, [given], force=force)


def test_an_earlier_output_that_is_now_an_input_is_kept(cli, writers):
    writers["plan.csv"]("plan.csv")
    writers["table.csv"]("table.csv")
    before = files()
    with pytest.raises(GpuwhyError, match="also an input"):
        gpuwhy.reorder("plan.csv", device="T4").save("plan.csv")
    with pytest.raises(GpuwhyError, match="also an input"):
        gpuwhy.convert(gpuwhy.read("table.csv"), "table.csv")
    with Path("table.csv").open() as table:
        assert "also an input" in cli.refusal("convert", "-", "-o", "table.csv", stdin=table)
    assert files() == before


@pytest.mark.parametrize("name", ["d/all.csv", "d/all.parquet"])
def test_convert_does_not_read_its_own_output(name):
    lines = LOG.read_text().splitlines(keepends=True)
    Path("d/a.csv").write_text("".join(lines[:-20]))
    first, content = gpuwhy.convert("d", name), Path(name).read_bytes()
    assert (gpuwhy.convert("d", name), Path(name).read_bytes()) == (first, content)
    Path("d/a.csv").write_text("".join(lines))  # the log has grown
    assert gpuwhy.convert("d", name) == gpuwhy.convert(["d/a.csv", "d/b.csv"], "elsewhere.csv") != first


@pytest.mark.parametrize("gone", [["a.csv"], ["a.csv", "b.csv"]])
def test_convert_keeps_a_table_whose_logs_are_gone(gone):
    gpuwhy.convert("d", "d/all.csv")
    for name in gone:
        Path("d", name).unlink()
    before = files()
    with pytest.raises(GpuwhyError, match="samples that the other files lack"):
        gpuwhy.convert("d", "d/all.csv")
    assert files() == before


def test_reports_among_the_logs_are_not_read(cli):
    command = ("fleet", "d", "--workers", 1, "--csv", "d/groups.csv", "--html", "d/report.html")
    diagnosis = gpuwhy.diagnose("d")
    assert cli.json(*command) == cli.json(*command)
    assert gpuwhy.diagnose("d").to_dict() == diagnosis.to_dict()


def test_links_and_permissions_stay():
    Path("link").symlink_to("d/table")
    write_output("link", FLEET_TABLE, [EARLIER])
    Path("plain").touch()
    assert Path("d/table").stat().st_mode == Path("plain").stat().st_mode
    Path("d/table").chmod(0o640)
    write_output("link", FLEET_TABLE, [LATER])
    assert (Path("link").is_symlink(), Path("d/table").read_bytes()) == (True, LATER)
    assert stat.S_IMODE(Path("d/table").stat().st_mode) == 0o640


def test_pipes_and_open_files_are_written_in_place():
    os.mkfifo("pipe")
    with subprocess.Popen(["cat", "pipe"], stdout=subprocess.PIPE) as reader:
        write_output("pipe", FLEET_TABLE, [LATER])
        assert reader.stdout.read() == LATER
    with Path("job.log").open("wb", buffering=0) as log:
        log.write(b"before\n")
        write_output(f"/dev/fd/{log.fileno()}", FLEET_TABLE, [LATER])
        log.write(b"after\n")
    assert Path("job.log").read_bytes() == b"before\n" + LATER + b"after\n"


def test_a_report_goes_to_standard_output(cli):
    piped = cli("diagnose", LOG, "--html", "/dev/stdout", "--force").stdout
    with Path("out").open("w") as file:
        subprocess.run([sys.executable, "-m", "gpuwhy", "diagnose", LOG, "--html", "/dev/stdout"], stdout=file)
    assert Path("out").read_text() == piped
    assert piped.startswith("<!DOCTYPE html>")
    assert "Starved" in piped.rpartition("</html>")[2]


def test_a_file_that_is_mounted_alone_is_written_in_place(monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(Path, "replace", busy)
    Path("out").write_bytes(EARLIER)
    for content in (LATER, EARLIER):
        write_output("out", FLEET_TABLE, [content])
        assert files() == {
            Path("out"): content,
            Path("d/a.csv"): LOG.read_bytes(),
            Path("d/b.csv"): OTHER_LOG.read_bytes(),
        }
