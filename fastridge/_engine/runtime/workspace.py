"""Scratch arrays whose memory a thread keeps from one call to the next.

malloc returns a large block to the system when it is freed, and the next call must fault its pages
in again. That can double the time of a fit of a few milliseconds.
"""

import math
import threading
import weakref
from typing import Any

import numpy as np

from .signatures import Array

MIN_BYTES = 1 << 16  # malloc reuses smaller blocks by itself
MAX_BYTES = 32 << 20  # that one thread keeps


class _Block:
    """Memory that is free once no view of the array last made from it is alive."""

    def __init__(self, size: int) -> None:
        self.memory = np.empty(size, np.uint8).data
        self.size = size
        self.borrower: Any = lambda: None

    def lend(self, count: int, dtype: Any) -> Array:
        array = np.frombuffer(self.memory, dtype, count)  # the base of every later view
        self.borrower = weakref.ref(array)
        return array


class _Kept(threading.local):
    def __init__(self) -> None:
        self.blocks: list[_Block] = []  # the least recently used first


_kept = _Kept()


def empty(shape: int | tuple[int, ...], dtype: Any = np.float64) -> Array:
    """As `np.empty`, for an array that is dropped before the public call returns.

    One that lives longer is still safe, but may hold on to twice its own size.
    """
    count = math.prod(shape) if isinstance(shape, tuple) else shape
    size = count * (8 if dtype is np.float64 else np.dtype(dtype).itemsize)
    if not MIN_BYTES <= size <= MAX_BYTES:
        return np.empty(shape, dtype)
    blocks = _kept.blocks
    for block in reversed(blocks):
        if size <= block.size <= 2 * size and block.borrower() is None:
            blocks.remove(block)
            break
    else:
        block = _Block(size)
        while size + sum(b.size for b in blocks) > MAX_BYTES:
            del blocks[0]
    array = block.lend(count, dtype)
    blocks.append(block)
    return array if count is shape else array.reshape(shape)


def aligned_rows(rows: int, cols: int) -> Array:
    """A float64 matrix whose rows start an odd number of whole cache lines apart."""
    stride = -(-cols // 8) * 8 | 8
    flat = empty(rows * stride + 8)
    return flat[-flat.ctypes.data % 64 // 8 :][: rows * stride].reshape(rows, stride)[:, :cols]
