"""The belief paper's experiments.

    python -m benchmarks.belief DATA RUNS [PART ...]

DATA holds mnist.npz, fashion_mnist.npz, kyoto/ and caltech101/. The networks are trained in RUNS,
or found there. The parts: mnist, dbn, caltech, objects, completion.
"""

import itertools
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import average_precision_score, balanced_accuracy_score

import zoo
from benchmarks import common
from benchmarks.common import record
from export.data import decoding
from export.data.views import evaluation_batches
from export.session import served
from trainers.data import sources
from trainers.drawing import masks, tiles
from trainers.probing.classifiers import Examples, scaled
from trainers.probing.separability import features_by_layer, separability
from trainers.probing.svm import GaussianSVM
from trainers.settings import BeliefSettings, ProbeSettings
from zoo.belief.likelihood import log_likelihood

DOCS = Path(__file__).parents[1] / "docs"
GRIDS = (1, 2, 4, 6)
OBJECTS = ("Faces_easy", "car_side", "elephant", "chair")


def trained(name: str, config: str, dataset: str, *flags: str) -> zoo.Stack:
    common.train("cdbn", config, DATA / dataset, RUNS / name, *flags)
    return zoo.load(RUNS / name)


def splits(dataset: str, stack: zoo.Stack, **flags) -> tuple:
    """The training and test pictures in the stack's view, divided as the trainer divides them."""
    data = sources.open_data(BeliefSettings(dataset=DATA / dataset, **flags).data_spec())
    data = decoding.decoded(data, stack.preprocessing.view, False, 16, RUNS)
    return data.train, data.test


def pixels(split, stack: zoo.Stack) -> np.ndarray:
    return next(iter(evaluation_batches(split, stack.preprocessing.view, len(split))))[0].numpy()


def untrained(stack: zoo.Stack, images: np.ndarray) -> zoo.Stack:
    """The first layer with random filters, each as strong and as active as the one it replaces."""
    control = zoo.layers.clone(stack.up_to(1))
    (rbm,), inputs = control.blocks, stack.preprocessing(images)
    target = np.mean(rbm(inputs), (0, 1, 2))
    kernel = rbm.kernel.numpy().reshape(-1, rbm.kernel.shape[-1])
    rbm.kernel.assign(np.random.default_rng(0).permuted(kernel, axis=0).reshape(rbm.kernel.shape))
    for _ in range(30):
        shortfall = np.log(target / (np.mean(rbm(inputs), (0, 1, 2)) + 1e-12))
        rbm.hidden_bias.assign(rbm.hidden_bias + np.clip(shortfall, -3, 3) / rbm.gain)
    return control


