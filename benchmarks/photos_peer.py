"""What a user of `transformers` and scikit-learn would run: frozen features and a linear model.

    python -m benchmarks.photos_peer MODEL SPLITS.npz [--bfloat16]

SPLITS.npz has x_train, y_train, x_test and y_test, with paths or pixels as the x. It prints the
test accuracy. It imports nothing of ours.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from sklearn.linear_model import LogisticRegression

BATCH = 16
# The two ResNets of `timm` that are measured, in the terms of `transformers`.
TIMM = {
    "timm/resnet18.a1_in1k": {
        "layer_type": "basic",
        "depths": [2] * 4,
        "hidden_sizes": [64, 128, 256, 512],
    },
    "timm/resnet50.a1_in1k": {},
}


def model_of(name: str) -> transformers.PreTrainedModel:
    if name not in TIMM:
        return transformers.AutoModel.from_pretrained(name).eval()
    model = transformers.ResNetModel(transformers.ResNetConfig(**TIMM[name])).eval()
    weights = safetensors.torch.load_file(hf_hub_download(name, "model.safetensors"))
    layers = [("conv1", "bn1", model.embedder.embedder)]
    for number, stage in enumerate(model.encoder.stages, 1):
        for index, unit in enumerate(stage.layers):
            at = f"layer{number}.{index}"
            layers += [(f"{at}.conv{n}", f"{at}.bn{n}", e) for n, e in enumerate(unit.layer, 1)]
            if list(unit.shortcut.parameters()):
                layers.append((f"{at}.downsample.0", f"{at}.downsample.1", unit.shortcut))
    for convolution, norm, layer in layers:
        for prefix, module in ((convolution, layer.convolution), (norm, layer.normalization)):
            module.load_state_dict({key: weights[f"{prefix}.{key}"] for key in module.state_dict()})
    return model


def pixels_of(name: str) -> Callable[[Sequence[Image.Image]], torch.Tensor]:
    """A model's own preprocessing."""
    if name in TIMM:
        own = json.loads(Path(hf_hub_download(name, "config.json")).read_text())["pretrained_cfg"]
        processor = transformers.ConvNextImageProcessorPil(
            size={"shortest_edge": own["input_size"][1]},
            crop_pct=own["crop_pct"],
            image_mean=own["mean"],
            image_std=own["std"],
        )
    else:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
    return lambda pictures: processor(pictures, return_tensors="pt")["pixel_values"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("splits")
    parser.add_argument("--bfloat16", action="store_true")
    given = parser.parse_args()
    dtype = torch.bfloat16 if given.bfloat16 else torch.float32
    model = model_of(given.model).to(dtype, memory_format=torch.channels_last)
    pixels, data = pixels_of(given.model), np.load(given.splits)

    def opened(item: np.ndarray) -> Image.Image:
        return (Image.fromarray(item.squeeze()) if item.ndim else Image.open(item)).convert("RGB")

    @torch.inference_mode()
    def features(items: np.ndarray) -> np.ndarray:
        found = []
        for start in range(0, len(items), BATCH):
            batch = pixels([opened(item) for item in items[start : start + BATCH]])
            outputs = model(batch.to(dtype, memory_format=torch.channels_last))
            is_resnet = model.config.model_type == "resnet"
            vectors = outputs.pooler_output if is_resnet else outputs.last_hidden_state[:, 0]
            found.append(vectors.flatten(1).float().numpy())
        return np.concatenate(found)

    classifier = LogisticRegression(max_iter=1000).fit(features(data["x_train"]), data["y_train"])
    print(classifier.score(features(data["x_test"]), data["y_test"]))


if __name__ == "__main__":
    main()
