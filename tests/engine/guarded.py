"""A pytest plugin that puts every array the engine sees against an unreadable page.

Vector loads bypass Numba's bounds checks, so this is what shows that none strays. A stray access
ends the process. GUARD=start guards the first byte instead of the last.
"""

import ctypes
import mmap
import os

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fastridge._engine.runtime import job_queue as board
from fastridge._engine.runtime import pool as threads
from fastridge._engine.runtime.jit import Entry

libc = ctypes.CDLL(None)


def guarded(array):
    """A copy with the same strides."""
    low, high = byte_bounds(array)
    size = -(-(high - low) // mmap.PAGESIZE) * mmap.PAGESIZE
    work = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for page in work.ctypes.data, work.ctypes.data + mmap.PAGESIZE + size:
        assert libc.mprotect(ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (0 if os.environ.get("GUARD") == "start" else size - (high - low))
    copy = np.ndarray(
        array.shape, array.dtype, work, start + array.ctypes.data - low, array.strides
    )
    copy[...] = array
    return copy


def compiled(entry, *args, original=Entry.compiled):
    function = original(entry, *args)

    def call(*args):
        copies = [guarded(a) if isinstance(a, np.ndarray) and a.size else a for a in args]
        before = [c.tobytes() if c is not a else None for a, c in zip(args, copies, strict=True)]
        result = function(*copies)
        for array, copy, old in zip(args, copies, before, strict=True):
            if old is not None and copy.tobytes() != old:
                array[...] = copy
        return result

    return call


def run(job, flops, *args):
    """One worker does the whole job, with its buffers sized for as many as were asked for."""
    return job(0, board.NO_SLOT, args)


Entry.compiled, threads.run = compiled, run
Entry.__call__ = lambda entry, *args: entry.compiled(*args)(*args)
