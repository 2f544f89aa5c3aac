"""Whether a model of every family in `keras.applications` is cut exactly, and trains in parts.

python -m benchmarks.cutting
"""

import numpy as np

import zoo
from benchmarks.own_models import application

FAMILIES = """ConvNeXtTiny DenseNet121 EfficientNetB0 EfficientNetV2B0 InceptionResNetV2 InceptionV3
MobileNet MobileNetV2 MobileNetV3Small NASNetMobile ResNet50 ResNet50V2 VGG16 Xception"""


def main() -> None:
    pictures = np.random.default_rng(0).uniform(0, 255, (2, 96, 96, 3)).astype("float32")
    for name in FAMILIES.split():
        model, passed = application(name, 96), pictures
        for part in zoo.cut(model, 4):
            passed = part(passed)
        np.testing.assert_array_equal(passed, model(pictures), name)
        local = zoo.Layerwise(model, 4)
        local.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True)
        logs = local.train_on_batch(pictures, np.arange(2), return_dict=True)
        assert np.isfinite(list(logs.values())).all(), name
        print(name, "is cut exactly, and takes a step.", flush=True)


if __name__ == "__main__":
    main()
