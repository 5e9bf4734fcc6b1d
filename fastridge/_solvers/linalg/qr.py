"""Rank-revealing Householder QR, for rows that are singular or too ill-conditioned to square."""

import numpy as np

from ..._data.moments import or_one
from ..._typing import Array
from ..solution import EPS

CLEAR_PIVOT = 1e-7  # so large a part of a column is never dropped as rounding error


def norms_of_columns(A: Array) -> Array:
    """With no overflow or underflow in their squares."""
    largest = np.abs(A).max(axis=0, initial=0)
    return largest * np.linalg.norm(A / np.where(largest > 0, largest, 1), axis=0)


def qr_noise(rows: int, columns: int) -> float:
    """A bound on the error that QR leaves in a column of unit norm."""
    return EPS * (32 + 4 * np.sqrt(rows + columns))


def numerical_rank(R: Array, noise: float, known: int = 0) -> int:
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
        self.rank = rank = numerical_rank(R, self.noise)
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
        W[self.basic] = substitute(self.R, B)
        return W / self.sizes[:, None]

    def inverse(self, G: Array) -> Array:
        """(AᵀA)⁻¹G, on the independent columns."""
        return self.back(substitute(self.R, (G / self.sizes[:, None])[self.basic], "T"))


def substitute(R: Array, B: Array, trans: str = "N") -> Array:
    """R⁻¹B or R⁻ᵀB, for an upper triangle."""
    from scipy.linalg import blas

    return blas.dtrsm(1.0, R, B, trans_a=trans == "T") if B.size else B.copy()


def with_prior(A: Array, l2: Array) -> Array:
    """A above one more row for each penalty, which turns ridge into least squares."""
    penalised = np.flatnonzero(l2)
    prior = np.zeros((len(penalised), len(l2)))
    prior[np.arange(len(penalised)), penalised] = np.sqrt(l2[penalised])
    return np.vstack([A, prior])
