"""Services that answer each request, a seed on a line, with a digest of their output. None knows about cotenant.

Usage: services.py NAME. The first line of output, once it has loaded, is null.
"""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

Answer = Callable[[torch.Generator], Tensor]


def add_up(pipe: Connection) -> None:
    """Adds each number that it is sent to a tensor of its parent's."""
    shared = pipe.recv()
    with contextlib.suppress(EOFError):
        while True:
            shared += pipe.recv()
            torch.cuda.synchronize()
            pipe.send(None)


def language() -> Answer:
    """An eager transformer, which shares a tensor with a child process."""
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.set_default_dtype(torch.bfloat16)
    config = LlamaConfig(hidden_size=4096, num_hidden_layers=22, num_attention_heads=32, vocab_size=32000)
    with torch.device("cuda"):
        net, shared = LlamaForCausalLM(config).eval(), torch.zeros(80 << 20, dtype=torch.int16)
    context = torch.multiprocessing.get_context("spawn")
    pipe, other = context.Pipe()
    context.Process(target=add_up, args=(other,), daemon=True).start()
    pipe.send(shared)

    def answer(random: torch.Generator) -> Tensor:
        prompt = torch.randint(0, 32000, (1, 64), generator=random)
        shared.fill_(7)
        torch.cuda.synchronize()
        pipe.send(int(prompt[0, 0]))
        pipe.recv()
        return torch.cat([net(prompt.cuda()).logits.flatten().float(), shared[:: 1 << 20].float()])

    return answer


def image() -> Answer:
    """A diffusion transformer's step, as a CUDA graph."""
    with torch.device("cuda"):
        block = nn.TransformerEncoderLayer(3072, 24, 12288, batch_first=True, norm_first=True, dtype=torch.half)
        net = nn.Sequential(nn.TransformerEncoder(block, 40, enable_nested_tensor=False), nn.LayerNorm(3072))
        net, patches = net.half().eval(), torch.zeros(1, 256, 3072, dtype=torch.half)
    for weight in net.parameters():
        weight.normal_(0, 0.02)
    graph = torch.cuda.CUDAGraph()
    net(patches)
    with torch.cuda.graph(graph):
        result: Tensor = net(patches)

    def answer(random: torch.Generator, _keeps_weights_alive: nn.Module = net) -> Tensor:
        patches.copy_(torch.randn(patches.shape, generator=random))
        graph.replay()
        return result

    return answer


def speech() -> Answer:
    """An encoder and a decoder, in PyTorch's expandable segments."""
    from transformers import WhisperConfig, WhisperModel

    torch.set_default_dtype(torch.half)
    sides = {"layers": 16, "attention_heads": 24, "ffn_dim": 12288}
    sizes = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sides.items()}
    with torch.device("cuda"):
        net = WhisperModel(WhisperConfig(d_model=3072, max_source_positions=150, **sizes)).eval()
    start = torch.ones(1, 4, dtype=torch.long).cuda()
    return lambda random: net(torch.randn(1, 80, 300, generator=random).cuda(), decoder_input_ids=start)[0]


def pooled() -> Answer:
    """Weights in the driver's own pool, which only a suspension can move."""
    layers = [torch.randn(64 << 20, device="cuda") for _ in range(12)]
    return lambda random: torch.stack([it[int(torch.randint(64 << 20, (), generator=random))] for it in layers])


def forking() -> Answer:
    """Each request forks the workers of a data loader anew, and those of the last live on through a swap."""
    layers = [torch.randn(64 << 20, device="cuda") for _ in range(12)]
    running: list[Iterator[list[Tensor]]] = []

    def answer(random: torch.Generator) -> Tensor:
        places = TensorDataset(torch.randint(64 << 20, (4096,), generator=random))
        running.append(iter(DataLoader(places, 256, num_workers=2, pin_memory=True, multiprocessing_context="fork")))
        del running[:-2]
        return torch.cat([layer[next(it)[0].cuda()] for it in running for layer in layers[::2]])

    return answer


def greedy() -> Answer:
    """Takes all that it can. It prints the card that it sees, and what it got."""
    import pynvml

    pynvml.nvmlInit()
    seen = [*torch.cuda.mem_get_info(), torch.cuda.get_device_properties(0).total_memory]
    seen.append(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).total)
    taken = []
    try:
        while True:
            taken.append(torch.ones(32 << 20, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        print(json.dumps({"free_total_size_nvml_mib": [it >> 20 for it in seen], "taken_mib": 32 * len(taken)}))
    return lambda _: taken[0]


ALLOCATORS = {"speech": "expandable_segments:True", "pooled": "backend:cudaMallocAsync"}


def serve(name: str) -> None:
    if name in ALLOCATORS and os.environ.get("PYTORCH_CUDA_ALLOC_CONF") != ALLOCATORS[name]:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[name]})
    torch.manual_seed(0)
    torch.set_num_threads(1)
    answer = globals()[name]()
    answer(torch.Generator()).cpu()
    print("null", flush=True)
    for line in sys.stdin:
        output = answer(torch.Generator().manual_seed(int(line))).float().cpu()
        assert output.isfinite().all()
        print(json.dumps(hashlib.sha256(output.numpy().tobytes()).hexdigest()), flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        serve(sys.argv[1])
