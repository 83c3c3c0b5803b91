"""Whole steps of training."""


from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from .layers import Layer, Step, noise


def language_training(batch: int = 16, length: int = 512, width: int = 512, words: int = 8192) -> Step:
    """The forward pass, the backward pass and the update of a small language model."""
    layer = nn.TransformerEncoderLayer(width, 8, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
    body = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    net = nn.Sequential(body, nn.Linear(width, words)).bfloat16()
    x, labels = noise(batch, length, width).bfloat16(), torch.randint(words, (batch * length,))
    weights = list(net.parameters())

    def step() -> object:
        with torch.enable_grad():
            gradients = torch.autograd.grad(F.cross_entropy(net(x).flatten(0, 1), labels), weights)
        return torch._foreach_add_(weights, gradients, alpha=-1e-4)

    return step


def batch_statistics(norm: Any) -> Layer:
    """PyTorch's own kernels: the blocks of cuDNN's wait for each other, and may not all fit in a partition."""
    state = (norm.weight, norm.bias, norm.running_mean, norm.running_var)
    return lambda h: torch.native_batch_norm(h, *state, True, norm.momentum, norm.eps)[0]


def classifier_training(batch: int = 32) -> Step:
    """One step of ResNet-50 in mixed precision, with batch statistics and AdamW."""
    net = torchvision.models.get_model("resnet50").to(memory_format=torch.channels_last)
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.forward = batch_statistics(module)
    x = torch.randn(batch, 3, 224, 224).to(memory_format=torch.channels_last)
    labels, weights = torch.randint(1000, (batch,)), list(net.parameters())
    optimiser = torch.optim.AdamW(weights, 1e-4, fused=True, capturable=True)

    def step() -> object:
        with torch.enable_grad(), torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            loss = F.cross_entropy(net(x), labels)
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights)):
            # The fused update needs a gradient to be laid out like its weight.
            alike = gradient.stride() == weight.stride()
            weight.grad = gradient if alike else torch.empty_like(weight).copy_(gradient)
        optimiser.step()
        return optimiser.zero_grad()

    return step
