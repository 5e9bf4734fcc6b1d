"""A pytest plugin that puts every array the engine sees against an unreadable page.

Vector loads bypass Numba's bounds checks, so this is what shows that none strays. A stray access
ends the process. GUARD=start guards the first byte instead of the last. Jobs run on two threads,
whatever the machine has, so that the second thread's part of a workspace is guarded too.
"""

import ctypes
import mmap
import os

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fastridge._engine.runtime import job_queue, pool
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


def with_guards(value, copies):
    """`value` with its arrays replaced. `copies` gains each one, its copy, and their bytes."""
    if isinstance(value, tuple):
        fields = [with_guards(field, copies) for field in value]
        return value._make(fields) if hasattr(value, "_make") else tuple(fields)
    if not (isinstance(value, np.ndarray) and value.size):
        return value
    copy = guarded(value)
    copies.append((value, copy, copy.tobytes()))
    return copy


def call(entry, *args):
    copies = []
    if isinstance(entry, pool.Job):  # helpers must see the slot itself
        helpers, slot, own = args
        args = helpers, slot, with_guards(own, copies)
        pool._pool.wake(helpers)  # they will have gone to sleep during the copying
    elif entry is not job_queue.serve:
        args = with_guards(args, copies)
    result = dispatch(entry, *args)
    for array, copy, before in copies:
        if copy.tobytes() != before:
            array[...] = copy
    return result


dispatch, Entry.__call__ = Entry.__call__, call
pool._pool.size = 2
