"""The commonest small path or leave-one-out search, with all of its stages in one call.

That is one target, an intercept, even weights and penalties, and a given grid. The stages are the
general route's own, and anything unusual is left to that route.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from . import holdout, householder, moments, product, tridiagonal
from .cpu import BLOCK, LANES, LINE_BYTES
from .gram import gram_size
from .jit import Entry, inner
from .moments import FINE, HIGH, TABLE_ROWS
from .pack import scratch_size
from .simd import pointer_to, stack
from .small import Model, solve_moments, solve_size
from .team import STATE_SIZE, TEAM_SIZE, Team, solo
from .tridiagonal import (
    FACT_COUNT,
    FACTS,
    FEATURES,
    GREATEST,
    LEAST,
    RANK,
    ROUGH,
    SIDES,
    fill_tables,
)
from .vectors import fill
from .views import Array, part, view

find_moments, find_form = moments.moments.body, tridiagonal.tridiagonal_form.body
find_columns, multiply = tridiagonal.coefficients.body, product.matrix_product.body
find_errors, summarise = holdout.held_out_errors.body, holdout.summarise
ONE_PART = np.zeros(1, np.int64)


@lru_cache(maxsize=64)
def _form_shapes(N: int, D: int) -> tuple[Any, ...]:
    """Of the products, their means, the band, the reflections, and room for any one stage."""
    room = max(
        gram_size(D + 2, N, 1), 2 * D * LANES + LINE_BYTES, solve_size(D), scratch_size(D, D)
    )
    band, reflections = (SIDES + 1, D + FACT_COUNT), householder.room_size(D + 1, 1)
    return (D + 2, D + 2), (TABLE_ROWS, D + 2), band, reflections, (1, room)


@inner
def _reduce(
    team: Team, X: Array, Y: Array, l2s: Array, limit: float, marks: Array, work: Any
) -> bool:
    """Whether there is a form, and it is well conditioned at every penalty."""
    G, table, band, reflections, room = work
    D, least, none = X.shape[1], math.inf, l2s[:0]
    for l2 in l2s:
        least = min(least, l2) if 0 < l2 < math.inf else -math.inf
    find_moments(team, X, Y, none, True, G, table, room[0], 1)
    if table[HIGH, D + 1] != FINE or not 1e-80 < G[D, D] < 1e80:
        return False
    xx, xy = G[:D, :D], G[D : D + 1, :D].T
    find_form(team, xx, xy, none, FEATURES, ROUGH, table[HIGH], band, reflections, marks)
    facts = band[FACTS]
    return facts[RANK] == D and facts[GREATEST] <= limit * (facts[LEAST] + least)


@Entry
def _path(
    X: Array, Y: Array, l2s: Array, limit: float, marks: Array, out: Array, *work: Array
) -> bool:
    team = solo(stack(marks, STATE_SIZE), stack(marks, TEAM_SIZE))
    _, table, band, reflections, room = work
    if not _reduce(team, X, Y, l2s, limit, marks, work):
        return False
    find_columns(team, band, reflections, table[HIGH], l2s, 1.0, out, room)
    return True


def path(X: Array, Y: Array, l2s: Array, limit: float) -> tuple[Array, tuple[float, float]] | None:
    """The columns of `tridiagonal.solutions`, and the span of the eigenvalues."""
    work, out = list(map(np.empty, _form_shapes(*X.shape))), np.empty((X.shape[1] + 1, len(l2s)))
    if not _path(X, Y, l2s, limit, ONE_PART, out, *work):
        return None
    return out, (work[2].item(FACTS, LEAST), work[2].item(FACTS, GREATEST))


@lru_cache(maxsize=64)
def _search_shapes(N: int, D: int, K: int) -> tuple[Any, ...]:
    results = (2, K), (1, N), (1, D + 2)
    room = max(holdout.room_size(K, D, K, 1, 1), scratch_size(min(N, BLOCK), D))
    return (
        *results,
        *_form_shapes(N, D),
        (D + 1, D),
        (N, D),
        (3 * D, K),
        (3, N),
        (2, 2 * K),
        (1, room),
    )


@Entry
def _leave_one_out(
    X: Array, Y: Array, l2s: Array, limit: float, delicate: float, marks: Array, *arrays: Array
) -> int:
    """Returns the place of the least error, or −1."""
    team = solo(stack(marks, STATE_SIZE), stack(marks, TEAM_SIZE))
    curves, errors, fit, G, table, band, reflections, room, V, U, tables, rows, sums, more = arrays
    if not _reduce(team, X, Y, l2s, limit, marks, (G, table, band, reflections, room)):
        return -1
    (N, D), K = X.shape, len(l2s)
    d, ones, divisors = rows[0, :N], rows[1, :N], rows[2, :N]
    fill(1 - 1 / N, pointer_to(d), N)
    fill(1.0, pointer_to(ones), N)
    fill(0.0, pointer_to(sums), 4 * K)
    zero, one, none = sums[1:, :1], rows[1:2, :1], sums[:0, :0]
    find_columns(team, band, reflections, table[HIGH], l2s[:0], 1.0, V, room)
    multiply(team, X, V[:D].T, table[HIGH : HIGH + 1, :D], zero, one, U, room, more, one)
    fill_tables(band, l2s, -1.0, tables, room[0])
    problem = U, Y, d, ones, zero, table[HIGH : HIGH + 1, D : D + 1]
    best, count = 0, K
    for turn in range(2):  # all the penalties, and then the best one's errors row by row
        Z = tables[:, best : best + count].T
        lists = Z[:, :D], none, Z[:, D : 2 * D], Z[:, 2 * D :], count, False
        find_errors(team, *problem, *lists, True, sums[:1], divisors, errors[:turn], more[0])
        if turn:
            break
        summarise(sums, 1.0 * N, N, 1.0, curves)
        for divisor in divisors:
            if not divisor > delicate:
                return -1
        for k in range(K):
            best = k if curves[0, k] < curves[0, best] else best
        count = 1
    products, model = part(view(G), 0, 0, D + 2, D), Model(ones[:1], l2s[best], True, False)
    solved = solve_moments(products, pointer_to(table), 1.0 * N, model, view(fit), pointer_to(room))
    pointer_to(fit)[D + 1] = solved
    return best


def leave_one_out(
    X: Array, Y: Array, l2s: Array, limit: float, delicate: float
) -> tuple[int, Array, Array, Array] | None:
    """The best place, the two curves, the errors there, and that fit's w, b and condition."""
    arrays = list(map(np.empty, _search_shapes(*X.shape, len(l2s))))
    best = _leave_one_out(X, Y, l2s, limit, delicate, ONE_PART, *arrays)
    return None if best < 0 else (best, arrays[0], arrays[1][0], arrays[2][0])
