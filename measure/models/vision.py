"""Models that read or make images and video."""

from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from .layers import Layer, Step, chain, conv, encoder_layer, linear, noise


def classifier(name: str, batch: int, side: int, channels_last: bool = False, half: bool = True) -> Step:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    dtype = torch.half if half else torch.float
    net = torchvision.models.get_model(name).eval().to(dtype=dtype, memory_format=layout)
    return chain(noise(batch, 3, side, side).to(dtype=dtype, memory_format=layout), [net])


def vit() -> Step:
    """ViT-L/16 cut to twelve layers, on 16 images."""
    patches = nn.Conv2d(3, 1024, 16, 16, dtype=torch.half)
    embed: list[Layer] = [lambda x: patches(x).flatten(2).transpose(1, 2).contiguous()]
    return chain(noise(16, 3, 224, 224), embed + [encoder_layer(1024, 16) for _ in range(12)])


def segmentation() -> Step:
    """DeepLabV3 on ResNet-50, with its dilated convolutions, giving each pixel of four images a class."""
    net = torchvision.models.get_model("deeplabv3_resnet50", weights_backbone=None).eval().half()
    return chain(noise(4, 3, 512, 512), [net, lambda scores: scores["out"].argmax(1)])


def video() -> Step:
    """An 18-layer network of three-dimensional convolutions, on eight clips of 16 frames."""
    return chain(noise(8, 3, 16, 112, 112), [torchvision.models.get_model("r3d_18").eval().half()])


def residual(inputs: int, outputs: int) -> Layer:
    first, second = conv(inputs, outputs), conv(outputs, outputs)
    skip = conv(inputs, outputs, 1) if inputs != outputs else nn.Identity()
    before, between = nn.GroupNorm(32, inputs, dtype=torch.half), nn.GroupNorm(32, outputs, dtype=torch.half)
    return lambda h: skip(h) + second(F.silu(between(first(F.silu(before(h))))))


def unet() -> Step:
    """One denoising step of a small latent-diffusion U-Net, with attention at its lowest level."""
    enter, leave, middle = conv(4, 320), conv(320, 4), encoder_layer(1280, 20)
    down = [residual(320, 320), residual(320, 640), residual(640, 1280)]
    shrink = [conv(320, 320, stride=2), conv(640, 640, stride=2)]
    up = [residual(1280 + 640, 640), residual(640 + 320, 320)]

    def run(x: Any) -> Any:
        h, skips = enter(x), []
        for block, smaller in zip(down, shrink):
            skips.append(block(h))
            h = smaller(skips[-1])
        h = down[-1](h)
        h = middle(h.flatten(2).transpose(1, 2).contiguous()).transpose(1, 2).reshape(h.shape).contiguous()
        for block in up:
            h = block(torch.cat([F.interpolate(h, scale_factor=2.0), skips.pop()], 1))
        return leave(h)

    return chain(noise(8, 4, 64, 64), [run])


def radiance_field(rays: int = 8192, samples: int = 96, width: int = 256) -> Step:
    """Renders rays through a NeRF: encoded positions, eight dense layers, and compositing along each ray."""
    origins, depths, octaves = torch.randn(rays, 1, 3), torch.linspace(2, 6, samples), 2.0 ** torch.arange(10)
    trunk = [linear(inputs, width) for inputs in (63, width, width, width, width, width + 63, width, width)]
    density, shade, colour = linear(width, 1), linear(width + 27, width // 2), linear(width // 2, 3)

    def encode(x: Any, count: int) -> Any:
        angles = (x.unsqueeze(-1) * octaves[:count]).flatten(-2)
        return torch.cat([x, angles.sin(), angles.cos()], -1).half()

    def run(directions: Any) -> Any:
        h = points = encode(origins + directions * depths.unsqueeze(-1), 10)
        for number, layer in enumerate(trunk):
            h = F.relu(layer(torch.cat([h, points], -1) if number == 5 else h))
        view = encode(directions, 4).expand(-1, samples, -1)
        colours = colour(F.relu(shade(torch.cat([h, view], -1)))).sigmoid()
        clear = torch.exp(F.relu(density(h)).float() * (-4 / samples))
        return ((1 - clear) * F.pad(clear, (0, 0, 1, -1), value=1.0).cumprod(1) * colours).sum(1)

    return chain(F.normalize(torch.randn(rays, 1, 3), dim=-1), [run])
