"""Factor once, for every penalty: the directions in which ridge is a set of scalar problems.

Along direction j the least-squares coefficient is c[j], and a penalty l2 keeps the share
1/(1 + l2/s[j]) of it. A free direction has s = ∞.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._data.dataset import Dataset
from ..._data.lapack import blas_threads, eigh, graded_svd, require_eigh
from ..._data.moments import MomentRecord
from ..._data.products import times
from ..._engine.runtime.views import Array
from ..._errors import INVALID_KERNEL, KERNEL_OVERFLOW
from ..linalg.cholesky import Factor
from ..linalg.qr import RowSpace, norms_of_columns
from ..linalg.reduced import Reduced, reduce_rows, reduce_with_outliers
from ..solution import EPS

FOR_SEARCH = 1e8  # the condition up to which errors and evidences keep some 8 digits
ABOVE_FLOOR = 1e4
ABOVE_NEGATIVE = 4  # errors and evidences have a pole where l2 cancels a negative eigenvalue
COARSEST = 1e-2  # the rounding of a valid kernel's entries, over its mean diagonal
LIGHTEST = 1e-28  # a row this light has no say, and its coordinates are rounding error over √weight


class Spread:
    """What grids and reports need to know of a problem's eigenvalues."""

    method: str

    @abstractmethod
    def span(self) -> tuple[float, float]:
        """The least and greatest that a penalty acts on."""

    def resolved_span(self) -> tuple[float, float]:
        """The same, without those that are only rounding error."""
        return self.span()

    def lowest_useful(self) -> float:
        """Penalties near a kernel's rounding mean nothing, and may leave all the rows singular."""
        return 0.0

    def condition(self, l2: Any) -> Any:
        least, greatest = self.span()
        return (greatest + l2) / (least + l2)


@dataclass
class Spectrum(Spread):
    s: Array  # (r,)
    c: Array  # (r, T)
    y_mean: Array  # (T,)
    method: str

    def kept(self, l2s: Array) -> Array:
        """(K, r)"""
        return 1 / (1 + l2s[:, None] / self.s)

    def lost(self, l2s: Array) -> Array:
        """1 − kept, without the cancellation."""
        ratio = l2s[:, None] / self.s
        return ratio / (1 + ratio)

    def span(self) -> tuple[float, float]:
        s = self.s[self.s < np.inf]
        return (float(s.min()), float(s.max())) if len(s) else (1.0, 1.0)


@dataclass
class FeatureSpectrum(Spectrum):
    """The columns of (X − x_mean)·V − levels are orthonormal under the weights.

    Where there are outliers, `x_mean` is the mean of the other rows, and `levels` makes up for it.
    """

    V: Array  # (D, r)
    x_mean: Array  # (D,)
    unexplained: Array  # (T,): the squared residual of least squares
    norms: Array  # (D,): of the centred columns, without any outliers
    perturbation: float = 0.0  # of X's columns, by making dependent those that nearly were
    levels: Array | None = None  # (r,)
    outliers: dict[int, Array] = field(default_factory=dict)  # their coordinates, by row number

    def coordinates(self, X: Any) -> Array:
        U = times(X, self.V, self.x_mean[None])
        return U if self.levels is None else U - self.levels


def _from_eigh(m: MomentRecord, factors: Array, l2: float, limit: float) -> FeatureSpectrum | None:
    """The quick way, which loses digits when columns are dependent or differ in size."""
    squares, D = m.xx.diagonal(), len(factors)
    if np.count_nonzero(factors) < D or not np.count_nonzero(squares):
        return None
    live: Any = slice(None) if np.count_nonzero(squares) == D else np.flatnonzero(squares)
    roots = factors[live, None] ** -0.5
    A = m.xx[live][:, live] * roots
    A *= roots.T
    if max(sizes := A.diagonal().tolist()) > limit * (min(sizes) + l2):
        return None
    s, Q = eigh(A)
    if s[-1] > limit * (s[0] + l2):
        return None
    s, V = np.maximum(s, EPS * s[-1]), np.zeros((D, len(s)))
    Q *= s**-0.5
    V[live] = Q * roots
    c = times(V.T, m.xy)
    unexplained = m.yy - np.einsum("jt,jt->t", c, c)
    return FeatureSpectrum(s, c, m.y_mean, "eigh", V, m.x_mean, unexplained, np.sqrt(squares))


def _cholesky_rows(m: MomentRecord, limit: float) -> Reduced | None:
    """Rows with the data's cross-products, where only the columns' units were the trouble."""
    live = np.flatnonzero(m.xx.diagonal())
    if not len(live) or (factor := Factor.of(m.xx[np.ix_(live, live)])).condition > limit:
        return None
    A = np.zeros((len(live), len(m.xx)))
    A[:, live] = np.tril(factor.L).T
    B = factor.solve(m.xy[live], backward=False)
    return Reduced(A, B, m.x_mean, m.y_mean, m.total, m.count, np.sqrt(m.xx.diagonal()))


def _singular_directions(space: RowSpace, sizes: Array) -> tuple[Array, Array, Array]:
    """U, σ and V with A·V = Q·U, for the penalised part."""
    U, sigma, right = graded_svd(space.L)
    V = space.Z @ right / sigma
    # An SVD has its vectors only to eps of their norm, which the largest columns may magnify.
    misses = U - space.S @ V
    missed = np.linalg.norm(misses, axis=0) > 1e3 * EPS * norms_of_columns(V * sizes[:, None])
    V[:, missed] += space.penalised_coefficients(misses[:, missed])
    return U, sigma, V


