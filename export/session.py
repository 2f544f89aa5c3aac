"""Runs a SavedModel the way TF Serving does: in a session, from the graph alone."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.util import deprecation

Call = Callable[[str, Any], dict[str, np.ndarray]]


@contextlib.contextmanager
def served(version: Path) -> Iterator[Call]:
    """Yield `call(signature, batch)` for the model in a version folder, on the CPU.

    For a signature with several inputs, `batch` is a dict by their names.
    """
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    # Not `with session`, which would make its graph the default for the caller's code too.
    with contextlib.closing(tf.compat.v1.Session(graph=tf.Graph(), config=config)) as session:
        with session.graph.as_default(), deprecation.silence():
            graph = tf.compat.v1.saved_model.load(session, ["serve"], str(version))
        signatures = graph.signature_def

        def call(signature: str, batch: Any) -> dict[str, np.ndarray]:
            inputs = signatures[signature].inputs
            given = batch if isinstance(batch, dict) else dict.fromkeys(inputs, batch)
            fetches = {name: output.name for name, output in signatures[signature].outputs.items()}
            return session.run(fetches, {inputs[name].name: each for name, each in given.items()})

        yield call


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Call each `tf.function` as plain Python: eagerly, or inlined in the graph being traced."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)
