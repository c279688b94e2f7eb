import pytest

from handmill.hand.model import load_model
from handmill.network.model.hierarchy import levels_of
from handmill.network.settings import Training
from handmill.network.training.run import train
from tests.network.building import TINY, build


@pytest.fixture(scope="session")
def levels():
    return levels_of(load_model())


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Right hands to train on, others to validate on, and those again as left hands to test on."""
    unseen = range(1, 73, 6)
    return build(tmp_path_factory.mktemp("dataset"), first=range(0, 73, 2), second=unseen, left=unseen)


@pytest.fixture(scope="session")
def run(dataset, tmp_path_factory):
    """A tiny network that has learnt something."""
    folder = tmp_path_factory.mktemp("run")
    train([dataset], folder, Training(**TINY | {"max_steps": 100}))
    return folder
