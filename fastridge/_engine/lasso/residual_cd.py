"""The lasso on the columns themselves, for a support whose Gram matrix would cost too much.

A sweep of coordinate descent finds the support, and conjugate gradients stand in for the factor.
Several penalties are solved at once, one in each lane, so whatever depends on them is a vector.
"""

from typing import Any, NamedTuple

import numpy as np

from ..blas.level1 import scaled
from ..runtime import signatures as sig
from ..runtime.cpu import LINE_BYTES, VECTOR_BYTES
from ..runtime.jit import Entry, device
from ..runtime.simd import (
    Pointer,
    Vector,
    aligned,
    keep_compact,
    magnitude,
    muladd,
    offset,
    pointer_to,
    total,
    where_less,
)
from ..runtime.views import Array
from .gap import (
    L1,
    L2,
    MEANS,
    NORMS,
    ROUNDING,
    Coordinates,
    Goal,
    certified_gap,
    coordinates,
    row,
    sizes,
)
from .multivector import (
    Columns,
    add_column,
    as_numbers,
    as_vectors,
    column_product,
    fill,
    nonzero,
    signed,
    squares_of,
    width_of,
)

WIDTH = VECTOR_BYTES // 8
BUDGET = 1e8  # entries read in one call
UNSETTLED = 0.05  # what to reduce the slopes by, while the support is still changing
BACKTRACKS = 6

# The workspace starts with these vectors, and goes on with ROOM_ROWS for each feature.
ZERO, HALF, RIDGE, SIZE, LOSS, GAP, HEADER = range(7)
ROOM_ROWS = 6


class Lanes(NamedTuple):
    """Feature j has l1/2 = head[HALF]·l1[j] and l2 = head[RIDGE]·l2[j]."""

    n: int
    positive: bool
    norms: Pointer
    l1: Pointer
    l2: Pointer
    members: Pointer  # the features that are not 0 in some lane
    head: Pointer
    w: Pointer
    gradient: Pointer
    scratch: Pointer


@device
def _push(c: Lanes, slope: Vector) -> Vector:
    return slope if c.positive else magnitude(slope)


@device
def _objective(c: Lanes, Z: Columns, r: Pointer, size: int) -> Vector:
    keep_compact()
    result = c.head[LOSS] = squares_of(Z, r)
    for i in range(size):
        j = c.members[i]
        w = magnitude(c.w[j])
        result += w * (c.head[HALF] * (2 * c.l1[j]) + c.head[RIDGE] * c.l2[j] * w)
    return result


@device
def _residual(c: Lanes, Z: Columns, y: Pointer, r: Pointer, size: int) -> Vector:
    """Set r = y − Zw, and return the objective."""
    keep_compact()
    zero = r[Z.N] = c.head[ZERO]
    for i in range(Z.N):
        r[i] = zero + y[i]
    for i in range(size):
        add_column(Z, c.members[i], c.w[c.members[i]] * -1.0, r)
    return _objective(c, Z, r, size)


@device
def _sweep(c: Lanes, Z: Columns, r: Pointer) -> tuple[int, Vector]:
    """Update the support and the violators. Returns the members, and how many came or went."""
    keep_compact()
    zero = changed = c.head[ZERO]
    noise = c.head[SIZE] * ROUNDING
    size = 0
    for j in range(c.n):
        old = c.w[j]
        half = c.head[HALF] * c.l1[j]
        norm = c.norms[j]
        busy = where_less(muladd(noise, norm, half), _push(c, c.gradient[j]), 1.0, nonzero(old))
        if total(busy):
            z = muladd(old, norm * norm, column_product(Z, j, r))
            length = (_push(c, z) - half) / muladd(c.head[RIDGE], c.l2[j], norm * norm)
            new = c.w[j] = signed(where_less(zero, length * busy, length, 0.0), z)
            add_column(Z, j, old - new, r)
            changed += magnitude(nonzero(old) - nonzero(new))
            c.members[size] = j
            size += total(nonzero(new)) != 0
    return size, changed


