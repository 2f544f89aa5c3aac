"""Our layers as Keras-on-JAX beside PyTorch, on a GPU. It needs no TensorFlow.

    KERAS_BACKEND=jax XLA_PYTHON_CLIENT_PREALLOCATE=false python -m benchmarks.gpu [PART ...]

The parts: `agreement` holds a stage's loss and gradient against PyTorch's in float32, `fit` trains
the quickstart network with `model.fit`, `speedrun` times a step of airbench's network on both
sides, and a config's name times a step of each of its stages.
"""

import itertools
import sys
from pathlib import Path

import jax
import keras
import numpy as np
import torch

import zoo
from benchmarks import airbench
from benchmarks.common import best_seconds, record
from benchmarks.networks import settings_of, stacks
from benchmarks.torch_peer import TorchStage
from trainers.wiring.networks import architecture_of

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HARDWARE = jax.devices()[0].device_kind
SAMPLE = Path(__file__).parents[1] / "export/data/sample/fashion_mnist.npz"
STEPS = 10


def top_stage(stack: zoo.Stack, policy: str) -> keras.Model:
    """The last block and head, on the folded blocks beneath."""
    layers = [*(block.frozen() for block in stack.blocks[:-1]), stack.blocks[-1], stack.heads[-1]]
    copies = [zoo.layers.clone(layer, policy) for layer in layers]
    return keras.Sequential([keras.Input(stack.map_shape(0)[1:]), *copies])


def gradient_function(model: keras.Model):
    def loss(weights, state, inputs, labels):
        logits, state = model.stateless_call(weights, state, inputs, training=True)
        return keras.ops.sparse_categorical_crossentropy(labels, logits, True).mean(), state

    return jax.value_and_grad(loss, has_aux=True)


def values(variables):
    return [variable.value for variable in variables]


def agreement() -> None:
    torch.backends.cudnn.allow_tf32 = False
    for config, depth in (("cifar10_k1", 3), ("cifar10_k3", 3), ("vgg11", 2)):
        *_, (stack, inputs, labels) = stacks(
            settings_of(config, f"--max_layers={depth}", "--batch_size=8")
        )
        model, peer = top_stage(stack, "float32"), TorchStage(stack, False, DEVICE)
        weights = values(model.trainable_variables), values(model.non_trainable_variables)
        with jax.default_matmul_precision("highest"):
            (loss, _), (ours, *_) = jax.jit(gradient_function(model))(*weights, inputs, labels)
        peer_loss, theirs = float(peer.step(*peer.batch(inputs, labels))), peer.kernel_gradient()
        row = {
            "config": config,
            "layer": depth,
            "loss_error": abs(float(loss) / peer_loss - 1),
            "gradient_error": float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)),
        }
        record("gpu_agreement", row | {"hardware": HARDWARE}, key=["config"])
    torch.backends.cudnn.allow_tf32 = True


