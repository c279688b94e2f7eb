"""The default preset: its views, its start from the shipped 3D stage, and what a finished run serves for."""

import runpy
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file
from scipy.spatial.transform import Rotation

import handmill
from handmill.cli import app
from handmill.detection.builtin.head import HEAD, read_head
from handmill.detection.registry import describe, load_detector
from handmill.errors import UsageError
from handmill.hand.camera import image_vertices, project
from handmill.hand.metrics import pa_mpjpe
from handmill.hand.model import load_model
from handmill.hand.skinning import pose_hand
from handmill.media.frame import Frame
from handmill.network.checkpoint import CHECKPOINT, Checkpoint
from handmill.network.data import replay
from handmill.network.data.features import training_views
from handmill.network.data.labelled import label_weights, stored_crop
from handmill.network.data.poses import random_parameters
from handmill.network.data.samples import HandDataset
from handmill.network.lifting import along_axis, along_sight, label_scale
from handmill.network.model.network import Crops
from handmill.network.model.trunk import run_trunk
from handmill.network.model.trunk_network import features_in
from handmill.network.settings import PRESETS, Training
from handmill.network.training.run import train
from handmill.network.training.trunk_losses import TrunkLosses
from handmill.rendering.damage import damage
from handmill.storage.dataset import Dataset
from tests.network.building import clip

BRIEF = Training(max_steps=24, batch_size=32, checkpoint_s=0)
PATTERNS = [np.full((8, 8, 3), 128, np.uint8)]


@pytest.fixture(scope="module")
def run(dataset, tmp_path_factory):
    """It keeps the checkpoint of step 21 too."""
    folder = tmp_path_factory.mktemp("default")

    def keep(state):
        if state.step == 21:
            shutil.copy(folder / CHECKPOINT, folder / "21")

    train([dataset], folder, BRIEF, keep)
    return folder


@pytest.fixture(scope="module")
def predictor(run):
    return handmill.load(run)


@pytest.fixture(scope="module")
def views(dataset):
    samples, random = HandDataset(dataset, "test"), np.random.default_rng(0)
    return training_views(
        [stored_crop(samples.stored(row), load_model()) for row in range(4)], PATTERNS, run_trunk, random
    )


def hands(count, seed, translation=(0, 0, 0.5)):
    random = np.random.default_rng(seed)
    turns = Rotation.random(count, rng=random).as_rotvec()
    return pose_hand(
        load_model(), turns, *random_parameters(load_model(), count, random), np.tile(translation, (count, 1))
    )


@given(st.integers(0, 2**32), st.floats(-0.5, 0.5))
def test_depth_along_the_line_of_sight_is_what_a_turned_camera_would_see(seed, x):
    joints, K = hands(1, seed, (x, 0.1, 0.6)).joints, np.array([[[500.0, 0, 320], [0, 500, 240], [0, 0, 1]]])
    label, centre = image_vertices(joints, K), joints.mean(axis=1, keepdims=True)
    seen = along_sight(label, K, centre_px := project(centre, K)[:, 0])
    wanted = joints @ centre.mT / np.linalg.norm(centre) * label_scale(joints, K)
    assert np.ptp(seen[..., 2:] - wanted) < 0.01
    back = along_axis(seen, K, centre_px)
    np.testing.assert_allclose(back, label - (0, 0, label[..., 2].mean()), atol=0.01)


@given(st.integers(0, 2**32))
def test_damage_says_which_joints_it_covers_and_spares_its_input(seed):
    random = np.random.default_rng(seed)
    bgr, keypoints = np.zeros((128, 128, 3), np.uint8), random.uniform(30, 100, (21, 2))
    damaged, shows = damage(bgr, keypoints, PATTERNS, random)
    x, y = keypoints[~shows].round().astype(int).T
    assert not bgr.any() and damaged.shape == bgr.shape and damaged[y, x].any(axis=1).all()


def test_doubtful_labels_and_hidden_joints_count_for_less():
    visibility = np.r_[0, np.ones(19), np.nan]
    sure, doubtful = label_weights(6, visibility), label_weights(12, visibility)
    assert sure == pytest.approx(4 * doubtful) and sure[0] < 0.5 * sure[1] == 0.5 * sure[20]
    assert (label_weights(np.nan, np.full(21, np.nan)) == 1).all()


