"""The pivots of the lasso's active-set method, on a tableau Qᵀ[A y] of columns with unit norm.

The members of the support come first, and form a triangle R. With c the top of Qᵀy and s the
members' signs, the best w on the support solves Rw = c − z, where Rᵀz = s·l1/2. Its residual is
then z above the rest of Qᵀy. So no gradient depends on w, whose terms may cancel.
"""

import math
from typing import NamedTuple

from ..blas.level1 import axpy, dot, fill, scaled
from ..lapack.update import Support, backward, forward
from ..runtime import signatures as sig
from ..runtime.jit import Entry, device
from ..runtime.simd import (
    Pointer,
    keep_compact,
    lanes,
    load_part,
    muladd,
    offset,
    pointer_to,
    store_part,
)
from ..runtime.views import View, at, view

# The rows of a table whose columns move with the tableau's. Python sets those up to W.
FEATURE, FACTOR, ROOT, NOISE, W, SIGN, GRADIENT, STEP, Z, TABLE_ROWS = range(10)
SIZE, ROWS, SOLVED, PIVOTS, WORDS = range(5)  # of the state that lasts from call to call

EPS = 2.0**-52


class Tableau(NamedTuple):
    """ROOT is √l2 for a feature whose row of the prior has yet to join the ROWS in use."""

    M: View
    table: View
    state: Pointer
    D: int
    half: float  # times FACTOR is l1/2
    positive: bool


@device
def _row(T: Tableau, index: int) -> Pointer:
    return at(T.table, index, 0)


@device
def _triangle(T: Tableau) -> Support:
    return Support(T.M.data, T.M.row_stride, offset(T.state, SIZE), T.state, T.state)


@device
def _squares_below(T: Tableau, j: int) -> float:
    """Of the part of column j that the members do not span."""
    squares = 0.0
    for i in range(T.state[SIZE], T.state[ROWS]):
        squares += at(T.M, i, j)[0] ** 2
    return squares


@device
def _cycle(A: View, rows: int, first: int, last: int) -> None:
    """Move a column from first to last, and those between them one place back."""
    keep_compact()
    for i in range(rows):
        line = at(A, i, 0)
        value = line[first]
        scaled(1.0, offset(line, first + 1), offset(line, first), last - first)
        line[last] = value


@device
def _swap(A: View, rows: int, a: int, b: int) -> None:
    for i in range(rows):
        line = at(A, i, 0)
        line[a], line[b] = line[b], line[a]


@device
def _rotate(T: Tableau, i: int, k: int) -> None:
    """A Givens rotation of two rows, which leaves 0 in row k below the diagonal entry of row i."""
    keep_compact()
    upper, lower = at(T.M, i, i), at(T.M, k, i)
    if lower[0] == 0:
        return
    length = math.hypot(upper[0], lower[0])
    cos, sin = upper[0] / length, lower[0] / length
    n = T.D + 1 - i
    for j in range(0, n, lanes(upper)):
        a, b = load_part(upper, j, n - j, upper), load_part(lower, j, n - j, upper)
        store_part(upper, j, muladd(a, cos, b * sin), 0, n - j)
        store_part(lower, j, muladd(a, -sin, b * cos), 0, n - j)
    lower[0] = 0.0


@device
def _append(T: Tableau, j: int) -> None:
    k = T.state[SIZE]
    if _row(T, ROOT)[j] > 0:
        at(T.M, T.state[ROWS], j)[0] = _row(T, ROOT)[j]
        _row(T, ROOT)[j] = 0.0
        T.state[ROWS] += 1
    _swap(T.M, T.state[ROWS], j, k)
    _swap(T.table, SIGN + 1, j, k)
    for i in range(T.state[ROWS] - 1, k, -1):
        _rotate(T, k, i)
    T.state[SIZE] = k + 1


@device
def _remove(T: Tableau, j: int) -> None:
    k = T.state[SIZE] - 1
    _row(T, W)[j] = 0.0
    _cycle(T.M, k + 1, j, k)
    _cycle(T.table, SIGN + 1, j, k)
    for i in range(j, k):
        _rotate(T, i, i + 1)
    T.state[SIZE] = k


@device
def _ratio_test(T: Tableau, limit: float) -> tuple[float, int]:
    """How far the members can go along STEP, and who reaches 0 first, or −1."""
    keep_compact()
    w, sign, step = _row(T, W), _row(T, SIGN), _row(T, STEP)
    blocker = -1
    for i in range(T.state[SIZE]):
        against, work = -step[i] * sign[i], max(w[i] * sign[i], 0.0)
        keeps_sign = T.positive or T.half * _row(T, FACTOR)[i] > 0
        if keeps_sign and against > 0 and against * limit >= work:
            limit, blocker = work / against, i
    return limit, blocker


