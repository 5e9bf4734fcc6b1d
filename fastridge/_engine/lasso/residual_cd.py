"""The lasso on the columns themselves, for an active set whose Gram matrix would cost too much.

A sweep of coordinate descent on the residual finds the active set, and a projected Newton step
follows, by conjugate gradients with a Jacobi preconditioner. A batch of penalties is solved at
once, one in each SIMD lane, so whatever depends on the penalty is a vector.
"""

from typing import NamedTuple

import numpy as np

from ..runtime import Entry, cpu, device, routine, sig, simd, workspace
from ..runtime.simd import Pointer, Vector, offset, pointer_to, total, where_less
from ..runtime.views import Array
from . import gap
from . import multivector as mv
from .gap import ROUNDOFF, Coordinates, Features, Iterate, Solutions, StoppingCriterion

BATCH_LANES = cpu.VECTOR_BYTES // 8
MAX_READS_PER_CALL = 1e8
MAX_CG_STEPS = 200
# The least factors by which CG reduces the gradient, while the active set changes and afterwards.
LOOSE_FORCING, TIGHT_FORCING = 0.05, 1e-4
MAX_BACKTRACKS = 6


class CompressedColumns(NamedTuple):
    """n columns in CSC form, as `multivector.Columns` describes them."""

    values: sig.F64Vector
    rows: sig.IndexVector
    starts: sig.I64Vector  # (n + 1,)
    means: sig.F64Vector  # (n,)


class ColumnProblem(NamedTuple):
    """A lasso on n columns, with the memory that lasts from one iteration to the next."""

    columns: CompressedColumns
    y: sig.F64Vector
    features: Features
    iterate: Iterate
    stop: StoppingCriterion
    vectors: sig.F64Vector  # the memory behind a `Batch`
    active: sig.I64Vector  # (n + 1,)


class Batch(NamedTuple):
    """The iterates of all lanes. Feature j has l1/2 = half_step[0]·l1[j], l2 = l2_step[0]·l2[j]."""

    n: int
    positive: bool
    norms: Pointer  # these four point to n numbers, and the others to vectors
    l1: Pointer
    l2: Pointer
    active: Pointer  # the features that are not 0 in some lane
    half_step: Pointer  # (1,)
    l2_step: Pointer  # (1,)
    term_size: Pointer  # (1,)
    loss: Pointer  # (1,)
    gap: Pointer  # (1,)
    w: Pointer  # (n,)
    correlation: Pointer  # (n,)
    scratch: Pointer  # (4n,)
    r: Pointer  # (N + 1,)


def empty_workspace(n: int, N: int, lanes: int) -> tuple[Array, Array]:
    """The last two fields of a `ColumnProblem`, with room to align the vectors."""
    size = (5 + 6 * n + N + 1) * lanes + cpu.LINE_BYTES // 8
    return workspace.empty(size), np.empty(n + 1, np.int64)


@device
def _batch(memory: Pointer, problem: ColumnProblem) -> Batch:
    n, features = len(problem.columns.means), problem.features
    norms, l1, l2 = pointer_to(features.norms), pointer_to(features.l1), pointer_to(features.l2)
    numbers = n, problem.stop.positive, norms, l1, l2, pointer_to(problem.active)
    by_lane = memory, offset(memory, 1), offset(memory, 2), offset(memory, 3), offset(memory, 4)
    w = offset(memory, 5)
    by_feature = w, offset(w, n), offset(w, 2 * n), offset(w, 6 * n)
    return Batch(*numbers, *by_lane, *by_feature)


@device
def _feasible(c: Batch, correlation: Vector) -> Vector:
    """A correlation, in the direction that a coefficient may take from 0."""
    return correlation if c.positive else simd.magnitude(correlation)


@routine
def _objective(c: Batch, Z: mv.Columns, size: int) -> Vector:
    """Set the loss from r, and return the objective. `size` is that of the active set."""
    result = c.loss[0] = mv.squared_norm(Z, c.r)
    for i in range(size):
        j = c.active[i]
        w = simd.magnitude(c.w[j])
        result += w * (c.half_step[0] * (2 * c.l1[j]) + c.l2_step[0] * c.l2[j] * w)
    return result


@routine
def _set_residual(c: Batch, Z: mv.Columns, y: Pointer, size: int) -> Vector:
    """Set r = y − Zw, and return the objective."""
    r = c.r
    zero = r[Z.N] = mv.zero(r)
    for i in range(Z.N):
        r[i] = zero + y[i]
    for i in range(size):
        mv.add_column(Z, c.active[i], c.w[c.active[i]] * -1.0, r)
    return _objective(c, Z, size)


