import pytest

from handmill.hand.model import load_model


@pytest.fixture(scope="session", params=["open hand", "MANO layout"])
def model(request):
    return load_model(None if request.param == "open hand" else request.getfixturevalue("stand_in"))
