import numpy as np
import pytest
from PIL import Image

from handmill.errors import PermanentError
from handmill.media.photos import read_photo
from handmill.media.probing import probe
from handmill.media.sources import plan
from handmill.media.video import read_frames, sample
from tests.media.clips import HEIGHT, WIDTH, burnt_number, picture

FIRST, *REST = [Image.fromarray(picture(number)[..., ::-1]) for number in range(10)]


def kind(path):
    return plan([str(path)]).sources[0].kind


def shown(path, fps):
    video = probe(path)
    return [(frame.index, burnt_number(frame.bgr)) for frame in read_frames(video, sample(video, fps))]


@pytest.mark.parametrize("name", ["a.webp", "a.png", "a.apng", "a.avif"])
def test_an_animation_is_a_video(tmp_path, name):
    FIRST.save(path := tmp_path / name, save_all=True, append_images=REST, duration=[100] * 5 + [200] * 5)
    assert kind(tmp_path) == "video" and probe(path).duration_s == pytest.approx(1.5)
    assert shown(path, 5) == [(number, number) for number in (0, 2, 4, 5, 6, 7, 8, 9)]


def test_an_animations_poster_is_no_frame(tmp_path):
    FIRST.save(path := tmp_path / "a.png", save_all=True, append_images=REST[:2], default_image=True)
    assert shown(path, 100) == [(0, 1), (1, 2)]


def test_every_page_is_a_frame_of_the_first_ones_size(tmp_path):
    pages = [REST[0].resize((2 * WIDTH, 2 * HEIGHT)), REST[1].convert("L")]
    FIRST.save(path := tmp_path / "a.tiff", save_all=True, append_images=pages)
    assert kind(path) == "video" and shown(path, 5) == [(0, 0), (1, 1), (2, 2)]
    (frame,) = read_frames(probe(path), [1])
    assert frame.bgr.shape == (HEIGHT, WIDTH, 3) and np.abs(frame.bgr - picture(1).astype(int)).mean() < 6


def test_a_photo_with_a_preview_or_a_gain_map_stays_a_photo(tmp_path):
    preview = FIRST.resize((16, 12))
    FIRST.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[preview])
    preview = preview.copy()
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    FIRST.save(tmp_path / "a.tiff", save_all=True, append_images=[preview])
    assert kind(tmp_path / "a.jpg") == kind(tmp_path / "a.tiff") == "photo"


@pytest.mark.parametrize("name", ["a.webp", "a.png", "a.tiff"])
def test_a_cut_animation_is_reported(tmp_path, name):
    FIRST.save(path := tmp_path / name, save_all=True, append_images=REST)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(PermanentError):
        shown(path, 100) if kind(path) == "video" else read_photo(path)
