"""The part of a picture that is hidden for completion, and sheets that show it."""

import numpy as np

from zoo.pictures.view import View

ON_SHEET = 12


def hidden_part(name: str, view: View) -> np.ndarray:
    """Return a mask (H, W) of the `left`, `right`, `top` or `bottom` half, or of the `centre`."""
    down, across = np.meshgrid(*((np.arange(n) + 0.5) / n for n in view.shape[:2]), indexing="ij")
    centre = (abs(down - 0.5) < 0.25) & (abs(across - 0.5) < 0.25)
    halves = {"left": across < 0.5, "right": across > 0.5, "top": down < 0.5, "bottom": down > 0.5}
    return halves.get(name, centre)


def sheet(originals: np.ndarray, hidden: np.ndarray, *results: np.ndarray) -> np.ndarray:
    """Return rows of the first few pictures: whole, with the hidden part grey, and each result."""
    masked = np.where(hidden[..., None], np.uint8(128), originals)
    return np.concatenate([row[:ON_SHEET] for row in (originals, masked, *results)])
