import os
import pickle
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import ffmpeg
import numpy as np
import psutil
import pytest

from handmill.errors import PermanentError, SourceError
from handmill.media import process
from handmill.media.encoding import write_video
from handmill.media.probing import probe
from handmill.media.video import read_frames, sample
from tests.loopback import serve
from tests.media.clips import HEIGHT, WIDTH, burnt_number, encode, picture, run_ffmpeg

SKIN = (110, 140, 200)
GREEN = (40, 190, 60)


def first_frame(path):
    return next(read_frames(probe(path), [0])).bgr


def flat_clip(path, bgr, size, filters):
    colour = np.full((size[1], size[0], 3), bgr, np.uint8)
    raw = f"-f rawvideo -pix_fmt bgr24 -s {size[0]}x{size[1]} -i -"
    run_ffmpeg(raw, "-vf", filters, "-c:v libx264 -preset ultrafast -qp 1", path, data=colour.tobytes())
    return path


def ffmpeg_children(pid=None):
    return [child for child in psutil.Process(pid).children() if "ffmpeg" in child.name()]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("clip") / "a.mp4", "-movflags +faststart")


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """More pixels than pipes and queues hold, so that ffmpeg is still running after the first frame."""
    return encode(tmp_path_factory.mktemp("clip") / "a.mp4", "-s 320x240 -preset ultrafast", range(240))


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("-display_rotation 90", np.rot90),
        ("-display_rotation 180", lambda bgr: np.rot90(bgr, 2)),
        ("-display_rotation -90", lambda bgr: np.rot90(bgr, -1)),
        ("-display_hflip", np.fliplr),
    ],
)
def test_rotation_is_applied(clip, tmp_path, options, shown):
    run_ffmpeg(options, "-i", clip, "-c copy", tmp_path / "a.mp4")
    assert np.abs(first_frame(tmp_path / "a.mp4").astype(int) - shown(picture(0))).mean() < 8


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("-vf setsar=2", (2 * WIDTH, HEIGHT)),
        ("-vf setsar=3/4", (96, HEIGHT)),
        ("-s 129x97 -vf setsar=1 -aspect 129:97 -pix_fmt yuv444p", (129, 97)),
        ("-s 129x97 -aspect 129:97 -c:v libvpx-vp9", (129, 97)),
        ("-pix_fmt yuv422p10le", (WIDTH, HEIGHT)),
        ("-pix_fmt gray", (WIDTH, HEIGHT)),
        ("-s 3840x2160 -aspect 16:9 -preset ultrafast", (3840, 2160)),
    ],
)
def test_frames_have_square_pixels_at_any_size(tmp_path, options, size):
    video = probe(encode(tmp_path / "a.mkv", options, [5, 170]))
    (frame,) = read_frames(video, [1])
    assert (video.width, video.height) == size == frame.bgr.shape[1::-1]
    assert burnt_number(frame.bgr) == 170
    assert frame.bgr[size[1] // 2 :, -1].any() and frame.bgr[-1].any()


def test_a_size_change_keeps_indices_and_shapes(tmp_path):
    sizes = ["128x96", "256x192", "64x96 -aspect 2:3"]
    parts = [
        encode(
            tmp_path / "part.ts", f"-s {size} -output_ts_offset {n + 1}", range(30 * n, 30 * n + 30)
        ).read_bytes()
        for n, size in enumerate(sizes)
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    small, large, narrow = read_frames(probe(tmp_path / "a.ts"), [20, 40, 70])
    assert small.bgr.shape == large.bgr.shape == narrow.bgr.shape
    assert [burnt_number(bgr) for bgr in (small.bgr, large.bgr, narrow.bgr[:, 32:96])] == [20, 40, 70]
    assert not narrow.bgr[:, :32].any()


@pytest.mark.parametrize(
    ("size", "matrix", "value_range", "is_tagged"),
    [
        ((64, 48), "bt709", "tv", True),
        ((64, 48), "bt709", "pc", True),
        ((64, 48), "bt601", "pc", True),
        ((64, 48), "bt2020", "tv", True),
        ((1280, 720), "bt601", "tv", True),
        ((64, 48), "bt601", "tv", False),
        ((1280, 720), "bt709", "tv", False),
    ],
)
def test_colours(tmp_path, size, matrix, value_range, is_tagged):
    filters = f"scale=out_color_matrix={matrix}:out_range={value_range}:flags=accurate_rnd,format=yuv420p"
    path = flat_clip(
        tmp_path / "a.mp4", GREEN, size, filters + ("" if is_tagged else ",setparams=colorspace=unknown")
    )
    assert first_frame(path)[10, 10].tolist() == pytest.approx(GREEN, abs=3)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
@pytest.mark.parametrize("tags", ["null", "setparams=colorspace=unknown:color_primaries=unknown"])
def test_hdr_skin_looks_as_it_does_in_standard_range(tmp_path, transfer, tags):
    to_hdr = f"zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203"
    path = flat_clip(tmp_path / "a.mp4", SKIN, (64, 48), f"format=gbrp,{to_hdr},format=yuv420p10le,{tags}")
    assert first_frame(path)[10, 10].tolist() == pytest.approx(SKIN, abs=6)


@pytest.mark.parametrize(
    "name", ["-y.mp4", "http:a.mp4", "100%d.mp4", "it's [a],b;.mp4", "手.mp4", "Decoding error.mp4"]
)
def test_odd_file_names(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = (tmp_path / name).relative_to(tmp_path)
    write_video(path, [picture(7)], 30)
    assert burnt_number(first_frame(path)) == 7


def test_cover_art_is_not_the_video(clip, tmp_path):
    run_ffmpeg("-f lavfi -i color=red:s=32x32 -frames 1", tmp_path / "cover.png")
    cover = ["-i", tmp_path / "cover.png", "-map 1 -map 0 -c:v copy -disposition:v:0 attached_pic"]
    run_ffmpeg("-i", clip, *cover, tmp_path / "a.mp4")
    assert probe(tmp_path / "a.mp4").width == WIDTH
    run_ffmpeg("-f lavfi -i sine=d=0.2", *cover, tmp_path / "a.mp3")
    with pytest.raises(PermanentError, match="audio only"):
        probe(tmp_path / "a.mp3")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("index_first.mp4", "-movflags +faststart"),
        ("index_last.mp4", ""),
        ("fragmented.mp4", "-movflags frag_keyframe+empty_moov"),
        *((f"a.{suffix}", "") for suffix in ("mkv", "ts", "avi", "flv")),
    ],
)
def test_a_cut_file_is_never_passed_as_whole(clip, tmp_path, name, options):
    path = tmp_path / name
    run_ffmpeg("-i", clip, "-c copy", options, path)
    whole = path.read_bytes()
    for share in (0.83, 0.41):
        path.write_bytes(whole[: int(len(whole) * share)])
        with pytest.raises(PermanentError, match="truncated"):
            probe(path)


@pytest.mark.parametrize(
    ("name", "options", "marker", "back"),
    [
        ("a.mkv", "-cluster_time_limit 500", b"\x1f\x43\xb6\x75", 0),
        ("a.mp4", "-movflags frag_keyframe+empty_moov+global_sidx", b"moof", 4),
        ("a.avi", "", b"00dc", 0),
    ],
)
def test_a_cut_between_packets_is_noticed(clip, tmp_path, name, options, marker, back):
    path = tmp_path / name
    run_ffmpeg("-i", clip, "-c copy", options, path)
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(marker, len(whole) // 2) - back])
    with pytest.raises(PermanentError, match="truncated"):
        probe(path)


def test_damaged_pictures_are_not_handed_out(clip, tmp_path):
    run_ffmpeg("-i", clip, "-c copy -bsf:v noise=amount=20*eq(n\\,50)", tmp_path / "a.mp4")
    with pytest.raises(PermanentError, match="damaged"):
        for frame in read_frames(probe(tmp_path / "a.mp4"), range(0, 120, 6)):
            assert frame.index < 50


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", bytes(5000)])
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(PermanentError, match="not a video"):
        probe(tmp_path / "a.mp4")


def test_a_missing_file_may_come_back(tmp_path):
    with pytest.raises(SourceError, match="No such file") as caught:
        probe(tmp_path / "a.mp4")
    assert caught.type is SourceError


def test_a_playlist_opens_no_other_file_or_host(tmp_path):
    encode(tmp_path / "b.ts", numbers=range(3))
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    with serve(tmp_path) as server:
        playlists = {"a.mp4": "ffconcat version 1.0\nfile b.ts\n", "b.m3u8": hls.format("b.ts")}
        for name, text in (playlists | {"c.m3u8": hls.format(server.url("b.ts"))}).items():
            (tmp_path / name).write_text(text)
            with pytest.raises(PermanentError, match="not a video"):
                probe(tmp_path / name)
        assert not server.requests


def test_a_hung_ffmpeg_is_killed_but_a_slow_caller_is_waited_for(endless, monkeypatch):
    frames = read_frames(probe(endless), range(240))
    next(frames)
    monkeypatch.setattr(process, "STALL_S", 0.3)
    time.sleep(0.7)
    next(frames)
    ffmpeg_children()[0].suspend()
    with pytest.raises(SourceError, match="ffmpeg hung") as caught:
        list(frames)
    assert caught.type is SourceError and not ffmpeg_children()


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGKILL, "signal 9"), (signal.SIGINT, "interrupted")])
def test_a_signal_to_ffmpeg_is_a_passing_failure(tmp_path, number, cause):
    with process.run(
        ffmpeg.input("color", f="lavfi", re=None).output("pipe:", f="framecrc"), tmp_path
    ) as run:
        assert run.read_into(memoryview(bytearray(1)))
        ffmpeg_children()[0].send_signal(number)
        with pytest.raises(SourceError, match=cause) as caught:
            run.finish()
    assert caught.type is SourceError


