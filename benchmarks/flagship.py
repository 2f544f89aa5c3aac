"""What a step of `vgg11.cfg` on 8 GPUs would do, counted in its graph. Nothing here runs on a GPU.

    python -m benchmarks.flagship

Each layer's step is traced on 8 logical devices, in bfloat16 and with plain convolutions, once as
it is and once with Keras's synchronised moments in batch norm. An operation moves its inputs and
its outputs; a function that XLA compiles counts as one, and a change of shape as none.
"""

import contextlib
import math
from unittest import mock

import keras
import tensorflow as tf

from benchmarks.common import record
from benchmarks.networks import settings_of, stacks
from trainers.loop.plan import Plan
from trainers.loop.working_copy import WorkingCopy
from trainers.wiring.greedy import greedy_method
from trainers.wiring.run import machine_of
from zoo import costs
from zoo.layers import convolution, synchronized

REPLICAS, PICTURES = 8, 1_281_167
FREE = {"Const", "Identity", "IdentityN", "Placeholder", "ReadVariableOp", "Reshape", "Shape"}
FREE |= {"ShapeN", "Size", "Squeeze", "ExpandDims", "StopGradient", "NoOp"}
# What the projection assumes of each A100: half of its bfloat16 peak, 70% of its memory's, and an
# all-reduce's latency. Arithmetic and traffic do not overlap.
FLOPS, BYTES_A_SECOND, REDUCE_SECONDS = 156e12, 1.09e12, 50e-6


def by_keras(inputs, gamma, beta, epsilon, relu):
    wide = tf.cast(inputs, tf.float32)
    mean, variance = keras.ops.moments(wide, list(range(wide.shape.rank - 1)), synchronized=True)
    factor = gamma * tf.math.rsqrt(variance + epsilon)
    outputs = tf.cast(wide * factor + (beta - mean * factor), inputs.dtype)
    return tf.nn.relu(outputs) if relu else outputs, mean, variance


def moved(graph: tf.Graph) -> int:
    def size(tensor) -> int:
        known = tensor.shape.is_fully_defined() and tensor.dtype.is_numeric
        return math.prod(tensor.shape) * tensor.dtype.size if known else 0

    operations = [op for op in graph.get_operations() if op.type not in FREE]
    return sum(size(each) for op in operations for each in (*op.inputs, *op.outputs))


def counted(settings, machine, stack) -> dict[str, float]:
    size, extended = settings.batch_size, machine.strategy.extended
    plan = Plan(1000, 100, size, False, stack.depth - 1)
    copy = WorkingCopy(machine, greedy_method(settings), stack, [1], plan)
    (stage,) = copy.stages

    def replica(images, labels):
        maps, _ = copy.stack.propagate(copy.stack.preprocessing.normalize(images), plan.layer)
        return stage.step(maps, labels)[1]

    share = size // REPLICAS, *stack.preprocessing.view.shape
    specs = tf.TensorSpec(share, tf.uint8), tf.TensorSpec(share[:1], tf.int32)
    step = tf.function(lambda *batch: machine.strategy.run(replica, batch), autograph=False)
    reduce = mock.patch.object(extended, "_batch_reduce_to", wraps=extended._batch_reduce_to)
    with reduce as reduced, convolution.plainly():
        graph = step.get_concrete_function(*specs).graph
    return {"all_reduces": reduced.call_count, "gigabytes": moved(graph) / REPLICAS / 1e9}


def measure() -> None:
    settings = settings_of("vgg11", f"--replicas={REPLICAS}", "--precision=bfloat16")
    machine, small = machine_of(settings), settings_of("vgg11", "--batch_size=2")
    steps = settings.epochs[0] * PICTURES / settings.batch_size
    for stack, _, _ in stacks(small):
        blocks, heads = costs.by_layer(stack)
        flops = 2 * (blocks.sum() + 2 * blocks[-1] + 3 * heads[-1]) * settings.batch_size / REPLICAS
        for way in ("keras", "ours"):
            patch = mock.patch.object(synchronized, "normalized", by_keras)
            with patch if way == "keras" else contextlib.nullcontext():
                found = counted(settings, machine, stack)
            seconds = flops / FLOPS + found["gigabytes"] * 1e9 / BYTES_A_SECOND
            seconds += found["all_reduces"] * REDUCE_SECONDS
            found |= {"gigaflops": flops / 1e9, "projected_hours": seconds * steps / 3600}
            record("flagship", {"layer": stack.depth, "way": way} | found, key=["layer", "way"])


if __name__ == "__main__":
    measure()
