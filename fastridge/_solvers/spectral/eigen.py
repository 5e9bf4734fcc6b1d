"""Eigendecompositions: the directions in which ridge is a set of scalar problems.

Along direction j the least-squares coefficient is c[j], and a penalty l2 keeps the share
1/(1 + l2/s[j]) of it, which is its filter factor. A free direction has s = ∞.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import add
from typing import Any

import numpy as np

from ..._data.dataset import Dataset
from ..._data.lapack import blas_threads, eigh, graded_svd, require_eigh
from ..._data.moments import MomentRecord
from ..._data.products import times
from ..._engine.ridge import holdout
from ..._problem import Problem
from ..._typing import Array
from ..linalg.cholesky import Factor
from ..linalg.qr import norms_of_columns
from ..linalg.reduced import Reduced, reduce_rows, reduce_with_outliers
from ..linalg.row_space import RowSpace
from ..solution import EPS, Declined
from .many_targets import mixed_squares
from .reduction import ABOVE_FLOOR, SEARCH_CONDITION, EvidenceForm, Reduction


@dataclass
class Spectrum(Reduction):
    s: Array  # (r,)
    c: Array  # (r, T)
    y_mean: Array  # (T,)
    unexplained: Array  # (T,): the squared residual of least squares
    total: float  # of the weights
    method: str = field()

    @cached_property
    def unit(self) -> float:  # type: ignore[override]
        size = max(float(np.abs(self.c).max()), abs(self.unexplained.max()) ** 0.5)
        return size / self.total**0.5 or 1.0

    def kept(self, l2s: Array) -> Array:
        """The filter factors (K, r)."""
        return 1 / (1 + l2s[..., None] / self.s)

    def lost(self, l2s: Array) -> Array:
        """1 − kept, without the cancellation. At 0 it is tiny, so that ratios have their limits."""
        ratio = np.maximum(l2s, 1e-40 * self.span()[0])[:, None] / self.s
        return ratio / (1 + ratio)

    def shrunk(self, l2s: Array) -> Array:
        """(r, K, T) the coefficients along the directions, for penalties (K,) or (K, T)."""
        return self.kept(l2s.reshape(len(l2s), -1)).transpose(2, 0, 1) * self.c[:, None]

    def span(self) -> tuple[float, float]:
        s = self.s[self.s < np.inf]
        return (float(s.min()), float(s.max())) if len(s) else (1.0, 1.0)

    def evidence_form(self) -> EvidenceForm:
        explained, unexplained = float((self.c**2).sum()), float(self.unexplained[0])
        if unexplained < explained / SEARCH_CONDITION and not (
            self.in_samples or self.method == QR
        ):
            raise Declined("the moments have lost the residual to rounding", np.inf)
        penalised, unexplained = self.s < np.inf, max(unexplained, 0.0)
        table = np.array([self.s[penalised], np.zeros(penalised.sum()), self.c[penalised, 0]])
        return EvidenceForm(table, unexplained, False, explained + unexplained)

    def terms(self, U: Array, block: Dataset) -> holdout.Terms:
        R, C = block.Y - self.y_mean, np.divide(self.c.T, self.unit, order="C")
        R /= self.unit
        return holdout.Terms(U, R, C, np.empty(0), np.ascontiguousarray(block.row_weights))

    def squared_errors(self, terms: holdout.Terms, l2s: Array, pooled: bool) -> Array:
        F = -self.kept(l2s)
        squares = mixed_squares(terms, F)
        if squares is None:
            squares = holdout.error_sums(terms, F, pooled)[0][..., 0]
        return (squares.sum(axis=1, keepdims=True) if pooled else squares) * self.unit**2

    def predictor(self, l2: Array) -> Callable[[Array], Array]:
        shrunk, y_mean = self.shrunk(l2[None])[:, 0], self.y_mean
        return lambda U: y_mean + times(U, shrunk)


QR = "qr+svd"
NULL_GAP = 1e5  # the most that the other eigenvalues may span, beside null directions
LOST = 0.3  # the rounding error in a coordinate, beyond which it means nothing


@dataclass
class FeatureSpectrum(Spectrum):
    """The columns of (X − x_mean)·V − levels are orthonormal under the weights.

    Where there are outliers, `x_mean` is the mean of the other rows, and `levels` makes up for it.
    """

    V: Array  # (D, r)
    x_mean: Array  # (D,)
    norms: Array  # (D,): of the centred columns, without any outliers
    perturbation: float = 0.0  # of X's columns, by making dependent those that nearly were
    levels: Array | None = None  # (r,)
    # Their coordinates, by their place among the rows of positive weight.
    outliers: dict[int, Array] = field(default_factory=dict)
    floor: float = 0.0  # of useful penalties, if directions were left out

    in_samples = False

    @property
    def noise(self) -> Array:
        """(r,) the rounding error in each coordinate."""
        return EPS * np.einsum("j,jk->k", self.norms, abs(self.V))

    def lowest_useful(self) -> float:
        """A smaller penalty would let in a direction whose coordinates are mostly rounding."""
        if self.method != QR:
            return 0.0
        lost = (self.noise > LOST) & (self.s < np.inf)
        sizes = self.s[lost] * np.maximum(self.noise[lost], 1)
        return max(self.floor, ABOVE_FLOOR * float(sizes.max(initial=0)))

    def resolved(self, share: float = 0.0) -> "FeatureSpectrum":
        """Without those directions, or any below this share of the greatest eigenvalue."""
        least = share * self.span()[1]
        kept = ((self.noise <= LOST) & (self.s >= least)) | (self.s == np.inf)
        if kept.all() or not kept.any():
            return self
        along = {"s": self.s[kept], "c": self.c[kept], "V": self.V[:, kept].copy()}
        along["unexplained"] = self.unexplained + np.square(self.c[~kept]).sum(axis=0)
        levels = None if self.levels is None else self.levels[kept]
        outliers = {row: values[kept] for row, values in self.outliers.items()}
        floor = max(self.lowest_useful(), ABOVE_FLOOR * least)
        return replace(self, levels=levels, outliers=outliers, floor=floor, **along)

    def coefficients(self, l2s: Array) -> tuple[Array, Array]:
        shrunk = self.shrunk(l2s)
        W = times(self.V, shrunk.reshape(len(shrunk), -1)).reshape(-1, *shrunk.shape[1:])
        b = self.y_mean - np.einsum("j,jkt->kt", self.x_mean, W)
        return W, b if self.levels is None else b - np.einsum("j,jkt->kt", self.levels, shrunk)

    def coordinates(self, rows: Any) -> Array:
        U = times(rows, self.V, self.x_mean[None])
        return U if self.levels is None else U - self.levels

    def training_terms(self, block: Dataset, start: int) -> holdout.Terms:
        U = self.coordinates(block.X)
        for place, coordinates in self.outliers.items():
            if start <= place < start + len(U):
                U[place - start] = coordinates
        return self.terms(U, block)

    def leave_one_out_filters(self, l2s: Array) -> Array:
        return -self.kept(l2s)


def is_null(squares: Array, greatest: float) -> bool:
    """Whether these ‖Xv‖², taken from X itself, are only the eigenvectors' rounding."""
    return bool(squares.max() <= (10 * EPS) ** 2 * NULL_GAP * greatest)


