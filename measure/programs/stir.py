"""The Triton kernel of small.py."""

import triton
import triton.language as tl


def stir(words: tl.tensor, size: tl.constexpr) -> None:
    at = words + tl.program_id(0) * size + tl.arange(0, size)
    tl.store(at, tl.load(at) * 1664525 + 1013904223)


kernel = triton.jit(stir)