def _from_rows(rows: Reduced, factors: Array, units: Array, method: str) -> FeatureSpectrum:
    """By an SVD that respects the columns' units."""
    space = RowSpace(qr := rows.qr(), factors, units)
    s, Q, V = np.full(space.flat, np.inf), space.Q, space.free_coefficients(np.eye(space.flat))
    if len(space.L):
        U, sigma, penalised = _singular_directions(space, norms_of_columns(rows.A))
        Q = np.hstack([Q[:, : space.flat], Q[:, space.flat :] @ U])
        s, V = np.append(s, sigma**2), np.hstack([V, penalised])
    elif not space.flat:  # nothing varies; one idle direction spares callers an empty case
        s, Q, V = np.full(1, np.inf), np.zeros((len(Q), 1)), np.zeros((len(V), 1))
    c = Q.T @ rows.Y
    unexplained = np.square(rows.Y - Q @ c).sum(axis=0)
    spectrum = FeatureSpectrum(s, c, rows.y_mean, method, V, rows.origin, unexplained, rows.norms)
    spectrum.perturbation = qr.perturbation
    if rows.outliers:
        spectrum.levels = rows.outliers.mean @ Q
        spectrum.outliers = dict(zip(rows.outliers.rows, rows.outliers.centred @ Q, strict=True))
    return spectrum


def feature_spectrum(
    data: Dataset,
    moments: MomentRecord | None,
    factors: Array,
    units: Array,
    intercept: bool,
    least_l2: float = 0.0,
    limit: float = FOR_SEARCH,
) -> FeatureSpectrum:
    """The spectrum for penalties l2·factors·units with l2 ≥ `least_l2`.

    It comes from the moments while they give a condition within `limit`, and else from the rows.
    """
    factors = factors * units
    if moments is not None:
        require_eigh(data.D, "Use fewer features, or call solve at a few penalties.")
        m = moments if intercept else moments.about_origin()
        if spectrum := _from_eigh(m, factors, least_l2, limit):
            return spectrum
        if rows := _cholesky_rows(m, limit):
            with blas_threads(len(rows.A)):
                spectrum = _from_rows(rows, factors, units, "cholesky+svd")
            spectrum.unexplained += m.yy - np.square(rows.Y).sum(axis=0)
            return spectrum
    data.fold(Dataset.check_values, lambda *_: None)
    rows = reduce_with_outliers(data, intercept) or reduce_rows(data, intercept)
    with blas_threads(min(rows.A.shape)):
        return _from_rows(rows, factors, units, "qr+svd")


@dataclass
class SampleSpectrum(Spectrum):
    """The columns of U are orthonormal under the weights, and with the ones they span every y."""

    U: Array  # (N, r)
    weights: Array  # (N,)
    k_mean: Array  # (N,): the weighted mean row of K, or 0 with no intercept
    floor: float  # eigenvalues below this are rounding error

    def resolved_span(self) -> tuple[float, float]:
        s = self.s[self.s > 10 * self.floor]
        size = self.floor / EPS  # of K, for when it is constant but for rounding
        return (float(s.min()), float(s.max())) if len(s) else (size, size)

    def lowest_useful(self) -> float:
        return max(ABOVE_FLOOR * self.floor, -ABOVE_NEGATIVE * float(self.s.min()))

    def coordinates(self, K: Array) -> Array:
        """For new rows, from their kernel values against the training rows."""
        return times(K, self.U * self.weights[:, None], self.k_mean[None]) / self.s

    def is_negligible(self, l2: float) -> Array:
        """For each row, whether its pull on the fit is less than the rounding error in its U."""
        return (self.weights / self.weights.max()) ** 1.5 * self.condition(l2) < EPS

    def dual_coef(self, l2s: Array) -> Array:
        """(N, K, T)"""
        scaled = (self.kept(l2s) / self.s).T[:, :, None] * self.c[:, None]
        A = times(self.U, scaled.reshape(len(self.s), -1)) * self.weights[:, None]
        return A.reshape(len(A), len(l2s), -1)


def sample_spectrum(K: Array, Y: Array, weights: Array, intercept: bool) -> SampleSpectrum:
    """From a symmetric kernel matrix, which is overwritten. All weights are positive."""
    weights = np.maximum(weights, LIGHTEST * weights.max())
    N = len(K)
    roots = np.sqrt(weights)
    shares = weights / weights.sum()
    size = float(np.abs(K.diagonal() * weights).sum()) or 1.0
    if not size < np.inf:
        raise ValueError(KERNEL_OVERFLOW)
    k_mean = np.zeros(N)
    y_mean = np.zeros(Y.shape[1])
    if intercept:
        k_mean = times(K, shares[:, None])[:, 0]
        y_mean = Y[0] + np.einsum("i,it->t", shares, Y - Y[0])
        # Centre K, and give the ones a negative eigenvalue, which keeps them apart from the rest.
        K -= k_mean
        rest = k_mean - np.einsum("i,i", shares, k_mean) + size / np.sqrt(N) / weights.sum()
        K -= rest[:, None]
    K *= roots
    K *= roots[:, None]
    s, U = eigh(K)
    # Rounding each entry by δ moves the eigenvalues by about δ·√N.
    if s[min(int(intercept), N - 1)] < -COARSEST * size / np.sqrt(N) and intercept < N:
        raise ValueError(INVALID_KERNEL)
    floor = 4 * EPS * max(s[-1], size / np.sqrt(N))
    # What is only rounding must not pass for a signal that a tiny penalty could fit.
    # Those that are clearly negative stay, so that each penalty gives the model that `solve` does.
    s = np.where((s > floor) | (s < -100 * floor), s, EPS * floor)[intercept:]
    U = U[:, intercept:]
    if not len(s):
        s, U = np.ones(1), np.zeros((N, 1))
    c = times(U.T, (Y - y_mean) * roots[:, None])
    U /= roots[:, None]
    return SampleSpectrum(s, c, y_mean, "eigh", U, weights, k_mean, floor)
