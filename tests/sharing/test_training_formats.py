"""The formats of samples, read back as their consumers read them."""

import json
import pickletools
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pytest
import smplx
import torch
import webdataset
import yaml
from braceexpand import braceexpand
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from webdataset.tariterators import base_plus_ext

from handmill.hand.affine import moved
from handmill.hand.camera import project
from handmill.hand.hinges import finger_axes, pose_from_angles
from handmill.hand.model import TO_OPENPOSE, load_model
from handmill.hand.occlusion import self_occluded
from handmill.hand.skeleton import TIPS
from handmill.hand.skinning import pose_hand
from handmill.hand.smplx_layers import smplx_layer
from handmill.sharing.export import export
from handmill.sharing.formats import tars
from handmill.sharing.geometry import camera_vertices
from handmill.sharing.shards import file_stem
from handmill.stages import crops
from handmill.stages.stage import Stage
from handmill.storage.dataset import Dataset
from handmill.storage.schema import floats
from tests.collecting import collect
from tests.sharing.building import samples_of


def by_id(folder):
    return {row["sample_id"]: row for row in samples_of(folder).to_pylist()}


def streamed(urls):
    return webdataset.WebDataset(urls, shardshuffle=False).decode("rgb8")


def indexed(out):
    """Each split and sample, as the index leads to them."""
    for split, shards in json.loads((out / "shards.json").read_text())["splits"].items():
        samples = list(streamed(f"{out}/{shards['urls']}"))
        assert len(samples) == shards["samples"]
        yield from ((split, sample) for sample in samples)


def test_webdataset_streams_every_column_of_every_sample(made, run, tmp_path):
    assert run("export", made.folder, "--format", "webdataset", "--out", tmp_path)[0] == 0
    rows = by_id(made.folder)
    assert {row["is_left"] for row in rows.values()} == {True, False}
    for split, sample in indexed(tmp_path):
        row, arrays = rows.pop(sample["__key__"]), sample["npz"]
        assert split == row["split"]
        picture = crops.decode(row.pop("image")["bytes"])[..., ::-1]
        assert np.abs(sample["jpg"].astype(int) - picture).mean() < 1
        np.testing.assert_equal({name: (sample["json"] | arrays)[name] for name in row}, row)
        np.testing.assert_allclose(
            project(arrays["joints_3d"], arrays["crop_K"]), arrays["crop_joints_2d"], atol=0.01
        )
        gaps = np.linalg.norm(arrays["crop_vertices"][:, None, :2] - arrays["crop_joints_2d"][TIPS], axis=2)
        assert gaps.min(axis=0).max() < 0.01
    assert not rows


def test_shards_are_even_and_mix_their_sources(moving, tmp_path, monkeypatch):
    monkeypatch.setattr(tars, "SHARD_SAMPLES", 7)
    export(moving.folder, "webdataset", tmp_path)
    samples = [sample for _, sample in indexed(tmp_path)]
    assert sorted(sample["__key__"] for sample in samples) == sorted(by_id(moving.folder))
    assert {sample["json"]["source_uri"] for sample in samples} == {video.name for video in moving.videos}
    sizes = [len(tarfile.open(path).getnames()) / 3 for path in sorted(tmp_path.glob("train/*.tar"))]  # noqa: SIM115
    assert len(sizes) > 8 and min(sizes) > 0 and max(sizes) == 7 and np.ptp(sizes[8:]) <= 1


class Noting(Stage):
    columns = {"note": pa.string(), "gap": pa.float32(), "blob": pa.binary(), "pair": floats(2)}

    def __call__(self, hands):
        values = {"note": '"\n ü', "gap": np.nan, "blob": b"\xff", "pair": [1, 2]}
        return self.with_columns(hands, **{name: [value] * len(hands) for name, value in values.items()})


def test_the_columns_of_a_users_stage_come_along(moving, tmp_path):
    dataset = shutil.copytree(moving.folder, tmp_path / "dataset")
    collect(moving.videos, dataset, stages=[f"{__name__}:Noting"])
    export(dataset, "webdataset", tmp_path / "out")
    _, sample = next(indexed(tmp_path / "out"))
    assert [sample["json"][name] for name in ("note", "gap", "blob")] == ['"\n ü', None, "_w=="]
    assert sample["npz"]["pair"].tolist() == [1, 2]


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_id_is_one_key_of_its_own(one, other):
    assert base_plus_ext(f"{file_stem(one)}.data.pyd") == (file_stem(one), "data.pyd")
    assert "/" not in file_stem(one) and (file_stem(one) == file_stem(other)) == (one == other)


def hamer_samples(out):
    for name, entry in yaml.safe_load((out / "datasets_tar.yaml").read_text(encoding="utf-8")).items():
        samples = list(streamed(list(braceexpand(entry["URLS"]))))
        assert (entry["TYPE"], entry["epoch_size"]) == ("ImageDataset", len(samples))
        for sample in samples:
            [hand] = sample["data.pyd"]
            yield name, sample, hand