def exported_features(name: str, layer: int, split) -> Examples:
    with served(RUNS / name / f"export/layer_{layer}/1") as call:
        batches = np.array_split(split.rows, len(split) // 250)
        features = [call("pixels", split.reader.fetch(rows))["features"] for rows in batches]
    return Examples(np.concatenate(features), split.labels)


def few_label_errors(name: str, stack: zoo.Stack, with_pixels: bool) -> None:
    both = splits("mnist.npz", stack)
    control = untrained(stack, both[0].reader.fetch(both[0].rows[:200]))
    flags = {"labels": (1000, 2000, 3000, 5000, 60_000), "draws": 3, "probes": "svm"}
    settings = ProbeSettings(model=name, concatenate=True, **flags)
    view, digits = stack.preprocessing.view, list("0123456789")
    about = {"distinct_pictures": len(both[1]), "uneven": False}
    (raw, random), (raw_test, random_test) = (
        features_by_layer(control, s, 250, view) for s in both
    )
    learned, learned_test = ([exported_features(name, n, s) for n in (1, 2)] for s in both)
    rows = separability(
        [[random, *learned], None, [random_test, *learned_test]], settings, digits, about
    )
    rows = [
        row | {"features": ("untrained", "layer 1", "layers 1-2")[row["layer"]]} for row in rows
    ]
    if with_pixels:
        found = separability([[raw], None, [raw_test]], settings, digits, about)
        rows += [row | {"features": "pixels"} for row in found]
    for row in rows:
        result = {"run": name, "features": row["features"], "labels": row["labels"]}
        record("belief_mnist", result | {"error": 1 - row["svm"]}, key=list(result))


def mnist() -> None:
    few_label_errors("mnist_cdbn", trained("mnist_cdbn", "cdbn_mnist", "mnist.npz"), True)


def dbn() -> None:
    stack = trained("mnist_dbn", "dbn_mnist", "mnist.npz")
    grey = np.load(DATA / "mnist.npz")["x_test"] / 255
    binary = (np.random.default_rng(0).random(grey.shape) < grey).astype("float32")
    nats, error = log_likelihood(stack.blocks[0], binary)
    record("belief_likelihood", {"run": "mnist_dbn", "nats": nats, "error": error}, key=["run"])
    tiles.save(zoo.sample(stack, 32, 1000), RUNS / "mnist_dbn/samples.png")
    few_label_errors("mnist_dbn", stack, False)


def pyramids(stack: zoo.Stack, images: np.ndarray) -> list[np.ndarray]:
    """Each layer's `features` on grids of 1, 2, 4 and 6, of pictures at their own size."""
    old = stack.preprocessing
    maps = zoo.layers.Preprocessing(images.shape[1:3], old.mean, old.std, whiten=True)(images)
    found = []
    for block in stack.blocks:
        maps = block(maps)
        found.append(np.hstack([block.features(maps, g) * (1 if g > 2 else 0.5) for g in GRIDS]))
    return found


def least_squares_svm(train: Examples, test: Examples) -> np.ndarray:
    targets = np.eye(train.labels.max() + 1, dtype="float32")[train.labels]
    machine = KernelRidge(0.02, kernel="rbf", gamma=0.25).fit(train.features, targets)
    return machine.predict(test.features).argmax(1)


def caltech() -> None:
    stack = trained("natural_cdbn", "cdbn_natural", "kyoto")
    for name in ("bases_1.png", "bases_2.png"):
        shutil.copyfile(RUNS / "natural_cdbn" / name, DOCS / f"natural_{name}")
    paths = sorted(DATA.glob("caltech101/*/*"))
    _, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    whole = [Image.open(path).convert("L") for path in paths]
    stretched, small = (np.stack([x.resize((n, n)) for x in whole])[..., None] for n in (192, 32))
    control = untrained(stack, stretched[::150])
    batches = np.array_split(stretched, len(paths) // 32)
    found = [pyramids(control, batch) + pyramids(stack, batch) for batch in batches]
    random, first, second = map(np.concatenate, zip(*found, strict=True))
    sets = {
        "pixels": small.reshape(len(paths), -1).astype("float32"),
        "untrained": random,
        "layer 1": first,
        "layers 1-2": np.hstack([first, second]),
    }
    classifiers = {
        "svm": lambda train, test: GaussianSVM(10).fit(*train).predict(test.features),
        "least squares": least_squares_svm,
    }
    for per_class, name, classifier in itertools.product((15, 30), sets, classifiers):
        scores = []
        for draw in range(5):
            rng = np.random.default_rng(draw)
            members = [rng.permutation(np.flatnonzero(labels == c)) for c in np.unique(labels)]
            parts = ([m[:per_class] for m in members], [m[per_class:] for m in members])
            rows = list(map(np.hstack, parts))
            features = sets[name] / np.sqrt(sets[name][rows[0]].std(0))
            train, test = scaled(*(Examples(features[i], labels[i]) for i in rows))
            scores.append(
                balanced_accuracy_score(test.labels, classifiers[classifier](train, test))
            )
        row = {"features": name, "per_class": per_class, "classifier": classifier}
        scored = {"accuracy": float(np.mean(scores)), "deviation": float(np.std(scores))}
        record("belief_caltech", row | scored, key=list(row))


def unseen_pictures(name: str, stack: zoo.Stack) -> tuple[np.ndarray, np.ndarray]:
    """Of a Caltech class: the pictures that the stack has trained on, and the others."""
    whole, _ = splits("caltech101", stack, classes=name)
    seen = np.isin(whole.contents, stack.trained_on)
    return pixels(whole.take(seen), stack), pixels(whole.take(~seen), stack)


def objects() -> None:
    """Each feature's largest value on a picture, as a detector of the class it was learned on."""
    for name in OBJECTS:
        flags = f"--classes={name}", f"--base={RUNS}/natural_cdbn", "--max_examples=40"
        stack = trained(name, "cdbn_objects", "caltech101", *flags)
        if name == "Faces_easy":
            shutil.copyfile(RUNS / name / "bases_3.png", DOCS / "face_bases_3.png")
        _, positives = unseen_pictures(name, stack)
        data = sources.open_data(BeliefSettings(dataset=DATA / "caltech101").data_spec())
        others = data.test.take(np.flatnonzero(data.test.labels != data.class_names.index(name)))
        images = np.concatenate([positives, pixels(others.divide(2 * len(positives), 0)[0], stack)])
        truth = np.arange(len(images)) < len(positives)
        for layer in (1, 2, 3):
            peaks = stack.feature_map(images, layer).max((1, 2))
            areas = [average_precision_score(truth, peak) for peak in peaks.T]
            row = {"class": name, "layer": layer}
            record(
                "belief_objects",
                row | {"mean": float(np.mean(areas)), "best": max(areas)},
                list(row),
            )


def completion() -> None:
    """The root mean square error in the hidden left half, on a scale of 0 to 1."""
    fashion = trained("fashion_completion", "cdbn_completion", "fashion_mnist.npz")
    flags = "--classes=Faces_easy --max_examples=75 --epochs=300 --batch_size=15 --flip"
    faces = trained("faces_completion", "cdbn_completion", "caltech101", *flags.split())
    arrays = np.load(DATA / "fashion_mnist.npz")
    cases = {
        "fashion": (fashion, arrays["x_train"], arrays["x_test"][:500]),
        "faces": (faces, *unseen_pictures("Faces_easy", faces)),
    }
    for name, (stack, seen, images) in cases.items():
        hidden = masks.hidden_part("left", stack.preprocessing.view)
        results = {
            "mean picture": np.broadcast_to(seen.mean(0), images.shape),
            "bottom-up": zoo.complete(stack, images, hidden, sweeps=0),
            "mean field": zoo.complete(stack, images, hidden),
            "Gibbs": zoo.complete(stack, images, hidden, seed=0),
        }
        for method, result in results.items():
            error = float(np.sqrt(np.mean((result - images.astype(float))[:, hidden] ** 2)) / 255)
            record(
                "belief_completion",
                {"data": name, "method": method, "error": error},
                ["data", "method"],
            )
        sheet = masks.sheet(images, hidden, results["bottom-up"], results["mean field"])
        tiles.save(sheet, (DOCS if name == "fashion" else RUNS) / f"completion_{name}.png", 12)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    DATA, RUNS = map(Path, sys.argv[1:3])
    PARTS = {part.__name__: part for part in (mnist, dbn, caltech, objects, completion)}
    for part in sys.argv[3:] or PARTS:
        PARTS[part]()
