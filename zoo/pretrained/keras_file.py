"""Reading a user's `.keras` file without running any code from it."""

import dataclasses
import json
import re
import warnings
import zipfile
import zlib
from pathlib import Path

import keras
import numpy as np

from zoo.digests import digest
from zoo.errors import InputError
from zoo.graphs.flat import FlatGraph
from zoo.stack import Stack

# Keras writes the addresses of shared objects, which differ from one saving to the next.
_ADDRESSES = re.compile(r', "shared_object_id": \d+')
_LAMBDA = re.compile(r'"class_name": "Lambda", "config": \{"name": "([^"]*)"')
_UNKNOWN = re.compile(r"Could not locate (class|function) '([^']+)'")
_ELSEWHERE = "Train other models with zoo.Layerwise."
_SUBCLASSED = (
    "is a subclassed model, whose graph cannot be read. Save `keras.Model(inputs, "
    "model.call(inputs))` instead, with `inputs = keras.Input(shape)`."
)


@dataclasses.dataclass(frozen=True)
class Network:
    """A functional or sequential model that takes pictures.

    Attributes:
        model: The model as it was saved.
        title: What messages call it.
        digest: Of its configuration and its weights.
    """

    model: keras.Model
    title: str
    digest: str

    @property
    def size(self) -> tuple[int | None, int | None]:
        """The height and width of its pictures. A side that it leaves open is None."""
        return tuple(self.model.inputs[0].shape[1:3])

    @property
    def channels(self) -> int:
        """The channels of its pictures, which are 1 or 3."""
        return self.model.inputs[0].shape[3]


def load_network(path: Path, title: str) -> Network:
    """Load a picture model in Keras's safe mode, leaving out its optimizer and loss.

    Raises:
        InputError: If the file or its model cannot be used. The message starts with `title`.
    """
    config = _config(path, title)
    if found := _LAMBDA.search(config):
        raise InputError(
            f"{title} has the Lambda layer {found[1]}, whose code is not safe to load. Write it "
            "with keras.ops or with Keras's layers, such as Rescaling, and save the model again."
        )
    model = _model(path, title, config)
    _check(model, title)
    structure = np.frombuffer(_ADDRESSES.sub("", config).encode(), np.uint8)
    return Network(model, title, digest(structure, *model.get_weights()))


def _config(path: Path, title: str) -> str:
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{title} {cause}. Name a file that `model.save('NAME.keras')` wrote.")
    try:
        with zipfile.ZipFile(path) as archive:
            config = json.dumps(dict(json.loads(archive.read("config.json"))))
    except zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError:
        raise InputError(
            f"{title} is damaged or is no Keras 3 model. Write it with `model.save('NAME.keras')`."
        ) from None
    if path.suffix != ".keras":
        raise InputError(f"{title} does not end in .keras, which Keras needs. Rename it.")
    return config


def _model(path: Path, title: str, config: str) -> keras.Model:
    try:
        with warnings.catch_warnings(action="ignore"):
            return keras.saving.load_model(path, compile=False, safe_mode=True)
    except MemoryError:
        raise
    except Exception as error:  # Each layer, and the reader of the weights, fails in its own way.
        unknown = _UNKNOWN.search(str(error))
        if unknown and unknown[2] == json.loads(config).get("class_name"):
            raise InputError(f"{title} {_SUBCLASSED}") from error
        if unknown:
            raise InputError(
                f"{title} needs the {unknown[1]} {unknown[2]}, which is not known here. Use "
                "Keras's own layers; or mark it with keras.saving.register_keras_serializable, "
                "import it, and call trainers.greedy.train from Python."
            ) from error
        raise InputError(
            f"{title} is damaged, or Keras {keras.__version__} cannot load it in safe mode. "
            "Save it again with that version."
        ) from error


def _check(model: keras.Model, title: str) -> None:
    if isinstance(model, Stack):
        raise InputError(f"{title} is a Layerwise stack. To build on it, give it as --base.")
    try:
        FlatGraph(model)
    except InputError:
        unbuilt = "has no input shape. Start it with a `keras.Input`, and save it again."
        cause = unbuilt if type(model) is keras.Sequential else _SUBCLASSED
        raise InputError(f"{title} {cause}") from None
    for tensors, kind in ((model.inputs, "inputs"), (model.outputs, "outputs")):
        if len(tensors) != 1:
            raise InputError(
                f"{title} has {len(tensors)} {kind}, and a picture classifier has one. {_ELSEWHERE}"
            )
    taken = model.inputs[0].shape[1:]
    if len(taken) != 3 or taken[2] not in (1, 3):
        raise InputError(
            f"{title} takes the shape {taken}, and pictures are (height, width, 1 or 3). "
            f"{_ELSEWHERE}"
        )


def check_classifier(network: Network) -> None:
    """Raise an `InputError` unless a network gives scores for classes, and can be trained."""
    model, title = network.model, network.title
    if len(given := model.outputs[0].shape[1:]) != 1:
        raise InputError(
            f"{title} gives the shape {given}, and a classifier gives one score for each class. "
            f"End it with pooling and a Dense layer. {_ELSEWHERE}"
        )
    if not model.trainable_weights:
        raise InputError(f"{title} has no trainable weights. Unfreeze a layer, and save it again.")
