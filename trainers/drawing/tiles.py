"""Many small pictures as one sheet."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from zoo import outputs

_SMALLEST_SIDE = 56


def signed(pictures: np.ndarray) -> np.ndarray:
    """Weights (N, H, W, C) as uint8, with 0 as mid-grey and each picture at full contrast."""
    largest = np.abs(pictures).max(axis=(1, 2, 3), keepdims=True)
    return np.rint(127.5 + 127.5 * pictures / np.maximum(largest, 1e-12)).astype(np.uint8)


def save(pictures: np.ndarray, path: Path, columns: int | None = None) -> None:
    """Write pictures (N, H, W, C) to a file, as one sheet."""
    write(sheet(pictures, columns), path)


def sheet(pictures: np.ndarray, columns: int | None = None) -> np.ndarray:
    """Lay out uint8 pictures (N, H, W, C) row by row, enlarged if they are tiny."""
    zoom = math.ceil(_SMALLEST_SIDE / max(pictures.shape[1:3]))
    pictures = pictures.repeat(zoom, axis=1).repeat(zoom, axis=2)
    columns = columns or math.ceil(math.sqrt(2 * len(pictures)))
    gap = max(2, zoom // 3)
    margins = [(0, -len(pictures) % columns), (0, gap), (0, gap), (0, 0)]
    padded = np.pad(pictures, margins, constant_values=255)
    _, height, width, channels = padded.shape
    rows = padded.reshape(-1, columns, height, width, channels).swapaxes(1, 2)
    return rows.reshape(-1, columns * width, channels)[:-gap, :-gap]


def write(picture: np.ndarray, path: Path) -> None:
    """Write one picture (H, W, C), and record it as our own output."""
    with outputs.writing(path) as draft:
        image(picture).save(draft)


def image(picture: np.ndarray) -> Image.Image:
    return Image.fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture)