def test_a_full_disk_is_a_passing_failure(clip, monkeypatch):
    frames = read_frames(probe(clip), range(60))
    next(frames)
    monkeypatch.setattr(process.shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))
    with pytest.raises(SourceError, match="the disk is full") as caught:
        next(frames)
    assert caught.type is SourceError


@pytest.mark.parametrize(
    "tags",
    ["colour_primaries=0:transfer_characteristics=0", "matrix_coefficients=3", "transfer_characteristics=9"],
)
def test_reserved_and_rare_colour_tags_are_read(clip, tmp_path, tags):
    run_ffmpeg("-i", clip, f"-c copy -bsf:v h264_metadata={tags}", tmp_path / "a.mp4")
    assert np.abs(first_frame(tmp_path / "a.mp4").astype(int) - picture(0)).mean() < 8


def test_ffmpeg_ends_with_its_generator(endless):
    frames = read_frames(probe(endless), range(240))
    next(frames)
    assert len(ffmpeg_children()) == 1
    del frames
    assert not ffmpeg_children()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties a process to its parent")
def test_even_a_hung_ffmpeg_ends_with_a_killed_parent(endless):
    script = (
        "import sys; from handmill.media.video import *; from handmill.media.probing import *\n"
        "frames = read_frames(probe(sys.argv[1]), range(240)); next(frames); print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, endless], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        parent.stdout.readline()
        (child,) = ffmpeg_children(parent.pid)
        child.suspend()
        os.kill(parent.pid, signal.SIGKILL)
    with pytest.raises(psutil.NoSuchProcess):
        for _ in range(500):
            if child.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(child.pid)
            time.sleep(0.01)


def test_a_video_can_be_sent_to_another_worker(clip):
    video = pickle.loads(pickle.dumps(probe(clip)))
    assert [burnt_number(frame.bgr) for frame in read_frames(video, sample(video, 1))] == [0, 30, 60, 90]


def test_written_video_reads_back_and_is_reproducible(tmp_path):
    for name in ("a.mp4", "b.mp4"):
        write_video(tmp_path / name, (picture(n)[:95, :127] for n in range(20)), 12.5)
    assert (tmp_path / "a.mp4").read_bytes() == (tmp_path / "b.mp4").read_bytes()
    video = probe(tmp_path / "a.mp4")
    assert (video.width, video.height, video.fps) == (WIDTH, HEIGHT, 12.5)
    for frame in read_frames(video, range(20)):
        assert np.abs(frame.bgr.astype(int) - picture(frame.index))[:94, :126].mean() < 6


def test_keyframes_can_be_spaced_for_random_access(tmp_path):
    write_video(tmp_path / "a.mp4", map(picture, range(9)), 30, keyframe_every=2)
    packets = probe(tmp_path / "a.mp4").packets
    assert packets.is_key[::2].all() and (np.diff(packets.pts) > 0).all()


def test_a_failed_write_leaves_no_file(tmp_path):
    with pytest.raises(ValueError, match="expected uint8"):
        write_video(tmp_path / "a.mp4", [picture(0), picture(1)[:50]], 30)
    with pytest.raises(SourceError, match="could not be written"):
        write_video(tmp_path / "missing" / "a.mp4", [picture(0)], 30)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
@pytest.mark.parametrize("other", ["s=32x24:d=1", "s=640x480:d=0.04"], ids=["preview", "still"])
@pytest.mark.parametrize("order", ["-map 0 -map 1", "-map 1 -map 0"])
def test_a_thumbnail_stream_is_passed_over(tmp_path, name, other, order):
    real = encode(tmp_path / "real.mp4", numbers=range(30))
    run_ffmpeg(f"-f lavfi -i color={other} -i", real, order, "-preset ultrafast", tmp_path / name)
    video = probe(tmp_path / name)
    assert (video.width, video.height, len(video.timestamps)) == (WIDTH, HEIGHT, 30)
    assert [burnt_number(frame.bgr) for frame in read_frames(video, [3, 29])] == [3, 29]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mts", "-flags +ildct+ilme"),
        ("a.mp4", "-flags +ildct+ilme"),
        ("a.mov", "-c:v prores_ks -flags +ildct"),
        ("a.mkv", "-c:v ffv1"),
        ("a.dv", "-pix_fmt yuv420p"),
        ("a.avi", "-c:v dvvideo -pix_fmt yuv420p"),
    ],
)
def test_motion_leaves_no_comb(tmp_path, name, options):
    moving = "color=white:s=720x576:r=50:d=0.24,format=yuv420p,drawgrid=w=80:h=9999:t=40,scroll=h=0.02"
    run_ffmpeg("-f lavfi -i", moving, "-vf interlace=scan=bff:lowpass=off", options, tmp_path / name)
    (frame,) = read_frames(probe(tmp_path / name), [2])
    assert frame.bgr.std() > 50 and np.abs(np.diff(frame.bgr.astype(int), axis=0)).mean() < 5
