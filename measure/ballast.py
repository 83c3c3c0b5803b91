"""Holds memory on the card until its input ends, then checks that the memory is as it left it.

Usage: ballast.py hold MIB | ballast.py leave MIB
"""

import ctypes
import sys

from driver import call

PATTERN = 0x5A


def main() -> None:
    context, address = ctypes.c_void_p(), ctypes.c_uint64()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    size = int(sys.argv[2]) << 20
    size = free.value - size if sys.argv[1] == "leave" else size
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    call("cuMemsetD8_v2", address, PATTERN, ctypes.c_size_t(size))
    print("started", flush=True)
    sys.stdin.read()
    sample = ctypes.create_string_buffer(1 << 20)
    call("cuMemcpyDtoH_v2", sample, address, ctypes.c_size_t(len(sample)))
    print("intact" if set(sample.raw) == {PATTERN} else "damaged")


if __name__ == "__main__":
    main()
