"""How evenly `zoo.cut` shares out memory, and whether it cuts every family of Keras's exactly.

    python -m benchmarks.cutting

A part's memory is the peak that TensorFlow's allocator reports for one gradient step on it alone.
"""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import zoo
from benchmarks.common import record

FAMILIES = """ConvNeXtTiny DenseNet121 EfficientNetB0 EfficientNetV2B0 InceptionResNetV2 InceptionV3
MobileNet MobileNetV2 MobileNetV3Small NASNetMobile ResNet50 ResNet50V2 VGG16 Xception"""
SIDE, BATCH = 160, 32


def vision_transformer(width: int = 192, depth: int = 12) -> keras.Model:
    inputs = keras.Input((SIDE, SIDE, 3))
    states = layers.Reshape((-1, width))(layers.Conv2D(width, 16, 16)(inputs))
    for _ in range(depth):
        normal = layers.LayerNormalization()(states)
        states += layers.MultiHeadAttention(3, width // 3)(normal, normal)
        hidden = layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(states))
        states += layers.Dense(width)(hidden)
    pooled = layers.GlobalAveragePooling1D()(states)
    return keras.Model(inputs, layers.Dense(10)(pooled), name="vit_tiny")


def application(name: str, side: int) -> keras.Model:
    return getattr(keras.applications, name)(weights=None, input_shape=(side, side, 3), classes=10)


def step_memory(model: keras.Model) -> float:
    shapes = [(BATCH, *tensor.shape[1:]) for tensor in model.inputs]

    @tf.function(autograph=False)
    def step() -> list[tf.Tensor]:
        inputs = [tf.random.normal(shape) for shape in shapes]
        with tf.GradientTape() as tape:
            outputs = model(inputs if len(inputs) > 1 else inputs[0], training=True)
            loss = sum(tf.reduce_mean(tf.square(each)) for each in tf.nest.flatten(outputs))
        return [tf.norm(each) for each in tape.gradient(loss, model.trainable_weights)]

    tf.config.experimental.reset_memory_stats("CPU:0")
    before = tf.config.experimental.get_memory_info("CPU:0")["current"]
    step()
    return (tf.config.experimental.get_memory_info("CPU:0")["peak"] - before) / 1e6


def main() -> None:
    pictures = np.random.default_rng(0).uniform(0, 255, (2, 96, 96, 3)).astype("float32")
    for name in FAMILIES.split():
        model, passed = application(name, 96), pictures
        for part in zoo.cut(model, 4):
            passed = part(passed)
        np.testing.assert_array_equal(passed, model(pictures), name)
    for model in (application("ResNet50", SIDE), vision_transformer()):
        whole = step_memory(model)
        for count in (4, 8):
            shares = [step_memory(part) / whole for part in zoo.cut(model, count)]
            row = {"model": model.name, "parts": count}
            found = {"whole_megabytes": whole, "smallest": min(shares), "largest": max(shares)}
            record("cutting", row | found, key=list(row))


if __name__ == "__main__":
    main()
