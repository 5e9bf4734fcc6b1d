"""The lasso on a Gram matrix: coordinate descent finds the active set, and Newton's step finishes.

The sweeps are the covariance updates of Friedman, Hastie and Tibshirani (2010), "Regularization
paths for generalized linear models via coordinate descent", with successive over-relaxation (SOR).
"""

import math
from typing import Any, NamedTuple

from ..blas import level1
from ..lapack import update
from ..runtime import Entry, device, routine, sig, simd, views
from ..runtime.simd import Pointer, pointer_to
from ..runtime.views import view
from . import gap, newton
from .gap import Coordinates, Features, Iterate, Solutions, StoppingCriterion
from .newton import GramSystem, gram_row

OK, PAUSED, NEEDS_FACTORING = range(3)

MAX_READS_PER_CALL = 5e8  # about a tenth of a second, after which Python can see Ctrl-C
MAX_STALLS = 6  # iterations at one step that leave the objective where it was
MAX_SWEEPS = 50  # between two Newton steps
PLAIN_SWEEPS, SOR_FACTOR = 2, 1.6  # after these, over-relaxation speeds up the slow directions
MAX_INSERTED_FEATURES = 72  # once a new l2 has emptied the factor; more repay a return to Python
MAX_CERTIFIED_STEPS = 100
FUSED_ROWS = 4  # of the Gram matrix, in one `axpy4`


class ActiveFactor(NamedTuple):
    """The active set among n features, with the Cholesky factor of its matrix."""

    U: sig.F64Matrix  # (n, more than n)
    size: sig.I64Vector  # (1,)
    active: sig.I64Vector  # (n,): the feature of each column of U
    is_active: sig.I64Vector  # (n,)
    workspace: sig.F64Matrix  # (2, n)


class Progress(NamedTuple):
    """Where `descend` stopped, so that it can carry on."""

    step: int = 0
    factored_l2: float = 0.0
    needs_sweep: bool = False  # Newton's step has nothing to gain on this active set
    is_singular: bool = False  # factoring at once has failed, so features go in one by one
    iterations: int = 0
    stalls: int = 0
    least_objective: float = math.inf


@routine
def _set_correlation(c: Coordinates, S: GramSystem, xy: Pointer, yy: float) -> float:
    """Compute Xᵀy − Gw from scratch, so that no roundoff builds up. Returns the loss ‖r‖²."""
    level1.scaled(1.0, xy, c.correlation, c.n)
    pending = simd.stack(S.F.size, FUSED_ROWS)
    count = 0
    for j in range(c.n):
        pending[count] = j
        count += c.w[j] != 0
        if count == FUSED_ROWS:
            p, q, r, s = pending[0], pending[1], pending[2], pending[3]
            count = 0
            rows = gram_row(S, p), gram_row(S, q), gram_row(S, r), gram_row(S, s)
            level1.axpy4((-c.w[p], -c.w[q], -c.w[r], -c.w[s]), rows, c.correlation, c.n)
    for k in range(count):
        level1.axpy(-c.w[pending[k]], gram_row(S, pending[k]), c.correlation, c.n)
    return yy - level1.dot(c.w, xy, c.n) - level1.dot(c.w, c.correlation, c.n)


@routine
def _sweep(
    c: Coordinates, S: GramSystem, roundoff: float, zeros_only: bool, sor_factor: float
) -> tuple[int, int]:
    """One cycle over the KKT violators. Returns how many moved, and how many entered or left."""
    moved = changed = 0
    for j in range(c.n):
        old = c.w[j]
        if (old == 0 or not zeros_only) and gap.kkt_violation(c, j) > roundoff * c.norms[j]:
            c.w[j] = gap.coordinate_update(c, j, sor_factor)
            level1.axpy(old - c.w[j], gram_row(S, j), c.correlation, c.n)
            moved += 1
            changed += old == 0 or c.w[j] == 0
    return moved, changed


