"""Pairs of green contexts as PyTorch streams, made through the driver's own library."""

import ctypes
from typing import Any

import torch
from driver import call

RESOURCE_TYPE_SM = 1
GREEN_CTX_DEFAULT_STREAM = 1
STREAM_NON_BLOCKING = 1
# CUdevResource takes 144 bytes, and its SM count follows a type and 92 bytes of padding.
RESOURCE_WORDS = 128
SM_COUNT_WORD = 24


def stream_on(resource: Any) -> tuple[int, Any]:
    description, context, stream = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call("cuDevResourceGenerateDesc", ctypes.byref(description), resource, 1)
    call("cuGreenCtxCreate", ctypes.byref(context), description, 0, GREEN_CTX_DEFAULT_STREAM)
    call("cuGreenCtxStreamCreate", ctypes.byref(stream), context, STREAM_NON_BLOCKING, 0)
    return resource[SM_COUNT_WORD], torch.cuda.ExternalStream(stream.value)


def split(sms: int) -> list[tuple[int, Any]]:
    """The SM count and a stream of a partition of `sms`, and of the rest of card 0."""
    card, part, rest = ((ctypes.c_uint32 * RESOURCE_WORDS)() for _ in range(3))
    call("cuDeviceGetDevResource", 0, card, RESOURCE_TYPE_SM)
    call("cuDevSmResourceSplitByCount", part, ctypes.byref(ctypes.c_uint32(1)), card, rest, 0, sms)
    return [stream_on(part), stream_on(rest)]
