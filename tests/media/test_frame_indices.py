"""A frame's index is the one that a full sequential decode gives it, however it was reached."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handmill.media.probing import probe
from handmill.media.video import read_frames, sample
from tests.media.clips import HEIGHT, WIDTH, burnt_number, encode, run_ffmpeg

X265 = "-c:v libx265 -preset ultrafast -x265-params log-level=error:pools=none:keyint=25:b-adapt=0"
VARIABLE_RATE = "-vf settb=1/3000,setpts=N*100+max(N-60\\,0)*200 -fps_mode passthrough -enc_time_base 1/3000"
ENCODED = {
    "b_frames.mp4": "",
    "b_frames.mkv": "",
    "b_frames.flv": "",
    "b_frames.ts": "",
    "no_b_frames.mp4": "-bf 0",
    "fragmented.mp4": "-movflags frag_keyframe+empty_moov",
    "open_gop.mp4": "-x264-params open-gop=1 -g 26",
    "open_gop.ts": "-x264-params open-gop=1 -g 26",
    "intra_refresh.mkv": "-x264-params intra-refresh=1",
    "interlaced.ts": "-flags +ildct+ilme",
    "interlaced_mpeg2.mpg": "-c:v mpeg2video -q:v 3 -flags +ildct+ilme",
    "start_offset.mkv": "-output_ts_offset 100",
    "clock_wraps.ts": "-output_ts_offset 95440",
    "variable_rate.mp4": VARIABLE_RATE,
    "hevc_open_gop.mp4": X265,
    "hevc_closed_gop.mkv": X265 + ":open-gop=0",
    "hevc_layers.mp4": X265 + ":bframes=7:temporal-layers=4:rc-lookahead=10",
    "vp9.webm": "-c:v libvpx-vp9 -cpu-used 8 -deadline realtime",
    "vp8.webm": "-c:v libvpx -cpu-used 8 -deadline realtime",
    "av1.mp4": "-c:v libaom-av1 -cpu-used 8 -usage realtime",
    "intra.mov": "-c:v mjpeg -pix_fmt yuvj420p -bf 0",
    "mpeg2.ts": "-c:v mpeg2video -q:v 3",
    "mpeg2.mpg": "-c:v mpeg2video -q:v 3",
    "mpeg4.avi": "-c:v mpeg4 -q:v 3",
    "no_pts.avi": "",
    "raw.h264": "",
}


def edit_list(path):
    run_ffmpeg("-ss 0.3 -i", encode(path.with_name("whole.mp4")), "-c copy", path)


def joined(path):
    halves = [encode(path.with_name(f"{n}.ts"), numbers=range(n, n + 60)).read_bytes() for n in (0, 60)]
    path.write_bytes(b"".join(halves))


def starts_between_keyframes(path):
    whole = encode(path.with_name("whole.ts")).read_bytes()
    path.write_bytes(whole[len(whole) // 188 // 8 * 188 :])


def starts_at_open_gop(path):
    whole = encode(path.with_name("whole.mkv"), ENCODED["open_gop.mp4"])
    run_ffmpeg("-ss 1.2 -i", whole, "-c copy", path)


ASSEMBLED = {
    "edit_list.mp4": edit_list,
    "joined.ts": joined,
    "between_keyframes.ts": starts_between_keyframes,
    "leading_frames.mkv": starts_at_open_gop,
}
UNSEEKABLE = {
    "interlaced_mpeg2.mpg",
    "mpeg2.mpg",
    "mpeg4.avi",
    "no_pts.avi",
    "raw.h264",
    "joined.ts",
    "leading_frames.mkv",
}


@pytest.mark.parametrize("name", [*ENCODED, *ASSEMBLED])
def test_any_subset_has_the_pixels_of_a_full_decode(name, tmp_path, caplog):
    path = tmp_path / name
    encode(path, ENCODED[name]) if name in ENCODED else ASSEMBLED[name](path)
    shown = "-vf bwdif=mode=send_frame" if name.startswith("interlaced") else ""
    raw = run_ffmpeg("-i", path, shown, "-fps_mode passthrough -f rawvideo -pix_fmt bgr24 -")
    truth = np.frombuffer(raw, np.uint8).reshape(-1, HEIGHT, WIDTH, 3)
    first = burnt_number(truth[0])
    caplog.set_level(logging.DEBUG, "handmill.media.video")

    video = probe(path)

    assert len(video.timestamps) == len(truth) == 120 - first
    assert video.timestamps[0] == 0 and (np.diff(video.timestamps) > 0).all()
    assert video.seekable == (name not in UNSEEKABLE)
    for indices in [sample(video, 5), range(75, 83), [1, len(truth) - 1]]:
        frames = list(read_frames(video, indices))
        assert [frame.index for frame in frames] == list(indices)
        assert [burnt_number(frame.bgr) - first for frame in frames] == list(indices)
        assert all(np.array_equal(frame.bgr, truth[frame.index]) for frame in frames)
    fell_back = any("shortcut failed" in message for message in caplog.messages)
    assert not fell_back or name in ("intra_refresh.mkv", "hevc_layers.mp4"), caplog.text


@pytest.fixture(scope="module")
def open_gop(tmp_path_factory):
    video = probe(encode(tmp_path_factory.mktemp("clip") / "a.mp4", ENCODED["open_gop.mp4"], range(250)))
    return video, [frame.bgr for frame in read_frames(video, range(250))]


@settings(max_examples=15)
@given(st.sets(st.integers(0, 249), max_size=6).map(sorted))
def test_scattered_frames(open_gop, indices):
    video, truth = open_gop
    frames = list(read_frames(video, indices))
    assert [burnt_number(frame.bgr) for frame in frames] == indices
    assert all(np.array_equal(frame.bgr, truth[frame.index]) for frame in frames)


def test_a_stream_whose_flags_mislead_is_still_read_exactly(open_gop):
    video, truth = open_gop
    all_disposable = replace(video.packets, is_reference=video.packets.is_key)
    all_keyframes = replace(video.packets, is_key=np.ones(250, bool))
    for packets in (all_disposable, all_keyframes):
        frames = list(read_frames(replace(video, packets=packets), [100, 123, 201]))
        assert len(frames) == 3 and all(np.array_equal(frame.bgr, truth[frame.index]) for frame in frames)


def test_a_gpu_that_cannot_decode_leaves_it_to_the_cpu(open_gop, caplog):
    video, truth = open_gop
    caplog.set_level(logging.DEBUG, "handmill.media.video")
    frames = list(read_frames(video, [7, 100], device="cuda:99"))
    assert len(frames) == 2 and all(np.array_equal(frame.bgr, truth[frame.index]) for frame in frames)
    assert caplog.text.count("shortcut failed") == 1


@pytest.mark.parametrize("indices", [[3, 2], [2, 2], [-1], [250]])
def test_indices_must_ascend_within_the_video(open_gop, indices):
    with pytest.raises(ValueError, match="ascend"):
        next(read_frames(open_gop[0], indices))


@pytest.mark.parametrize("name", ["asl/yes.mkv", "two_people_arm_wrestling.mp4"])
def test_skipping_leaves_real_footage_unchanged(data, name):
    video = probe(data / "videos" / name)
    truth = [frame.bgr for frame in read_frames(video, range(len(video.timestamps)))]
    indices = sample(video, 5)[3:]
    assert video.packets.needed_for(video.pts[indices]).mean() < 0.75
    assert all(np.array_equal(frame.bgr, truth[frame.index]) for frame in read_frames(video, indices))


def test_only_wanted_frames_of_an_intra_codec_are_decoded(tmp_path):
    video = probe(encode(tmp_path / "a.mov", ENCODED["intra.mov"], range(30)))
    assert np.flatnonzero(video.packets.needed_for(video.pts[[4, 9, 29]])).tolist() == [4, 9, 29]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_sampling_a_constant_rate(name, tmp_path):
    video = probe(encode(tmp_path / name, numbers=range(60)))
    assert video.fps == pytest.approx(30, rel=1e-3) and video.duration_s == pytest.approx(2, abs=1e-3)
    assert sample(video, 5).tolist() == list(range(0, 60, 6))
    assert sample(video, 15).tolist() == list(range(0, 60, 2))
    assert sample(video, 0.01).tolist() == [0]
    assert sample(video, 30).tolist() == sample(video, 1000).tolist() == list(range(60))


def test_sampling_a_variable_rate_goes_by_time(tmp_path):
    video = probe(encode(tmp_path / "a.mp4", VARIABLE_RATE))
    assert video.timestamps[[30, 60, 70]] == pytest.approx([1, 2, 3])
    assert sample(video, 5).tolist() == [*range(0, 60, 6), *range(60, 120, 2)]
    assert next(read_frames(video, [70])).timestamp == pytest.approx(3)
