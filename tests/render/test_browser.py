"""The reports as a browser shows them. `open_report` also fails a test on any console error or request."""

import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl
import pytest

import gpuwhy
from gpuwhy.model.telemetry import Gpu
from gpuwhy.profile_file import profile_for
from tests.render.logs import Stretch, capped, hot, idle, telemetry, write_csv

MARKUP = "<img src=x onerror=alert(1)></script><b id=m>&amp;{{7*7}}"
RANGES = "[...document.querySelectorAll(':is(.timeline, .heatmap) .plot')].map((plot) => plot.layout.xaxis.range)"


def eight_gpus():
    well = [idle(20), capped(180, 1305)]
    return telemetry(*[well] * 5, [idle(20), capped(40, 1305), hot(140, 885)], well, well)


@pytest.fixture(scope="module")
def report(cli, tmp_path_factory):
    """Each is written when it is first asked for, since a parallel worker needs only some."""
    folder = tmp_path_factory.mktemp("reports")
    eight = write_csv(folder / "eight.csv", eight_gpus())
    commands = {
        "t4": ("diagnose", gpuwhy.example("t4-matmul"), "--device", "T4"),
        "eight": ("diagnose", eight, "--price-per-gpu-hour", 2),
        "comparison": ("compare", gpuwhy.example("starved-training"), eight),
        "prediction": ("predict", gpuwhy.example("transformer-layer"), "--device", "T4", "--loops", 6, "--sweep"),
    }

    @cache
    def written(name):
        done = cli(*commands[name], "--html", folder / f"{name}.html")
        assert done.returncode == 0, done.stderr
        return folder / f"{name}.html"

    return written


def drawn_lines(page):
    """For each track, how many lines have a length on the screen."""
    return page.evaluate(
        """[...document.querySelectorAll('.track')].map((track) =>
             [...track.querySelectorAll('path.js-line')].filter((line) => line.getTotalLength() > 50).length)"""
    )


@pytest.mark.parametrize(
    ("name", "lines"), [("t4", [2, 2, 2, 1]), ("eight", [2, 2, 2, 1]), ("comparison", [2] * 4), ("prediction", [2, 2])]
)
def test_charts_are_drawn_and_fit_a_phone(open_report, report, name, lines):
    page = open_report(report(name))
    assert drawn_lines(page) == lines
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.querySelector('.track svg').clientWidth < 360")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert (
        page.evaluate("[...document.querySelectorAll('.scroll')].filter((e) => e.scrollWidth > e.clientWidth).length")
        == 0
    )
    assert drawn_lines(page) == lines


def test_the_top_answers_and_the_rest_explains(open_report, report):
    page = open_report(report("t4"))
    assert "power limit" in page.inner_text("h1")
    assert page.inner_text(".score b") == "0.66"
    assert page.locator("#findings .advice").count() == 3
    assert page.locator(".ribbon i").all_inner_texts() == ["idle", "compute-bound", "power limit"]
    assert page.locator(".track:has-text('Clock') .hatch > span").count() == 1
    assert page.locator(".plane .point").count() == 5  # the two idle samples share a dot
    parts = [row.split()[0] for row in page.locator("#budget tbody tr").all_inner_texts()]
    assert parts == ["Wall", "Idle", "Starved", "Throttled", "Working"]
    assert "timestamps" in page.inner_text("#unknowns")
    assert "hung job" in page.inner_text("#definitions")


def test_a_drag_zooms_every_chart_and_the_ribbons(open_report, report):
    page = open_report(report("eight"))
    assert page.evaluate(RANGES) == [[0, 200]] * 5
    lane = page.locator(".track .nsewdrag").nth(1)
    lane.scroll_into_view_if_needed()
    box = lane.bounding_box()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 40)
    assert page.locator(".track:has-text('Clock') output").first.inner_text() == "885 MHz"
    page.mouse.down()
    page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 40, steps=3)
    page.mouse.up()
    page.wait_for_function(f"() => {RANGES}.every(([from]) => from > 0)")
    assert page.evaluate(RANGES) == [pytest.approx([100, 150], abs=1)] * 5
    assert page.locator(".ribbon i").all_inner_texts() == ["compute-bound", "heat"]
    page.get_by_label("Later").click()
    assert page.evaluate(RANGES) == [pytest.approx([125, 175], abs=1)] * 5
    page.get_by_label("Reset zoom").click()
    assert page.evaluate(RANGES) == [[0, 200]] * 5


def test_the_odd_gpu_is_first_and_a_row_picks_its_timeline(open_report, report):
    page = open_report(report("eight"))
    assert page.locator(".heatmap .ytick").all_text_contents() == ["▲ 5", *"0123467"]
    assert page.locator(".heatmap image").count() == 1
    assert page.inner_text(".heatmap [aria-pressed=true]") == "Clock"
    assert "heat" in page.locator(".ribbon i").all_inner_texts()
    page.locator(".heatmap .nsewdrag").click(position={"x": 300, "y": 55}, force=True)
    page.wait_for_function("() => document.querySelector('select').value === 'GPU 1'")
    assert "heat" not in page.locator(".ribbon i").all_inner_texts()
    assert drawn_lines(page) == [2, 2, 2, 1]


