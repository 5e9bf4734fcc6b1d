"""The commonest small path or leave-one-out search, with all of its stages in one call.

That is one target, an intercept, even weights and penalties, and a given grid. The stages are the
general route's own, and anything unusual is left to that route.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from . import gram, holdout, householder, moments, product, shifted, tridiagonal
from .band import (
    CENTRED_SAMPLES,
    FACT_COUNT,
    FACTS,
    FEATURES,
    FLOOR,
    GREATEST,
    LEAST,
    RANK,
    ROUGH,
    SIDES,
    serves,
)
from .centring import find_typical
from .cpu import BLOCK, LANES, LINE_BYTES
from .gram import mirror_lower
from .holdout import summarise
from .jit import Entry, inner
from .moments import FINE, HIGH, LOW, SHIFT, TABLE_ROWS
from .pack import scratch_size
from .shifted import fill_tables
from .simd import pointer_to, stack
from .team import STATE_SIZE, TEAM_SIZE, Team, solo
from .vectors import fill
from .views import Array, view

find_moments = moments.moments.body
find_gram = gram.gram_matrix.body
find_form = tridiagonal.tridiagonal_form.body
find_columns = shifted.coefficients.body
find_errors = holdout.held_out_errors.body
multiply = product.matrix_product.body


class Work(NamedTuple):
    """For a system of order n: D, or N if X is wide."""

    G: Array
    table: Array  # the means and the shift, as for moments; the LOW row starts with 0 and 1
    band: Array
    reflections: Array
    room: Array  # for any one stage


@lru_cache(maxsize=64)
def _work_shapes(N: int, D: int) -> tuple[Any, ...]:
    n = min(N, D)
    room = max(
        gram.gram_size(n + 2, max(N, D), 1), gram.gram_size(n, D, 1), 2 * n * LANES + LINE_BYTES
    )
    band = (SIDES + 1, n + FACT_COUNT)
    reflections = householder.room_size(n + 1, 1)
    return (n + 2, n + 2), (TABLE_ROWS, D + 2), band, reflections, (1, room)


@inner
def _reduce(team: Team, X: Array, Y: Array, l2s: Array, limit: float, work: Work) -> bool:
    """Whether there is a form, and it is well conditioned at every penalty."""
    G, table, band, reflections, room = work
    (N, D), none, constants = X.shape, l2s[:0], table[LOW : LOW + 1]
    least = math.inf
    for l2 in l2s:
        least = min(least, l2) if l2 > 0 else -math.inf
    if D <= N:
        find_moments(team, X, Y, none, True, G, table, room[0], 1)
        if table[HIGH, D + 1] != FINE:
            return False
    fill(0.0, pointer_to(constants), 1)
    fill(1.0, pointer_to(constants[0, 1:]), 1)
    if D > N:
        find_typical(view(X), none, pointer_to(table[SHIFT]))
        fill(0.0, pointer_to(table[HIGH]), N + 1)
        find_gram(team, X, G[:0], table[SHIFT:, :D], constants[:, 1:2], G[:N, :N], room[0], 1)
        mirror_lower(team, view(G[:N, :N]))
    n, kind = min(N, D), FEATURES if D <= N else CENTRED_SAMPLES
    sides = G[D : D + 1, :D].T if D <= N else Y
    find_form(team, G[:n, :n], sides, none, kind, ROUGH, table[HIGH], band, reflections, 1)
    facts = band[FACTS]
    return facts[RANK] == n - (D > N) and serves(
        facts[LEAST] + least, facts[GREATEST], facts[FLOOR], limit
    )


@Entry
def _path(X: Array, Y: Array, l2s: Array, limit: float, out: Array, *arrays: Array) -> bool:
    team = solo(stack(len(X), STATE_SIZE), stack(len(X), TEAM_SIZE))
    work = Work(*arrays)
    if not _reduce(team, X, Y, l2s, limit, work):
        return False
    find_columns(team, work.band, work.reflections, work.table[HIGH], l2s, 1.0, out, work.room)
    return True


def path(
    X: Array, Y: Array, l2s: Array, limit: float
) -> tuple[Array, tuple[float, float], Array] | None:
    """The columns of `shifted.solutions`, the span of the eigenvalues, and the table."""
    out = np.empty((min(X.shape) + 1, len(l2s)))
    _, table, band, *_ = work = list(map(np.empty, _work_shapes(*X.shape)))
    if not _path(X, Y, l2s, limit, out, *work):
        return None
    return out, (band.item(FACTS, LEAST), band.item(FACTS, GREATEST)), table


@lru_cache(maxsize=64)
def _search_shapes(N: int, D: int, K: int) -> tuple[Any, ...]:
    """Of what `_leave_one_out` unpacks."""
    n, r = min(N, D), D if D <= N else N - 1
    room = max(holdout.room_size(K, r, K, 1, 1), scratch_size(min(N, BLOCK), r))
    return (
        (2, K),
        (4, N),
        (n + 1, r),
        (N, r),
        (3 * r, K),
        (1, 2 * K),
        (1, room),
        *_work_shapes(N, D),
    )


@Entry
def _leave_one_out(
    X: Array, Y: Array, l2s: Array, limit: float, delicate: float, *arrays: Array
) -> int:
    """Returns the place of the least error, or −1."""
    team = solo(stack(len(X), STATE_SIZE), stack(len(X), TEAM_SIZE))
    work = Work(*arrays[7:])
    curves, rows, V, U, tables, sums, room = arrays[:7]
    if not _reduce(team, X, Y, l2s, limit, work):
        return -1
    (N, D), r, means = X.shape, U.shape[1], work.table[HIGH : HIGH + 1]
    zero, one = work.table[LOW : LOW + 1, :1], work.table[LOW : LOW + 1, 1:2]
    errors, d, weights, divisors = rows[:1], rows[1], rows[2], rows[3]
    wide, sign = D > N, 1.0 if D > N else -1.0
    fill(0.0 if wide else 1 - 1 / N, pointer_to(d), N)
    fill(1.0, pointer_to(weights), N)
    fill(0.0, pointer_to(sums), sums.size)
    find_columns(team, work.band, work.reflections, means[0], l2s[:0], 1.0, V, work.room)
    if not wide:
        multiply(team, X, V[:D].T, means[:, :D], zero, one, U, work.room, room, one, N)
    fill_tables(work.band, l2s, sign, tables, work.room[0])
    # In sample space least squares leaves nothing, so the residuals are the zeros of d.
    U, R, level = (V[:N], rows[1:2].T, zero) if wide else (U, Y, means[:, D : D + 1])
    best, count = 0, len(l2s)
    for turn in range(2):  # all the penalties, and then the best one's errors row by row
        Z = tables[:, best : best + count].T
        lists = Z[:, :r], zero[:0], Z[:, r : 2 * r], Z[:, 2 * r :], count, False
        find_errors(
            team,
            U,
            R,
            d,
            weights,
            zero,
            level,
            *lists,
            True,
            sums,
            divisors,
            errors[:turn],
            room[0],
        )
        if not turn:
            summarise(sums, 1.0 * N, N, 1.0, curves)
            for divisor in divisors:
                if not divisor > (0.0 if wide else delicate):
                    return -1
            for k in range(count):
                best = k if curves[0, k] < curves[0, best] else best
            count = 1
    return best


def leave_one_out(
    X: Array, Y: Array, l2s: Array, limit: float, delicate: float
) -> tuple[int, Array, Array] | None:
    """The best place, the errors above their standard errors, and each row's error there."""
    arrays = list(map(np.empty, _search_shapes(*X.shape, len(l2s))))
    best = _leave_one_out(X, Y, l2s, limit, delicate, *arrays)
    return None if best < 0 else (best, arrays[0], arrays[1][0])
