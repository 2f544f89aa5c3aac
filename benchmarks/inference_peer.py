"""Plain Keras at inference, in a process of its own, since oneDNN is chosen as TensorFlow starts.

    python -m benchmarks.inference_peer FOLDER [BATCH ...] --pictures FOLDER --folder_batch N

FOLDER has `plain/`, a SavedModel, and `plain.keras`. It prints the pictures a second as JSON.
"""

import argparse
import json
import time
from pathlib import Path

import keras
import numpy as np

from benchmarks.common import pictures_a_second
from export.session import served
from zoo.layers import convolution


def on_folder(model: Path, pictures: Path, size: int) -> float:
    """It loads its model, as a command does."""
    started = time.perf_counter()
    plain = keras.saving.load_model(model)
    options = {"image_size": plain.input_shape[1:3], "shuffle": False, "crop_to_aspect_ratio": True}
    batches = keras.utils.image_dataset_from_directory(
        pictures, None, batch_size=size, verbose=False, **options
    )
    with convolution.plainly():
        features = plain.predict(batches, verbose=0)
    np.savez(model.with_suffix(".npz"), features=features, paths=batches.file_paths)
    return len(features) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("batches", type=int, nargs="*")
    parser.add_argument("--pictures", type=Path, required=True)
    parser.add_argument("--folder_batch", type=int, required=True)
    given, found = parser.parse_args(), {}
    images = np.load(given.folder / "images.npy").astype("float32")
    with served(given.folder / "plain") as call:
        for size in given.batches:
            rate = pictures_a_second(lambda batch: call("serving_default", batch), images[:size])
            found[f"batch {size}"] = rate
    found["folder"] = on_folder(given.folder / "plain.keras", given.pictures, given.folder_batch)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
