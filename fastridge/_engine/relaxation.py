"""The lasso on the columns themselves, for a support whose Gram matrix would cost too much.

A sweep of coordinate descent finds the support, and conjugate gradients stand in for the factor.

An indexed read costs as much for a vector as for a number, so several penalties are solved at once,
one in each lane. Every quantity that depends on the penalty is a vector, of one lane if need be.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from .cpu import LINE_BYTES, VECTOR_BYTES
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
from .jit import Entry, inner
from .simd import (
    I64,
    Code,
    Kind,
    Pointer,
    Vector,
    VectorType,
    aligned,
    intrinsic,
    keep_compact,
    magnitude,
    muladd,
    offset,
    out_of_line,
    pointer_to,
    primitive,
    returns,
    total,
    where_less,
)
from .vectors import axpy, dot, scaled
from .views import Array

WIDTH = VECTOR_BYTES // 8
BUDGET = 1e8  # entries read in one call
UNSETTLED = 0.05  # what to reduce the slopes by, while the support is still changing
BACKTRACKS = 6

# The workspace starts with these vectors, and goes on with ROOM_ROWS for each feature.
ZERO, HALF, RIDGE, SIZE, LOSS, GAP, HEADER = range(7)
ROOM_ROWS = 6


@intrinsic(prefer_literal=True)
def _as_vectors(_: Any, pointer: Kind, width: Kind) -> Any:
    """The same address, as one of vectors with a constant number of lanes."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    kind = types.CPointer(VectorType(types.float64, width.literal_value))

    def generate(context: Any, builder: Code, _: Any, values: list[Code]) -> Code:
        return builder.bitcast(values[0], context.get_value_type(kind))

    return kind(pointer, width), generate


@primitive(returns(types.CPointer(types.float64)))
def _as_numbers(builder: Code, pointer: Code) -> Code:
    return builder.bitcast(pointer, pointer.type.pointee.element.as_pointer())


@primitive(returns(types.int64))
def _width(builder: Code, pointer: Code) -> Code:
    return I64(pointer.type.pointee.count)


class Columns(NamedTuple):
    """Compressed columns; a full one needs no row numbers. Centring is implicit.

    A vector over the rows has one more entry: its component along the intercept's unit vector.
    `means` has that of each column, and products leave it out.
    """

    N: int
    values: Pointer
    rows: Pointer
    starts: Pointer
    means: Pointer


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


@inner
def _product(Z: Columns, j: int, r: Pointer) -> Vector:
    start, stop = Z.starts[j], Z.starts[j + 1]
    result = r[Z.N] * -Z.means[j]
    if stop - start < Z.N:
        for k in range(start, stop):
            result += r[Z.rows[k]] * Z.values[k]
    elif _width(r) == 1:
        result += dot(offset(Z.values, start), _as_numbers(r), Z.N)
    else:
        for i in range(Z.N):
            result += r[i] * Z.values[start + i]
    return result


@inner
def _add(Z: Columns, j: int, factor: Vector, r: Pointer) -> None:
    start, stop = Z.starts[j], Z.starts[j + 1]
    r[Z.N] += factor * Z.means[j]
    if stop - start < Z.N:
        for k in range(start, stop):
            r[Z.rows[k]] = muladd(factor, Z.values[k], r[Z.rows[k]])
    elif _width(r) == 1:
        axpy(total(factor), offset(Z.values, start), _as_numbers(r), Z.N)
    else:
        for i in range(Z.N):
            r[i] = muladd(factor, Z.values[start + i], r[i])


@inner
def _clear(r: Pointer, n: int, zero: Vector) -> None:
    out_of_line()
    for i in range(n):
        r[i] = zero


@inner
def _squares(Z: Columns, r: Pointer) -> Vector:
    result = r[Z.N] * r[Z.N] * -1.0
    if _width(r) == 1:
        return result + dot(_as_numbers(r), _as_numbers(r), Z.N)
    for i in range(Z.N):
        result += r[i] * r[i]
    return result


