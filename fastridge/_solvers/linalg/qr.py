"""Householder QR, for rows that are singular or too ill-conditioned to square."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..._data.arrays import dense
from ..._data.dataset import Dataset
from ..._data.lapack import blas_threads
from ..._data.memory import require_memory
from ..._data.moments import or_one
from ..._data.scaling import column_statistics
from ..._typing import Array
from ..solution import EPS

LEAF_VALUES = 1 << 21  # in one QR call: small enough to stay in cache and to see Ctrl-C
CLEAR_PIVOT = 1e-7  # so large a part of a column is never dropped as rounding error
HARMLESS = 1e-6  # a bound on the share of a prediction that rounding short coefficients may cost
TIER_DECADES = 2  # of norm/√l2; within a tier, rounding grows by the square of that ratio


def triangle_of(A: Array) -> Array:
    """R from A = QR. A is overwritten."""
    from scipy.linalg import lapack

    size = min(A.shape)
    with blas_threads(size):
        return np.triu(lapack.dgeqrt(min(size, 32), A, overwrite_a=True)[0][:size])


def _merge(upper: Array, lower: Array) -> Array:
    return triangle_of(np.vstack([upper, lower]))


def _block_triangle(block: Dataset, shift: Array) -> Array:
    width = 1 + len(shift)
    rows = max(4 * width, LEAF_VALUES // width)
    R = np.empty((0, width))
    for start in range(0, block.N, rows):
        leaf = block.take(slice(start, start + rows))
        A = np.empty((len(R) + leaf.N, width), order="F")
        A[: len(R)], new = R, A[len(R) :]
        new[:, 0] = 1
        new[:, 1 : 1 + leaf.D] = dense(leaf.X)
        new[:, 1 + leaf.D :] = leaf.Y
        new[:, 1:] -= shift
        if leaf.weights is not None:
            new *= np.sqrt(leaf.weights)[:, None]
        R = triangle_of(A)
    return R


def compress(data: Dataset, intercept: bool) -> tuple[Array, Array, Array, float]:
    """At most D + T unweighted rows with the same cross-products as the centred data.

    Returns them as X and Y, then the means of both, and the weight total. A tall-and-skinny QR.
    """
    width = data.D + data.T
    require_memory(
        5 * 8.0 * min(data.N, 5 * width) * width,
        "The QR factorisation that this ill-conditioned problem calls for",
        "A larger l2, or standardize=True, may make it unnecessary.",
    )
    data.fold(Dataset.check_values, lambda *_: None)
    targets = replace(data, X=data.Y, features=None)
    parts = [column_statistics(part) for part in (data, targets)]
    means, squares = np.hstack([p.means[0] for p in parts]), np.hstack([p.squares for p in parts])
    shift = means * intercept
    R = data.fold(partial(_block_triangle, shift=shift), _merge)
    constant = np.flatnonzero(squares == 0)  # if only up to rounding, then exactly
    R[:, 1 + constant] = np.outer(R[:, 0], (means - shift)[constant])
    total = R[0, 0] ** 2
    if intercept:  # eliminating the column of ones has centred the rest
        R[0] = 0
    return R[:, 1 : 1 + data.D], R[:, 1 + data.D :], shift, total


def norms_of_columns(A: Array) -> Array:
    """With no overflow or underflow in their squares."""
    largest = np.abs(A).max(axis=0, initial=0)
    return largest * np.linalg.norm(A / np.where(largest > 0, largest, 1), axis=0)


def qr_noise(rows: int, columns: int) -> float:
    """A bound on the error that QR leaves in a column of unit norm."""
    return EPS * (32 + 4 * np.sqrt(rows + columns))


def _numerical_rank(R: Array, noise: float, known: int = 0) -> int:
    """How many leading columns of a triangle are independent. The first `known` are.

    A column that is a large multiple of the earlier ones inherits that multiple of their noise.
    Column k of R⁻¹ measures this, where the pivot alone would not.
    """
    from scipy.linalg import lapack

    pivots = np.abs(R.diagonal())
    rank = int(np.append(pivots > noise, False).argmin())
    doubtful = (pivots[:rank] < CLEAR_PIVOT) & (np.arange(rank) >= known)
    if doubtful.any():
        doubtful &= norms_of_columns(np.triu(lapack.dtrtri(R[:rank, :rank])[0])) * noise > 1
    return int(np.append(doubtful, True).argmax())


class PivotedQR:
    """A = QR on the independent columns, with the rank judged on columns of unit size.

    `rows` is how many were rounded into A. `sizes` (D,) say how large each column's rounding errors
    are, where its norm does not. Sorting the rows keeps small ones accurate (Cox and Higham, 1998).
    """

    def __init__(self, A: Array, rows: int, sizes: Array | None = None) -> None:
        from scipy.linalg import qr

        self.norms = norms_of_columns(A)
        self.sizes = or_one(self.norms if sizes is None else sizes)
        self.rows, self.noise = rows, qr_noise(rows, A.shape[1])
        A = A / self.sizes
        by_size = np.argsort(-np.abs(A).max(axis=1, initial=0), kind="stable")
        Q, R, self.order = qr(A[by_size], mode="economic", pivoting=True, check_finite=False)
        self.rank = rank = _numerical_rank(R, self.noise)
        self.Q = Q[np.argsort(by_size), :rank]
        self.R, self.beyond = R[:rank, :rank], R[:rank, rank:]
        self.basic, self.dependent = self.order[:rank], self.order[rank:]
        lost = norms_of_columns(R[rank:, rank:]) * (self.sizes / or_one(self.norms))[self.dependent]
        self.perturbation = float(lost.max(initial=0))  # the largest share of a column that was cut
        sines = np.abs(self.R.diagonal()) * self.sizes[self.basic] / self.norms[self.basic]
        self.condition = float(max(sines.min(initial=1.0), 1e-150)) ** -2

    def rotated(self) -> Array:
        """QᵀA"""
        return np.hstack([self.R, self.beyond])[:, np.argsort(self.order)] * self.sizes

    def project_out(self, B: Array) -> Array:
        return B - self.Q @ (self.Q.T @ B)

    def solve(self, Y: Array) -> Array:
        """Least squares, for a Y that is 0 in any rows beyond its own."""
        return self.back(self.Q[: len(Y)].T @ Y)

    def back(self, B: Array) -> Array:
        """Coefficients on the independent columns, from right-hand sides rotated by Qᵀ."""
        W = np.zeros((len(self.sizes), B.shape[1]))
        W[self.basic] = _substitute(self.R, B)
        return W / self.sizes[:, None]

    def inverse(self, G: Array) -> Array:
        """(AᵀA)⁻¹G, on the independent columns."""
        return self.back(_substitute(self.R, (G / self.sizes[:, None])[self.basic], "T"))

    def shortener(self, units: Array) -> Callable[[Array], Array]:
        """A map from W to the coefficients that predict as it does with the least Σ units·w²."""
        return RowSpace(self, 0 * units, units).shortest if len(self.dependent) else lambda W: W


def _substitute(R: Array, B: Array, trans: str = "N") -> Array:
    from scipy.linalg import solve_triangular

    return solve_triangular(R, B, trans=trans, check_finite=False)


def with_prior(A: Array, l2: Array) -> Array:
    """A above one more row for each penalty, which turns ridge into least squares."""
    penalised = np.flatnonzero(l2)
    prior = np.zeros((len(penalised), len(l2)))
    prior[np.arange(len(penalised)), penalised] = np.sqrt(l2[penalised])
    return np.vstack([A, prior])


def _echelon(qr: PivotedQR, tiers: Array) -> tuple[Array, Array, Array]:
    """G, S and the pivot columns of QᵀA = G·S, a block echelon form with G orthogonal.

    Each column of S is exactly 0 beyond the span of its own tier and the lower ones. Rounding error
    there would cost less to use than the real columns of a higher tier.
    """
    from scipy import linalg

    S, G, pivots = qr.rotated(), np.eye(qr.rank), np.empty(0, int)
    if not np.ptp(tiers):
        return G, S, qr.basic
    for tier in np.unique(tiers):
        if (done := len(pivots)) == len(S):
            break
        columns = np.flatnonzero(tiers == tier)
        step = PivotedQR(S[done:, columns], qr.rows, qr.sizes[columns])
        if step.rank:
            turn = linalg.qr(step.Q, check_finite=False)[0]
            S[done:], G[:, done:] = turn.T @ S[done:], G[:, done:] @ turn
            pivots = np.append(pivots, columns[step.basic])
            triangle = S[: len(pivots), pivots] / qr.sizes[pivots]
            pivots = pivots[: _numerical_rank(triangle, qr.noise, done)]
        S[len(pivots) :, columns] = 0
    return G[:, : len(pivots)], S[: len(pivots)], pivots


def _tiers(norms: Array, stds: Array) -> Array:
    """0 for the columns that a prior of these deviations lets move the fit most cheaply."""
    strengths = np.log10(norms, out=np.full(len(norms), np.nan), where=norms > 0) + np.log10(stds)
    strongest = np.nanmax(strengths, initial=-np.inf)
    return np.nan_to_num((strongest - strengths) // TIER_DECADES).astype(int)


def _lq(S: Array, stds: Array, pivots: Array) -> tuple[Array, Array]:
    """Z (D, r) and a triangle C with S·Z = Cᵀ, where Z/stds is orthonormal or 0."""
    live = np.flatnonzero(stds * S.any(axis=0))
    order = np.append(pivots, np.setdiff1d(live, pivots))  # in which no exact zero is a pivot
    Q, C = np.linalg.qr((S[:, order] * stds[order]).T)
    Z = np.zeros(S.T.shape)
    Z[order] = Q * stds[order, None]
    return Z, C


class RowSpace:
    """A complete orthogonal decomposition of A, in the metric of the penalties `l2` (D,).

    The first `flat` columns of Q span the free features. With the others, A·Z = Q·L, where L is
    triangular and Zᵀ·diag(l2)·Z = I: every ridge solution is a free part plus a mix of Z's columns.
    Free parts have the least Σ units·w², unless rounding such coefficients would change the
    predictions. They are then the shortest on columns of unit size. That is judged on the
    predictions of the coefficients `probe`, if all features are free, or else on every direction.
    """

    def __init__(self, qr: PivotedQR, l2: Array, units: Array, probe: Array | None = None) -> None:
        self.qr, free = qr, l2 == 0
        self._factor(qr, free, np.where(free, units, l2) ** -0.5)
        if not 0 < self.flat < np.count_nonzero(qr.norms[free]):
            return
        fitted = self.rotation[:, : self.flat] if probe is None else qr.rotated() @ probe
        shortest = self.free_coefficients((self.rotation.T @ fitted)[: self.flat])
        ours, least = (norms_of_columns(W * qr.sizes[:, None]) for W in (shortest, qr.back(fitted)))
        if not (ours <= 10 * least + HARMLESS / qr.noise * norms_of_columns(fitted)).all():
            self._factor(qr, free, np.where(free, qr.sizes, np.sqrt(l2)) ** -1)

    def _factor(self, qr: PivotedQR, free: Array, stds: Array) -> None:
        tiers = np.empty(len(free), int)
        tiers[free] = _tiers(qr.norms[free], stds[free])
        tiers[~free] = _tiers(qr.norms[~free], stds[~free]) + tiers[free].max(initial=-1) + 1
        self.rotation, S, pivots = _echelon(qr, tiers)
        self.Q = qr.Q @ self.rotation
        self.flat = flat = int(np.count_nonzero(free[pivots]))
        self._stds = stds
        self._free = _lq(S[:flat], stds * free, pivots[:flat])
        self.S = S[flat:]
        self.Z, C = _lq(self.S, stds * ~free, pivots[flat:])
        self.Z -= self.free_coefficients(S[:flat] @ self.Z)
        self.L = C.T

    def free_coefficients(self, B: Array) -> Array:
        """Those whose predictions are Q[:, :flat]·B."""
        Z, C = self._free
        return Z @ _substitute(C, B, "T")

    def shortest(self, W: Array) -> Array:
        """Where all features are free: the shortest coefficients that predict as W does."""
        rotated = self.qr.rotated()
        fitted = rotated @ W
        short = self.free_coefficients(self.rotation.T @ fitted)
        return short + self.qr.back(fitted - rotated @ short)

    def pseudo_inverse(self, G: Array) -> Array:
        """Where all features are free: (AᵀA)⁺G, in the same metric."""
        Z, C = self._free
        return self.free_coefficients(_substitute(C, Z.T @ G))

    def null_part(self, W: Array) -> Array:
        """W less that, by projection, which is the more accurate if W is near the row space."""
        Z = self._free[0]
        return W - Z @ (Z.T @ (W / self._stds[:, None] ** 2))

    def penalised_coefficients(self, B: Array) -> Array:
        """Those of least penalty whose predictions are Q[:, flat:]·B."""
        return self.Z @ _substitute(self.L.T, B, "T")
