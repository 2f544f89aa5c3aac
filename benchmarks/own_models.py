"""Ordinary Keras models, as a user would write them, for the benchmarks of `zoo.Layerwise`."""

import keras
from keras import layers


def resnet32(side: int = 32) -> keras.Model:
    """He et al.'s network for CIFAR-10, with projections on the two shortcuts that shrink."""

    def normalized(maps: keras.KerasTensor, width: int, size: int, stride: int = 1):
        convolution = layers.Conv2D(
            width, size, stride, "same", use_bias=False, kernel_initializer="he_normal"
        )
        return layers.BatchNormalization(momentum=0.9)(convolution(maps))

    pictures = keras.Input((side, side, 3))
    maps = layers.ReLU()(normalized(layers.Rescaling(1 / 64, -1.9)(pictures), 16, 3))
    for width in (16, 32, 64):
        for _ in range(5):
            stride = width // maps.shape[-1]
            branch = normalized(layers.ReLU()(normalized(maps, width, 3, stride)), width, 3)
            shortcut = maps if stride == 1 else normalized(maps, width, 1, stride)
            maps = layers.ReLU()(layers.Add()([branch, shortcut]))
    logits = layers.Dense(10, dtype="float32")(layers.GlobalAveragePooling2D()(maps))
    return keras.Model(pictures, logits, name="resnet32")


def transformer(states: keras.KerasTensor, depth: int, heads: int, classes: int):
    """Logits from tokens (B, T, C), through pre-norm blocks and a mean."""
    width = states.shape[-1]
    states = Positions()(states)
    for _ in range(depth):
        normal = layers.LayerNormalization()(states)
        states += layers.MultiHeadAttention(heads, width // heads)(normal, normal)
        hidden = layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(states))
        states += layers.Dense(width)(hidden)
    pooled = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(states))
    return layers.Dense(classes)(pooled)


class Positions(layers.Layer):
    """Adds a learned vector for each position."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(shape[1:], keras.initializers.RandomNormal(stddev=0.02))

    def call(self, states):
        return states + self.table


def vision_transformer(side: int, width: int = 192, depth: int = 12) -> keras.Model:
    """By default ViT-Ti/16, with a mean in place of the class token."""
    pictures = keras.Input((side, side, 3))
    tokens = layers.Reshape((-1, width))(layers.Conv2D(width, 16, 16)(pictures))
    return keras.Model(pictures, transformer(tokens, depth, width // 64, 10), name="vit_tiny")


def application(name: str, side: int) -> keras.Model:
    """A model of `keras.applications`, untrained, for ten classes."""
    return getattr(keras.applications, name)(weights=None, input_shape=(side, side, 3), classes=10)


def row_transformer() -> keras.Model:
    """Four blocks that read a picture of 28 x 28 as a sequence of rows."""
    rows = keras.Input((28, 28))
    return keras.Model(rows, transformer(layers.Dense(48)(rows), 4, 3, 10))


def row_lstm() -> keras.Model:
    """Four LSTMs that read it likewise."""
    recurrent = [layers.LSTM(48, return_sequences=number < 3) for number in range(4)]
    return keras.Sequential([keras.Input((28, 28)), *recurrent, layers.Dense(10)])


def shallow_convnet() -> keras.Model:
    """Five convolutions and a mean, for pictures of 28 x 28 without a channel axis."""
    steps = [layers.Reshape((28, 28, 1))]
    for width, stride in ((16, 1), (32, 2), (32, 1), (64, 2), (64, 1)):
        steps.append(layers.Conv2D(width, 3, stride, "same", use_bias=False))
        steps += layers.BatchNormalization(momentum=0.9), layers.ReLU()
    pooling = layers.GlobalAveragePooling2D()
    return keras.Sequential([keras.Input((28, 28)), *steps, pooling, layers.Dense(10)])


def perceptron() -> keras.Model:
    """Eight hidden layers from ten numbers to one."""
    hidden = [layers.Dense(128, "relu") for _ in range(8)]
    return keras.Sequential([keras.Input((10,)), *hidden, layers.Dense(1)])


def unet(side: int, classes: int) -> keras.Model:
    """Three levels of two convolutions each way, with skip connections."""

    def twice(maps: keras.KerasTensor, width: int) -> keras.KerasTensor:
        for _ in range(2):
            maps = layers.Conv2D(width, 3, padding="same", use_bias=False)(maps)
            maps = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(maps))
        return maps

    maps = pictures = keras.Input((side, side, 1))
    skips = []
    for width in (16, 32, 64):
        skips.append(twice(maps, width))
        maps = layers.MaxPooling2D()(skips[-1])
    maps = twice(maps, 128)
    for skip in reversed(skips):
        rising = layers.Conv2DTranspose(skip.shape[-1], 2, 2)(maps)
        maps = twice(layers.Concatenate()([rising, skip]), skip.shape[-1])
    return keras.Model(pictures, layers.Conv2D(classes, 1, dtype="float32")(maps))
