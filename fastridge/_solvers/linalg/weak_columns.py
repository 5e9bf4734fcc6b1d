"""Cholesky QR, with one step of reorthogonalisation for the columns that need it.

Squaring X loses only those columns that the others all but explain. Pivoted Cholesky finds them,
and one more pass over the rows takes their residuals Z in double-double. [X[:, basic], Z] then
spans what X does and is well conditioned: the accuracy of Householder QR, at matrix-product speed.
See Yamamoto, Nakatsukasa, Yanagisawa and Fukaya (2015).
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._data.arrays import is_sparse
from ..._data.dataset import Dataset
from ..._data.lapack import pivoted_cholesky
from ..._data.moments import MomentRecord
from ..._data.products import exact_times, ninther, times
from ..._problem import Problem
from ..._typing import Array
from ..solution import EPS, Declined
from .cholesky import Factor

WEAK_SHARE = 1e-4  # of its squares, at most, is left of a weak column by the basic ones
NULL_SINE, CLEAR_SINE = 32 * EPS, 1e-9  # between these, it takes QR to tell signal from rounding
ROW_RATIO, ROW_NOISE = 1e3, 1e-13  # what is left in one row, against what is left of the column
CACHED_VALUES = 1 << 17
MIN_WEAK = 32  # columns that are worth a pass each, however few there are in all


class Split(NamedTuple):
    """Z = XV is what the basic columns leave of the weak ones. All are centred."""

    basic: Array  # (r,)
    weak: Array  # (k,)
    factor: Factor  # of the basic columns' products
    V: Array  # (D, k)
    zz: Array  # (k, k)
    zy: Array  # (k, T)
    is_null: Array  # (k,): whether Z is only X's rounding
    is_clear: Array  # (k,): whether it is far more


def _all_basic(live: Array, factor: Factor, m: MomentRecord) -> Split:
    none, V = np.empty(0, bool), m.xx[:, :0]
    return Split(live, live[:0], factor, V, V[:0], m.xy[:0], none, none)


@np.errstate(over="ignore", invalid="ignore")  # whatever is not finite is declined
def split(problem: Problem, goal: float, limit: float) -> Split:
    """The basic columns have a condition near `goal` at most. Constant ones are in neither set."""
    m, data = problem.products, problem.features
    norms = np.sqrt(m.xx.diagonal())
    live = norms.nonzero()[0]
    if not len(live):
        raise Declined("no column varies")
    G = m.xx.take(live, 0).take(live, 1)
    if (factor := Factor.of(G.copy())).condition <= goal:
        return _all_basic(live, factor, m)
    L, order = pivoted_cholesky(G / norms[live] / norms[live, None], max(WEAK_SHARE, 300 / goal))
    basic, weak = (np.sort(live[part]) for part in (order[: L.shape[1]], order[L.shape[1] :]))
    rows = m.xx.take(basic, 0)
    factor = Factor.of(rows.take(basic, 1))
    is_affordable = len(weak) <= max(MIN_WEAK, data.D // 4, data.T)
    if not (data.N and is_affordable and factor.condition <= limit):
        raise Declined(f"the condition is above {limit:.0e}, even at unit diagonal")
    if not len(weak):
        return _all_basic(live, factor, m)
    V = np.zeros((data.D, len(weak)))
    V[weak, np.arange(len(weak))] = 1
    C = factor.solve(rows.take(weak, 1))
    V[basic] = -_cleaned(C, norms[basic], norms[weak], 30 * EPS * factor.condition)
    for _ in range(2):  # the second, if the error in V itself may be what shows in a row
        found, is_even = _reorthogonalised(problem, basic, weak, factor, V)
        if is_even:
            return found
        V = found.V
    raise Declined("a few far rows make columns look dependent")


def _cleaned(C: Array, of_rows: Array, of_columns: Array, noise: float) -> Array:
    """A column that has no part in a dependence must get exactly 0. These are the norms."""
    return np.where(abs(C) * of_rows[:, None] > noise * of_columns, C, 0.0)


def _reorthogonalised(
    problem: Problem, basic: Array, weak: Array, factor: Factor, V: Array
) -> tuple[Split, bool]:
    """From one pass; and whether the weak columns are about as weak in every row."""
    m, data, norms = problem.products, problem.features, np.sqrt(problem.products.xx.diagonal())
    products, in_rows = data.fold(partial(_products, V=V, m=m), _merged)
    zx, zy, zz, sums = np.split(products, [data.D, data.D + data.T, -1])
    step = factor.solve(zx[basic])
    zz = zz - problem.intercept / m.total * sums.T @ sums - zx[basic].T @ step
    sizes, offsets = (np.sqrt(np.square(v) @ np.square(V)) for v in (norms, m.x_mean))
    sines = np.sqrt(abs(zz.diagonal())) / sizes
    is_null = sines <= NULL_SINE
    is_clear = sines > CLEAR_SINE * np.hypot(1, m.total**0.5 * offsets / sizes)
    C, V = step - V[basic], V.copy()
    exact = _cleaned(C, norms[basic], norms[weak], NULL_SINE * factor.condition**0.5)
    V[basic], zy = -np.where(is_null, exact, C), zy.T - times(step.T, m.xy[basic])
    is_even = bool((in_rows <= np.where(is_null, ROW_NOISE, ROW_RATIO * sines)).all())
    return Split(basic, weak, factor, V, zz, zy, is_null, is_clear), is_even


def _products(block: Dataset, V: Array, m: MomentRecord) -> tuple[Array, Array]:
    """Z's products with [X, Y, Z, 1] as rows; and the most of its terms that is left in any row."""
    X, weights, pairs = block.X, block.row_weights, np.zeros((V.shape[1], 2, len(V)))
    pairs[:, 0] = V.T
    high, low = np.array([exact_times(X, pair) for pair in pairs]).transpose(1, 2, 0)
    Z = (high - m.x_mean @ V) + low
    weighted = Z * weights[:, None]
    by_x = times(X.T, weighted, m.x_mean[:, None])
    by_y = times(block.Y.T, weighted, m.y_mean[:, None])
    products = np.vstack([by_x, by_y, times(Z.T, weighted), weighted.sum(axis=0)])
    step = block.N if is_sparse(X) else CACHED_VALUES // len(V) + 1
    terms = np.vstack([times(abs(X[i : i + step]), abs(V)) for i in range(0, block.N, step)])
    terms += ninther(terms, block.weights) + 1e-300
    shares = abs(high - ninther(high, block.weights)) / terms
    return products, shares.max(axis=0, where=weights[:, None] > 0, initial=0)


