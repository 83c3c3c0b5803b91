"""Three ordinary PyTorch programs that know nothing of cotenant.

Usage: hungry.py train|classify|search STEPS

Each takes in 2 GiB of data, prints `started`, works on all of it for STEPS steps, and prints a digest of
everything that it computed.
"""

import hashlib
import sys
import time
from collections.abc import Callable

import torch
from torch.nn import functional

DEVICE = "cuda"
SHARDS = 16
# 128 MiB of single-precision numbers.
SHARD = (32768, 1024)

Step = Callable[[torch.Tensor], torch.Tensor]


def random(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device=DEVICE)


def train() -> Step:
    """Gradient descent on an autoencoder, so that each step depends on all before it."""
    weights = [(random(1024, 1024) / 32).requires_grad_() for _ in range(2)]

    def step(shard: torch.Tensor) -> torch.Tensor:
        batch = shard.view(-1, 8, 1024).mean(1)
        loss = functional.mse_loss(torch.relu(batch @ weights[0]) @ weights[1], batch)
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.data -= gradient
        return loss.detach()

    return step


def classify() -> Step:
    layers = [random(1024, 512), random(512, 10)]
    return lambda shard: (torch.tanh(shard @ layers[0]) @ layers[1]).argmax(1)


def search() -> Step:
    return lambda shard: (random(64, 1024) @ shard.T).max(1).values


def main() -> None:
    torch.manual_seed(1)
    step = {"train": train, "classify": classify, "search": search}[sys.argv[1]]()
    shards = []
    for _ in range(SHARDS):
        shards.append(random(*SHARD))
        time.sleep(0.02)
    digest = hashlib.sha256()
    for index in range(int(sys.argv[2])):
        digest.update(step(shards[index % SHARDS]).cpu().numpy().tobytes())
        if index == 0:
            print("started", flush=True)
        time.sleep(0.02)
    print(digest.hexdigest())


if __name__ == "__main__":
    main()
