"""Opens reports in headless Chromium. Import the fixtures `browser` and `open_report` into a conftest.py."""

import os
import shutil
from dataclasses import dataclass, field

import pytest

PATIENCE_MS = 120_000  # only ever reached by a failing test


@dataclass
class Opened:
    page: object
    errors: list = field(default_factory=list)
    requests: list = field(default_factory=list)  # of anything but the file itself


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason='needs Playwright: pip install ".[test]"')
    chromium = shutil.which(os.environ.get("GPUWHY_BROWSER", "chromium"))
    if not chromium:
        pytest.skip("needs chromium on PATH, or GPUWHY_BROWSER; .ci/install-browser installs it")
    with playwright.sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=chromium, timeout=PATIENCE_MS)
        yield launched
        launched.close()


@pytest.fixture
def open_report(browser):
    """Every page that a test opens must end it with no console error and no request."""
    opened = []

    def open_page(path, *, width=1200, has_charts=True, **options):
        page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        page.set_default_timeout(PATIENCE_MS)
        opened.append(own := Opened(page))
        page.on("console", lambda message: message.type in ("error", "warning") and own.errors.append(message.text))
        page.on("pageerror", lambda error: own.errors.append(str(error)))
        page.on("dialog", lambda dialog: (own.errors.append("a dialog opened"), dialog.dismiss()))
        page.on("request", lambda request: request.url != path.as_uri() and own.requests.append(request.url))
        page.goto(path.as_uri())
        if has_charts:
            assert own.errors == []
            page.wait_for_selector("html[data-drawn]")
        return page

    yield open_page
    for own in opened:
        own.page.close()
    assert [error for own in opened for error in own.errors] == []
    assert [url for own in opened for url in own.requests if not url.startswith("data:")] == []
