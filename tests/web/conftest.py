import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from handmill.web.library import Library
from handmill.web.server import running
from handmill.web.viewer import PAGE, Viewer
from tests.web import datasets
from tests.web.browser import LAPTOP

expect.set_options(timeout=30_000)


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


@pytest.fixture(scope="session")
def standard_dataset(tmp_path_factory):
    return datasets.standard(tmp_path_factory.mktemp("standard") / "hands")


@pytest.fixture
def out(standard_dataset, tmp_path):
    """A copy to change."""
    return shutil.copytree(standard_dataset, tmp_path / "hands")


@pytest.fixture
def view(monkeypatch):
    """Starts the viewer on a dataset, for the rest of the test. Returns its library and address."""
    monkeypatch.setattr("handmill.web.library.PAUSE_S", 0.5)
    with ExitStack() as stack:

        def start(location):
            library = stack.enter_context(Library(location).kept_current())
            return library, stack.enter_context(running(PAGE, Viewer(library).routes(), port=0))

        yield start
