"""A trained network: evaluation, prediction and export."""

import json
import os
import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch

from handmill.cli import app
from handmill.errors import UsageError
from handmill.hand.camera import project
from handmill.hand.model import load_model
from handmill.media.encoding import write_video
from handmill.media.probing import probe
from handmill.media.video import read_frames
from handmill.network.checkpoint import Checkpoint
from handmill.network.data.samples import HandDataset
from handmill.network.evaluation.scoring import evaluate
from handmill.network.lifting import to_camera
from handmill.network.model.network import Crops
from handmill.network.model.onnx import export_onnx
from handmill.network.model.timm_network import TimmNetwork
from handmill.network.settings import Evaluating, Training
from tests.network.building import TINY, clip


def handmill(*words):
    return app([str(word) for word in words], result_action="return_value")


def test_left_hands_score_as_their_mirror_images_do(run, dataset, capsys):
    handmill("evaluate", run, dataset, "--json")
    left, right = (
        json.loads(capsys.readouterr().out),
        evaluate(run, dataset, Evaluating(split="val")).as_json(),
    )
    assert (left["split"], left["hands"], left["seen_in_training"]) == ("test", 12, 0)
    for name in ("mesh_error_px", "mean_mesh_error_px", "aligned_pose_error_mm"):
        assert left[name] == pytest.approx(right[name], rel=0.05)
    assert cv2.imread(str(run / "pck.png")).shape[1] == 1350


def test_the_same_labels_score_alike_in_freihands_layout(run, dataset, tmp_path):
    [stored] = HandDataset(dataset, "val").row_groups()
    regressor = Checkpoint.load(run).network.model.joint_regressor
    px_per_m = (regressor @ stored["vertices"])[..., 2].mean(1) / stored["joints_3d"][..., 2].mean(1)
    meshes = to_camera(stored["vertices"], stored["K"], px_per_m)
    for name, values in {"K": stored["K"], "xyz": regressor @ meshes, "verts": meshes}.items():
        (tmp_path / f"evaluation_{name}.json").write_text(json.dumps(values.tolist()))
    (tmp_path / "evaluation/rgb").mkdir(parents=True)
    for number, frame in enumerate(clip().frames[1::6]):
        cv2.imwrite(str(tmp_path / f"evaluation/rgb/{number:08d}.jpg"), frame)
    own = evaluate(run, dataset, Evaluating(split="val")).as_json()
    benchmark = evaluate(run, str(tmp_path), Evaluating(fitting=False)).as_json()
    for name in ("hands", "pose_error_px", "mesh_error_mm", "aligned_pose_error_mm", "f_15mm"):
        assert benchmark[name] == pytest.approx(own[name], rel=0.15)

    (tmp_path / "evaluation_verts.json").write_text(json.dumps(meshes[:, ::-1].tolist()))
    other_topology = evaluate(run, str(tmp_path), Evaluating(fitting=False)).as_json()
    assert "mesh_error_mm" not in other_topology
    assert other_topology["pose_error_mm"] == pytest.approx(benchmark["pose_error_mm"], rel=0.05)


def test_coco_labels_compare_the_network_with_the_fit(run, tmp_path, capsys):
    keypoints = np.c_[clip().joints_2d[0], np.full(21, 2)]
    keypoints[7] = 0
    cv2.imwrite(str(tmp_path / "hand.jpg"), clip().frames[0])
    cv2.imwrite(str(tmp_path / "blank.jpg"), 0 * clip().frames[0])
    coco = {
        "images": [{"id": 1, "file_name": "hand.jpg"}, {"id": 2, "file_name": "blank.jpg"}],
        "annotations": [
            {"image_id": 1, "keypoints": [0] * 51, "righthand_kpts": keypoints.ravel().tolist()},
            {"image_id": 2, "keypoints": keypoints.ravel().tolist()},
        ],
    }
    (file := tmp_path / "labels.json").write_text(json.dumps(coco), encoding="utf-8-sig")
    scores = evaluate(run, str(file), Evaluating()).as_json()
    assert (scores["hands"], scores["sides_assumed"], scores["detected"]["hands"]) == (2, 1, 1)
    assert scores["detected"]["fitting"]["pose_error_px"] < 15 and scores["mean_mesh_error_px"] is None
    handmill("evaluate", run, file, "--plot", tmp_path / "pck.png")
    assert "detected hands (1)" in capsys.readouterr().out
    (tmp_path / "hand.jpg").unlink()
    with pytest.raises(UsageError, match="--images"):
        evaluate(run, str(file), Evaluating())
    file.write_text("{}")
    with pytest.raises(UsageError, match="images: Field required"):
        evaluate(run, str(file), Evaluating())


