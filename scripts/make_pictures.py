"""Draws docs/images/report-light.png and report-dark.png: the top of the report on a real job.

Needs the `test` extra and Chromium, on PATH or named by GPUWHY_BROWSER. The pictures use the Inter font if it is there.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

import gpuwhy

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "images"
EXAMPLES = ("gpt2", "gpt2-trace")
WIDTH = 1184


def draw(browser: Browser, folder: Path) -> list[Path]:
    pictures = []
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "report.html"
        gpuwhy.to_html(gpuwhy.diagnose([gpuwhy.example(name) for name in EXAMPLES]), report)
        for scheme in ("light", "dark"):
            size = {"width": WIDTH, "height": 1500}
            page = browser.new_page(viewport=size, color_scheme=scheme, device_scale_factor=1.5)
            page.goto(report.as_uri())
            page.wait_for_selector("html[data-drawn]")
            box = page.locator("#fixes").bounding_box()
            pictures.append(folder / f"report-{scheme}.png")
            page.screenshot(path=pictures[-1], clip={**size, "x": 0, "y": 0, "height": box["y"] + box["height"] + 16})
            page.close()
    return pictures


if __name__ == "__main__":
    chromium = shutil.which(os.environ.get("GPUWHY_BROWSER", "chromium"))
    if not chromium:
        sys.exit("Chromium is not on PATH. Run .ci/install-browser, or set GPUWHY_BROWSER.")
    with sync_playwright() as playwright:
        print(*draw(playwright.chromium.launch(executable_path=chromium), FOLDER), sep="\n")
