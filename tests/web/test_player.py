"""Sequences, played in Chromium and exported as a video."""

import shutil
from contextlib import nullcontext

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from handmill.hand.render import FILLED_BGR, LEFT_BGR, RIGHT_BGR
from handmill.media.encoding import write_video
from handmill.media.probing import probe
from handmill.media.video import read_frames
from handmill.sharing.export import IncompleteExportError, export
from handmill.sharing.options import Fetching
from handmill.sharing.restore import restore
from tests.collecting import collect
from tests.motion.scenes import FPS, HEIGHT, MOTION, SCRIPTS, WIDTH, exported, film, pair

FILLED_FRAME = 10
GREY = 100


def with_gaps(time_s):
    """The left hand is missed for two frames, and later leaves for good."""
    return pair(time_s)[round(time_s * FPS) in (10, 11) or time_s > 1.5 :]


def made(folder, **settings):
    SCRIPTS["gaps"] = with_gaps
    write_video(folder / "gaps.mp4", [np.full((HEIGHT, WIDTH, 3), GREY, np.uint8)] * 50, FPS)
    (folder / "gaps.srt").write_text("1\n00:00:00,000 --> 00:00:02,000\na wave\n")
    collect([folder / "gaps.mp4"], folder / "out", **MOTION | settings)
    return folder / "out"


def colour_name(bgr):
    hues = {"left": LEFT_BGR, "right": RIGHT_BGR, "filled": FILLED_BGR, "video": (1, 1, 1)}
    likeness = {name: np.dot(bgr, hue) / np.linalg.norm(hue) for name, hue in hues.items()}
    return max(likeness, key=likeness.get) if max(bgr) > 20 else "black"


def palms_px(out):
    return np.nan_to_num(exported(out)[0]["joints_2d"][:, :, [0, 5, 17]].mean(2)).astype(int)


def test_the_player_draws_both_hands_and_marks_their_gaps(page, view, tmp_path):
    palms = palms_px(out := made(tmp_path))

    def shown(frame, *places):
        expect(page.locator("#stage")).to_have_attribute("data-frame", str(frame))
        read = "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(3 * x, 3 * y, 1, 1).data]"
        return [
            colour_name(page.locator("#picture").evaluate(read, list(map(int, at)))[2::-1]) for at in places
        ]

    page.goto(view(out).address)
    expect(page.locator("#inspector[data-id]")).to_be_visible()
    page.get_by_role("link", name="Sequences").click()
    expect(page.locator("#stage[data-frame]")).to_be_visible()
    page.keyboard.press("Home")
    assert shown(0, *palms[0], (2, 2)) == ["left", "right", "video"]
    expect(page.locator("#text")).to_contain_text("wave")
    in_3d = page.locator(".turntable").evaluate("canvas => canvas.toDataURL()")
    page.keyboard.press("g")
    assert shown(FILLED_FRAME, *palms[FILLED_FRAME]) == ["filled", "right"]
    expect(page.locator("#left")).to_contain_text("filled in")
    assert page.locator(".turntable").evaluate("canvas => canvas.toDataURL()") != in_3d
    page.keyboard.press(" ")
    assert shown(49, palms[0, 0], palms[49, 1]) == ["video", "right"]
    expect(page.locator("#left")).to_have_text("Left: absent")

    (tmp_path / "gaps.mp4").unlink()
    view(out)
    page.reload()
    assert shown(0, *palms[0], (WIDTH // 2, 2)) == ["left", "right", "black"]
    expect(page.locator("#facts")).to_contain_text("crops")


@pytest.mark.parametrize("settings", [{}, {"fps": 7, "max_per_video": 1}])
def test_the_video_has_the_real_speed_with_the_footage_or_without(tmp_path, settings):
    out = made(tmp_path, **settings)
    palms, indices = palms_px(out), exported(out)[0]["frame_index"]
    copy = shutil.move(tmp_path / "gaps.mp4", tmp_path / "moved.mp4")
    for copies, behind in (([str(copy)], "video"), ([], "black")):
        with nullcontext() if copies else pytest.raises(IncompleteExportError, match="black"):
            export(out, "video", tmp_path / behind, copies)
        [video] = map(probe, (tmp_path / behind / "overlays").iterdir())
        assert video.duration_s == pytest.approx(2.5, abs=0.11) and video.fps == pytest.approx(FPS)
        frames = [frame.bgr for frame in read_frames(video, range(len(video.pts)))]
        assert colour_name(frames[0][2, WIDTH // 2]) == behind
        for index, (left, right) in zip(indices, palms, strict=True):
            assert colour_name(frames[index][right[1], right[0]]) == "right"
            if left.any():
                assert colour_name(frames[index][left[1], left[0]]) == (
                    "filled" if index in (10, 11) else "left"
                )


def test_a_restored_dataset_plays_over_a_copy_of_another_size(tmp_path):
    collect([video := film(tmp_path, "restored", 1)], out := tmp_path / "out", **MOTION)
    larger = [cv2.resize(each.bgr, None, fx=2, fy=2) for each in read_frames(probe(video), range(FPS))]
    video.unlink()
    write_video(copy := tmp_path / "larger.mp4", larger, FPS)
    export(out, "labels", tmp_path / "labels")
    restore(tmp_path / "labels", tmp_path / "back", [str(copy)], Fetching(download=False))
    for dataset in (out, tmp_path / "back"):
        export(dataset, "video", shown := tmp_path / f"{dataset.name}-video", [str(copy)])
        [drawn] = map(probe, (shown / "overlays").iterdir())
        assert (drawn.width, len(drawn.pts)) == (2 * WIDTH, FPS)
        [last] = read_frames(drawn, [FPS - 1])
        x, y = 2 * palms_px(out)[-1, 1]
        assert colour_name(last.bgr[y, x]) == "right"
