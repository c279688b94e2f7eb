from itertools import combinations

import numpy as np
import pytest

from handmill.media.fingerprint import fingerprint, same_video, thumbnail
from handmill.media.frame import Frame
from handmill.media.probing import probe
from handmill.media.video import read_frames, sample
from tests.media.clips import picture, run_ffmpeg


def sampled(path):
    video = probe(path)
    return np.array([thumbnail(frame) for frame in read_frames(video, sample(video, 5))])


def of(thumbnails):
    return fingerprint(np.arange(len(thumbnails)) / 5, thumbnails)


def drifting(count, seed=0):
    return np.array([thumbnail(Frame(n, n / 5, picture(3 * n, seed))) for n in range(count)])


def test_signs_filmed_in_one_room_differ_from_each_other_and_from_their_mirror_images(data):
    clips = [sampled(path) for path in sorted((data / "videos" / "asl").iterdir())]
    prints = [of(clip) for clip in clips] + [of(clip[:, :, ::-1]) for clip in clips]
    assert len(prints) == 40 and all(same_video(one, one) for one in prints)
    assert not any(same_video(a, b) for a, b in combinations(prints, 2))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("milk", "-vf scale=-2:180 -crf 30 -preset ultrafast"),
        ("sorry", "-vf fps=25,scale=-2:240 -preset ultrafast"),
        ("thanks", "-vf scale=-2:240:out_range=tv -c:v libvpx-vp9 -deadline realtime -cpu-used 8"),
        ("walk", "-vf scale=-2:600 -preset ultrafast"),
    ],
)
def test_a_copy_is_the_same(data, tmp_path, name, options):
    original = data / "videos" / "asl" / f"{name}.mkv"
    run_ffmpeg("-i", original, "-threads 1", options, tmp_path / "copy.mp4")
    assert same_video(of(sampled(original)), of(sampled(tmp_path / "copy.mp4")))


@pytest.mark.parametrize("count", [14, 28, 56, 100])
def test_one_frame_more_changes_nothing(count):
    assert same_video(of(drifting(count)), of(drifting(count + 1)))


def test_a_shared_opening_is_not_enough():
    assert not same_video(of(drifting(50)), of([*drifting(40), *drifting(10, seed=1)]))


@pytest.mark.parametrize("thumbnails", [[], drifting(1), drifting(1).repeat(20, axis=0)])
def test_without_motion_nothing_is_the_same(thumbnails):
    assert not same_video(of(thumbnails), of(thumbnails))


@pytest.mark.parametrize("count", [14, 15, 18_000])
def test_size_is_bounded(count):
    assert len(of(np.zeros((count, 16, 16), np.uint8))) < 5000
