"""The lasso on the columns themselves, for a support whose Gram matrix would cost too much.

A sweep of coordinate descent finds the support, and conjugate gradients stand in for the factor.
"""

from typing import Any, NamedTuple

import numpy as np

from .gap import (
    MEANS,
    ROUNDING,
    SCRATCH,
    Coordinates,
    Goal,
    coordinates,
    duality_gap,
    excess,
    hidden_gap,
    keeps_sign,
    minimiser,
    pull,
    row,
    sizes,
)
from .jit import Entry, inner
from .simd import Pointer, keep_compact, offset, out_of_line, pointer_to
from .vectors import axpy, dot, scaled
from .views import Array

BUDGET = 1e8  # entries read in one call
UNSETTLED = 0.05  # what to reduce the slopes by, while the support is still changing
BACKTRACKS = 6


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


@inner
def _product(Z: Columns, j: int, r: Pointer) -> float:
    start, stop = Z.starts[j], Z.starts[j + 1]
    total = -Z.means[j] * r[Z.N]
    if stop - start == Z.N:
        return total + dot(offset(Z.values, start), r, Z.N)
    for k in range(start, stop):
        total += Z.values[k] * r[Z.rows[k]]
    return total


@inner
def _add(Z: Columns, j: int, factor: float, r: Pointer) -> None:
    start, stop = Z.starts[j], Z.starts[j + 1]
    r[Z.N] += factor * Z.means[j]
    if stop - start == Z.N:
        axpy(factor, offset(Z.values, start), r, Z.N)
        return
    for k in range(start, stop):
        r[Z.rows[k]] += factor * Z.values[k]


@inner
def _clear(r: Pointer, n: int) -> None:
    out_of_line()
    for i in range(n):
        r[i] = 0.0


@inner
def _squares(Z: Columns, r: Pointer) -> float:
    return dot(r, r, Z.N) - r[Z.N] * r[Z.N]


@inner
def _residual(c: Coordinates, Z: Columns, y: Pointer, r: Pointer) -> float:
    """Set r = y − Zw, and return the objective."""
    keep_compact()
    scaled(1.0, y, r, Z.N)
    r[Z.N] = 0.0
    for j in range(c.n):
        if c.w[j] != 0:
            _add(Z, j, -c.w[j], r)
    return _squares(Z, r) + sizes(c, 0.0)[0]


@inner
def _sweep(c: Coordinates, Z: Columns, r: Pointer, noise: float, support: Pointer) -> Any:
    """Update the support and the violators. Returns its new size, and how many came or went."""
    keep_compact()
    size = changed = 0
    for j in range(c.n):
        old = c.w[j]
        if old != 0 or excess(c, j) > noise * c.norms[j]:
            c.gradient[j] = _product(Z, j, r)
            c.w[j] = minimiser(c, j, 1.0)
            _add(Z, j, old - c.w[j], r)
            changed += (old == 0) != (c.w[j] == 0)
            support[size] = j
            size += c.w[j] != 0
    return size, changed


@inner
def _conjugate_gradients(
    c: Coordinates, Z: Columns, r: Pointer, support: Any, table: Array, reduction: float, most: int
) -> int:
    """Leave Newton's step on the support in the first scratch row. Overwrites r."""
    keep_compact()
    members, size = support
    step, slope = row(table, SCRATCH), row(table, SCRATCH + 1)
    direction, inverse = row(table, SCRATCH + 2), row(table, SCRATCH + 3)
    squares = 0.0
    for i in range(size):
        j = members[i]
        c.gradient[j] = _product(Z, j, r)
        step[i], slope[i] = 0.0, pull(c, j)
        inverse[i] = 1 / (c.norms[j] * c.norms[j] + c.ridge[j])
        direction[i] = slope[i] * inverse[i]
        squares += slope[i] * direction[i]
    enough = squares * reduction * reduction
    for count in range(most):
        if not squares > enough:
            return count
        _clear(r, Z.N + 1)
        curvature = 0.0
        for i in range(size):
            _add(Z, members[i], direction[i], r)
            curvature += c.ridge[members[i]] * direction[i] * direction[i]
        curvature += _squares(Z, r)
        if not curvature > ROUNDING * squares:  # dependent columns: no minimum along here
            return count
        length, before, squares = squares / curvature, squares, 0.0
        for i in range(size):
            j = members[i]
            step[i] += length * direction[i]
            slope[i] -= length * (_product(Z, j, r) + c.ridge[j] * direction[i])
            squares += slope[i] * (slope[i] * inverse[i])
        kept = squares / before
        for i in range(size):
            direction[i] = slope[i] * inverse[i] + kept * direction[i]
    return most


@inner
def _take_step(
    c: Coordinates, Z: Columns, y: Pointer, r: Pointer, support: Any, table: Array, bar: float
) -> None:
    """Step, stopping each coefficient at 0, and back off until the objective is within `bar`."""
    keep_compact()
    members, size = support
    step, start, length = row(table, SCRATCH), row(table, SCRATCH + 1), 1.0
    for i in range(size):
        start[i] = c.w[members[i]]
    for attempt in range(BACKTRACKS + 1):
        for i in range(size):
            j, value = members[i], start[i] + length * step[i]
            c.w[j] = 0.0 if (value > 0) != (start[i] > 0) and keeps_sign(c, j) else value
        if _residual(c, Z, y, r) <= bar:
            return
        length *= 0.25 * (attempt + 1 < BACKTRACKS)


@Entry
def relax(
    values: Array,
    rows: Any,
    starts: Any,
    target: Array,
    residual: Array,
    table: Array,
    members: Any,
    goal: Goal,
    l1: float,
    l2: float,
    gap: float,
) -> tuple[float, int]:
    """One round from the last one's `gap`, or only a measurement if that is infinite.

    Returns the new gap, and the passes that it made over the support.
    """
    n, y, r = len(starts) - 1, pointer_to(target), pointer_to(residual)
    Z = Columns(
        len(target), pointer_to(values), pointer_to(rows), pointer_to(starts), row(table, MEANS)
    )
    c, passes = coordinates(table, n, goal.positive, l1, l2), 1
    if gap < np.inf:
        size = sizes(c, goal.squares)[1]
        count, changed = _sweep(c, Z, r, ROUNDING * size, pointer_to(members))
        bar = _squares(Z, r) + sizes(c, 0.0)[0] + ROUNDING * size * size
        support, most = (pointer_to(members), count), min(200, 2 + int(BUDGET / (1 + starts[n])))
        reduction = max(0.3 * goal.tol / gap, UNSETTLED if changed else 1e-4)
        passes += 2 + _conjugate_gradients(c, Z, r, support, table, reduction, most)
        _take_step(c, Z, y, r, support, table, bar)
    else:
        _residual(c, Z, y, r)
    for j in range(n):
        c.gradient[j] = _product(Z, j, r)
    size = sizes(c, goal.squares)[1]
    return duality_gap(c, goal, _squares(Z, r), ROUNDING * size) + hidden_gap(goal, size), passes