def _merged(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    return a[0] + b[0], np.maximum(a[1], b[1])


class Triangle(NamedTuple):
    """X[:, columns] = QR, and X[:, dependent] = X[:, columns]·C. B is QᵀY."""

    columns: Array  # (r,)
    dependent: Array  # (k,)
    R: Array  # (r, r)
    C: Array  # (r, k)
    B: Array  # (r, T)
    condition: float  # an estimate for RᵀR, at unit diagonal

    def combinations(self, D: int) -> Array:
        """E (r, D), with X = X[:, columns]·E."""
        E = np.zeros((len(self.R), D))
        E[np.arange(len(E)), self.columns], E[:, self.dependent] = 1, self.C
        return E

    def null(self, D: int) -> Array:
        """V (D, k), with XV = 0."""
        V = np.zeros((D, len(self.dependent)))
        V[self.columns], V[self.dependent, np.arange(len(self.dependent))] = -self.C, 1
        return V


def require_rank(found: Split, must_be_full: bool = False) -> None:
    if not (found.is_clear | (found.is_null & (not must_be_full))).all():
        raise Declined("a column is dependent to nearly all its digits")


def triangle(problem: Problem, limit: float) -> Triangle:
    """With errors of about eps·limit in the columns."""
    found, m = split(problem, limit, limit), problem.products
    require_rank(found)
    basic, weak, factor, V, zz, zy, is_null, kept = found
    R, C, B = np.tril(factor.L).T, -V[basic], factor.solve(m.xy[basic], backward=False)
    if not kept.any():
        return Triangle(basic, weak, R, C, B, factor.condition)
    if not (corner := Factor.of(zz[np.ix_(kept, kept)])).condition <= limit:
        raise Declined("the weak columns are nearly dependent among themselves")
    R = np.block([[R, times(R, C[:, kept])], [0 * C[:, kept].T, np.tril(corner.L).T]])
    B = np.vstack([B, corner.solve(zy[kept], backward=False)])
    C = np.pad(C[:, is_null], [(0, kept.sum()), (0, 0)])
    weakest = (m.xx.diagonal()[weak] / np.where(kept, zz.diagonal(), np.inf)).max()
    condition = max(factor.condition, corner.condition * weakest)
    return Triangle(np.append(basic, weak[kept]), weak[is_null], R, C, B, condition)
