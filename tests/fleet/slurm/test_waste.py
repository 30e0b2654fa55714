"""What is called waste, what its owner is told, and what is stalled now."""

import json

import pytest

import gpuwhy
from tests.fleet.slurm.site import ALL, FREE, HUNG, Job, Site, busy, idle, moment, small, then


def job_of(fleet, user):
    return next(job for job in fleet.jobs if job.owner == user)


def test_a_quiet_model_is_waste_except_where_requests_are_served(two_days):
    def wasted(**options):
        return {group.name: group.wasted_gpu_hours for group in gpuwhy.diagnose_fleet(*two_days, **options).groups}

    assert wasted()["eve"] > 23
    assert (wasted(serving="ser*")["eve"], wasted(serving="serve")["cy"]) == (0, wasted()["eve"])
    assert "30 GiB of memory" in job_of(gpuwhy.diagnose_fleet(*two_days), "cy").verdict


def test_namespaces_that_do_not_serve_waste_too(history_file):
    assert gpuwhy.diagnose_fleet(history_file, serving="team-c").model_loaded_gpu_hours == pytest.approx(2)
    assert gpuwhy.diagnose_fleet(history_file, serving="team-a").model_loaded_gpu_hours == 0


def test_a_job_on_one_gpu_of_four_is_told_to_ask_for_one(two_days):
    fleet = gpuwhy.diagnose_fleet(*two_days, labels={"user": "ana"})
    assert (fleet.jobs[0].used_gpu_count, fleet.jobs[0].advice[:21]) == (1, "Ask for 1 GPU, not 4,")
    assert "notebook" not in str(fleet)


@pytest.mark.parametrize(
    ("reads", "other", "fits", "freed"),
    [
        (small, None, "a 1g.10gb MIG slice", 6),
        (lambda *_: (10, 4, 15_000, 90), None, "a 2g.20gb MIG slice", 5),
        (lambda *_: (5, 2, 5000, 90), ("Tesla T4", 15_360), "one Tesla T4", 7),
        (lambda *_: (10, 4, 70_000, 90), None, None, None),
        (lambda *_: (96, 50, 5000, 330), None, None, None),
        (lambda _, hours: (96, 50, 5000, 330) if 2 < hours < 3 else small(0, 0), None, None, None),
    ],
)
def test_a_smaller_gpu_must_hold_both_memory_and_activity(tmp_path, reads, other, fits, freed):
    site = Site(
        [Job("1", "ana", {"gpu01": (0,)}, 0, 7, reads)], 7, {"gpu01": 1, "gpu02": 1}, {"gpu02": other} if other else {}
    )
    found = [(job.fits, job.freed_gpu_hours) for job in gpuwhy.diagnose_fleet(*site.write(tmp_path)).oversized_jobs]
    assert found == ([(fits, pytest.approx(freed))] if fits else [])


@pytest.fixture(scope="module")
def now(tmp_path_factory):
    jobs = [
        Job("1", "ana", {"gpu01": ALL}, 0, None, then(HUNG, 1)),
        Job("2_3", "ben", {"gpu02": (0,)}, 0, None, then(FREE, 2)),
        Job("4", "cy", {"gpu03": (0,)}, 0, None, then(FREE, 3.5)),  # not for long enough
        Job("5", "dee", {"gpu04": (0,)}, 0, 3.9, idle),  # over
        Job("6", "eve", {"gpu05": (0, 1)}, 0, None, lambda rank, hours: (busy, idle)[rank](rank, hours)),
        Job("7", "fay", {"gpu06": (0,)}, 0, None, lambda *_: (0, 0, 60_000, 70), partition="serve"),
    ]
    nodes = {node: len(gpus) for job in jobs for node, gpus in job.gpus.items()}
    return Site(jobs, 4, nodes).write(tmp_path_factory.mktemp("now"))


def test_cron_learns_what_is_stalled_now(now, cli):
    done = cli("fleet", *now, "--stalled-for", "1h", "--until", moment(4), "--serving", "serve", "--json")
    jobs = json.loads(done.stdout)["stalled_jobs"]
    assert done.returncode == 1
    assert [(job["id"], job["owner"], job["state"]) for job in jobs] == [("1", "ana", "hung"), ("2_3", "ben", "idle")]
    assert [job["stalled_s"] for job in jobs] == [3 * 3600, 2 * 3600]


def test_a_job_that_slurm_suspended_is_not_stalled(now, tmp_path):
    (sacct := tmp_path / "sacct.txt").write_text(now[1].read_text().replace("ben|lab|batch|RUNNING", "ben|||SUSPENDED"))
    fleet = gpuwhy.diagnose_fleet(now[0], sacct, stalled_for="1h", until=moment(4), serving="serve")
    assert [job.id for job in fleet.stalled_jobs] == ["1"]


def test_nothing_stalled_is_exit_0(now, cli):
    done = cli("fleet", *now, "--stalled-for", "5h", "--until", moment(4))
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "No job is idle or hung now.")


def test_old_samples_do_not_pass_for_all_is_well(now, cli):
    assert "cannot be told" in cli.refusal("fleet", *now, "--stalled-for", "1h")


def test_nor_do_old_records(now, tmp_path):
    (sacct := tmp_path / "sacct.txt").write_text(Site([Job("1", "ana", {"gpu01": ALL}, 0, None)], 2).sacct())
    with pytest.raises(gpuwhy.GpuwhyError, match="sacct's output is old"):
        gpuwhy.diagnose_fleet(now[0], sacct, stalled_for="1h", until=moment(4))
