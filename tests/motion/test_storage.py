"""Sequences under everything that changes a dataset."""

import shutil

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

from handmill.errors import UsageError
from handmill.hand.camera import project
from handmill.hand.model import load_model
from handmill.media.encoding import write_video
from handmill.media.probing import probe
from handmill.media.video import read_frames
from handmill.reviewing.corrections import correct
from handmill.sharing.export import export
from handmill.sharing.options import Fetching
from handmill.sharing.remove import remove
from handmill.sharing.repair import repair
from handmill.sharing.restore import restore
from handmill.sharing.verify import verify
from handmill.storage.dataset import Dataset
from handmill.storage.reviews import Edit, Review, write_review
from tests.collecting import collect, killed_after
from tests.motion.scenes import DETECTED, MOTION, exported, film


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Two videos, their dataset and its sequences."""
    folder = tmp_path_factory.mktemp("motion")
    videos = [film(folder, name, 1) for name in "ab"]
    (folder / "a.srt").write_text("1\n00:00:00,100 --> 00:00:00,900\nHello\n")
    collect(videos, folder / "out", **MOTION)
    return videos, folder / "out", by_uri(folder / "out")


@pytest.fixture
def out(made, tmp_path):
    DETECTED.clear()
    return shutil.copytree(made[1], tmp_path / "out")


def by_uri(dataset):
    return {str(arrays["source_uri"]): arrays for arrays in exported(dataset)}


def source_id(dataset, uri):
    return next(source.id for source in Dataset.open(dataset).ledger if source.uri == uri)


def test_a_new_focal_length_refits_one_source_and_detects_nothing(made, out):
    videos, _, before = made
    collect(videos[:1], out, focal_px=140)
    after = by_uri(out)
    assert not DETECTED
    assert (after["a.mp4"]["K"][0, 0], after["a.mp4"]["focal_origin"]) == (140, "user")
    depths = [
        each["a.mp4"]["joints_3d"][..., 2].mean() / each["a.mp4"]["K"][0, 0] for each in (before, after)
    ]
    assert depths[1] == pytest.approx(depths[0], rel=0.1)
    np.testing.assert_equal(after["b.mp4"], before["b.mp4"])


def test_a_rejected_hand_is_filled_in_and_a_corrected_one_is_used(made, out):
    name, before = source_id(out, "a.mp4"), made[2]["a.mp4"]
    track = pq.read_table(
        out / "hands/000000.parquet", filters=[("source_id", "==", name), ("is_left", "==", True)]
    )
    pin = before["joints_2d"][15, 0, 8] + (8, 10)
    review = correct(load_model(), track, 15, Edit(pins={8: tuple(pin)}), Review())
    review.verdicts[track["sample_id"][2].as_py()] = "reject"
    write_review(Dataset.open(out).folder, name, review)
    after = by_uri(out)["a.mp4"]
    assert after["state"][:4].tolist() == [[1, 1], [1, 1], [2, 1], [1, 1]]
    assert np.linalg.norm(after["joints_2d"][15, 0, 8] - pin) < 2
    write_review(Dataset.open(out).folder, name, Review())
    np.testing.assert_equal(by_uri(out), made[2])


def test_a_removed_source_leaves_no_trace(made, out):
    name = source_id(out, "a.mp4")
    remove(out, name)
    np.testing.assert_equal(by_uri(out), {"b.mp4": made[2]["b.mp4"]})
    for file in out.rglob("*.parquet"):
        assert name not in pq.read_table(file)["source_id"].to_pylist()
    assert not list(verify(Dataset.open(out)))
    remove(out, source_id(out, "b.mp4"))
    with pytest.raises(UsageError, match="has no sequences"):
        exported(out)


def test_a_new_name_and_split_reach_the_export(tmp_path):
    collect([video := film(tmp_path, "old", 1)], tmp_path / "out", **MOTION)
    collect([video.rename(tmp_path / "new.mp4")], tmp_path / "out", split="test")
    [arrays] = exported(tmp_path / "out")
    assert (arrays["source_uri"], arrays["split"]) == ("new.mp4", "test")


@pytest.mark.parametrize("kind", ["sequences", "frames", "texts", "hands"])
def test_damage_is_found_and_mended(made, out, kind):
    (file := out / kind / "000000.parquet").write_bytes(file.read_bytes()[::-1])
    assert [(each.name, each.fault) for each in verify(Dataset.open(out))] == [
        (f"{kind}/000000.parquet", "damaged")
    ]
    repair(out)
    assert not list(verify(Dataset.open(out)))
    np.testing.assert_equal(by_uri(out)["b.mp4"], made[2]["b.mp4"])
    collect(made[0], out)
    np.testing.assert_equal(by_uri(out), made[2])
    assert bool(DETECTED) == (kind in ("frames", "texts"))


def test_a_labels_copy_restores_the_sequences_and_holds_no_features(made, out, tmp_path):
    export(out, "labels", tmp_path / "labels")
    assert not (tmp_path / "labels/frames").exists()
    np.testing.assert_equal(by_uri(tmp_path / "labels"), made[2])
    restore(tmp_path / "labels", tmp_path / "back", list(map(str, made[0])), Fetching(download=False))
    np.testing.assert_equal(by_uri(tmp_path / "back"), made[2])
    assert not list(verify(Dataset.open(tmp_path / "back")))
    remove(tmp_path / "back", source_id(out, "a.mp4"))
    assert list(by_uri(tmp_path / "back")) == ["b.mp4"]


def test_sequences_follow_a_video_that_comes_back_at_another_size(made, out, tmp_path):
    frames = read_frames(probe(made[0][0]), range(20))
    write_video(tmp_path / "a.mp4", [cv2.resize(frame.bgr, None, fx=2, fy=2) for frame in frames], 20)
    export(out, "labels", tmp_path / "labels")
    restore(tmp_path / "labels", tmp_path / "back", [str(tmp_path / "a.mp4")], Fetching(download=False))
    [after], before = exported(tmp_path / "back"), made[2]["a.mp4"]
    np.testing.assert_equal(after["joints_3d"], before["joints_3d"])
    np.testing.assert_allclose(after["joints_2d"], 2 * before["joints_2d"] + 0.5, atol=1e-3)
    np.testing.assert_allclose(after["joints_2d"], project(after["joints_3d"], after["K"]), atol=1e-2)


def test_sequences_without_samples_are_published_and_restored(made, out, tmp_path):
    collect(made[0], out, min_size_px=1000)
    export(out, "labels", tmp_path / "labels")
    restore(tmp_path / "labels", tmp_path / "back", [], Fetching(download=False))
    remove(tmp_path / "back", source_id(out, "b.mp4"))
    np.testing.assert_equal(by_uri(tmp_path / "back"), {"a.mp4": made[2]["a.mp4"]})


def test_photos_single_frames_and_empty_videos_share_a_run(tmp_path):
    cv2.imwrite(photo := tmp_path / "photo.png", np.zeros((240, 320, 3), np.uint8))
    videos = [
        film(tmp_path, "one", 0.05),
        film(tmp_path, "slow", 3),
        film(tmp_path, "no", 1, script=lambda _: []),
    ]
    assert collect([photo, *videos], tmp_path / "out", fps=1, **MOTION).ok
    states = {uri: arrays["state"].tolist() for uri, arrays in by_uri(tmp_path / "out").items()}
    assert states == {"one.mp4": [[1, 1]], "slow.mp4": [[1, 1]] * 3}


@pytest.mark.parametrize("prefix", ["ledger", "frames", "texts", "sequences"])
def test_a_killed_run_is_finished_by_the_next(made, tmp_path, prefix):
    with killed_after(0, (prefix,)) as stopped:
        collect(made[0], tmp_path / "out", **MOTION)
    DETECTED.clear()
    collect(made[0], tmp_path / "out")
    assert stopped and not DETECTED
    np.testing.assert_equal(by_uri(tmp_path / "out"), made[2])
