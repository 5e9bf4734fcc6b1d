"""A sum of Matérn kernels on one column, as a Markov process on its sorted times."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import comb
from typing import Any

import numpy as np

from .._data import arrays
from .._engine.kernel import kalman
from .._engine.runtime import pool, workspace
from .._typing import Array
from ._algebra import Constant, OnColumns, Scaled, Sum
from ._stationary import Laplacian, Matern

NEVER = 1e-250  # the rate of a constant, which only an infinite gap makes forget
MIN_ROWS = 500  # from which a fit is a series; up to there, dense methods integrate the scales out
ROW_FLOPS = 600  # of one pass over one term, at the register tile's rate


def _terms(
    kernel: Any, columns: range | list[int]
) -> list[tuple[int | None, float, int, float]] | None:
    """Each term's column, rate, order and variance."""
    if type(kernel) is Sum:
        left, right = (_terms(part, columns) for part in kernel._parts())
        return left and right and left + right
    if type(kernel) is Scaled:
        inner = _terms(kernel.kernel, columns)
        return inner and [(*term[:3], term[3] * kernel.factor) for term in inner]
    if type(kernel) is OnColumns:
        return _terms(kernel.kernel, [columns[j] for j in kernel._positions(len(columns))])
    if type(kernel) is Constant:
        return [(None, NEVER, 1, kernel.factor)]
    if type(kernel) not in (Matern, Laplacian) or len(columns) > 1:
        return None
    nu = getattr(kernel, "nu", 0.5)
    return [(columns[0], (2 * nu) ** 0.5 * kernel._inverse_lengths(1).item(), int(nu + 0.5), 1.0)]


@lru_cache(maxsize=3)
def _prior(order: int) -> Array:
    """(9,) the state's stationary covariance, at a variance of 1."""
    P = np.zeros((3, 3))
    for a, b in np.ndindex(order, order):
        P[order - 1 - a, order - 1 - b] = comb(a + b, a) / 2 ** (a + b)
    return P.ravel() / P[0, 0]


def state_space(kernel: Any, D: int) -> tuple[int, Array] | None:
    """The column that the kernel reads, and its terms as the engine takes them; if it has them."""
    terms = _terms(kernel, range(D))
    columns = {term[0] for term in terms or () if term[0] is not None}
    if not terms or len(columns) != 1 or len(terms) > kalman.MAX_TERMS:
        return None
    table = np.array(
        [[rate, order, *variance * _prior(order)] for _, rate, order, variance in terms]
    )
    return (columns.pop(), table) if table.max() < arrays.LARGEST else None


def in_order(times: Array) -> tuple[Array, Any]:
    """Sorted, and the index that sorts them, which is a slice if they were."""
    order = slice(None) if (times[:-1] <= times[1:]).all() else np.argsort(times, kind="stable")
    return np.ascontiguousarray(times[order]), order


def restored(rows: Array, order: Any) -> Array:
    """(R, N) in the order from before the sorting."""
    if isinstance(order, slice):
        return rows
    out = np.empty_like(rows)
    out[:, order] = rows
    return out


def chain_of(terms: Array, times: Array) -> kalman.Chain:
    gaps = workspace.empty(len(times))
    gaps[:1] = np.inf
    np.subtract(times[1:], times[:-1], out=gaps[1:])
    return kalman.Chain(terms, gaps)


def _earlier_sums(
    terms: Array, times: Array, weights: Array, at: Array, slope: bool, takes_ties: bool
) -> Array:
    """(R, M): Σ weights·k over the rows before each time."""
    places = times.searchsorted(at, "right" if takes_ties else "left")
    out = np.zeros((len(weights), len(at)))
    gaps, new_gaps = chain_of(terms, times).gaps, abs(at - times[places - 1])
    weights, flops = np.ascontiguousarray(weights), ROW_FLOPS * (weights.size + out.size)
    for term in terms[:, None]:
        old, new = kalman.Chain(term, gaps), kalman.Chain(term, new_gaps)
        pool.run(kalman.earlier_sums, flops, old, weights, new, places, slope, out, most=len(out))
    return out


@dataclass
class Series:
    """A kernel on N rows."""

    column: int
    terms: Array
    times: Array  # (N,), sorted
    order: Any

    @classmethod
    def of(cls, kernel: Any, X: Any) -> "Series | None":
        if (found := state_space(kernel, X.shape[1])) is None:
            return None
        return cls(*found, *in_order(_column(X, found[0])))

    @cached_property
    def chain(self) -> kalman.Chain:
        return chain_of(self.terms, self.times)

    @property
    def variance(self) -> float:
        return float(self.terms[:, kalman.PRIOR].sum())

    @property
    def norm(self) -> float:
        """About K's greatest eigenvalue: each variance times the rows within its length scale."""
        lengths = self.terms[:, kalman.RATE] * (self.times[-1] - self.times[0]) / 4
        neighbours = np.maximum(len(self.times) / np.maximum(lengths, 1), 1)
        return float(self.terms[:, kalman.PRIOR] @ neighbours)

    @property
    def flops(self) -> float:
        return float(ROW_FLOPS * len(self.terms) * len(self.times))

    def pays_for(self, M: int) -> bool:
        """Whether `apply` costs less than making the M × N values."""
        return M * len(self.times) > 50 * len(self.terms) * (M + len(self.times) + 1000)

    def times_of(self, X: Any) -> tuple[Array, Any]:
        return in_order(_column(X, self.column))

    def apply(self, X: Any, W: Array, slope: bool = False) -> Array:
        """k(X, rows)·W or its derivative in time, for W (N, R), in O(N + M)."""
        (at, order), weights = self.times_of(X), W[self.order].T
        # The process is the same in reverse. A tie counts once, and has no slope.
        earlier = _earlier_sums(self.terms, self.times, weights, at, slope, not slope)
        later = _earlier_sums(
            self.terms, -self.times[::-1], weights[:, ::-1], -at[::-1], slope, False
        )
        return restored(earlier + later[:, ::-1] * (-1 if slope else 1), order).T

    def draws(self, X: Any, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """From the prior, at the rows (N, size) and at X (M, size)."""
        own = restored(self.times[None], self.order)[0]
        times, order = in_order(np.append(own, _column(X, self.column)))
        out = np.zeros((size, len(times)))
        gaps = chain_of(self.terms, times).gaps
        for term in self.terms[:, None]:
            normals = rng.standard_normal((size, 3 * len(times)))
            pool.run(
                kalman.simulate,
                4.0 * ROW_FLOPS * out.size,
                kalman.Chain(term, gaps),
                normals,
                out,
                most=size,
            )
        out = restored(out, order).T
        return out[: len(own)], out[len(own) :]


def _column(X: Any, j: int) -> Array:
    return np.asarray(arrays.dense(X[:, j : j + 1]), np.float64)[:, 0]
