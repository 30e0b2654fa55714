"""Source lines in text, Markdown and the browser."""

from dataclasses import replace
from pathlib import Path

import pytest

import gpuwhy
from gpuwhy.render.html import as_html
from gpuwhy.render.markdown import as_markdown

RECORDING = Path(__file__).parents[1] / "measured" / "gpt2_gradient_logging.lines.gpuwhy"
MARKUP = '"><img src=x onerror=alert(1)>``[b]\x1b[2J'


@pytest.fixture(scope="module")
def marked_up():
    log = gpuwhy.read(RECORDING)
    frames = {
        key: tuple(f._replace(file=f"{MARKUP}.py", source=f"{MARKUP}.item()") if f.line == 144 else f for f in stack)
        for key, stack in log.frames.items()
    }
    return gpuwhy.diagnose(replace(log, frames=frames))


def test_source_text_stays_text_in_a_terminal_and_in_markdown(marked_up):
    shown = MARKUP.replace("\x1b", "\ufffd")
    assert "\x1b" not in str(marked_up)
    assert "[b]" in str(marked_up)
    assert f"``` {shown}.py:144 ``` ``` {shown}.item() ```" in as_markdown(marked_up).splitlines()[6]


def test_the_flame_graph_is_as_wide_as_the_idle_time_and_zooms(open_report, marked_up, tmp_path):
    (path := tmp_path / "report.html").write_text(as_html(marked_up))
    page = open_report(path)
    assert MARKUP[:30] in page.inner_text(".source-lines li")
    assert page.locator("img").count() == 0
    whole, top = page.locator(".flame span").first, page.locator(".flame .own", has_text=".py:144").first
    other = page.locator(".flame .own", has_text="jobs.py:142")

    def share(bar):
        return bar.bounding_box()["width"] / whole.bounding_box()["width"]

    expected = marked_up.lines[0].idle_s / sum(line.idle_s for line in marked_up.lines)
    assert share(top) == pytest.approx(expected, abs=0.03)
    other.click()
    assert (share(other), share(top)) == pytest.approx((1, 0), abs=0.02)
    whole.click()
    assert share(top) == pytest.approx(expected, abs=0.03)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
