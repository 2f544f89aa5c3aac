"""A stage of a greedy network in ordinary PyTorch, with the weights of one of our stacks."""

import math

import torch
from torch import nn


def _tensor(variable) -> torch.Tensor:
    return torch.tensor(variable.numpy())


class _Invertible(nn.Module):
    def forward(self, maps):
        return torch.cat([maps[:, :, row::2, col::2] for row in (0, 1) for col in (0, 1)], 1)


class _FlattenChannelsLast(nn.Module):
    def forward(self, maps):
        return maps.permute(0, 2, 3, 1).flatten(1)


def _block(block) -> nn.Module:
    size, _, inputs, filters = block.kernel.shape
    padding = size // 2 if block.padding == "same" else 0
    conv = nn.Conv2d(inputs, filters, size, padding=padding, bias=block.use_bias)
    conv.weight.data = _tensor(block.kernel).permute(3, 2, 0, 1).contiguous()
    if block.use_bias:
        conv.bias.data = _tensor(block.bias)
    before = {"none": [], "invertible": [_Invertible()], "max": [nn.MaxPool2d(2, ceil_mode=True)]}
    norm = [] if block.norm is None else [nn.BatchNorm2d(filters)]
    return nn.Sequential(*before[block.downsample], conv, *norm, nn.ReLU(inplace=True))


def _head(head, maps) -> nn.Module:
    shrunk = [math.ceil(side / head.shrink) for side in maps[1:3]]
    parts = [nn.AdaptiveAvgPool2d(shrunk)] if head.shrink > 1 else []
    parts += map(_block, head.blocks)
    parts.append(nn.AdaptiveAvgPool2d(2) if head.grid else nn.MaxPool2d(2, ceil_mode=True))
    if head.norm is not None:
        parts.append(nn.BatchNorm2d(head.norm.mean.shape[0]))
    parts.append(_FlattenChannelsLast())
    for dense in head.dense:
        linear = nn.Linear(*dense.kernel.shape)
        linear.weight.data = _tensor(dense.kernel).T.contiguous()
        linear.bias.data = _tensor(dense.bias)
        parts += [linear, nn.ReLU(inplace=True)]
    return nn.Sequential(*parts[:-1])


class TorchStage:
    """The top layer of an untrained stack of the paper's kind, on its frozen prefix.

    Plain is float32, as the authors train. Tuned is channels-last, in bfloat16.
    """

    def __init__(self, stack, tuned: bool, device: str) -> None:
        self.tuned, self.device = tuned, device
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        top = _block(stack.blocks[-1]), _head(stack.heads[-1], stack.map_shape(stack.depth))
        self.prefix = nn.Sequential(*map(_block, stack.blocks[:-1])).eval()
        self.top = nn.Sequential(*top)
        for part in (self.prefix, self.top):
            part.to(device, memory_format=self.layout)
        self.optimizer = torch.optim.SGD(self.top.parameters(), 1e-3, 0.9, weight_decay=1e-4)

    def batch(self, inputs, labels):
        inputs = torch.tensor(inputs, device=self.device).permute(0, 3, 1, 2)
        labels = torch.tensor(labels, device=self.device).long()
        return inputs.contiguous(memory_format=self.layout), labels

    def step(self, inputs, labels) -> torch.Tensor:
        with torch.autocast(self.device, torch.bfloat16, enabled=self.tuned):
            with torch.no_grad():
                maps = self.prefix(inputs)
            loss = nn.functional.cross_entropy(self.top(maps), labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def kernel_gradient(self):
        """The block's, in Keras's layout."""
        return next(self.top.parameters()).grad.permute(2, 3, 1, 0).cpu().numpy()
