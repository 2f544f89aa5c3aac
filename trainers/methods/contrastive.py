"""The stage that trains an RBM by contrastive divergence."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers.loop.plan import Plan
from trainers.loop.stage import Gradients, Stage, Sums
from trainers.loop.weight_group import WeightGroup
from zoo.belief import sampling
from zoo.belief.contrastive import Contrast, centred, contrast, per_bias
from zoo.layers.boltzmann import BoltzmannLayer
from zoo.types import Shape, Tensor

# A filter is dead below this share of the average filter's activity.
_DEAD = 0.02
# And a copy of another above this cosine.
_ALIKE = 0.98


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How one RBM is trained.

    Attributes:
        sparsity: The target for each filter's mean activation before pooling; 0 for none.
        sparsity_weight: How hard the hidden biases are pushed towards it.
        kernel_decay: This times the kernel is added to its gradient.
        sigma: Its square divides the energy at the start.
        final_sigma: What sigma is annealed to, over the first half of training.
        cd_steps: The Gibbs steps for each update.
        persistent: Whether the chains are kept between updates.
    """

    sparsity: float
    sparsity_weight: float
    kernel_decay: float
    sigma: float
    final_sigma: float
    cd_steps: int
    persistent: bool


class ContrastiveStage(Stage):
    """Trains an RBM. Its "loss" is a reconstruction's squared error, which CD does not minimise.

    Args:
        rbm: The layer.
        recipe: How to train it.
        patch: The shape of the random windows of its input that it trains on.
        group: Its weights and their optimizer.
        plan: How long it trains, and on what batches.
        seed: With the layer's index and the step, it decides every draw.
    """

    def __init__(
        self,
        rbm: BoltzmannLayer,
        recipe: Recipe,
        patch: Shape,
        group: WeightGroup,
        plan: Plan,
        seed: int,
    ) -> None:
        super().__init__([group], plan)
        self.rbm, self.recipe, self.patch, self.seed = rbm, recipe, patch, seed

        def state(name: str, shape: Shape, dtype: str = "float32") -> Any:
            return keras.Variable("zeros", shape, dtype, trainable=False, name=name)

        self.steps = state("steps", (), "int64")
        self.activity = state("activity", rbm.hidden_bias.shape)
        self.input_mean = state("input_mean", rbm.visible_bias.shape)
        self.power = state("power", (2,))
        self.chains = state("chains", (plan.batch_size, *patch)) if recipe.persistent else None

    def gradients(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums, Gradients]:
        """Estimate the gradients from a Gibbs chain. The labels are not used."""
        rbm, recipe = self.rbm, self.recipe
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        seed = sampling.fold([self.seed % 2**31, self.plan.layer], self.steps.value)
        crop, binarize, chain = sampling.split(sampling.fold(seed, replica), 3)
        annealed = tf.minimum(2 * tf.cast(self.steps, tf.float32) / self.plan.steps, 1)
        rbm.sigma.assign(recipe.sigma * (recipe.final_sigma / recipe.sigma) ** annealed)
        data = _crop(tf.cast(inputs, tf.float32), self.patch, crop)
        examples = tf.cast(tf.shape(data)[0], tf.float32)
        self._follow(self.input_mean, per_bias(data, rbm.visible_bias))
        rbm.visible_bias.assign(tf.where(self.steps > 0, rbm.visible_bias, self._resting_bias()))
        if self.chains is not None and rbm.visible == "binary":
            # The chains are samples, so a likelihood is only fitted if the data are too.
            data = sampling.bernoulli(data, binarize)
        found = self._contrast(data, chain)
        self._follow(self.activity, found.activations)
        gradients = found.gradients
        if rbm.fully_connected:
            gradients = centred(gradients, self.input_mean.value, self.activity.value)
        kernel, hidden_bias, visible_bias = gradients
        kernel += examples * recipe.kernel_decay * rbm.kernel
        if recipe.sparsity:
            excess = found.activations - examples * recipe.sparsity
            hidden_bias += recipe.sparsity_weight * excess
        error = found.error * examples
        variance = tf.reduce_mean(tf.square(data - tf.reduce_mean(data))) * examples
        self._follow(self.power, tf.stack([error, variance]))
        self.steps.assign(self.steps + 1)
        sums = {
            "loss": error,
            "mean_activation": tf.reduce_mean(found.activations),
            "dead_filters": self._dead() * examples,
        }
        scale = self.groups[0].scale_loss(1 / self.plan.batch_size)
        return inputs, sums, [[scale * each for each in (kernel, hidden_bias, visible_bias)]]

    def _contrast(self, data: Tensor, seed: Tensor) -> Contrast:
        """With persistent chains, each replica advances its own rows, and all keep every row."""
        if self.chains is None:
            return contrast(self.rbm, data, seed, self.recipe.cd_steps)
        first, total = self.plan.first_row(), self.plan.batch_size
        last = first + tf.shape(data)[0]
        stored = tf.ensure_shape(self.chains[first:last], data.shape)
        own = tf.cond(self.steps > 0, lambda: stored, lambda: data)
        found = contrast(self.rbm, data, seed, self.recipe.cd_steps, own)
        padded = tf.pad(found.negative, [[first, total - last], [0, 0], [0, 0], [0, 0]])
        self.chains.assign(tf.distribute.get_replica_context().all_reduce("SUM", padded))
        return found

    def _resting_bias(self) -> Tensor:
        """The visible bias that gives the input's mean while no hidden unit is on."""
        if self.rbm.visible == "gaussian":
            return self.input_mean.value
        rate = tf.clip_by_value(self.input_mean.value, 0.005, 0.995)
        return tf.math.log(rate / (1 - rate)) / self.rbm.gain

    def _follow(self, average: Any, own_sum: Tensor) -> None:
        """Move a running mean over about 50 steps, alike on every replica."""
        mean = tf.distribute.get_replica_context().all_reduce("SUM", own_sum) / self.plan.batch_size
        share = tf.maximum(0.02, 1 / tf.cast(self.steps + 1, tf.float32))
        average.assign(average + share * (mean - average))

    def _dead(self) -> Tensor:
        activity = self.activity.value
        floor = tf.maximum(_DEAD * tf.reduce_mean(activity), 1e-7)
        return tf.reduce_sum(tf.cast(activity < floor, tf.float32))

    def named_variables(self) -> Iterator[tuple[str, Any]]:
        """Add the running means and any chains to the checkpoint."""
        yield from super().named_variables()
        for each in (self.steps, self.activity, self.input_mean, self.power, self.chains):
            if each is not None:
                yield f"stage/{self.rbm.name}/{each.name}", each

    def findings(self) -> dict[str, Any]:
        """Return how the last steps went, with a warning if the layer has collapsed."""
        error, variance = self.power.numpy().tolist()
        activity, dead = self.activity.numpy(), int(self._dead())
        filters = self.rbm.kernel.numpy().reshape(-1, len(activity))
        filters /= np.linalg.norm(filters, axis=0) + 1e-30
        copies = int((np.triu(filters.T @ filters, 1).max(0) > _ALIKE).sum())
        causes = {
            "most of its filters are dead": dead > len(activity) / 2,
            "most of its filters are copies of others": copies > len(activity) / 2,
            "it reconstructs no better than a constant": error > 0.98 * variance,
        }
        collapse = next((cause for cause, holds in causes.items() if holds), None)
        cure = "Try a lower --learning_rate or --kernel_decay, or more --epochs."
        return {
            "reconstruction_error": error,
            "mean_activation": float(activity.mean()),
            "dead_filters": dead,
            "warning": collapse and f"It has collapsed: {collapse}. {cure}",
        }


def _crop(maps: Tensor, patch: Shape, seed: Tensor) -> Tensor:
    """One random window of every map in the batch."""
    slack = np.subtract(maps.shape[1:3], patch[:2])
    if not slack.any():
        return maps
    top, left = tf.unstack(tf.cast(sampling.uniform([2], seed) * (slack + 1), tf.int32))
    window = maps[:, top : top + patch[0], left : left + patch[1]]
    return tf.ensure_shape(window, (maps.shape[0], *patch))