@device
def _conjugate_gradients(
    c: Lanes, Z: Columns, r: Pointer, size: int, reduction: Vector, most: int
) -> int:
    """Leave Newton's step on each lane's support at the start of the scratch. Overwrites r."""
    keep_compact()
    step, slope = c.scratch, offset(c.scratch, size)
    direction, inverse = offset(c.scratch, 2 * size), offset(c.scratch, 3 * size)
    zero = squares = c.head[ZERO]
    for i in range(size):
        j = c.members[i]
        w = c.w[j]
        ridge = c.head[RIDGE] * c.l2[j]
        step[i] = zero
        slope[i] = column_product(Z, j, r) - ridge * w - signed(c.head[HALF] * c.l1[j], w)
        inverse[i] = nonzero(w) / (ridge + c.norms[j] * c.norms[j])
        direction[i] = slope[i] * inverse[i]
        squares += slope[i] * direction[i]
    enough = squares * reduction * reduction
    alive = zero + 1.0
    for count in range(most):
        if not total(where_less(enough, squares, alive, 0.0)):
            return count
        fill(r, Z.N + 1, zero)
        curvature = zero
        for i in range(size):
            add_column(Z, c.members[i], direction[i], r)
            curvature += direction[i] * c.l2[c.members[i]] * direction[i]
        curvature = muladd(curvature, c.head[RIDGE], squares_of(Z, r))
        # With dependent columns there may be no minimum along this direction.
        alive = where_less(squares * ROUNDING, curvature, alive * nonzero(squares), 0.0)
        length = where_less(zero, alive, squares / curvature, 0.0)
        before, squares = squares, zero
        for i in range(size):
            j = c.members[i]
            step[i] += length * direction[i]
            slope[i] -= length * (column_product(Z, j, r) + c.head[RIDGE] * c.l2[j] * direction[i])
            squares += slope[i] * (slope[i] * inverse[i])
        kept = where_less(zero, alive, squares / before, 0.0)
        for i in range(size):
            direction[i] = slope[i] * inverse[i] + kept * direction[i]
    return most


@device
def _take_step(c: Lanes, Z: Columns, y: Pointer, r: Pointer, size: int, bar: Vector) -> None:
    """Step, stopping each coefficient at 0, and back off until the objective is within `bar`."""
    keep_compact()
    step, start = c.scratch, offset(c.scratch, size)
    zero = c.head[ZERO]
    length = zero + 1.0
    for i in range(size):
        start[i] = c.w[c.members[i]]
    for attempt in range(BACKTRACKS + 1):
        for i in range(size):
            j = c.members[i]
            value = start[i] + length * step[i]
            stopped = where_less(signed(value, start[i]), 0.0, 0.0, value)
            kink = c.head[HALF] * c.l1[j]
            c.w[j] = stopped if c.positive else where_less(zero, kink, stopped, value)
        too_far = where_less(_residual(c, Z, y, r, size), bar, 0.0, length)
        if not total(too_far):
            return
        length -= too_far * (0.75 if attempt + 1 < BACKTRACKS else 1.0)


@device
def _round(c: Lanes, Z: Columns, y: Pointer, r: Pointer, tol: float) -> int:
    """Returns the passes that it made over the support."""
    keep_compact()
    zero = c.head[ZERO]
    gap = c.head[GAP]
    size, changed = _sweep(c, Z, r)
    bar = _objective(c, Z, r, size) + c.head[SIZE] * c.head[SIZE] * ROUNDING
    is_open = where_less(zero + tol, gap, 1.0, 0.0)
    least = UNSETTLED if total(changed * is_open) else 1e-4
    reduction = (zero + 0.3 * tol) / gap
    reduction = where_less(zero, is_open, where_less(reduction, least, least, reduction), 1e9)
    most = min(200, 2 + int(BUDGET / (Z.N + Z.starts[c.n])))
    passes = _conjugate_gradients(c, Z, r, size, reduction, most)
    _take_step(c, Z, y, r, size, bar)
    return passes + 2


