"""The EXIF and XMP of a JPEG, PNG or WebP, found in the graph wherever Pillow finds them."""

import numpy as np
import tensorflow as tf

from zoo.pictures import header, parts, refusals
from zoo.pictures.binary import contains, piece, require, unpack
from zoo.types import Tensor

_APP1 = 0xFFE1
_JPEG_EXIF, _JPEG_XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_PNG_HEX, _PNG_XMP = "Raw profile type exif", "XML:com.adobe.xmp"
_PNG_NAMES = ["eXIf|tEXtexif\\x00", *(f"(tEX|zTX|iTX)t{key}\\x00" for key in (_PNG_HEX, _PNG_XMP))]
_WEBP_FLAGS = [8, 4]  # For EXIF and for XMP.
# Deflate packs up to 1,032 bytes into one. Pillow unpacks a megabyte of text at most.
_LARGEST_PACKED, _LARGEST_UNPACKED = 2**16, 2**20


def may_be_in_jpeg(data: Tensor) -> Tensor:
    """False for nearly all JPEGs without either, by one search that is quicker than a walk."""
    # Both lie in APP1 segments, and compressed pixels never hold that marker.
    return contains(data, _APP1.to_bytes(2))


def may_be_in(data: Tensor) -> Tensor:
    """False for nearly all files without either, by searches that are quicker than a walk."""
    branches = [
        lambda: may_be_in_jpeg(data),
        lambda: tf.reduce_any([contains(data, sign) for sign in ("eXIf", "exif\0", _PNG_XMP)]),
        lambda: tf.strings.regex_full_match(tf.strings.substr(data, 0, 16), r"RIFF\C{8}VP8X"),
    ]
    return tf.switch_case(header.kind(data), branches)


def first_jpeg_exif(data: Tensor) -> Tensor:
    """A JPEG's first EXIF segment, or no bytes. It is usually found within two steps."""

    def note(part: parts.Part, *_: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        named = piece(data, part.start, len(_JPEG_EXIF)) == _JPEG_EXIF
        return named & (part.name == _APP1), part.start, part.length

    def look_up() -> Tensor:
        state = False, np.int64(0), np.int64(0)
        found, start, length = parts.fold(data, parts.JPEG, note, state, lambda found, *_: found)
        return piece(data, start, _if(found, length))

    return tf.cond(contains(data, _JPEG_EXIF), look_up, lambda: tf.constant(b""))


def blocks(data: Tensor) -> tuple[Tensor, Tensor]:
    """The EXIF and the XMP of a file that passed `may_be_in`, each as no bytes if it is absent."""
    branches = [lambda: _in_jpeg(data), lambda: _in_png(data), lambda: _in_webp(data)]
    return tf.switch_case(header.kind(data), branches)


def _in_jpeg(data: Tensor) -> tuple[Tensor, Tensor]:
    """EXIF may go on over several segments. Of several XMP segments, the last counts."""
    names = [_JPEG_EXIF, _JPEG_XMP]
    lengths = tf.constant([len(name) for name in names], tf.int64)

    def note(part: parts.Part, exif: Tensor, xmp: Tensor) -> tuple[Tensor, Tensor]:
        contents = piece(data, part.start, _if(part.name == _APP1, part.length))
        is_exif, is_xmp = tf.unstack(tf.strings.substr(contents, 0 * lengths, lengths) == names, 2)
        more = piece(contents, lengths[0], _if(is_exif, part.length))
        return exif + more, tf.where(is_xmp, contents, xmp)

    exif, xmp = parts.fold(data, parts.JPEG, note, (b"", b""))
    return exif, xmp


def _in_png(data: Tensor) -> tuple[Tensor, Tensor]:
    """The last chunk of each kind counts, and EXIF as bytes comes before EXIF as text."""

    def note(part: parts.Part, found: Tensor) -> tuple[Tensor]:
        start = piece(data, part.start - 4, 32)
        named = tf.stack([tf.strings.regex_full_match(start, rf"({n})\C*") for n in _PNG_NAMES])
        chunk = piece(data, part.start - 4, _if(tf.reduce_any(named), part.length + 4))
        return (tf.where(named, chunk, found),)

    (found,) = parts.fold(data, parts.PNG, note, [tf.constant([b""] * len(_PNG_NAMES))])
    binary, text, xmp = tf.unstack(found, len(_PNG_NAMES))
    exif = tf.cond(
        binary == b"", lambda: _from_hex(_text(text)), lambda: _without(binary, _PNG_NAMES[0])
    )
    return exif, _text(xmp)


def _in_webp(data: Tensor) -> tuple[Tensor, Tensor]:
    """The first chunk of each kind counts, if the file's header announces it."""
    names = [int.from_bytes(name, "little") for name in (b"EXIF", b"XMP ")]
    (flags,) = unpack("20xB", data)
    announced = flags // _WEBP_FLAGS % 2 == 1

    def note(part: parts.Part, found: Tensor) -> tuple[Tensor]:
        wanted = (part.name == names) & announced & (found == b"")
        contents = piece(data, part.start, _if(tf.reduce_any(wanted), part.length))
        return (tf.where(wanted, contents, found),)

    def is_enough(found: Tensor) -> Tensor:
        return tf.reduce_all(~announced | (found != b""))

    (found,) = parts.fold(data, parts.WEBP, note, [tf.constant([b"", b""])], is_enough)
    exif, xmp = tf.unstack(found, 2)
    return exif, xmp


@tf.function(input_signature=[tf.TensorSpec((), tf.string)], autograph=False)
def _text(chunk: Tensor) -> Tensor:
    """What a PNG's text chunk says. The chunk starts with its name."""
    packed = tf.strings.regex_full_match(chunk, r"(zTXt[ -~]*\x00|iTXt[ -~]*\x00\x01)\C*")
    # The keyword is followed by the method, and in iTXt by a flag, a language and a translation.
    fields = r"tEXt[ -~]*\x00|zTXt[ -~]*\x00\C|iTXt[ -~]*\x00\C\C\C*?\x00\C*?\x00"
    contents = _without(chunk, fields)

    def unpacked() -> Tensor:
        small = tf.strings.length(contents) <= _LARGEST_PACKED
        text = tf.io.decode_compressed(require(small, refusals.MUCH_TEXT, contents), "ZLIB")
        return tf.strings.substr(text, 0, _LARGEST_UNPACKED)

    return tf.cond(packed, unpacked, lambda: contents)


def _from_hex(profile: Tensor) -> Tensor:
    """The bytes that ImageMagick writes as lines of hexadecimal digits, after three other lines."""
    lines = _without(tf.strings.substr(profile, 0, _LARGEST_UNPACKED), r"(.*\n){3}")
    digits = tf.io.decode_raw(tf.strings.regex_replace(lines, r"\s", ""), tf.uint8)
    values = tf.cast(digits % 16 + digits // 64 * 9, tf.int32)
    pairs = tf.reshape(values[: tf.size(values) // 2 * 2], (-1, 2))
    octets = tf.reduce_sum(pairs * [16, 1], 1) % 256
    return tf.strings.reduce_join(tf.gather([bytes([n]) for n in range(256)], octets))


def _without(data: Tensor, start: str) -> Tensor:
    return tf.strings.regex_replace(data, f"^({start})", "", replace_global=False)


def _if(condition: Tensor, length: Tensor) -> Tensor:
    """A length, or zero, so that the parts that are not wanted are not copied."""
    return length * tf.cast(condition, tf.int64)
