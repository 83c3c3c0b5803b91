"""Exact job boundaries for cotenant's launch gate.

    for frame in frames:
        with cotenant.job():
            model(frame)

Outside `cotenant exec` this does nothing.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

__all__ = ["job"]


def _find(name: str) -> Callable[[], None]:
    function = getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None
    if function is None:
        return lambda: None
    return ctypes.CFUNCTYPE(None)(ctypes.cast(function, ctypes.c_void_p).value or 0)


_begin, _end = _find("cotenant_gate_job_begin"), _find("cotenant_gate_job_end")


@contextmanager
def job() -> Iterator[None]:
    """One job, from here until the block is left and the work launched by then has ended. Also a decorator.

    Neither end waits. Jobs that overlap, on one thread or several, count as one.
    """
    _begin()
    try:
        yield
    finally:
        _end()