@device
def _start(c: Lanes, steps: Array, out: Array, goal: Goal) -> int:
    """Put each step and its guess in a lane; spare lanes repeat the last. Returns the members."""
    keep_compact()
    head = as_numbers(c.head)
    w = as_numbers(c.w)
    width = width_of(c.head)
    for lane in range(width):
        b = min(lane, len(out) - 1)
        head[ZERO * width + lane] = head[GAP * width + lane] = 0.0
        head[SIZE * width + lane] = goal.squares**0.5
        head[HALF * width + lane] = 0.5 * steps[0, b]
        head[RIDGE * width + lane] = steps[1, b]
        for j in range(c.n):
            w[j * width + lane] = row(out, b)[j]
    size = 0
    for j in range(c.n):
        c.members[size] = j
        size += total(nonzero(c.w[j])) != 0
    return size


@device
def _measure(c: Lanes, lane: int, one: Coordinates, goal: Goal) -> float:
    """Copy a lane into `one`, and return its gap."""
    keep_compact()
    head = offset(as_numbers(c.head), lane)
    width = width_of(c.head)
    w, gradient = offset(as_numbers(c.w), lane), offset(as_numbers(c.gradient), lane)
    for j in range(c.n):
        one.w[j], one.gradient[j] = w[j * width], gradient[j * width]
    size = head[SIZE * width] = sizes(one, goal.squares)[1]
    gap = head[GAP * width] = certified_gap(one, goal, head[LOSS * width], size)
    return gap


@device
def _relax(
    head: Pointer,
    values: Array,
    rows: Any,
    starts: Any,
    target: Array,
    table: Array,
    members: Any,
    goal: Goal,
    steps: Array,
    out: Array,
) -> int:
    """One round at each column (l1, l2) of `steps`, or only a measurement if it is the first.

    Rows of `out` hold w, the gap and the passes: at first a guess, infinity and 0. One that is
    within the tolerance is left alone. Returns how many are not.
    """
    n = len(starts) - 1
    N = len(target)
    y = pointer_to(target)
    Z = Columns(N, pointer_to(values), pointer_to(rows), pointer_to(starts), row(table, MEANS))
    w, r = offset(head, HEADER), offset(head, HEADER + ROOM_ROWS * n)
    norms, l1, l2 = row(table, NORMS), row(table, L1), row(table, L2)
    gradient, scratch = offset(w, n), offset(w, 2 * n)
    c = Lanes(n, goal.positive, norms, l1, l2, pointer_to(members), head, w, gradient, scratch)
    passes = 1
    still_open = 0
    if out[0, n + 1]:
        passes += _round(c, Z, y, r, goal.tol)
    else:
        _residual(c, Z, y, r, _start(c, steps, out, goal))
    for j in range(n):
        gradient[j] = column_product(Z, j, r)
    for b in range(len(out)):
        result = row(out, b)
        if not result[n] <= goal.tol:
            one = coordinates(table, n, goal.positive, steps[0, b], steps[1, b])
            result[n] = _measure(c, b, one, goal)
            result[n + 1] += passes
            scaled(1.0, one.w, result, n)
            still_open += not result[n] <= goal.tol
    return still_open


@Entry
def relax_one(
    work: sig.F64Vector,
    values: sig.F64Vector,
    rows: sig.IndexVector,
    starts: sig.I64Vector,
    target: sig.F64Vector,
    table: sig.F64Matrix,
    members: sig.I64Vector,
    goal: Goal,
    steps: sig.F64Matrix,
    out: sig.F64Matrix,
) -> int:
    head = as_vectors(aligned(pointer_to(work)), 1)
    return _relax(head, values, rows, starts, target, table, members, goal, steps, out)


@Entry
def relax_several(
    work: sig.F64Vector,
    values: sig.F64Vector,
    rows: sig.IndexVector,
    starts: sig.I64Vector,
    target: sig.F64Vector,
    table: sig.F64Matrix,
    members: sig.I64Vector,
    goal: Goal,
    steps: sig.F64Matrix,
    out: sig.F64Matrix,
) -> int:
    head = as_vectors(aligned(pointer_to(work)), WIDTH)
    return _relax(head, values, rows, starts, target, table, members, goal, steps, out)


def workspace(n: int, N: int, width: int) -> Array:
    return np.empty((HEADER + ROOM_ROWS * n + N + 1) * width + LINE_BYTES // 8)
