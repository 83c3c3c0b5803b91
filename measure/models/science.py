"""Models of graphs and of physical fields."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .layers import Layer, Step, chain


def graph_network(nodes: int = 100_000, edges: int = 800_000, width: int = 128) -> Step:
    """Three layers that sum messages along the edges of a random graph, in single precision."""
    sources, targets = torch.randint(nodes, (2, edges))

    def layer() -> Layer:
        own, others = nn.Linear(width, width), nn.Linear(width, width)

        def run(h: Any) -> Any:
            summed = torch.zeros_like(h).index_add_(0, targets, h.index_select(0, sources))
            return F.normalize(F.relu(own(h) + others(summed)))

        return run

    return chain(torch.randn(nodes, width), [layer() for _ in range(3)])


def fourier(batch: int = 8, width: int = 32, side: int = 256) -> Step:
    """Four layers of a Fourier neural operator, in single precision."""

    def layer() -> Layer:
        response = torch.randn(width, side, side // 2 + 1, dtype=torch.cfloat)
        mix = nn.Conv2d(width, width, 1)
        return lambda h: F.gelu(torch.fft.irfft2(torch.fft.rfft2(h) * response) + mix(h))

    return chain(torch.randn(batch, width, side, side), [layer() for _ in range(4)])
