"""What sacct prints. The fixtures are a real Slurm's; the layouts of newer releases are written here from its docs."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwhy import GpuwhyError
from gpuwhy.readers.slurm.node_lists import nodes_in
from gpuwhy.readers.slurm.read import read_saved
from gpuwhy.readers.slurm.records import joined
from gpuwhy.readers.source import Source
from tests.fleet.slurm.checks import assert_are_the_jobs_that_ran
from tests.fleet.slurm.cluster import ZONE
from tests.fleet.slurm.site import HEADER

FIXTURES = Path(__file__).with_name("fixtures")
SHORT = "JobID|Start|End|NodeList|AllocTRES\n"


def read(*texts):
    return joined([read_saved(Source(text.encode(), "jobs.txt")) for text in texts])


def test_a_real_slurms_three_outputs_agree(zone):
    zone(ZONE)
    assert_are_the_jobs_that_ran(FIXTURES)


def test_the_plain_table_is_refused_with_the_command_to_run():
    with pytest.raises(GpuwhyError, match=r"(?s)cuts long values short.*--parsable2"):
        read((FIXTURES / "sacct-table.txt").read_text())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("JobID|User|State\n1|ana|COMPLETED\n", "lacks Start, End and NodeList"),
        ("12|ana|COMPLETED|gpu01\n", "without its header"),
        (SHORT + "1|Ystday 12:00|Unknown|gpu01|\n", "SLURM_TIME_FORMAT"),
        ('{"jobs": [{"job_id": 1, "time": {"start": 5', "not the whole"),
    ],
)
def test_what_cannot_be_used_says_what_to_save(text, said):
    with pytest.raises(GpuwhyError, match=said):
        read(text)


@pytest.mark.parametrize(
    ("resources", "gpus", "is_divided"),
    [
        ("cpu=8,gres/gpu=4,node=1", 4, False),
        ("gres/gpu:a100=2,gres/gpu=2", 2, False),
        ("gres/gpu:a100=2,gres/gpu:v100=1", 3, False),
        ("gres/gpu=1,gres/gpumem=0,gres/gpuutil=99", 1, False),
        ("gres/gpu:1g.10gb=1,gres/gpu=1", 1, True),
        ("gres/shard=3", 0, True),
        ("cpu=8,mem=4G", 0, False),
    ],
)
def test_gpus_count_once(resources, gpus, is_divided):
    rows = read(f"{SHORT}1|1772409600|1772409700|gpu01|{resources}\n").rows
    assert rows.select("gpus", "is_divided").row(0) == (gpus, is_divided)


def test_jobs_that_never_started_are_left_out():
    waiting = "2_[1-9%2]|Unknown|Unknown|None assigned|\n3|None|2026-03-02T00:00:00|None assigned|\n"
    assert read(f"{SHORT}1|1772409600|Unknown|gpu01|\n{waiting}").rows["job"].to_list() == ["1"]


def test_a_job_in_two_days_files_counts_once_as_it_ended():
    days = (f"{SHORT}1|1772409600|{end}|gpu01|gres/gpu=1\n" for end in ("1772509600", "Unknown"))
    assert read(*days).rows["end_s"].to_list() == [1772509600]


def test_local_time_follows_summer_time(zone):
    zone(ZONE)
    spring, autumn = "1|2026-03-29T01:30:00|2026-03-29T03:30:00", "2|2026-10-25T02:40:00|2026-10-25T02:10:00"
    rows = read(f"{SHORT}{spring}|gpu01|\n{autumn}|gpu01|\n").rows
    assert (rows["end_s"] - rows["start_s"]).to_list() == [3600, 1800]


@given(st.text("ab| ;<é", max_size=12).map(lambda name: f"x{name}x"))
def test_a_jobs_name_may_hold_the_delimiter(name):
    fields = "7|7|ana|lab|batch|CANCELLED by 1000|1772409600|1772409700|01:40|UNLIMITED|gpu01|gres/gpu=1"
    row = read(f"{HEADER}\n{fields}|{name}\n").rows.row(0, named=True)
    assert (row["job_name"], row["user"], row["state"], row["limit_s"]) == (name, "ana", "CANCELLED", None)


def test_json_of_newer_releases():
    def number(value, **more):
        return {"set": True, "infinite": False, "number": value} | more

    job = {
        "job_id": 9,
        "user": "ana",
        "nodes": "gpu[01-02]",
        "state": {"current": ["RUNNING"], "reason": "None"},
        "array": {"job_id": 7, "task_id": number(0)},
        "het": {"job_id": 0, "job_offset": number(0, set=False)},
        "time": {"start": 1772409600, "end": 0, "elapsed": 60, "limit": number(0, infinite=True)},
        "tres": {"allocated": [{"type": "gres", "name": "gpu", "id": 1001, "count": 8}]},
    }
    rows = read(json.dumps({"jobs": [job], "meta": {"slurm": {}}})).rows
    assert rows.select("job", "raw_id", "state", "gpus", "end_s", "limit_s").row(0) == (
        "7_0",
        "9",
        "RUNNING",
        8,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("gpu[08-10,14]", "gpu08 gpu09 gpu10 gpu14"),
        ("a1,b[9-10]", "a1 b9 b10"),
        ("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2"),
        ("n[098-100]-ib", "n098-ib n099-ib n100-ib"),
    ],
)
def test_node_ranges(text, nodes):
    assert nodes_in(text) == nodes.split()


@pytest.mark.parametrize("text", ["gpu[01-0+", "gpu[a-b]", "n[1-999999999]"])
def test_a_broken_range_is_refused(text):
    with pytest.raises(GpuwhyError, match="NodeList"):
        nodes_in(text)


def test_a_line_that_could_be_two_users_is_skipped_and_counted():
    header, times = "JobID|Start|End|NodeList|JobName|User|Comment", "1772409600|1772409700|gpu01"
    records = read(f"{header}\n1|{times}|a|ben|ana|\n2|{times}|a|ana|\n")
    assert (records.rows["job"].to_list(), records.notes[0].code) == (["2"], "skipped_lines")


def test_another_delimiter_may_stand_in_a_name_too():
    header = "JobID;User;Start;End;NodeList;JobName\n"
    rows = read(f"{header}1;ana;1772409600;1772409700;gpu01;a;b|c\n").rows
    assert rows.select("user", "job_name").rows() == [("ana", "a;b|c")]
