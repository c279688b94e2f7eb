"""The formats for signing and animation, read back by pose-format, Khronos' validator and three.js."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pose_format import Pose
from pose_format.utils.generic import correct_wrists, normalize_hands_3d

from handmill.sharing import timeline
from handmill.sharing.export import export
from handmill.sharing.playback import meshes_of
from handmill.storage.dataset import Dataset
from tests.collecting import collect
from tests.motion.scenes import FPS, HEIGHT, MOTION, WIDTH, exported, film, hand
from tests.sharing.building import contents_of
from tests.sharing.moving import LOST_FROM, TEXT, in_world

READER = Path(__file__).with_name("gltf")
SIDES = ("left hand", "right hand")


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    monkeypatch.setattr(timeline, "_PIECE_FRAMES", 16)


@pytest.fixture
def read_glb():
    if not (READER / "node_modules").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"run npm install --prefix {READER}")
    return lambda path: json.loads(subprocess.check_output(["node", READER / "read.js", path]))


def points(pose, *components):
    """Of the one person, with NaN where masked: (frames, components, points, 3)."""
    return np.stack([pose.get_components([each]).body.data[:, 0].filled(np.nan) for each in components], 1)


def test_pose_format_reads_both_hands_in_the_picture_and_in_metres(moving, run, tmp_path):
    assert run("export", moving.folder, "--format", "pose", "--out", tmp_path)[0] == 0
    sequence, path = moving.sequences[0], tmp_path / f"poses/{moving.names[0]}.pose"
    pose = Pose.read(path.read_bytes())
    assert (pose.body.fps, pose.header.dimensions.width, pose.header.dimensions.height) == (
        FPS,
        WIDTH,
        HEIGHT,
    )
    in_picture = points(pose, "LEFT_HAND_LANDMARKS", "RIGHT_HAND_LANDMARKS")
    np.testing.assert_array_equal(in_picture[..., :2], sequence["joints_2d"])
    in_metres = points(pose, "LEFT_HAND_CAMERA_LANDMARKS", "RIGHT_HAND_CAMERA_LANDMARKS")
    np.testing.assert_array_equal(in_metres, sequence["joints_3d"])
    wrist_z = in_metres[:, :, :1, 2]
    np.testing.assert_allclose(
        wrist_z + in_picture[..., 2] * wrist_z / sequence["K"][0, 0], in_metres[..., 2], atol=1e-6
    )
    left = pose.body.confidence[:, 0, pose.header.get_point_index("LEFT_HAND_LANDMARKS", "PINKY_TIP")]
    assert left.tolist() == [(0, 1, 0.5)[state] for state in sequence["state"][:, 0]] and len(set(left)) == 3
    facts = json.loads(path.with_suffix(".json").read_text())
    assert (facts["source_uri"], facts["texts"][0]["text"]) == (moving.videos[0].name, TEXT)


def test_pose_formats_tools_find_the_shoulders_and_a_lower_rate_keeps_time(tmp_path):
    arms = np.array([[200, 60], [120, 60], [230, 130], [90, 130], [220, 160], [100, 160]], float)
    video = film(
        tmp_path,
        "signer",
        1.5,
        script=lambda time_s: [hand(True, 0.15), hand(False, -0.15)] if time_s > 0.4 else [],
        bodies=lambda _: np.c_[arms, np.ones(6)][None],
    )
    collect([video], tmp_path / "dataset", **MOTION | {"fps": 7})
    export(tmp_path / "dataset", "pose", tmp_path / "out")
    [path], [sequence] = (tmp_path / "out").glob("poses/*.pose"), exported(tmp_path / "dataset")
    pose, start_s = Pose.read(path.read_bytes()), json.loads(path.with_suffix(".json").read_text())["start_s"]
    times_s = start_s + np.arange(len(pose.body.data)) / pose.body.fps
    np.testing.assert_allclose(times_s, sequence["timestamp"], atol=1 / FPS)
    np.testing.assert_allclose(
        np.nanmean(points(pose, "POSE_LANDMARKS")[:, 0, :, :2], axis=0), arms, atol=1e-3
    )
    normalised = correct_wrists(pose).normalize()
    left, right = normalised.body.data[:, 0, :2].mean(axis=0)
    assert left[0] - right[0] == pytest.approx(1)
    normalize_hands_3d(normalised)
    assert np.isfinite(normalised.body.data[:, :, -42:].filled(np.nan)).all()


@given(st.lists(st.integers(1, 6), max_size=60), st.sampled_from([23.976, 25, 30]))
def test_a_steady_clock_stays_within_half_a_gap_and_keeps_every_frame_of_steady_video(steps, fps):
    time_s = 3 + np.cumsum([0, *steps]) / fps
    rows = timeline.rows_at_rate(time_s, rate := timeline.steady_fps(time_s, fps))
    assert (len(rows), rows[0], rows[-1]) == (len(time_s), 0, len(steps))
    assert np.abs(time_s[rows] - 3 - np.arange(len(rows)) / rate).max() <= max([0, *steps]) / fps / 2 + 1e-9
    steady_s = (np.arange(len(time_s)) / fps).round(3)
    assert timeline.steady_fps(steady_s, fps) == fps
    assert timeline.rows_at_rate(steady_s, fps).tolist() == list(range(len(time_s)))


@pytest.mark.parametrize("name", ["moving", "moving_mano"])
def test_three_js_plays_the_joints_and_meshes_through_the_camera(name, read_glb, request, tmp_path):
    moving = request.getfixturevalue(name)
    export(moving.folder, "gltf", tmp_path)
    sequence, read = dict(moving.sequences[0]), read_glb(tmp_path / f"animations/{moving.names[0]}.glb")
    assert read["issues"] == []
    assert read["extras"]["handmill"]["episodes"][0]["text"] == TEXT
    np.testing.assert_allclose([frame["time"] for frame in read["frames"]], sequence["timestamp"], atol=1e-6)

    def played(key):
        return np.array([[frame[side][key] for side in SIDES] for frame in read["frames"]], float)

    is_present, y_up = sequence["state"] > 0, (1, -1, -1)
    np.testing.assert_array_equal(played("size"), is_present)
    assert np.isnan(sequence["world_from_camera"][LOST_FROM:]).all()
    sequence["world_from_camera"] = sequence["world_from_camera"][np.arange(50).clip(0, LOST_FROM - 1)]
    joints = in_world(sequence, sequence["joints_3d"]) * y_up
    np.testing.assert_allclose(played("joints")[is_present], joints[is_present], atol=1e-5)
    pixels = (played("projected")[..., :2] * (1, -1) + 1) / 2 * (WIDTH, HEIGHT) - 0.5
    np.testing.assert_allclose(pixels[is_present], sequence["joints_2d"][is_present], atol=0.01)

    model = Dataset.open(moving.folder).model
    meshes = meshes_of(model, sequence | {"betas": np.tile(sequence["betas"], (50, 1))})
    errors = np.abs(played("vertices") - in_world(sequence, meshes) * y_up)[is_present]
    assert errors.max() < (1e-5 if model.posedirs is None else 0.01)
    for side, vertices in zip(SIDES, played("vertices")[5], strict=True):
        corners = (vertices - vertices.mean(axis=0))[np.reshape(read["faces"][side], (-1, 3))]
        assert np.linalg.det(corners).sum() > 0


def test_one_hand_in_one_frame_is_a_valid_scene(read_glb, tmp_path):
    collect([film(tmp_path, "brief", 0.05, script=lambda _: [hand(True, 0)])], tmp_path / "dataset", **MOTION)
    for form in ("gltf", "pose", "lerobot"):
        export(tmp_path / "dataset", form, tmp_path / form)
    read, [sequence] = read_glb(*tmp_path.glob("gltf/*/*.glb")), exported(tmp_path / "dataset")
    assert read["issues"] == [] and list(read["faces"]) == ["left hand"]
    joints = sequence["joints_3d"][0, 0] * (1, -1, -1)
    np.testing.assert_allclose(read["frames"][0]["left hand"]["joints"], joints, atol=1e-5)
    assert len(Pose.read(next(tmp_path.glob("pose/*/*.pose")).read_bytes()).body.data) == 1
    assert json.loads((tmp_path / "lerobot/meta/info.json").read_text())["total_frames"] == 1


def test_a_labels_only_copy_gives_the_same_files(moving, tmp_path):
    export(moving.folder, "labels", tmp_path / "labels")
    for form in ("obj", "pose", "gltf", "lerobot"):
        export(moving.folder, form, tmp_path / "whole" / form)
        export(tmp_path / "labels", form, tmp_path / "copy" / form, moving.videos)
    assert contents_of(tmp_path / "copy") == contents_of(tmp_path / "whole")
