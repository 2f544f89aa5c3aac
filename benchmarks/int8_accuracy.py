"""What int8 costs in accuracy, on test pictures that did not calibrate it.

    python -m benchmarks.int8_accuracy MODEL DATA

DATA is an .npz, or a folder with a training and a test split. The last layer is exported in each
format, calibrated on the training split, and scored by `export.evaluate`.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import zoo
from benchmarks.common import record
from export.evaluate import EvaluateSettings, evaluate
from export.portable import files, formats, samples, stacks


def accuracy(model: object, data: Path) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        return evaluate(EvaluateSettings(model=model, dataset=data))["accuracy"]


def measure(model: str, data: Path) -> None:
    stack, exact = zoo.load(model), accuracy(model, data)
    views = samples.given(data / "train" if data.is_dir() else data, stack)
    for format in formats.SUFFIXES:
        with tempfile.TemporaryDirectory() as folder:
            job = stacks.layer_job(stack, stack.depth, views)
            (written,) = files.write_all([job], Path(folder), format, "int8")
            row = {"model": Path(model).name, "format": format, "float32": exact}
            row |= {"int8": accuracy(written.path, data), "megabytes": written.size / 1e6}
        row |= {"narrow": written.checked.narrow, "products": written.checked.products}
        record("int8_accuracy", row, key=["model", "format"])


if __name__ == "__main__":
    measure(sys.argv[1], Path(sys.argv[2])) if len(sys.argv) == 3 else sys.exit(__doc__)
