"""The pivots of the lasso's active-set method, on a tableau Qᵀ[A y] of columns with unit norm.

The active columns come first, and form a triangle R. With c the top of Qᵀy and s the active signs,
the best w on the active set solves Rw = c − z, where Rᵀz = s·l1/2. Its residual is then z above the
rest of Qᵀy. So no correlation depends on w, whose terms may cancel.
"""

import math
from typing import NamedTuple

from ..blas import level1
from ..lapack import update
from ..lapack.limits import EPS
from ..runtime import Entry, device, routine, sig, simd
from ..runtime.simd import Pointer, offset, pointer_to
from ..runtime.views import View, at, view
from .gap import Solutions, StoppingCriterion


class Variables(NamedTuple):
    """What belongs to each of the tableau's n columns, and moves with it. Each field is (n,)."""

    feature: sig.F64Vector  # its number, as a float so that all fields move alike
    l1: sig.F64Vector  # a step multiplies it
    pending_root: (
        sig.F64Vector
    )  # √l2, until the column's row of the ridge penalty joins the tableau
    roundoff: sig.F64Vector  # the norm of what rounding may have added to the column
    w: sig.F64Vector
    sign: sig.F64Vector


class Factored(NamedTuple):
    """A tableau. Its rows in use include one of zeros, and each pending root needs one more."""

    matrix: sig.F64Matrix  # (rows, n + 1)
    variables: Variables
    size: sig.I64Vector  # (1,): the active columns
    rows: sig.I64Vector  # (1,): the rows in use
    workspace: sig.F64Matrix  # (3, n)


class Tableau(NamedTuple):
    """`Factored` at one step, as compiled code passes it around."""

    M: View
    v: Variables  # as pointers
    size: Pointer
    rows: Pointer
    correlation: Pointer
    step: Pointer
    z: Pointer
    half_step: float  # times v.l1 is l1/2
    positive: bool


@device
def _pointers(v: Variables) -> Variables:
    feature, l1, root = pointer_to(v.feature), pointer_to(v.l1), pointer_to(v.pending_root)
    return Variables(feature, l1, root, pointer_to(v.roundoff), pointer_to(v.w), pointer_to(v.sign))


@device
def _triangle(T: Tableau) -> update.Factor:
    """R, for triangular solves, which read no list of features."""
    return update.Factor(T.M.data, T.M.row_stride, T.size, T.size, T.size)


@device
def _cycle(values: Pointer, first: int, last: int) -> None:
    """Move an entry from first to last, and those between them one place back."""
    value = values[first]
    level1.scaled(1.0, offset(values, first + 1), offset(values, first), last - first)
    values[last] = value


@device
def _swap(values: Pointer, a: int, b: int) -> None:
    values[a], values[b] = values[b], values[a]


@routine
def _rotate(M: View, i: int, k: int) -> None:
    """The Givens rotation of rows i and k that leaves 0 in M[k, i]."""
    upper, lower = at(M, i, i), at(M, k, i)
    if lower[0] == 0:
        return
    length = math.hypot(upper[0], lower[0])
    cos, sin = upper[0] / length, lower[0] / length
    n = M.cols - i
    for j in range(0, n, simd.lanes(upper)):
        a, b = simd.load_part(upper, j, n - j, upper), simd.load_part(lower, j, n - j, upper)
        simd.store_part(upper, j, simd.muladd(a, cos, b * sin), 0, n - j)
        simd.store_part(lower, j, simd.muladd(a, -sin, b * cos), 0, n - j)
    lower[0] = 0.0


@routine
def _insert(T: Tableau, j: int) -> None:
    """Make column j the last active one, and restore the triangle."""
    k = T.size[0]
    if T.v.pending_root[j] > 0:
        at(T.M, T.rows[0], j)[0] = T.v.pending_root[j]
        T.v.pending_root[j] = 0.0
        T.rows[0] += 1
    for i in range(T.rows[0]):
        _swap(at(T.M, i, 0), j, k)
    for values in T.v:
        _swap(values, j, k)
    for i in range(T.rows[0] - 1, k, -1):
        _rotate(T.M, k, i)
    T.size[0] = k + 1


@routine
def _delete(T: Tableau, j: int) -> None:
    """Make column j the first inactive one, and restore the triangle."""
    k = T.size[0] - 1
    T.v.w[j] = 0.0
    for i in range(k + 1):
        _cycle(at(T.M, i, 0), j, k)
    for values in T.v:
        _cycle(values, j, k)
    for i in range(j, k):
        _rotate(T.M, i, i + 1)
    T.size[0] = k


@routine
def _ratio_test(T: Tableau, limit: float) -> tuple[float, int]:
    """How far w can go along the step, up to `limit`, and the column that blocks it or −1."""
    blocker = -1
    for i in range(T.size[0]):
        against, distance = -T.step[i] * T.v.sign[i], max(T.v.w[i] * T.v.sign[i], 0.0)
        keeps_sign = T.positive or T.half_step * T.v.l1[i] > 0
        if keeps_sign and against > 0 and against * limit >= distance:
            limit, blocker = distance / against, i
    return limit, blocker