@inner
def _nonzero(w: Vector) -> Vector:
    return where_less(magnitude(w) * -1.0, 0.0, 1.0, 0.0)


@inner
def _signed(size: Vector, like: Vector) -> Vector:
    """`size`, negated where `like` is negative. It makes no −0."""
    return where_less(like, 0.0, muladd(size, -1.0, 0.0), size)


@inner
def _push(c: Lanes, slope: Vector) -> Vector:
    return slope if c.positive else magnitude(slope)


@inner
def _objective(c: Lanes, Z: Columns, r: Pointer, size: int) -> Vector:
    keep_compact()
    result = c.head[LOSS] = _squares(Z, r)
    for i in range(size):
        j = c.members[i]
        w = magnitude(c.w[j])
        result += w * (c.head[HALF] * (2 * c.l1[j]) + c.head[RIDGE] * c.l2[j] * w)
    return result


@inner
def _residual(c: Lanes, Z: Columns, y: Pointer, r: Pointer, size: int) -> Vector:
    """Set r = y − Zw, and return the objective."""
    keep_compact()
    zero = r[Z.N] = c.head[ZERO]
    for i in range(Z.N):
        r[i] = zero + y[i]
    for i in range(size):
        _add(Z, c.members[i], c.w[c.members[i]] * -1.0, r)
    return _objective(c, Z, r, size)


@inner
def _sweep(c: Lanes, Z: Columns, r: Pointer) -> tuple[int, Vector]:
    """Update the support and the violators. Returns the members, and how many came or went."""
    keep_compact()
    zero = changed = c.head[ZERO]
    noise, size = c.head[SIZE] * ROUNDING, 0
    for j in range(c.n):
        old, half, norm = c.w[j], c.head[HALF] * c.l1[j], c.norms[j]
        busy = where_less(muladd(noise, norm, half), _push(c, c.gradient[j]), 1.0, _nonzero(old))
        if total(busy):
            z = muladd(old, norm * norm, _product(Z, j, r))
            length = (_push(c, z) - half) / muladd(c.head[RIDGE], c.l2[j], norm * norm)
            new = c.w[j] = _signed(where_less(zero, length * busy, length, 0.0), z)
            _add(Z, j, old - new, r)
            changed += magnitude(_nonzero(old) - _nonzero(new))
            c.members[size] = j
            size += total(_nonzero(new)) != 0
    return size, changed


@inner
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
        w, ridge = c.w[j], c.head[RIDGE] * c.l2[j]
        step[i] = zero
        slope[i] = _product(Z, j, r) - ridge * w - _signed(c.head[HALF] * c.l1[j], w)
        inverse[i] = _nonzero(w) / (ridge + c.norms[j] * c.norms[j])
        direction[i] = slope[i] * inverse[i]
        squares += slope[i] * direction[i]
    enough, alive = squares * reduction * reduction, zero + 1.0
    for count in range(most):
        if not total(where_less(enough, squares, alive, 0.0)):
            return count
        _clear(r, Z.N + 1, zero)
        curvature = zero
        for i in range(size):
            _add(Z, c.members[i], direction[i], r)
            curvature += direction[i] * c.l2[c.members[i]] * direction[i]
        curvature = muladd(curvature, c.head[RIDGE], _squares(Z, r))
        # With dependent columns there may be no minimum along this direction.
        alive = where_less(squares * ROUNDING, curvature, alive * _nonzero(squares), 0.0)
        length = where_less(zero, alive, squares / curvature, 0.0)
        before, squares = squares, zero
        for i in range(size):
            j = c.members[i]
            step[i] += length * direction[i]
            slope[i] -= length * (_product(Z, j, r) + c.head[RIDGE] * c.l2[j] * direction[i])
            squares += slope[i] * (slope[i] * inverse[i])
        kept = where_less(zero, alive, squares / before, 0.0)
        for i in range(size):
            direction[i] = slope[i] * inverse[i] + kept * direction[i]
    return most


