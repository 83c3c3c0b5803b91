"""What the models are built from."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

Step = Callable[[], object]
Layer = Callable[[Any], Any]


def noise(*shape: int) -> Any:
    return torch.randn(*shape, dtype=torch.half)


def linear(inputs: int, outputs: int, bias: bool = True) -> Any:
    return nn.Linear(inputs, outputs, bias=bias, dtype=torch.half)


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Any:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, dtype=torch.half)


def chain(x: Any, layers: list[Layer]) -> Step:
    def step() -> object:
        h = x
        for layer in layers:
            h = layer(h)
        return h

    return step


def attention(width: int, heads: int, causal: bool = False) -> Layer:
    query, key, value, out = (linear(width, width) for _ in range(4))

    def run(h: Any) -> Any:
        q, k, v = (part(h).unflatten(-1, (heads, -1)).transpose(1, 2) for part in (query, key, value))
        return out(F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2))

    return run


def encoder_layer(width: int, heads: int, norm_first: bool = True, causal: bool = False) -> Layer:
    attend, up, down = attention(width, heads, causal), linear(width, 4 * width), linear(4 * width, width)
    first, second = (nn.LayerNorm(width, dtype=torch.half) for _ in range(2))

    def run(h: Any) -> Any:
        if norm_first:
            h = h + attend(first(h))
            return h + down(F.gelu(up(second(h))))
        h = first(attend(h) + h)
        return second(down(F.gelu(up(h))) + h)

    return run
