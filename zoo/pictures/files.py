"""Picture files on disk."""

import io
import warnings
from pathlib import Path

from PIL import Image, ImageOps

from zoo.errors import InputError
from zoo.pictures import refusals

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff")
# Pictures all the same: they are listed, so that they are reported as unreadable, not overlooked.
_UNSUPPORTED = (".heic", ".heif", ".avif")
_FOR_PILLOW = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"BM")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")


def is_picture(path: str) -> bool:
    """Whether a file that was found in a folder is meant to be a picture."""
    return path.lower().endswith(SUFFIXES + _UNSUPPORTED)


def read(path: str | Path) -> bytes:
    """A file's bytes for `decode`. TIFF and BMP, of which Pillow knows more kinds, come as PNG."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check its path and permissions.") from None
    try:
        return _as_png(data) if data.startswith(_FOR_PILLOW) else data
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # Pillow's readers raise many kinds for a damaged file.
        raise InputError(f"{path}: {refusals.DAMAGED}") from error


def opened(data: bytes) -> Image.Image:
    """A picture of which Pillow has read only the header, if that is within our limit."""
    # Pillow's own limit is lower than ours, and is set for the whole process or not at all.
    if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < refusals.MAX_PIXELS:
        Image.MAX_IMAGE_PIXELS = refusals.MAX_PIXELS
        warnings.simplefilter("error", Image.DecompressionBombWarning)
    try:
        picture = Image.open(io.BytesIO(data))
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(refusals.TOO_LARGE) from None
    if picture.height * picture.width > refusals.MAX_PIXELS:
        raise InputError(refusals.TOO_LARGE)
    return picture


def _as_png(data: bytes) -> bytes:
    picture = opened(data)
    if picture.mode in ("I", "F"):
        raise InputError(refusals.DEEP_TIFF)
    ImageOps.exif_transpose(picture, in_place=True)
    # Converting would turn grey into colour, and clip 16 bits to white.
    picture = picture if picture.mode in _PNG_MODES else picture.convert("RGBA")
    png = io.BytesIO()
    picture.save(png, "PNG", compress_level=0, icc_profile=None)
    return png.getvalue()