def _null_squares(block: Dataset, V: Array, x_mean: Array) -> Array:
    images = times(block.X, V, x_mean[None])
    return np.einsum("i,ik,ik->k", block.row_weights, images, images)


def _checked_products(problem: Problem, least_l2: float | None) -> MomentRecord:
    products = problem.products
    require_eigh(len(products.xx), "Use fewer features, or call solve at a few penalties.")
    problem.moments.check_no_underflow(problem.penalties(least_l2 or 0.0))
    return products


def by_eigh(problem: Problem, least_l2: float | None, limit: float) -> FeatureSpectrum:
    """The quick way, which loses digits when columns are dependent or differ in size."""
    m, factors, l2 = _checked_products(problem, least_l2), problem.penalties(), least_l2 or 0.0
    squares = m.xx.diagonal()
    if not (factors.all() and squares.any()):
        raise Declined("some features are free, or none varies")
    live: Any = slice(None) if squares.all() else np.flatnonzero(squares)
    roots = factors[live, None] ** -0.5
    A = m.xx[live][:, live] * roots
    A *= roots.T
    if max(sizes := A.diagonal().tolist()) > limit * (min(sizes) + l2):
        raise Declined("the columns differ too much in size")
    s, Q = eigh(A)
    if s[-1] > limit * (s[0] + l2):
        # Full sets of dummies are exactly dependent, and no fit has a part along such directions.
        weak = s < s[-1] / NULL_GAP
        if not (problem.data.N and limit >= SEARCH_CONDITION and 0 < weak.sum() <= len(s) / 2):
            raise Declined(f"the condition is above {limit:.0e}")
        V = np.zeros((len(factors), weak.sum()))
        V[live] = Q[:, weak] * roots
        if not is_null(
            problem.features.fold(partial(_null_squares, V=V, x_mean=m.x_mean), add), s[-1]
        ):
            raise Declined(f"the condition is above {limit:.0e}")
        s, Q = s[~weak], Q[:, ~weak]
    s, V = np.maximum(s, EPS * s[-1]), np.zeros((len(factors), len(s)))
    Q *= s**-0.5
    V[live] = Q * roots
    c = times(V.T, m.xy)
    unexplained = m.yy - np.einsum("jt,jt->t", c, c)
    return FeatureSpectrum(s, c, m.y_mean, unexplained, m.total, "eigh", V, m.x_mean, squares**0.5)


