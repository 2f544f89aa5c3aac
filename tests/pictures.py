"""Picture files of every kind that people bring, and what Pillow makes of them."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps, features

from tests.helpers import encode

PIXELS = np.random.default_rng(0).integers(0, 256, (37, 50, 4), np.uint8)
RGB = PIXELS[..., :3]
HEIGHT, WIDTH = RGB.shape[:2]
XMP_KEY, HEX_KEY = b"XML:com.adobe.xmp", b"Raw profile type exif"
HAS_AVIF = "avif" in features.get_supported_modules()


def by_pillow(data):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if picture.mode.startswith("I;16"):
        picture = Image.fromarray(np.uint8(np.asarray(picture) >> 8))
    white = Image.new("RGBA", picture.size, "white")
    return np.asarray(Image.alpha_composite(white, picture.convert("RGBA")))[..., :3].astype(int)


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def tags(orientation, endian="<"):
    exif = Image.Exif()
    exif.endian = endian
    exif[0x010F], exif[0x0112] = "A maker, before the orientation", orientation
    return exif


def patched(data, at, layout, *values):
    data = bytearray(data)
    struct.pack_into(layout, data, at, *values)
    return bytes(data)


def png_chunk(name, contents):
    check = zlib.crc32(name + contents)
    return struct.pack(">I", len(contents)) + name + contents + struct.pack(">I", check)


def xmp(orientation):
    return b'<rdf:Description a="\xc3\xa9"\n tiff:Orientation="%d"/>' % orientation


def hex_profile(orientation):
    """EXIF as ImageMagick keeps it in a PNG's text."""
    block = tags(orientation).tobytes()
    return b"\nexif\n%8d\n%s\n" % (len(block), block.hex("\n", -36).encode())


def text_chunk(kind, keyword, text):
    """A tEXt, zTXt or iTXt chunk, or a "packed iTXt"."""
    fields = {"tEXt": b"", "zTXt": b"\0", "iTXt": b"\0\0en\0\0", "packed iTXt": b"\1\0\0key\0"}
    text = zlib.compress(text) if kind in ("zTXt", "packed iTXt") else text
    return png_chunk(kind[-4:].encode(), keyword + b"\0" + fields[kind] + text)


def png_with(*chunks, last=False):
    """A PNG with these chunks before its pixels, or after them."""
    data, at = encode(RGB), -12 if last else 33
    return data[:at] + b"".join(chunks) + data[at:]


def deep_png(pixels):
    """A 16-bit PNG of 2 to 4 channels, which Pillow cannot write."""
    colour = {2: 4, 3: 2, 4: 6}[pixels.shape[-1]]
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    head = png_chunk(b"IHDR", struct.pack(">IIBB3x", WIDTH, HEIGHT, 16, colour))
    body = png_chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + head + body + png_chunk(b"IEND", b"")


def bmp(rows, bits, compression=0, masks=(), palette=b"", height=HEIGHT):
    """A BMP of these rows' bytes. With four masks, it has the longer header that holds alpha."""
    body = b"".join(row + bytes(-len(row) % (2 if compression == 1 else 4)) for row in rows)
    length = 108 if len(masks) == 4 else 40
    head = struct.pack(
        "<IiiHHI12xI4x", length, WIDTH, height, 1, bits, compression, len(palette) // 4
    )
    head = (head + struct.pack(f"<{len(masks)}I", *masks)).ljust(length, b"\0") + palette
    return struct.pack("<2sI4xI", b"BM", 14 + len(head + body), 14 + len(head)) + head + body


def declaring(kind, height, width):
    """A small file whose header declares this size."""
    data = encode(RGB, kind.split()[0], **{"exif": tags(1)} if kind == "WEBP" else {})
    if kind == "JPEG":
        return patched(data, data.index(b"\xff\xc0") + 5, ">HH", height, width)
    if kind == "PNG":
        head = png_chunk(b"IHDR", struct.pack(">II", width, height) + data[24:29])
        return data[:8] + head + data[33:]
    if kind == "WEBP":
        return (
            data[:24] + b"".join((n - 1).to_bytes(3, "little") for n in (width, height)) + data[30:]
        )
    if kind == "TIFF":
        return patched(patched(data, 18, "<I", width), 30, "<I", height)
    frame = 13 + 768 + 5
    at, layout = {"GIF": (6, "<HH"), "GIF frame": (frame, "<HH"), "BMP": (18, "<ii")}[kind]
    return patched(data, at, layout, width, height)


