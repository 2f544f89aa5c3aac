"""Each pretrained architecture beside `transformers`, on the same pictures.

    python -m benchmarks.references PHOTOS [MODEL ...]
    python -m benchmarks.references --tiny

It needs the `benchmark` and `hub` extras, and a network. A difference is the largest among all the
numbers of a layer's maps, as a share of the largest of them. `timm`'s weights are loaded into the
ResNet of `transformers`, which is the same network. `--tiny` writes what the tests expect of
their own checkpoints.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

import zoo
from benchmarks.common import record
from benchmarks.photos_peer import model_of, pixels_of
from tests import checkpoints
from zoo.pictures.listing import listed

MODELS = (
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
)


@torch.no_grad()
def outputs_of(model: transformers.PreTrainedModel, pixels: np.ndarray):
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    return model(torch.tensor(pixels).permute(0, 3, 1, 2), output_hidden_states=True, **options)


def their_maps(model: transformers.PreTrainedModel, pixels: np.ndarray) -> list[np.ndarray]:
    """The output of each of a model's default parts, laid out as our maps are."""
    found, step = (
        outputs_of(model, pixels),
        max(getattr(model.config, "num_hidden_layers", 0) // 4, 1),
    )
    if model.config.model_type == "resnet":
        return [each.permute(0, 2, 3, 1).numpy() for each in found.hidden_states[1:]]
    tokens = [
        each.numpy() for each in (*found.hidden_states[step:-1:step], found.last_hidden_state)
    ]
    grid = [side // model.config.patch_size for side in pixels.shape[1:3]]
    joined = (np.concatenate(np.broadcast_arrays(each[:, :1], each[:, 1:]), -1) for each in tokens)
    return [each.reshape(len(pixels), *grid, -1) for each in joined]


def difference(stack: zoo.Stack, model: transformers.PreTrainedModel, pixels: np.ndarray) -> float:
    ours = [stack.propagate(pixels, layer)[0].numpy() for layer in range(1, stack.depth + 1)]
    pairs = zip(ours, their_maps(model, pixels), strict=True)
    return max(float(np.abs(a - b).max() / np.abs(b).max()) for a, b in pairs)


def write_tiny() -> None:
    found = {}
    for kind in checkpoints.CONFIGS:
        with tempfile.TemporaryDirectory() as folder:
            checkpoints.write(Path(folder), kind)
            model = transformers.AutoModelForImageClassification.from_pretrained(folder).eval()
        logits = outputs_of(model, checkpoints.PIXELS).logits
        found[f"{kind}_probabilities"] = logits.softmax(-1).numpy()
        maps = their_maps(model.base_model, checkpoints.PIXELS)
        found |= {f"{kind}_{layer}": each for layer, each in enumerate(maps, 1)}
    np.savez_compressed(Path(checkpoints.__file__).parent / "fixtures/transformers.npz", **found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?")
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("models", nargs="*", default=MODELS)
    given = parser.parse_args()
    if given.tiny:
        write_tiny()
        return
    paths = listed([given.photos], print)
    pictures = [Image.open(path).convert("RGB") for path in paths[:: len(paths) // 4]]
    for name in given.models:
        stack, model = zoo.load(f"hf://{name}"), model_of(name)
        pixels = pixels_of(name)(pictures).permute(0, 2, 3, 1).numpy()
        ours = stack.features([np.asarray(each) for each in pictures])
        theirs = their_maps(model, pixels)[-1].mean((1, 2))
        lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        row = {
            "model": name,
            "difference": difference(stack, model, pixels),
            "difference_at_112_by_176": difference(stack, model, pixels[:, :112, :176].copy()),
            "least_cosine_from_files": float(np.min(np.sum(ours * theirs, 1) / lengths)),
        }
        record("references", row, key=["model"])


if __name__ == "__main__":
    main()
