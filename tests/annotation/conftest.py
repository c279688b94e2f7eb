import pytest

from handmill.annotation.project import Project
from handmill.threads import one_thread
from tests.annotation.scene import new_project, render


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    with one_thread():
        yield


@pytest.fixture
def truth(tmp_path):
    return render(tmp_path / "depth")


@pytest.fixture
def project(tmp_path, truth):
    with Project(new_project(tmp_path / "project", tmp_path / "depth", share=0.2)) as opened:
        yield opened