def test_hamer_gets_the_joints_and_no_parameters_of_another_model(made, tmp_path):
    export(made.folder, "hamer", out := tmp_path / 'a {b,c} "ü": *')
    rows = by_id(made.folder)
    shapes = {"keypoints_2d": (21, 3), "keypoints_3d": (21, 4), "center": (2,), "scale": (2,)}
    shapes |= {"hand_pose": (48,), "betas": (10,), "right": (), "has_hand_pose": (), "has_betas": ()}
    for name, sample, hand in hamer_samples(out):
        row = rows.pop(sample["__key__"])
        assert name == f"HANDMILL-{row['split'].upper()}" and sample["jpg"].shape == (256, 256, 3)
        assert {key: (hand[key].shape, hand[key].dtype) for key in shapes} == {
            key: (shape, np.float32) for key, shape in shapes.items()
        }
        joints = moved(np.array(row["joints_2d"]), np.array(row["crop"]))
        np.testing.assert_allclose(hand["keypoints_2d"][:, :2], joints, atol=1e-3)
        np.testing.assert_array_equal(hand["keypoints_3d"], np.c_[row["joints_3d"], np.ones(21)])
        in_box = (joints - hand["center"]) / (200 * hand["scale"].max())
        assert np.abs(in_box).max() == pytest.approx(0.25, abs=1e-4)
        assert hand["right"] == (not row["is_left"]) and hand["keypoints_2d"][:, 2].sum() > 4
        assert not any(hand[key].any() for key in ("has_hand_pose", "has_betas", "hand_pose", "betas"))
    assert not rows


def test_hamers_own_steps_turn_mano_parameters_into_the_joints_on_both_sides(moving_mano, tmp_path):
    """Its loader mirrors a left hand's joints and rotations. Its model is MANOLayer, with the tips added."""
    export(moving_mano.folder, "hamer", tmp_path)
    hands, model = [hand for *_, hand in hamer_samples(tmp_path)], Dataset.open(moving_mano.folder).model
    pose, betas, joints, right = (
        np.stack([hand[key] for hand in hands]) for key in ("hand_pose", "betas", "keypoints_3d", "right")
    )
    assert all(hand["has_hand_pose"] == hand["has_betas"] == 1 for hand in hands) and 0 < right.mean() < 1
    pose, joints = pose.reshape(-1, 16, 3), joints[..., :3]
    pose[right == 0, :, 1:] *= -1
    joints[right == 0, :, 0] *= -1
    turns = torch.tensor(Rotation.from_rotvec(pose.reshape(-1, 3)).as_matrix()).float().view(-1, 16, 3, 3)
    posed = smplx.MANOLayer.forward(smplx_layer(model), torch.tensor(betas), turns[:, :1], turns[:, 1:])
    own = torch.cat([posed.joints, posed.vertices[:, model.tips]], dim=1)[:, TO_OPENPOSE].detach().numpy()
    np.testing.assert_allclose(own - own[:, :1], joints - joints[:, :1], atol=1e-5)


def test_hamers_pickles_name_nothing_that_numpy_1_lacks(moving, tmp_path):
    export(moving.folder, "hamer", tmp_path)
    sample = next(iter(webdataset.WebDataset(str(tmp_path / "train/000000.tar"), shardshuffle=False)))
    steps = [(step.name, value) for step, value, _ in pickletools.genops(sample["data.pyd"])]
    assert [name for name, _ in steps if "GLOBAL" in name] == ["STACK_GLOBAL"]
    assert {"numpy", "array"} < {value for _, value in steps}


@pytest.mark.parametrize("is_left", [False, True])
def test_a_fist_hides_its_fingertips_from_behind_and_an_open_hand_nothing(is_left):
    model, from_behind = load_model(), np.array([[-np.pi / 2, 0, 0]])
    hidden = []
    for bend in (0, 1.4):
        pose = pose_from_angles(finger_axes(model), np.tile([bend, 0, 0, bend, 0, bend / 2], (1, 5)))
        [vertices], [joints] = pose_hand(
            model, from_behind, pose, np.zeros((1, 10)), np.c_[0, 0, 0.6], is_left
        )
        hidden.append(self_occluded(vertices, joints, model.faces))
    assert not hidden[0].any()
    assert hidden[1][TIPS[1:]].all() and not hidden[1][[0, 5, 9, 13, 17]].any()


def test_coco_takes_visibility_from_the_mesh_where_the_detector_gave_none(tmp_path, request):
    folder = request.path.parents[1] / "fixtures/v1/dataset"
    export(folder, "coco", tmp_path)
    rows, flags = by_id(folder), []
    for path in tmp_path.glob("annotations/*.json"):
        for annotation in json.loads(path.read_text())["annotations"]:
            row = {name: np.array(value) for name, value in rows[annotation["sample_id"]].items()}
            is_covered = self_occluded(camera_vertices(row), row["joints_3d"], Dataset.open(folder).faces)
            flags += zip(annotation["keypoints"][2::3], is_covered, row["confidence"] >= 0.5, strict=True)
    assert {flag for flag, is_covered, is_sure in flags if is_covered and is_sure} == {1}
    assert {flag for flag, is_covered, is_sure in flags if is_sure and not is_covered} == {2}
