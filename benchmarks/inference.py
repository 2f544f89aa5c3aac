"""Every way to run a trained stack, beside Keras's own export and `predict` of the same blocks.

    python -m benchmarks.inference DATA [NETWORK ...] [--batches SIZE ...]

DATA holds cifar10.npz and imagenette/, whose photos are saved again as JPEGs of 500 x 375. Those
calibrate int8, except for the preset, which has its own pictures. It needs the `hub`, `litert` and
`onnx` extras. Keras gets the better of its rates with oneDNN and without, and on a folder
a batch that suits the network.
"""

import argparse
import contextlib
import io
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
from keras import layers
from PIL import Image

import export
import zoo
from benchmarks.common import pictures_a_second, processor_kind, record
from benchmarks.networks import settings_of, stacks
from export import publish
from export.cli import processor
from export.features import FeatureSettings, write_features
from export.portable import formats, samples
from export.session import served
from zoo import costs
from zoo.layers import convolution

POOLS = ("max", "max_after")
BATCHES = 1, 64
# Each network's source, and the number of pictures in its folder.
NETWORKS = {
    "cifar10_greedy": ("cifar10_greedy", 8000),
    "VGG-11": (None, 400),
    "ResNet-18": ("hf://timm/resnet18.a1_in1k", 1000),
    "DINOv2-small": ("hf://facebook/dinov2-small", 200),
}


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


def same_blocks(stack: zoo.Stack) -> keras.Model:
    """From pixels to features, for a pretrained stack, whose norms are folded on both sides."""
    scaling = stack.preprocessing
    moments = {"mean": 255 * np.array(scaling.mean), "variance": (255 * np.array(scaling.std)) ** 2}
    pooled = layers.GlobalAveragePooling2D()
    start = keras.Input(scaling.view.shape), layers.Normalization(**moments)
    return keras.Sequential([*start, *stack.blocks, pooled])


def stack_of(source: str | None) -> zoo.Stack:
    """Only the preset keeps its head. VGG-11 is its first four layers, untrained."""
    if source:
        stack = zoo.load(source)
    else:
        *_, (stack, _, _) = stacks(settings_of("vgg11", "--max_layers=4", "--batch_size=2"))
    return stack.up_to(stack.depth, heads=[stack.depth] * (source in zoo.presets()))


def peer(stack: zoo.Stack, scratch: Path, pictures: Path, sizes: list[int]) -> dict[str, float]:
    plain = same_blocks(stack) if stack.origin else plain_keras(stack)
    plain.save(scratch / "plain.keras")
    with convolution.plainly():
        whole = plain_keras(stack, stack.heads[-1]) if stack.headed_layers else plain
        whole.export(scratch / "plain", verbose=False)
    found = []
    for onednn in "01":
        # There, one picture would take oneDNN's reference kernel, which is 400 times slower.
        falls = onednn == "1" and "avx512f" not in processor_kind()
        batches = [size for size in sizes if size > 1 or not falls]
        command = [sys.executable, "-m", "benchmarks.inference_peer", scratch, *map(str, batches)]
        environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": onednn}
        command += f"--pictures={pictures}", f"--folder_batch={max(costs.batch_size_for(stack), 4)}"
        said = subprocess.check_output(command, env=environment)
        found.append(json.loads(said.splitlines()[-1]))
    return {task: max(each.get(task, 0) for each in found) for task in found[0]}


def on_folder(model: Path, pictures: Path, precision: str = "float32") -> float:
    """The command's work, with loading the model and any converting of it."""
    files = {"model": model, "images": pictures, "output": model.with_name("ours.npz")}
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        write_features(FeatureSettings(**files, precision=precision))
    return len(list(pictures.iterdir())) / (time.perf_counter() - started)


def write_jpegs(source: Path, folder: Path, count: int) -> Path:
    folder.mkdir()
    paths = sorted(source.glob("*/*"))
    for number, row in enumerate(np.random.default_rng(0).permutation(len(paths))[:count]):
        picture = Image.open(paths[row]).convert("RGB")
        picture.resize((500, 375)).save(folder / f"{number}.jpg", quality=90)
    for number in range(len(paths), count):
        (folder / f"{number % len(paths)}.jpg").copy(folder / f"{number}.jpg")
    return folder


def measure(network: str, data: Path, scratch: Path, batches: list[int]) -> None:
    source, count = NETWORKS[network]
    stack, pictures = (
        stack_of(source),
        write_jpegs(data / "imagenette/train", scratch / "pictures", count),
    )
    own = data / "cifar10.npz" if stack.headed_layers else pictures
    np.save(scratch / "images.npy", images := samples.given(own, stack))
    theirs = peer(stack, scratch, pictures, batches)

    def report(way: str, task: str, rate: float) -> None:
        row = {"network": network, "way": way, "task": task, "processor": processor_kind()}
        rates = {"ours": rate, "keras": theirs[task], "ratio": rate / theirs[task]}
        record("inference", row | rates, key=list(row))

    def by_batch(way: str, function) -> None:
        for size in batches:
            report(way, f"batch {size}", pictures_a_second(function, images[:size]))

    if batches:
        with served(publish.publish_layer(stack, stack.depth, scratch)) as call:
            by_batch("SavedModel", lambda batch: call("pixels", batch))
        for format, precision in itertools.product(formats.SUFFIXES, ("float32", "int8")):
            choices = {"format": format, "precision": precision, "layer": stack.depth}
            (file,) = export.save_layers(stack, scratch / precision, images=own, **choices)
            run = formats.named(format).runner(file.read_bytes())
            by_batch(f"{format} {precision}", lambda batch, run=run: run({"images": batch}))
    stack.save(model := scratch / "ours.keras")
    for precision in ("float32", "int8", *["bfloat16"] * processor.has_bfloat16()):
        report(precision, "folder", on_folder(model, pictures, precision))
    choices = {"format": "onnx" if processor.lacks_vnni() else "litert", "precision": "int8"}
    headless = stack.up_to(stack.depth, heads=())
    (file,) = export.save_layers(headless, scratch, images=pictures, layer=stack.depth, **choices)
    report("int8 file", "folder", on_folder(file, pictures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS))
    parser.add_argument("--batches", type=int, nargs="*", default=BATCHES)
    given = parser.parse_args()
    for network in given.networks:
        with tempfile.TemporaryDirectory() as scratch:
            measure(network, given.data, Path(scratch), given.batches)


if __name__ == "__main__":
    main()
