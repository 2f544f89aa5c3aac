"""Which of a folder's files are pictures."""

import os

import pytest

from tests import pictures
from tests.helpers import encode
from tests.pictures import RGB, SAMPLES
from zoo.pictures import files


@pytest.mark.parametrize(
    "suffixes",
    [
        "jpg JPEG jfif mpo png apng gif bmp dib webp tif ppm pgm pbm jp2 j2k tga pcx qoi psd avif",
        "heic HEIF jxl dng cr2 nef arw dcm svg",
    ],
    ids=["readable", "to be reported"],
)
def test_a_pictures_suffix_is_enough(suffixes):
    assert [s for s in suffixes.split() if not files.is_picture(f"gone/leaf.{s}")] == []


def test_other_suffixes_are_not_pictures_whatever_they_hold(tmp_path):
    for suffix in ["txt", "h5", "hdf", "grib", "bufr", "mpg", "pdf", "eps", "ps", "wmf", "jpg.bak"]:
        (tmp_path / f"leaf.{suffix}").write_bytes(SAMPLES["JPEG RGB"])
        assert not files.is_picture(str(tmp_path / f"leaf.{suffix}")), suffix


@pytest.mark.parametrize("name", ["IMG_0001", "a.jpg.1", "1.2.840.113", "scan.pcd", "scan.rgb"])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_the_header_decides_where_the_suffix_does_not_tell(name, tmp_path):
    path = tmp_path / "folder.jpg" / name
    path.parent.mkdir()
    refused = [bytes(128) + b"DICM", b"\0\0\0\x18ftypheic", pictures.declaring("BMP", 10**5, 10**5)]
    for data in [*SAMPLES.values(), *refused]:
        path.write_bytes(data)
        assert files.is_picture(str(path)), data[:16]
    texts = [b"", b"BMW and other cars\n", b"P1 is the first patient\n", b"Kind: leaves\n"]
    for data in [*texts, bytes(3000), b"\0\0\x08\x03" + RGB.tobytes(), encode(RGB, "EPS")]:
        path.write_bytes(data)
        assert not files.is_picture(str(path)), data[:16]


def test_a_pipe_or_a_broken_link_without_a_suffix_is_no_picture(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("gone")
    assert not any(files.is_picture(str(path)) for path in tmp_path.iterdir())
