"""What can be checked of a report without a browser: its size, its data, its file, and the Markdown."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from html import unescape

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import gpuwhy
from gpuwhy.model.telemetry import Gpu
from gpuwhy.render.chart_data.downsampling import outline
from gpuwhy.render.wording.sources import file_names
from tests.readers.traces.writing import GEMM, Program
from tests.render.logs import Stretch, hot, idle, noisy, telemetry

LIMIT_BYTES = 5_000_000


def charts(result):
    found = re.findall(
        r'data-chart="(\w+)"[^>]*>\s*<script type="application/json">(.*?)</script>', gpuwhy.to_html(result)
    )
    return {kind: json.loads(spec) for kind, spec in found}


def line_of(result, title):
    (track,) = (track for track in charts(result)["timeline"]["views"][0]["tracks"] if track["title"] == title)
    return track["lines"][0]


@pytest.mark.parametrize(("gpus", "samples"), [(1, 100_000), (4, 5_000), (16, 2_500), (70, 700)])
def test_a_report_stays_small_whatever_the_log(gpus, samples):
    log = noisy(gpus, samples)
    gaps_s = np.tile(np.cumsum(np.arange(samples) % 17 == 16) * 9.0, gpus)
    log = replace(
        log,
        samples=log.samples.with_columns(time_s=pl.col("time_s") + gaps_s),
        gpus=tuple(Gpu(str(at), f"{at}{'<' * 300}", "<" * 100_000) for at in range(gpus)),
        marks=pl.DataFrame({"time_s": np.arange(0.0, samples, 50)}).with_columns(name=pl.lit("<" * 500)),
    )
    page = gpuwhy.to_html(gpuwhy.diagnose(log))
    assert len(page.encode()) < LIMIT_BYTES
    assert "Downsampled" in page


def test_one_sample_in_a_long_log_is_still_drawn():
    log = telemetry([Stretch(1)])
    count = 200_000
    samples = log.samples.select(pl.all().gather(np.zeros(count, dtype=int))).with_columns(
        time_s=np.arange(count) * 1.0
    )
    at = pl.col("time_s")
    samples = samples.with_columns(
        power_w=pl.when(at == 70_001).then(431.0).otherwise("power_w"),
        sm_clock_mhz=pl.when(at == 150_003).then(705.0).otherwise("sm_clock_mhz"),
        clock_events=pl.when(at == 150_003).then(0x20).otherwise("clock_events"),
    )
    diagnosis = gpuwhy.diagnose(replace(log, samples=samples))
    assert max(line_of(diagnosis, "Power")["highs"]) == 431
    assert min(line_of(diagnosis, "Clock")["lows"]) == 705
    (mark,) = charts(diagnosis)["timeline"]["views"][0]["ribbons"][1]["bands"]
    assert (mark["label"], mark["start_s"]) == ("heat", 150_003)


@given(
    st.lists(st.tuples(st.floats(0, 100), st.sampled_from([0, 0, 0, 20])), min_size=1, max_size=200), st.integers(1, 64)
)
def test_an_outline_holds_every_reading(readings, most):
    values, pauses_s = (np.array(column, dtype=float) for column in zip(*readings, strict=True))
    ends_s = np.cumsum(pauses_s + 1)
    drawn = outline(ends_s - 1, ends_s, values, most)
    assert len(drawn.time_s) <= most * 1.375 + 1
    assert (np.diff(drawn.time_s) >= 0).all()
    holders = np.searchsorted(drawn.time_s, ends_s - 0.5)
    assert ((drawn.lows[holders] <= values) & (values <= drawn.highs[holders])).all()


def test_a_gap_is_left_open_and_a_slow_field_is_not():
    log = telemetry([Stretch(60)])
    at = pl.col("time_s")
    samples = log.samples.with_columns(time_s=at + 100 * (at >= 30), temp_c=pl.when(at % 10 == 0).then("temp_c"))
    diagnosis = gpuwhy.diagnose(replace(log, samples=samples))
    assert line_of(diagnosis, "Power")["values"].count(None) == 1
    assert line_of(diagnosis, "Temperature")["values"].count(None) == 1


def shown_text(result, section=None):
    page = gpuwhy.to_html(result)
    part = re.search(rf'<section id="{section}".*?</section>', page, re.DOTALL)[0] if section else page
    return unescape(re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", part, flags=re.DOTALL))


SAID_WITHOUT = {
    "gpu_util_pct": "No activity is logged",
    "power_w": "Power is not logged",
    "clock_events": "reasons for a low clock are not logged",
    "mem_util_pct": "No memory activity is logged",
}


@pytest.mark.parametrize("only", SAID_WITHOUT)
@pytest.mark.parametrize(("gpus", "seconds"), [(1, 1), (3, 30)])
def test_any_one_field_makes_a_report_that_names_what_is_missing(only, gpus, seconds):
    others = [field for field in vars(Stretch(1)) if field not in ("seconds", only)]
    diagnosis = gpuwhy.diagnose(telemetry(*[[Stretch(seconds)]] * gpus, name=None, without=others), price_per_kwh=1)
    unknowns = shown_text(diagnosis, "unknowns")
    assert {field for field, words in SAID_WITHOUT.items() if words not in unknowns} == {only}
    for result in (diagnosis, gpuwhy.compare(diagnosis, telemetry([Stretch(9)]))):
        assert result.verdict in " ".join(shown_text(result).split())
        assert not re.search(r"\b(nan|None|inf)\b(?! stands)", shown_text(result) + gpuwhy.to_markdown(result))


def test_a_trace_has_its_kernels_and_gaps(tmp_path):
    program = Program()
    for at in range(20):
        program.kernel(GEMM, 1000 + 5000 * at, 2000)
    diagnosis = gpuwhy.diagnose(program.write(tmp_path / "trace.json"))
    assert GEMM in shown_text(diagnosis, "kernels")
    assert re.search(r"Host busy elsewhere\D*59%\s+5(7|6\.9) ms", shown_text(diagnosis, "gaps"))  # 19 gaps of 3 ms
    assert "The clock is not logged" in shown_text(diagnosis, "unknowns")


def test_a_prediction_lays_its_kernels_beside_the_plain_sum():
    for loops in (2, 2000):
        prediction = gpuwhy.predict(gpuwhy.example("transformer-layer"), device="T4", loops=loops)
        plain, kernels = (ribbon["bands"] for ribbon in charts(prediction)["timeline"]["views"][0]["ribbons"])
        assert plain[-1]["end_s"] == pytest.approx(prediction.sum_of_kernels_ms / 1e3)
        assert kernels[-1]["end_s"] == pytest.approx(prediction.latency_ms / 1e3)
        assert len(kernels) <= 2000


def test_a_result_without_a_report_shows_its_text_in_a_notebook():
    assert gpuwhy.devices()._repr_html_().startswith("<pre>")
    with pytest.raises(gpuwhy.GpuwhyError, match="no HTML report"):
        gpuwhy.to_html(gpuwhy.devices())


def test_a_plain_diagnosis_loads_nothing_for_reports():
    code = (
        "import sys, gpuwhy; from gpuwhy.cli.main import build_app; "
        "build_app(['diagnose'])(['diagnose', str(gpuwhy.example('t4-matmul'))], standalone_mode=False); "
        "print([m for m in sys.modules if m.startswith(('jinja2', 'gpuwhy.analysis.gates'))])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.endswith("\n[]\n")


def rendered(result):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(gpuwhy.to_markdown(result))


def test_markdown_has_the_verdict_the_gpus_and_the_advice():
    diagnosis = gpuwhy.diagnose(telemetry([idle(30), Stretch(70)], [idle(30), hot(70, 900)]), price_per_gpu_hour=3600)
    page = rendered(diagnosis)
    assert page.startswith(f"<h3>{diagnosis.verdict}</h3>")
    assert page.count("<tr>") == 3
    assert page.count("<em>Try:</em>") == len(diagnosis.findings) > 0
    assert "200.00" in page


@given(st.text("ab1 \\`*_[]()<>|~&;#!@:$/\n", min_size=1, max_size=14))
def test_a_name_stays_text_in_markdown(text):
    name = f"a{text}a"
    page = rendered(gpuwhy.diagnose(telemetry([Stretch(3)], name=name)))
    cell = re.findall(r"<td>(.*?)</td>", page)[1]
    assert unescape(cell).replace("\u2060", "") == name.replace("\n", " ")
    assert not re.search(r"<(a|img|b|s)\b|@\w", re.sub(r"<code>.*?</code>", "", page))


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("/home/ada/runs/gpu.csv", "gpu.csv"),
        ("a/one.csv, /b/c/two.csv", "one.csv, two.csv"),
        ("t/trace.json with C:\\logs\\gpu.csv", "trace.json with gpu.csv"),
        ("logs/", "logs/"),
        ("http://prometheus:9090/", "http://prometheus:9090/"),
    ],
)
def test_a_shared_report_names_no_folders(source, names):
    assert file_names(source) == names


def test_a_saved_report_is_not_also_returned(tmp_path):
    diagnosis = gpuwhy.diagnose(gpuwhy.example("t4-matmul"))
    assert gpuwhy.to_markdown(diagnosis, tmp_path / "summary.md") is None
    assert (tmp_path / "summary.md").read_text(encoding="utf-8") == gpuwhy.to_markdown(diagnosis)
