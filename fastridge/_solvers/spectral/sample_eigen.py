"""The eigendecomposition of a kernel matrix, centred and weighted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._data.border import independent
from ..._data.dataset import Dataset
from ..._data.lapack import eigh, require_eigh
from ..._data.products import times
from ..._engine.ridge import holdout
from ..._errors import INVALID_KERNEL, KERNEL_OVERFLOW, NotPositiveDefiniteError
from ..._problem import Problem
from ..._typing import Array
from ...kernels import Polynomial
from ...kernels._advice import advice_for_size
from ..ridge.kernel import not_positive_definite
from ..solution import EPS, Declined
from .eigen import Spectrum
from .reduction import ABOVE_FLOOR, SEARCH_CONDITION, Reduction

ABOVE_NEGATIVE = 4  # errors and evidences have a pole where l2 cancels a negative eigenvalue
NULL_GAP = 1e5  # the most that the other eigenvalues may span, beside null directions
COARSEST = 1e-2  # the rounding of a valid kernel's entries, over its mean diagonal
LIGHTEST = 1e-28  # a row this light has no say, and its coordinates are rounding error over √weight


class Trend(NamedTuple):
    """The first r directions of a spectrum, which are free: (values − mean)·root."""

    mean: Array  # (p,)
    root: Array  # (p, r)
    coupling: Array  # (r, n): what the kernel's functions have along them


@dataclass
class SampleSpectrum(Spectrum):
    """The columns of U are orthonormal under the weights, and with the ones they span every y."""

    U: Array  # (n, r), for the n rows of positive weight
    weights: Array  # (n,)
    k_mean: Array  # (n,): the weighted mean row of K, or 0 with no intercept
    floor: float  # eigenvalues below this are rounding error
    columns: Array  # which columns of the problem's kernel matrix belong to those rows
    trend: Trend | None = None
    least_l2: float = 0.0  # beside directions that are null

    in_samples = True

    def resolved_span(self) -> tuple[float, float]:
        s = self.s[(self.s > 10 * self.floor) & (self.s < np.inf)]
        size = self.floor / EPS  # of K, for when it is constant but for rounding
        return (float(s.min()), float(s.max())) if len(s) else (size, size)

    def lowest_useful(self) -> float:
        return max(ABOVE_FLOOR * self.floor, -ABOVE_NEGATIVE * float(self.s.min()), self.least_l2)

    def coefficients(self, l2s: Array) -> tuple[Array, Array]:
        scaled = self.shrunk(l2s) / self.s[:, None, None]
        A = times(self.U, scaled.reshape(len(self.s), -1)) * self.weights[:, None]
        W = np.zeros((len(self.columns), *scaled.shape[1:]))
        W[self.columns] = A = A.reshape(-1, *scaled.shape[1:])
        b = self.y_mean - np.einsum("i,ikt->kt", self.k_mean, A)
        if self.trend is None:
            return W, b
        mean, root, coupling = self.trend
        along = self.c[: len(coupling), None] - np.einsum("ri,ikt->rkt", coupling, A)
        slopes = np.einsum("pr,rkt->pkt", root, along)
        return np.concatenate([W, slopes]), b - np.einsum("p,pkt->kt", mean, slopes)

    def coordinates(self, rows: Array) -> Array:
        K, values = np.hsplit(rows, [len(self.columns)])
        K, V = K if self.columns.all() else K[:, self.columns], self.U * self.weights[:, None]
        if self.trend is None:
            return times(K, V, self.k_mean[None]) / self.s
        free = (values - self.trend.mean) @ self.trend.root
        U = times(K - times(free, self.trend.coupling), V, self.k_mean[None]) / self.s
        U[:, : free.shape[1]] = free
        return U

    def training_terms(self, block: Dataset, start: int) -> holdout.Terms:
        rows = slice(start, start + block.N)
        return self.terms(self.U[rows], block)._replace(weights=self.weights[rows])

    def leave_one_out_filters(self, l2s: Array) -> Array:
        return self.lost(l2s)

    def is_negligible(self, l2: float) -> Array:
        """For each row, whether its effect on the fit is less than the rounding error in its U."""
        return (self.weights / self.weights.max()) ** 1.5 * self.condition(l2) < EPS


def by_eigh(problem: Problem, least_l2: float | None, limit: float) -> SampleSpectrum:
    """A linear model declines a condition beyond `limit`, since its features would do better."""
    data, rows = problem.data.loaded(), problem.rows
    way_out = "Use fewer rows." if problem.is_linear else advice_for_size(problem.kernel, data.D)
    require_eigh(len(rows), f"{way_out} A solve at one penalty needs an eighth of the memory.")
    K, numbers = problem.gram
    columns = data.row_weights[numbers] > 0
    K, F = np.hsplit(K, [len(numbers)])
    K = K[rows] if columns.all() else K[np.ix_(rows, columns)]
    weights = data.row_weights[rows]
    spectrum = _decompose(K, F[rows], data.Y[rows], weights, problem.intercept, columns)
    if problem.is_linear:
        _check_linear(problem, spectrum, least_l2, limit)
    return spectrum


def _check_linear(
    problem: Problem, spectrum: SampleSpectrum, least_l2: float | None, limit: float
) -> None:
    """Decline what the features would resolve better. Repeated rows only put a floor under l2."""
    if spectrum.trend:
        root = spectrum.trend.root
        unit = root / np.maximum(np.linalg.norm(root, axis=1, keepdims=True), 1e-300)
        if root.shape[1] < len(root) or np.linalg.cond(unit) > limit**0.5:
            raise Declined("the free columns are nearly dependent")
    least, greatest = spectrum.span()
    greatest = max(greatest, spectrum.floor * 1e15)
    if greatest <= limit * (least + (least_l2 or 0.0)):
        return
    weak = spectrum.s < greatest / NULL_GAP
    if least_l2 is None and limit >= SEARCH_CONDITION and 0 < weak.sum() <= len(weak) / 2:
        V = problem.on_all_rows(spectrum.U[:, weak] * spectrum.weights[:, None])
        images = times(problem.data.loaded().X.T, V, problem.shift[:, None])
        squares = np.einsum("j,jk,jk->k", problem.variances, images, images)
        if squares.max() <= (10 * EPS) ** 2 * NULL_GAP * greatest:  # the eigenvectors' rounding
            spectrum.least_l2 = greatest / limit
            return
    raise Declined(f"the condition is above {limit:.0e}")


def _decompose(
    K: Array, F: Array, Y: Array, weights: Array, intercept: bool, columns: Array
) -> SampleSpectrum:
    """K is overwritten. F holds the trend's values. All weights are positive."""
    weights = np.maximum(weights, LIGHTEST * weights.max())
    N = len(K)
    roots = np.sqrt(weights)
    shares = weights / weights.sum()
    size = float(np.abs(K.diagonal() * weights).sum()) or 1.0
    if not size < np.inf:
        raise ValueError(KERNEL_OVERFLOW)
    k_mean = np.zeros(N)
    y_mean = np.zeros(Y.shape[1])
    trend, Q = _free_directions(K, F, weights, intercept) if F.size else (None, F)
    if intercept:
        k_mean = times(K, shares[:, None])[:, 0]
        y_mean = Y[0] + np.einsum("i,it->t", shares, Y - Y[0])
        # Centre K, and give the ones a negative eigenvalue, which keeps them apart from the rest.
        K -= k_mean
        rest = k_mean - np.einsum("i,i", shares, k_mean) + size / np.sqrt(N) / weights.sum()
        K -= rest[:, None]
    K *= roots
    K *= roots[:, None]
    if Q.size:  # the same for the trend's directions
        KQ = times(K, Q)
        KQ -= Q @ (times(Q.T, KQ) - size / np.sqrt(N) * np.eye(Q.shape[1])) / 2
        K -= times(np.hstack([Q, KQ]), np.hstack([KQ, Q]).T)
    free = intercept + Q.shape[1]
    s, U = eigh(K)
    # Rounding each entry by δ moves the eigenvalues by about δ·√N.
    if free < N and s[free] < -COARSEST * size / np.sqrt(N):
        raise ValueError(INVALID_KERNEL)
    floor = 4 * EPS * max(s[-1], size / np.sqrt(N))
    # What is only rounding must not pass for a signal that a tiny penalty could fit.
    # Those that are clearly negative stay, so that each penalty gives the model that `solve` does.
    s = np.where((s > floor) | (s < -100 * floor), s, EPS * floor)[free:]
    U = U[:, free:]
    if not len(s):
        s, U = np.ones(1), np.zeros((N, 1))
    if Q.size:
        s, U = np.append(np.full(Q.shape[1], np.inf), s), np.hstack([Q, U])
    c = times(U.T, (Y - y_mean) * roots[:, None])
    U /= roots[:, None]
    shared = s, c, y_mean, np.zeros(len(y_mean)), weights.sum(), "eigh"
    return SampleSpectrum(*shared, U, weights, k_mean, floor, columns, trend)


