"""A Keras model whose `fit` trains another one part by part."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any, Literal, get_args

import keras

from zoo.errors import InputError
from zoo.graphs.cutting import Cutting
from zoo.local import heads, objectives, summary
from zoo.local.cuts import cuts_of
from zoo.local.differentiation import backend
from zoo.local.freezing import Freezing
from zoo.local.head_training import HeadTraining
from zoo.local.objectives import Objective
from zoo.local.stepping import Stepper, trainable_in, without
from zoo.local.turns import Turns
from zoo.types import Tensor

Schedule = Literal["decoupled", "sequential", "progressive"]


@keras.saving.register_keras_serializable("layerwise")
class Layerwise(keras.Model):
    """Trains a model in parts, with no gradient between them, and so in a part's memory.

    Each part but the last has a head, a small network that predicts the model's outputs from the
    part's. The compiled loss on that prediction trains the part. Use `compile`, `fit`, `evaluate`,
    `predict` and `save` as on the model itself, whose own weights are the ones that train.

    Args:
        model: A functional or sequential model.
        parts: How many parts to train it in. See `zoo.cut`.
        after: Instead, the names of the layers to cut after.
        schedule: With "decoupled", every batch updates every part. With "sequential", each part
            trains for `fit`'s `epochs` and is then frozen. With "progressive", gradients do cross
            the cuts: all parts start by backpropagation, and are frozen one by one from the bottom.
        head: A function from a `zoo.local.Cut` to a layer that maps what crosses the cut to the
            model's outputs; one such layer, which is copied for each cut; or a list of them. By
            default the heads are designed for the model.
        objective: A function from a `zoo.local.Step` to the loss of a part that has a head. By
            default it is the compiled loss.
        head_optimizer: Trains the heads. By default it is Adam, at a rate that falls when the
            compiled optimizer's does.

    Attributes:
        model: The model that was given.
        parts: The models that, chained, are `model`.
        heads: For each part but the last, the layer from its outputs to a prediction.

    Raises:
        InputError: If the model cannot be cut in that way, or has a training step of its own.

    Example:
        >>> hidden = [keras.layers.Dense(16, "relu") for _ in range(3)]
        >>> model = keras.Sequential([keras.Input((4,)), *hidden, keras.layers.Dense(1)])
        >>> local = Layerwise(model, parts=2)
        >>> local.compile("adam", "mse")
        >>> inputs, targets = keras.ops.ones((8, 4)), keras.ops.ones(8)
        >>> sorted(local.fit(inputs, targets, verbose=0).history)
        ['loss', 'part_1_loss', 'part_2_loss']
    """

    def __init__(
        self,
        model: keras.Model,
        parts: int | None = None,
        after: str | Sequence[str] | None = None,
        schedule: Schedule = "decoupled",
        head: heads.Choice = None,
        objective: Objective = objectives.supervised,
        head_optimizer: Any = None,
        **kwargs: Any,
    ) -> None:
        places, helpers = kwargs.pop("_places", None), kwargs.pop("_helpers", None)
        cutting = Cutting(model, parts, after, places)
        _check(model, schedule, objective)
        defaults = {"name": f"{model.name}_layerwise", "dtype": model.dtype_policy}
        super().__init__(**defaults | kwargs, autocast=False)
        self.model, self.schedule = model, schedule
        self.output_names = getattr(model, "output_names", None)
        cuts = cuts_of(cutting)
        self.heads = heads.chosen(head, cuts)
        self.helpers = helpers or [objectives.helper_of(objective, cut) for cut in cuts]
        # A head may use layers of the model's, which the compiled optimizer trains.
        own = without(trainable_in([*self.heads, *self.helpers]), model.weights)
        self.head_training = HeadTraining(own, head_optimizer)
        self.part_losses = [
            keras.metrics.Mean(name=f"part_{n}_loss") for n in range(1, len(cuts) + 2)
        ]
        # Under the sequential schedule: the part in training, and its first epoch and rate.
        # Under the progressive one, the first is the fraction of the epochs that is over.
        self.progress = self.add_weight(
            (3,), "zeros", "float32", trainable=False, autocast=False, name="progress"
        )
        self._cutting, self._stepper = cutting, Stepper(cutting.parts, objective)
        self._after = after if after is None or isinstance(after, str) else tuple(after)
        self.built = True

    @property
    def parts(self) -> list[keras.Model]:
        """The models that, chained, are `model`."""
        return self._cutting.parts

    # Keras builds the compiled optimizer for the trainable weights, which are the model's alone.
    @property
    def trainable_weights(self) -> list[keras.Variable]:
        """The model's trainable weights."""
        return self.model.trainable_weights

    trainable_variables = trainable_weights

    @property
    def non_trainable_weights(self) -> list[keras.Variable]:
        """The model's other weights, and those of the heads."""
        return without(self.weights, self.trainable_weights)

    @property
    def non_trainable_variables(self) -> list[keras.Variable]:
        """All other state that a step changes, such as that of the heads' optimizer."""
        state = [*self.variables, *self.head_training.optimizer.variables]
        return without(state, self.trainable_weights)

    def call(self, inputs: Any, training: bool = False) -> Any:
        """Return the model's outputs, or during a sequential `fit` those of the newest head."""
        turn = self._stepper.turn
        if self.schedule != "sequential" or turn in (None, len(self.heads)):
            return self.model(inputs, training=training)
        for part in self.parts[: turn + 1]:
            inputs = part(inputs, training=training)
        return self.heads[turn](inputs, training=training)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Train as `keras.Model.fit` does. On the sequential schedule, `epochs` is each part's."""
        if self.schedule == "decoupled":
            return super().fit(*args, **kwargs)
        given = inspect.signature(super().fit).bind(*args, **kwargs)
        given.apply_defaults()
        callbacks = given.arguments["callbacks"]
        callbacks = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks) or [])
        if self.schedule == "progressive":
            given.arguments["callbacks"] = [Freezing(), *callbacks]
        else:
            given.arguments["callbacks"] = Turns(given.arguments["epochs"], callbacks).callbacks
            given.arguments["epochs"] *= len(self.parts)
        try:
            return super().fit(**given.arguments)
        finally:
            self._give_turn(None)

    def _give_turn(self, index: int | None) -> None:
        """Freeze the parts beneath this index from now on, or with None none of them."""
        if index != self._stepper.turn:
            self._stepper.turn = index
            self.make_train_function(force=True)
            self.test_function = self.predict_function = None

    def train_step(self, *arguments: Any) -> Any:
        """Take one step. The arguments are those of the back end's `keras.Model.train_step`."""
        state = [self.trainable_variables, self.non_trainable_variables]
        state += self.optimizer.variables, self.metrics_variables
        return backend().run(functools.partial(self._stepper.step, self), state, *arguments)

    def get_metrics_result(self) -> dict[str, Tensor]:
        """Return the loss and the compiled metrics. Only training has a loss for each part."""
        results, own = super().get_metrics_result(), [each.name for each in self.part_losses]
        return {name: value for name, value in results.items() if name not in own}

    def _get_metrics_result_or_logs(self, logs: dict[str, Any]) -> dict[str, Any]:
        results = super().get_metrics_result()
        return {name: results.get(name, value) for name, value in logs.items()}

    def summary(self, print_fn: Any = None, **kwargs: Any) -> None:
        """Show each part with its head, memory and arithmetic. `print_fn` takes the text."""
        (print_fn or print)(summary.table(self.name, self._cutting, self.heads))

    def get_config(self) -> dict[str, Any]:
        """Describe the model, with its cuts and heads as they are and not as they were chosen."""
        serialize = keras.saving.serialize_keras_object
        return {
            "name": self.name,
            "model": serialize(self.model),
            "parts": None if self._after is not None else len(self.parts),
            "after": self._after,
            "schedule": self.schedule,
            "head": [heads.serialized(head) for head in self.heads],
            "objective": serialize(self._stepper.objective),
            "head_optimizer": serialize(self.head_training.given),
            "_places": self._cutting.places,
            "_helpers": serialize(list(self.helpers)),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Layerwise:
        """Rebuild what `get_config` describes."""

        def load(stored: Any) -> Any:
            loaded = keras.saving.deserialize_keras_object(stored, custom_objects)
            # Keras puts off building until the whole file is read, but cutting needs it now.
            if isinstance(loaded, keras.Layer) and not loaded.built and "build_config" in stored:
                loaded.build_from_config(stored["build_config"])
            return loaded

        found = {name: load(config[name]) for name in ("model", "objective", "head_optimizer")}
        found["head"] = [heads.deserialized(each, load) for each in config["head"]]
        found["_helpers"] = list(map(load, config["_helpers"]))
        return cls(**config | found)


def _check(model: keras.Model, schedule: Any, objective: Any) -> None:
    if schedule not in get_args(Schedule):
        raise InputError(f"`schedule` must be one of {get_args(Schedule)}; got {schedule!r}.")
    if not callable(objective):
        raise InputError(f"`objective` must be a function of a zoo.local.Step; got {objective!r}.")
    for name in ("train_step", "compute_loss"):
        if getattr(type(model), name) is not getattr(keras.Model, name):
            raise InputError(
                f"{model.name} has a `{name}` of its own, which training in parts would leave out. "
                "Give `keras.Model(model.input, model.output)`, and the loss to `compile`."
            )
