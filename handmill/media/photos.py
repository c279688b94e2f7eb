"""Reads a photo as a viewer shows it."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from handmill.errors import PermanentError, SourceError
from handmill.hand.arrays import Picture
from handmill.hand.camera import SMALLEST_FRAME_PX
from handmill.media.frame import Frame

MAX_PIXELS = 80_000_000
SUFFIX = re.compile(r"\.(jpe?g|jfif|a?png|webp|bmp|tiff?|avif|hei[cf]|hif)")
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")
# By a camera's aspect ratio, the longer side of the picture for which a 35 mm equivalent is stated.
_EQUIVALENT_SIDES_MM = {4 / 3: 34.6, 3 / 2: 36.0, 16 / 9: 35.3}
_SENSOR_UNITS_MM = {2: 25.4, 3: 10.0}

pi_heif.register_heif_opener()


def read_photo(path: Path) -> Frame:
    with opened(path) as photo:
        return Frame(0, 0.0, shown(photo))


def metadata_focal_px(path: Path) -> float | None:
    """The focal length that the photo's EXIF states, unless the photo seems to be cropped."""
    with opened(path) as photo, suppress(ArithmeticError, TypeError, ValueError, SyntaxError, OSError):
        focal_px = _stated_focal_px(photo.getexif(), *sorted(photo.size))
        return focal_px if 0.25 < focal_px / max(photo.size) < 50 else None
    return None


def _stated_focal_px(exif: Image.Exif, short_px: int, long_px: int) -> float:
    """A resized photo keeps the aspect ratio of its camera and its recorded size. A crop seldom does."""
    tags, tag = exif.get_ifd(ExifTags.IFD.Exif), ExifTags.Base
    recorded = sorted([tags.get(tag.ExifImageWidth) or short_px, tags.get(tag.ExifImageHeight) or long_px])
    aspect = min(_EQUIVALENT_SIDES_MM, key=lambda each: abs(each - long_px / short_px))
    is_whole = all(
        math.isclose(long_px / short_px, each, rel_tol=0.01) for each in (aspect, recorded[1] / recorded[0])
    )
    # Some cameras count a digital zoom in the focal length, and others do not.
    if not is_whole or long_px < SMALLEST_FRAME_PX or tags.get(tag.DigitalZoomRatio, 1) > 1.05:
        return 0
    if equivalent_mm := tags.get(tag.FocalLengthIn35mmFilm):
        return float(equivalent_mm * long_px / _EQUIVALENT_SIDES_MM[aspect])
    if tag.Software in exif or tag.ExifImageWidth not in tags:  # editors change the size, and not the pitch
        return 0
    px_per_mm = tags.get(tag.FocalPlaneXResolution, 0) / _SENSOR_UNITS_MM.get(
        tags.get(tag.FocalPlaneResolutionUnit, 2), math.inf
    )
    return float(tags.get(tag.FocalLength, 0) * px_per_mm * long_px / recorded[1])


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The file in Pillow, whose failures within the block leave as SourceErrors."""
    try:
        with Image.open(path, formats=_FORMATS) as photo:
            yield photo
    except Image.DecompressionBombError:
        raise PermanentError(f"the photo is over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise PermanentError(f"the file is not a photo in one of {', '.join(_FORMATS)}") from None
    except (FileNotFoundError, PermissionError) as error:
        raise SourceError(f"the photo cannot be opened ({error.strerror})") from None
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, RuntimeError) as error:
        raise PermanentError(f"the photo is truncated or damaged ({error})") from None


def shown(photo: Image.Image) -> Picture:
    """The current picture, upright, in 8-bit sRGB, with anything transparent laid over white."""
    if photo.width * photo.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return cv2.cvtColor(np.asarray(_to_rgb(ImageOps.exif_transpose(photo))), cv2.COLOR_RGB2BGR)


def _to_rgb(photo: Image.Image) -> Image.Image:
    if photo.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
        return Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8)).convert("RGB")
    if photo.has_transparency_data:
        white = Image.new("RGBA", photo.size, "white")
        return Image.alpha_composite(white, photo.convert("RGBA")).convert("RGB")
    if (profile := photo.info.get("icc_profile")) and b"sRGB" not in profile:
        with suppress(ImageCms.PyCMSError):  # Viewers ignore a broken profile too.
            srgb = ImageCms.createProfile("sRGB")
            photo = ImageCms.profileToProfile(photo, io.BytesIO(profile), srgb, outputMode="RGB") or photo
    return photo.convert("RGB")
