"""Picture files on disk."""

import io
import os
import re
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from zoo.errors import InputError
from zoo.pictures import deep, formats, png_file, refusals, tiff

# JPEG, WebP and GIF. The graph reads all that matters in them, so they are handed on as they are.
_FOR_THE_GRAPH = re.compile(rb"\xff\xd8\xff|RIFF....WEBP|GIF8", re.DOTALL)
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_TGA_ALPHA_BITS_AT = 17


def is_picture(path: str) -> bool:
    """Whether a file that was found in a folder is meant to be a picture.

    Its suffix decides. Its header does where the suffix is missing, is a number, or is shared with
    other kinds of file. Pictures that cannot be read count too, so that they are reported.
    """
    known = formats.by_suffix(os.path.splitext(path)[1].lower())  # noqa: PTH122 (far quicker)
    if known is not None:
        return known
    try:
        if not Path(path).is_file():  # Opening a pipe would wait for its writer.
            return False
        with Path(path).open("rb") as file:
            return formats.by_header(file)
    except OSError:
        return False


def read(path: str | Path) -> bytes:
    """A file's bytes for `decode`: a JPEG, PNG, WebP or GIF itself, and any other format as PNG.

    A file with more than 8 bits a sample comes as a 16-bit PNG with the same values.

    Raises:
        InputError: The file cannot be read. The message names it, the cause and the cure.
    """
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check its path and permissions.") from None
    if _FOR_THE_GRAPH.match(data):
        return data
    try:
        return _as_png(data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # Pillow's readers raise many kinds for a damaged file.
        unknown = isinstance(error, UnidentifiedImageError) and not formats.has_signature(data)
        cause = refusals.UNKNOWN_FORMAT if unknown else refusals.UNDECODABLE
        raise InputError(f"{path}: {cause}") from error


def opened(data: bytes) -> ImageFile:
    """A picture of which Pillow has read only the header, if that is within our limit."""
    return formats.opened(io.BytesIO(data))


def _as_png(data: bytes) -> bytes:
    if data.startswith(png_file.SIGNATURE):
        return png_file.with_plain_orientation(data)
    tags = tiff.directory(data) if data.startswith(tiff.SIGNATURES) else None
    if tags is not None and (tiff.is_deep(tags) or tiff.has_other_planes(tags)):
        bits = 16 if tiff.is_deep(tags) else 8
        return png_file.of_samples(tiff.samples(data, tags), tiff.orientation(tags), bits)
    picture = opened(data)
    if (samples := deep.samples(picture, data)) is not None:
        return png_file.of_samples(samples, png_file.orientation(picture))
    # Pillow takes any fourth channel of a TIFF or a TGA for alpha.
    undeclared = (tags is not None and not tiff.has_alpha(tags)) or (
        picture.format == "TGA" and data[_TGA_ALPHA_BITS_AT] % 16 == 0
    )
    return _shallow_png(picture, opaque=undeclared)


def _shallow_png(picture: Image.Image, opaque: bool) -> bytes:
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode == "RGBA" and opaque:
        picture = picture.convert("RGB")
    elif picture.mode == "La":
        picture = picture.convert("LA")
    elif picture.mode not in _PNG_MODES:
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    png = io.BytesIO()
    picture.save(png, "PNG", compress_level=0, icc_profile=None)
    return png.getvalue()
