"""Which of a graph's products would harm its outputs most, if they were rounded to 8 bits."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from export.portable.graph import Arrays, Graph, batches
from zoo.types import Tensor

_PRODUCTS = "Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2"
_FUSED = "BiasAdd", "AddV2", "Sub", "Mul", "FusedBatchNormV3", "Relu", "Relu6"
_BATCH = 2


def by_product(graph: Graph, inputs: Arrays) -> dict[str, float]:
    """Return each product's part in the outputs' squared error, up to a common factor.

    Rounding a tensor adds noise in proportion to its range. To first order, the gradient of a
    random projection of the outputs says how much of that arrives, for all tensors in one pass.
    The keys are the names that a product may have in a converted file.
    """
    definition = graph.function.graph.as_graph_def()
    with tf.Graph().as_default() as copy:
        tf.import_graph_def(definition, name="")
        outputs = map(copy.get_tensor_by_name, graph.outputs.values())
        projection = sum(_projected(each) for each in outputs if each.dtype.is_floating)
        products = [each for each in copy.get_operations() if each.type in _PRODUCTS]
        names = {name: each.name for each in products for name in _fused(each)}
        rounded = [(op.name, each) for op in products for each in (*op.inputs, *op.outputs)]
        gradients = tf.gradients(projection, [t for _, t in rounded], unconnected_gradients="zero")
        noises = [_noise(t, g) for (_, t), g in zip(rounded, gradients, strict=True)]
    found = dict.fromkeys((name for name, _ in rounded), 0.0)
    with tf.compat.v1.Session(graph=copy) as session:
        for batch in batches(inputs, _BATCH):
            fed = {tensor: batch[name] for name, tensor in graph.inputs.items()}
            for (name, _), noise in zip(rounded, session.run(noises, fed), strict=True):
                found[name] += float(np.nan_to_num(noise))
    return {name: found[product] for name, product in names.items()}


def _fused(operation: tf.Operation) -> Iterator[str]:
    """Its name, and those of the next steps that a converter may merge with it and name it by."""
    yield operation.name
    readers = operation.outputs[0].consumers()
    if len(readers) == 1 and readers[0].type in _FUSED:
        yield from _fused(readers[0])


def _projected(output: Tensor) -> Tensor:
    directions = tf.random.stateless_normal(tf.shape(output), (0, 0), dtype=output.dtype)
    return tf.reduce_sum(output * directions) / tf.stop_gradient(tf.norm(output) + 1e-30)


def _noise(tensor: Tensor, gradient: Tensor) -> Tensor:
    """The rows of a dense product have ranges of their own, and a map has one."""
    axis = -1 if tensor.shape.rank == 2 else None
    return tf.reduce_sum((gradient * tf.reduce_max(tf.abs(tensor), axis, keepdims=True)) ** 2)
