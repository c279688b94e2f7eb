import shutil
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from handmill.collection.curate import settle
from handmill.errors import UsageError
from handmill.hand.camera import image_vertices
from handmill.hand.model import load_model
from handmill.hand.skinning import pose_hand, pose_joints
from handmill.reviewing.corrections import correct
from handmill.sharing.convert import convert
from handmill.sharing.verify import verify
from handmill.storage.dataset import Dataset
from handmill.storage.reviews import Edit, Review, write_review
from handmill.storage.schema import PARAMETERS, to_numpy
from tests.collecting import collect, killed_after
from tests.flows.runs import samples
from tests.sharing.building import build

FIXTURES = Path(__file__).parents[1] / "fixtures"
CHANGING = [*PARAMETERS, "joints_3d", "joints_2d", "vertices"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same_hands(before, after, model):
    """Only the label changes, and by little. It is the new model's own."""
    same = [name for name in before.column_names if name not in (*CHANGING, "source_uri", "visibility")]
    assert len(before) and after.select(same).equals(before.select(same))
    mesh = pose_hand(model, *(to_numpy(after, name) for name in (*PARAMETERS, "is_left")))
    np.testing.assert_allclose(to_numpy(after, "joints_3d"), mesh.joints, atol=1e-6)
    expected = image_vertices(mesh.vertices, to_numpy(after, "K"))
    np.testing.assert_allclose(to_numpy(after, "vertices"), expected, atol=1e-2)
    assert np.linalg.norm(mesh.joints - to_numpy(before, "joints_3d"), axis=2).mean(axis=1).max() < 0.005
    assert np.abs(to_numpy(after, "betas")).max() < 4


def settled(folder):
    with Dataset.edit(folder) as dataset:
        settle(dataset)


@pytest.fixture(scope="module")
def reviewed(clips, tmp_path_factory):
    """Two batches whose videos are gone, under a cap, with a rejected and a corrected hand."""
    root = tmp_path_factory.mktemp("reviewed")
    for name in ("a.mp4", "left.mp4"):
        dataset = build(root / "hands", [shutil.copy(clips / name, root)], fps=15, max_per_video=8)
        (root / name).unlink()
    track = pq.read_table(root / "hands/hands/000000.parquet")
    pin = to_numpy(track, "joints_2d")[3, 8] + 12
    review = correct(load_model(), track, 3, Edit(pins={8: tuple(pin)}), Review())
    review = correct(load_model(), track, 5, Edit(detached=True), review)
    write_review(dataset.folder, track["source_id"][0].as_py(), review)
    settled(root / "hands")
    [*_, rejected] = samples(root / "hands").filter(pc.field("is_left")).to_pylist()
    write_review(dataset.folder, rejected["source_id"], Review(verdicts={rejected["sample_id"]: "reject"}))
    settled(root / "hands")
    return root / "hands"


def test_samples_splits_and_reviews_stay(reviewed, stand_in, run, tmp_path):
    before = contents(reviewed)
    status, printed = run("convert", reviewed, "--model", stand_in, "--out", out := tmp_path / "mano")
    assert status == 0 and "Added 2 sources" in printed and contents(reviewed) == before
    assert_same_hands(samples(reviewed), after := samples(out), load_model(stand_in))
    assert "corrected" in after["origin"].to_pylist() and set(after["is_left"].to_pylist()) == {True, False}
    dataset = Dataset.open(out)
    assert not list(verify(dataset)) and "Non-commercial" in (out / "README.md").read_text()
    assert (dataset.faces == load_model(stand_in).faces).all()
    assert [each.dropped for each in dataset.ledger] == [
        each.dropped for each in Dataset.open(reviewed).ledger
    ]
    assert len(np.unique(to_numpy(after.filter(pc.field("is_left")), "betas"), axis=0)) == 1


def test_it_converts_back_and_grows(reviewed, stand_in, clips, tmp_path):
    convert(reviewed, mano := tmp_path / "mano", stand_in)
    convert(mano, tmp_path / "open")
    assert_same_hands(samples(reviewed), samples(tmp_path / "open"), load_model())
    before = samples(mano)
    assert not collect([clips / "b.mp4"], mano).changes
    assert samples(mano).filter(pc.field("sample_id").isin(before["sample_id"])).equals(before)


@pytest.mark.parametrize("survived", [2, 6, 9, 14])
def test_a_stopped_conversion_goes_on(reviewed, stand_in, tmp_path, survived):
    with killed_after(survived) as stopped:
        convert(reviewed, tmp_path, stand_in)
    assert stopped and convert(reviewed, tmp_path, stand_in) <= 2
    assert samples(tmp_path)["sample_id"] == samples(reviewed)["sample_id"]
    assert not list(verify(Dataset.open(tmp_path))) and convert(reviewed, tmp_path, stand_in) == 0


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_released_formats_convert_and_stay_as_they_are(version, stand_in, tmp_path):
    before = contents(old := shutil.copytree(FIXTURES / version / "dataset", tmp_path / "old"))
    convert(old, tmp_path / "new", stand_in)
    assert_same_hands(samples(old), samples(tmp_path / "new"), load_model(stand_in))
    assert contents(old) == before and not list(verify(Dataset.open(tmp_path / "new")))


def test_sequences_are_the_new_models(stand_in, tmp_path):
    convert(FIXTURES / "v2/dataset", tmp_path, stand_in)
    old, new = (pq.read_table(each / "sequences") for each in (FIXTURES / "v2/dataset", tmp_path))
    assert new["state"] == old["state"] and len(np.unique(to_numpy(new, "betas"), axis=0)) == 1
    orient, pose, betas, translation = (to_numpy(new, name) for name in PARAMETERS)
    for side in (0, 1):
        joints = pose_joints(
            load_model(stand_in), orient[:, side], pose[:, side], betas, translation[:, side], not side
        )
        np.testing.assert_allclose(joints, to_numpy(new, "joints_3d")[:, side], atol=1e-6)
    gaps = np.linalg.norm(to_numpy(new, "joints_3d") - to_numpy(old, "joints_3d"), axis=-1)
    gaps = gaps[to_numpy(old, "state") > 0]
    assert gaps.mean() < 0.005 and np.ptp(gaps[:, 0]) < 0.003  # the wrist keeps its place from frame to frame


def test_what_cannot_be_converted_is_refused(reviewed, stand_in, tmp_path):
    with pytest.raises(UsageError, match="already"):
        convert(reviewed, tmp_path / "same")
    with pytest.raises(UsageError, match="cannot mix in"):
        convert(reviewed, reviewed, stand_in)
    assert not list(tmp_path.iterdir())
