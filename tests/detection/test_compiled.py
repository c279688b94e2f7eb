"""Compiled networks are kept from process to process, and no state of that cache changes a result."""

import numpy as np
import pytest

from handmill.detection.builtin import compiled
from handmill.detection.builtin.compiled import CachedNetwork
from handmill.detection.builtin.networks import ov

CROPS = np.arange(24, dtype=np.uint8).reshape(2, 2, 2, 3)


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Loads a network as a new process would, checks it, and says how often it had to be compiled."""
    monkeypatch.setattr(compiled, "user_cache_path", lambda _: tmp_path / "cache")

    def run():
        made = []

        def graph():
            made.append(crop := ov.opset13.parameter([1, 2, 2, 3], ov.Type.u8))
            return ov.Model([ov.opset13.negative(ov.opset13.convert(crop, ov.Type.f32))], [crop])

        assert (CachedNetwork("negative", graph)(CROPS)[0] == -CROPS.astype(float)).all()
        return len(made)

    return run


def test_a_network_is_compiled_once_for_each_origin(compilations, monkeypatch, tmp_path):
    assert [compilations(), compilations()] == [1, 0]
    monkeypatch.setattr(compiled, "_origin", lambda: "another CPU")
    assert [compilations(), compilations()] == [1, 0]
    assert len(list((tmp_path / "cache/networks").iterdir())) == 1


@pytest.mark.parametrize("damage", [lambda _: b"", lambda b: b[:300], lambda b: b[:300] + b"?!" + b[302:]])
def test_a_damaged_file_is_made_again(compilations, tmp_path, damage):
    compilations()
    (path,) = (tmp_path / "cache/networks").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


def test_a_cache_that_cannot_be_written_only_costs_time(compilations, tmp_path):
    (tmp_path / "cache").touch()
    assert [compilations(), compilations()] == [1, 1]
