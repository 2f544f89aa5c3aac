"""The peer for training speed: Keller Jordan's airbench94_muon recipe, in PyTorch.

    python -m benchmarks.airbench CIFAR10.npz [--seed 0] [--precision bfloat16]

It is written from the recipe's description, and trains end to end on a GPU if there is one. It
prints the accuracy on single views of the test pictures, and imports nothing of ours.
"""

import argparse
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTHS, EPOCHS, BATCH, SHIFT = (64, 256, 256), 8, 2000, 2
BIAS_EPOCHS = 3


class Network(nn.Module):
    """A frozen whitening of 2 x 2 patches, three groups of two convolutions, and a linear layer."""

    def __init__(self, sample: Tensor, classes: int = 10) -> None:
        super().__init__()
        patches = functional.unfold(sample, 2).transpose(1, 2).flatten(0, 1)
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (directions / (variances + 5e-4).sqrt()).T.unflatten(1, (-1, 2, 2))
        self.register_buffer("whitening", torch.cat([filters, -filters]))
        self.bias = nn.Parameter(torch.zeros(2 * len(filters)))
        self.groups, width = nn.Sequential(), len(self.bias)
        for wider in WIDTHS:
            self.groups.extend([_convolution(width, wider), nn.MaxPool2d(2), *_activation(wider)])
            self.groups.extend([_convolution(wider, wider), *_activation(wider)])
            width = wider
        self.linear = nn.Parameter(torch.randn(width, classes))

    def forward(self, pictures: Tensor) -> Tensor:
        maps = functional.gelu(functional.conv2d(pictures, self.whitening, self.bias))
        return self.groups(maps).amax((2, 3)) @ self.linear / len(self.linear)


def _convolution(inputs: int, outputs: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight.data[:inputs])
    return layer


def _activation(width: int) -> list[nn.Module]:
    norm = nn.BatchNorm2d(width, eps=1e-12, momentum=0.4)
    norm.weight.requires_grad = False
    return [norm, nn.GELU()]


def orthogonalized(matrix: Tensor) -> Tensor:
    """Three quintic Newton-Schulz iterations on a matrix that is wider than it is tall."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


class Trainer:
    """Muon for the kernels, and Nesterov's momentum on the summed loss for the other weights."""

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        self.network, self.dtype = network, dtype
        learned = [each for each in network.groups.parameters() if each.requires_grad]
        self.momenta = {each: torch.zeros_like(each) for each in learned if each.ndim == 4}
        vectors = [each for each in learned if each.ndim == 1]
        self.rates = 0.053, 0.053, 0.67
        groups = zip(([network.bias], vectors, [network.linear]), self.rates, strict=True)
        options = [{"params": each, "weight_decay": 0.004 / rate} for each, rate in groups]
        self.sgd = torch.optim.SGD(options, momentum=0.85, nesterov=True)

    def logits(self, pictures: Tensor) -> Tensor:
        with torch.autocast(pictures.device.type, self.dtype, self.dtype != torch.float32):
            return self.network(pictures.contiguous(memory_format=torch.channels_last)).float()

    def step(self, pictures: Tensor, labels: Tensor, done: float) -> None:
        """Take a step, at this fraction of the run."""
        bias_left = 1 - done * EPOCHS / BIAS_EPOCHS
        self.network.bias.requires_grad = bias_left > 0
        logits = self.logits(pictures)
        functional.cross_entropy(logits, labels, label_smoothing=0.2, reduction="sum").backward()
        shares = bias_left, 1 - done, 1 - done
        for group, rate, share in zip(self.sgd.param_groups, self.rates, shares, strict=True):
            group["lr"] = rate * share
        self.sgd.step()
        with torch.no_grad():
            for kernel, momentum in self.momenta.items():
                direction = kernel.grad + 0.6 * momentum.mul_(0.6).add_(kernel.grad)
                change = orthogonalized(direction.flatten(1).to(self.dtype)).view(kernel.shape)
                kernel.mul_(math.sqrt(len(kernel)) / kernel.norm())
                kernel.sub_(change, alpha=0.24 * (1 - done))
        self.network.zero_grad()


def batches(pictures: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Shuffled and shifted pictures, each of which is flipped in every other epoch."""
    count, device = len(pictures), pictures.device
    padded = functional.pad(pictures, [SHIFT] * 4, "reflect").permute(0, 2, 3, 1).contiguous()
    flipped, cells = torch.rand(count, 1, device=device) < 0.5, torch.arange(32, device=device)
    for _ in range(EPOCHS):
        flipped = ~flipped
        for chosen in torch.randperm(count, device=device)[: count // BATCH * BATCH].split(BATCH):
            rows, columns = cells + torch.randint(2 * SHIFT + 1, (2, BATCH, 1), device=device)
            columns = torch.where(flipped[chosen], columns.flip(1), columns)
            views = padded[chosen[:, None, None], rows[:, :, None], columns[:, None]]
            yield views.permute(0, 3, 1, 2), labels[chosen]


def accuracy(data: dict[str, np.ndarray], seed: int, dtype: torch.dtype) -> float:
    """Train a network from nothing, and score it."""
    torch.manual_seed(seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    train, labels, test, truth = (
        torch.from_numpy(data[name]).to(device)
        for name in ("x_train", "y_train", "x_test", "y_test")
    )
    deviation, mean = torch.std_mean(train[:5000].float(), (0, 1, 2))
    train, test = (((each - mean) / deviation).permute(0, 3, 1, 2) for each in (train, test))
    network = Network(train[:5000]).to(device, memory_format=torch.channels_last)
    trainer, steps = Trainer(network, dtype), EPOCHS * (len(train) // BATCH)
    for step, batch in enumerate(batches(train.to(dtype), labels.flatten().long())):
        trainer.step(*batch, done=step / steps)
    network.eval()
    with torch.inference_mode():
        answers = torch.cat([trainer.logits(each).argmax(1) for each in test.split(500)])
    return (answers == truth.flatten()).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", choices=["bfloat16", "float32"], default="bfloat16")
    given = parser.parse_args()
    print(accuracy(dict(np.load(given.data)), given.seed, getattr(torch, given.precision)))


if __name__ == "__main__":
    main()