@routine
def _sweep(c: Batch, Z: mv.Columns) -> tuple[int, Vector]:
    """Update the support and the KKT violators. Returns the active set's size, and its changes."""
    zero = changed = mv.zero(c.w)
    roundoff = c.term_size[0] * ROUNDOFF
    size = 0
    for j in range(c.n):
        old, norm = c.w[j], c.norms[j]
        half_l1 = c.half_step[0] * c.l1[j]
        threshold = simd.muladd(roundoff, norm, half_l1)
        moves = where_less(threshold, _feasible(c, c.correlation[j]), 1.0, mv.nonzero(old))
        if total(moves):
            z = simd.muladd(old, norm * norm, mv.column_product(Z, j, c.r))
            shrunk = (_feasible(c, z) - half_l1) / simd.muladd(c.l2_step[0], c.l2[j], norm * norm)
            new = c.w[j] = mv.signed(where_less(zero, shrunk * moves, shrunk, 0.0), z)
            mv.add_column(Z, j, old - new, c.r)
            changed += simd.magnitude(mv.nonzero(old) - mv.nonzero(new))
            c.active[size] = j
            size += total(mv.nonzero(new)) != 0
    return size, changed


@routine
def _newton_cg(c: Batch, Z: mv.Columns, size: int, forcing: Vector, max_steps: int) -> int:
    """Leave each lane's Newton step at the start of the scratch. Returns the count of CG steps.

    It stops once the gradient has fallen by the factor `forcing`. It overwrites r.
    """
    step, residual = c.scratch, offset(c.scratch, size)
    direction, jacobi = offset(c.scratch, 2 * size), offset(c.scratch, 3 * size)
    zero = squares = mv.zero(c.w)
    for i in range(size):
        j = c.active[i]
        w = c.w[j]
        l2 = c.l2_step[0] * c.l2[j]
        step[i] = zero
        residual[i] = mv.column_product(Z, j, c.r) - l2 * w - mv.signed(c.half_step[0] * c.l1[j], w)
        jacobi[i] = mv.nonzero(w) / (l2 + c.norms[j] * c.norms[j])
        direction[i] = residual[i] * jacobi[i]
        squares += residual[i] * direction[i]
    enough = squares * forcing * forcing
    is_running = zero + 1.0
    for count in range(max_steps):
        if not total(where_less(enough, squares, is_running, 0.0)):
            return count
        mv.fill(c.r, Z.N + 1, zero)
        curvature = zero
        for i in range(size):
            mv.add_column(Z, c.active[i], direction[i], c.r)
            curvature += direction[i] * c.l2[c.active[i]] * direction[i]
        curvature = simd.muladd(curvature, c.l2_step[0], mv.squared_norm(Z, c.r))
        # With dependent columns there may be no minimum along this direction.
        is_running = where_less(
            squares * ROUNDOFF, curvature, is_running * mv.nonzero(squares), 0.0
        )
        alpha = where_less(zero, is_running, squares / curvature, 0.0)
        before, squares = squares, zero
        for i in range(size):
            j = c.active[i]
            product = mv.column_product(Z, j, c.r) + c.l2_step[0] * c.l2[j] * direction[i]
            step[i] += alpha * direction[i]
            residual[i] -= alpha * product
            squares += residual[i] * (residual[i] * jacobi[i])
        beta = where_less(zero, is_running, squares / before, 0.0)
        for i in range(size):
            direction[i] = residual[i] * jacobi[i] + beta * direction[i]
    return max_steps


@routine
def _line_search(c: Batch, Z: mv.Columns, y: Pointer, size: int, bound: Vector) -> None:
    """Take the step, stopping each coefficient at 0. Backtrack until the objective is < `bound`."""
    step, start = c.scratch, offset(c.scratch, size)
    zero = mv.zero(c.w)
    length = zero + 1.0
    for i in range(size):
        start[i] = c.w[c.active[i]]
    for attempt in range(MAX_BACKTRACKS + 1):
        for i in range(size):
            j = c.active[i]
            value = start[i] + length * step[i]
            projected = where_less(mv.signed(value, start[i]), 0.0, 0.0, value)
            half_l1 = c.half_step[0] * c.l1[j]
            c.w[j] = projected if c.positive else where_less(zero, half_l1, projected, value)
        too_far = where_less(_set_residual(c, Z, y, size), bound, 0.0, length)
        if not total(too_far):
            return
        length -= too_far * (0.75 if attempt + 1 < MAX_BACKTRACKS else 1.0)