def fit() -> None:
    data = np.load(SAMPLE)
    settings = settings_of("quickstart")
    preprocessing = zoo.layers.Preprocessing((28, 28), [0.29], [0.35])
    stack = zoo.Stack(preprocessing, class_names=data["class_names"].tolist())
    inputs, labels = preprocessing(data["x_train"]), data["y_train"]
    targets = keras.utils.to_categorical(labels)
    for index, epochs in enumerate(map(int, settings.epochs)):
        stack = architecture_of(settings).extend(stack, index)
        model = top_stage(stack, "mixed_bfloat16")
        rate = zoo.optimizers.Triangle(0.1, epochs * len(labels) // 120)
        loss = keras.losses.CategoricalCrossentropy(True, settings.label_smoothing)
        model.compile(zoo.optimizers.OrthogonalSGD(rate), loss)
        model.fit(np.asarray(inputs), targets, batch_size=120, epochs=epochs, verbose=0)
        stack.blocks[-1].set_weights(model.layers[-2].get_weights())
        stack.heads[-1].set_weights(model.layers[-1].get_weights())
        accuracy = float(
            np.mean(stack.predict(data["x_test"], batch_size=1000).argmax(1) == data["y_test"])
        )
        row = {"layer": index + 1, "accuracy": accuracy, "hardware": HARDWARE}
        record("gpu_fit", row, key=["layer"])


def our_step_seconds(model: keras.Model, optimizer: keras.Optimizer, inputs, labels) -> float:
    optimizer.build(model.trainable_variables)
    gradient = gradient_function(model)

    def step(carried, inputs, labels):
        weights, state, moments = carried
        (_, state), gradients = gradient(weights, state, inputs, labels)
        gradients = [g + 1e-4 * w for g, w in zip(gradients, weights, strict=True)]
        weights, moments = optimizer.stateless_apply(moments, gradients, weights)
        return weights, state, moments

    step, batch = jax.jit(step, donate_argnums=0), jax.device_put((inputs, labels))
    groups = model.trainable_variables, model.non_trainable_variables, optimizer.variables
    carried = jax.tree.map(jax.numpy.copy, tuple(map(values, groups)))

    def steps() -> None:
        nonlocal carried
        for _ in range(STEPS):
            carried = step(carried, *batch)
        jax.block_until_ready(carried)

    return best_seconds(steps, 3) / STEPS


def peer_step_seconds(stack: zoo.Stack, inputs, labels, tuned: bool) -> float:
    peer = TorchStage(stack, tuned, DEVICE)
    batch = peer.batch(inputs, labels)
    seconds = best_seconds(lambda: [peer.step(*batch) for _ in range(STEPS)][-1].item(), 3)
    torch.cuda.empty_cache()
    return seconds / STEPS


def time_stages(config: str) -> None:
    torch.backends.cudnn.benchmark = True
    for stack, inputs, labels in stacks(settings_of(config)):
        ours = top_stage(stack, "mixed_bfloat16"), keras.optimizers.SGD(1e-3, 0.9)
        row = {
            "config": config,
            "layer": stack.depth,
            "keras_on_jax_ms": 1e3 * our_step_seconds(*ours, inputs, labels),
            "torch_plain_ms": 1e3 * peer_step_seconds(stack, inputs, labels, tuned=False),
            "torch_tuned_ms": 1e3 * peer_step_seconds(stack, inputs, labels, tuned=True),
        }
        record("gpu_steps", row | {"hardware": HARDWARE}, key=["config", "layer"])


def speedrun() -> None:
    """A step of airbench's six convolutions with orthogonalised updates, at its batch size."""
    rng, policy = np.random.default_rng(0), "mixed_bfloat16"
    inputs = rng.standard_normal((airbench.BATCH, 32, 32, 3), np.float32)
    labels, found = rng.integers(10, size=len(inputs)), {}
    for frozen, precision in ((0, "float32"), (0, "bfloat16"), (3, "bfloat16")):
        blocks = [zoo.layers.GreedyBlock(24, kernel_size=2, batch_norm=False, dtype=policy)]
        for width, downsample in itertools.product(airbench.WIDTHS, ("max_after", "none")):
            blocks.append(zoo.layers.GreedyBlock(width, downsample, dtype=policy))
        for block in blocks[: 1 + frozen]:
            block.trainable = False
        head = zoo.layers.AuxiliaryHead(10, pooled_norm="features", dtype=policy)
        model = keras.Sequential([keras.Input(inputs.shape[1:]), *blocks, head])
        optimizer = zoo.optimizers.OrthogonalSGD(precision=precision)
        way = f"ours with {frozen} frozen and {precision} updates"
        found[way] = our_step_seconds(model, optimizer, inputs, labels)
    torch.backends.cudnn.benchmark = True
    pictures = torch.from_numpy(inputs).permute(0, 3, 1, 2).to(DEVICE)
    network = airbench.Network(pictures).to(DEVICE, memory_format=torch.channels_last)
    peer = airbench.Trainer(network, torch.bfloat16)
    batch = pictures.bfloat16(), torch.from_numpy(labels).to(DEVICE)

    def steps() -> None:
        for _ in range(STEPS):
            peer.step(*batch, done=0.5)
        network.linear.sum().item()

    found["peer"] = best_seconds(steps) / STEPS
    network.compile()
    found["peer compiled"] = best_seconds(steps) / STEPS
    for way, seconds in found.items():
        row = {"way": way, "milliseconds": 1e3 * seconds, "hardware": HARDWARE}
        record("gpu_speedrun", row, key=["way"])


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (agreement, fit, speedrun)}
    for part in sys.argv[1:] or [*PARTS, "cifar10_k1", "cifar10_k3", "vgg11"]:
        PARTS[part]() if part in PARTS else time_stages(part)
