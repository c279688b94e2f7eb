"""LeRobot is too heavy to install here. These tests read the export with the libraries that it reads with."""

import json
from types import SimpleNamespace

import datasets
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from handmill.hand.camera import project
from handmill.hand.skeleton import TIPS
from handmill.media.probing import probe
from handmill.media.video import read_frames
from handmill.sharing.export import export
from handmill.sharing.formats.lerobot import statistics
from tests.motion.scenes import FPS, HEIGHT, WIDTH
from tests.sharing.moving import LOST_FROM, TEXT, in_world, index_of

CAMERA = "observation.images.camera"


@pytest.fixture(scope="module")
def episodes(moving, tmp_path_factory):
    """Small limits make several episodes of a sequence, and several files and chunks."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "episodes._LONGEST_S": 1,
            "dataset._FILE_FRAMES": 20,
            "dataset._CHUNK_FILES": 2,
        }.items():
            patch.setattr(f"handmill.sharing.formats.lerobot.{name}", value)
        export(moving.folder, "lerobot", root := tmp_path_factory.mktemp("lerobot"))
    frames = pd.read_parquet(root / "data")
    return SimpleNamespace(
        root=root,
        info=json.loads((root / "meta/info.json").read_text()),
        entries=pd.read_parquet(root / "meta/episodes").to_dict("records"),
        frames={name: np.stack(frames[name]) for name in frames},
    )


def first_source(episodes, name, *shape):
    return episodes.frames[name][:50].reshape(50, *shape)


def test_the_files_are_as_the_description_says(episodes, tmp_path):
    info, root = episodes.info, episodes.root
    assert (info["codebase_version"], info["fps"]) == ("v3.0", FPS)
    assert info["features"][CAMERA]["shape"] == [HEIGHT, WIDTH, 3]
    features = {}
    for name, feature in info["features"].items():
        if name != CAMERA:
            value, [length] = datasets.Value(feature["dtype"]), feature["shape"]
            features[name] = datasets.List(value, length) if length > 1 else value
            assert feature["names"] is None or len(set(feature["names"])) == length
    paths = sorted(root.glob("data/*/*.parquet"))
    assert len({path.parent for path in paths}) > 1
    assert all(datasets.Features.from_arrow_schema(pq.read_schema(path)) == features for path in paths)
    assert all(np.isfinite(values).all() for values in episodes.frames.values())
    assert episodes.frames["index"].tolist() == list(range(info["total_frames"]))

    tasks, splits = pd.read_parquet(root / "meta/tasks.parquet"), []
    assert tasks["task_index"].to_dict() == {TEXT: 0, "narrow.mp4": 1} and info["total_tasks"] == 2
    for split, span in info["splits"].items():
        splits += [split] * len(range(*map(int, span.split(":"))))
    assert splits == [entry["split"] for entry in episodes.entries] and len(splits) == info["total_episodes"]
    for number, entry in enumerate(episodes.entries):
        place = {name: entry[f"data/{name}"] for name in ("chunk_index", "file_index")}
        own = pd.read_parquet(root / info["data_path"].format(**place)).query(f"episode_index == {number}")
        assert own["index"].tolist() == list(range(entry["dataset_from_index"], entry["dataset_to_index"]))
        assert own["frame_index"].tolist() == list(range(entry["length"])) and entry["length"] <= FPS
        assert {tasks.iloc[index].name for index in own["task_index"]} == set(entry["tasks"])
        np.testing.assert_allclose(entry["stats/action/max"], np.stack(own["action"]).max(axis=0))


def test_each_row_has_its_own_picture_at_its_time_and_a_camera_for_it(episodes, moving):
    info, frames, shown = episodes.info, episodes.frames, []
    for entry in episodes.entries:
        place = {name: entry[f"videos/{CAMERA}/{name}"] for name in ("chunk_index", "file_index")}
        video = probe(episodes.root / info["video_path"].format(video_key=CAMERA, **place))
        rows = slice(entry["dataset_from_index"], entry["dataset_to_index"])
        times_s = entry[f"videos/{CAMERA}/from_timestamp"] + frames["timestamp"][rows]
        indices = np.round(times_s * FPS).astype(int)
        np.testing.assert_allclose(video.timestamps[indices], times_s, atol=1e-5)
        assert (video.width, video.height) == (WIDTH, HEIGHT)
        bar_px = 20 * (entry["source_uri"] == "narrow.mp4")
        shown += [index_of(frame.bgr, bar_px) for frame in read_frames(video, indices)]

        [own] = (each for each in moving.sequences if each["source_id"] == entry["source_id"])
        fx, fy, cx, cy = frames["observation.intrinsics"][rows][0]
        right = frames["observation.joints.camera"][rows].reshape(-1, 2, 21, 3)[:, 1]
        pixels = own["joints_2d"][frames["source_frame_index"][rows], 1] + (bar_px, 0)
        np.testing.assert_allclose(
            project(right, np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])), pixels, atol=0.01
        )
    assert shown == frames["source_frame_index"].tolist()
    assert shown[:50] == list(range(50)) and set(shown[50:]) == set(range(10)) and len(shown[50:]) == 19


@pytest.mark.parametrize("frame", ["camera", "world"])
def test_wrists_and_fingertips_are_the_datasets_on_both_sides(episodes, moving, frame):
    sequence = moving.sequences[0]
    joints = sequence["joints_3d"] if frame == "camera" else in_world(sequence, sequence["joints_3d"])
    is_present = first_source(episodes, "observation.present", 2) > 0
    is_known = first_source(episodes, "observation.world_known", 1) > 0
    np.testing.assert_array_equal(is_present, sequence["state"] > 0)
    np.testing.assert_array_equal(is_known[:, 0], np.arange(50) < LOST_FROM)
    tips = first_source(episodes, f"observation.fingertips.{frame}", 2, 5, 3)
    np.testing.assert_allclose(tips, np.nan_to_num(joints[:, :, TIPS]), atol=1e-6)

    wrists = first_source(episodes, f"observation.wrists.{frame}", 2, 7)
    np.testing.assert_allclose(wrists[..., :3], np.nan_to_num(joints[:, :, 0]), atol=1e-6)
    for side, rows in enumerate((is_present & (is_known | (frame == "camera"))).T):
        axes = Rotation.from_quat(wrists[rows, side, 3:]).as_matrix()
        own = (joints[rows, side] - joints[rows, side, :1]) @ axes
        assert own[:, 9].std(axis=0).max() < 1e-5 and own[0, 9, 2] > 0.95 * np.linalg.norm(own[0, 9])
        assert (own[:, 12, 0] > 0.01).all()  # the bent finger, before the palm
        assert ((own[:, 5, 1] > own[:, 17, 1]) == side).all()  # y is towards a right hand's thumb


def test_the_state_is_the_pose_and_the_action_leads_to_the_next(episodes):
    frames = episodes.frames
    state, action = (frames[name].reshape(-1, 2, 8, 3) for name in ("observation.state", "action"))
    is_present, wrists = (
        frames["observation.present"] > 0,
        frames["observation.wrists.camera"].reshape(-1, 2, 7),
    )
    axes = Rotation.from_quat(wrists[is_present, 3:]).as_matrix().mT
    np.testing.assert_allclose(
        state[is_present, :3], np.hstack([wrists[is_present, None, :3], axes[:, :2]]), atol=1e-6
    )
    np.testing.assert_array_equal(state[:, :, 3:].ravel(), frames["observation.fingertips.camera"].ravel())
    same_episode = (np.diff(frames["episode_index"], append=-1) == 0)[:, None]
    goes_on = is_present & np.roll(is_present, -1, axis=0) & same_episode
    np.testing.assert_array_equal(
        action, np.where(goes_on[..., None, None], np.roll(state, -1, axis=0), state)
    )
    turns = frames["observation.wrists.world"][:LOST_FROM, 10:]
    assert ((turns[1:] * turns[:-1]).sum(axis=1)[same_episode[: LOST_FROM - 1, 0]] > 0.9).all()


def test_the_statistics_are_those_of_the_frames(episodes):
    stats = json.loads((episodes.root / "meta/stats.json").read_text())
    assert stats.keys() == episodes.info["features"].keys()
    for name, values in episodes.frames.items():
        rows = values.reshape(len(values), -1).astype(float)
        expected = {kind: getattr(np, kind)(rows, axis=0) for kind in ("min", "max", "mean", "std")}
        for kind, each in (expected | {"q10": np.quantile(rows, 0.1, axis=0), "count": [len(rows)]}).items():
            np.testing.assert_allclose(stats[name][kind], each, atol=1e-5)
    assert np.shape(stats[CAMERA]["mean"]) == (3, 1, 1)
    np.testing.assert_allclose(stats[CAMERA]["mean"], 0.5, atol=0.06)


@given(st.lists(st.integers(1, 9000), min_size=1, max_size=8))
def test_quantiles_stay_close_in_bounded_memory(lengths):
    rows, running = np.arange(sum(lengths), dtype=float)[:, None], statistics.Statistics(1)
    for piece in np.split(rows, np.cumsum(lengths)[:-1]):
        running.add(piece)
    summary = running.summary(len(rows), ())
    assert summary["q90"] == pytest.approx(np.quantile(rows, 0.9), abs=len(rows) / 1000)
    assert summary["std"] == pytest.approx(rows.std()) and len(running._sample) <= 8192
