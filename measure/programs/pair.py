"""The two programs that share the card. Neither knows about cotenant.

Usage: pair.py foreground|background. Each line of input is one run's arguments in JSON, and is answered with
its figures, so that one start serves many runs.
"""

import json
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

Figures = dict[str, float | list[float]]
PERIOD = 0.033


def resnet_graph() -> Callable[[], object]:
    """A batch of 16 through ResNet-50, as a CUDA graph."""
    import torchvision

    torch.set_grad_enabled(False)
    net = torchvision.models.resnet50().cuda().half().eval()
    x = torch.randn(16, 3, 640, 640, device="cuda").half()
    net(x)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        net(x)
    # The graph reads their memory, so they must live as long.
    return lambda: (graph.replay(), net, x)


def prefill_pass() -> Callable[..., None]:
    """Prefill of 4,096 tokens through 16 feed-forward layers of a 7B language model, in eager mode."""
    shapes = (11008, 4096), (11008, 4096), (4096, 11008)
    layers = [[torch.randn(*s, device="cuda").half() * 0.01 for s in shapes] for _ in range(16)]
    tokens = torch.randn(4096, 4096, device="cuda").half()
    nothing = torch.zeros_like(tokens)

    def run(zeros: bool = False, after_layer: Callable[[], None] = lambda: None) -> None:
        """The same kernels draw much less power on `zeros`."""
        h = nothing if zeros else tokens
        for gate, up, down in layers:
            n = F.rms_norm(h, (4096,))
            h = h + F.linear(F.silu(F.linear(n, gate)) * F.linear(n, up), down)
            after_layer()

    return run


def foreground() -> Callable[..., Figures]:
    replay = resnet_graph()

    def run(frames: int, batches: int = 1) -> Figures:
        start, latencies = time.perf_counter() + 0.01, []
        for frame in range(frames):
            due = start + frame * PERIOD
            while time.perf_counter() < due:
                pass
            for _ in range(batches):
                replay()
            torch.cuda.synchronize()
            latencies.append((time.perf_counter() - due) * 1e3)
        return {"latencies_ms": latencies}

    return run


def background() -> Callable[..., Figures]:
    step = prefill_pass()

    def run(seconds: float, zeros: bool = False, time_layers: bool = False) -> Figures:
        events: list[torch.cuda.Event] = []

        def mark() -> None:
            if time_layers or not events:
                events.append(torch.cuda.Event(enable_timing=True))
                events[-1].record()

        mark()
        start, steps = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            step(zeros, mark)
            torch.cuda.synchronize()
            steps += 1
        steps_s = steps / (time.perf_counter() - start)
        return {"steps_s": steps_s, "layer_ends": [start + events[0].elapsed_time(end) / 1e3 for end in events[1:]]}

    return run


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    program = {"foreground": foreground, "background": background}[sys.argv[1]]()
    print("{}", flush=True)
    for line in sys.stdin:
        print(json.dumps(program(**json.loads(line))), flush=True)
