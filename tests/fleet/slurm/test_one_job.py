import re

import pytest

import gpuwhy
from tests.fleet import history
from tests.fleet.slurm.site import START_S, STEP_S, TWO_DAYS, Job, Site
from tests.fleet.slurm.test_join import SHARED
from tests.fleet.test_faulty_server import serving


def test_a_hang_has_its_time_and_its_nodes(two_days, cli):
    answer = cli.json("diagnose", *two_days, "--job", "111")
    job = answer["job"]
    assert (job["user"], job["state"], job["time_limit_s"]) == ("ben", "TIMEOUT", 48 * 3600)
    assert [gpu["peak_memory_mib"] for gpu in job["gpus"]] == [60_000] * 8
    assert {gpu["duration_s"] for gpu in answer["gpus"]} == {8 * 3600}
    (hang,) = job["events"]
    assert (hang["kind"], hang["hosts"], job["nodes"]) == ("waiting", ["gpu01", "gpu02"], ["gpu01", "gpu02"])
    assert hang["start_unix_s"] == pytest.approx(START_S + 38 * 3600, abs=STEP_S)


def test_text_and_page_tell_the_same_story(two_days):
    diagnosis = gpuwhy.diagnose_job(*two_days, job="110")
    assert "unused_gpu" in {finding.code for finding in diagnosis.findings}
    for shown in (" ".join(str(diagnosis).split()), gpuwhy.to_html(diagnosis)):
        assert "of ana (account vision, partition batch)" in shown
        assert "GPUs 1-3 of gpu01 ran nothing" in shown


@pytest.mark.parametrize("name", ["113_4", "117"])
def test_an_arrays_task_has_two_names(two_days, name):
    diagnosis = gpuwhy.diagnose_job(*two_days, job=name)
    assert (diagnosis.job.id, [(gpu.host, gpu.id) for gpu in diagnosis.gpus]) == ("113_4", [("gpu02", "0")])


def test_a_heterogeneous_job_is_all_of_its_parts(tmp_path):
    parts = [
        Job("3+0", "ana", {"gpu01": (0, 1)}, 1, 2, raw_id="3"),
        Job("3+1", "ana", {"gpu02": (2,)}, 1, 2, raw_id="4"),
    ]
    inputs = Site(parts, 3).write(tmp_path)
    assert [len(gpuwhy.diagnose_job(*inputs, job=name).gpus) for name in ("3", "3+1")] == [3, 1]


def test_a_running_job_has_no_end(two_days):
    job = gpuwhy.diagnose_job(*two_days, job=112).job
    assert (job.state, job.end_unix_s) == ("RUNNING", None)


def test_a_trouble_that_comes_and_goes_is_told_once_with_its_total(two_days):
    (event,) = gpuwhy.diagnose_job(*two_days, job=112).job.events
    assert re.match(r"On and off from 2026-03-03 00:01 UTC \(1\d times, 23.\d h in all\), GPU 2 of", event.summary)


def test_labels_need_no_records(tmp_path):
    logs, _ = TWO_DAYS.write(tmp_path, labelled=True)
    job = gpuwhy.diagnose_job(logs, job=111).job
    assert (len(job.gpus), job.user, job.events[0].kind) == (8, None, "waiting")


def test_on_a_shared_node_the_user_may_name_the_gpus(tmp_path):
    inputs = SHARED.write(tmp_path)
    with pytest.raises(gpuwhy.GpuwhyError, match=r"shared its node.*--label gpu=0"):
        gpuwhy.diagnose_job(*inputs, job=2)
    diagnosis = gpuwhy.diagnose_job(*inputs, job=2, labels=["gpu=~1|2"])
    assert [(gpu.bottleneck, gpu.duration_s) for gpu in diagnosis.gpus] == [("idle", 4 * 3600)] * 2


@pytest.mark.parametrize(
    ("job", "said"), [("113", "is an array.*113_4"), ("999", "no GPU job of that id"), ("111.batch", "Give --job 111")]
)
def test_a_job_that_is_not_there(two_days, job, said):
    with pytest.raises(gpuwhy.GpuwhyError, match=said):
        gpuwhy.diagnose_job(*two_days, job=job)


def test_a_pod_in_files(history_file, cli):
    by_name = cli.json("diagnose", history_file, "--job", "train-1")
    assert (by_name["job"]["namespace"], [gpu["duration_s"] for gpu in by_name["gpus"]]) == ("team-a", [3600])
    assert cli.json("diagnose", history_file, "--label", "pod=train-1")["gpus"] == by_name["gpus"]
    with pytest.raises(gpuwhy.GpuwhyError, match="team-a/slice and team-b/slice"):
        gpuwhy.diagnose_job(history_file, job="slice")
    assert gpuwhy.diagnose_job(history_file, job="team-b/slice").job.namespace == "team-b"


@pytest.fixture
def records(tmp_path):
    """For the known history: its labelled job, and one on a host whose samples name none."""
    rows = [f"4711|ben|{history.START_S - 5}|Unknown|node-c|gres/gpu=1", "9|cy|1767000000|1767000100|node-a|gres/gpu=1"]
    (path := tmp_path / "sacct.txt").write_text("\n".join(["JobID|User|Start|End|NodeList|AllocTRES", *rows]))
    return path


def test_a_server_gives_the_same_as_files(prometheus, history_file, records):
    window = {"since": history.START_S, "until": history.END_S}
    for job, inputs in (("4711", [records]), ("4711", []), ("team-a/train-1", [])):
        served = gpuwhy.diagnose_job(*inputs, job=job, prometheus=prometheus, **window)
        assert served.job == gpuwhy.diagnose_job(*inputs, history_file, job=job).job
    fleet = gpuwhy.diagnose_fleet(records, prometheus=prometheus, by="user", **window)
    assert (fleet.groups[0].name, fleet.groups[0].waiting_gpu_hours) == ("ben", pytest.approx(2))
    only = gpuwhy.diagnose_fleet(prometheus=prometheus, labels={"job": "4711"}, **window)
    assert only.gpu_hours == pytest.approx(2)


def test_only_the_jobs_nodes_and_hours_are_fetched(tmp_path):
    start_s = history.START_S + 1800
    (sacct := tmp_path / "sacct.txt").write_text(
        f"JobID|Start|End|NodeList|AllocTRES\n4711|{start_s}|{start_s + 1800}|node-c|gres/gpu=1\n"
    )
    with serving() as stand_in:
        assert gpuwhy.diagnose_job(sacct, job=4711, prometheus=stand_in.url).gpus[0].bottleneck == "waiting"
    (asked,) = [request.query for request in stand_in.requests if "query" in request.query]
    assert 'Hostname="node-c"' in asked["query"]
    assert int(re.search(r"\[(\d+)ms]", asked["query"])[1]) == pytest.approx(1000 * (1800 + 600), abs=5)
