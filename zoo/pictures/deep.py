"""A file's own samples where it has more than 8 bits, which Pillow may rescale or cut."""

import re

import numpy as np
from PIL.ImageFile import ImageFile

from zoo.errors import InputError
from zoo.pictures import refusals

_COMMENT = re.compile(rb"#[^\r\n]*")
_CODESTREAM, _DEPTHS_AT = b"\xff\x4f\xff\x51", 42
_SGI_HEADER_BYTES = 512


def samples(picture: ImageFile, data: bytes) -> np.ndarray | None:
    """The samples (H, W, C) of a file that is open but not loaded, or None if 8 bits hold them.

    TIFF has its own reader, `tiff.samples`.
    """
    if picture.mode == "F":
        raise InputError(refusals.FLOATS)
    readers = {"PPM": _netpbm, "JPEG2000": _jpeg_2000, "SGI": _sgi, "FITS": _fits}
    if picture.format in readers:
        return readers[picture.format](picture, data)
    return np.asarray(picture)[..., None] if picture.mode.startswith("I") else None


def _netpbm(picture: ImageFile, data: bytes) -> np.ndarray | None:
    start = picture.tile[0].offset
    if picture.mode == "1" or int(_COMMENT.sub(b"", data[:start]).split()[-1]) < 256:
        return None
    count = picture.height * picture.width * len(picture.getbands())
    if data.startswith((b"P2", b"P3")):
        values = np.array(_COMMENT.sub(b"", data[start:]).split()[:count], np.int64)
    else:
        values = np.frombuffer(data, ">u2", count, start)
    return values.reshape(picture.height, picture.width, len(picture.getbands()))


def _jpeg_2000(picture: ImageFile, data: bytes) -> np.ndarray | None:
    start = 0 if data.startswith(_CODESTREAM) else data.index(b"jp2c")
    signed, highest_bit = divmod(data[data.index(_CODESTREAM, start) + _DEPTHS_AT], 128)
    bits = highest_bit + 1
    if bits <= 8:
        return None
    if bits > 16 or picture.mode != "I;16":
        raise InputError(refusals.BITS_LOST.format(bits=bits, format="JPEG 2000"))
    # Pillow moves signed values up to start at zero, and shifts all to fill 16 bits.
    values = np.asarray(picture, np.int32) >> (16 - bits)
    return values[..., None] - signed * 2**highest_bit


def _sgi(picture: ImageFile, data: bytes) -> np.ndarray | None:
    compressed, sample_bytes = data[2:4]
    if sample_bytes == 1:
        return None
    if compressed:
        raise InputError(refusals.BITS_LOST.format(bits=16, format="SGI file"))
    return np.moveaxis(_planes(picture, data, ">u2", _SGI_HEADER_BYTES), 0, -1)


def _fits(picture: ImageFile, data: bytes) -> np.ndarray | None:
    if picture.mode == "L":
        return None
    bits, start = 32 if picture.mode == "I" else 16, picture.tile[0].offset
    cards = {data[at : at + 8].strip(): data[at + 9 : at + 80] for at in range(0, start, 80)}
    if b"ZIMAGE" in cards:
        raise InputError(refusals.BITS_LOST.format(bits=bits, format="FITS file"))
    # The integers are always signed. Unsigned ones are stored less an offset that Pillow ignores.
    zero = float(cards.get(b"BZERO", b"0").split(b"/")[0])
    if float(cards.get(b"BSCALE", b"1").split(b"/")[0]) != 1 or not zero.is_integer():
        raise InputError(refusals.FLOATS)
    return _planes(picture, data, f">i{bits // 8}", start)[0, ..., None] + np.int64(zero)


def _planes(picture: ImageFile, data: bytes, dtype: str, start: int) -> np.ndarray:
    """Samples (C, H, W) that are stored a channel at a time, from the bottom row up."""
    shape = len(picture.getbands()), picture.height, picture.width
    return np.frombuffer(data, dtype, int(np.prod(shape)), start).reshape(shape)[:, ::-1]
