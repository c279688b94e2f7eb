"""Finding a hand model by its hash."""

import shutil

import pytest

from handmill import local_paths
from handmill.errors import UsageError
from handmill.hand import model as models
from handmill.hand.model import find_model, load_model


@pytest.fixture
def mano(data, tmp_path, monkeypatch):
    monkeypatch.setattr(local_paths, "user_state_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(models, "_read", models._read.__wrapped__)  # as in a fresh process each time
    return shutil.copy(data / "mano_layout/stand_in_right.pkl", tmp_path / "MANO_RIGHT.pkl")


def test_the_open_hand_is_always_found():
    assert find_model(load_model().sha256).name == "open hand"


def test_mano_is_found_where_it_was_last_loaded_from(mano, tmp_path):
    sha256 = load_model(mano).sha256
    assert find_model(sha256, hint=tmp_path / "gone.pkl").path == mano
    moved = mano.rename(tmp_path / "moved.pkl")
    with pytest.raises(UsageError, match="--model"):
        find_model(sha256)
    assert find_model(sha256, hint=moved).path == find_model(sha256).path == moved