def without_rows(problem: Problem, *_: float | None) -> FeatureSpectrum:
    """The best that moments can do. What they have lost of the residual is taken as noise."""
    spectrum = by_eigh(problem, 1.0, np.inf)
    spectrum.unexplained = np.maximum(
        spectrum.unexplained, 2 * problem.products.yy / SEARCH_CONDITION
    )
    return spectrum


def by_cholesky(problem: Problem, least_l2: float | None, limit: float) -> FeatureSpectrum:
    """From the Cholesky factor of the moments, where only the columns' units were the trouble."""
    m = _checked_products(problem, least_l2)
    live = np.flatnonzero(m.xx.diagonal())
    if not len(live) or (factor := Factor.of(m.xx[np.ix_(live, live)])).condition > limit:
        raise Declined(f"the condition is above {limit:.0e}, even at unit diagonal")
    A = np.zeros((len(live), len(m.xx)))
    A[:, live] = np.tril(factor.L).T
    B = factor.solve(m.xy[live], backward=False)
    rows = Reduced(A, B, m.x_mean, m.y_mean, m.total, m.count, np.sqrt(m.xx.diagonal()))
    with blas_threads(len(A)):
        return _by_svd(problem, rows, "cholesky+svd", m.yy - np.square(B).sum(axis=0))


def by_qr(problem: Problem, *_: float | None) -> FeatureSpectrum:
    """From the rows themselves, at any condition."""
    data, intercept = problem.features, problem.intercept
    data.fold(Dataset.check_values, lambda *_: None)
    rows = reduce_with_outliers(data, intercept) or reduce_rows(data, intercept)
    with blas_threads(min(rows.A.shape)):
        return _by_svd(problem, rows, QR, 0.0)


def _singular_directions(space: RowSpace, sizes: Array) -> tuple[Array, Array, Array]:
    """U, σ and V with A·V = Q·U, for the penalised part."""
    U, sigma, right = graded_svd(space.L)
    V = space.Z @ right / sigma
    # An SVD has its vectors only to eps of their norm, which the largest columns may magnify.
    misses = U - space.S @ V
    missed = np.linalg.norm(misses, axis=0) > 1e3 * EPS * norms_of_columns(V * sizes[:, None])
    V[:, missed] += space.penalised_coefficients(misses[:, missed])
    return U, sigma, V


def _by_svd(problem: Problem, rows: Reduced, method: str, dropped: Any) -> FeatureSpectrum:
    """An SVD that respects the columns' units. `dropped` are the squares of Y that `rows` lacks."""
    qr = rows.qr()
    space = RowSpace(qr, problem.penalties(), problem.units)
    s, Q, V = np.full(space.flat, np.inf), space.Q, space.free_coefficients(np.eye(space.flat))
    if len(space.L):
        U, sigma, penalised = _singular_directions(space, norms_of_columns(rows.A))
        Q = np.hstack([Q[:, : space.flat], Q[:, space.flat :] @ U])
        s, V = np.append(s, sigma**2), np.hstack([V, penalised])
    elif not space.flat:  # nothing varies; one idle direction spares callers an empty case
        s, Q, V = np.full(1, np.inf), np.zeros((len(Q), 1)), np.zeros((len(V), 1))
    c = Q.T @ rows.Y
    unexplained = np.square(rows.Y - Q @ c).sum(axis=0) + dropped
    shared = s, c, rows.y_mean, unexplained, rows.total, method
    spectrum = FeatureSpectrum(*shared, V, rows.origin, rows.norms, qr.perturbation)
    if rows.outliers:
        places = np.searchsorted(problem.rows, rows.outliers.rows).tolist()
        spectrum.levels = rows.outliers.mean @ Q
        spectrum.outliers = dict(zip(places, rows.outliers.centred @ Q, strict=True))
    return spectrum
