"""The optimizer that TensorFlow Addons had, for programs that are leaving it."""

import warnings
from typing import Any

import keras
from keras import ops

from zoo.constraints.base import as_matrix
from zoo.types import Tensor

_CLIPPING = ("clipnorm", "clipvalue", "global_clipnorm")


@keras.saving.register_keras_serializable("Addons")
class ConditionalGradient(keras.optimizers.Optimizer):
    """w <- learning_rate w - (1 - learning_rate) lambda_ d, for every weight, as in Addons.

    Its `learning_rate` is the share of the old weight that is *kept*, so it belongs near 1. The
    start is not made feasible, and a sparse gradient moves only its own rows. New programs are
    better served by `FrankWolfe`.

    Args:
        learning_rate: A number, a tensor, a function without arguments, or a schedule.
        lambda_: Each weight's radius: a number, a tensor or a function.
        epsilon: Added to the Frobenius norm.
        ord: `fro` for d = g / (|g| + epsilon), or `nuclear` for g's leading singular pair.
        name: The optimizer's name.
        **kwargs: `clipnorm`, `clipvalue`, `global_clipnorm` and `lr`. `decay` and `use_locking`
            have no effect.
    """

    def __init__(
        self,
        learning_rate: Any,
        lambda_: Any = 0.01,
        epsilon: float = 1e-7,
        ord: str = "fro",
        name: str = "ConditionalGradient",
        **kwargs: Any,
    ) -> None:
        if unknown := kwargs.keys() - {*_CLIPPING, "lr", "decay", "use_locking"}:
            raise TypeError(f"ConditionalGradient does not take {', '.join(sorted(unknown))}.")
        if ord not in ("fro", "nuclear"):
            raise ValueError(f"`ord` must be 'fro' or 'nuclear'; got {ord!r}.")
        rate = _hyperparameter(kwargs.get("lr", learning_rate))
        if isinstance(rate, float) and rate < 0.5:
            warnings.warn(
                f"ConditionalGradient keeps only {rate:g} of every weight at each step. Its "
                "`learning_rate` belongs near 1.",
                stacklevel=2,
            )
        super().__init__(rate, name=name, **{key: kwargs.get(key) for key in _CLIPPING})
        self.epsilon = epsilon or keras.config.epsilon()
        self.ord = ord
        self._radius = self.add_variable((), dtype="float32", name="lambda_")
        self.lambda_ = lambda_

    @property
    def lambda_(self) -> Tensor:
        return self._radius_source() if self._radius_source else self._radius

    @lambda_.setter
    def lambda_(self, value: Any) -> None:
        value = _hyperparameter(value)
        self._radius_source = value if callable(value) else None
        self._radius.assign(0.0 if callable(value) else value)

    @property
    def lr(self) -> Tensor:
        return self.learning_rate

    @lr.setter
    def lr(self, value: Any) -> None:
        self.learning_rate = value

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        kept, radius = (ops.cast(each, variable.dtype) for each in (learning_rate, self.lambda_))

        def stepped(weights: Tensor, gradient: Tensor) -> Tensor:
            return kept * weights - (1 - kept) * radius * self._direction(gradient)

        if type(gradient).__name__ != "IndexedSlices":
            gradient = ops.convert_to_tensor(gradient, variable.dtype, sparse=False)
            self.assign(variable, stepped(variable, gradient))
            return
        import tensorflow as tf

        rows, places = tf.unique(gradient.indices)
        summed = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))
        self.assign(variable, tf.IndexedSlices(stepped(tf.gather(variable, rows), summed), rows))

    def _direction(self, gradient: Tensor) -> Tensor:
        wide = ops.cast(gradient, keras.backend.result_type(ops.dtype(gradient), "float32"))
        if self.ord == "fro":
            direction = wide / (ops.sqrt(ops.sum(ops.square(wide))) + self.epsilon)
        else:
            left, _, right = ops.svd(as_matrix(wide), full_matrices=False)
            direction = ops.reshape(left[:, :1] * right[:1], ops.shape(gradient))
        return ops.cast(direction, ops.dtype(gradient))

    def minimize(self, loss: Any, var_list: Any, tape: Any = None) -> Tensor:
        """One step on a function without arguments, or on a loss that `tape` has recorded."""
        import tensorflow as tf

        if callable(loss):
            with tape or tf.GradientTape() as tape:
                loss = loss()
        variables = list(var_list() if callable(var_list) else var_list)
        return self.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))

    def _check_variables_are_known(self, variables: Any) -> None:
        """It keeps nothing for a weight, so it takes new ones at any time, as Addons' did."""

    def get_config(self) -> dict[str, Any]:
        scheduled = isinstance(self._learning_rate, keras.optimizers.schedules.LearningRateSchedule)
        rate = super().get_config()["learning_rate"] if scheduled else float(self.learning_rate)
        clipping = {key: getattr(self, key) for key in _CLIPPING if getattr(self, key) is not None}
        own = {"lambda_": float(self.lambda_), "epsilon": self.epsilon, "ord": self.ord}
        return {"name": self.name, **clipping, "learning_rate": rate, **own}


def _hyperparameter(value: Any) -> Any:
    """A float or a function. A variable is read at every step."""
    if hasattr(value, "assign"):
        return lambda: value
    return value if callable(value) else float(value)