@routine
def _find_support(c: Coordinates, S: GramSystem, roundoff: float, exact: bool) -> int:
    """Sweep while that changes the support more cheaply than the factor could. Counts updates."""
    moved, changed = _sweep(c, S, roundoff, exact, 1.0)
    if exact and changed <= 4 + S.F.size[0] // 8:
        return moved
    for sweep in range(MAX_SWEEPS):
        before = changed
        count, changed = _sweep(c, S, roundoff, False, 1.0 if sweep < PLAIN_SWEEPS else SOR_FACTOR)
        moved += count
        settled = (before + changed) * count <= 2 * c.n or (not exact and 50 * changed <= count)
        if settled or moved * c.n > MAX_READS_PER_CALL:
            break
    return moved


@device
def _support_changes(c: Coordinates, F: update.Factor) -> int:
    """In how many features the support of w and the factor's active set differ."""
    count = 0
    for j in range(c.n):
        count += (c.w[j] != 0) != (F.is_active[j] != 0)
    return count


@routine
def _free_feature_would_enter(c: Coordinates, roundoff: float) -> bool:
    """Whether a feature without l1 would leave 0. Beside a near copy, it may then go a long way."""
    count = 0
    for j in range(c.n):
        count += c.w[j] == c.half_l1[j] == 0 and gap.kkt_violation(c, j) > roundoff * c.norms[j]
    return count > 0


@device
def _certified_gap(
    c: Coordinates, S: GramSystem, stop: StoppingCriterion, loss: float, term_size: float
) -> float:
    """As `gap.certified_gap`, with a second-order allowance if the first-order one is too large."""
    roundoff = gap.ROUNDOFF * term_size
    measured = gap.duality_gap(c, stop, loss, roundoff)
    hidden = gap.hidden_gap(stop, term_size)
    if measured <= stop.tol < measured + hidden and not _support_changes(c, S.F):
        second_order = roundoff * (roundoff / stop.null_objective) * newton.inverse_trace(c, S)
        hidden = min(hidden, second_order)
    return measured + hidden


@routine
def _update_factor(
    c: Coordinates, S: GramSystem, roundoff: float, max_changes: int, reads: float
) -> tuple[int, float]:
    """Make the factor that of the support. Returns a status, and `reads` with its own added."""
    changes = _support_changes(c, S.F)
    if changes > max_changes:
        newton.prepare_refactor(c, S)
        return NEEDS_FACTORING, reads
    newton.drop_zeros(c, S)
    for j in range(c.n if changes else 0):
        if c.w[j] != 0 and not S.F.is_active[j]:
            newton.insert(c, S, j, roundoff)
            reads += S.F.size[0] * S.F.size[0]
            if reads > 2 * MAX_READS_PER_CALL:
                return PAUSED, reads
    return OK, reads


@device
def certified_size(n: int) -> int:
    return n * (update.padded_width(n) + 4) + 1


@routine
def solve_certified(
    c: Coordinates, G: Pointer, xy: Pointer, yy: float, tol: float, work: Pointer
) -> bool:
    """One small lasso from w = 0, with no help from Python. Returns whether it is certified.

    G is (n, n), and `work` has `certified_size` values.
    """
    n, has_free = c.n, False
    size = simd.recast(simd.offset(work, 2 * n), simd.stack(n, 1))
    U = simd.offset(work, 4 * n + 1)
    active = simd.offset(size, 1)
    is_active = simd.offset(size, n + 1)
    F = update.Factor(U, update.padded_width(n), size, active, is_active)
    S = GramSystem(G, n, F, work, simd.offset(work, n))
    size[0] = 0
    for j in range(n):
        c.w[j], is_active[j] = 0.0, 0
        has_free |= c.half_l1[j] == 0
    for step in range(MAX_CERTIFIED_STEPS):
        loss = _set_correlation(c, S, xy, yy)
        penalty, term_size = gap.penalty_and_term_size(c, yy)
        # With free features the null objective is unknown, but is at least the optimum.
        null = max(loss + penalty, gap.MIN_NULL_SHARE * yy) if has_free else yy
        roundoff = gap.ROUNDOFF * term_size
        if _certified_gap(c, S, StoppingCriterion(yy, null, tol, False), loss, term_size) <= tol:
            is_sure = roundoff * roundoff <= tol * null
            for j in range(n):
                least = gap.MIN_L1_OVER_ROUNDOFF * roundoff * c.norms[j]
                is_sure &= c.w[j] != 0 or 2 * c.half_l1[j] >= least
            return is_sure
        _find_support(c, S, roundoff, step > 0)
        _update_factor(c, S, roundoff, n, -math.inf)
        newton.minimise(c, S, math.inf)
    return False