def test_dark_on_a_screen_and_light_on_paper(open_report, report):
    page = open_report(report("eight"), color_scheme="dark")
    look = """() => [getComputedStyle(document.querySelector('h1')).color,
                     [...document.querySelectorAll('path.js-line')].at(-1).style.stroke,
                     document.querySelector('.track svg').clientWidth]"""
    on_screen = page.evaluate(look)
    page.evaluate(f"addEventListener('beforeprint', () => window.onPaper = ({look})())")
    assert page.pdf().startswith(b"%PDF")
    ink, line, width = page.evaluate("onPaper")
    assert (on_screen[0], ink) == ("rgb(236, 238, 241)", "rgb(22, 25, 31)")
    assert line != on_screen[1]
    assert width < 680 < on_screen[2]
    assert page.evaluate(look) == on_screen
    page.emulate_media(media="print")
    assert page.evaluate("Math.max(...[...document.querySelectorAll('table')].map((table) => table.clientWidth))") < 640


@pytest.mark.parametrize("kind", ["diagnosis", "comparison", "prediction"])
def test_markup_from_a_log_stays_text(open_report, tmp_path, kind):
    log = replace(
        eight_gpus(),
        gpus=tuple(Gpu(f"<b>{at}</b>", name=MARKUP) for at in range(8)),
        marks=pl.DataFrame({"time_s": [30.0], "name": [MARKUP]}),
        source="<img src=x>.csv",
    )
    if kind == "prediction":
        (tmp_path / "kernels.csv").write_text(f"name,latency_ms,clock_mhz\n{MARKUP},50,900\n")
        result = gpuwhy.predict(tmp_path / "kernels.csv", device="T4")
    else:
        result = gpuwhy.diagnose(log) if kind == "diagnosis" else gpuwhy.compare(telemetry([Stretch(90)]), log)
    gpuwhy.to_html(result, tmp_path / "report.html")
    page = open_report(tmp_path / "report.html")
    assert MARKUP in page.inner_text("main")
    assert page.locator("img, #m").count() == 0
    assert any(MARKUP[:20] in label for label in page.locator(".ribbon i").all_inner_texts())
    if kind == "diagnosis":
        assert page.locator(".heatmap .ytick").all_text_contents()[1] == "<b>0</b>"


def test_a_result_shows_itself_in_a_notebook(open_report, tmp_path):
    shown = gpuwhy.diagnose(telemetry([idle(20), Stretch(60)], name=f'"{MARKUP}'), device="A100")._repr_html_()
    assert len(shown) < 2.5e6
    (tmp_path / "notebook.html").write_text(f"<!DOCTYPE html><meta charset=utf-8>{shown}", encoding="utf-8")
    page = open_report(tmp_path / "notebook.html", has_charts=False)
    frame = page.frame_locator("iframe")
    frame.locator("html[data-drawn]").wait_for()
    assert frame.locator(".track path.js-line").count() == 7
    assert MARKUP in frame.locator(".subtitle").inner_text()


def test_the_script_draws_the_readmes_pictures(browser, tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "make_pictures.py"))
    light, dark = (path.read_bytes() for path in script["draw"](browser, tmp_path))
    assert light.startswith(b"\x89PNG")
    assert light != dark


def test_a_choice_of_gpus_is_drawn_to_scale_and_fits_a_phone(open_report, tmp_path):
    odd = replace(profile_for("L4"), name=MARKUP)
    prices = {"T4": 0.35, "H100": 3.2}
    choice = gpuwhy.predict(gpuwhy.example("transformer-layer"), device=["T4", odd, "H100"], prices=prices)
    gpuwhy.to_html(choice, tmp_path / "choice.html")
    page = open_report(tmp_path / "choice.html", has_charts=False)
    assert page.inner_text("h1").startswith("H100 is the quickest")
    assert page.locator("#table tbody tr").count() == 3
    assert page.locator("img, #m").count() == 0
    fills, whiskers = (
        [e.bounding_box() for e in page.locator(f"#chart .{kind}").all()] for kind in ("fill", "whisker")
    )
    assert len(fills) == len(whiskers) == 5  # three times and two costs
    t4, _, h100 = choice.predictions
    assert fills[2]["width"] / fills[0]["width"] == pytest.approx(h100.step.latency_ms / t4.step.latency_ms, rel=0.02)
    assert fills[4]["width"] / fills[3]["width"] == pytest.approx(h100.cost_per_step / t4.cost_per_step, rel=0.02)
    assert whiskers[0]["x"] < fills[0]["x"] + fills[0]["width"] < whiskers[0]["x"] + whiskers[0]["width"]
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