@routine
def _newton_step(T: Tableau) -> bool:
    """Go towards the minimum on the active set. Returns False if a column left on the way."""
    k = T.size[0]
    w, best = T.v.w, T.correlation
    for i in range(k):
        T.z[i] = T.half_step * T.v.l1[i] * T.v.sign[i]
    update.forward(_triangle(T), T.z)
    for i in range(k):
        T.step[i] = at(T.M, i, T.M.cols - 1)[0] - T.z[i]
    update.backward(_triangle(T), T.step, best)
    for i in range(k):
        T.step[i] = best[i] - w[i]
    length, blocker = _ratio_test(T, 1.0)
    if blocker < 0:
        level1.scaled(1.0, best, w, k)
        return True
    level1.axpy(length, T.step, w, k)
    _delete(T, blocker)
    return False


@routine
def _set_correlation(T: Tableau) -> tuple[float, float]:
    """Set the inactive columns' correlations. Returns ‖r‖² and the dual objective."""
    k, n = T.size[0], T.M.cols - 1
    correlation = offset(T.correlation, k)
    level1.fill(0.0, correlation, n - k)
    squares = dual = 0.0
    for i in range(T.rows[0]):
        y = at(T.M, i, n)[0]
        r = T.z[i] if i < k else y
        level1.axpy(r, at(T.M, i, k), correlation, n - k)
        squares += r * r
        dual += r * (2 * y - r)
    return squares, dual


@routine
def _try_to_enter(T: Tableau, j: int, violation: float, r_norm: float, y_norm: float) -> bool:
    """Move w[j] from 0, while the active coefficients stay optimal. Returns whether it moved.

    It stays out if roundoff in the columns could be the reason for its KKT violation.
    """
    k = T.size[0]
    sign = math.copysign(1.0, T.correlation[j])
    for i in range(k):
        T.step[i] = -sign * at(T.M, i, j)[0]
    update.backward(_triangle(T), T.step, T.step)
    floor = T.v.roundoff[j] ** 2
    for i in range(k):
        floor += (T.step[i] * T.v.roundoff[i]) ** 2
    curvature = 0.0  # the squares of what the active columns do not span
    for i in range(k, T.rows[0]):
        curvature += at(T.M, i, j)[0] ** 2
    curvature += T.v.pending_root[j] ** 2
    is_dependent = curvature <= floor
    error = math.sqrt(floor) if is_dependent else EPS * math.sqrt(1 + level1.dot(T.step, T.step, k))
    if violation <= error * r_norm + 16 * EPS * y_norm * math.sqrt(curvature):
        return False
    length, blocker = _ratio_test(T, violation / curvature)
    if is_dependent and blocker < 0:
        return False
    level1.axpy(length, T.step, T.v.w, k)
    T.v.w[j], T.v.sign[j] = sign * length, sign
    _insert(T, j)
    if blocker >= 0:
        _delete(T, blocker)
    return True


@routine
def _enter(T: Tableau, r_norm: float, y_norm: float) -> bool:
    """Bring in the worst KKT violator, of those that can enter. Returns whether any did."""
    while True:
        chosen, worst = -1, EPS * r_norm
        for j in range(T.size[0], T.M.cols - 1):
            violation = T.correlation[j] if T.positive else abs(T.correlation[j])
            violation -= T.half_step * T.v.l1[j]
            if violation > worst:
                chosen, worst = j, violation
        if chosen < 0:
            return False
        if _try_to_enter(T, chosen, worst, r_norm, y_norm):
            return True
        T.correlation[chosen] = 0.0


@Entry
def pivot(
    factored: Factored,
    l1s: sig.F64Vector,
    k: int,
    stop: StoppingCriterion,
    max_pivots: int,
    out: Solutions,
) -> tuple[int, int]:
    """Solve at l1s[k:] in turn, for up to `max_pivots`. Returns the next k, and the pivots made.

    `out` starts as zeros. Its `gaps` get the dual objectives, for the caller to subtract.
    """
    M, v, work = view(factored.matrix), _pointers(factored.variables), view(factored.workspace)
    size, rows = pointer_to(factored.size), pointer_to(factored.rows)
    correlation, step, z = at(work, 0, 0), at(work, 1, 0), at(work, 2, 0)
    pivots = 0
    while k < len(l1s) and pivots < max_pivots:
        T = Tableau(M, v, size, rows, correlation, step, z, l1s[k] / 2, stop.positive)
        if _newton_step(T):
            squares, dual = _set_correlation(T)
            if not _enter(T, math.sqrt(squares), stop.yy**0.5):
                for i in range(size[0]):
                    at(view(out.coefs), k, int(v.feature[i]))[0] = v.w[i]
                pointer_to(out.gaps)[k] = dual
                k += 1
                continue
        pointer_to(out.iterations)[k] += 1
        pivots += 1
    return k, pivots
