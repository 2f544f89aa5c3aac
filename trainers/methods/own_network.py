"""Local learning of a user's own classifier, with one layer of the stack for each of its parts."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from trainers.loop.method import Method
from trainers.loop.plan import Plan
from trainers.loop.stage import Stage
from trainers.methods.optimization import Optimization
from trainers.methods.supervised import SupervisedStage
from trainers.own_network.division import Division
from zoo import Stack
from zoo.layers import Preprocessing
from zoo.local.fusing import with_fused_norms
from zoo.pictures.view import View
from zoo.pretrained import pixels
from zoo.pretrained.keras_file import Network

# Batch norm's running statistics follow the last ten or so batches, and by the end of even the
# shortest run they keep no more than this share of their first values.
_MOST_MOMENTUM, _STALE_SHARE = 0.9, 1e-6


@dataclasses.dataclass
class OwnNetwork(Method):
    """Trains the parts of a user's classifier against the labels.

    Attributes:
        network: The classifier.
        depth: The number of parts.
        label_smoothing: The probability that each head's loss spreads over all classes.
        optimization: How the network's own weights are trained.
        head_optimization: How the heads that are added to it are trained.
        schedule: Whether the parts train one after another, all at once with no gradient between
            them, or all at once from the network's own output alone.
        seed: Decides the heads' first weights, and what dropout drops.
        pixel_range: The values that the network is given for black and white. By default they
            are those that its own scaling expects, and without any, pictures are standardised.
        places: Where an earlier start of the run has cut the network.
    """

    network: Network
    depth: int
    label_smoothing: float
    optimization: Optimization
    head_optimization: Optimization
    schedule: Literal["sequential", "decoupled", "end_to_end"] = "decoupled"
    seed: int = 0
    pixel_range: tuple[int, ...] | None = None
    places: Sequence[int] | None = None

    def __post_init__(self) -> None:
        self._divisions: dict[tuple[int, int], Division] = {}

    def division(self, view: View) -> Division:
        """Return the network as it is cut for pictures of this view's size."""
        size = view.height, view.width
        if size not in self._divisions:
            self._divisions[size] = Division(self.network, size, self.depth, self.places)
        return self._divisions[size]

    def preprocessing(self, view: View, mean: list[float], std: list[float]) -> Preprocessing:
        """Standardise pictures only for a network that expects no other values."""
        extremes = self.pixel_range or pixels.expected_range(self.network.model, view.shape[:2])
        if extremes:
            mean, std = pixels.moments_for(extremes[0], extremes[1], view.channels)
        return Preprocessing.of(view, mean, std)

    def next_stop(self, done: int) -> int:
        """Stop after one part if the schedule is sequential, and otherwise at the top."""
        return done + 1 if self.schedule == "sequential" else self.depth

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        """Add these parts. Each has a head, except that end to end only the last one does."""
        division, together = self.division(stack.preprocessing.view), self.schedule == "end_to_end"
        for index in layers:
            head = None if together and index < layers[-1] else division.head(index, self.seed)
            stack = stack.extended(division.block(index), head)
        return stack, [len(layers)] if together else [1] * len(layers)

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        """Return a stage in which an added head has an optimizer of its own."""
        for index, layer in enumerate([*blocks, head]):
            _adapt_norms(layer, plan.own_steps)
            _seed_generators(layer, [self.seed, plan.layer, index])
        is_own = plan.layer + len(blocks) == self.depth
        for_head = None if is_own else self.head_optimization
        groups = self.optimization.groups(blocks, head, plan, for_head)
        head = with_fused_norms(head) if isinstance(head, keras.Model) else head
        loss = plan.task.loss(self.label_smoothing)
        return PartStage(list(map(with_fused_norms, blocks)), head, loss, groups, plan)


class PartStage(SupervisedStage):
    """Parts of a user's network and their head, whose layers have no stable names."""

    def named_variables(self) -> Iterator[tuple[str, Any]]:
        """Name the variables by their order, since Keras numbers a head's layers anew each time."""
        count = 0
        for name, variable in super().named_variables():
            if name.startswith("loss_scale"):  # A run has these in some precisions only.
                yield name, variable
            else:
                yield f"part_{self.plan.layer + 1}/{count}", variable
                count += 1


def _adapt_norms(layer: keras.Layer, steps: int) -> None:
    """Make a working copy's batch norms span all replicas, and keep up with a short run."""
    for each in layer._flatten_layers():
        if isinstance(each, keras.layers.BatchNormalization):
            each.momentum = min(each.momentum, _MOST_MOMENTUM, _STALE_SHARE ** (1 / steps))
            each.synchronized = tf.distribute.get_strategy().num_replicas_in_sync > 1


def _seed_generators(layer: keras.Layer, seed: Sequence[int]) -> None:
    """Start a working copy's random layers from the run's seed. Checkpoints keep their state."""
    rng = np.random.default_rng(seed)
    for variable in layer.variables:
        if variable.name == "seed_generator_state":
            variable.assign(np.array([rng.integers(2**30), 0]))