def _free_directions(K: Array, F: Array, weights: Array, intercept: bool) -> tuple[Trend, Array]:
    """The trend, and its orthonormal columns at the weights' roots."""
    total = weights.sum()
    kept, Q, R = independent(F, weights / total, intercept)
    root = np.zeros((F.shape[1], len(kept)))
    root[kept] = np.linalg.inv(R * np.sqrt(total))
    coupling = times(K, Q * np.sqrt(weights)[:, None]).T
    return Trend(weights @ F / total * intercept, root, coupling), Q


def check_resolved(problem: Problem, reductions: Sequence[Reduction], l2: float) -> None:
    """Refuse a penalty at which K + l2·I is singular to rounding."""
    for spectrum in reductions:
        if isinstance(spectrum, SampleSpectrum) and spectrum.span()[0] + l2 < 4 * spectrum.floor:
            # The last of the rows that stand out in the weakest direction, as Cholesky would name.
            sizes = abs(spectrum.U[:, spectrum.s.argmin()]) * np.sqrt(spectrum.weights)
            pivot = int(problem.rows[np.flatnonzero(sizes >= sizes.max() / 2)[-1]])
            if l2 and isinstance(problem.kernel, Polynomial):  # too slow a search to start unasked
                message = f'K + l2·I is singular to rounding at l2={l2:g}. Use route="primal".'
                raise NotPositiveDefiniteError(message, pivot)
            enough = 100 * spectrum.floor * (spectrum.span()[0] > 0)
            raise not_positive_definite(l2, enough, pivot)
