import json
import shutil
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest

import gpuwhy
from gpuwhy.model.memory import Memory
from gpuwhy.profile_file import devices_listed, profile_for, save_profile
from scripts import make_schema
from tests.simulator.tables import LAYER, MATMUL, kernels

PRICES = {"T4": 0.35, "L4": 0.7, "H100": 3.2}


def words(result):
    return " ".join(str(result).split())


def test_each_entry_is_that_gpus_own_prediction_with_its_cost(cli):
    prices = [word for name, price in PRICES.items() for word in ("--price", f"{name}={price}")]
    output = cli.json("predict", LAYER, "--device", "T4, L4,A100,H100", "--loops", 3, *prices)
    definitions = json.loads(make_schema.PATH.read_text())["$defs"]
    jsonschema.validate(output, {"$defs": definitions, "$ref": "#/$defs/predict-several"})
    assert output == gpuwhy.predict(LAYER, device=["T4", "L4", "A100", "H100"], loops=3, prices=PRICES).to_dict()
    t4, _, a100, h100 = output["predictions"]
    assert h100 == gpuwhy.predict(LAYER, device="H100", loops=3, prices={"NVIDIA H100 80GB HBM3": 3.2}).to_dict()
    assert t4["sustained"]["latency_ms"] > t4["latency_ms"]
    assert t4["cost_per_step"] == pytest.approx(0.35 * t4["sustained"]["latency_ms"] / 3 / 3.6e6)
    assert (a100["price_per_hour"], a100["cost_per_step"]) == (None, None)


def test_the_text_names_the_quickest_and_the_cheapest():
    work = kernels(MATMUL | {"dtype": "fp16"})
    choice = gpuwhy.predict(work, device=["T4", "H100"], prices={"T4": 0.01, "H100": 30})
    assert words(choice).startswith("H100 is the quickest")
    assert "T4 is the cheapest, at" in words(choice)
    assert "overlaps" not in words(choice)
    assert max(map(len, str(choice).splitlines())) <= 80
    close = gpuwhy.predict(work, device=["H100", "H200", "T4"], prices={"H100": 3, "H200": 3.01})
    assert "cheapest of those with a price" in words(close)
    assert "range overlaps that of" in words(close)
    assert "at 3.20 an hour" in words(gpuwhy.predict(work, device="H100", prices={"H100": 3.2}))


def test_a_gpu_without_the_memory_or_the_precision_has_a_row_and_is_not_recommended():
    work = replace(kernels(MATMUL | {"dtype": "bf16"}), memory=Memory(weights_mib=25_000))
    devices = ["L4", "V100-32GB", "A100-80GB"]
    choice = gpuwhy.predict(work, device=devices, prices=dict(zip(devices, (0, 0, 9), strict=True)))
    assert [(p.fits, p.cost_per_step is None) for p in choice.predictions] == [(False, True), *[(True, False)] * 2]
    assert words(choice).startswith("A100-80GB alone suits this work")
    assert "L4 does not fit: needs 24.4 GiB" in words(choice)
    assert "no BF16 units" in words(choice)
    assert words(gpuwhy.predict(work, device=devices[:2])).startswith("None of these GPUs suits this work")


def test_a_comma_in_a_path_or_a_name_does_not_divide_it(cli, tmp_path):
    odd = tmp_path / "mine,T4.json"
    save_profile(replace(profile_for("T4"), name="Mine, tuned"), odd)
    assert gpuwhy.predict(LAYER, device=str(odd)).device == "Mine, tuned"
    assert gpuwhy.predict(LAYER, device="A100, 80GB").device == "NVIDIA A100-SXM4-80GB"
    plain = shutil.copy(odd, tmp_path / "plain.json")
    assert devices_listed(f"L4,{odd},H100, PCIe,{plain}") == ["L4", str(odd), "H100, PCIe", str(plain)]
    choice = gpuwhy.predict(LAYER, device=f"L4,{odd}", prices={"Mine, tuned": 1})
    assert [p.price_per_hour for p in choice.predictions] == [None, 1]
    kept = odd.read_text()
    assert "input" in cli.refusal("predict", LAYER, "--device", f"L4,{odd}", "--html", odd)
    assert odd.read_text() == kept


def test_timings_are_moved_from_the_gpu_that_took_them():
    work = kernels(MATMUL | {"latency_ms": 40.0})
    with pytest.raises(gpuwhy.GpuwhyError, match="--measured-on"):
        gpuwhy.predict(work, device=["T4", "H100"])
    for given, options in ((work, {"measured_on": "T4"}), (replace(work, measured_on="Tesla T4"), {})):
        t4, h100 = gpuwhy.predict(given, device=["T4", "H100"], **options).predictions
        assert t4.sum_of_kernels_ms == pytest.approx(40)
        assert h100.latency_ms < 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "T4,T5"}, "Unknown device 'T5'"),
        ({"device": ","}, "Unknown device ','"),
        ({"device": []}, "empty"),
        ({"device": "T4,L4", "prices": {"H100": 3}}, "price for H100, but the prediction is for Tesla T4 and"),
        ({"device": "T4,L4", "prices": {"T4": -1}}, "price of T4"),
        ({"device": "T4,L4", "prices": {"T4": float("nan")}}, "price of T4"),
        ({"device": "T4,L4", "prices": {"T4": "1"}}, "prices must be"),
        ({"device": "T4,L4", "prices": {"T4": 1, "Tesla T4": 2}}, "two prices"),
        ({"device": "H100,T4", "power_limit_w": 500}, "out of range for Tesla T4"),
    ],
)
def test_bad_devices_and_prices_are_refused(options, message):
    with pytest.raises(gpuwhy.GpuwhyError, match=message):
        gpuwhy.predict(LAYER, **options)


@pytest.mark.parametrize("fixes", [[], ["pin_memory"]])
def test_a_trace_is_priced_by_one_of_its_steps(fixes):
    trace = Path(__file__).parents[1] / "measured/llm_eager_decode.trace.json.zst"
    steps = gpuwhy.diagnose(trace).gpus[0].kernels.steps
    found = gpuwhy.predict(trace, device="H100", prices={"H100": 3600.0}, fixes=fixes)
    assert steps.count > 1
    assert 1000 * found.cost_per_step == pytest.approx(steps.untraced_ms if fixes else steps.traced_ms, rel=0.05)
