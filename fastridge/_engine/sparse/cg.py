"""Conjugate gradients on a sparse matrix's normal equations, with one pass over it for each step.

The system is (Mᵀ·weights·M + diag(diagonal))·x = g, where M is some sparse lines minus `shift`.
A step can take less time than waking a thread, so the whole iteration is one job.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..runtime import pool
from ..runtime import signatures as sig
from ..runtime.jit import device
from ..runtime.pool import Job
from ..runtime.scheduler import PERMILLE, Team, preferred_part, tasks
from ..runtime.simd import (
    Pointer,
    keep_compact,
    load,
    load_part,
    muladd,
    offset,
    pointer_to,
    prefetch,
    splat,
    store,
    total,
)
from ..runtime.views import Array, View, at, view
from .csr import even_edges
from .sell import LANES, Slices, gather, scatter_add

SLICED_FLOPS = 70  # an entry's two multiplications, at the tile's rate
SHARED_STEPS = 20  # a thread is worth waking if this many steps are

# Rows of the table of vectors. The rest hold each part's share of Mᵀ·weights·M·direction.
SHIFT, DIAGONAL, PRECONDITIONER, R_WEIGHTS, X_WEIGHTS, R, X, DIRECTION, PARTS = range(9)
# Rows of the table over the lines. The image is weights·M·x, and lags behind x by a step.
WEIGHTS, IMAGE_WEIGHTS, IMAGE, IMAGE_DIRECTION, LINE_ROWS = range(5)
# Scalars. After them come the sums of each part, a cache line apart.
BALANCE, REDUCTION, FLOOR, FIRST, GREATEST, STEPS, DONE, RZ, ALONG, CURVATURE, LENGTH = range(11)
SCALARS = 16
PART_SUMS = 8


class System(NamedTuple):
    """Vectors are over the unknowns, except where they say otherwise."""

    lines: Slices
    weights: Array  # over the lines
    shift: Array | float
    diagonal: Array
    preconditioner: Array  # a diagonal that stands in for the inverse
    balanced: bool = False  # hold Σx at 0, and solve to within a constant in g


class Stopping(NamedTuple):
    """Stop when Σ r_weights·r² is at most the size of the solution, or `reduction` of what it was.

    That size is Σ x_weights·x² + Σ image_weights·image², where the image is weights·M·x.
    """

    r_weights: Array
    x_weights: Array | float = 0.0
    image_weights: Array | None = None
    reduction: float = 0.0


class Outcome(NamedTuple):
    x: Array
    image: Array | None  # if it has weights
    steps: int
    converged: bool
    greatest: float  # about the greatest eigenvalue of the preconditioned system


@device
def _multiply(
    M: Any, slices: Any, table: View, lines: View, scalars: Pointer, part: int, track: bool
) -> None:
    """One part's Mᵀu, without the shift, for u = weights·M·direction.

    Its sums are Σu, the curvature Σu²/weights, and the size of its image.
    """
    keep_compact()
    values, index, starts = M
    p, out = at(table, DIRECTION, 0), at(table, PARTS + part, 0)
    weights, sizes = at(lines, WEIGHTS, 0), at(lines, IMAGE_WEIGHTS, 0)
    image, last = at(lines, IMAGE, 0), at(lines, IMAGE_DIRECTION, 0)
    level = curvature = size = splat(0.0, p)
    along = splat(-scalars[ALONG], p)
    length = scalars[LENGTH]
    for j in range(0, table.cols, LANES):
        store(out, j, level)
        prefetch(offset(p, j))  # another core wrote it, and the lines read it at random
    for s in range(*slices):
        i = s * LANES
        entries = range(starts[s], starts[s + 1], LANES)
        fitted = along
        for e in entries:
            fitted = muladd(load_part(values, e, LANES, p), gather(p, index, e), fitted)
        u = fitted * load(weights, i)
        for e in entries:
            scatter_add(out, index, e, load_part(values, e, LANES, p) * u)
        level += u
        curvature = muladd(u, fitted, curvature)
        if track:
            moved = muladd(load(last, i), length, load(image, i))
            size = muladd(moved * load(sizes, i), moved, size)
            store(image, i, moved)
            store(last, i, u)
    sums = offset(scalars, SCALARS + PART_SUMS * part)
    sums[0], sums[1], sums[2] = total(level), total(curvature), total(size)


@device
def _turn(table: View, scalars: Pointer) -> float:
    """Take the next direction from the residual. Returns Σ r_weights·r²."""
    keep_compact()
    p, r, inverse = at(table, DIRECTION, 0), at(table, R, 0), at(table, PRECONDITIONER, 0)
    shift, diagonal, sizes = at(table, SHIFT, 0), at(table, DIAGONAL, 0), at(table, R_WEIGHTS, 0)
    level = rz = size = along = curvature = splat(0.0, p)
    for j in range(0, table.cols if scalars[BALANCE] else 0, LANES):
        level = muladd(load(inverse, j), load(r, j), level)
    constant = total(level) * scalars[BALANCE]
    for j in range(0, table.cols, LANES):
        rest = load(r, j) - constant
        rz = muladd(rest * load(inverse, j), rest, rz)
        size = muladd(rest * load(sizes, j), rest, size)
        store(r, j, rest)
    kept = total(rz) / scalars[RZ]
    scalars[RZ] = total(rz)
    for j in range(0, table.cols, LANES):
        direction = muladd(load(p, j), kept, load(inverse, j) * load(r, j))
        along = muladd(direction, load(shift, j), along)
        curvature = muladd(direction * load(diagonal, j), direction, curvature)
        store(p, j, direction)
    scalars[ALONG], scalars[CURVATURE] = total(along), total(curvature)
    return total(size)


@device
def _step(table: View, scalars: Pointer) -> None:
    keep_compact()
    p, r, x = at(table, DIRECTION, 0), at(table, R, 0), at(table, X, 0)
    shift, diagonal, sizes = at(table, SHIFT, 0), at(table, DIAGONAL, 0), at(table, X_WEIGHTS, 0)
    products = at(table, PARTS, 0)
    parts = table.rows - PARTS
    level = 0.0
    curvature = scalars[CURVATURE]
    image_size = 0.0
    for part in range(parts):
        sums = offset(scalars, SCALARS + PART_SUMS * part)
        level += sums[0]
        curvature += sums[1]
        image_size += sums[2]
    length = scalars[RZ] / curvature
    if not 0 < length < math.inf:
        scalars[DONE] = -1
        scalars[LENGTH] = 0
        return
    size = splat(0.0, p)
    for j in range(0, table.cols, LANES):
        product = muladd(load(shift, j), -level, load(diagonal, j) * load(p, j))
        for part in range(parts):
            product += load(products, part * table.row_stride + j)
        moved = muladd(load(p, j), length, load(x, j))
        size = muladd(moved * load(sizes, j), moved, size)
        store(x, j, moved)
        store(r, j, muladd(product, -length, load(r, j)))
    scalars[LENGTH] = length
    scalars[GREATEST] = max(scalars[GREATEST], 1 / length)
    scalars[STEPS] += 1
    scalars[DONE] = _turn(table, scalars) <= max(total(size) + image_size, scalars[FLOOR])


@Job
def _conjugate_gradients(
    team: Team,
    values: sig.FloatVector,
    index: sig.ShortIndexVector,
    starts: sig.I64Vector,
    edges: sig.I64Vector,
    marks: sig.I64Vector,
    over_unknowns: sig.F64Matrix,
    over_lines: sig.F64Matrix,
    numbers: sig.F64Vector,
    most: int,
) -> None:
    scalars = pointer_to(numbers)
    M = pointer_to(values), pointer_to(index), pointer_to(starts)
    table, lines = view(over_unknowns), view(over_lines)
    for _task in tasks(team, 1):
        scalars[FLOOR] = scalars[REDUCTION] * _turn(table, scalars)
        scalars[FIRST] = scalars[RZ]
        scalars[DONE] = scalars[RZ] == 0
    for turn in range(1, most + 1):
        if scalars[DONE]:  # set before the barrier, so every worker that has a task left sees it
            break
        for _ in tasks(team, len(marks)):
            part = preferred_part(team, pointer_to(marks), len(marks), turn)
            slices = edges[part], edges[part + 1]
            _multiply(M, slices, table, lines, scalars, part, lines.rows > 1)
        for _task in tasks(team, 1):
            _step(table, scalars)
            team.job[PERMILLE] = int(-15 * math.log(scalars[RZ] / scalars[FIRST] + 1e-28))


def _table(rows: int, width: int) -> Array:
    """Zeros, in rows of whole vectors that each start a cache line."""
    width = -(-width // 8) * 8
    work = np.zeros(rows * width + 8)
    return work[-work.ctypes.data // 8 % 8 :][: rows * width].reshape(rows, width)


def iterate(system: System, g: Array, stop: Stopping, most: int) -> Outcome:
    """Up to `most` steps, from x = 0."""
    values, index, starts, order = system.lines
    n, count = len(g), len(order)
    step_flops = SLICED_FLOPS * float(starts[-1])
    parts = pool.count(step_flops * min(most, SHARED_STEPS))
    edges = even_edges(starts + LANES * np.arange(len(starts)), parts)  # a line costs an entry
    table = _table(PARTS + parts, n)
    given = system.shift, system.diagonal, system.preconditioner, stop.r_weights, stop.x_weights, g
    for row, vector in zip(table[: R + 1, :n], given, strict=True):
        row[:] = vector
    lines = _table(1 if stop.image_weights is None else LINE_ROWS, count)
    lines[WEIGHTS, :count] = system.weights[order]
    if stop.image_weights is not None:
        lines[IMAGE_WEIGHTS, :count] = stop.image_weights[order]
    scalars = np.zeros(SCALARS + PART_SUMS * parts)
    scalars[RZ] = math.inf
    scalars[REDUCTION] = stop.reduction
    scalars[BALANCE] = system.balanced and 1 / system.preconditioner.sum()
    arrays = values, index, starts, edges, np.zeros(parts, np.int64), table, lines, scalars
    with pool.threads(parts):
        pool.run(_conjugate_gradients, step_flops * most, *arrays, most)
    image = None
    if stop.image_weights is not None:
        image = np.empty(count)
        image[order] = (lines[IMAGE] + scalars[LENGTH] * lines[IMAGE_DIRECTION])[:count]
    return Outcome(table[X, :n], image, int(scalars[STEPS]), scalars[DONE] > 0, scalars[GREATEST])
