"""Against a real server on loopback, back-filled with the known history."""

from unittest.mock import Mock

import httpx
import pytest

import gpuwhy
from gpuwhy.readers.prometheus import history as client
from tests.fleet import history
from tests.fleet.checks import assert_is_the_known_history, figures

WINDOW = {"since": history.START_S, "until": history.END_S}


def test_the_command_gets_the_known_totals(cli, prometheus):
    assert_is_the_known_history(cli.json("fleet", "--prometheus", prometheus, *history.WINDOW, "--workers", 2))


def test_the_server_and_a_saved_reply_agree(prometheus, history_file):
    live = gpuwhy.diagnose_fleet(prometheus=prometheus, by="pod", **WINDOW)
    assert figures(live) == figures(gpuwhy.diagnose_fleet(history_file, by="pod"))


def test_a_slice_that_is_too_large_is_halved(small_prometheus):
    query = {"query": '{Hostname="node-a"}[2h]', "time": history.END_S}
    assert httpx.get(f"{small_prometheus}/api/v1/query", params=query).status_code == 422
    assert_is_the_known_history(gpuwhy.diagnose_fleet(prometheus=small_prometheus, **WINDOW).to_dict())


def test_a_sample_on_the_edge_of_two_slices_is_fetched_once(prometheus, monkeypatch):
    """Counted as they arrive, since joining the slices would hide a repeat."""
    monkeypatch.setattr(client, "FIRST_SLICE_MS", 20 * 60_000 - 1)
    rows_of_arrays = Mock(wraps=client.rows_of_arrays)
    monkeypatch.setattr(client, "rows_of_arrays", rows_of_arrays)
    telemetry = gpuwhy.read_prometheus(prometheus, since=history.START_S - 1200 + 0.001, until=history.END_S + 600)
    assert len(telemetry.samples) == 6 * history.POLLS - len(history.GAP)
    fetched = sum(len(times_s) for call in rows_of_arrays.call_args_list for _, times_s, _ in call.args[0])
    assert fetched == sum(len(one.points) for one in history.series())


def test_diagnose_takes_one_job(cli, prometheus):
    answer = cli.json("diagnose", "--prometheus", prometheus, *history.WINDOW, "--label", "pod=train-1")
    assert [(gpu["host"], gpu["samples"], gpu["bottleneck"]) for gpu in answer["gpus"]] == [("node-a", 120, "busy")]


@pytest.mark.parametrize(
    ("labels", "gpu_hours"),
    [
        ({"pod": history.ODD_POD}, 2 * 2 / 7),
        ({"namespace": "team-a", "pod": "slice"}, 1),  # half of a shared GPU, though the other holder is filtered out
        (["namespace=team-b"], 3),
        (["pod=~train-.*|chat"], 3),
        (["host!=node-a"], 8),
        (["hostname=node-a", "gpu=1"], 1.5),
        (["hpc_job=4711"], 2),
        (["GPU_I_PROFILE=3g.40gb"], 2 * 3 / 7),
        (["DCGM_FI_DRIVER_VERSION=570", "model=~.*A100.*"], 8),
        (["cluster!~w.*"], 7.5),
    ],
)
def test_filters_mean_the_same_for_a_server_and_for_files(prometheus, history_file, labels, gpu_hours):
    assert gpuwhy.diagnose_fleet(prometheus=prometheus, labels=labels, **WINDOW).gpu_hours == pytest.approx(gpu_hours)
    assert gpuwhy.diagnose_fleet(history_file, labels=labels).gpu_hours == pytest.approx(gpu_hours)


@pytest.mark.parametrize("value", ['train-1"} or {gpu="0', 'train-1",gpu="0', "train-.*", "a\\", "a\nb", "é\u2028"])
def test_a_value_stays_a_value(prometheus, value):
    with pytest.raises(gpuwhy.GpuwhyError, match="has no GPU samples with pod="):
        gpuwhy.read_prometheus(prometheus, labels={"pod": value}, **WINDOW)


def test_any_label_groups(prometheus):
    fleet = gpuwhy.diagnose_fleet(prometheus=prometheus, by="DCGM_FI_DRIVER_VERSION", **WINDOW)
    assert {group.name: group.gpu_hours for group in fleet.groups} == pytest.approx({"550": 3.5, "570": 8})


def test_a_history_shorter_than_the_window_is_noted(prometheus):
    fleet = gpuwhy.diagnose_fleet(prometheus=prometheus, since="2d", until=history.END_S)
    assert fleet.gpu_hours == pytest.approx(history.GPU_HOURS)
    assert [note.message[:9] for note in fleet.notes if note.code == "short_history"] == ["The first"]
    stopped = gpuwhy.diagnose_fleet(prometheus=prometheus, since=history.START_S, until=history.END_S + 3600)
    assert any("60 min before the end asked for" in note.message for note in stopped.notes)


def test_the_exporter_is_not_charged_with_a_free_host(prometheus):
    fleet = gpuwhy.diagnose_fleet(prometheus=prometheus, since="2026-01-02", until="2026-01-03")
    assert {group.name: group.gpu_hours for group in fleet.groups} == {"team-a": 1, "(unallocated)": 1}


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"since": "1h"}, "no GPU samples from .* retention"),
        ({"labels": "tema=x", **WINDOW}, "no label tema; they have .*cluster"),
        ({"by": "tema", **WINDOW}, "no label 'tema'. They have: .*cluster"),
    ],
)
def test_an_empty_answer_says_why(prometheus, asked, message):
    with pytest.raises(gpuwhy.GpuwhyError, match=message):
        gpuwhy.diagnose_fleet(prometheus=prometheus, **asked)


def test_a_wrong_path_is_not_taken_for_an_empty_server(prometheus):
    with pytest.raises(gpuwhy.GpuwhyError, match="no Prometheus API here"):
        gpuwhy.read_prometheus(f"{prometheus}/nothing", **WINDOW)
