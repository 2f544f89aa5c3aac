"""The optimizer that TensorFlow Addons had, for programs that are leaving it."""

import warnings
from typing import Any

import keras
from keras import ops

from zoo import keras_hooks
from zoo.constraints.base import as_matrix
from zoo.types import Tensor

_CLIPPING = ("clipnorm", "clipvalue", "global_clipnorm")
_Schedule = keras.optimizers.schedules.LearningRateSchedule
# A step goes the share 1 - learning_rate of the way to the atom. This is the share in Addons'
# tutorial, and any smaller one is as safe.
_USUAL_SHARE = 5e-4
# How many times as long as at the start a step may become, without a warning and at all.
_QUIET_GROWTH, _MOST_GROWTH = 2, 8
_ADVICE = (
    "Its `learning_rate` belongs near 1: lowering it, as ReduceLROnPlateau and decaying schedules "
    "do, lengthens the steps. To shorten them, raise it towards 1, or use FrankWolfe."
)


@keras.saving.register_keras_serializable("Addons")
class ConditionalGradient(keras.optimizers.Optimizer):
    """w <- learning_rate w - (1 - learning_rate) lambda_ d, for every weight, as in Addons.

    Its `learning_rate` is the share of the old weight that is *kept*, so it belongs near 1. The
    start is not made feasible, and a sparse gradient moves only its own rows. New programs are
    better served by `FrankWolfe`.

    Lowering that rate lengthens the steps, so a callback that means to calm training would erase
    the weights. Once training has begun, a rate that makes steps over 8 times as long as at the
    start is therefore declined, with a warning. A schedule that falls is warned of, and followed.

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
        super().__init__(rate, name=name, **{key: kwargs.get(key) for key in _CLIPPING})
        user = type(self).__name__
        keras_hooks.require(keras.optimizers.Optimizer, "_check_variables_are_known", user=user)
        keras_hooks.require(self, "_learning_rate", user=user)
        self._start_from(rate)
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
    def learning_rate(self) -> Tensor:
        """The share of the old weight that the next step keeps."""
        return super().learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        rate = value if callable(value) else float(value)
        if callable(rate) or not int(ops.convert_to_numpy(self.iterations)):
            self._start_from(rate)
        elif (growth := _growth(self._first_rate, rate)) > _MOST_GROWTH:
            kept = float(ops.convert_to_numpy(self.learning_rate))
            _warn(f"stays at {kept:g}, since {rate:g} makes its steps {growth:.0f} times as long")
            return
        elif growth > _QUIET_GROWTH or rate < 0.5:
            _warn(f"now keeps only {rate:g} of every weight at each step")
        keras.optimizers.Optimizer.learning_rate.fset(self, rate)

    def _start_from(self, rate: Any) -> None:
        """Note the rate that later ones are compared with, and warn if it erases the weights."""
        scheduled = isinstance(rate, _Schedule)
        if callable(rate) and not scheduled:
            self._first_rate = 0.0
            return
        self._first_rate = first = float(rate(0)) if scheduled else rate
        if first < 0.5:
            _warn(f"keeps only {first:g} of every weight at each step")
        elif scheduled:
            later = ((step, float(rate(step))) for step in (4**n for n in range(11)))
            if fall := next((x for x in later if _growth(first, x[1]) > _QUIET_GROWTH), None):
                _warn(f"has a schedule that falls from {first:g} to {fall[1]:g} by step {fall[0]}")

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
        scheduled = isinstance(self._learning_rate, _Schedule)
        rate = super().get_config()["learning_rate"] if scheduled else float(self.learning_rate)
        clipping = {key: getattr(self, key) for key in _CLIPPING if getattr(self, key) is not None}
        own = {"lambda_": float(self.lambda_), "epsilon": self.epsilon, "ord": self.ord}
        return {"name": self.name, **clipping, "learning_rate": rate, **own}


def _growth(first: float, rate: float) -> float:
    """How many times as long steps are at `rate` as at the rate `first`."""
    return (1 - rate) / max(1 - first, _USUAL_SHARE)


def _warn(what: str) -> None:
    warnings.warn(f"ConditionalGradient {what}. {_ADVICE}", stacklevel=4)


def _hyperparameter(value: Any) -> Any:
    """A float or a function. A variable is read at every step."""
    if hasattr(value, "assign"):
        return lambda: value
    return value if callable(value) else float(value)