def test_a_label_without_weight_teaches_no_pose_or_mesh(predictor, views):
    terms = TrunkLosses(predictor.network)(views | {"weights": 0 * views["weights"]})
    assert (
        terms["pose"] == terms["vertex"] == terms["edge"] == 0 < TrunkLosses(predictor.network)(views)["pose"]
    )


def test_the_labels_of_views_lie_where_the_trunk_sees_the_hand(predictor, views):
    plain = {name: column[::3].float() for name, column in views.items()}
    reading, left_logits = predictor.network.read(plain)
    assert (reading.joints - plain["joints"]).norm(dim=-1).mean() < 0.07
    assert torch.equal(left_logits > 0, plain["is_left"] > 0)
    torch.testing.assert_close(
        predictor.network.regressor @ plain["vertices"], plain["joints"], atol=0.002, rtol=0
    )


def test_the_head_starts_as_the_shipped_one(run, views):
    head, shipped = Checkpoint.load(run).network.head, read_head(HEAD.read_bytes())
    head.start(features_in({name: column.float() for name, column in views.items()}), shipped)
    for name, array in head.weights().items():
        np.testing.assert_allclose(array, shipped[name], atol=1e-3)


@torch.no_grad()
def test_the_decoder_keeps_the_joints_and_gives_them_their_skin(predictor):
    network, meshes = predictor.network, torch.tensor(hands(32, 1).vertices).float()
    decoded = network.decode(joints := network.regressor @ meshes)
    torch.testing.assert_close(network.regressor @ decoded, joints, atol=1e-5, rtol=0)
    assert (decoded - meshes).norm(dim=-1).mean() < 0.002


def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(run, dataset, tmp_path):
    shutil.copy(run / "21", tmp_path / CHECKPOINT)
    with pytest.raises(UsageError, match="finished run"):
        load_detector("builtin", network=tmp_path)
    train([dataset], tmp_path, BRIEF)
    torch.testing.assert_close(*(load_file(each / CHECKPOINT) for each in (run, tmp_path)), rtol=0, atol=0)


def test_a_long_run_keeps_only_its_latest_views_and_resumes_with_them(predictor, dataset, monkeypatch):
    def numbered(self, numbers):
        return ({"presence": torch.ones(24, 1), "group": torch.full([24], n)} for n in numbers)

    monkeypatch.setattr(replay, "_KEPT_GROUPS", 3)
    monkeypatch.setattr(replay.Replay, "_made", numbered)
    source = replay.Replay(predictor.network, HandDataset(dataset, "train"), steps=120)
    whole, rest = ([batch["group"].tolist() for batch in source.batches(start)] for start in (0, 30))
    assert whole[30:] == rest and set(whole[0]) == {0} and set(whole[-1]) == {7, 8, 9}


def test_a_finished_run_draws_its_pictures_and_writes_its_stage_again(run, dataset, tmp_path):
    shutil.copy(run / CHECKPOINT, tmp_path)
    train([dataset], tmp_path, BRIEF)
    for name in ("curves.png", "predictions.jpg", CHECKPOINT):
        assert (tmp_path / name).read_bytes() == (run / name).read_bytes()
    assert (tmp_path / HEAD.name).is_file() and (run / CHECKPOINT).stat().st_size < 9e6


def test_a_timm_option_brings_back_the_timm_recipe():
    assert Training().recipe == PRESETS["small"] and Training(preset="paper").recipe == PRESETS["paper"]
    for chosen in ({"encoder": "resnet34"}, {"pretrained": False}, {"encoder_weights": "a.safetensors"}):
        assert Training(**chosen).recipe.head == "landmarks"


def test_one_call_takes_any_form_of_picture_to_meshes(predictor, tmp_path):
    rgb = clip().frames[0][..., ::-1]
    Image.fromarray(rgb).save(path := tmp_path / "hand.png")
    meshes = predictor(rgb)
    assert meshes.is_left.tolist() == [False]
    assert np.linalg.norm(meshes.joints_2d[0] - clip().joints_2d[0], axis=1).mean() < 12
    np.testing.assert_allclose(project(meshes.vertices_3d, meshes.K), meshes.vertices[..., :2], atol=0.01)
    for same in (path, Image.open(path).convert("RGBA")):
        np.testing.assert_allclose(predictor(same).vertices, meshes.vertices)
    mirrored = predictor(rgb[:, ::-1], focal_px=2 * meshes.K[0, 0, 0])
    assert mirrored.is_left.all() and 1.8 < mirrored.joints_3d[0, 0, 2] / meshes.joints_3d[0, 0, 2] < 2.2
    assert pa_mpjpe(mirrored.joints_3d * (-1, 1, 1), meshes.joints_3d) < 0.008
    assert predictor(np.zeros((50, 50), np.uint8)).vertices.shape == (0, 778, 3)
    for unusable, cause in ((rgb / 255, "uint8"), (rgb.T, "shape"), (tmp_path / "none.jpg", "cannot read")):
        with pytest.raises(UsageError, match=cause):
            predictor(unusable)


