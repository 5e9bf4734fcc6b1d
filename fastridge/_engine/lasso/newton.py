"""Newton's method on the lasso's active set, where fixed signs make the objective a quadratic.

A step stops at the first coefficient that reaches 0, which leaves the set. The set's matrix,
G + diag(l2), is held as a Cholesky factor UᵀU.
"""

import math
from typing import NamedTuple

from ..blas import level1
from ..lapack import update
from ..runtime import device, routine, simd
from ..runtime.simd import Pointer
from .gap import ROUNDOFF, Coordinates, keeps_sign, negative_gradient

MIN_RELATIVE_PIVOT = 1e-8  # a smaller share of its diagonal entry may be nothing but roundoff


class GramSystem(NamedTuple):
    """The Gram matrix, the factor of its active part, and two vectors over the active set."""

    G: Pointer
    stride: int
    F: update.Factor
    solved: Pointer  # U⁻ᵀ of a right-hand side
    step: Pointer


@device
def gram_row(S: GramSystem, j: int) -> Pointer:
    return simd.offset(S.G, j * S.stride)


@routine
def _advance(c: Coordinates, F: update.Factor, step: Pointer, limit: float) -> tuple[float, int]:
    """Add up to limit·step to the active w. Returns the length, and the blocking place or −1."""
    blocker = -1
    for i in range(F.size[0]):
        j = F.active[i]
        against = -step[i] if c.w[j] > 0 else step[i]
        if against * limit >= abs(c.w[j]) and against > 0 and keeps_sign(c, j):
            limit, blocker = abs(c.w[j]) / against, i
    if limit == math.inf:
        return 0.0, -1
    for i in range(F.size[0]):
        j = F.active[i]
        value = c.w[j] + limit * step[i]
        crossed = (value > 0) != (c.w[j] > 0) and keeps_sign(c, j)  # in a tie, by roundoff
        c.w[j] = 0.0 if i == blocker or crossed else value
    return limit, blocker


@routine
def drop_zeros(c: Coordinates, S: GramSystem) -> None:
    """Delete from the factor the features whose coefficients are 0."""
    for i in range(S.F.size[0] - 1, -1, -1):
        if c.w[S.F.active[i]] == 0:
            update.remove(S.F, i, S.solved)


@routine
def minimise(c: Coordinates, S: GramSystem, max_reads: float) -> int:
    """Minimise over the active set, dropping what would change sign. Returns the count of solves.

    Every step is downhill, so it may stop early, once it has read `max_reads` entries.
    """
    F = S.F
    solves = 0
    for i in range(F.size[0]):
        S.solved[i] = negative_gradient(c, F.active[i])
    update.forward(F, S.solved)
    while True:
        solves += 1
        update.backward(F, S.solved, S.step)
        length, blocker = _advance(c, F, S.step, 1.0)
        for i in range(F.size[0]):
            S.solved[i] *= 1 - length
        drop_zeros(c, S)
        if blocker < 0 or solves * F.size[0] * F.size[0] > max_reads:
            return solves


@routine
def _null_step(c: Coordinates, S: GramSystem, j: int, pivot: float, roundoff: float) -> bool:
    """If column j depends on the active ones, follow their null vector until a coefficient is 0.

    The fit does not change, and the penalty does not rise. Returns whether it was dependent.
    """
    F = S.F
    combination = S.step
    update.backward(F, S.solved, combination)
    slope = negative_gradient(c, j)
    squares = c.norms[j] * c.norms[j] + c.l2[j]
    for i in range(F.size[0]):
        term = combination[i] * c.norms[F.active[i]]
        slope -= combination[i] * negative_gradient(c, F.active[i])
        squares += term * term
    if pivot > ROUNDOFF * squares:
        return False
    direction = -math.copysign(1.0, c.w[j])
    limit = abs(c.w[j])
    if slope * direction < -roundoff * math.sqrt(squares):  # growing is downhill
        for i in range(F.size[0]):
            k = F.active[i]
            matters = abs(combination[i]) * c.norms[k] > MIN_RELATIVE_PIVOT * c.norms[j]
            if matters and combination[i] * direction * c.w[k] < 0 and keeps_sign(c, k):
                direction, limit = -direction, math.inf
                break
    for i in range(F.size[0]):
        combination[i] *= -direction
    length, blocker = _advance(c, F, combination, limit)
    c.w[j] = 0.0 if blocker < 0 else c.w[j] + direction * length
    drop_zeros(c, S)
    return True


@routine
def insert(c: Coordinates, S: GramSystem, j: int, roundoff: float) -> None:
    """Add feature j to the factor, unless null steps bring its coefficient to 0."""
    F = S.F
    products = gram_row(S, j)
    diagonal = products[j] + c.l2[j]
    while c.w[j] != 0:
        for i in range(F.size[0]):
            S.solved[i] = products[F.active[i]]
        update.forward(F, S.solved)
        pivot = diagonal - level1.dot(S.solved, S.solved, F.size[0])
        if pivot > MIN_RELATIVE_PIVOT * diagonal or not _null_step(c, S, j, pivot, roundoff):
            update.append(F, j, S.solved, pivot)
            return


@routine
def prepare_refactor(c: Coordinates, S: GramSystem) -> None:
    """Make the support of w the active set, and leave its matrix in U to be factored in place."""
    F = S.F
    n = 0
    update.clear(F)
    for j in range(c.n):
        if c.w[j] != 0:
            F.active[n] = j
            F.is_active[j] = 1
            n += 1
    F.size[0] = n
    for i in range(n):
        products, row = gram_row(S, F.active[i]), simd.offset(F.U, i * F.stride)
        for k in range(i, n):
            row[k] = products[F.active[k]]
        row[i] += c.l2[F.active[i]]


@routine
def inverse_trace(c: Coordinates, S: GramSystem) -> float:
    """Estimate the trace of the active matrix's inverse, at unit diagonal, by random probes.

    An error of e·‖xⱼ‖ in each correlation costs the objective e² times this.
    """
    F = S.F
    seed = 1
    largest = 0.0
    for _ in range(4):
        for i in range(F.size[0]):
            seed = (seed * 1664525 + 1013904223) & 0xFFFFFFFF
            S.solved[i] = (seed / 0x40000000 - 2) * c.norms[F.active[i]]
        update.forward(F, S.solved)
        largest = max(largest, level1.dot(S.solved, S.solved, F.size[0]))
    return largest