@routine
def _sweep_and_step(c: Batch, Z: mv.Columns, y: Pointer, tol: float) -> int:
    """One iteration. Returns the passes that it made over the active set."""
    zero = mv.zero(c.w)
    size, changed = _sweep(c, Z)
    bound = _objective(c, Z, size) + c.term_size[0] * c.term_size[0] * ROUNDOFF
    is_open = where_less(zero + tol, c.gap[0], 1.0, 0.0)
    least = LOOSE_FORCING if total(changed * is_open) else TIGHT_FORCING
    forcing = (zero + 0.3 * tol) / c.gap[0]
    forcing = where_less(zero, is_open, where_less(forcing, least, least, forcing), 1e9)
    max_steps = min(MAX_CG_STEPS, 2 + int(MAX_READS_PER_CALL / (Z.N + Z.starts[c.n])))
    passes = _newton_cg(c, Z, size, forcing, max_steps)
    _line_search(c, Z, y, size, bound)
    return passes + 2


@routine
def _start(c: Batch, steps: Array, guesses: Array, yy: float) -> int:
    """Load each step and its guess into a lane; spare lanes repeat the last. Counts the active."""
    w, lanes = mv.as_numbers(c.w), mv.lanes(c.w)
    c.gap[0] = mv.zero(c.w)
    c.term_size[0] = mv.zero(c.w) + yy**0.5
    for lane in range(lanes):
        b = min(lane, len(guesses) - 1)
        mv.as_numbers(c.half_step)[lane] = 0.5 * steps[0, b]
        mv.as_numbers(c.l2_step)[lane] = steps[1, b]
        for j in range(c.n):
            w[j * lanes + lane] = guesses[b, j]
    size = 0
    for j in range(c.n):
        c.active[size] = j
        size += total(mv.nonzero(c.w[j])) != 0
    return size


@routine
def _lane_gap(c: Batch, lane: int, one: Coordinates, stop: StoppingCriterion) -> float:
    """Copy a lane into `one`, and return its certified gap."""
    w, correlation, lanes = mv.as_numbers(c.w), mv.as_numbers(c.correlation), mv.lanes(c.w)
    for j in range(c.n):
        one.w[j] = w[j * lanes + lane]
        one.correlation[j] = correlation[j * lanes + lane]
    term_size = gap.penalty_and_term_size(one, stop.yy)[1]
    result = gap.certified_gap(one, stop, mv.as_numbers(c.loss)[lane], term_size)
    mv.as_numbers(c.term_size)[lane] = term_size
    mv.as_numbers(c.gap)[lane] = result
    return result


@device
def _iterate(memory: Pointer, problem: ColumnProblem, steps: Array, out: Solutions) -> int:
    """One iteration at each column (l1, l2) of `steps`. Returns how many are still uncertified.

    `out` starts with guesses, infinite gaps and no iterations; the first call only measures them.
    A solution that is certified is left alone. `iterations` counts passes over the columns.
    """
    columns, y, features, iterate, stop, _, _ = problem
    values, rows = pointer_to(columns.values), pointer_to(columns.rows)
    Z = mv.Columns(len(y), values, rows, pointer_to(columns.starts), pointer_to(columns.means))
    c = _batch(memory, problem)
    passes = 1
    uncertified = 0
    if out.iterations[0]:
        passes += _sweep_and_step(c, Z, pointer_to(y), stop.tol)
    else:
        _set_residual(c, Z, pointer_to(y), _start(c, steps, out.coefs, stop.yy))
    for j in range(c.n):
        c.correlation[j] = mv.column_product(Z, j, c.r)
    for b in range(len(out.gaps)):
        if not out.gaps[b] <= stop.tol:
            one = gap.coordinates(features, iterate, c.n, stop.positive, steps[0, b], steps[1, b])
            certified = _lane_gap(c, b, one, stop)
            gap.record(out, b, one, certified, out.iterations[b] + passes)
            uncertified += not certified <= stop.tol
    return uncertified


@Entry
def iterate_one(problem: ColumnProblem, steps: sig.F64Matrix, out: Solutions) -> int:
    """`_iterate` for one penalty."""
    memory = simd.aligned(pointer_to(problem.vectors))
    return _iterate(mv.as_vectors(memory, 1), problem, steps, out)


@Entry
def iterate_batch(problem: ColumnProblem, steps: sig.F64Matrix, out: Solutions) -> int:
    """`_iterate` for up to BATCH_LANES penalties."""
    memory = simd.aligned(pointer_to(problem.vectors))
    return _iterate(mv.as_vectors(memory, BATCH_LANES), problem, steps, out)
