"""What --motion has detection record of each frame."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from handmill.collection import extract
from handmill.detection.protocol import Hand
from handmill.detection.shots import cuts
from handmill.media.encoding import write_video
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

    def body_finder(self, path):
        return lambda frame, _: None if frame.index % 5 else np.full((1, 6, 3), 0.5)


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
