from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from handmill.errors import PermanentError
from handmill.media import photos
from handmill.media.photos import read_photo
from tests.media.clips import picture

BGR = picture(5)
RGB = Image.fromarray(BGR[..., ::-1])
STORED_FOR_ORIENTATION = {
    1: BGR,
    2: BGR[:, ::-1],
    3: BGR[::-1, ::-1],
    4: BGR[::-1],
    5: BGR.transpose(1, 0, 2),
    6: np.rot90(BGR),
    7: BGR[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(BGR, -1),
}


def assert_shows(path, bgr):
    frame = read_photo(path)
    assert (frame.index, frame.timestamp, frame.bgr.dtype, frame.bgr.shape) == (0, 0, np.uint8, bgr.shape)
    assert np.abs(frame.bgr.astype(int) - bgr).mean() < 6


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", STORED_FOR_ORIENTATION)
def test_exif_orientation(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED_FOR_ORIENTATION[orientation][..., ::-1]).save(
        tmp_path / f"a.{suffix}", exif=exif, quality=95
    )
    assert_shows(tmp_path / f"a.{suffix}", BGR)


@pytest.mark.parametrize(
    ("mode", "name"), [("CMYK", "a.jpg"), ("RGBA", "a.png"), ("RGB", "a.avif"), ("RGB", "a.bmp")]
)
def test_colour_modes(tmp_path, mode, name):
    RGB.convert(mode).save(tmp_path / name, quality=95)
    assert_shows(tmp_path / name, BGR)


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_grey_in_8_and_16_bits(tmp_path, scale):
    Image.fromarray(BGR[..., 0] * scale).save(tmp_path / "a.png")
    assert_shows(tmp_path / "a.png", BGR[..., [0, 0, 0]])


def test_transparency_is_white(tmp_path):
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert (read_photo(tmp_path / "a.png").bgr == 255).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp", "a.avif", "a.tiff"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_cut_photo_is_reported(tmp_path, name, share):
    RGB.save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(PermanentError, match=r"truncated|not a photo"):
        read_photo(path)


def test_an_oversized_photo_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "MAX_PIXELS", 1000)
    RGB.save(tmp_path / "a.png")
    with pytest.raises(PermanentError, match="limit of 1,000 pixels"):
        read_photo(tmp_path / "a.png")


def test_heic_as_a_phone_held_upright_saves_it(tmp_path):
    path = Path(__file__).with_name("rotated.heic")  # `picture(5)` on its side, saved by pillow-heif
    assert_shows(path, BGR)
    (tmp_path / "cut.heic").write_bytes(path.read_bytes()[:-500])
    with pytest.raises(PermanentError):
        read_photo(tmp_path / "cut.heic")
