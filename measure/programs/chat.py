"""A language-model server with the layers of Llama-3-8B and random weights. It knows nothing of cotenant.

Like llama.cpp and vLLM it works in steps: each gives every running request a token, and reads as many waiting
prompts as fit. Each kind of step is a CUDA graph, and attends to the whole length of a request.
Each line of input is one run's arguments in JSON, and is answered with its figures.
"""

import json
import statistics
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

LAYERS, WIDTH, INNER, WORDS = 32, 4096, 14336, 128_256
HEADS, GROUPS, HEAD = 32, 8, 128
PROMPT, OUTPUT, PROMPTS_IN_A_STEP, SLOTS = 1024, 64, 2, 16


def noise(*shape: int, scale: float = 0.02) -> Any:
    return torch.empty(*shape, dtype=torch.bfloat16, device="cuda").normal_(0, scale)


class Layer:
    def __init__(self) -> None:
        self.qkv, self.out = noise((HEADS + 2 * GROUPS) * HEAD, WIDTH), noise(WIDTH, WIDTH)
        self.up, self.down = noise(2 * INNER, WIDTH), noise(WIDTH, INNER)
        self.keys, self.values = (noise(SLOTS, GROUPS, PROMPT + OUTPUT, HEAD, scale=1) for _ in range(2))

    def attend(self, qkv: Any, first_slot: int, length: int) -> Any:
        q, k, v = qkv.view(-1, length, HEADS + 2 * GROUPS, HEAD).transpose(1, 2).split([HEADS, GROUPS, GROUPS], 1)
        keys, values = (it[first_slot : first_slot + len(q)] for it in (self.keys, self.values))
        if length > 1:
            keys[:, :, :length], values[:, :, :length] = k, v
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2)
        else:
            keys[:, :, -1:], values[:, :, -1:] = k, v
            mixed = F.scaled_dot_product_attention(q.reshape(len(q), GROUPS, -1, HEAD), keys, values)
        return mixed.reshape(-1, WIDTH)

    def __call__(self, h: Any, prompts: int, running: int) -> Any:
        qkv = F.linear(F.rms_norm(h, (WIDTH,)), self.qkv)
        parts = [self.attend(qkv[:running], 0, 1)] if running else []
        parts += [self.attend(qkv[running:], running, PROMPT)] if prompts else []
        h = h + F.linear(torch.cat(parts) if len(parts) > 1 else parts[0], self.out)
        gate, inner = F.linear(F.rms_norm(h, (WIDTH,)), self.up).chunk(2, -1)
        return h + F.linear(F.silu(gate) * inner, self.down)


@dataclass
class Request:
    # When it came, or last got a token.
    since: float
    tokens: int = 0


class Server:
    def __init__(self) -> None:
        self.layers = [Layer() for _ in range(LAYERS)]
        self.embedding, self.head = noise(WORDS, WIDTH, scale=1), noise(WORDS, WIDTH)
        self.words = torch.randint(WORDS, (PROMPTS_IN_A_STEP * PROMPT + SLOTS,), device="cuda")
        self.stream = torch.cuda.Stream()
        self.graph = cache(self.capture)

    def step(self, prompts: int, running: int) -> Any:
        h = self.embedding[self.words[: running + prompts * PROMPT]]
        for layer in self.layers:
            h = layer(h, prompts, running)
        last = torch.cat([h[:running], h[running + PROMPT - 1 :: PROMPT]])
        return F.linear(F.rms_norm(last, (WIDTH,)), self.head).argmax(-1)

    def capture(self, prompts: int, running: int, stream: Any) -> Any:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            self.step(prompts, running)
            stream.synchronize()
            graph.capture_begin()
            self.step(prompts, running)
            graph.capture_end()
        return graph

    def serve(self, clients: int, seconds: float = float("inf"), rounds: float = float("inf"), sms: int = 0) -> Any:
        """Each client sends its next request when it has its answer. The run ends after so many `rounds` of those."""
        stream = partition(sms) if sms else self.stream
        start = now = time.perf_counter()
        waiting, running = [Request(start) for _ in range(clients)], list[Request]()
        first, between, done = list[float](), list[float](), 0
        while now - start < seconds and done < rounds * clients:
            prompts, waiting = waiting[:PROMPTS_IN_A_STEP], waiting[PROMPTS_IN_A_STEP:]
            with torch.cuda.stream(stream):
                self.graph(len(prompts), len(running), stream).replay()
            stream.synchronize()
            now, batch = time.perf_counter(), running + prompts
            for request in batch:
                (between if request.tokens else first).append((now - request.since) * 1e3)
                request.since, request.tokens = now, request.tokens + 1
            running = [request for request in batch if request.tokens < OUTPUT]
            waiting += [Request(now) for _ in range(len(batch) - len(running))]
            done += len(batch) - len(running)
        return {"first_token_ms": summary(first), "between_tokens_ms": summary(between), "completed": done}


@cache
def partition(sms: int) -> Any:
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    import partitions

    return partitions.split(sms)[0][1]


def summary(times: list[float]) -> dict[str, float]:
    """Percentiles are by nearest rank, as in cotenant's results."""
    ranked = {f"p{share}": sorted(times)[-(-len(times) * share // 100) - 1] for share in (50, 99)}
    return {name: round(ms, 3) for name, ms in (ranked | {"mean": statistics.mean(times)}).items()}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    server = Server()
    torch.cuda.synchronize()
    print("{}", flush=True)
    for line in sys.stdin:
        print(json.dumps(server.serve(**json.loads(line))), flush=True)
