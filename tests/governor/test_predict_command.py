import pytest

import gpuwhy
from tests.governor.tables import LAYER, MATMUL, STREAM, kernels


def test_json_has_the_prediction_its_sum_and_a_sweep(cli):
    result = cli.json("predict", LAYER, "--device", "L4", "--loops", 24, "--timeline", "--sweep")
    assert result == gpuwhy.predict(LAYER, device="L4", loops=24, timeline=True, sweep=True).to_dict()
    assert result["error_range"]["low_ms"] < result["latency_ms"] < result["sum_of_kernels_ms"]
    assert result["energy_j"] == pytest.approx(result["mean_power_w"] * result["latency_ms"] / 1e3)
    assert [tick["t_ms"] for tick in result["timeline"][:3]] == [0, 20, 40]
    assert result["clock_pullers"][0]["name"].startswith("mlp_")
    latencies_ms = [point["latency_ms"] for point in result["sweep"]]
    assert latencies_ms[0] == result["latency_ms"]
    assert latencies_ms == sorted(set(latencies_ms))
    assert sum(point["least_energy"] for point in result["sweep"]) == 1


def test_text_answers_first_fits_80_columns_and_keeps_names_as_text(cli, tmp_path):
    table = tmp_path / "odd.csv"
    table.write_text(f"name,latency_ms,clock_mhz,compute_share\n[bold]\x07{'x' * 90},500,800,1\n")
    lines = cli("predict", table, "--device", "T4", "--lock-clock", 800, "--sweep").stdout.splitlines()
    assert lines[0].startswith("500 ms on Tesla T4, at 800 MHz")
    assert max(map(len, lines)) <= 80
    assert any("█" in line for line in lines)
    text = str(gpuwhy.predict(table, device="T4"))
    assert "[bold]" in text
    assert "\x07" not in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "T5"}, "Unknown device 'T5'"),
        ({}, "names no GPU.*--device"),
        ({"device": "T4", "timed": "often"}, "loop, burst, sequence"),
        ({"device": "T4", "loops": 0}, "loops"),
        ({"device": "T4", "power_limit_w": 0}, "power limit of 0 W"),
        ({"device": "T4", "lock_clock_mhz": float("nan")}, "locked clock"),
        ({"device": "T4", "loops": 10**7, "timeline": True}, "timeline"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(gpuwhy.GpuwhyError, match=message):
        gpuwhy.predict(LAYER, **options)


def test_a_bad_table_exits_2(cli, tmp_path):
    (tmp_path / "bad.csv").write_text("name,latency_ms\na,-1\n")
    assert "row 1 (line 2, 'a'), column latency_ms" in cli.refusal("predict", tmp_path / "bad.csv", "--device", "T4")


@pytest.mark.parametrize(("row", "bottleneck"), [(MATMUL, "compute_bound"), (STREAM, "bandwidth_bound")])
def test_a_prediction_can_be_diagnosed(row, bottleneck):
    prediction = gpuwhy.predict(kernels(row | {"repeat": 1000}), device="T4")
    telemetry = prediction.to_telemetry()
    gpu = gpuwhy.diagnose(telemetry).gpus[0]
    assert telemetry.simulated
    assert gpu.bottleneck == bottleneck
    assert "power" in gpu.limiters
    assert gpu.energy_j == pytest.approx(prediction.energy_j, rel=0.01)
