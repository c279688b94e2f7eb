import os
import shutil

import pytest
from playwright.sync_api import expect

from tests.web.browser import LAPTOP, chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, its event loop would trip tests that start their own."""
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A laptop-sized page. An uncaught error or a breach of the content security policy fails the test."""
    problems = []
    with browser.new_context(viewport=LAPTOP) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error.stack or error.message))
        page.on("console", lambda line: "Content Security" in line.text and problems.append(line.text))
        yield page
    assert not problems
