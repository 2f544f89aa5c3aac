"""The files that TF Serving reads beside a SavedModel."""

import io
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import prediction_log_pb2

from export.signatures import Endpoint
from zoo.pictures.view import View

WARMUP = "assets.extra/tf_serving_warmup_requests"


def write_warmup(version: Path, name: str, endpoints: Mapping[str, Endpoint], view: View) -> None:
    """A request for each signature, which the server runs before it takes any other."""
    (version / WARMUP).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(os.fsencode(version / WARMUP)) as writer:
        for signature, (_, spec) in endpoints.items():
            if not len(batch := example(spec, view)):
                continue
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.name, request.model_spec.signature_name = name, signature
            request.inputs[spec.name].CopyFrom(tf.make_tensor_proto(batch))
            writer.write(log.SerializeToString())


def example(spec: tf.TensorSpec, view: View) -> np.ndarray:
    """A small batch for a signature. Files take the decoder's two main paths.

    It is empty if no file can have the values that the stack takes.
    """
    rng, scale = np.random.default_rng(0), view.scale
    if spec.name == "latents":
        return rng.uniform(-1, 1, (1, spec.shape[1])).astype("float32")
    values = rng.uniform(scale.low, scale.high, (1, *view.shape))
    values[0, 0, 0] = scale.low  # So that it cannot be taken for floats from 0 to 1.
    if spec.name == "images":
        levels = rng.integers(0, 256, values.shape, "uint8")
        return levels if spec.dtype == tf.uint8 else values.astype("float32")
    if not scale.takes_8_bits:
        deep = values.clip(0, 65535).astype("uint16")
        return tf.image.encode_png(deep).numpy()[: int(scale.accepts(deep)[0])]
    picture, files = Image.fromarray(rng.integers(0, 256, (24, 32, 3), "uint8")), []
    for kind in ("JPEG", "PNG"):
        picture.save(file := io.BytesIO(), kind)
        files.append(file.getvalue())
    return np.array(files, object)
