"""Which of a graph's products would harm its outputs most, if they were rounded to 8 bits."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from export.portable.graph import Arrays, Graph, batches
from zoo.types import Tensor

_PRODUCTS = "Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2"
_FUSED = "BiasAdd", "AddV2", "Sub", "Mul", "FusedBatchNormV3", "Relu", "Relu6"
# A kernel has both signs and may have 7 bits, but some of its errors cancel.
_KERNEL_STEP = 2
_BATCH = 2


def by_product(graph: Graph, inputs: Arrays, output: str) -> dict[str, float]:
    """Return each product's part in one output's squared error, up to a common factor.

    Rounding a tensor adds noise in proportion to its range. To first order, the gradient of a
    random projection of the output says how much of that arrives, for all tensors in one pass.
    The keys are the names that a product may have in a converted file.
    """
    definition = graph.function.graph.as_graph_def()
    with tf.Graph().as_default() as copy:
        tf.import_graph_def(definition, name="")
        made = copy.get_tensor_by_name(graph.outputs[output])
        # The gradient of a probability vanishes wherever the answer is sure.
        made = tf.math.log(made + 1e-6) if output == "probabilities" else made
        directions = tf.random.stateless_normal(tf.shape(made), (0, 0), dtype=made.dtype)
        products = [each for each in copy.get_operations() if each.type in _PRODUCTS]
        chains = [list(_fused(each)) for each in products]
        names = {each.name: chain[0].name for chain in chains for each in chain}
        rounded = [(c[0].name, each) for c in chains for each in (*c[0].inputs, c[-1].outputs[0])]
        gradients = tf.gradients(
            made, [t for _, t in rounded], directions, unconnected_gradients="zero"
        )
        noises = [_noise(t, g) for (_, t), g in zip(rounded, gradients, strict=True)]
    found = dict.fromkeys((name for name, _ in rounded), 0.0)
    with tf.compat.v1.Session(graph=copy) as session:
        for batch in batches(inputs, _BATCH):
            fed = {tensor: batch[name] for name, tensor in graph.inputs.items()}
            for (name, _), noise in zip(rounded, session.run(noises, fed), strict=True):
                found[name] += float(np.nan_to_num(noise))
    return {name: found[product] for name, product in names.items()}


def _fused(operation: tf.Operation) -> Iterator[tf.Operation]:
    """A product, and the next steps that a converter may merge with it and name it by."""
    yield operation
    readers = operation.outputs[0].consumers()
    if len(readers) == 1 and readers[0].type in _FUSED:
        yield from _fused(readers[0])


def _noise(tensor: Tensor, gradient: Tensor) -> Tensor:
    """A map has one range. Each row of a dense product has its own, and so has each filter."""
    rank = tensor.shape.rank
    is_kernel = tensor.shape.is_fully_defined()
    axes = range(rank - 1) if is_kernel else [-1] if rank == 2 else range(rank)
    steps = tf.reduce_max(tf.abs(tensor), list(axes), keepdims=True) * (
        _KERNEL_STEP if is_kernel else 1
    )
    return tf.reduce_sum((gradient * steps) ** 2)
