"""Language models, over a prompt or for one token."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .layers import Layer, Step, chain, encoder_layer, linear, noise


def feed_forward(tokens: int, width: int = 4096, inner: int = 11008, depth: int = 16) -> Step:
    """The feed-forward layers of a language model, by default one of 7B parameters."""

    def layer() -> Layer:
        gate, up, down = noise(inner, width) * 0.01, noise(inner, width) * 0.01, noise(width, inner) * 0.01

        def run(h: Any) -> Any:
            n = F.rms_norm(h, (width,))
            return h + F.linear(F.silu(F.linear(n, gate)) * F.linear(n, up), down)

        return run

    return chain(noise(tokens, width), [layer() for _ in range(depth)])


def bert() -> Step:
    return chain(noise(32, 384, 768), [encoder_layer(768, 12, norm_first=False) for _ in range(12)])


def gpt_prefill() -> Step:
    return chain(noise(2, 2048, 2048), [encoder_layer(2048, 16, causal=True) for _ in range(8)])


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


def chat(batch: int = 32, context: int = 1024, width: int = 4096, words: int = 128_256) -> Step:
    """One token from eight layers of Llama-3-8B with 8-bit weights, grouped queries and top-p sampling."""
    cos, sin, head = noise(128).cos(), noise(128).sin(), linear(width, words, False)
    chance = torch.rand(batch, 1) * 0.9

    def quantised(inputs: int, outputs: int) -> Layer:
        weights, scales = torch.randint(-127, 128, (outputs, inputs), dtype=torch.int8), noise(outputs) * 1e-4
        return lambda h: F.linear(h, weights.half()) * scales

    def rotate(x: Any) -> Any:
        return x * cos + torch.cat([-x[..., 64:], x[..., :64]], -1) * sin

    def layer() -> Layer:
        qkv, out = quantised(width, 48 * 128), quantised(width, width)
        up, down = quantised(width, 2 * 14336), quantised(14336, width)
        keys, values = (noise(batch, 8, context, 128) for _ in range(2))

        def run(h: Any) -> Any:
            q, k, v = qkv(F.rms_norm(h, (width,))).view(batch, 48, 1, 128).split([32, 8, 8], 1)
            keys[:, :, -1:], values[:, :, -1:] = rotate(k), v
            h = h + out(F.scaled_dot_product_attention(rotate(q), keys, values, enable_gqa=True).reshape(batch, width))
            gate, inner = up(F.rms_norm(h, (width,))).chunk(2, -1)
            return h + down(F.silu(gate) * inner)

        return run

    def sample(h: Any) -> Any:
        odds, order = head(F.rms_norm(h, (width,))).float().softmax(-1).sort(descending=True)
        return order.gather(1, (odds.cumsum(-1) < chance).sum(-1, keepdim=True).clamp(max=words - 1))

    return chain(noise(batch, width), [*(layer() for _ in range(8)), sample])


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


def state_space(batch: int = 4, chunks: int = 16, chunk: int = 128, width: int = 1024, state: int = 128) -> Step:
    """Six Mamba-2 layers over a prompt, with the scan done in chunks by plain operators."""
    inner, heads = 2 * width, width // 32
    mixed = inner + 2 * state

    def decay(totals: Any) -> Any:
        return (totals.unsqueeze(-1) - totals.unsqueeze(-2)).clamp(max=0).exp().tril().half()

    def layer() -> Layer:
        enter, leave = linear(width, inner + mixed + heads, False), linear(inner, width, False)
        local = nn.Conv1d(mixed, mixed, 4, padding=3, groups=mixed, dtype=torch.half)

        def run(h: Any) -> Any:
            gate, x, steps = enter(F.rms_norm(h, (width,))).split([inner, mixed, heads], -1)
            x = F.silu(local(x.transpose(1, 2))[..., :-3].transpose(1, 2))
            x, write, read = x.reshape(batch, chunks, 1, chunk, mixed).split([inner, state, state], -1)
            x = x.reshape(batch, chunks, chunk, heads, -1).transpose(2, 3)
            totals = -F.softplus(steps.float()).reshape(batch, chunks, chunk, heads).transpose(2, 3).cumsum(-1)
            within = decay(totals)
            states = write.mT @ (x * within[..., -1, :, None])
            carried = decay(totals[..., -1].mT.cumsum(-1)) @ states.transpose(1, 2).flatten(3)
            before = F.pad(carried, (0, 0, 1, -1)).unflatten(3, (state, -1)).transpose(1, 2)
            y = (read @ write.mT * within) @ x + read @ before * totals.exp().half().unsqueeze(-1)
            return h + leave(F.rms_norm(y.transpose(2, 3).reshape(gate.shape) * F.silu(gate), (inner,)))

        return run

    return chain(noise(batch, chunks * chunk, width), [layer() for _ in range(6)])
