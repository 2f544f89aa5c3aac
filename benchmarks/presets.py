"""Ship a run as a preset, or write the presets' cards.

    python -m benchmarks.presets DATA [NAME RUN_DIR]

DATA is as for the other benchmarks. A card's accuracies are measured on the shipped file.
Changing a released preset's weights strands the runs that have it as their base, so give new
weights a new name.
"""

import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

import zoo
from export.cli import flagfile
from trainers.probing.classifiers import Examples, scaled, svm
from zoo.costs import by_layer

ROOT = Path(__file__).parents[1]
TRAINED = ROOT / "zoo/trained"
SAMPLE = ROOT / "export/data/sample/fashion_mnist.npz"
SPLITS = ("train", "test")


class Card(NamedTuple):
    config: str
    dataset: str
    credit: str
    results: str


CARDS = {
    "cifar10_greedy": Card(
        "cifar10_best", "cifar10.npz", "CIFAR-10 (Krizhevsky, 2009)", "results.md#accuracy"
    ),
    "fashion_mnist_greedy": Card(
        "fashion_mnist",
        "fashion_mnist.npz",
        "Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017; Zalando SE, MIT licence)",
        "results.md#accuracy",
    ),
    "mnist_cdbn": Card(
        "cdbn_mnist", "mnist.npz", "MNIST (LeCun, Cortes and Burges)", "belief-networks.md#mnist"
    ),
    "natural_cdbn": Card(
        "cdbn_natural",
        "",
        "the 62 Kyoto natural scenes (Doi, Inui, Lee, Wachtler and Sejnowski, 2003), as thumbnails",
        "belief-networks.md#caltech-101",
    ),
}
# The .npz files only number their classes.
CLASSES = {
    "cifar10_greedy": "airplane automobile bird cat deer dog frog horse ship truck".split(),  # noqa: SIM905
    "fashion_mnist_greedy": np.load(SAMPLE)["class_names"].tolist(),
}


def ship(name: str, run: Path) -> None:
    """Kernels keep bfloat16's 8 bits, in which they trained, and so deflate to under half."""
    stack = zoo.load(run)
    stack.class_names = CLASSES.get(name, stack.class_names)
    for weight in stack.weights:
        if weight.name == "kernel":
            weight.assign(keras.ops.cast(keras.ops.cast(weight, "bfloat16"), "float32"))
    with tempfile.TemporaryDirectory() as scratch:
        stack.save(stored := Path(scratch, "stack.keras"))
        deflated = zipfile.ZipFile(TRAINED / f"{name}.keras", "w", zipfile.ZIP_DEFLATED)
        with zipfile.ZipFile(stored) as source, deflated:
            for member in source.namelist():
                deflated.writestr(member, source.read(member))


def accuracy(stack: zoo.Stack, layer: int, dataset: Path) -> float:
    """Of its head or, without one, of an SVM on the features of 1,000 training pictures."""
    arrays = np.load(dataset)
    images = {n: arrays[f"x_{n}"].reshape(-1, *stack.preprocessing.view.shape) for n in SPLITS}
    labels = {n: arrays[f"y_{n}"].ravel() for n in SPLITS}
    if layer in stack.headed_layers:
        return np.mean(stack.predict(images["test"], layer=layer).argmax(1) == labels["test"])
    train, test = (
        Examples(stack.features(images[n][:count], layer), labels[n][:count])
        for n, count in zip(SPLITS, (1000, None), strict=True)
    )
    return np.mean(svm(*scaled(train, None, test)) == test.labels)


def write_card(name: str, data: Path) -> None:
    card, stack = CARDS[name], zoo.load(name)
    measure = "Test accuracy" if stack.headed_layers else "Test accuracy of an SVM, 1,000 labels"
    rows = [["Layer", "Map", "Features", "Parameters", "MFLOP", measure], ["---"] * 6]
    for layer in range(1, stack.depth + 1):
        part, blank = stack.up_to(layer, [layer]), np.zeros((1, 8, 8, 1), np.uint8)
        sizes = [f"{n:,}" for n in (part.features(blank).size, part.count_params())]
        score = f"{accuracy(stack, layer, data / card.dataset):.2%}" if card.dataset else ""
        shape = " x ".join(map(str, stack.map_shape(layer)[1:]))
        rows.append([str(layer), shape, *sizes, f"{np.sum(by_layer(part)) / 5e5:,.0f}", score])
    given = flagfile.read(ROOT / f"configs/{card.config}.cfg")
    flags = {each.partition("=")[0]: each for each in given}.values()
    rounded = ", and its kernels were then rounded to bfloat16" * (name in CLASSES)
    facts = {
        "Data": card.credit,
        "Input": "pictures of any size, seen as " + " x ".join(map(str, stack.map_shape(0)[1:])),
        "Classes": ", ".join(stack.class_names) if stack.headed_layers else "none",
        "File": f"{(TRAINED / f'{name}.keras').stat().st_size / 1e6:.1f} MB",
    }
    paragraphs = [
        f"# `{name}`",
        "\n".join(f"- {title}: {fact}" for title, fact in facts.items()),
        "\n".join(f"| {' | '.join(row if card.dataset else row[:-1])} |" for row in rows),
        "A layer's parameters and FLOPs, for one picture, include the blocks beneath it and its "
        f"own head.\nThe manual has [more results](../../docs/{card.results}).",
        f"It was trained with seed 0 by `configs/{card.config}.cfg`{rounded}:",
        "\n".join(["```", *flags, "```"]),
    ]
    (TRAINED / f"{name}.md").write_text("\n\n".join(paragraphs) + "\n")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [data]:
            for each in zoo.presets():
                write_card(each, Path(data))
        case [data, name, run]:
            ship(name, Path(run))
            write_card(name, Path(data))
        case _:
            sys.exit(__doc__)
