"""Conjugate gradients on a sparse matrix's normal equations, with one pass over X for each step.

The system is ((X − shift)ᵀ·weights·(X − shift) + diag(l2))·w = g. A step can take less time than
waking a thread, so the whole iteration is one job.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from . import threads
from .compressed import ENTRY_FLOPS, even_edges
from .cpu import MAX_LANES
from .jit import Entry, inner
from .simd import (
    Pointer,
    keep_compact,
    lanes,
    load,
    muladd,
    offset,
    pointer_to,
    prefetch,
    splat,
    stack,
    store,
    total,
)
from .threads import PERMILLE, TEAM_SIZE, familiar_part, join, tasks
from .vectors import axpy, dot
from .views import Array, View, at, view

CACHED_ENTRIES = 1 << 21
GROUP = 64  # rows whose products overlap, and are still in cache for the second half

# Rows of the table of vectors. The rest hold each part's share of XᵀX·direction.
SHIFT, L2, PRECONDITIONER, R_WEIGHTS, W_WEIGHTS, W, R, DIRECTION, PARTS = range(9)
# Scalars.
ALONG, RZ, FLOOR, FIRST, GREATEST, STEPS, DONE, SCALARS = range(8)


class Stopping(NamedTuple):
    """Stop when Σ r_weights·r² ≤ max(Σ w_weights·w², reduction·its first value)."""

    r_weights: Array
    w_weights: Array
    reduction: float


@inner
def _weighted_squares(weights: Pointer, x: Pointer, n: int) -> float:
    sums = splat(0.0, x)
    for j in range(0, n, lanes(x)):
        sums = muladd(load(x, j) * load(weights, j), load(x, j), sums)
    return total(sums)


@inner
def _multiply(
    X: Any, first: int, stop: int, p: Pointer, along: float, sums: Pointer, n: int
) -> float:
    """sums = Xᵀu over some rows, for u = weights·(X·p − along). Returns Σu."""
    keep_compact()  # unrolled, short rows would mispredict more branches than they save
    (values, index, starts, weights), level = X, 0.0
    u = stack(sums, GROUP)
    for j in range(0, n, lanes(sums)):
        store(sums, j, splat(0.0, sums))
        prefetch(offset(p, j))  # another core wrote it, and the rows read it at random
    for top in range(first, stop, GROUP):
        for i in range(top, min(top + GROUP, stop)):
            fitted = -along
            for e in range(np.int64(starts[i]), np.int64(starts[i + 1])):
                fitted += values[e] * p[index[e]]
            u[i - top] = fitted * weights[i]
        for i in range(top, min(top + GROUP, stop)):
            fitted = u[i - top]
            level += fitted
            for e in range(np.int64(starts[i]), np.int64(starts[i + 1])):
                sums[index[e]] += values[e] * fitted
    return level


@inner
def _step(table: View, levels: Pointer, scalars: Pointer) -> None:
    n, parts = table.cols, table.rows - PARTS
    p, r, q = at(table, DIRECTION, 0), at(table, R, 0), at(table, PARTS, 0)
    l2, inverse = at(table, L2, 0), at(table, PRECONDITIONER, 0)
    for part in range(parts):
        axpy(-levels[part], at(table, SHIFT, 0), q, n)
        if part:
            axpy(1.0, at(table, PARTS + part, 0), q, n)
    for j in range(0, n, lanes(p)):
        store(q, j, muladd(load(l2, j), load(p, j), load(q, j)))
    length = scalars[RZ] / dot(p, q, n)
    if not 0 < length < math.inf:
        scalars[DONE] = -1
        return
    axpy(length, p, at(table, W, 0), n)
    axpy(-length, q, r, n)
    previous, scalars[RZ] = scalars[RZ], _weighted_squares(inverse, r, n)
    for j in range(0, n, lanes(p)):
        store(p, j, muladd(load(p, j), scalars[RZ] / previous, load(inverse, j) * load(r, j)))
    scalars[ALONG] = dot(at(table, SHIFT, 0), p, n)
    scalars[GREATEST] = max(scalars[GREATEST], 1 / length)
    scalars[STEPS] += 1
    goal = max(_weighted_squares(at(table, W_WEIGHTS, 0), at(table, W, 0), n), scalars[FLOOR])
    scalars[DONE] = _weighted_squares(at(table, R_WEIGHTS, 0), r, n) <= goal


@Entry
def _conjugate_gradients(
    state: Any,
    data: Array,
    indices: Any,
    starts: Any,
    edges: Any,
    marks: Any,
    weights: Array,
    vectors: Array,
    numbers: Array,
    most: int,
) -> None:
    team, table, scalars = join(state, stack(state, TEAM_SIZE)), view(vectors), pointer_to(numbers)
    X = pointer_to(data), pointer_to(indices), pointer_to(starts), pointer_to(weights)
    p = at(table, DIRECTION, 0)
    for turn in range(1, most + 1):
        for _ in tasks(team, len(marks)):
            task = familiar_part(team, pointer_to(marks), len(marks), turn)
            rows = edges[task], edges[task + 1]
            scalars[SCALARS + task] = _multiply(
                X, *rows, p, scalars[ALONG], at(table, PARTS + task, 0), table.cols
            )
        for _task in tasks(team, 1):
            _step(table, offset(scalars, SCALARS), scalars)
            team.job[PERMILLE] = int(-15 * math.log(scalars[RZ] / scalars[FIRST] + 1e-28))
        if scalars[DONE]:  # set before the barrier, so every worker that has a task left sees it
            break


class Outcome(NamedTuple):
    w: Array
    steps: int
    converged: bool
    greatest: float  # about the greatest eigenvalue of the preconditioned system


def iterate(
    X: Any,
    shift: Array,
    weights: Array,
    l2: Array,
    preconditioner: Array,
    g: Array,
    stop: Stopping,
    most: int,
) -> Outcome:
    """X is CSR. `preconditioner` is a diagonal that stands in for the inverse."""
    if X.nnz < CACHED_ENTRIES:  # with rows in order of length, the CPU foresees where each ends
        order = np.minimum(np.diff(X.indptr), 255).astype(np.uint8).argsort(kind="stable")
        X, weights = X[order], weights[order]
    D, z = len(g), preconditioner * g
    flops = ENTRY_FLOPS * float(X.nnz) * most
    edges = even_edges(X.indptr, threads.count(min(flops, 10.0 * ENTRY_FLOPS * X.nnz)))
    table = np.zeros((PARTS + len(edges) - 1, -(-D // MAX_LANES) * MAX_LANES))
    given = {SHIFT: shift, L2: l2, PRECONDITIONER: preconditioner, R: g, DIRECTION: z}
    for row, vector in (given | {R_WEIGHTS: stop.r_weights, W_WEIGHTS: stop.w_weights}).items():
        table[row, :D] = vector
    scalars = np.zeros(SCALARS + len(edges))
    scalars[ALONG], scalars[[RZ, FIRST]] = np.einsum("j,j", shift, z), np.einsum("j,j", g, z)
    scalars[FLOOR] = stop.reduction * np.einsum("j,j,j", stop.r_weights, g, g)
    if not scalars[RZ]:
        return Outcome(np.zeros(D), 0, True, 0.0)
    marks = np.zeros(len(edges) - 1, np.int64)
    stored = map(np.ascontiguousarray, (X.data, X.indices, X.indptr))
    threads.run(_conjugate_gradients, flops, *stored, edges, marks, weights, table, scalars, most)
    return Outcome(table[W, :D].copy(), int(scalars[STEPS]), scalars[DONE] > 0, scalars[GREATEST])
