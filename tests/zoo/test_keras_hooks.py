"""A Keras whose private hooks have changed is refused, and never trains without the bound."""

import keras
import numpy as np
import pytest

import zoo
from zoo.optimizers import ConditionalGradient, FrankWolfe, OrthogonalSGD, PathCG, PathSGD

BOUNDED = [lambda model: FrankWolfe(), PathCG, PathSGD]


def functional():
    inputs = keras.Input((2,))
    return keras.Model(inputs, keras.layers.Dense(2)(inputs))


def remove(monkeypatch, kind, name):
    for owner in kind.__mro__:
        if name in vars(owner):
            monkeypatch.delattr(owner, name)


@pytest.mark.parametrize(
    ("make", "hook"),
    [
        *((make, "_backend_update_step") for make in BOUNDED),
        (PathCG, "_var_key"),
        (lambda model: FrankWolfe(), "_get_variable_index"),
        (lambda model: OrthogonalSGD(), "_get_variable_index"),
        (lambda model: ConditionalGradient(0.999), "_check_variables_are_known"),
    ],
)
def test_a_missing_hook_is_refused_by_the_constructor(make, hook, monkeypatch):
    model = functional()
    remove(monkeypatch, keras.optimizers.Optimizer, hook)
    with pytest.raises(zoo.InputError, match=f"has no `{hook}`. Install keras=="):
        make(model)


def one_at_a_time(optimizer, gradients, variables):
    for gradient, variable in zip(gradients, variables, strict=True):
        optimizer.update_step(gradient, variable, optimizer.learning_rate)


@pytest.mark.parametrize("make", BOUNDED)
@pytest.mark.parametrize("instead", [one_at_a_time, lambda *_: None])
def test_a_hook_that_is_not_called_is_refused_at_the_first_step(make, instead, monkeypatch):
    model = functional()
    monkeypatch.setattr(keras.optimizers.Optimizer, "_backend_apply_gradients", instead)
    with pytest.raises(zoo.InputError, match="does not call `_backend_update_step`"):
        make(model).apply([np.ones(each.shape) for each in model.weights], model.weights)


def test_steps_that_only_accumulate_gradients_are_not_refused():
    weight, optimizer = keras.Variable([[1.0]]), FrankWolfe(gradient_accumulation_steps=2)
    for expected in (1, 0.999):
        optimizer.apply([keras.ops.ones((1, 1))], [weight])
        np.testing.assert_allclose(weight, [[expected]], rtol=1e-5)


@pytest.mark.parametrize("changed", [None, lambda self, inputs: inputs, lambda self, x, _: x])
def test_the_path_norm_refuses_a_keras_that_walks_models_otherwise(changed, monkeypatch):
    model = functional()
    remove(monkeypatch, type(model), "_run_through_graph")
    if changed:
        monkeypatch.setattr(keras.Function, "_run_through_graph", changed, raising=False)
    with pytest.raises(zoo.InputError, match="_run_through_graph"):
        zoo.path_norm(model)
