"""TIFF files: what their channels mean, and the samples of those with more than 8 bits.

Pillow cuts deep colour to 8 bits, and does not open many other deep layouts. So here it only
decompresses the file's strips or tiles, and NumPy puts their samples in place.
"""

import io
import itertools
import struct
from typing import Any

import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Directory

from zoo.errors import InputError
from zoo.pictures import formats, png_file, refusals

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_Tag = ExifTags.Base
_RGB, _CMYK = 2, 5
_COLOUR_CHANNELS = {0: 1, 1: 1, _RGB: 3, _CMYK: 4}  # By photometric interpretation.
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_PREMULTIPLIED, _DIFFERENCES, _SEPARATE_PLANES, _LONG = 1, 2, 2, 4
_BYTES_A_CALL = 2**26
_WHITE = 2**16 - 1


def directory(data: bytes) -> Directory:
    """The tags of the first page.

    Raises:
        InputError: The page is not the file's picture, or does not say what its channels are.
    """
    big = b"+" in data[2:4]
    # Pillow recognises a BigTIFF only by the signature of a little-endian one.
    tags = Directory(b"II+\0" + data[4:16], prefix=data[:2]) if big else Directory(data[:8])
    file = io.BytesIO(data)
    file.seek(tags.next)
    tags.load(file)
    is_preview = tags.get(_Tag.NewSubfileType, 0) % 2 == 1 and _Tag.SubIFDs in tags
    if is_preview or _Tag.DNGVersion in tags or data[8:12] == b"CR\2\0":
        raise InputError(refusals.CAMERA_RAW)
    if _colour_channels(tags) == 1 and _channels(tags) > 2:
        raise InputError(refusals.UNKNOWN_CHANNELS.format(count=_channels(tags)))
    return tags


def has_alpha(tags: Directory) -> bool:
    """Whether the channel after the colours is declared to be alpha, and not other data."""
    return _first(tags, _Tag.ExtraSamples, 0) != 0


def is_deep(tags: Directory) -> bool:
    """Whether the samples are anything but unsigned integers of at most 8 bits."""
    kind = _first(tags, _Tag.SampleFormat, _UNSIGNED)
    return _first(tags, _Tag.BitsPerSample, 1) > 8 or kind in (_SIGNED, _FLOAT)


def has_other_planes(tags: Directory) -> bool:
    """Whether planes of data other than alpha follow the RGB. Pillow misreads such a file."""
    planar = tags.get(_Tag.PlanarConfiguration) == _SEPARATE_PLANES
    return planar and _colour_channels(tags) == 3 < _channels(tags) and not has_alpha(tags)


def orientation(tags: Directory) -> int:
    """The orientation from 1 to 8, by the tag or else by the XMP, as Pillow finds it."""
    stand_in = Image.new("1", (1, 1))
    if _Tag.Orientation in tags:
        stand_in.getexif()[_Tag.Orientation] = tags[_Tag.Orientation]
    elif _Tag.XMLPacket in tags:
        stand_in.info["xmp"] = _first(tags, _Tag.XMLPacket, 0)
    return png_file.orientation(stand_in)


def samples(data: bytes, tags: Directory) -> np.ndarray:
    """Integers (H, W, C): grey or RGB as stored, and then any alpha, from 0 to 65,535."""
    if _first(tags, _Tag.SampleFormat, _UNSIGNED) > _SIGNED:
        raise InputError(refusals.FLOATS)
    count = _colour_channels(tags)
    if not 0 < count <= _channels(tags):
        raise InputError(refusals.UNKNOWN_CHANNELS.format(count=_channels(tags)))
    stored = _stored(data, tags)
    colour, largest = stored[..., :count], 2 ** _first(tags, _Tag.BitsPerSample, 1) - 1
    if count == _COLOUR_CHANNELS[_CMYK]:
        light = largest - colour.astype(np.float32)
        colour = np.rint(light[..., :3] * light[..., 3:] / largest).astype(np.int32)
    if not has_alpha(tags) or stored.shape[-1] == count:
        return colour
    alpha = np.rint(stored[..., count, None] * np.float32(_WHITE / largest)).astype(np.int32)
    if _first(tags, _Tag.ExtraSamples, 0) == _PREMULTIPLIED:
        return np.minimum(colour + (_WHITE - alpha), _WHITE)
    return np.concatenate([colour, alpha], -1, dtype=np.int64)