@Entry
def descend(
    gram: sig.F64Matrix,
    features: Features,
    iterate: Iterate,
    factor: ActiveFactor,
    steps: sig.F64Matrix,
    stop: StoppingCriterion,
    exact: bool,
    out: Solutions,
    progress: Progress,
) -> tuple[int, tuple[Any, ...]]:
    """Solve at each column (l1, l2) of the (2, K) `steps`, from the (n, n) Gram matrix.

    Call again until the status is OK, after factoring U in place if it NEEDS_FACTORING. It pauses
    after a step that it cannot certify. Unless `exact`, it only sweeps, for a warm start.
    Returns the status, and the fields of the next `progress`.
    """
    G, U, work = view(gram), view(factor.U), view(factor.workspace)
    active, is_active = pointer_to(factor.active), pointer_to(factor.is_active)
    F = update.Factor(U.data, U.row_stride, pointer_to(factor.size), active, is_active)
    S = GramSystem(G.data, G.row_stride, F, views.at(work, 0, 0), views.at(work, 1, 0))
    k, factored_l2, needs_sweep, is_singular, iterations, stalls, least = progress
    n, K = G.rows, len(out.gaps)
    reads = loss = 0.0
    status, is_stale = OK, True
    while k < K and status == OK:
        c = gap.coordinates(features, iterate, n, stop.positive, steps[0, k], steps[1, k])
        if steps[1, k] != factored_l2:
            update.clear(F)
            factored_l2 = steps[1, k]
        while True:
            if is_stale:
                loss = _set_correlation(c, S, pointer_to(features.xy), stop.yy)
                is_stale = False
            penalty, term_size = gap.penalty_and_term_size(c, stop.yy)
            roundoff = gap.ROUNDOFF * term_size
            certified = _certified_gap(c, S, stop, loss, term_size)
            is_done = certified <= stop.tol
            if is_done and stop.positive and exact:
                is_done = not _free_feature_would_enter(c, roundoff)
            if is_done or stalls > MAX_STALLS:
                break
            if reads > MAX_READS_PER_CALL:
                status = PAUSED
                break
            if needs_sweep:
                stalls += not loss + penalty < least - roundoff * term_size
                least = min(least, loss + penalty)
                reads += n * _find_support(c, S, roundoff, exact)
            if not exact:
                break
            cheap = MAX_INSERTED_FEATURES if k and not F.size[0] else 32 + F.size[0] // 32
            status, reads = _update_factor(c, S, roundoff, n if is_singular else cheap, reads)
            needs_sweep = status == OK
            if status != OK:
                break
            size = F.size[0]
            reads += size * (n + size * newton.minimise(c, S, MAX_READS_PER_CALL)) + 20 * n
            is_stale = True
            iterations += 1
        if status == OK:
            gap.record(out, k, c, certified, iterations)
            k += 1
            needs_sweep, is_singular, iterations, stalls, least = False, False, 0, 0, math.inf
            if not certified <= stop.tol and k < K:
                status = PAUSED
    # A plain tuple: making a NamedTuple would run Python code, where Numba cannot survive Ctrl-C.
    return status, (k, factored_l2, needs_sweep, is_singular, iterations, stalls, least)
