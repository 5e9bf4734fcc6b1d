"""The sliced ELLPACK format SELL-C-σ (Kreutzer, Hager, Wellein, Fehske and Bishop, 2014).

The rows, or the columns, are sorted by length and cut into slices of C = SLICE_HEIGHT, one in each
vector lane. A slice is padded to its longest line, so that a product has one loop for all of them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..runtime import Entry, cpu, routine, sig
from ..runtime.llvm import I32, I64, Code, primitive, register_type, returns, vector_of
from ..runtime.simd import Pointer, Vector, offset, pointer_to
from .csr import stored_arrays

SLICE_HEIGHT = cpu.VECTOR_BYTES // 8


class Slices(NamedTuple):
    """A matrix in SELL-C-σ, with σ spanning all of its lines."""

    values: sig.TiedVector  # entry k of lane i of slice s is at starts[s] + k·C + i
    indices: sig.ShortIndexVector  # each entry's place along its line
    starts: sig.I64Vector
    lines: sig.I64Vector  # the line in each lane; the last slice may have lanes to spare


def _places(builder: Code, x: Code, index: Code, start: Code) -> list[Code]:
    """The addresses x + index[start + lane], for each lane."""
    first = builder.gep(index, [start])
    words = (builder.load(builder.gep(first, [I64(lane)])) for lane in range(SLICE_HEIGHT))
    return [builder.gep(x, [builder.zext(word, I64)]) for word in words]


@primitive(lambda x, *_: register_type(x))
def gather(builder: Code, x: Code, index: Code, start: Code) -> Code:
    """x at a vector of indices, by scalar loads: a gather instruction is no faster."""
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


@routine
def _sort_by_length(lengths: Pointer, count: int, tally: Pointer, lines: Pointer) -> None:
    """Counting sort of line numbers, longest first. `tally` has a zero for each possible length."""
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
@routine
def _fill(
    stored_values: sig.TiedVector,
    stored_index: sig.IndexVector,
    stored_starts: sig.IndexVector,
    transpose: bool,
    work: sig.I64Vector,
    out: Slices,
) -> None:
    """Convert compressed storage to `Slices`, of the other axis if `transpose`. `work` is zeros."""
    data, indices = pointer_to(stored_values), pointer_to(stored_index)
    edges = pointer_to(stored_starts)
    values, index = pointer_to(out.values), pointer_to(out.indices)
    starts, lines = pointer_to(out.starts), pointer_to(out.lines)
    count = len(out.lines)
    stored = len(stored_starts) - 1
    lengths = cursors = pointer_to(work)  # a line's cursor replaces its length
    if transpose:
        for e in range(edges[stored]):
            lengths[indices[e]] += 1
    else:
        for line in range(stored):
            lengths[line] = edges[line + 1] - edges[line]
    _sort_by_length(lengths, count, offset(lengths, count), lines)
    for s in range(len(out.starts) - 1):
        starts[s + 1] = starts[s] + SLICE_HEIGHT * lengths[lines[s * SLICE_HEIGHT]]
        for lane in range(SLICE_HEIGHT):
            line = lines[s * SLICE_HEIGHT + lane] if s * SLICE_HEIGHT + lane < count else -1
            first = starts[s] + lane
            length = 0
            if line >= 0:
                length = lengths[line]
                cursors[line] = first
            for e in range(first + SLICE_HEIGHT * length, starts[s + 1], SLICE_HEIGHT):
                values[e] = index[e] = 0
    for outer in range(stored):
        span = range(np.int64(edges[outer]), np.int64(edges[outer + 1]))
        if transpose:
            for e in span:
                place = cursors[indices[e]]
                cursors[indices[e]] = place + SLICE_HEIGHT
                values[place], index[place] = data[e], outer
        else:
            place = cursors[outer]
            for e in span:
                values[place], index[place] = data[e], indices[e]
                place += SLICE_HEIGHT


def sliced(X: Any, by_rows: bool) -> Slices:
    """The rows or the columns of a canonical CSR or CSC matrix, in SELL-C-σ."""
    count, length = X.shape if by_rows else X.shape[::-1]
    longest = min(length, len(X.data))
    size = len(X.data) + SLICE_HEIGHT * longest  # the lengths are sorted, so the padding telescopes
    out = Slices(
        np.empty(size, X.dtype),
        np.empty(size, np.uint16 if length <= 1 << 16 else np.uint32),
        np.zeros(-(-count // SLICE_HEIGHT) + 1, np.int64),
        np.empty(count, np.int64),
    )
    work = np.zeros(count + longest + 1, np.int64)
    _fill(*stored_arrays(X), by_rows != (X.format == "csr"), work, out)
    return out