@inner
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
            j, value = c.members[i], start[i] + length * step[i]
            stopped = where_less(_signed(value, start[i]), 0.0, 0.0, value)
            kink = c.head[HALF] * c.l1[j]
            c.w[j] = stopped if c.positive else where_less(zero, kink, stopped, value)
        too_far = where_less(_residual(c, Z, y, r, size), bar, 0.0, length)
        if not total(too_far):
            return
        length -= too_far * (0.75 if attempt + 1 < BACKTRACKS else 1.0)


@inner
def _round(c: Lanes, Z: Columns, y: Pointer, r: Pointer, tol: float) -> int:
    """Returns the passes that it made over the support."""
    keep_compact()
    zero, gap = c.head[ZERO], c.head[GAP]
    size, changed = _sweep(c, Z, r)
    bar = _objective(c, Z, r, size) + c.head[SIZE] * c.head[SIZE] * ROUNDING
    is_open = where_less(zero + tol, gap, 1.0, 0.0)
    least = UNSETTLED if total(changed * is_open) else 1e-4
    reduction = (zero + 0.3 * tol) / gap
    reduction = where_less(zero, is_open, where_less(reduction, least, least, reduction), 1e9)
    most = min(200, 2 + int(BUDGET / (1 + Z.starts[c.n])))
    passes = _conjugate_gradients(c, Z, r, size, reduction, most)
    _take_step(c, Z, y, r, size, bar)
    return passes + 2


@inner
def _start(c: Lanes, steps: Array, out: Array, goal: Goal) -> int:
    """Put each step and its guess in a lane; spare lanes repeat the last. Returns the members."""
    keep_compact()
    head, w, width = _as_numbers(c.head), _as_numbers(c.w), _width(c.head)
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
        size += total(_nonzero(c.w[j])) != 0
    return size


@inner
def _measure(c: Lanes, lane: int, one: Coordinates, goal: Goal) -> float:
    """Copy a lane into `one`, and return its gap."""
    keep_compact()
    head, width = offset(_as_numbers(c.head), lane), _width(c.head)
    w, gradient = offset(_as_numbers(c.w), lane), offset(_as_numbers(c.gradient), lane)
    for j in range(c.n):
        one.w[j], one.gradient[j] = w[j * width], gradient[j * width]
    size = head[SIZE * width] = sizes(one, goal.squares)[1]
    gap = head[GAP * width] = certified_gap(one, goal, head[LOSS * width], size)
    return gap


@inner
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
    n, N, y = len(starts) - 1, len(target), pointer_to(target)
    Z = Columns(N, pointer_to(values), pointer_to(rows), pointer_to(starts), row(table, MEANS))
    w, r = offset(head, HEADER), offset(head, HEADER + ROOM_ROWS * n)
    norms, l1, l2 = row(table, NORMS), row(table, L1), row(table, L2)
    gradient, scratch = offset(w, n), offset(w, 2 * n)
    c = Lanes(n, goal.positive, norms, l1, l2, pointer_to(members), head, w, gradient, scratch)
    passes, still_open = 1, 0
    if out[0, n + 1]:
        passes += _round(c, Z, y, r, goal.tol)
    else:
        _residual(c, Z, y, r, _start(c, steps, out, goal))
    for j in range(n):
        gradient[j] = _product(Z, j, r)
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
def relax_one(room: Array, *args: Any) -> int:
    return _relax(_as_vectors(aligned(pointer_to(room)), 1), *args)


@Entry
def relax_several(room: Array, *args: Any) -> int:
    return _relax(_as_vectors(aligned(pointer_to(room)), WIDTH), *args)


def workspace(n: int, N: int, width: int) -> Array:
    return np.empty((HEADER + ROOM_ROWS * n + N + 1) * width + LINE_BYTES // 8)
