"""Which file formats are pictures, by suffix and by header, as Pillow's registry has them."""

import re
import warnings
from typing import BinaryIO

from PIL import Image
from PIL.ImageFile import ImageFile

from zoo.errors import InputError
from zoo.pictures import refusals

# Pillow recognises these, but cannot decode them, or runs Ghostscript to do it.
_NOT_DECODED = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"})
# Pictures all the same: they are listed, so that they are reported as unreadable, not overlooked.
_UNREADABLE_SUFFIXES = re.compile(
    r"\.(avif|hei[cf]|hif|jxl|jxr|exr|dcm|dicom|svgz?"
    r"|3fr|arw|cr[23w]|dng|iiq|nef|nrw|orf|pef|raf|rw2|sr[2fw]|x3f)"
)
# JPEG, PNG, TIFF, HEIF, JPEG XL and DICOM, which are pictures even if Pillow cannot open them.
_CERTAIN_HEADERS = re.compile(
    rb"\xff\xd8\xff|\x89PNG|II\*\0|MM\0\*|.{4}ftyp(hei[cxms]|mif1|avi[fs]|crx )"
    rb"|\xff\x0a|.{4}JXL \r\n|.{128}DICM",
    re.DOTALL,
)
# Pillow claims these, which more often are point clouds, circuit boards, spectra and the like.
_AMBIGUOUS_SUFFIXES = re.compile(r"\.(bin|bw|cur|fit|gbr|im|msp|pcd|ras|rgba?|vda|vst)")
_HEADER_BYTES = 132


def decodable() -> list[str]:
    """The names of the formats that Pillow decodes, with those that have no signature last."""
    Image.init()
    names = [name for name in Image.ID if name not in _NOT_DECODED]
    return sorted(names, key=lambda name: Image.OPEN[name][1] is None)


def by_suffix(suffix: str) -> bool | None:
    """Whether a suffix in lower case, with its dot, is a picture's. None if it does not tell."""
    if not suffix[1:2].isalpha() or _AMBIGUOUS_SUFFIXES.fullmatch(suffix):
        return None
    name = Image.registered_extensions().get(suffix)
    if name == "MPO":  # The JPEG reader opens these.
        return True
    is_decoded = name in Image.OPEN and name not in _NOT_DECODED
    return is_decoded or bool(_UNREADABLE_SUFFIXES.fullmatch(suffix))


def is_unreadable(suffix: str) -> bool:
    """Whether a suffix is that of a kind of picture that is not decoded, such as camera raw."""
    return bool(_UNREADABLE_SUFFIXES.fullmatch(suffix)) and suffix != ".avif"


def by_header(file: BinaryIO) -> bool:
    """Whether a file starts as a picture does, even one that will be refused."""
    if _CERTAIN_HEADERS.match(file.read(_HEADER_BYTES)):
        return True
    try:
        opened(file)
    except InputError:
        return True
    except Exception:  # Pillow's readers raise many kinds for a file that is not theirs.
        return False
    return True


def has_signature(data: bytes) -> bool:
    """Whether a file's first bytes are those of a format that Pillow decodes."""
    checks = (Image.OPEN[name][1] for name in decodable())
    return any(check and check(data[:16].ljust(16, b"\xff")) is True for check in checks)


def opened(file: BinaryIO) -> ImageFile:
    """A picture of which Pillow has read only the header, if that is within our limit."""
    # Pillow's own limit is lower than ours, and is set for the whole process or not at all.
    if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < refusals.MAX_PIXELS:
        Image.MAX_IMAGE_PIXELS = refusals.MAX_PIXELS
        warnings.simplefilter("error", Image.DecompressionBombWarning)
    try:
        picture = Image.open(file, formats=decodable())
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise InputError(refusals.TOO_LARGE) from None
    check_size(picture.height, picture.width)
    return picture


def check_size(height: int, width: int) -> None:
    """Raise `InputError` if a declared size is over our limit."""
    if height * width > refusals.MAX_PIXELS:
        raise InputError(refusals.TOO_LARGE)
