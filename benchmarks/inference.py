"""Using a trained stack, beside the same weights in plain Keras layers.

    python -m benchmarks.inference FOLDER

FOLDER has a folder of pictures per class. They are saved again as JPEGs of two sizes. The small
network is the cifar10_greedy preset, and the large one VGG-11's first four layers, untrained.
"""

import contextlib
import functools
import io
import math
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
from keras import layers
from PIL import Image

import zoo
from benchmarks.common import best_in_turn, record
from benchmarks.networks import settings_of, stacks
from benchmarks.trainer import noise
from export import publish
from export.features import FeatureSettings, write_features
from export.session import served

POOLS = ("max", "max_after")


def plain_keras(stack: zoo.Stack, head=None) -> keras.Model:
    """From pixels to the last layer's features, or to the probabilities of a `next` head."""
    scaling = stack.preprocessing
    moments = {"mean": 255 * np.array(scaling.mean), "variance": (255 * np.array(scaling.std)) ** 2}
    model = keras.Sequential([keras.Input(scaling.view.shape), layers.Normalization(**moments)])
    for block in [*stack.blocks, *(head.blocks if head else ())]:
        conv, norm = layers.Conv2D(block.filters, 3, padding="same", use_bias=False), block.norm
        copy = layers.BatchNormalization(epsilon=norm.epsilon, scale=norm.scale)
        pools = {kind: [layers.MaxPooling2D()] * (block.downsample == kind) for kind in POOLS}
        for layer in (*pools["max"], conv, *pools["max_after"], copy, layers.ReLU()):
            model.add(layer)
        conv.set_weights([block.kernel])
        copy.set_weights(norm.get_weights()[:-1])
    model.add(layers.AveragePooling2D(model.output_shape[1] // stack.feature_grid))
    model.add(layers.Flatten())
    if head:
        model.add(norm := layers.BatchNormalization(epsilon=head.norm.epsilon, scale=False))
        model.add(dense := layers.Dense(head.classes, "softmax"))
        norm.set_weights(head.norm.get_weights()[:-1])
        dense.set_weights(head.dense[0].get_weights())
    return model


def report(network: str, task: str, count: int, ours: float, theirs: float) -> None:
    rates = {"ours": count / ours, "keras": count / theirs, "ratio": theirs / ours}
    record("inference", {"network": network, "task": task} | rates, key=["network", "task"])


def on_folder(network: str, stack: zoo.Stack, scratch: Path, folder: Path, task: str) -> None:
    """Both load their model from its file, as a command does."""
    size = stack.preprocessing.view.shape[:2]

    def ours(**flags) -> None:
        files = {"model": scratch / "ours.keras", "output": scratch / "ours.npz"}
        with contextlib.redirect_stdout(io.StringIO()):
            write_features(FeatureSettings(images=folder, **files, **flags))

    def theirs() -> None:
        options = {"image_size": size, "shuffle": False, "crop_to_aspect_ratio": True}
        pictures = keras.utils.image_dataset_from_directory(folder, None, verbose=False, **options)
        features = keras.saving.load_model(scratch / "plain.keras").predict(pictures, verbose=0)
        np.savez(scratch / "plain.npz", features=features, paths=pictures.file_paths)

    works = [ours, functools.partial(ours, precision="bfloat16"), theirs]
    exact, rounded, plain = best_in_turn(works, repeats=1)
    count = len(list(folder.iterdir()))
    report(network, task, count, exact, plain)
    report(network, f"{task}, bfloat16", count, rounded, plain)


def exported(network: str, stack: zoo.Stack, scratch: Path, head=None) -> None:
    signature, output = ("pixels", "probabilities") if head else ("features", "features")
    plain_keras(stack, head).export(scratch / output, verbose=False)
    ours = publish.publish_layer(stack, stack.depth, scratch)
    with served(ours) as our_call, served(scratch / output) as their_call:
        for batch in (1, 64):
            images = noise(batch, *stack.preprocessing.view.shape)
            calls = [
                functools.partial(our_call, signature, images),
                functools.partial(their_call, "serving_default", images.astype("float32")),
            ]
            np.testing.assert_allclose(calls[0]()[output], calls[1]().popitem()[1], 1e-3, 1e-3)
            times = best_in_turn(calls, 128 if batch == 1 else 3)
            report(network, f"SavedModel's {output}, batch {batch}", batch, *times)


def in_python(network: str, stack: zoo.Stack, plain: keras.Model) -> None:
    shape = stack.preprocessing.view.shape
    images = noise(2**22 // math.prod(shape) + 64, *shape)
    calls = [lambda: stack.features(images), lambda: plain.predict(images, verbose=0)]
    report(network, "Python", len(images), *best_in_turn(calls, 2))


def write_jpegs(source: Path, folder: Path, size: tuple[int, int], count: int) -> Path:
    paths = sorted(source.glob("*/*"))
    folder.mkdir()
    for number in range(count):
        picture = Image.open(paths[number % len(paths)]).convert("RGB")
        picture.resize(size).save(folder / f"{number}.jpg", quality=90)
    return folder


def measure(source: Path) -> None:
    *_, (vgg, _, _) = stacks(settings_of("vgg11", "--max_layers=4", "--batch_size=2"))
    cases = {
        "cifar10_greedy": (zoo.load("cifar10_greedy"), {(32, 32): 5000, (500, 375): 2000}),
        "VGG-11, 4 layers": (vgg, {(500, 375): 200}),
    }
    for network, (stack, folders) in cases.items():
        with tempfile.TemporaryDirectory() as name:
            scratch, plain = Path(name), plain_keras(stack)
            stack.save(scratch / "ours.keras")
            plain.save(scratch / "plain.keras")
            exported(network, stack, scratch)
            if stack.heads[-1].pooled_norm == "features":
                exported(network, stack, scratch, stack.heads[-1])
            in_python(network, stack, plain)
            for size, count in folders.items():
                folder = write_jpegs(source, scratch / str(size[0]), size, count)
                on_folder(network, stack, scratch, folder, "JPEGs of {} x {}".format(*size))


if __name__ == "__main__":
    measure(Path(sys.argv[1])) if sys.argv[1:] else sys.exit(__doc__)
