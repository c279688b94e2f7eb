import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from handmill.errors import UsageError
from handmill.hand import mano
from handmill.hand.model import load_model


@pytest.fixture
def contents(stand_in):
    """The stand-in as plain arrays, as people save MANO to be rid of chumpy."""
    model = load_model(stand_in)
    arrays = {key: getattr(model, key) for key in ("v_template", "shapedirs", "posedirs", "weights")}
    return arrays | {
        "J_regressor": sparse.csc_matrix(model.J_regressor),
        "f": np.asfortranarray(model.faces),
        "kintree_table": np.stack([model.parents, np.arange(16)]),
    }


def saved(folder, value, protocol=4):
    path = folder / "model.pkl"
    path.write_bytes(pickle.dumps(value, protocol))
    return path


def test_the_zip_its_folders_and_the_pickle_are_one_model(stand_in, tmp_path):
    with zipfile.ZipFile(tmp_path / "mano_v1_2.zip", "w") as archive:
        archive.writestr("mano_v1_2/models/MANO_LEFT.pkl", b"not read")
        archive.write(stand_in, "mano_v1_2/models/MANO_RIGHT.pkl")
        archive.extractall(tmp_path)
    forms = ("mano_v1_2.zip", ".", "mano_v1_2", "mano_v1_2/models", "mano_v1_2/models/MANO_RIGHT.pkl")
    assert {load_model(tmp_path / form).sha256 for form in forms} == {load_model(stand_in).sha256}
    assert load_model(stand_in).sha256 != load_model().sha256


@pytest.mark.parametrize("protocol", range(6))
def test_a_copy_saved_by_python_3_is_the_same_model(stand_in, contents, tmp_path, protocol):
    assert load_model(saved(tmp_path, contents, protocol)).sha256 == load_model(stand_in).sha256


def test_poses_are_the_mean_plus_the_coefficients_in_the_components(contents, tmp_path):
    components = np.roll(np.eye(45), 1, axis=1)
    contents |= {"hands_mean": np.ones(45), "hands_coeffs": 2 * np.eye(3, 45), "hands_components": components}
    np.testing.assert_array_equal(load_model(saved(tmp_path, contents)).poses, 1 + 2 * np.eye(3, 45, 1))


def test_a_pickle_that_calls_a_function_is_refused_and_not_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(UsageError, match="refused"):
        load_model(saved(tmp_path, {"v_template": Touches()}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("v_template", lambda array: array * (-1, 1, 1), "left hand"),
        ("v_template", lambda array: np.zeros((6890, 3)), r"\(6890, 3\), expected \(778, 3\)"),
        ("weights", lambda array: array * np.nan, "not finite"),
        ("weights", lambda array: array.astype(object), "not a MANO model"),
        ("f", lambda array: array + 1, "faces"),
        ("kintree_table", lambda array: array[::-1], "linked"),
    ],
)
def test_a_wrong_model_is_named(contents, tmp_path, key, change, message):
    with pytest.raises(UsageError, match=message):
        load_model(saved(tmp_path, contents | {key: change(contents[key])}))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.pkl", b"", "not a MANO model"),
        ("page.pkl", b"<html>Please sign in</html>", "not a MANO model"),
        ("list.pkl", pickle.dumps([1]), "lacks v_template"),
        ("cut.zip", b"PK\x03\x04", "Cannot read"),
        ("other.zip", b"PK\x05\x06" + bytes(18), "holds no MANO_RIGHT.pkl"),
        ("absent.pkl", None, "Cannot read"),
        (".", None, "holds no MANO_RIGHT.pkl"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        load_model(tmp_path / name)


def test_a_huge_member_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(mano, "MAX_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("MANO_RIGHT.pkl", bytes(2**21))
    with pytest.raises(UsageError, match="larger than 1 MB"):
        load_model(tmp_path / "big.zip")
