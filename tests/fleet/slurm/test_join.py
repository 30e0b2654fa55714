"""Who is charged for which GPU."""

import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.fleet.slurm.allocations import NodeJobs
from gpuwhy.fleet.slurm.placing import NOBODY, POOLED, GpuSamples, placed
from tests.fleet.checks import figures
from tests.fleet.slurm.site import ALL, TWO_DAYS, Job, Site, idle

SHARED = Site(
    [Job("1", "ana", {"gpu01": (0, 3)}, 1, 5), Job("2", "ben", {"gpu01": (1, 2)}, 1, 5, idle)], 6, {"gpu01": 4}
)
BY_USER = {"ana": 120, "ben": 84, "cy": 24, "dee": 7, "eve": 24}


def held(*inputs, **options):
    fleet = gpuwhy.diagnose_fleet(*inputs, workers=1, **options)
    return {
        group.name: pytest.approx(hours, abs=0.01) for group in fleet.groups if (hours := group.allocated_gpu_hours)
    }


def codes(fleet):
    return {note.code for note in fleet.notes}


@pytest.mark.parametrize(
    ("by", "hours"),
    [
        (None, BY_USER),
        ("account", {"vision": 120, "lab": 139}),
        ("partition", {"batch": 235, "serve": 24}),
        ("job", {"100": 80, "101": 20, "110": 40, "111": 64, "112": 24, "113_4": 7, "118": 24}),
    ],
)
def test_plain_logs_are_grouped_by_what_slurm_knows(two_days, by, hours):
    assert held(*two_days, by=by) == hours


def test_the_command_names_who_wasted_most(two_days, cli):
    answer = cli.json("fleet", two_days[0], "-", "--by", "user", input=two_days[1].read_text())
    assert (answer["groups"][0]["name"], answer["gpu_hours"]) == ("ben", pytest.approx(13 * 48))
    assert answer["jobs"][0]["labels"]["state"] == "TIMEOUT"
    assert answer["unassigned_gpu_hours"] == 0


def test_a_label_with_the_raw_id_gives_the_same(tmp_path):
    assert held(*TWO_DAYS.write(tmp_path, labelled=True), by=["user"]) == BY_USER


def test_workers_do_not_change_the_answer(two_days):
    assert figures(gpuwhy.diagnose_fleet(*two_days, workers=2)) == figures(gpuwhy.diagnose_fleet(*two_days, workers=1))


@pytest.mark.parametrize(("label", "hours"), [("job=113", 7), ("job=117", 7), ("job=113_4", 7), ("user=ben", 84)])
def test_filters_know_slurms_names(two_days, label, hours):
    assert gpuwhy.diagnose_fleet(*two_days, labels=[label]).gpu_hours == pytest.approx(hours)


def test_a_shared_node_is_charged_to_nobody(tmp_path):
    fleet = gpuwhy.diagnose_fleet(*SHARED.write(tmp_path))
    assert [group.name for group in fleet.groups] == ["(unassigned)", "(unallocated)"]
    assert (fleet.unassigned_gpu_hours, fleet.jobs) == (pytest.approx(16), ())
    assert "unassigned" in codes(fleet)


def test_labels_divide_a_shared_node(tmp_path):
    fleet = gpuwhy.diagnose_fleet(*SHARED.write(tmp_path, labelled=True))
    assert (fleet.groups[0].name, fleet.groups[0].wasted_gpu_hours) == ("ben", pytest.approx(8))


def test_so_does_a_time_in_which_one_job_was_alone(tmp_path):
    site = Site([Job("1", "ana", {"gpu01": (0, 3)}, 0, 5), SHARED.jobs[1]], 6, {"gpu01": 4})
    assert held(*site.write(tmp_path)) == {"ana": 10, "ben": 8}


def test_so_do_the_starts_and_ends_of_jobs_that_use_all_they_hold(tmp_path):
    times = {"ana": (0, 3), "ben": (0, 4), "cy": (0, 5), "dee": (3, 6)}
    jobs = [Job(str(at), user, {"gpu01": (at % 3,)}, *hours) for at, (user, hours) in enumerate(times.items(), 3)]
    assert held(*Site(jobs, 6, {"gpu01": 4}).write(tmp_path)) == {"ana": 3, "ben": 4, "cy": 5, "dee": 3}


def test_a_process_outside_slurm_is_not_charged_to_a_job(tmp_path):
    job, stray = Job("1", "ana", {"gpu01": (0,)}, 2, 4, idle), Job("2", "root", {"gpu01": (3,)}, 0, 6)
    logs, sacct = Site([job, stray], 6, {"gpu01": 4}).write(tmp_path)
    sacct.write_text(Site([job], 6).sacct())
    assert "ana" not in held(logs, sacct)


def test_one_users_array_is_that_users_even_where_its_tasks_cannot_be_told_apart(tmp_path):
    inputs = Site([Job(f"1_{gpu}", "ana", {"gpu01": (gpu,)}, 1, 3) for gpu in ALL], 4, {"gpu01": 4}).write(tmp_path)
    assert (held(*inputs), held(*inputs, by="job")) == ({"ana": 8}, {"(unassigned)": 8})


