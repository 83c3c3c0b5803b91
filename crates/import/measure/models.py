"""Models of different kinds with random weights, each as a function that runs one job.

They are built on the default device and need no network.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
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


def vision(name: str, batch: int, side: int, channels_last: bool = False, half: bool = True) -> Step:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    dtype = torch.half if half else torch.float
    net = torchvision.models.get_model(name).eval().to(dtype=dtype, memory_format=layout)
    return chain(noise(batch, 3, side, side).to(dtype=dtype, memory_format=layout), [net])


def feed_forward(tokens: int, width: int = 4096, inner: int = 11008, depth: int = 16) -> Step:
    """The feed-forward layers of a language model, by default one of 7B parameters."""

    def layer() -> Layer:
        gate, up, down = noise(inner, width) * 0.01, noise(inner, width) * 0.01, noise(width, inner) * 0.01

        def run(h: Any) -> Any:
            n = F.rms_norm(h, (width,))
            return h + F.linear(F.silu(F.linear(n, gate)) * F.linear(n, up), down)

        return run

    return chain(noise(tokens, width), [layer() for _ in range(depth)])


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


def bert() -> Step:
    return chain(noise(32, 384, 768), [encoder_layer(768, 12, norm_first=False) for _ in range(12)])


def gpt_prefill() -> Step:
    return chain(noise(2, 2048, 2048), [encoder_layer(2048, 16, causal=True) for _ in range(8)])


def vit() -> Step:
    """ViT-L/16 cut to twelve layers, on 16 images."""
    patches = nn.Conv2d(3, 1024, 16, 16, dtype=torch.half)
    embed: list[Layer] = [lambda x: patches(x).flatten(2).transpose(1, 2).contiguous()]
    return chain(noise(16, 3, 224, 224), embed + [encoder_layer(1024, 16) for _ in range(12)])


def speech() -> Step:
    """The encoder of Whisper-base, on eight clips of 30 s."""
    first = nn.Conv1d(80, 512, 3, padding=1, dtype=torch.half)
    second = nn.Conv1d(512, 512, 3, 2, 1, dtype=torch.half)
    embed: list[Layer] = [lambda x: F.gelu(second(F.gelu(first(x)))).transpose(1, 2).contiguous()]
    return chain(noise(8, 80, 3000), embed + [encoder_layer(512, 8) for _ in range(6)])


def kv_decode(batch: int = 16, context: int = 2048, width: int = 2048, heads: int = 16) -> Step:
    """One token for each of `batch` sequences through twelve decoder layers with full caches."""

    def layer() -> Layer:
        qkv, out = linear(width, 3 * width, False), linear(width, width, False)
        up, down = linear(width, 4 * width, False), linear(4 * width, width, False)
        keys, values = (noise(batch, heads, context, width // heads) for _ in range(2))

        def run(h: Any) -> Any:
            q, k, v = qkv(F.rms_norm(h, (width,))).view(batch, 3, heads, 1, -1).unbind(1)
            keys[:, :, -1:], values[:, :, -1:] = k, v
            h = h + out(F.scaled_dot_product_attention(q, keys, values).reshape(batch, width))
            return h + down(F.gelu(up(F.rms_norm(h, (width,)))))

        return run

    return chain(noise(batch, width), [layer() for _ in range(12)])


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


def recommender(batch: int = 16384, tables: int = 26, width: int = 128) -> Step:
    """Pooled embedding look-ups, their pairwise products and a dense network, as in DLRM."""
    weights = [noise(1 << 20, width) * 0.1 for _ in range(tables)]
    ids = torch.randint(1 << 20, (tables, batch, 8))
    dense = [linear(tables * tables, 1024), nn.ReLU(), linear(1024, 1024), nn.ReLU(), linear(1024, 256)]

    def interact(ids: Any) -> Any:
        pooled = torch.stack([F.embedding(row, table).sum(1) for row, table in zip(ids, weights)], 1)
        return torch.bmm(pooled, pooled.transpose(1, 2)).flatten(1)

    return chain(ids, [interact, *dense])


def lstm(batch: int = 512, width: int = 1024, steps: int = 64) -> Step:
    """A recurrent layer, cell by cell: cuDNN's own would run on streams outside a partition."""
    cell, start = nn.LSTMCell(width, width, dtype=torch.half), noise(batch, width)

    def run(sequence: Any) -> Any:
        state = (start, start)
        for x in sequence:
            state = cell(x, state)
        return state[0]

    return chain(noise(steps, batch, width), [run])


def experts(tokens: int = 4096, width: int = 1024, count: int = 32, capacity: int = 256) -> Step:
    """Eight mixture-of-experts layers in which each expert chooses its tokens."""

    def layer() -> Layer:
        router = linear(width, count, False)
        up, down = noise(count, width, 2 * width) * 0.02, noise(count, 2 * width, width) * 0.02

        def run(h: Any) -> Any:
            n = F.rms_norm(h, (width,))
            weights, chosen = router(n).softmax(-1).t().topk(capacity)
            routed = n.index_select(0, chosen.flatten()).view(count, capacity, width)
            answers = torch.bmm(F.silu(torch.bmm(routed, up)), down) * weights.unsqueeze(-1)
            return h.index_add(0, chosen.flatten(), answers.flatten(0, 1))

        return run

    return chain(noise(tokens, width), [layer() for _ in range(8)])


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


def video() -> Step:
    """An 18-layer network of three-dimensional convolutions, on eight clips of 16 frames."""
    return chain(noise(8, 3, 16, 112, 112), [torchvision.models.get_model("r3d_18").eval().half()])


def training(batch: int = 16, length: int = 512, width: int = 512, words: int = 8192) -> Step:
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


def spin() -> Step:
    """Counts two million cycles on one SM, so its time gives the clock that the card really runs at."""
    return lambda: torch.cuda._sleep(2_000_000)


MODELS: dict[str, Callable[[], Step]] = {
    "llm_decode": lambda: feed_forward(1),
    "llm_prefill": lambda: feed_forward(4096),
    "bert_b32": bert,
    "resnet50_b8": lambda: vision("resnet50", 8, 640),
    "vit_b16": vit,
    "mobilenet_b64": lambda: vision("mobilenet_v2", 64, 224),
    "kv_decode_b16": kv_decode,
    "gpt_prefill": gpt_prefill,
    "unet_b8": unet,
    "speech_b8": speech,
    "convnext_b32": lambda: vision("convnext_tiny", 32, 224, channels_last=True),
    "vgg_fp32_b16": lambda: vision("vgg16", 16, 224, half=False),
    "recommender": recommender,
    "llm_batch_256": lambda: feed_forward(256, 5120, 13824, 12),
    "lstm_b512": lstm,
    "experts": experts,
    "graph_network": graph_network,
    "fourier_b8": fourier,
    "video_b8": video,
    "training_b16": training,
    "spin": spin,
}
