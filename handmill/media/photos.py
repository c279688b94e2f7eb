"""Reads a photo as a viewer shows it."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
import pi_heif
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from handmill.errors import PermanentError, SourceError
from handmill.hand.arrays import Picture
from handmill.media.frame import Frame

MAX_PIXELS = 80_000_000
SUFFIX = re.compile(r"\.(jpe?g|jfif|a?png|webp|bmp|tiff?|avif|hei[cf]|hif)")
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")

pi_heif.register_heif_opener()


def read_photo(path: Path) -> Frame:
    with opened(path) as photo:
        return Frame(0, 0.0, shown(photo))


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
