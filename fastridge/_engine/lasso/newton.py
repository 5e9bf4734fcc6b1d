"""Exact steps on the lasso's support: with the signs held, the objective is a quadratic."""

import math
from typing import NamedTuple

from ..blas.level1 import dot
from ..lapack.update import Support, append, backward, clear, forward, remove
from ..runtime.jit import device
from ..runtime.simd import Pointer, keep_compact, offset
from .gap import ROUNDING, Coordinates, keeps_sign, pull

SUSPECT = 1e-8  # a pivot below this share of its diagonal entry may be nothing but rounding


class System(NamedTuple):
    """The Gram matrix, the factor of its part on the support, and two vectors of room."""

    G: Pointer
    stride: int
    F: Support
    solved: Pointer
    step: Pointer


@device
def _advance(c: Coordinates, F: Support, step: Pointer, limit: float) -> tuple[float, int]:
    """Move the members by up to limit·step. Returns how far, and who reached 0 first, or −1."""
    keep_compact()
    blocker = -1
    for i in range(F.size[0]):
        j = F.members[i]
        against = -step[i] if c.w[j] > 0 else step[i]
        if against * limit >= abs(c.w[j]) and against > 0 and keeps_sign(c, j):
            limit, blocker = abs(c.w[j]) / against, i
    if limit == math.inf:
        return 0.0, -1
    for i in range(F.size[0]):
        j = F.members[i]
        value = c.w[j] + limit * step[i]
        crossed = (value > 0) != (c.w[j] > 0) and keeps_sign(c, j)  # in a tie, by rounding
        c.w[j] = 0.0 if i == blocker or crossed else value
    return limit, blocker


@device
def drop_zeros(c: Coordinates, S: System) -> None:
    keep_compact()
    for i in range(S.F.size[0] - 1, -1, -1):
        if c.w[S.F.members[i]] == 0:
            remove(S.F, i, S.solved)


@device
def newton(c: Coordinates, S: System, budget: float) -> int:
    """Minimise over the members, dropping each one that would change sign. Returns the solves.

    Every step is downhill, so it can stop once it has read `budget` entries.
    """
    keep_compact()
    F = S.F
    solves = 0
    for i in range(F.size[0]):
        S.solved[i] = pull(c, F.members[i])
    forward(F, S.solved)
    while True:
        solves += 1
        backward(F, S.solved, S.step)
        length, blocker = _advance(c, F, S.step, 1.0)
        for i in range(F.size[0]):
            S.solved[i] *= 1 - length
        drop_zeros(c, S)
        if blocker < 0 or solves * F.size[0] * F.size[0] > budget:
            return solves


@device
def _exchange(c: Coordinates, S: System, j: int, pivot: float, noise: float) -> bool:
    """If feature j is a mix of the members, trade it against them until one of them all is 0.

    The fit stays put, and the penalty does not rise. Returns whether it was such a mix.
    """
    keep_compact()
    F = S.F
    mix = S.step
    backward(F, S.solved, mix)
    slope = pull(c, j)
    squares = c.norms[j] * c.norms[j] + c.ridge[j]
    for i in range(F.size[0]):
        term = mix[i] * c.norms[F.members[i]]
        slope -= mix[i] * pull(c, F.members[i])
        squares += term * term
    if pivot > ROUNDING * squares:
        return False
    direction = -math.copysign(1.0, c.w[j])
    limit = abs(c.w[j])
    if slope * direction < -noise * math.sqrt(squares):  # growing is downhill
        for i in range(F.size[0]):
            k = F.members[i]
            matters = abs(mix[i]) * c.norms[k] > SUSPECT * c.norms[j]
            if matters and mix[i] * direction * c.w[k] < 0 and keeps_sign(c, k):
                direction, limit = -direction, math.inf
                break
    for i in range(F.size[0]):
        mix[i] *= -direction
    length, blocker = _advance(c, F, mix, limit)
    c.w[j] = 0.0 if blocker < 0 else c.w[j] + direction * length
    drop_zeros(c, S)
    return True


@device
def admit(c: Coordinates, S: System, j: int, noise: float) -> None:
    """Make a feature that is not 0 a member, unless the members can do its work."""
    keep_compact()
    F = S.F
    products = offset(S.G, j * S.stride)
    diagonal = products[j] + c.ridge[j]
    while c.w[j] != 0:
        for i in range(F.size[0]):
            S.solved[i] = products[F.members[i]]
        forward(F, S.solved)
        pivot = diagonal - dot(S.solved, S.solved, F.size[0])
        if pivot > SUSPECT * diagonal or not _exchange(c, S, j, pivot, noise):
            append(F, j, S.solved, pivot)
            return


@device
def lay_out(c: Coordinates, S: System) -> None:
    """Make the whole support members, and leave its matrix in U, to be factored in place."""
    keep_compact()
    F = S.F
    n = 0
    clear(F)
    for j in range(c.n):
        if c.w[j] != 0:
            F.members[n] = j
            F.inside[j] = 1
            n += 1
    F.size[0] = n
    for i in range(n):
        products, line = offset(S.G, F.members[i] * S.stride), offset(F.U, i * F.stride)
        for k in range(i, n):
            line[k] = products[F.members[k]]
        line[i] += c.ridge[F.members[i]]


@device
def amplification(c: Coordinates, S: System) -> float:
    """About the trace of the support's inverse matrix, at unit diagonal, from a few probes.

    An error of e·norm in each gradient costs the objective e² times this.
    """
    keep_compact()
    F = S.F
    seed = 1
    worst = 0.0
    for _ in range(4):
        for i in range(F.size[0]):
            seed = (seed * 1664525 + 1013904223) & 0xFFFFFFFF
            S.solved[i] = (seed / 0x40000000 - 2) * c.norms[F.members[i]]
        forward(F, S.solved)
        worst = max(worst, dot(S.solved, S.solved, F.size[0]))
    return worst
