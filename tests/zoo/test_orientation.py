"""A picture is turned as Pillow turns it, wherever its file keeps the orientation."""

import struct

import numpy as np
import pytest
import tensorflow as tf

from tests import pictures
from tests.helpers import encode
from tests.pictures import HEX_KEY, RGB, XMP_KEY, by_pillow, png_with, tags, text_chunk, xmp
from zoo.pictures import decode, files

UNTURNED = tags(1)
del UNTURNED[0x0112]


def segment(contents):
    return struct.pack(">HH", 0xFFE1, len(contents) + 2) + contents


def jpeg_with(*segments):
    data = encode(RGB, "JPEG")
    return data[:20] + b"".join(segments) + data[20:]


def exif_of(*entries, gap=0, values=b""):
    """EXIF whose longer values start at offset 8. An entry is a type, a count and four bytes."""
    start = b"Exif\0\0MM\0*" + struct.pack(">I", 8 + len(values) + gap) + values + bytes(gap)
    listed = b"".join(struct.pack(">HHI4s", 0x0112, *entry) for entry in entries)
    return start + struct.pack(">H", len(entries)) + listed + bytes(4)


def _jpegs():
    def packet(orientation):
        return segment(b"http://ns.adobe.com/xap/1.0/\0" + xmp(orientation))

    long, offset = exif_of((3, 1, b"\0\6"), gap=70_000), b"\0\0\0\x08"
    blocks = {
        "a signed tag": exif_of((8, 1, b"\0\6")),
        "a byte": exif_of((1, 1, b"\6")),
        "a fraction": exif_of((5, 1, offset), values=struct.pack(">II", 12, 2)),
        "three values": exif_of((3, 3, offset), values=struct.pack(">HHH", 6, 1, 1)),
    }
    return {
        **{name: jpeg_with(segment(block)) for name, block in blocks.items()},
        "XMP before EXIF": jpeg_with(packet(3), segment(tags(6).tobytes())),
        "XMP twice": jpeg_with(packet(3), segment(UNTURNED.tobytes()), packet(6)),
        "long EXIF": jpeg_with(segment(long[:65_533]), segment(long[:6] + long[65_533:])),
        "stray bytes": jpeg_with(b"\0\0\7", segment(tags(6).tobytes())),
        "XMP in a comment": encode(RGB, "JPEG", comment=packet(6)),
    }


def _pngs():
    texts = {"XMP": (XMP_KEY, xmp(6)), "EXIF": (HEX_KEY, pictures.hex_profile(8))}
    found = {
        f"{name} in {kind}{', last' * last}": png_with(text_chunk(kind, *text), last=last)
        for name, text in texts.items()
        for kind in ("tEXt", "zTXt", "iTXt", "packed iTXt")
        for last in (False, True)
    }
    chunks = [text_chunk("zTXt", *text) for text in texts.values()]
    unturned = pictures.png_chunk(b"eXIf", UNTURNED.tobytes()[6:])
    return found | {
        "bytes in tEXt": png_with(text_chunk("tEXt", b"exif", tags(6).tobytes())),
        "both texts": png_with(*chunks),
        "eXIf without the tag, and both texts": png_with(unturned, *chunks),
        "XMP in a comment": png_with(text_chunk("tEXt", b"Comment", XMP_KEY + xmp(6))),
        "XMP after the end": encode(RGB) + chunks[0],
    }


def _either(kind):
    element = b"\xff<tiff:Orientation>7</tiff:Orientation><tiff:Orientation>3</tiff:Orientation>"
    return {
        **{f"XMP of {value}": encode(RGB, kind, xmp=xmp(value)) for value in range(10)},
        "an XMP element": encode(RGB, kind, xmp=element),
        "XMP and upright EXIF": encode(RGB, kind, xmp=xmp(6), exif=tags(1)),
        "XMP and EXIF of 0": encode(RGB, kind, xmp=xmp(6), exif=tags(0)),
        "XMP and EXIF without the tag": encode(RGB, kind, xmp=xmp(6), exif=UNTURNED),
    }


_UNANNOUNCED = pictures.patched(encode(RGB, "WEBP", exif=tags(6)), 20, "B", 0)
_KINDS = {
    "JPEG": _jpegs() | _either("JPEG"),
    "PNG": _pngs(),
    "WEBP": _either("WEBP") | {"unannounced EXIF": _UNANNOUNCED},
}
FILES = {f"{kind}: {name}": data for kind, found in _KINDS.items() for name, data in found.items()}


def read(folder, data):
    return decode.decode(files.read(*pictures.write(folder, {"mine": data})))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.filterwarnings("ignore:Metadata Warning")
def test_the_commands_and_a_server_agree_with_pillow(name, tmp_path):
    data, expected = FILES[name], by_pillow(FILES[name])
    np.testing.assert_array_equal(read(tmp_path, data), expected)
    np.testing.assert_array_equal(decode.decode(data), expected)
    if name.startswith("JPEG"):
        unturned = np.array_equal(expected, by_pillow(encode(RGB, "JPEG")))
        assert tuple(decode.plain_jpeg_size(data)) == (RGB.shape[:2] if unturned else (0, 0))


def test_text_too_large_for_a_server_is_refused_there_and_read_elsewhere(tmp_path):
    packet = np.random.default_rng(0).bytes(70_000).hex().encode() + xmp(6)
    data = png_with(text_chunk("zTXt", XMP_KEY, packet))
    np.testing.assert_array_equal(read(tmp_path, data), np.rot90(RGB, -1))
    with pytest.raises(tf.errors.InvalidArgumentError, match="without its metadata"):
        decode.decode(data)


def test_malformed_text_leaves_a_png_readable(tmp_path):
    broken = pictures.png_chunk(b"zTXt", XMP_KEY + b"\0\0not deflate")
    for chunk in (broken, text_chunk("tEXt", HEX_KEY, b"\nexif\n3\nnot hex")):
        np.testing.assert_array_equal(read(tmp_path, png_with(chunk)), RGB)


def test_files_that_need_no_help_are_handed_on_as_they_are(tmp_path):
    samples = {name: data for name, data in FILES.items() if not name.startswith("PNG")}
    samples["PNG"] = encode(RGB, exif=tags(6))
    assert [files.read(path) for path in pictures.write(tmp_path, samples)] == [*samples.values()]
