"""A sparse matrix in slices: as many lines side by side as a vector has lanes (SELL-C-σ).

A line is a row or a column. Those in a slice are of about one length, and are padded to the
longest, so a product has one loop for all of them, and no sum waits for the one before it.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..runtime import signatures as sig
from ..runtime.cpu import VECTOR_BYTES
from ..runtime.jit import Entry, device
from ..runtime.llvm import I32, I64, Code, native, primitive, returns, vector_of
from ..runtime.simd import Pointer, Vector, keep_compact, offset, pointer_to
from ..runtime.views import Array
from .csr import stored_arrays

LANES = VECTOR_BYTES // 8


class Slices(NamedTuple):
    values: Array  # entry k of lane i of slice s is at starts[s] + k·LANES + i
    index: Any  # each entry's place along its line
    starts: Any
    lines: Any  # the line in each lane, the longest first. The last slice may have lanes to spare.


def _places(builder: Code, x: Code, index: Code, start: Code) -> list[Code]:
    first = builder.gep(index, [start])
    words = (builder.load(builder.gep(first, [I64(lane)])) for lane in range(LANES))
    return [builder.gep(x, [builder.zext(word, I64)]) for word in words]


@primitive(lambda x, *_: native(x))
def gather(builder: Code, x: Code, index: Code, start: Code) -> Code:
    """x at a vector of indices. The instruction for this is no faster, and on some CPUs slower."""
    vector = vector_of(x)(None)
    for lane, place in enumerate(_places(builder, x, index, start)):
        vector = builder.insert_element(vector, builder.load(place), I32(lane))
    return vector


@primitive(returns(types.void))
def scatter_add(builder: Code, x: Code, index: Code, start: Code, vector: Vector) -> None:
    """Add a vector to x at indices that may repeat."""
    for lane, place in enumerate(_places(builder, x, index, start)):
        term = builder.extract_element(vector, I32(lane))
        builder.store(builder.fadd(builder.load(place), term), place)


@device
def _sort_by_length(lengths: Pointer, count: int, tally: Pointer, lines: Pointer) -> None:
    """A counting sort, the longest first. `tally` has a zero for each length there could be."""
    keep_compact()
    longest = place = 0
    for line in range(count):
        tally[lengths[line]] += 1
        longest = max(longest, lengths[line])
    for length in range(longest, -1, -1):
        tally[length], place = place, place + tally[length]
    for line in range(count):
        lines[tally[lengths[line]]] = line
        tally[lengths[line]] += 1


@Entry
def _fill(
    stored_values: sig.TiedVector,
    stored_index: sig.IndexVector,
    stored_starts: sig.IndexVector,
    transpose: bool,
    work: sig.I64Vector,
    out_values: sig.TiedVector,
    out_index: sig.ShortIndexVector,
    out_starts: sig.I64Vector,
    out_lines: sig.I64Vector,
) -> None:
    keep_compact()
    data, indices = pointer_to(stored_values), pointer_to(stored_index)
    edges = pointer_to(stored_starts)
    values, index = pointer_to(out_values), pointer_to(out_index)
    starts, lines = pointer_to(out_starts), pointer_to(out_lines)
    count = len(out_lines)
    stored = len(stored_starts) - 1
    lengths = cursors = pointer_to(work)  # the one becomes the other
    if transpose:
        for e in range(edges[stored]):
            lengths[indices[e]] += 1
    else:
        for line in range(stored):
            lengths[line] = edges[line + 1] - edges[line]
    _sort_by_length(lengths, count, offset(lengths, count), lines)
    for s in range(len(out_starts) - 1):
        starts[s + 1] = starts[s] + LANES * lengths[lines[s * LANES]]
        for lane in range(LANES):
            line = lines[s * LANES + lane] if s * LANES + lane < count else -1
            first = starts[s] + lane
            length = 0
            if line >= 0:
                length = lengths[line]
                cursors[line] = first
            for e in range(first + LANES * length, starts[s + 1], LANES):
                values[e] = index[e] = 0
    for outer in range(stored):
        span = range(np.int64(edges[outer]), np.int64(edges[outer + 1]))
        if transpose:
            for e in span:
                place = cursors[indices[e]]
                cursors[indices[e]] = place + LANES
                values[place], index[place] = data[e], outer
        else:
            place = cursors[outer]
            for e in span:
                values[place], index[place] = data[e], indices[e]
                place += LANES


def sliced(X: Any, by_rows: bool) -> Slices:
    """The rows or the columns of a canonical CSR or CSC matrix."""
    count, length = X.shape if by_rows else X.shape[::-1]
    longest = min(length, len(X.data))
    size = len(X.data) + LANES * longest  # a slice's padding is at most its fall in length
    out = Slices(
        np.empty(size, X.dtype),
        np.empty(size, np.uint16 if length <= 1 << 16 else np.uint32),
        np.zeros(-(-count // LANES) + 1, np.int64),
        np.empty(count, np.int64),
    )
    work = np.zeros(count + longest + 1, np.int64)
    _fill(*stored_arrays(X), by_rows != (X.format == "csr"), work, *out)
    return out
