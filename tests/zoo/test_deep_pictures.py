"""Files with more than 8 bits a sample keep their values."""

import numpy as np
import pytest

from tests import pictures
from tests.helpers import encode
from tests.tiffs import tiff
from zoo import InputError
from zoo.pictures import decode, files, header
from zoo.pictures import tiff as tiff_reader

DEEP = np.random.default_rng(1).integers(0, 2**16, pictures.PIXELS.shape, np.uint16)
GREY, COLOUR = DEEP[..., :1], DEEP[..., :3]


@pytest.fixture
def read(tmp_path):
    def samples(data):
        png = files.read(*pictures.write(tmp_path, {"mine": data}))
        assert header.is_deep(png)
        return decode.decode_deep(png).numpy()

    return samples


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, np.broadcast_to(expected, (*expected.shape[:2], 3)))


def jpeg_2000(values, bits, **options):
    """Pillow writes 16 bits. Another declared depth moves only the level that zero stands for."""
    data = encode(np.uint16(values + 2**15 - 2 ** (bits - 1)), "JPEG2000", **options)
    return pictures.patched(data, data.index(b"\xff\x4f\xff\x51") + 42, "B", bits - 1)


def fits(values, **cards):
    height, width, _ = values.shape
    cards = {"SIMPLE": "T", "BITPIX": 16, "NAXIS": 2, "NAXIS1": width, "NAXIS2": height, **cards}
    lines = [f"{key:8}= {value:>20} / A remark".ljust(80) for key, value in cards.items()]
    return "".join([*lines, "END"]).ljust(2880).encode() + values[::-1].astype(">i2").tobytes()


def test_only_a_16_bit_png_is_deep():
    samples = pictures.SERVED | {"empty": b"", "short": b"\x89PNG"}
    deep = [name for name, data in samples.items() if header.is_deep(data)]
    assert deep == [name for name in samples if "16-bit" in name]


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_deep_png_gives_its_own_samples_on_white(channels):
    colour = DEEP[..., : 1 if channels == 2 else 3]
    alpha = 1 if channels == 3 else DEEP[..., channels - 1 : channels] / 65535
    expected = np.round(colour * alpha + 65535 * (1 - alpha)) + np.zeros(3)
    actual = decode.decode_deep(pictures.deep_png(DEEP[..., :channels])).numpy()
    assert actual.dtype == np.uint16
    np.testing.assert_array_equal(actual, expected)


def test_a_deep_png_is_turned_upright():
    data = encode(DEEP[..., :1], exif=pictures.tags(6))
    np.testing.assert_array_equal(decode.decode_deep(data)[..., 0], np.rot90(DEEP[..., 0], -1))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", ["<u2", ">u2", "<i2", ">i4", "<u4", "<i8"])
@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("layout", [{}, {"planar": True}, {"tile": (16, 32)}, {"big": True}])
def test_a_tiff_keeps_its_values_in_any_layout(channels, dtype, deflate, layout, read):
    values = DEEP[..., :channels] // (2 if dtype == "<i2" else 1)
    assert_same(read(tiff(values.astype(dtype), deflate=deflate, **layout)), values)


@pytest.mark.parametrize("layout", [{}, {"planar": True}, {"tile": (16, 32), "planar": True}])
def test_pillow_finds_the_same_high_bytes(layout, read):
    data = tiff(COLOUR, deflate=True, **layout)
    np.testing.assert_array_equal(read(data) >> 8, pictures.by_pillow(data))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "packbits", "tiff_adobe_deflate"])
def test_a_tiff_that_pillow_wrote_keeps_its_values(compression, read):
    assert_same(read(encode(GREY, "TIFF", compression=compression)), GREY)


@pytest.mark.parametrize("deflate", [False, True])
def test_a_large_tiff_is_decompressed_in_parts(deflate, read, monkeypatch):
    monkeypatch.setattr(tiff_reader, "_BYTES_A_CALL", 5000)
    assert_same(read(tiff(COLOUR, deflate=deflate)), COLOUR)


@pytest.mark.parametrize("bits", [10, 12, 14, 15])
@pytest.mark.parametrize("channels", [1, 3])
def test_packed_samples_keep_their_values(bits, channels, read):
    values = DEEP[:, :49, :channels] >> (16 - bits)
    assert_same(read(tiff(values, bits=bits)), values)


