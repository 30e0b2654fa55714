"""The bundled profiles against public measurements of whole models, on which none of them is fitted."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from gpuwhy import predict
from gpuwhy.readers.kernels.from_csv import read_kernel_table
from gpuwhy.simulator.profiles.lookup import profile_for
from gpuwhy.simulator.profiles.profile import constants_of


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


def test_the_fitting_script_reproduces_a_bundled_profile(shared_data, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    from profile_fits import l4

    assert constants_of(l4()) == pytest.approx(constants_of(profile_for("L4")), rel=0.05)
