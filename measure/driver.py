"""The CUDA driver's own library, for what PyTorch does not offer."""

import ctypes


def call(name: str, *arguments: object) -> None:
    if code := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise RuntimeError(f"{name} returned CUDA error {code}")