def _stored(data: bytes, tags: Directory) -> np.ndarray:
    """All channels (H, W, C). A block is a tile, or a strip, which is as wide as the picture."""
    height, width = tags[_Tag.ImageLength], tags[_Tag.ImageWidth]
    tiled = _Tag.TileOffsets in tags
    rows = tags[_Tag.TileLength] if tiled else min(height, tags.get(_Tag.RowsPerStrip, height))
    columns = tags[_Tag.TileWidth] if tiled else width
    formats.check_size(max(height, rows), max(width, columns))
    offsets = tags[_Tag.TileOffsets if tiled else _Tag.StripOffsets]
    lengths = tags.get(_Tag.TileByteCounts if tiled else _Tag.StripByteCounts, [len(data)])
    view = memoryview(data)
    blocks = (view[at : at + length] for at, length in zip(offsets, lengths, strict=True))

    planes = _channels(tags) if tags.get(_Tag.PlanarConfiguration) == _SEPARATE_PLANES else 1
    channels, down, across = _channels(tags) // planes, -(-height // rows), -(-width // columns)
    # Each plane's blocks are read as one column, in which only the last strip may be short.
    column_height = down * across * rows if tiled else height
    found = []
    for _ in range(planes):
        own = list(itertools.islice(blocks, down * across))
        plane = _column(own, tags, rows, column_height, columns * channels)
        plane = plane.reshape(column_height, columns, channels)
        if tags.get(_Tag.Predictor) == _DIFFERENCES:
            plane = np.cumsum(plane, 1, plane.dtype.newbyteorder("="))
        if tiled:
            plane = plane.reshape(down, across, rows, columns, channels).swapaxes(1, 2)
        found.append(plane.reshape(-1, across * columns, channels)[:height, :width])
    return np.concatenate(found, -1)


def _column(
    blocks: list[memoryview], tags: Directory, rows: int, height: int, width: int
) -> np.ndarray:
    """The samples (height, width) in blocks of `rows` rows that lie one below the other."""
    bits = _first(tags, _Tag.BitsPerSample, 1)
    row_bytes = -(-width * bits // 8)
    step = max(1, _BYTES_A_CALL // (rows * row_bytes))
    raw = b"".join(
        _decompressed(
            blocks[at : at + step], tags, rows, min(step * rows, height - at * rows), row_bytes
        )
        for at in range(0, len(blocks), step)
    )
    octets = np.frombuffer(raw, np.uint8).reshape(height, row_bytes)
    signed = _first(tags, _Tag.SampleFormat, _UNSIGNED) == _SIGNED
    if bits in (8, 16, 32, 64):
        return octets.view(f"{'<' if tags.prefix == b'II' else '>'}{'ui'[signed]}{bits // 8}")
    if bits > 16:
        raise InputError(refusals.BITS_LOST.format(bits=bits, format="TIFF"))
    # Other depths are packed, with the highest bit first.
    digits = np.unpackbits(octets, 1, width * bits).reshape(height, width, bits)
    weights = 2 ** np.arange(bits - 1, -1, -1, dtype=np.int16)
    weights[0] *= -1 if signed else 1
    return np.einsum("hwb,b->hw", digits, weights)


def _decompressed(
    blocks: list[memoryview], tags: Directory, rows: int, height: int, row_bytes: int
) -> bytes:
    """The bytes in these blocks, which Pillow gets as the strips of an 8-bit grey TIFF."""
    compression, fill_order = tags.get(_Tag.Compression, 1), tags.get(_Tag.FillOrder, 1)
    if compression == fill_order == 1:
        return b"".join(block[: rows * row_bytes] for block in blocks)[: height * row_bytes]
    lengths = [len(block) for block in blocks]
    *offsets, end = itertools.accumulate(lengths, initial=8)
    fields = {
        _Tag.ImageWidth: [row_bytes],
        _Tag.ImageLength: [height],
        _Tag.BitsPerSample: [8],
        _Tag.Compression: [compression],
        _Tag.PhotometricInterpretation: [1],
        _Tag.FillOrder: [fill_order],
        _Tag.StripOffsets: offsets,
        _Tag.RowsPerStrip: [rows],
        _Tag.StripByteCounts: lengths,
    }
    entries, lists = b"", b""
    for tag, values in fields.items():
        value = values[0] if len(values) == 1 else end + len(lists)
        entries += struct.pack("<HHII", tag, _LONG, len(values), value)
        lists += struct.pack(f"<{len(values)}I", *values)
    start = b"II*\0" + struct.pack("<I", end + len(lists))
    file = b"".join([start, *blocks, lists, struct.pack("<H", len(fields)), entries, bytes(4)])
    try:
        return formats.opened(io.BytesIO(file)).tobytes()
    except InputError:  # One block has more bytes than Pillow allows pixels.
        raise InputError(refusals.UNDECODABLE) from None


def _channels(tags: Directory) -> int:
    return tags.get(_Tag.SamplesPerPixel, 1)


def _colour_channels(tags: Directory) -> int:
    """How many channels hold the grey, RGB or CMYK, and 0 for any other kind of colour."""
    if _channels(tags) == 1 and _Tag.PhotometricInterpretation not in tags:
        return 1
    return _COLOUR_CHANNELS.get(tags.get(_Tag.PhotometricInterpretation, -1), 0)


def _first(tags: Directory, tag: int, default: int) -> Any:
    """A tag's value for the first channel, if it has one for each."""
    value = tags.get(tag) or default
    return value[0] if isinstance(value, tuple) else value