def test_a_hand_is_found_in_its_crop_without_keypoints(predictor, dataset):
    [rows] = HandDataset(dataset, "test").row_groups()
    crops = Crops.of({name: column[:3] for name, column in rows.items()})
    told, untold = (predictor.network.in_frames(each) for each in (crops, crops._replace(keypoints=None)))
    assert np.linalg.norm(told - untold, axis=-1).mean() < 6


def test_a_run_serves_as_the_3d_stage(run, dataset, tmp_path):
    shipped, own = load_detector("builtin"), load_detector("builtin", network=run / CHECKPOINT)
    assert describe(shipped).sha256 != describe(own).sha256
    [(_, [theirs])], [(_, [ours])] = (
        each.detect(Path(), [Frame(0, 0, clip().frames[0])]) for each in (shipped, own)
    )
    label = (load_model().joint_regressor @ HandDataset(dataset, "train").stored(0)["vertices"])[:, 2]
    assert (ours.depth - label).std() < (theirs.depth - label).std(), "it has learnt from that frame's label"
    with pytest.raises(UsageError, match="only the built-in"):
        load_detector("openpose-json", network=run)
    for content in (b"", (run / HEAD.name).read_bytes()[:5000]):
        (tmp_path / HEAD.name).write_bytes(content)
        with pytest.raises(UsageError, match="damaged"):
            load_detector("builtin", network=tmp_path)


def test_collect_relabels_with_a_run_and_predict_agrees_with_the_call(run, predictor, tmp_path):
    cv2.imwrite(str(photo := tmp_path / "hand.png"), clip().frames[0])
    detectors = []
    for settings in ({}, {"network": run}):
        handmill.collect(photo, tmp_path / "hands", **settings)
        detectors.append(Dataset.open(str(tmp_path / "hands")).ledger.batches[-1].detector)
    assert (
        detectors[0].sha256 != detectors[1].sha256 == describe(load_detector("builtin", network=run)).sha256
    )
    assert not [
        file for file in (tmp_path / "hands").rglob("*.json") if bytes(run.parent) in file.read_bytes()
    ]
    app(
        ["predict", str(run), str(photo), "--out", str(tmp_path / "found"), "--no-overlays"],
        result_action="return_value",
    )
    [rows] = HandDataset(tmp_path / "found").row_groups()
    np.testing.assert_allclose(rows["vertices"], predictor(photo).vertices, atol=0.01)


def test_the_onnx_example_does_what_the_call_does(run, predictor, tmp_path, monkeypatch):
    app(["onnx", str(run), "--out", str(file := tmp_path / "network.onnx")], result_action="return_value")
    frame = clip().frames[0]
    cv2.imwrite(str(photo := tmp_path / "hands.png"), np.hstack([frame, frame[::-1]]))
    monkeypatch.setattr(sys, "argv", ["", str(file), str(photo), "--out", str(tmp_path / "meshes.npz")])
    runpy.run_path(Path(__file__).parents[2] / "examples/onnx_meshes.py", run_name="__main__")
    theirs, ours = np.load(tmp_path / "meshes.npz"), predictor(photo)
    assert theirs["is_left"].tolist() == ours.is_left.tolist() == [False, True]
    assert np.linalg.norm((theirs["vertices"] - ours.vertices)[..., :2], axis=-1).mean() < 4
    np.testing.assert_array_equal(theirs["faces"], ours.faces)
    [vertices] = onnxruntime.InferenceSession(file).run(
        ["vertices"], {"image": np.zeros((3, 3, 224, 224), "f4")}
    )
    assert vertices.shape == (3, 778, 3) and np.isfinite(vertices).all()
    assert sys.prefix.encode() not in file.read_bytes()
