import os

import numpy as np
import pytest
from PIL import Image

from tests import pictures
from tests.helpers import encode
from tests.pictures import PIXELS, RGB, SAMPLES, by_pillow
from tests.tiffs import tiff
from zoo import InputError
from zoo.pictures import files
from zoo.pictures.reading import read_picture, stream_views
from zoo.pictures.view import View

VIEW = View(8, 6, 3, 0.9)


def read(folder, data):
    return read_picture(*pictures.write(folder, {"mine": data}))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_gives_pillows_picture(name, tmp_path):
    # Pillow cuts a deep picture to 8 bits before it is blended, and we do so afterwards.
    rounded = ("JPEG CMYK", "JPEG YCCK", "PNG 16-bit, 2", "PNG 16-bit, 4")
    rounding = 1 if name.startswith(rounded) else 0
    actual = read(tmp_path, SAMPLES[name])
    assert actual.dtype == np.uint8
    np.testing.assert_allclose(actual, by_pillow(SAMPLES[name]), atol=rounding)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_as_a_png_is(orientation, tmp_path):
    ours, png = (encode(RGB, kind, exif=pictures.tags(orientation)) for kind in ("TIFF", "PNG"))
    np.testing.assert_array_equal(read(tmp_path, ours), by_pillow(png))


@pytest.mark.parametrize("extra", [None, [0]])
@pytest.mark.parametrize(
    "layout", [{}, {"deflate": True}, {"planar": True, "deflate": True}, {"planar": True}]
)
def test_a_tiffs_fourth_channel_that_is_not_alpha_is_not_blended(extra, layout, tmp_path):
    np.testing.assert_array_equal(read(tmp_path, tiff(PIXELS, extra=extra, **layout)), RGB)


def test_a_tgas_fourth_channel_that_is_not_alpha_is_not_blended(tmp_path):
    data = pictures.patched(encode(PIXELS, "TGA"), 17, "B", 0)
    np.testing.assert_array_equal(read(tmp_path, data), RGB)


def test_a_gifs_frame_lies_on_a_white_canvas(tmp_path):
    data = encode(RGB, "GIF")
    moved = pictures.patched(pictures.patched(data, 6, "<HH", 60, 40), 13 + 768 + 1, "<HH", 4, 1)
    expected = np.pad(by_pillow(data), [(1, 2), (4, 6), (0, 0)], constant_values=255)
    np.testing.assert_array_equal(read(tmp_path, moved), expected)


def test_a_gifs_later_frames_are_not_unpacked(tmp_path):
    data = encode(RGB, "GIF")
    later = pictures.declaring("GIF frame", 20_000, 20_000)[13 + 768 :]
    np.testing.assert_array_equal(read(tmp_path, data[:-1] + later), by_pillow(data))


def test_a_200_megapixel_photo_is_read_at_half_size(tmp_path):
    picture = read(tmp_path, pictures.saved(Image.new("L", (16_320, 12_240), 77), "JPEG"))
    assert picture.shape == (6120, 8160, 3) and (picture[::99] == 77).all()


def test_pillows_lower_limit_does_not_apply():
    assert files.opened(pictures.declaring("TIFF", 12_240, 16_320)).size == (16_320, 12_240)


@pytest.mark.parametrize("side", [15_812, 60_000])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "GIF frame", "BMP", "TIFF"])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_declared_pixels_are_refused(kind, side, tmp_path):
    with pytest.raises(InputError, match=r"mine.JPG: .* more than 250,000,000 pixels"):
        read(tmp_path, pictures.declaring(kind, side, side))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_file_that_is_cut_short_is_refused(kind, tmp_path):
    data = encode(RGB, kind)
    for length in (14, len(data) // 2, len(data) - 30):
        with pytest.raises(InputError, match="damaged or cut short"):
            read(tmp_path, data[:length])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a JPEG"),
        (b"<html>Not found</html>", "not a JPEG"),
        (b"RIFF\0\0\0\0WAVEfmt " + b"\xff" * 20, "not a JPEG"),
        (encode(np.float32(RGB[..., :1]), "TIFF"), "floating-point pixels"),
        (encode(RGB, "EPS"), "not a JPEG.* decodes by itself"),
        (b"\0\0\0\x18ftypheic" + bytes(99), "not a JPEG.* Convert it"),
        (tiff(RGB, more={254: [1], 330: [8]}), "camera's raw data"),
        (tiff(PIXELS, extra=[0, 0, 0], more={262: [1]}), "4 channels are not marked"),
    ],
    ids=["empty", "page", "sound", "floats", "PostScript", "HEIC", "raw", "bands"],
)
def test_other_files_are_refused_with_their_cause(data, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, data)


def test_a_stream_keeps_its_order_fills_its_batches_and_names_what_it_skips(tmp_path):
    good = pictures.write(tmp_path / os.fsdecode(b"caf\xe9"), SAMPLES)
    bad = [*pictures.write(tmp_path, {"cut": SAMPLES["JPEG RGB"][:999]}), str(tmp_path / "gone")]
    skipped = []
    batches = stream_views([bad[0], *good[:40], bad[1], *good[40:]], VIEW, 16, skipped.append)
    paths, views = zip(*batches, strict=True)
    assert list(paths) == [good[start : start + 16] for start in range(0, len(good), 16)]
    expected = [VIEW.of(read_picture(path)[None])[0] for path in good]
    np.testing.assert_array_equal(np.concatenate(views), expected)
    assert [str(error).split(": ")[0] for error in skipped] == bad
    assert "damaged" in str(skipped[0]) and "No such file" in str(skipped[1])


def test_a_stream_reads_only_a_little_ahead(tmp_path):
    paths = iter(pictures.write(tmp_path, {"one": SAMPLES["JPEG RGB"]}) * 10_000)
    batches = stream_views(paths, VIEW, 4, pytest.fail)
    assert next(batches)[1].shape == (4, *VIEW.shape)
    batches.close()
    assert len(list(paths)) > 9000
