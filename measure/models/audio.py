"""Models that read or make sound."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .layers import Layer, Step, chain, encoder_layer, noise


def speech() -> Step:
    """The encoder of Whisper-base, on eight clips of 30 s."""
    first = nn.Conv1d(80, 512, 3, padding=1, dtype=torch.half)
    second = nn.Conv1d(512, 512, 3, 2, 1, dtype=torch.half)
    embed: list[Layer] = [lambda x: F.gelu(second(F.gelu(first(x)))).transpose(1, 2).contiguous()]
    return chain(noise(8, 80, 3000), embed + [encoder_layer(512, 8) for _ in range(6)])


def vocoder(batch: int = 8, frames: int = 256) -> Step:
    """The generator of HiFi-GAN V1, which turns spectrograms into sound."""

    def wave(inputs: int, outputs: int, size: int, dilation: int = 1) -> Layer:
        run = nn.Conv1d(inputs, outputs, size, 1, size // 2 * dilation, dilation, dtype=torch.half)
        return lambda h: run(F.leaky_relu(h, 0.1))

    def stage(width: int, rate: int) -> Layer:
        longer = nn.ConvTranspose1d(2 * width, width, 2 * rate, rate, rate // 2, dtype=torch.half)
        branches = [[(wave(width, width, n, d), wave(width, width, n)) for d in (1, 3, 5)] for n in (3, 7, 11)]

        def run(h: Any) -> Any:
            h, ends = longer(F.leaky_relu(h, 0.1)), []
            for branch in branches:
                ends.append(h)
                for first, second in branch:
                    ends[-1] = ends[-1] + second(first(ends[-1]))
            return (ends[0] + ends[1] + ends[2]) / 3

        return run

    stages = [stage(256, 8), stage(128, 8), stage(64, 2), stage(32, 2)]
    return chain(noise(batch, 80, frames), [wave(80, 512, 7), *stages, wave(32, 1, 7), torch.tanh])
