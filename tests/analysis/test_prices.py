import pytest

import gpuwhy
from tests.render.logs import Stretch, capped, hot, idle, telemetry, write_csv


def priced(*gpus, without=(), hour=3600, kwh=None):
    """By default a second costs 1."""
    return gpuwhy.diagnose(telemetry(*gpus, without=without), price_per_gpu_hour=hour, price_per_kwh=kwh)


def test_time_and_energy_add_up():
    diagnosis = priced([idle(40), Stretch(60)], kwh=3600)
    assert diagnosis.cost.total == pytest.approx(100 + 2.2 + 18)
    assert diagnosis.cost.lost == diagnosis.findings[0].lost_money == pytest.approx(40 + 2.2)
    assert diagnosis.cost.lost_per_day == pytest.approx(42.2 * 864)


def test_the_power_wall_is_never_priced_as_waste():
    diagnosis = priced([capped(100, 1057.5)], kwh=1)
    assert diagnosis.budget_s.throttled == pytest.approx(25)
    assert diagnosis.cost.lost == 0
    assert [finding.lost_money for finding in diagnosis.findings if finding.code == "power_wall"] == [None]
    assert priced([capped(5, 705), Stretch(95)]).cost.lost == 0  # too brief to be listed


def test_other_limiters_are_priced():
    assert priced([capped(100, 1057.5, limit_w=250)]).cost.lost == pytest.approx(25)
    assert priced([capped(100, 1057.5), hot(100, 705)]).cost.lost == pytest.approx(50)


def test_the_findings_add_up_to_what_was_lost():
    diagnosis = priced([Stretch(100)], [Stretch(100)], [hot(100, 705)])
    assert diagnosis.cost.lost == sum(finding.lost_money or 0 for finding in diagnosis.findings) > 50


def test_energy_that_is_not_logged_is_not_free():
    diagnosis = priced([Stretch(100)], without=["power_w"], hour=None, kwh=0.3)
    assert diagnosis.cost is None
    assert "no_power" in [note.code for note in diagnosis.notes]


def test_the_command_prints_money(cli, tmp_path):
    log = write_csv(tmp_path / "log.csv", telemetry([idle(40), Stretch(60)]))
    assert "40.00" in cli("diagnose", log, "--price-per-gpu-hour", 3600).stdout
    assert cli.json("diagnose", log, "--price-per-gpu-hour", 3600)["cost"]["budget"]["idle"] == pytest.approx(40)