def test_a_requeued_job_is_one_job_on_each_attempts_node(tmp_path):
    attempts = [Job("5", "ana", {"gpu01": ALL}, 0, 1, state="REQUEUED"), Job("5", "ana", {"gpu02": ALL}, 2, 4)]
    inputs = Site(attempts, 5).write(tmp_path)
    assert held(*inputs, by="job") == {"5": 12}
    assert gpuwhy.diagnose_job(*inputs, job=5).job.attempts == 2


def test_nodes_with_like_logs_stay_two(tmp_path):
    assert held(*Site([Job("5", "ana", {"gpu01": ALL, "gpu02": ALL}, 0, 2)], 3).write(tmp_path)) == {"ana": 16}


def test_logs_may_be_named_in_any_way_that_holds_the_node(two_days, tmp_path):
    for log in two_days[0].iterdir():
        shutil.copy(log, tmp_path / f"smi_{log.stem}.cluster.example_2026-03-02.csv")
    assert held(tmp_path, two_days[1]) == BY_USER


def test_local_times_are_in_this_machines_zone(tmp_path, zone):
    zone("EST5")
    fleet = gpuwhy.diagnose_fleet(*TWO_DAYS.write(tmp_path, offset_h=-5), since="2026-03-03T00:00Z")
    assert fleet.gpu_hours == pytest.approx(13 * 24)


def test_records_in_another_zone_than_the_logs_are_moved_and_that_is_said(two_days, tmp_path):
    (sacct := tmp_path / "sacct.txt").write_text(TWO_DAYS.sacct(offset_h=-8))
    assert held(two_days[0], sacct) == BY_USER
    assert "assumed_zone" in codes(gpuwhy.diagnose_fleet(two_days[0], sacct))


def test_records_that_explain_little_of_the_work_put_a_doubt_first(two_days, tmp_path):
    (sacct := tmp_path / "sacct.txt").write_text(Site(TWO_DAYS.jobs[1:2], 48).sacct())
    assert "outside Slurm's jobs" in gpuwhy.diagnose_fleet(two_days[0], sacct).verdict.partition(". ")[0]


def test_without_gpu_counts_a_job_alone_on_its_node_has_the_gpus_in_use(two_days, tmp_path):
    (sacct := tmp_path / "sacct.txt").write_text(TWO_DAYS.sacct().replace("gres/gpu", "other").replace("|", ";"))
    assert held(two_days[0], sacct) == BY_USER | {"ana": 90, "ben": 64}
    assert "no_gpu_counts" in codes(gpuwhy.diagnose_fleet(two_days[0], sacct))


def test_names_that_match_nothing_are_pointed_out(two_days, tmp_path):
    (sacct := tmp_path / "sacct.txt").write_text(TWO_DAYS.sacct().replace("gpu0", "node"))
    assert gpuwhy.diagnose_fleet(two_days[0], sacct).verdict.startswith("No sample could be joined")
    (note,) = gpuwhy.diagnose_fleet(*two_days, serving="serve,infer").notes
    assert note.message.startswith("No job ran in infer,")


def test_what_is_missing_is_named(two_days, cli, tmp_path):
    logs, sacct = two_days
    assert "Add the nodes' GPU logs" in cli.refusal("fleet", sacct)
    assert "--job ID" in cli.refusal("diagnose", sacct)
    assert "add --sacct" in cli.refusal("fleet", logs, "--by", "user")
    assert "sacct cannot be run here" in cli.refusal("fleet", logs, "--sacct", env={"PATH": str(tmp_path)})


@given(st.lists(st.tuples(st.sets(st.integers(0, 3), min_size=1), *[st.integers(0, 9)] * 2, st.integers(0, 15))))
def test_no_job_is_charged_with_another_jobs_work(wishes):
    """Jobs take any GPUs, and use any of them. What is not in use looks alike, so it may be exchanged."""
    time_s = np.arange(30.0, 12_000, 60)
    truth, works, jobs = np.full((4, len(time_s)), NOBODY), np.zeros((4, len(time_s)), bool), []
    for gpus, start, length, used in wishes:
        start_s, end_s = 600.0 * start, 600.0 * (start + length + 1)
        during = (time_s >= start_s) & (time_s < end_s)
        if (truth[list(gpus)][:, during] == NOBODY).all():
            for gpu in gpus:
                truth[gpu, during], works[gpu, during] = len(jobs), used >> gpu & 1
            jobs.append((str(len(jobs)), str(used % 2), start_s, end_s, len(gpus)))
    schema = {"job": str, "user": str, "start_s": float, "until_s": float, "gpus": int}
    rows = pl.DataFrame(jobs, schema, orient="row")
    rows = rows.with_columns(raw_id="job", account="user", partition="user", node_count=1, is_divided=False)
    samples = [GpuSamples(time_s, flags, flags, np.zeros_like(flags)) for flags in works]
    found = np.array(placed(samples, NodeJobs("n", rows, (0, 12_000)), ()))
    assert ((found != NOBODY).sum(axis=0) == (truth != NOBODY).sum(axis=0)).all()
    for row, job in enumerate(jobs):
        if (found == row).any():
            assert (works[found == row].sum(), (found == row).sum()) == (
                works[truth == row].sum(),
                (truth == row).sum(),
            )
        assert {jobs[other][1] for other in truth[works & (found == POOLED - row)]} <= {job[1]}
