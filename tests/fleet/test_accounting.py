"""Who is charged for what."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.fleet.accounting.uses import USES, WASTE
from tests.fleet import history

HOUR = 120  # samples
BUSY = {"gpu_util": 100, "mem_util": 50, "power_w": 300.0, "sm_clock": 1410, "temp": 60, "mem_used": 40_000}
IDLE = BUSY | {"gpu_util": 0, "mem_util": 0, "power_w": 60.0, "sm_clock": 210, "mem_used": 0}


def gpu(*spells, host="a", index=0):
    """Each spell is a number of samples and its columns."""
    frames = [pl.DataFrame({"at": range(count), **columns}).drop("at") for count, columns in spells]
    rows = pl.concat(frames, how="diagonal_relaxed")
    identity = {"host": pl.lit(host), "gpu": index, "name": pl.lit("NVIDIA A100-SXM4-80GB")}
    return rows.with_columns(timestamp=history.START_S + 30 * pl.int_range(pl.len()), **identity)


@pytest.fixture(scope="module")
def fleet_of(tmp_path_factory):
    def diagnose(*gpus, **asked):
        path = tmp_path_factory.mktemp("fleet") / "log.parquet"
        pl.concat(gpus, how="diagonal_relaxed").write_parquet(path)
        return gpuwhy.diagnose_fleet(path, **asked)

    return diagnose


def hours_by_name(fleet):
    return {group.name: round(group.gpu_hours, 3) for group in fleet.groups}


@pytest.mark.parametrize(
    ("by", "some"),
    [
        ("pod", {"train-1": 1, "team-a/slice": 1, "team-b/slice": 1, "(no pod)": 2, "(unallocated)": 1.071}),
        ("slurm_job", {"4711": 2, "loader": 1.5}),
        ("hpc_job", {"4711": 2, "(no hpc_job)": 8.429}),
        ("Hostname", {"node-a": 3.5, "node-b": 4, "node-c": 4}),
        ("model", {"NVIDIA A100-SXM4-80GB": 11.5}),
        ("gpu", {"node-a/1": 1.5, "node-b/0": 2}),
        ("mig_profile", {"3g.40gb": 0.857, "1g.10gb": 0.286}),
        ("cluster", {"west": 4}),
        ("namespace,host", {"team-b/node-a": 2, "(unallocated)/node-a": 0.5}),
    ],
)
def test_every_grouping_adds_up(history_file, by, some):
    fleet = gpuwhy.diagnose_fleet(history_file, by=by)
    assert some.items() <= hours_by_name(fleet).items()
    for key in ("gpu_hours", "idle_gpu_hours", "energy_kwh", "wasted_gpu_hours"):
        assert sum(getattr(group, key) for group in fleet.groups) == pytest.approx(getattr(fleet, key))


def test_jobs_are_ranked_with_their_verdicts_and_prices(history_file):
    fleet = gpuwhy.diagnose_fleet(history_file, price_per_gpu_hour=2, price_per_kwh=0.5)
    assert [(job.name, job.cause, job.bottleneck) for job in fleet.jobs] == [
        ("job 4711", "waiting", "waiting"),
        ("team-b/loader", "starved", "starved"),
        (f"team-c/{history.ODD_POD}", "idle", "idle"),
        ("team-b/notebook", "idle", "idle"),
    ]
    assert [job.name for job in fleet.model_loaded_jobs] == ["team-c/chat"]
    assert fleet.jobs[0].wasted_cost == pytest.approx(2 * 2 + 0.16 * 0.5)
    assert fleet.cost == pytest.approx(2 * history.GPU_HOURS + 0.5 * history.ENERGY_KWH)


def test_default_fields_name_those_worth_switching_on(history_file):
    finding = gpuwhy.diagnose_fleet(history_file).findings[-1]
    assert finding.code == "missing_fields"
    assert {"DCGM_FI_PROF_SM_ACTIVE", "DCGM_FI_DEV_CLOCKS_EVENT_REASONS"} <= set(finding.evidence.dcgm_fields)
    assert "EVENT_REASONS` (on dcgm-exporter 3.x, `DCGM_FI_DEV_CLOCK_THROTTLE_REASONS` instead)" in finding.advice
    assert "DCGM_FI_DEV_GPU_UTIL" not in finding.evidence.dcgm_fields


def test_a_job_on_several_hosts_is_one_job(fleet_of):
    fleet = fleet_of(*(gpu((HOUR, IDLE | {"job_id": "7", "user": "ann"}), host=host) for host in "abc"))
    assert [(job.name, job.owner, job.gpu_count, job.wasted_gpu_hours) for job in fleet.jobs] == [
        ("job 7", "ann", 3, 3)
    ]
    assert (fleet.by, hours_by_name(fleet)) == (("user",), {"ann": 3})


def test_a_label_of_ones_own_can_name_the_job(fleet_of):
    rows = gpu((HOUR, IDLE | {"lease": "x"}), (HOUR, IDLE))
    assert fleet_of(rows).allocated_gpu_hours == 0
    assert hours_by_name(fleet_of(rows, job_label="lease")) == {"x": 1, "(unallocated)": 1}


def test_a_short_pause_between_two_jobs_is_no_ones_waste(fleet_of):
    fleet = fleet_of(gpu((HOUR, BUSY | {"pod": "a"}), (3, IDLE), (HOUR, BUSY | {"pod": "b"})))
    assert (fleet.wasted_gpu_hours, fleet.unallocated_gpu_hours, fleet.idle_gpu_hours) == (0, 0.025, 0.025)


def test_work_with_no_label_is_not_unallocated(fleet_of):
    fleet = fleet_of(gpu((HOUR, BUSY | {"namespace": "a"}), (HOUR, BUSY), (HOUR, IDLE)))
    assert hours_by_name(fleet) == {"a": 1, "(no namespace)": 1, "(unallocated)": 1}


def test_two_containers_of_a_pod_are_one_holder(fleet_of):
    holders = (("a", "main"), ("a", "sidecar"), ("b", "main"))
    rows = [gpu((HOUR, BUSY | {"pod": pod, "container": name})) for pod, name in holders]
    assert hours_by_name(fleet_of(*rows, by="pod")) == {"a": 0.5, "b": 0.5}
    assert hours_by_name(fleet_of(*rows, by="container")) == {"main": 0.75, "sidecar": 0.25}


def test_only_a_quiet_server_counts_as_a_loaded_model(fleet_of):
    loaded = IDLE | {"mem_used": 60_000}
    requests = loaded | {"gpu_util": np.where(np.arange(20 * HOUR) % 40 == 0, 60, 0), "pod": "server"}
    fleet = fleet_of(
        gpu((20 * HOUR, requests)),
        gpu((HOUR, BUSY | {"pod": "finished"}), (19 * HOUR, loaded | {"pod": "finished"}), index=1),
        gpu((20 * HOUR, loaded | {"gpu_util": 8, "pod": "slow"}), index=2),
        gpu((20 * HOUR, IDLE | {"mem_used": 1500, "pod": "notebook"}), index=3),
    )
    assert [job.name for job in fleet.model_loaded_jobs] == ["server"]
    assert {job.name: job.cause for job in fleet.jobs} == {"notebook": "idle", "finished": "idle", "slow": "starved"}


def test_a_minute_of_bursts_is_not_a_quiet_server(fleet_of):
    bursts = BUSY | {"gpu_util": np.where(np.arange(60) % 5 == 0, 40, 0), "pod": "rank"}
    fleet = fleet_of(gpu((60, bursts)).with_columns(timestamp=history.START_S + pl.int_range(pl.len())))
    assert (fleet.model_loaded_gpu_hours, fleet.jobs[0].cause) == (0, "starved")


@pytest.mark.parametrize(("gpu_util", "is_told"), [(96, False), (70, True)])
def test_the_gaps_of_healthy_jobs_call_for_nothing(fleet_of, gpu_util, is_told):
    fleet = fleet_of(gpu((HOUR, BUSY | {"gpu_util": gpu_util, "pod": "a"})))
    assert fleet.starved_gpu_hours == pytest.approx(1 - gpu_util / 100)
    assert ("starved" in {finding.code for finding in fleet.findings}) == is_told


def test_a_word_for_nobody_is_no_owner(fleet_of):
    fleet = fleet_of(gpu((HOUR, IDLE | {"user": "ann"}), (HOUR, IDLE | {"user": "none"})))
    assert hours_by_name(fleet) == {"ann": 1, "(unallocated)": 1}


WORKLOAD, FREE = {"namespace": "team", "pod": "train"}, "(unallocated)"


@pytest.mark.parametrize(
    ("busy", "resting", "asked", "holder"),
    [
        (WORKLOAD, {"namespace": "infra"}, {}, FREE),
        ({"namespace": "team"}, {"namespace": "gpu-operator"}, {}, FREE),
        (WORKLOAD, {"namespace": "infra", "pod": "metrics-x1", "container": "exporter"}, {}, FREE),
        (WORKLOAD, {"namespace": "monitoring", "pod": "model", "container": "main"}, {}, "monitoring"),
        ({"namespace": "team"}, {"namespace": "other"}, {}, "other"),  # a site that drops the pod label
        (WORKLOAD, {"namespace": "infra"}, {"job_label": "namespace"}, "infra"),
    ],
)
def test_the_exporters_namespace_holds_no_gpu(tmp_path, busy, resting, asked, holder):
    listed = [
        history.Series(
            {"__name__": "DCGM_FI_DEV_GPU_UTIL", "Hostname": "a", "gpu": str(index), **labels},
            [(history.START_S + 30 * poll, gpu_util) for poll in range(HOUR)],
        )
        for index, (labels, gpu_util) in enumerate([(busy, 100), (resting, 0)])
    ]
    (path := tmp_path / "reply.json").write_text(json.dumps(history.reply(listed)))
    assert hours_by_name(gpuwhy.diagnose_fleet(path, by="namespace", **asked)) == {"team": 1, holder: 1}


def test_the_power_wall_is_sized_but_is_not_waste(fleet_of):
    at_wall = BUSY | {"power_w": 399.0, "sm_clock": 1269, "power_limit": 400, "pod": "heavy"}
    fleet = fleet_of(*(gpu((HOUR, at_wall), index=index) for index in range(3)), price_per_gpu_hour=1)
    assert fleet.power_wall_gpu_hours == pytest.approx(0.3)
    assert (fleet.wasted_gpu_hours, fleet.wasted_cost, fleet.jobs, fleet.slow_gpus) == (0, 0, (), ())


def test_slow_gpus_are_told_from_their_model(fleet_of):
    healthy = BUSY | {"power_limit": 400}
    odd = {
        "hot": healthy | {"sm_clock": 705, "temp": 89},
        "capped": healthy | {"sm_clock": 1128, "power_w": 249.0, "power_limit": 250},
        "slow": healthy | {"sm_clock": 1000 + np.arange(HOUR) % 7 * 15},
    }
    fleet = fleet_of(*(gpu((HOUR, odd.get(host, healthy)), host=host) for host in (*odd, *"abcd")))
    assert [(one.host, one.limiter, one.peer_clock_mhz) for one in fleet.slow_gpus] == [
        ("hot", "thermal", 1410),
        ("slow", None, 1410),
        ("capped", "power", 1410),
    ]
    assert fleet.throttled_gpu_hours == pytest.approx(0.5 + 0.2)


def test_what_the_fields_cannot_show_is_null(fleet_of):
    only_power, only_util = (fleet_of(gpu((HOUR, {name: 80.0, "pod": "a"}))) for name in ("power_w", "gpu_util"))
    assert (only_power.wasted_gpu_hours, only_power.idle_gpu_hours, only_power.unknown_gpu_hours) == (None, None, 1)
    assert (only_util.energy_kwh, only_util.throttled_gpu_hours, only_util.cost) == (None, None, None)
    assert "cannot be told" in only_power.verdict
    half_read = fleet_of(gpu((HOUR, BUSY | {"pod": "a"}), (HOUR, {"power_w": 80.0, "pod": "a"})))
    assert "Of 1 allocated GPU-hours the readings cannot tell" in half_read.verdict


SPELLS = st.tuples(
    st.integers(1, 40),
    st.fixed_dictionaries(
        {
            "gpu_util": st.sampled_from([None, 0, 3, 40, 100]),
            "mem_util": st.sampled_from([0, 50]),
            "power_w": st.sampled_from([60.0, 399.0]),
            "sm_clock": st.sampled_from([900, 1410]),
            "mem_used": st.sampled_from([0, 50_000]),
            "pod": st.sampled_from([None, "a", "b"]),
        }
    ),
)


@settings(max_examples=25)
@given(st.lists(SPELLS, min_size=2, max_size=6))
def test_every_second_and_joule_is_counted_once(fleet_of, spells):
    fleet = fleet_of(gpu(*spells), by="pod")
    hours = sum(count for count, _ in spells) / HOUR
    assert sum(fleet.hours_of(use) or 0 for use in USES) == pytest.approx(hours) == fleet.gpu_hours
    assert sum(sum(period.gpu_hours.values()) for period in fleet.timeline) == pytest.approx(hours)
    assert fleet.energy_kwh == pytest.approx(sum(count * one["power_w"] for count, one in spells) / HOUR / 1000)
    assert (fleet.wasted_gpu_hours or 0) == pytest.approx(sum(fleet.hours_of(use) or 0 for use in WASTE))
    for group in fleet.groups:
        assert min(group.hours_of(use) or 0 for use in USES) >= 0
        if pod := group.labels["pod"]:
            assert group.gpu_hours == pytest.approx(sum(count for count, one in spells if one["pod"] == pod) / HOUR)
    assert gpuwhy.to_html(fleet)
    assert max(map(len, str(fleet).splitlines())) <= 80
