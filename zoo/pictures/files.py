"""Picture files on disk."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageOps

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff")
# Pictures all the same: they are listed, so that they are reported as unreadable, not overlooked.
_UNSUPPORTED = (".heic", ".heif", ".avif")
_LITTER = ("__MACOSX", "@eaDir", "__pycache__")
_TIFF_STARTS = (b"II*\0", b"MM\0*")


def contents(folder: str | Path) -> tuple[list[str], list[str]]:
    """The sorted paths of a folder's own sub-folders and pictures, without hidden ones."""
    with os.scandir(folder) as listing:
        entries = [e for e in listing if not e.name.startswith(".") and e.name not in _LITTER]
    folders = [e.path for e in entries if e.is_dir()]
    suffixes = SUFFIXES + _UNSUPPORTED
    pictures = [e.path for e in entries if e.name.lower().endswith(suffixes) and not e.is_dir()]
    return sorted(folders), sorted(pictures)


def find(folder: str | Path, _ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """Every picture under a folder, in a fixed order. Links are followed, but not in circles."""
    real = Path(folder).resolve()
    if real not in _ancestors:
        folders, pictures = contents(folder)
        yield from pictures
        for child in folders:
            yield from find(child, (*_ancestors, real))


def read(path: str | Path) -> bytes:
    """A file's bytes for `decode`. TIFF, which the graph cannot decode, arrives as PNG."""
    data = Path(path).read_bytes()
    if not data.startswith(_TIFF_STARTS):
        return data
    with Image.open(io.BytesIO(data)) as tiff:
        picture = ImageOps.exif_transpose(tiff)
    if picture.mode in ("I", "F"):
        raise OSError(f"{path} has 32-bit pixels, whose scale is unknown")
    # Converting 16-bit grey would clip it to white; PNG holds it as it is.
    picture = picture if picture.mode.startswith("I;16") else picture.convert("RGBA")
    png = io.BytesIO()
    picture.save(png, "PNG", compress_level=0)
    return png.getvalue()