def _samples():
    few = Image.fromarray(RGB).quantize(16)
    indices, palette = np.asarray(few), PIXELS[0, :16].tobytes()
    more = {"save_all": True, "append_images": [Image.fromarray(RGB[::-1])]}
    cmyk = saved(Image.frombytes("CMYK", few.size, PIXELS.tobytes()), "JPEG")
    adobe = cmyk.index(b"\xff\xee")
    deep = PIXELS.astype(np.uint16) * 256 + 128
    wide, masks = [row.tobytes() for row in PIXELS], (0xFF0000, 0xFF00, 0xFF)
    runs = [b"".join(bytes([1, i]) for i in row) + b"\0\0" for row in indices]
    tail = png_chunk(b"eXIf", tags(8).tobytes()[6:]) + png_chunk(b"IEND", b"")
    served = {
        **{f"JPEG {m}": encode(PIXELS, "JPEG", m) for m in ("RGB", "L")},
        "JPEG progressive": encode(RGB, "JPEG", progressive=True),
        "JPEG with a second picture": encode(RGB, "MPO", **more),
        "JPEG CMYK": cmyk,
        "JPEG CMYK unmarked": cmyk[:adobe] + cmyk[adobe + 16 :],
        "JPEG YCCK": patched(cmyk, adobe + 15, "B", 2),
        **{f"PNG {m}": encode(PIXELS, "PNG", m) for m in ("RGB", "RGBA", "L", "LA", "P", "1")},
        "PNG palette tRNS": saved(few, "PNG", transparency=bytes(range(0, 256, 16))),
        "PNG grey tRNS": encode(RGB, "PNG", "L", transparency=128),
        "PNG 1-bit tRNS": encode(RGB, "PNG", "1", transparency=0),
        "PNG colour tRNS": encode(RGB, "PNG", transparency=tuple(RGB[0, 0].tolist())),
        "PNG 16-bit grey": encode(deep[..., :1]),
        **{f"PNG 16-bit, {n} channels": deep_png(deep[..., :n]) for n in (2, 3, 4)},
        "PNG with EXIF last": encode(RGB)[:-12] + tail,
        **{f"WEBP {m}": encode(PIXELS, "WEBP", m) for m in ("RGB", "RGBA")},
        **{f"WEBP lossless {m}": encode(PIXELS, "WEBP", m, lossless=True) for m in ("RGB", "RGBA")},
        **{f"{kind} animated": encode(PIXELS, kind, **more) for kind in ("PNG", "WEBP", "GIF")},
        **{f"{kind} turned": encode(RGB, kind, exif=tags(6)) for kind in ("JPEG", "PNG", "WEBP")},
        **{f"{kind} turned by XMP": encode(RGB, kind, xmp=xmp(8)) for kind in ("JPEG", "WEBP")},
        "PNG turned by XMP": png_with(text_chunk("iTXt", XMP_KEY, xmp(5))),
        "PNG turned by text": png_with(text_chunk("zTXt", HEX_KEY, hex_profile(6))),
        "GIF": saved(few, "GIF", interlace=False),
        "GIF transparent": saved(few, "GIF", transparency=3, comment=b"x" * 600, loop=0),
        "GIF local palette": saved(few, "GIF", transparency=3, include_color_table=True),
        **{f"BMP {m}": encode(PIXELS, "BMP", m) for m in ("RGB", "RGBA", "L")},
        # Pillow refuses to write a palette with alpha. Readers ignore its fourth bytes.
        "BMP P": bmp([row[:, 0].tobytes() for row in PIXELS], 8, palette=PIXELS.tobytes()[:1024]),
        "BMP short palette": saved(few, "BMP"),
        "BMP padded": encode(RGB, "BMP") + b"\0\0",
        "BMP top down": bmp([row.tobytes() for row in RGB], 24, height=-HEIGHT),
        "BMP masks": bmp(wide, 32, 3, masks),
        "BMP alpha": bmp(wide, 32, 3, (*masks, 0xFF000000)),
    }
    unserved = {
        "BMP 1-bit": encode(RGB, "BMP", "1"),
        "BMP 4-bit": bmp([bytes(r[::2] * 16 + r[1::2]) for r in indices], 4, palette=palette),
        "BMP 16-bit": bmp([row[:, :2].tobytes() for row in PIXELS], 16),
        "BMP run lengths": bmp(runs, 8, 1, palette=palette),
        "BMP other masks": bmp(wide, 32, 3, (*masks[::-1], 0xFF000000)),
        **{f"TIFF {m}": encode(PIXELS, "TIFF", m) for m in ("RGB", "RGBA", "L", "LA", "1", "CMYK")},
        "TIFF palette": saved(few, "TIFF", compression="tiff_lzw"),
        "TIFF 16-bit": encode(deep[..., :1], "TIFF"),
        "TIFF 16-bit big-endian": encode(deep[..., :1].astype(">u2"), "TIFF"),
        "TIFF turned by XMP": encode(RGB, "TIFF", tiffinfo={700: xmp(6)}),
        "TIFF big": encode(RGB, "TIFF", big_tiff=True),
        **{kind: encode(RGB, kind) for kind in ("PPM", "JPEG2000", "TGA", "PCX", "SGI")},
        **{f"{kind} alpha": encode(PIXELS, kind) for kind in ("JPEG2000", "TGA", "DDS", "ICO")},
        "PGM": encode(RGB, "PPM", "L"),
        "PBM": encode(RGB, "PPM", "1"),
        "TGA palette": saved(few, "TGA", compression="tga_rle"),
        **({"AVIF turned": encode(PIXELS, "AVIF", exif=tags(6))} if HAS_AVIF else {}),
        "TIFF pages": encode(RGB, "TIFF", save_all=True, append_images=[few.rotate(180)]),
    }
    return served, unserved


SERVED, UNSERVED = _samples()
SAMPLES = SERVED | UNSERVED


def write(folder, samples):
    """Write files under one suffix, wrong for most of them, and give their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in samples.items():
        (folder / f"{name}.JPG").write_bytes(data)
    return [str(folder / f"{name}.JPG") for name in samples]
