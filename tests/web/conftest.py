import shutil
import uuid
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
from moto.server import ThreadedMotoServer
from playwright.sync_api import expect
from pyarrow import fs

from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.solve import solve
from handmill.annotation.project import Project
from handmill.annotation.publish import check_destination, publish
from handmill.threads import one_thread
from handmill.web import annotate
from handmill.web.library import Library
from handmill.web.server import running
from handmill.web.viewer import PAGE, Viewer
from tests.web import datasets
from tests.web.annotating import started
from tests.web.browser import LAPTOP

expect.set_options(timeout=30_000)


@pytest.fixture
def new_tab(browser):
    """Opens laptop-sized pages. An uncaught error or a breach of the security policy fails the test."""
    problems = []

    def open_tab():
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error.stack or error.message))
        page.on("console", lambda line: "Content Security" in line.text and problems.append(line.text))
        page.on("dialog", lambda dialog: dialog.accept())
        return page

    with browser.new_context(viewport=LAPTOP) as context:
        yield open_tab
    assert not problems


@pytest.fixture
def page(new_tab):
    return new_tab()


@pytest.fixture(scope="session")
def standard_dataset(tmp_path_factory):
    return datasets.standard(tmp_path_factory.mktemp("standard") / "hands")


@pytest.fixture
def out(standard_dataset, tmp_path):
    """A copy to change."""
    return shutil.copytree(standard_dataset, tmp_path / "hands")


@pytest.fixture(scope="session")
def solved(tmp_path_factory):
    """The folder of a solved `project` and its `depth`, and the true joints."""
    folder = tmp_path_factory.mktemp("solved")
    with one_thread():
        truth = started(folder)
        with Project(folder / "project") as project:
            project.save_solution(solution := solve(evidence := Evidence.of(project)))
            publish(evidence, solution, check_destination(project, ""))
    return folder, truth


class Server:
    """`opened(location, *options)` yields what is served and its routes. A restart keeps only the port."""

    def __init__(self, page, opened):
        self._page, self._opened, self._stack, self._port = page, opened, ExitStack(), 0

    def start(self, location=None, *options):
        self.stop()
        if location:
            self.location, self._options = location, options
        self.subject, routes = self._stack.enter_context(self._opened(self.location, *self._options))
        self.address = self._stack.enter_context(running(self._page, routes, self._port))
        self._port = urlsplit(self.address).port
        return self

    def stop(self):
        self._stack.close()


@pytest.fixture
def view(monkeypatch):
    """Starts the viewer on a dataset, for the rest of the test. The server's `subject` is its library."""

    @contextmanager
    def opened(location):
        with Library(location).kept_current() as library:
            yield library, Viewer(library).routes()

    monkeypatch.setattr("handmill.web.library.PAUSE_S", 0.5)
    yield (server := Server(PAGE, opened)).start
    server.stop()


@pytest.fixture
def edit():
    """Starts the annotation page on a project, for the rest of the test. The server's `subject` is that."""

    @contextmanager
    def opened(folder, out=""):
        with one_thread(), Project(folder) as project, annotate.Annotator(project, out) as annotator:
            yield project, annotator.routes()

    yield (server := Server(annotate.PAGE, opened)).start
    server.stop()


@pytest.fixture
def bucket(monkeypatch):
    """The address of an empty bucket in moto's S3."""
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test")
    for name, value in (keys | {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "us-east-1"}).items():
        monkeypatch.setenv(name, value)
    fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir(
        name := uuid.uuid4().hex
    )
    yield f"s3://{name}"
    server.stop()
