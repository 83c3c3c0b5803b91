"""A transformer as one long CUDA graph, captured by hand or by `torch.compile`. It answers as graphs.cu does."""

import hashlib
import json
import sys
import time
from collections.abc import Callable

import torch


def build(way: str) -> Callable[[], torch.Tensor]:
    torch.manual_seed(0)
    layers = [torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True) for _ in range(8)]
    net, x = torch.nn.Sequential(*layers).cuda().half().eval(), torch.randn(64, 512, 1024).cuda().half()
    if way == "compiled":
        compiled = torch.compile(net, backend="cudagraphs")
        return lambda: x.copy_(compiled(x))
    graph = torch.cuda.CUDAGraph()
    net(x)
    with torch.cuda.graph(graph):
        y = net(x)

    def step() -> torch.Tensor:
        graph.replay()
        return x.copy_(y)

    return step


with torch.no_grad():
    step = build(sys.argv[1])
    for _ in sys.stdin:
        began = time.perf_counter()
        output = [step() for _ in range(40)][-1].cpu().numpy().tobytes()
        seconds = time.perf_counter() - began
        print(json.dumps({"output": hashlib.sha256(output).hexdigest()[:12], "seconds": seconds}), flush=True)
