"""Finding a hand model by its hash."""

import shutil

import pytest

from handmill.errors import UsageError
from handmill.hand import model as models
from handmill.hand.model import find_model, load_model


@pytest.fixture
def mano(data, tmp_path, monkeypatch):
    monkeypatch.setattr(models, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr(models, "load_model", load_model.__wrapped__)  # as in a fresh process each time
    return shutil.copy(data / "mano_layout/stand_in_right.pkl", tmp_path / "MANO_RIGHT.pkl")


def test_the_open_hand_is_always_found():
    assert find_model(load_model().sha256).name == "open hand"


def test_mano_is_found_wherever_it_has_been_loaded_from(mano, tmp_path):
    sha256 = load_model(mano).sha256
    load_model(copy := shutil.copy(mano, tmp_path / "copy.pkl"))
    copy.unlink()
    assert find_model(sha256, hint=copy).path == mano
    moved = mano.rename(tmp_path / "moved.pkl")
    with pytest.raises(UsageError, match="--model"):
        find_model(sha256)
    assert find_model(sha256, hint=moved).path == find_model(sha256).path == moved


def test_mano_loads_without_a_writable_cache(mano, tmp_path):
    (tmp_path / "cache").touch()
    assert find_model(load_model(mano).sha256, hint=mano).name == "MANO"
