import polars as pl
import pytest

from gpuwhy.model.fields import FIELDS
from tests.readers.logs.samples import POWER_W, UTIL_PCT


def values(telemetry, field, gpu=0):
    return telemetry.samples_of(gpu)[field].to_list()


def notes(telemetry):
    return {note.code: note.message for note in telemetry.notes}


def assert_is_the_run(telemetry):
    assert [gpu.id for gpu in telemetry.gpus] == ["0", "1"]
    for gpu in (0, 1):
        assert values(telemetry, "time_s", gpu) == pytest.approx([0, 1, 2, 3], abs=0.01)
        assert values(telemetry, "gpu_util_pct", gpu) == UTIL_PCT[gpu]
        assert values(telemetry, "power_w", gpu) == POWER_W[gpu]
    assert set(notes(telemetry)) <= {"assumed_interval", "assumed_gpus", "ignored_columns"}


def assert_is_clean(telemetry):
    """What Telemetry promises to the analysis."""
    samples = telemetry.samples
    assert samples["gpu"].is_sorted()
    assert samples["gpu"].unique().sort().to_list() == list(range(len(telemetry.gpus)))
    assert samples["time_s"].min() == 0
    assert samples.select((pl.col("time_s").diff().over("gpu") > 0).all()).item()
    for field in samples.columns[2:]:
        lowest, highest = FIELDS[field].valid_range
        assert lowest <= samples[field].nan_min() <= samples[field].nan_max() <= highest
        assert samples[field].dtype == (pl.Int64 if FIELDS[field].kind == "state" else pl.Float64)
