"""The bundled profiles against public measurements of whole models, on which none of them is fitted."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from gpuwhy import kernels_of, predict
from gpuwhy.model.kernels import Kernels
from gpuwhy.profile_file import profile_for
from gpuwhy.readers.kernels.from_csv import read_kernel_table
from gpuwhy.simulator.cost.from_kernels import cost_kernels


@pytest.mark.parametrize(
    ("devices", "from_shapes", "most"),
    [(("T4", "L4"), True, 0.07), (("V100-PCIE-32GB",), True, 0.05), (("L4",), False, 0.05), (("T4",), False, 0.086)],
)
def test_whole_models_are_predicted_within_the_target(shared_data, devices, from_shapes, most):
    errors = []
    for row in csv.DictReader((shared_data / "latency/measured.csv").read_text().splitlines()):
        if row["device"] in devices:
            model = read_kernel_table(shared_data / "latency" / row["kernels"])
            if from_shapes:
                model = replace(model, table=model.table.with_columns(latency_ms=pl.lit(None, pl.Float64)))
            errors.append(
                predict(model, device=row["device"], timed="burst").latency_ms / float(row["measured_ms"]) - 1
            )
    assert len(errors) >= 3
    assert np.abs(errors).mean() < most


@pytest.mark.parametrize(("from_shapes", "moved"), [(True, False), (False, False), (False, True)])
def test_runs_that_the_model_was_not_shaped_on_lie_inside_the_stated_range(shared_data, from_shapes, moved):
    runs = pl.read_csv(shared_data / "latency/measured-gpt2.csv").select("kernels", "device", "measured_ms").rows()
    assert len(runs) == 4
    for name, device, measured_ms in runs:
        timed_on = {"T4": "L4", "L4": "T4"}[device] if moved else device
        model = read_kernel_table(shared_data / "latency" / name.replace(device.lower(), timed_on.lower()))
        if from_shapes:
            model = replace(model, table=model.table.with_columns(latency_ms=pl.lit(None, pl.Float64)))
        stated = predict(model, device=device, measured_on=timed_on, timed="burst").error_range
        assert stated.low_ms < measured_ms < stated.high_ms, name


def test_the_fitting_script_gives_a_profile_that_predicts_what_the_bundled_one_does(shared_data, monkeypatch):
    """Constants that the data hardly tells apart come out differently on another CPU, but their predictions do not."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    from fitting.fp32_gpus import l4
    from fitting.measurements import single_kernels, whole_models

    profiles = l4(), profile_for("L4")
    sweep = single_kernels(profiles[0].name).with_columns(latency_ms=pl.lit(None, pl.Float64))
    kinds = sweep.partition_by("name", as_dict=True)
    assert {("linear",), ("bmm",), ("softmax",), ("ln",), ("add",)} <= kinds.keys()
    for kind, table in kinds.items():
        refitted, bundled = (cost_kernels(Kernels(table), profile) for profile in profiles)
        for column, most in (("latency_ms", 0.015), ("clock_mhz", 0.03), ("power_w", 0.005)):
            assert np.abs(getattr(refitted, column) / getattr(bundled, column) - 1).mean() < most, (kind, column)
    for model in whole_models():
        refitted_ms, bundled_ms = (predict(model.shapes, device=profile).latency_ms for profile in profiles)
        assert refitted_ms == pytest.approx(bundled_ms, rel=0.01), model.name


def test_a_training_step_that_waits_for_the_host_takes_about_as_long_as_beside_our_h100(shared_data, monkeypatch):
    torch = pytest.importorskip("torch")
    measured = shared_data.parent / "measured"
    monkeypatch.syspath_prepend(measured / "programs")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    from nets import network

    sizes = {"layers": 6, "width": 256, "heads": 4, "kv_heads": 4, "hidden": 512, "vocab": 1000}
    ids = torch.ones(2, 64, dtype=torch.long)
    step = kernels_of(network("Decoder", sizes, "bf16", "meta"), ids, None, ids, training=True)
    trials = [json.loads(line) for line in (measured / "h100/overheads.jsonl").read_text().splitlines()]
    untraced_ms = [trial["before"]["mean"] for line in trials for trial in line.values() if "before" in trial]
    assert predict(step, device="H100").latency_ms == pytest.approx(np.mean(untraced_ms), rel=0.2)
