"""Small programs in each framework. None knows about cotenant.

Usage: small.py NAME. It prints a digest of its output after a fixed number of steps. Then for each line
of input it works for that many seconds, and prints its steps a second.
"""

import hashlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

Step = Callable[[], Any]


def network() -> tuple[Any, Any]:
    import torch
    from torch import nn

    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    layers = [layer for _ in range(12) for layer in (nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU())]
    net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 32 * 32, 10)).cuda()
    return net, torch.randn(8, 32, 32, 32, device="cuda")


def eager() -> Step:
    net, x = network()
    net.eval().requires_grad_(False)
    return lambda: net(x).cpu().numpy()


def graphs() -> Step:
    import torch

    net, x = network()
    net.eval().requires_grad_(False)(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = net(x)

    def step() -> Any:
        graph.replay()
        return y.cpu().numpy()

    return step


def training() -> Step:
    import torch

    net, x = network()
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-4, momentum=0.9)

    def step() -> Any:
        optimizer.zero_grad()
        loss = net(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach().cpu().numpy()

    return step


def triton() -> Step:
    import torch
    from stir import kernel

    words = torch.arange(1 << 20, dtype=torch.int32, device="cuda")

    def step() -> Any:
        for _ in range(20):
            kernel[(1024,)](words, 1024)
        return words[:256].cpu().numpy()

    return step


def cupy() -> Step:
    import cupy as cp

    x = cp.asarray([[(row * column % 7) / 700 for column in range(256)] for row in range(256)], dtype=cp.float32)

    def step() -> Any:
        y = x
        for _ in range(10):
            y = cp.tanh(y @ x)
        return y.get()

    return step


def jax() -> Step:
    import jax
    import numpy as np

    x = jax.device_put(np.random.default_rng(0).normal(size=(512, 512)).astype(np.float32) / 16)

    def layers(y: Any) -> Any:
        for _ in range(10):
            y = jax.numpy.tanh(y @ y.T)
        return y[0]

    compiled = jax.jit(layers)
    return lambda: np.asarray(compiled(x))


PROGRAMS = {program.__name__: program for program in (eager, graphs, training, triton, cupy, jax)}


def main() -> None:
    step, digest = PROGRAMS[sys.argv[1]](), hashlib.sha256()
    for _ in range(20):
        digest.update(step().tobytes())
    print(json.dumps(digest.hexdigest()[:16]), flush=True)
    for line in sys.stdin:
        start, steps = time.perf_counter(), 0
        while time.perf_counter() - start < float(line):
            step()
            steps += 1
        print(steps / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
