"""Eigendecompositions: the directions in which ridge is a set of scalar problems.

Along direction j the least-squares coefficient is c[j], and a penalty l2 keeps the share
1/(1 + l2/s[j]) of it, which is its filter factor. A free direction has s = ∞.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._data.dataset import Dataset
from ..._data.lapack import blas_threads, eigh, graded_svd, require_eigh
from ..._data.moments import MomentRecord
from ..._data.products import times
from ..._engine.ridge import holdout
from ..._problem import Problem
from ..._typing import Array
from ..linalg import weak_columns
from ..linalg.qr import norms_of_columns
from ..linalg.reduced import Reduced, rows_of
from ..linalg.row_space import RowSpace, TriangleSpace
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


CHOLESKY, QR = "cholesky+svd", "qr+svd"
ROUGH_CONDITION, CUT = 1e14, 1e-11
MAX_LOST_SHARE = 1e-9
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
    scaled_condition: float = np.inf  # of the independent columns, at unit norm
    levels: Array | None = None  # (r,)
    # Their coordinates, by their place among the rows of positive weight.
    outliers: dict[int, Array] = field(default_factory=dict)
    floor: float = 0.0  # of useful penalties, if directions were left out
    null: Array | None = None  # (D, k): the exact dependences, if Cholesky QR found them

    in_samples = False

    @property
    def noise(self) -> Array:
        """(r,) the rounding error in each coordinate."""
        return EPS * np.einsum("j,jk->k", self.norms, abs(self.V))

    @property
    def is_complete(self) -> bool:
        """Whether there is a direction for every column that varies."""
        return len(self.s) == np.count_nonzero(self.norms)

    @property
    def error_growth(self) -> float:
        """A condition that ignores the columns' units. QR's holds only at full rank."""
        return self.scaled_condition if self.method == CHOLESKY or self.is_complete else np.inf

    @property
    def is_rough(self) -> bool:
        is_cut = self.perturbation > CUT  # then X's own rounding decides, whatever the method
        return self.method == QR and self.scaled_condition > ROUGH_CONDITION and not is_cut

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
        raise Declined(f"the condition is above {limit:.0e}")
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
    """From Cholesky QR, where the columns' units or a few dependences were the trouble."""
    m, penalties = _checked_products(problem, least_l2), problem.penalties()
    found, norms = weak_columns.triangle(problem, limit), np.sqrt(m.xx.diagonal())
    dropped = m.yy - np.square(found.B).sum(axis=0)
    with blas_threads(len(found.R)):
        if not penalties.all():
            A = found.R @ found.combinations(len(norms))
            rows = Reduced(A, found.B, m.x_mean, m.y_mean, m.total, m.count, norms)
            return _by_svd(problem, rows, _row_space(problem, rows), CHOLESKY, dropped)
        ratios = abs(found.C) * np.sqrt(penalties[found.columns, None] / penalties[found.dependent])
        if not ratios.max(initial=0) < limit:  # its rounding would swamp the others
            raise Declined("a dependent column far outweighs those it depends on")
        space = TriangleSpace(found, penalties, norms)
        sizes = norms_of_columns(space.L)
        if found.condition < limit * (sizes.min() / sizes.max()) ** 2:  # squaring is then harmless
            s, right = eigh(times(space.L.T, space.L))
            sigma = np.sqrt(s)
            U, V = (times(A, right / sigma) for A in (space.L, space.Z))
        else:
            U, sigma, V = _singular_directions(space, norms, limit)
    shared = sigma**2, U.T @ found.B, m.y_mean, dropped, m.total, CHOLESKY
    return FeatureSpectrum(
        *shared, V, m.x_mean, norms, 0.0, found.condition, null=found.null(len(norms))
    )


def by_qr(problem: Problem, *_: float | None) -> FeatureSpectrum:
    """From the rows themselves, at any condition."""
    graded = rows_of(problem, with_outliers=True)
    with blas_threads(min(problem.count, problem.features.D)):
        if graded and (space := _row_space(problem, graded)).lost_share() < MAX_LOST_SHARE:
            return _by_svd(problem, graded, space, QR)
    # Isolated rows under narrow bumps dominate many columns, but only since those are nearly 0.
    rows = rows_of(problem, with_outliers=False)
    with blas_threads(min(rows.A.shape)):
        return _by_svd(problem, rows, _row_space(problem, rows), QR)


def _row_space(problem: Problem, rows: Reduced) -> RowSpace:
    return RowSpace(rows.qr(), problem.penalties(), problem.units)


def _singular_directions(
    space: RowSpace | TriangleSpace, sizes: Array, limit: float
) -> tuple[Array, Array, Array]:
    """U, σ and V with A·V = Q·U, for the penalised part."""
    U, sigma, right = graded_svd(space.L, limit)
    V = space.Z @ right / sigma
    # An SVD has its vectors only to eps of their norm, which the largest columns may magnify.
    misses = U - space.S @ V
    missed = np.linalg.norm(misses, axis=0) > 1e3 * EPS * norms_of_columns(V * sizes[:, None])
    if missed.any():
        V[:, missed] += space.penalised_coefficients(misses[:, missed])
    return U, sigma, V


def _by_svd(
    problem: Problem, rows: Reduced, space: RowSpace, method: str, dropped: Any = 0.0
) -> FeatureSpectrum:
    """An SVD that respects the columns' units. `dropped` are the squares of Y that `rows` lacks."""
    s, Q, V = np.full(space.flat, np.inf), space.Q, space.free_coefficients(np.eye(space.flat))
    if len(space.L):
        U, sigma, penalised = _singular_directions(space, norms_of_columns(rows.A), 0.0)
        Q = np.hstack([Q[:, : space.flat], Q[:, space.flat :] @ U])
        s, V = np.append(s, sigma**2), np.hstack([V, penalised])
    elif not space.flat:  # nothing varies; one idle direction spares callers an empty case
        s, Q, V = np.full(1, np.inf), np.zeros((len(Q), 1)), np.zeros((len(V), 1))
    c = Q.T @ rows.Y
    unexplained = np.square(rows.Y - Q @ c).sum(axis=0) + dropped
    shared, qr = (s, c, rows.y_mean, unexplained, rows.total, method), space.qr
    spectrum = FeatureSpectrum(*shared, V, rows.origin, rows.norms, qr.perturbation, qr.condition)
    if rows.outliers:
        places = np.searchsorted(problem.rows, rows.outliers.rows).tolist()
        spectrum.levels = rows.outliers.mean @ Q
        spectrum.outliers = dict(zip(places, rows.outliers.centred @ Q, strict=True))
    return spectrum
