import shutil

import pytest
from playwright.async_api import async_playwright

from tests.support.lab import missing

FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
async def page():
    """A tab of Chromium, in Berlin. The test fails on an error in its console, or a request for anything else."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        missing("needs Chromium on the PATH: run .ci/chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=FLAGS)
        tab = await browser.new_page(
            viewport={"width": 1200, "height": 800}, timezone_id="Europe/Berlin", locale="en-GB"
        )
        faults, asked = [], []
        tab.on("pageerror", faults.append)
        tab.on("dialog", faults.append)
        tab.on("console", lambda line: "the server responded with" in line.text or faults.append(line.text))
        tab.on("request", lambda request: asked.append(request.url))
        yield tab
        await browser.close()
    assert faults == []
    assert all(url.startswith("http://127.0.0.1:") and "/trimtab/" in url for url in asked)
