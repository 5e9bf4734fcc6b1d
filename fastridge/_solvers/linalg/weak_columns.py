"""Cholesky QR, with one step of reorthogonalisation for the columns that need it.

Squaring X loses only those columns that the others all but explain. Pivoted Cholesky finds them,
and one more pass over the rows takes their residuals Z in double-double. [X[:, basic], Z] then
spans what X does and is well conditioned: the accuracy of Householder QR, at matrix-product speed.
See Yamamoto, Nakatsukasa, Yanagisawa and Fukaya (2015).
"""

from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from ..._data.blocks import MADE_VALUES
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
OUTLIER_SINE, ROW_SINE = 1e-5, 1e-3  # a column as weak as the first must be weak in every row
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

    def cleaned(C: Array, noise: float) -> Array:
        """A column that has no part in a dependence must get exactly 0."""
        return np.where(abs(C) * norms[basic, None] > noise * norms[weak], C, 0.0)

    C = cleaned(factor.solve(rows.take(weak, 1)), 30 * EPS * factor.condition)
    V = np.zeros((data.D, len(weak)))
    V[basic], V[weak, np.arange(len(weak))] = -C, 1
    products = data.fold(partial(_products, V=V, m=m, step=MADE_VALUES // data.D + 1), add)
    zx, zy, zz, sums, loose_rows = np.split(products, [data.D, data.D + data.T, -2, -1])
    step = factor.solve(zx[basic])
    zz = zz - problem.intercept / m.total * sums.T @ sums - zx[basic].T @ step
    left = np.sqrt(abs(zz.diagonal()))
    sizes, offsets = (np.sqrt(np.square(v) @ np.square(V)) for v in (norms, m.x_mean))
    if (loose_rows[0] * (left < OUTLIER_SINE * sizes)).any():
        raise Declined("a few far rows make columns look dependent")
    is_null = left <= NULL_SINE * sizes
    V[basic] = -np.where(is_null, cleaned(C + step, NULL_SINE * factor.condition**0.5), C + step)
    is_clear = left > CLEAR_SINE * np.hypot(sizes, m.total**0.5 * offsets)
    return Split(basic, weak, factor, V, zz, zy.T - times(step.T, m.xy[basic]), is_null, is_clear)


def _products(block: Dataset, V: Array, m: MomentRecord, step: int) -> Array:
    """Z's products with [X, Y, Z, 1] as rows; then its count of rows in which little cancels."""
    X, weights, pairs = block.X, block.row_weights, np.zeros((V.shape[1], 2, len(V)))
    pairs[:, 0] = V.T
    high, low = np.array([exact_times(X, pair) for pair in pairs]).transpose(1, 2, 0)
    Z = (high - m.x_mean @ V) + low
    weighted = Z * weights[:, None]
    by_x = times(X.T, weighted, m.x_mean[:, None])
    by_y = times(block.Y.T, weighted, m.y_mean[:, None])
    terms = np.vstack([times(abs(X[i : i + step]), abs(V)) for i in range(0, block.N, step)])
    spread = abs(high - ninther(high, block.weights))
    is_loose = spread > ROW_SINE * (terms + ninther(terms, block.weights))
    return np.vstack([by_x, by_y, times(Z.T, weighted), weighted.sum(axis=0), weights @ is_loose])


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
