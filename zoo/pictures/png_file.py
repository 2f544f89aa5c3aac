"""Writing the PNG files that `files.read` hands to the graph."""

import io
import re
import struct
import zlib
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image

from zoo.errors import InputError
from zoo.pictures import refusals

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # By the number of channels.
_TEXT = re.compile(rb"(tEXt|zTXt|iTXt)(exif|Raw profile type exif|XML:com\.adobe\.xmp)\0")
_IDAT_BYTES = 2**20


def of_samples(samples: np.ndarray, orientation: int = 1, bits: int = 16) -> bytes:
    """A PNG of integers (H, W, C) with 8 or 16 bits. Pillow writes 16 only for grey.

    The channels are grey or RGB, and then alpha if C is even.

    Raises:
        InputError: The samples are not integers from 0 to 65,535.
    """
    if samples.dtype.kind == "f":
        raise InputError(refusals.FLOATS)
    low, high = int(samples.min()), int(samples.max())
    if low < 0 or high >= 2**16:
        raise InputError(refusals.OUT_OF_RANGE.format(low=low, high=high))
    height, width, channels = samples.shape
    rows = np.zeros((height, 1 + bits // 8 * width * channels), np.uint8)
    rows[:, 1:].view(f">u{bits // 8}")[:] = samples.reshape(height, -1)  # After each row's filter.
    header = struct.pack(">IIBB3x", width, height, bits, _COLOUR_TYPES[channels])
    stream = memoryview(zlib.compress(rows.data, 0))
    pieces = (stream[at : at + _IDAT_BYTES] for at in range(0, len(stream), _IDAT_BYTES))
    body = [_chunk(b"IDAT", bytes(piece)) for piece in pieces]
    return b"".join(
        [SIGNATURE, _chunk(b"IHDR", header), _exif(orientation), *body, _chunk(b"IEND", b"")]
    )


def with_plain_orientation(data: bytes) -> bytes:
    """A PNG whose text chunks of EXIF and XMP are replaced by the orientation that Pillow finds.

    The pixels are not decoded, and a file without such text is returned itself.
    """
    chunks = list(_chunks(data))
    if not any(_TEXT.match(chunk, 4) for chunk in chunks):
        return data
    metadata: list[memoryview] = []
    rest: list[memoryview] = []
    for chunk in chunks:
        is_metadata = chunk[4:8] == b"eXIf" or _TEXT.match(chunk, 4)
        (metadata if is_metadata else rest).append(chunk)
    # Pillow decodes all pixels to reach the chunks that follow them, so it gets a single pixel.
    header, *ending = _chunks(of_samples(np.zeros((1, 1, 1), np.uint8)))
    stand_in = io.BytesIO(b"".join([SIGNATURE, header, *metadata, *ending]))
    try:
        turn = orientation(Image.open(stand_in))
    except OSError, SyntaxError, TypeError, ValueError, struct.error:
        turn = 1  # Malformed metadata says nothing about whole pixels.
    return b"".join([SIGNATURE, rest[0], _exif(turn), *rest[1:]])


def orientation(picture: Image.Image) -> int:
    """The orientation that `ImageOps.exif_transpose` would undo, from 1 to 8."""
    value = picture.getexif().get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def _chunks(data: bytes) -> Iterator[memoryview]:
    """Each chunk whole, with its length, name and checksum."""
    view, at = memoryview(data), len(SIGNATURE)
    while at < len(data):
        start, at = at, at + 12 + int.from_bytes(view[at : at + 4])
        yield view[start:at]
        if view[start + 4 : start + 8] == b"IEND":
            return


def _chunk(name: bytes, contents: bytes) -> bytes:
    checksum = zlib.crc32(contents, zlib.crc32(name))
    return b"".join([len(contents).to_bytes(4), name, contents, checksum.to_bytes(4)])


def _exif(orientation: int) -> bytes:
    if orientation == 1:
        return b""
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return _chunk(b"eXIf", tags.tobytes().removeprefix(b"Exif\0\0"))
