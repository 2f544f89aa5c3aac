"""TIFF files in the layouts that scientific programs write and Pillow cannot."""

import struct
import zlib

import numpy as np


def tiff(
    samples, *, extra=None, planar=False, tile=None, deflate=False, bits=None, big=False, more=()
):
    """A TIFF of samples (H, W, C), in their own type and byte order, with 8 rows a strip.

    `deflate` also stores differences, unless `bits` packs the samples. `more` has further tags.
    """
    order = ">" if samples.dtype.byteorder == ">" else "<"
    height, width, channels = samples.shape
    rows, columns = tile or (8, width)
    if tile:
        margins = [(0, -height % rows), (0, -width % columns), (0, 0)]
        samples = np.pad(samples, margins).astype(samples.dtype)
    blocks = [
        _block(plane[top : top + rows, left : left + columns], deflate, bits)
        for plane in (np.split(samples, channels, -1) if planar else [samples])
        for top in range(0, height, rows)
        for left in range(0, width, columns)
    ]
    lengths = [len(block) for block in blocks]
    *offsets, end = np.cumsum([16, *lengths]).tolist()
    tags = {
        256: [width],
        257: [height],
        258: [bits or 8 * samples.itemsize] * channels,
        259: [8 if deflate else 1],
        262: [2 if channels > 2 else 1],
        277: [channels],
        284: [1 + planar],
        317: [2 if deflate and not bits else 1],
        339: [1 + "uif".index(samples.dtype.kind)] * channels,
        **({322: [columns], 323: [rows], 324: offsets, 325: lengths} if tile else {}),
        **({} if tile else {273: offsets, 278: [rows], 279: lengths}),
        **({} if extra is None else {338: extra}),
        **dict(more),
    }
    word, entries, lists = "Q" if big else "I", b"", b""
    for tag, values in sorted(tags.items()):
        kind, code = (1, "B") if isinstance(values, bytes) else (4, "I")
        value = struct.pack(f"{order}{len(values)}{code}", *values)
        if len(value) > struct.calcsize(word):
            value, lists = struct.pack(order + word, end + len(lists)), lists + value
        entries += struct.pack(
            f"{order}HH{word}{struct.calcsize(word)}s", tag, kind, len(values), value
        )
    layout, start = ("HHHQ", (43, 8, 0)) if big else ("HI8x", (42,))
    head = (b"MM" if order == ">" else b"II") + struct.pack(
        order + layout, *start, end + len(lists)
    )
    count = struct.pack(order + ("Q" if big else "H"), len(tags))
    return b"".join([head, *blocks, lists, count, entries, bytes(8)])


def _block(samples, deflate, bits):
    if bits:
        digits = samples[..., None] >> np.arange(bits)[::-1] & 1
        samples = np.packbits(digits.reshape(len(samples), -1), 1)
    elif deflate:
        samples = np.diff(samples, axis=1, prepend=0).astype(samples.dtype)
    return zlib.compress(samples.tobytes()) if deflate else samples.tobytes()
