"""Dependent columns of a sparse X that is too large to factor.

A small residual says nothing of directions that X hardly sees, and conjugate gradients stop without
them. So they are first asked to recover a random vector from its image: what they miss lies in the
null space, or near it. The minimum norm is then sought along null vectors alone, by the projected
conjugate gradients of Gould, Hribar and Nocedal.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._data.dataset import Dataset
from ..._data.products import BLOCK_VALUES, exact_times, line_lengths
from ..._engine.blas.compensated import two_sum
from ..._typing import Array
from ..solution import EPS

NOISE = 32 * EPS  # a singular value this small, on columns of unit norm, is rounding error
PASSES = 6
RECOVERED = 1e-9  # of the random vector's entries, which are near 1
NORM_RTOL = 1e-11
FIRST_DESCENT_STEPS, MAX_DESCENT_STEPS = 8, 200
MAX_DENSE_COLUMNS = 256  # in a dense QR


class NullSpace:
    """That of a positive semidefinite A, as far as an iterative solver can tell.

    Attributes:
        columns: a mask of those that take part in a dependence, exact or not.
        is_exact: whether every dependence holds up to rounding. If not, only the mask is of use.
        noise: about the largest singular value that is taken for 0.
    """

    def __init__(
        self,
        curvature: Callable[[Array], tuple[Array, float]],
        solve: Callable[[Array, float, Array], Array | None],
        diagonal: Array,
        varies: Array,
    ) -> None:
        """`curvature(v)` gives Av and √(vᵀAv), for v in double-double.

        `solve(g, floor, metric)` gives A⁻¹g, preconditioned by the diagonal `metric`, and no
        further than to a residual of `floor`. It gives None once it has run out of steps.
        """
        self.curvature, self.solve = curvature, solve
        self.diagonal, self.norms = diagonal, np.sqrt(diagonal)
        start = np.random.default_rng(0).standard_normal(len(diagonal)) * varies / self.norms
        left, size = self._project(start, diagonal)
        missed = np.abs(left) * self.norms
        is_singular = missed.max() >= RECOVERED
        self.is_exact = not is_singular or size <= NOISE * np.linalg.norm(missed)
        # A vector that is only nearly null has a tail on other columns, in proportion to its image.
        least = 1e-12 * missed.max() if self.is_exact else min(1e-5 * missed.max(), 1e4 * size)
        self.columns = is_singular & (missed > least)
        self.noise = size * is_singular

    def _norm(self, v: Array) -> float:
        return float(np.linalg.norm(v * self.norms))

    def _project(self, v: Array, metric: Array) -> tuple[Array, float]:
        """The part n of v that the solver does not recover, and √(nᵀAn)."""
        left = np.array([v, np.zeros_like(v)])
        gradient, size = self.curvature(left)
        for _ in range(PASSES):
            if (step := self.solve(gradient, NOISE * size, metric)) is None:
                break
            high, lost = two_sum(left[0], -step)
            left, previous = np.array(two_sum(high, left[1] + lost)), size
            gradient, size = self.curvature(left)
            is_gone = self._norm(left[0]) < EPS * self._norm(v) * 1e3
            if is_gone or not EPS**1.4 * self._norm(v) < size < previous / 30:
                break
        return left[0], size

    def _without_rows(self, v: Array) -> Array:
        """v less a combination of X's rows that nearly cancels it, which leaves its null part.

        A projection errs in proportion to all of v, and that part may be far smaller.
        """
        for _ in range(2):
            seen = (v - self._project(v, self.diagonal)[0]) * self.diagonal
            if (z := self.solve(seen, 0.0, self.diagonal)) is not None:
                v = v - self.curvature(np.array([z, 0 * z]))[0] / self.diagonal
        return v

    def _descend(self, w: Array, units: Array, steps: int) -> tuple[Array, bool]:
        """Steps along null vectors that lower Σ units·w², and whether they reached its minimum."""
        scales = units * self.columns / self.diagonal
        goal = NORM_RTOL * self._norm(w) * scales[self.columns].min()
        gradient, direction, previous = self._without_rows(scales * w), np.zeros_like(w), np.inf
        for _ in range(steps):
            projected, size = self._project(gradient, self.diagonal)
            norm = self._norm(projected)
            if norm <= max(goal, 1e3 * EPS**1.4 * self._norm(gradient)):
                return w, True
            if size > NOISE * self._norm(gradient):  # the solver has run out of steps
                break
            direction = (norm / previous) ** 2 * direction - projected
            length = norm**2 / (scales * self.diagonal * direction**2).sum()
            w, gradient = w + length * direction, projected + length * scales * direction
            previous = norm
        return w, False

    def shortest(self, w: Array, units: Array, tolerance: float) -> Array | None:
        """w plus the null vector that minimises Σ units·w².

        None if there is none, it is not found, or it moves the predictions beyond `tolerance`.
        """
        if not self.columns.any():
            return None
        short, is_found = self._descend(w, units, FIRST_DESCENT_STEPS)
        if not is_found:
            # With one scale for the dependent columns, a single projection gets close. It is slow
            # where their norms differ, and its rounding errors leak into the null space.
            scale = np.median((self.diagonal / units)[self.columns])
            metric = np.where(self.columns, scale * units, self.diagonal)
            short = short - self._project(self._project(short, metric)[0], self.diagonal)[0]
            short, is_found = self._descend(short, units, MAX_DESCENT_STEPS)
        change = self.curvature(np.array(two_sum(short, -w)))[1]
        return short if is_found and change <= tolerance else None


class OrthonormalColumns(NamedTuple):
    """Orthonormal columns Z = X[:, columns]·T − levels."""

    columns: Array
    Z: Any
    T: Array
    levels: Array


def orthonormal_basis(data: Dataset, columns: Array, intercept: bool) -> OrthonormalColumns:
    """For the columns given. If they are too many, for those with the most entries."""
    from scipy import sparse

    lengths = line_lengths(data.X, by_rows=False)[columns]
    most = min(MAX_DENSE_COLUMNS, max(8 * BLOCK_VALUES // min(data.N, lengths.sum()), 2))
    if len(columns) > most:  # such as raw powers beside a full set of dummies
        most = min(most, int(np.count_nonzero(2 * lengths > lengths.max())))
        columns = columns[np.argsort(-lengths, kind="stable")[:most]]
    X = data.X[:, columns].tocsr()
    rows = np.flatnonzero(line_lengths(X))
    X, weights = X[rows], data.row_weights[rows]
    others = np.delete(data.row_weights, rows).sum()  # the rows of zeros count as one
    A, weights = np.vstack([X.toarray(), np.zeros(len(columns))]), np.append(weights, others)
    for _ in range(2 * intercept):  # the second removes the rounding of the first mean
        A -= np.average(A, axis=0, weights=weights)
    R = np.linalg.qr(A * np.sqrt(weights)[:, None], mode="r")
    norms = np.linalg.norm(R, axis=0)
    _, sigma, right = np.linalg.svd(R / norms, full_matrices=False)
    kept = sigma > NOISE * sigma[0]
    T = right[kept].T / sigma[kept] / norms[:, None]
    # Taken in double-double, Z lies in the span of the columns, however inexact T may be.
    high, low = np.stack([exact_times(X, np.array([t, 0 * t])) for t in T.T], axis=2)
    levels = high[weights[:-1].argmax()] * (intercept and len(rows) == data.N)
    places = (np.ones(len(rows)), (rows, np.arange(len(rows))))
    scatter = sparse.csr_array(places, shape=(data.N, len(rows)))
    return OrthonormalColumns(columns, scatter @ sparse.csr_array(high - levels + low), T, levels)
