"""From `--network` and `--parts` to a run of the user's own model."""

import dataclasses
from pathlib import Path
from typing import Any

from export.cli.settings import spell
from trainers.data.options import Framing
from trainers.data.preparing import Prepared
from trainers.listeners.trained_model import TRAINED_FILE, TrainedModel
from trainers.loop.listener import Listener
from trainers.loop.run_directory import Choice, RunDirectory
from trainers.methods.own_network import OwnNetwork
from trainers.settings import GreedySettings
from trainers.wiring import stored
from trainers.wiring.extension import Extension
from trainers.wiring.optimizers import optimization_of
from zoo import InputError
from zoo.graphs.cutting import Cutting
from zoo.pretrained.keras_file import Network, check_classifier, load_network

_ACTIVATIONS = {"classes": "softmax", "labels": "sigmoid"}
_ENDINGS = {
    "classes": "a softmax or in logits, with one output for each class",
    "labels": "a sigmoid or in logits, with one output for each label",
    "numbers": "a linear layer",
}


class NetworkRun(Extension[GreedySettings]):
    """Lets the model decide the pictures' shape, and keeps it and its cuts the same in a run."""

    _network: Network
    _method: OwnNetwork
    _places: list[int] | None

    def settled(self, settings: GreedySettings, run: RunDirectory) -> GreedySettings:
        """Load the model, and fill in the picture size and the number of parts."""
        assert settings.network
        path = Path(settings.network).absolute()
        self._network = network = load_network(path, f"--network={settings.network}")
        check_classifier(network)
        _check_destination(path, run, settings.overwrite)
        self._places = run.origin.get("places") if run.begun else None
        if self._places is not None:
            paths = stored.settings_of(run, GreedySettings).network, path
            was, now = ({"network": Choice(str(each), None)} for each in paths)
            run.check_unchanged(was, now, {"network": network.digest}, prefix="--")
        parts = settings.parts or (self._places is not None and len(self._places) + 1)
        return dataclasses.replace(
            settings,
            network=str(path),
            parts=parts or _most_parts(network, settings.depth),
            image_size=_size(network, settings.image_size),
        )

    def method(self, settings: GreedySettings) -> OwnNetwork:
        """Return the method that the settled flags describe."""
        assert settings.schedule and settings.schedule != "progressive"
        self._method = OwnNetwork(
            self._network,
            settings.depth,
            settings.label_smoothing,
            optimization_of(settings),
            optimization_of(settings.on_schedule(settings.head_optimizer or "adam")),
            settings.schedule,
            settings.seed,
            settings.pixel_range,
            self._places,
        )
        return self._method

    def framing(self, settings: GreedySettings) -> Framing:
        """Give the pictures the model's channels."""
        return dataclasses.replace(settings.framing(), channels=self._network.channels)

    def record(self, prepared: Prepared) -> dict[str, Any]:
        """Return the model's digest and its cuts, if it has an output for each class."""
        division, classes = self._method.division(prepared.view), len(prepared.data.class_names)
        task = prepared.data.task
        if division.task and division.task != task:
            raise InputError(
                f"{self._network.title} ends in a {_ACTIVATIONS[division.task.kind]}, and the data "
                f"has {task.noun}. End it in {_ENDINGS[task.kind]}."
            )
        if division.classes != classes:
            raise InputError(
                f"{self._network.title} has {division.classes} output"
                f"{'s' * (division.classes != 1)}, and the data has {classes} {task.kind}. Give "
                f"its last layer {classes} units."
            )
        return {"network": self._network.digest, "places": division.places}

    def listeners(self) -> list[Listener]:
        """Return the listener that writes the trained model."""
        return [TrainedModel(self._method)]


def _check_destination(source: Path, run: RunDirectory, overwrite: bool) -> None:
    destination = run.path / TRAINED_FILE
    if not destination.exists():
        return
    if destination.samefile(source):
        raise InputError(
            f"--network={source} is where this run would write its result. Use another --run_dir."
        )
    if not ("network" in run.origin or overwrite):
        raise InputError(
            f"{destination} is not this run's, and would be replaced. Use another --run_dir, or "
            "give --overwrite."
        )


def _size(network: Network, given: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """The model's own picture size or, where it leaves that open, the given one."""
    own = network.size
    fixed = tuple(side for side in own if side)
    shown = " x ".join(str(side or "any") for side in own)
    if given and any(side not in (None, other) for side, other in zip(own, given, strict=True)):
        raise InputError(
            f"--image_size={spell(given)}, but {network.title} takes {shown} pixels. "
            f"{'Drop --image_size' if len(fixed) == 2 else 'Make them agree'}."
        )
    if len(fixed) == 1 and not given:
        raise InputError(f"{network.title} takes {shown} pixels. Give --image_size=HEIGHT,WIDTH.")
    return given or fixed or None


def _most_parts(network: Network, limit: int) -> int:
    """The largest number of parts, up to a limit, that each have weights and share none."""
    for count in range(limit, 1, -1):
        try:
            parts = Cutting(network.model, count).parts
        except InputError:
            continue
        weights = [id(weight) for part in parts for weight in part.trainable_weights]
        if len(set(weights)) == len(weights):
            return count
    return 1
