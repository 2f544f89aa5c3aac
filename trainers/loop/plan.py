"""What a stage has to know about the training ahead of it."""

import dataclasses

import tensorflow as tf

from trainers.per_layer import at_layer
from zoo.tasks import Classes, Task
from zoo.types import Tensor


@dataclasses.dataclass(frozen=True)
class Plan:
    """How long layers train, and on what batches. Layers count from 0, above any base.

    Attributes:
        steps: The steps of the layer that trains longest.
        steps_per_epoch: The steps in one pass over the training pictures.
        batch_size: The examples in a step, over all replicas.
        loss_scaling: Whether gradients have to be scaled, as they do in float16.
        layer: The first layer that this plan is for.
        layer_steps: Each layer's own number of steps; by default all have `steps`.
        shared_rate: The layer whose learning rate all take; by default each takes its own.
        task: What the heads predict, which decides their loss and the form of a batch's labels.
    """

    steps: int
    steps_per_epoch: int
    batch_size: int
    loss_scaling: bool
    layer: int = 0
    layer_steps: tuple[int, ...] = ()
    shared_rate: int | None = None
    task: Task = Classes()

    @property
    def own_steps(self) -> int:
        """The steps of `layer`. It should stay as it is afterwards, while others train on."""
        return at_layer(self.layer_steps or (self.steps,), self.layer)

    def above(self, count: int) -> Plan:
        """Return the plan for the layers that begin `count` layers higher."""
        return dataclasses.replace(self, layer=self.layer + count)

    def first_row(self) -> Tensor:
        """Return the row at which the calling replica's share of the batch begins."""
        replica = tf.distribute.get_replica_context()
        return replica.replica_id_in_sync_group * self.batch_size // replica.num_replicas_in_sync