@device
def _newton(T: Tableau) -> bool:
    """Go towards the minimum on the support. Returns False if a member left on the way."""
    keep_compact()
    k = T.state[SIZE]
    w, z, step = _row(T, W), _row(T, Z), _row(T, STEP)
    best = _row(T, GRADIENT)
    for i in range(k):
        z[i] = T.half * _row(T, FACTOR)[i] * _row(T, SIGN)[i]
    forward(_triangle(T), z)
    for i in range(k):
        step[i] = at(T.M, i, T.D)[0] - z[i]
    backward(_triangle(T), step, best)
    for i in range(k):
        step[i] = best[i] - w[i]
    length, blocker = _ratio_test(T, 1.0)
    if blocker < 0:
        scaled(1.0, best, w, k)
        return True
    axpy(length, step, w, k)
    _remove(T, blocker)
    return False


@device
def _set_gradient(T: Tableau) -> tuple[float, float]:
    """Of the features outside. Returns the residual's squares, and the dual objective."""
    keep_compact()
    k = T.state[SIZE]
    z, gradient = _row(T, Z), offset(_row(T, GRADIENT), k)
    fill(0.0, gradient, T.D - k)
    squares = dual = 0.0
    for i in range(T.state[ROWS]):
        y = at(T.M, i, T.D)[0]
        r = z[i] if i < k else y
        axpy(r, at(T.M, i, k), gradient, T.D - k)
        squares += r * r
        dual += r * (2 * y - r)
    return squares, dual


@device
def _try_to_enter(T: Tableau, j: int, excess: float, residual: float, target: float) -> bool:
    """Move feature j from 0, while the members make up for all of it that they can.

    It stays out if rounding in the columns could be the reason for its `excess` gradient.
    `residual` and `target` are the norms of r and y.
    """
    keep_compact()
    k = T.state[SIZE]
    step, noises = _row(T, STEP), _row(T, NOISE)
    sign = math.copysign(1.0, _row(T, GRADIENT)[j])
    for i in range(k):
        step[i] = -sign * at(T.M, i, j)[0]
    backward(_triangle(T), step, step)
    noise = noises[j] ** 2
    for i in range(k):
        noise += (step[i] * noises[i]) ** 2
    curvature = _squares_below(T, j) + _row(T, ROOT)[j] ** 2
    is_dependent = curvature <= noise
    doubt = math.sqrt(noise) if is_dependent else EPS * math.sqrt(1 + dot(step, step, k))
    if excess <= doubt * residual + 16 * EPS * target * math.sqrt(curvature):
        return False
    length, blocker = _ratio_test(T, excess / curvature)
    if is_dependent and blocker < 0:
        return False
    axpy(length, step, _row(T, W), k)
    _row(T, W)[j], _row(T, SIGN)[j] = sign * length, sign
    _append(T, j)
    if blocker >= 0:
        _remove(T, blocker)
    return True


@device
def _enter(T: Tableau, residual: float, target: float) -> bool:
    """Bring in the feature that pushes hardest, of those that can. Returns whether any did."""
    keep_compact()
    gradient = _row(T, GRADIENT)
    while True:
        chosen, most = -1, EPS * residual
        for j in range(T.state[SIZE], T.D):
            excess = gradient[j] if T.positive else abs(gradient[j])
            excess -= T.half * _row(T, FACTOR)[j]
            if excess > most:
                chosen, most = j, excess
        if chosen < 0:
            return False
        if _try_to_enter(T, chosen, most, residual, target):
            return True
        gradient[chosen] = 0.0


@Entry
def pivot(
    tableau: sig.F64Matrix,
    table: sig.F64Matrix,
    words: sig.I64Vector,
    l1s: sig.F64Vector,
    out: sig.F64Matrix,
    positive: bool,
    target: float,
    most: int,
) -> None:
    """Solve at each l1 in turn, but for no more than `most` pivots. `target` is y's norm.

    A row of `out` gets w by feature, the dual objective, and the count of its pivots.
    The tableau needs a row of zeros among those in use, and one beyond them for each ROOT to join.
    """
    state = pointer_to(words)
    D = table.shape[1]
    while state[SOLVED] < len(l1s) and most > 0:
        half = l1s[state[SOLVED]] / 2
        T = Tableau(view(tableau), view(table), state, D, half, positive)
        result = at(view(out), state[SOLVED], 0)
        if _newton(T):
            squares, dual = _set_gradient(T)
            if not _enter(T, math.sqrt(squares), target):
                for i in range(state[SIZE]):
                    result[int(table[FEATURE, i])] = table[W, i]
                result[D] = dual
                state[SOLVED] += 1
                continue
        result[D + 1] += 1
        state[PIVOTS] += 1
        most -= 1
