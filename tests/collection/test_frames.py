"""What --motion has detection record of each frame."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from handmill.collection import extract
from handmill.detection.protocol import Hand
from handmill.detection.registry import load_detector
from handmill.detection.shots import cuts
from handmill.media.encoding import write_video
from handmill.media.probing import probe
from handmill.media.video import read_frames
from handmill.storage.dataset import Dataset
from tests.collecting import collect
from tests.web.datasets import LENIENT, clip

SEEN = []
QUICK = {"detector": f"{__name__}:Steady"} | LENIENT


class Steady:
    """One hand in every frame, and a body in every fifth."""

    def detect(self, path, frames):
        for frame in frames:
            SEEN.append(frame.index)
            yield frame, [Hand(clip().joints_2d[0] / 10, np.full(21, 0.9), False)]

    def detect_people(self, path, frames):
        for frame, hands in self.detect(path, frames):
            yield frame, hands, None if frame.index % 5 else np.full((1, 6, 3), 0.5)


def write_shots(path, *lengths, seed=0):
    """At 10 frames a second. Each shot pans over a picture of its own."""
    rng = np.random.default_rng(seed)
    scenes = [
        np.kron(rng.integers(0, 255, (4, 12, 3)), np.ones((12, 12, 1))).astype(np.uint8) for _ in lengths
    ]
    frames = [
        scene[:, n // 2 :][:, :64].copy()
        for scene, length in zip(scenes, lengths, strict=True)
        for n in range(length)
    ]
    write_video(path, frames, 10)
    return path


def stored(out, kind):
    return pa.concat_tables(map(pq.read_table, sorted((out / kind).glob("0*")))).to_pydict()


@pytest.fixture
def video(tmp_path):
    SEEN.clear()
    return write_shots(tmp_path / "a.mp4", 13, 7, 10)


def test_shots_are_numbered_across_parts(video, tmp_path, monkeypatch):
    monkeypatch.setattr(extract, "PART_S", 1)
    collect([video], tmp_path / "out", motion=True, stop_after_detection=True, **QUICK)
    [file] = (tmp_path / "out").rglob("*-????????.frames.parquet")
    frames = pq.read_table(file).to_pydict()
    assert frames["frame_index"] == list(range(30))
    assert frames["shot"] == [0] * 13 + [1] * 7 + [2] * 10
    assert [np.shape(each) for each in frames["bodies"][:6]] == [(1, 6, 3), (), (), (), (), (1, 6, 3)]


def test_the_builtin_detector_follows_a_signers_arms(data):
    video = probe(data / "videos/dgs_du_wohn_wo.mp4")
    found = load_detector("builtin").detect_people(video.path, read_frames(video, range(11)))
    bodies = np.array([each for *_, each in found][::5])
    assert bodies.shape == (3, 1, 6, 3) and bodies[..., :4, 2].min() > 0.5
    (left_x, right_x, *_), (shoulder_y, _, elbow_y, *_) = bodies[-1, 0, :, :2].T
    assert right_x < video.width / 2 < left_x and shoulder_y < elbow_y


def test_an_arm_leads_to_a_hand_that_lies_under_the_other(data):
    video = probe(data / "videos/asl/night.mkv")
    found = load_detector("builtin").detect_people(video.path, read_frames(video, range(18, 43)))
    assert sum({hand.is_left for hand in hands} == {True, False} for _, hands, _ in found) >= 15


def test_openposes_files_give_the_same_arms(data):
    video = probe(data / "videos/sign_studio_9frames_with_openpose.mp4")
    [frame] = read_frames(video, [4])
    detectors = (
        load_detector("builtin"),
        load_detector("openpose-json", openpose_json=data / "openpose_json/with_hands"),
    )
    [ours], [theirs] = (next(each.detect_people(video.path, [frame]))[2] for each in detectors)
    assert np.linalg.norm((ours - theirs)[:, :2], axis=1).max() < 0.3 * np.ptp(theirs[:2, 0])


def test_a_flash_a_fast_pan_and_repeated_frames_are_no_cuts():
    still = [0.01] * 5
    for changes in ([0.9, 0.9], [0.3, 0.6, 0.7, 0.6, 0.3], [0.2, 0, 0, 0.2, 0, 0, 0.2]):
        assert not cuts(np.array(still + changes + still)).any()
    assert np.flatnonzero(cuts(np.array([*still, 0.2, *still]))).tolist() == [5]


@pytest.mark.parametrize(("first", "frames"), [({}, 30), ({"fps": 5}, 15), ({"fps": 2}, 6)])
def test_motion_takes_every_frame_unless_a_rate_was_given(video, tmp_path, first, frames):
    collect([video], out := tmp_path / "out", **first | QUICK)
    assert collect([video], out, motion=True).frames == frames
    other = write_shots(tmp_path / "b.mp4", 30, seed=1)
    assert collect([video, other], out).frames == 2 * frames
    assert collect([video], out, reset="motion,fps").frames == frames + 15


def test_the_default_rate_given_by_name_detects_nothing_again(video, tmp_path):
    collect([video], tmp_path / "out", **QUICK)
    assert not collect([video], tmp_path / "out", fps=5).changes


def test_each_source_keeps_its_focal_length_and_a_new_one_only_refits(video, tmp_path):
    other, out = write_shots(tmp_path / "b.mp4", 10, seed=1), tmp_path / "out"
    collect([video, other], out, focal_px=100, **QUICK)
    SEEN.clear()
    [change] = collect([other], out, fov_deg=90).changes
    assert change.what == "fitted again (fov_deg 90)"
    assert not collect([video, other], out).changes and not SEEN
    [batch] = Dataset.open(out).ledger.batches
    assert [(each.focal_px, each.fov_deg) for each in batch.sources] == [(100, None), (None, 90)]
    assert [K[0][0] for K in stored(out, "samples")["K"]] == pytest.approx([100] * 15 + [32] * 5)
