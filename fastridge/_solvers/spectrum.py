"""Factor once, for every penalty: the directions in which ridge is a set of scalar problems.

Along direction j the least-squares coefficient is c[j], and a penalty l2 keeps the share
1/(1 + l2/s[j]) of it. A free direction has s = ∞.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.lapack import blas_threads, eigh, graded_svd, require_eigh
from .._data.moments import MomentRecord
from .._data.products import times
from .._engine.views import Array
from .._errors import INVALID_KERNEL, KERNEL_OVERFLOW
from .factor import Factor
from .orthogonal import compress, sorted_qr, split_off_free
from .solution import EPS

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
    """The columns of (X − x_mean)·V are orthonormal under the weights."""

    V: Array  # (D, r)
    x_mean: Array  # (D,)
    unexplained: Array  # (T,): the squared residual of least squares

    def coordinates(self, X: Any) -> Array:
        return times(X, self.V, self.x_mean[None])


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
    return FeatureSpectrum(s, c, m.y_mean, "eigh", V, m.x_mean, m.yy - np.einsum("jt,jt->t", c, c))


def _cholesky_root(m: MomentRecord, limit: float) -> tuple[Array, Array, Array] | None:
    """Rows with the data's cross-products, where only the columns' units were the trouble."""
    live = np.flatnonzero(m.xx.diagonal())
    if not len(live) or (factor := Factor.of(m.xx[np.ix_(live, live)])).condition > limit:
        return None
    A = np.zeros((len(live), len(m.xx)))
    B = factor.solve(m.xy[live], backward=False)
    A[:, live] = np.tril(factor.L).T
    return A, B, m.yy - np.einsum("jt,jt->t", B, B)


def _from_root(A: Array, B: Array, factors: Array, units: Array, rows: int) -> tuple[Any, ...]:
    """s, c, V and the squares that are left of B, by an SVD that respects units."""
    free = factors == 0
    flat, rest = split_off_free(A, free, rows)
    pulled = flat.Q.T @ A[:, ~free]
    c_free = flat.Q.T @ B
    V = np.zeros((len(factors), flat.rank + rest.rank))
    V[free, : flat.rank] = flat.shortest(flat.back(np.eye(flat.rank)), units[free])
    s = np.full(V.shape[1], np.inf)
    c = c_free
    B = B - flat.Q @ c_free
    if rest.rank:
        roots = factors[~free, None] ** -0.5
        Q, C = sorted_qr(rest.rotated().T * roots)
        left, sigma, right = graded_svd(C.T)
        V[~free, flat.rank :] = penalised = Q @ right / sigma * roots
        V[free, flat.rank :] = -V[free, : flat.rank] @ (pulled @ penalised)
        s[flat.rank :], along = sigma**2, rest.Q.T @ B
        c = np.vstack([c_free, left.T @ along])
        B = B - rest.Q @ along
    V[~A.any(axis=0)] = 0
    return s, c, V, np.einsum("it,it->t", B, B)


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
    factors, root = factors * units, None
    if moments is not None:
        require_eigh(data.D, "Use fewer features, or call solve at a few penalties.")
        m = moments if intercept else moments.about_origin()
        if spectrum := _from_eigh(m, factors, least_l2, limit):
            return spectrum
        root = _cholesky_root(m, limit)
        means = m.means[0]
        method = "cholesky+svd"
    if root is None:
        A, B, means, _ = compress(data, intercept)
        root = (A, B, np.zeros(data.T))
        method = "qr+svd"
    with blas_threads(min(root[0].shape)):
        s, c, V, left = _from_root(*root[:2], factors, units, data.N)
    if not len(s):  # nothing varies; one idle direction spares callers an empty case
        s = np.full(1, np.inf)
        c = np.zeros((1, data.T))
        V = np.zeros((data.D, 1))
    x_mean, y_mean = np.split(means, [data.D])
    return FeatureSpectrum(s, c, y_mean, method, V, x_mean, left + root[2])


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
