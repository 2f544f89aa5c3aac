"""Stochastic conditional gradients: training that never leaves a convex set."""

import dataclasses
import fnmatch
import types
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from zoo.constraints import ConstraintSet, FrobeniusBall
from zoo.constraints.base import Tensors, combined, dense, length, normalized
from zoo.graphs.measuring import is_kernel
from zoo.optimizers import joint
from zoo.optimizers.joint import Diagnosis, JointOptimizer
from zoo.types import Tensor


@dataclasses.dataclass(frozen=True)
class _Group:
    """The weights, by index, that one set bounds. `bounds` is 0 until their first step."""

    constraint: ConstraintSet
    indices: list[int]
    bounds: Any
    memory: Any


@keras.saving.register_keras_serializable("layerwise")
class FrankWolfe(JointOptimizer):
    """Keeps each kernel within a convex set, by conditional gradients.

    Given a `learning_rate`, it takes the classic step, where m is the gradient's momentum:

        s = constraint.oracle(m)        w <- w + rate (s - w)

    That step's length depends on the radius, and it always pulls w towards 0, so its rate has to
    be tuned. Without a `learning_rate`, it takes the adaptive step, which needs no tuning. That is
    Adam's step wherever it stays in the set. Otherwise it goes to the set's nearest point. Where
    that point is costly to find, it goes as far as Adam would towards the atom for Adam's
    direction, and shrinks the result into the set.

    The first step brings in weights that start outside their set, so the bound holds after every
    step. Weights without a set take Adam's step, at the same rate.

    Args:
        learning_rate: The share of the way to s, from 0 to 1; or a schedule. For adaptive steps
            it is Adam's rate, and by default 0.001.
        constraint: A set, of which every kernel gets its own; by default `FrobeniusBall()`. Or a
            dict from names to sets or None, in which the first match counts and `*` matches
            anything: `{"logits": None, "conv*": NuclearBall(), "dense_1/bias": L1Ball(1)}`.
            A layer's name means its kernels.
        momentum: The weight of the past in m.
        constrain_vectors: Whether a layer's biases and normalisation weights are bounded too.
        adaptive: Whether steps are adaptive; by default, when there is no `learning_rate`.
    """

    def __init__(
        self,
        learning_rate: Any = None,
        constraint: ConstraintSet | Mapping[str, ConstraintSet | None] | None = None,
        momentum: float = 0.9,
        constrain_vectors: bool = False,
        adaptive: bool | None = None,
        **kwargs: Any,
    ) -> None:
        joint.check_step_size(learning_rate)
        super().__init__(learning_rate, momentum, adaptive, **kwargs)
        constraint = FrobeniusBall() if constraint is None else constraint
        self.constraint = dict(constraint) if isinstance(constraint, Mapping) else {"*": constraint}
        self.constrain_vectors = constrain_vectors
        for each in self.constraint.values():
            if not isinstance(each, ConstraintSet | None):
                raise TypeError(f"`constraint` takes sets from zoo.constraints; got {each!r}.")

    def build(self, variables: list[Any]) -> None:
        if self.built:
            return
        members = self._members(variables)
        super().build(variables)
        groups = [self._group(constraint, indices) for constraint, indices in members]
        classic = {index for _, indices in members for index in indices if not self.adaptive}
        self.squares = [
            None if index in classic else self.add_variable_from_reference(variable, "squares")
            for index, variable in enumerate(variables)
        ]
        self._groups = tuple(groups)

    @property
    def couples_layers(self) -> bool:
        """Whether a bound spans several layers, so that a step on one moves the others too."""
        return self.built and any(len(group.indices) > 1 for group in self._groups)

    def _members(self, variables: list[Any]) -> list[tuple[ConstraintSet, list[int]]]:
        paths = [joint.path_of(variable) for variable in variables]
        for name in self.constraint:
            if not any(_matches(path, name) for path in paths):
                raise ValueError(f"No layer or weight is called {name!r}. There are {paths}.")
        members: dict[int, tuple[ConstraintSet, list[int]]] = {}
        for index, (variable, path) in enumerate(zip(variables, paths, strict=True)):
            own_name = path.rpartition("/")[2]
            # A TensorFlow variable's `name` is its whole path, and a Keras variable's is not.
            kernel = is_kernel(types.SimpleNamespace(shape=variable.shape, name=own_name))
            for name, constraint in self.constraint.items():
                asked = self.constrain_vectors or name.rpartition("/")[2] == own_name
                if not (_matches(path, name) and (kernel or asked)):
                    continue
                if constraint is not None and (kernel or not constraint.joint):
                    joint.check_unconstrained(variable)
                    key = id(constraint) if constraint.joint else index
                    members.setdefault(key, (constraint, []))[1].append(index)
                break
        return list(members.values())

    def _group(self, constraint: ConstraintSet, indices: list[int]) -> _Group:
        first = self._trainable_variables[indices[0]]

        def state(name: str, size: int) -> Any:
            name = f"{joint.path_of(first).replace('/', '_')}_{name}"
            return self.add_variable((size,), dtype="float32", name=name) if size else None

        memory = state("memory", constraint.memory_size(tuple(first.shape)))
        return _Group(constraint, indices, state("bounds", len(constraint.bounds)), memory)

    def step(self, gradients: dict[int, Tensor], rate: Tensor) -> None:
        free = set(gradients)
        for group in self._groups:
            if gradients.keys() & group.indices:
                self._step_within(group, gradients, ops.clip(rate, 0, 1))
            free.difference_update(group.indices)
        for index in sorted(free):
            direction = self.adams_direction(index, gradients, self.averaged(index, gradients))
            self.assign_sub(self._trainable_variables[index], rate * direction)

    def _step_within(self, group: _Group, gradients: dict[int, Tensor], rate: Tensor) -> None:
        weights, bounds = self._started(group)
        memory = ops.zeros((), "float32") if group.memory is None else dense(group.memory)
        averages = {index: self.averaged(index, gradients) for index in group.indices}
        if self.adaptive:
            steps = [-rate * self.adams_direction(n, gradients, m) for n, m in averages.items()]
            weights, memory = _adaptive_step(group.constraint, weights, steps, bounds, memory)
        else:
            atoms, memory = _atoms(group.constraint, list(averages.values()), bounds, memory)
            weights = [w + rate * (s - w) for w, s in zip(weights, atoms, strict=True)]
        for index, weight in zip(group.indices, weights, strict=True):
            self.assign(self._trainable_variables[index], weight)
        self.assign(group.bounds, bounds)
        if group.memory is not None:
            self.assign(group.memory, memory)

    def _started(self, group: _Group) -> tuple[Tensors, Tensor]:
        """The weights and their bounds. The first step derives those, and enforces them."""
        weights, bounds = self._weights(group), dense(group.bounds)

        def start() -> tuple[Tensors, Tensor]:
            derived = group.constraint.bounds_for(weights, roomy=self.adaptive)
            if self.adaptive and group.constraint.projects(tuple(weights[0].shape)):
                return weights, derived  # The step itself brings them in, and by less.
            return group.constraint.shrunk(weights, derived), derived

        return ops.cond(bounds[0] > 0, lambda: (weights, bounds), start)

    def _weights(self, group: _Group) -> Tensors:
        return [dense(self._trainable_variables[index]) for index in group.indices]

    def diagnostics(self) -> dict[str, Diagnosis]:
        """Each bound that has had a step, by the name of its first weight."""
        found = {}
        for group in self._groups if self.built else ():
            constraint = group.constraint
            weights, bounds = self._weights(group), dense(group.bounds)
            if not bounds[0]:
                continue
            averages = [dense(self.momentums[index]) for index in group.indices]
            atoms = constraint.minimizer(averages, bounds)
            gap = sum(
                ops.sum(m * (w - s)) for m, w, s in zip(averages, weights, atoms, strict=True)
            )
            name = joint.path_of(self._trainable_variables[group.indices[0]])
            found[name] = Diagnosis(float(constraint.share(weights, bounds)), float(gap))
        return found

    def get_config(self) -> dict[str, Any]:
        # A list keeps the order, and the numbers keep a joint set one object.
        sets = list(dict.fromkeys(self.constraint.values()))
        return super().get_config() | {
            "sets": keras.saving.serialize_keras_object(sets),
            "constraint": [[name, sets.index(each)] for name, each in self.constraint.items()],
            "constrain_vectors": self.constrain_vectors,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> FrankWolfe:
        config = dict(config)
        sets = keras.saving.deserialize_keras_object(config.pop("sets"), custom_objects)
        config["constraint"] = {name: sets[number] for name, number in config["constraint"]}
        return super().from_config(config, custom_objects)


def _atoms(
    constraint: ConstraintSet, gradients: Tensors, bounds: Tensor, memory: Tensor
) -> tuple[Tensors, Tensor]:
    atoms, memory = constraint.quick_atoms(normalized(gradients)[0], memory)
    return combined(atoms, bounds), memory


def _adaptive_step(
    constraint: ConstraintSet, weights: Tensors, steps: Tensors, bounds: Tensor, memory: Tensor
) -> tuple[Tensors, Tensor]:
    """Move the weights by these steps, or as nearly so as the set allows."""
    targets = [weight + step for weight, step in zip(weights, steps, strict=True)]

    def at_the_bound() -> tuple[Tensors, Tensor]:
        if constraint.projects(tuple(weights[0].shape)):
            return constraint.nearest(targets, bounds), memory
        atoms, remembered = _atoms(constraint, [-step for step in steps], bounds, memory)
        share = ops.minimum(length(steps) / (length(atoms) + 1e-30), 1)
        moved = [weight + share * atom for weight, atom in zip(weights, atoms, strict=True)]
        # Dividing by 1 + share would end between w and s, as the classic step does.
        excess = ops.clip(constraint.quick_share(moved, bounds), 1, 1 + share)
        return [each / excess for each in moved], remembered

    outside = constraint.quick_share(targets, bounds) > 1
    return ops.cond(outside, at_the_bound, lambda: (targets, memory))


def _matches(path: str, name: str) -> bool:
    """Whether `name` is some whole, consecutive parts of a weight's path."""
    return fnmatch.fnmatchcase(f"/{path}/", f"*/{name}/*")
