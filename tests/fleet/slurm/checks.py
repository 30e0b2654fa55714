from gpuwhy.readers.slurm.read import read_saved
from gpuwhy.readers.slurm.records import joined
from gpuwhy.readers.source import Source
from tests.fleet.slurm.run_jobs import ODD_NAME


def assert_are_the_jobs_that_ran(folder):
    """Those of `run_jobs`, the same from local time, from Unix time with every field, and from JSON."""
    local, *others = (
        joined([read_saved(Source.open(folder / name))]).rows.drop("until_s")
        for name in ("sacct-local.txt", "sacct-unix.txt", "sacct.json")
    )
    assert [other.rows() for other in others] == [local.rows()] * 2
    jobs = {row["job"]: row for row in local.iter_rows(named=True)}
    gpus = {"1_7": 2, "1_8": 2, "3+0": 2, "3+1": 1, "5": 0, "6": 1, "7": 4}
    assert {job: row["gpus"] for job, row in jobs.items()} == gpus
    assert [jobs[job]["raw_id"] for job in ("1_7", "1_8", "3+1")] == ["2", "1", "4"]
    assert (jobs["1_7"]["job_name"], jobs["6"]["state"], jobs["6"]["partition"]) == (ODD_NAME, "REQUEUED", "serve")
    running = {"state": "RUNNING", "end_s": None, "nodes": "gpu[08-09]", "limit_s": 36 * 3600, "user": "root"}
    assert {key: jobs["7"][key] for key in running} == running