@pytest.mark.parametrize(
    "tags", [{274: [6]}, {700: pictures.xmp(6)}, {274: [6], 700: pictures.xmp(3)}]
)
def test_a_deep_tiff_is_turned_upright(tags, read):
    assert_same(read(tiff(COLOUR, more=tags)), np.rot90(COLOUR, -1))


def test_a_deep_tiffs_fourth_channel_is_blended_only_if_it_is_alpha(read):
    assert_same(read(tiff(DEEP)), COLOUR)
    assert_same(read(tiff(DEEP, extra=[0])), COLOUR)
    blended = read(pictures.deep_png(DEEP))
    assert_same(read(tiff(DEEP, extra=[2])), blended)
    premultiplied = np.dstack([np.rint(COLOUR * (DEEP[..., 3:] / 65535)), DEEP[..., 3:]])
    np.testing.assert_allclose(read(tiff(np.uint16(premultiplied), extra=[1])), blended, atol=1)


def test_deep_cmyk_is_pillows_colour(read):
    data = tiff(DEEP, more={262: [5]})
    np.testing.assert_allclose(read(data) / 257, pictures.by_pillow(data), atol=3)


@pytest.mark.parametrize("largest", [256, 1023, 4095, 65535])
@pytest.mark.parametrize("kind", [2, 3, 5, 6])
def test_a_pgm_or_ppm_keeps_its_values(kind, largest, read):
    values = (COLOUR if kind % 3 == 0 else GREY).astype(int) % (largest + 1)
    text = " ".join(map(str, values.ravel())).encode()
    head = f"P{kind}\n# By 1 program\n50 37\n{largest}\n".encode()
    assert_same(read(head + (text if kind < 4 else values.astype(">u2").tobytes())), values)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("bare", [False, True])
def test_a_grey_jpeg_2000_keeps_its_values(bits, bare, read):
    values = GREY.astype(int) >> (16 - bits)
    assert_same(read(jpeg_2000(values, bits, no_jp2=bare)), values)


def test_other_deep_formats_keep_their_values(read):
    area = [0, 4, *[0] * 6, 37, 50, 2, 0, 0, 1, *[0] * 19, 256, *[0] * 30]  # A McIdas header.
    assert_same(read(np.array(area, ">i4").tobytes() + GREY.astype(">u2").tobytes()), GREY)
    assert_same(read(fits(GREY.astype(int) - 2**15, BZERO=2.0**15)), GREY)
    head = encode(pictures.RGB, "SGI", bpc=2)[:512]
    assert_same(read(head + np.moveaxis(COLOUR[::-1], -1, 0).astype(">u2").tobytes()), COLOUR)


def test_what_16_bits_cannot_hold_is_refused_with_a_cure(read):
    colour = encode(pictures.RGB, "JPEG2000", no_jp2=True)
    cases = [
        (tiff(np.float32(GREY)), "floating-point pixels.* Save it with integers"),
        (tiff(np.float64(COLOUR)), "floating-point pixels"),
        (encode(np.float32(GREY), "PPM"), "floating-point pixels"),
        (fits(GREY // 2, BSCALE=0.5), "floating-point pixels"),
        (tiff(np.int16([[[-1000], [40]]])), "pixels from -1,000 to 40. Save it"),
        (tiff(np.int16([[[-5], [40]]]), bits=12), "pixels from -5 to 40"),
        (tiff(np.int8([[[-1], [40]]])), "pixels from -1 to 40"),
        (tiff(np.uint32([[[0], [65536]]])), "pixels from 0 to 65,536"),
        (pictures.patched(colour, 42, "B", 11), "12 bits a sample.* Convert it to a 16-bit PNG"),
        (tiff(COLOUR, more={262: [8]}), "3 channels are not marked as grey, RGB or CMYK"),
        (tiff(GREY, more={256: [20_000], 257: [20_000]}), "more than 250,000,000 pixels"),
        (tiff(GREY, more={257: [60]}), "damaged or cut short"),
        (b"P5 50 37 4095\n" + bytes(99), "damaged or cut short"),
    ]
    for data, cause in cases:
        with pytest.raises(InputError, match=cause):
            read(data)
