"""A photo's focal length from its EXIF."""

import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from handmill.media.photos import metadata_focal_px
from tests.collecting import collect
from tests.motion.scenes import MOTION

PHONE = {"FocalLengthIn35mmFilm": 26, "ExifImageWidth": 1600, "ExifImageHeight": 1200}
REFLEX = {
    "FocalLength": 50.0,
    "FocalPlaneXResolution": 1270.0,
    "ExifImageWidth": 1800,
    "ExifImageHeight": 1200,
}


def photo(path, size, tags, software=None):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    if software:
        exif[ExifTags.Base.Software] = software
    Image.new("RGB", size).save(path, exif=exif)
    return path


@pytest.mark.parametrize(
    ("size", "tags", "software", "focal_px"),
    [
        ((1600, 1200), PHONE, None, 1202),
        ((1200, 1600), PHONE, None, 1202),
        ((800, 600), PHONE, "an editor", 601),
        ((1800, 1200), REFLEX, None, 2500),
        ((900, 600), REFLEX, None, 1250),
        ((1800, 1200), REFLEX, "an editor", None),
        ((1200, 1200), PHONE, None, None),
        ((1600, 900), PHONE, None, None),
        ((1000, 1200), PHONE | {"ExifImageWidth": 1000}, None, None),
        ((400, 300), PHONE, None, None),
        ((1600, 1200), PHONE | {"DigitalZoomRatio": 2.0}, None, None),
        ((1600, 1200), PHONE | {"FocalLengthIn35mmFilm": 0}, None, None),
        ((1800, 1200), REFLEX | {"FocalLength": IFDRational(0, 0)}, None, None),
        ((1600, 1200), {}, None, None),
    ],
)
def test_a_whole_photo_has_it_at_any_size_and_a_crop_does_not(tmp_path, size, tags, software, focal_px):
    found = metadata_focal_px(photo(tmp_path / "a.jpg", size, tags, software))
    assert (found and round(found)) == focal_px


def test_it_is_used_and_recorded_unless_the_user_gives_one(tmp_path):
    path, out = photo(tmp_path / "a.jpg", (800, 600), PHONE), tmp_path / "out"
    for settings, lens in (({}, ("metadata", 601)), ({"focal_px": 900}, ("user", 900))):
        collect([path], out, detector=MOTION["detector"], **settings)
        hands = pq.read_table(out / "hands").to_pylist()
        assert {(each["focal_origin"], round(each["K"][0][0])) for each in hands} == {lens}
