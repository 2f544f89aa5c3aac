"""Pictures a second with ImageNet's augmentation, beside `image_dataset_from_directory`.

    python -m benchmarks.loading FOLDER [--latency]

FOLDER has a folder of pictures per class. They are saved again at ImageNet's usual 500 x 375, once
and then four times over. Each loader runs in its own process, and all its set-up is timed.
`--latency` compares our streamed loader with itself when 10 ms are added to every read of a file.
"""

import functools
import json
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from benchmarks.common import processor_kind, record, run

BATCH, SIDE = 64, 224
# Copies of each picture, and epochs. The paper trains each layer for 45.
CASES = [(1, 45), (4, 10)]


def keras_epochs(folder: Path, epochs: int):
    import keras
    import tensorflow as tf

    def augment(images, labels):
        count = tf.shape(images)[0]
        area = tf.random.uniform((count, 1), 0.08, 1)
        ratio = (4 / 3) ** tf.random.uniform((count, 1), -1, 1)
        extent = tf.minimum(tf.sqrt(tf.concat([area / ratio, area * ratio], 1)), 1)
        corner = tf.random.uniform((count, 2)) * (1 - extent)
        boxes = tf.concat([corner, corner + extent], 1)
        crops = tf.image.crop_and_resize(images, boxes, tf.range(count), (SIDE, SIDE))
        return tf.image.random_flip_left_right(crops), labels

    dataset = keras.utils.image_dataset_from_directory(folder / "train", batch_size=BATCH)
    return dataset.map(augment, tf.data.AUTOTUNE).repeat(epochs).prefetch(tf.data.AUTOTUNE)


def our_epochs(folder: Path, epochs: int, cache_gb: float):
    from export.data import decoding
    from trainers.data import holdout, sources
    from trainers.data.batches import TrainingBatches
    from trainers.data.options import Augmentation, DataSpec
    from zoo.pictures.view import View

    spec = DataSpec(str(folder), validation_fraction=0)
    view = View(SIDE, SIDE, 3, 0.875)
    data = decoding.decoded(sources.open_source(spec), view, True, cache_gb, folder)
    data = decoding.decoded(holdout.divided(data, spec), view, True, cache_gb, folder)
    batches = TrainingBatches(
        data.train, view, Augmentation(flip=True, random_crop=True), BATCH, seed=0
    )
    return batches.dataset(range(epochs * batches.per_epoch))


def distant_epochs(folder: Path, epochs: int):
    from zoo.pictures import files

    read = files.read
    files.read = lambda path: time.sleep(0.01) or read(path)
    return our_epochs(folder, epochs, cache_gb=0)


LOADERS = {
    "keras": keras_epochs,
    "cached": functools.partial(our_epochs, cache_gb=16),
    "streamed": functools.partial(our_epochs, cache_gb=0),
}


DISKS = {"streamed": LOADERS["streamed"], "distant": distant_epochs}


def time_loader(name: str, folder: Path, epochs: int) -> None:
    import tensorflow  # noqa: F401

    started = time.perf_counter()
    times = [time.perf_counter() - started for _ in (LOADERS | DISKS)[name](folder, epochs)]
    (folder / "seconds.json").write_text(json.dumps([times[-1], times[-1] - times[0]]))


def write_copies(source: Path, folder: Path, copies: int) -> int:
    paths = sorted(source.glob("*/*"))
    for number, path in enumerate(paths):
        picture = Image.open(path).convert("RGB").resize((500, 375))
        files = {f"train/{path.parent.name}/{number}_{copy}.jpg": picture for copy in range(copies)}
        if number % 100 == 0:  # Upside down, so that it is no copy of a training picture.
            files[f"val/{path.parent.name}/{number}.jpg"] = picture.rotate(180)
        for name, saved in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            saved.save(folder / name, quality=95)
    return len(paths) * copies


def measure(source: Path) -> None:
    _, idle = run("-c", "import tensorflow, keras")
    for copies, epochs in CASES:
        with tempfile.TemporaryDirectory() as folder:
            count = write_copies(source, Path(folder), copies)
            for name in LOADERS:
                _, peak = run("-m", __spec__.name, name, folder, epochs)
                seconds, steady = json.loads(Path(folder, "seconds.json").read_text())
                row = {
                    "loader": name,
                    "pictures": count,
                    "epochs": epochs,
                    "per_second": epochs * count / seconds,
                    "per_second_after_set_up": epochs * count / steady,
                    "megabytes": round(peak - idle),
                }
                record("loading", row, key=["loader", "pictures"])


def measure_latency(source: Path, epochs: int = 12) -> None:
    with tempfile.TemporaryDirectory() as folder:
        count = write_copies(source, Path(folder), 1)
        for name in DISKS:
            run("-m", __spec__.name, name, folder, epochs)
            _, steady = json.loads(Path(folder, "seconds.json").read_text())
            row = {"loader": name, "processor": processor_kind()}
            record("loading_latency", row | {"per_second": epochs * count / steady}, key=list(row))


if __name__ == "__main__":
    match sys.argv[1:]:
        case [source]:
            measure(Path(source))
        case [source, "--latency"]:
            measure_latency(Path(source))
        case [name, folder, epochs]:
            time_loader(name, Path(folder), int(epochs))
        case _:
            sys.exit(__doc__)
