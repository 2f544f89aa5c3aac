"""Many small pictures as one sheet."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from zoo import storage

_SMALLEST_SIDE, _GAP = 56, 2


def signed(pictures: np.ndarray) -> np.ndarray:
    """Weights (N, H, W, C) as uint8, with 0 as mid-grey and each picture at full contrast."""
    largest = np.abs(pictures).max(axis=(1, 2, 3), keepdims=True)
    return np.rint(127.5 + 127.5 * pictures / np.maximum(largest, 1e-12)).astype(np.uint8)


def save(pictures: np.ndarray, path: Path, columns: int | None = None) -> None:
    """Write uint8 pictures (N, H, W, C) row by row, enlarged if they are tiny."""
    zoom = math.ceil(_SMALLEST_SIDE / max(pictures.shape[1:3]))
    pictures = pictures.repeat(zoom, axis=1).repeat(zoom, axis=2)
    columns = columns or math.ceil(math.sqrt(2 * len(pictures)))
    margins = [(0, -len(pictures) % columns), (0, _GAP), (0, _GAP), (0, 0)]
    padded = np.pad(pictures, margins, constant_values=255)
    _, height, width, channels = padded.shape
    rows = padded.reshape(-1, columns, height, width, channels).swapaxes(1, 2)
    write(rows.reshape(-1, columns * width, channels)[:-_GAP, :-_GAP], path)


def write(picture: np.ndarray, path: Path) -> None:
    with storage.replacing(path) as draft:
        Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture).save(draft)