def test_predictions_make_a_dataset_with_overlays(run, dataset, tmp_path):
    write_video(tmp_path / "clip.mp4", clip().frames[:9], clip().fps)
    cv2.imwrite(str(tmp_path / "left.png"), clip().frames[0][:, ::-1])
    (tmp_path / "broken.mp4").write_bytes(bytes(1000))
    inputs, out = sorted(tmp_path.iterdir()), tmp_path / "out"
    assert handmill("predict", run, *inputs, "--out", out) == 1
    (tmp_path / "broken.mp4").unlink()
    assert handmill("predict", run, tmp_path, "--out", out) == 0, "a rerun, over a folder that holds `out`"
    assert not handmill("verify", out)
    [rows] = HandDataset(out).row_groups()
    assert rows["is_left"].tolist() == [False] * 3 + [True]
    meshes = Checkpoint.load(run).network.in_frames(Crops.of(rows))
    np.testing.assert_allclose(rows["vertices"][..., :2], meshes[..., :2], atol=0.01)
    np.testing.assert_allclose(project(rows["joints_3d"], rows["K"]), rows["joints_2d"], atol=0.01)
    drawn_video, drawn_photo = sorted((out / "overlays").iterdir())
    assert len(probe(drawn_video).timestamps) == 3
    assert np.abs(cv2.imread(str(drawn_photo)).astype(int) - clip().frames[0][:, ::-1]).max() > 60
    with pytest.raises(UsageError, match="holds labels"):
        handmill("predict", run, tmp_path / "left.png", "--out", dataset)


def test_the_overlay_of_a_long_video_has_every_frame_in_order(run, tmp_path):
    frames = [clip().frames[0].copy() for _ in range(14)]
    for number, frame in enumerate(frames):
        frame[:40, :40] = 18 * number
    write_video(tmp_path / "slow.mp4", frames, 0.1)  # three parts
    write_video(tmp_path / "empty.mp4", [0 * frames[0]] * 3, 5)
    assert handmill("predict", run, tmp_path, "--out", tmp_path / "out") == 0
    [path] = (tmp_path / "out/overlays").iterdir()
    overlay = probe(path)
    drawn = [frame.bgr for frame in read_frames(overlay, range(len(overlay.pts)))]
    assert [round(bgr[20, 20, 1] / 18) for bgr in drawn] == list(range(14))
    assert overlay.fps == pytest.approx(0.1) and cv2.absdiff(drawn[-1], frames[-1]).max() > 60
    assert not list((tmp_path / "out/tmp").iterdir())


def test_the_parameter_decoder_exports_too(levels, tmp_path):
    network = TimmNetwork(Training(**TINY, decoder="mano").recipe, load_model(), levels)
    export_onnx(network, file := tmp_path / "network.onnx")
    images = 255 * torch.rand(1, 3, 96, 96)
    [vertices] = onnxruntime.InferenceSession(file).run(["vertices"], {"image": images.numpy()})
    np.testing.assert_allclose(vertices, network.in_views(images), atol=0.01, equal_nan=False)


def test_onnx_matches_torch_for_any_batch(run, tmp_path):
    handmill("onnx", run, "--out", file := tmp_path / "network.onnx")
    network, session = Checkpoint.load(run).network, onnxruntime.InferenceSession(file)
    assert not [
        path
        for path in (sys.prefix, Path(__file__).parents[2], run)
        if os.fsencode(path) in file.read_bytes()
    ]
    for batch in (1, 3):
        images = 255 * torch.rand(batch, 3, 96, 96)
        vertices, joints = session.run(["vertices", "joints"], {"image": images.numpy()})
        np.testing.assert_allclose(vertices, network.in_views(images), atol=0.01)
        np.testing.assert_allclose(joints, network.model.joint_regressor @ vertices, atol=0.01)
