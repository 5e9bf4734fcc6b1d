"""Ridge by Householder QR, for problems that are singular or too ill-conditioned to square."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .._data.arrays import dense
from .._data.dataset import Dataset
from .._data.lapack import blas_threads
from .._data.memory import require_memory
from .._data.moments import or_one
from .._data.scaling import column_statistics
from .._engine.views import Array
from .refine import NormalEquations, beyond_rows, refine
from .solution import EPS, Report, Solution

LEAF_VALUES = 1 << 21  # in one QR call: small enough to stay in cache and to see Ctrl-C
TRUSTED_SPAN = 1e7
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
    shift = np.zeros(width)
    if intercept:
        targets = replace(data, X=data.Y, features=None)
        shift = np.concatenate([column_statistics(part)[1][0] for part in (data, targets)])
    R = data.fold(partial(_block_triangle, shift=shift), _merge)
    total = R[0, 0] ** 2
    if intercept:  # eliminating the column of ones has centred the rest
        R[0] = 0
    return R[:, 1 : 1 + data.D], R[:, 1 + data.D :], shift, total


def _norms(A: Array) -> Array:
    largest = np.abs(A).max(axis=0, initial=0)
    return largest * np.linalg.norm(A / np.where(largest > 0, largest, 1), axis=0)


def sorted_qr(A: Array) -> tuple[Array, Array]:
    """A = Q·C with orthonormal Q, accurate in each row however the rows differ in size."""
    from scipy.linalg import qr

    rows = np.argsort(-np.abs(A).max(axis=1), kind="stable")
    Q, R, columns = qr(A[rows], mode="economic", pivoting=True, check_finite=False)
    return Q[np.argsort(rows)], R[:, np.argsort(columns)]


class PivotedQR:
    """A = QR on the independent columns, with the rank judged on columns of unit norm.

    `rows` is how many were rounded into A; `norms_of` is A before any projection shrank it.
    """

    def __init__(self, A: Array, rows: int, norms_of: Array | None = None) -> None:
        from scipy.linalg import qr

        self.norms = or_one(_norms(A if norms_of is None else norms_of))
        Q, R, self.order = qr(A / self.norms, mode="economic", pivoting=True, check_finite=False)
        self.noise = EPS * (32 + 4 * np.sqrt(rows + A.shape[1]))
        pivots = np.abs(R.diagonal())
        self.rank = rank = int(np.count_nonzero(pivots > self.noise))
        self.condition = float(pivots[0] / pivots[rank - 1]) ** 2 if rank else 1.0
        self.Q, self.R, self.beyond = Q[:, :rank], R[:rank, :rank], R[:rank, rank:]
        self.basic, self.dependent = self.order[:rank], self.order[rank:]

    def rotated(self) -> Array:
        """QᵀA"""
        return np.hstack([self.R, self.beyond])[:, np.argsort(self.order)] * self.norms

    def project_out(self, B: Array) -> Array:
        return B - self.Q @ (self.Q.T @ B)

    def solve(self, Y: Array) -> Array:
        """Least squares, for a Y that is 0 in any rows beyond its own."""
        return self.back(self.Q[: len(Y)].T @ Y)

    def _solve(self, B: Array, trans: str = "N") -> Array:
        from scipy.linalg import solve_triangular

        return solve_triangular(self.R, B, trans=trans, check_finite=False)

    def back(self, B: Array) -> Array:
        """Coefficients on the independent columns, from right-hand sides rotated by Qᵀ."""
        W = np.zeros((len(self.norms), B.shape[1]))
        W[self.basic] = self._solve(B)
        return W / self.norms[:, None]

    def inverse(self, G: Array) -> Array:
        return self.back(self._solve((G / self.norms[:, None])[self.basic], "T"))

    def shortest(self, W: Array, units: Array) -> Array:
        """The coefficients that predict as W does and have the least Σ units·w²."""
        return self.shortener(units)(W)

    def shortener(self, units: Array) -> Callable[[Array], Array]:
        """`shortest`, factored once for many W."""
        if not len(self.dependent) or not self.rank:
            return lambda W: W
        mix = self._solve(self.beyond)
        # Left in, rounding noise would tie together columns whose units are far apart.
        mix[np.abs(mix) < self.noise * min(self.condition**0.5, 1e3)] = 0
        sizes = (self.norms / np.sqrt(units))[:, None]
        span = np.zeros((len(units), self.rank))
        span[self.basic, np.arange(self.rank)], span[self.dependent] = 1, mix.T
        Q, C = sorted_qr(span * sizes)
        Q *= (span.any(axis=1) / np.sqrt(units))[:, None]
        return lambda W: Q @ np.linalg.solve(C.T, span.T @ (W * self.norms[:, None]))


def with_prior(A: Array, l2: Array) -> Array:
    """A above one more row for each penalty, which turns ridge into least squares."""
    penalised = np.flatnonzero(l2)
    prior = np.zeros((len(penalised), len(l2)))
    prior[np.arange(len(penalised)), penalised] = np.sqrt(l2[penalised])
    return np.vstack([A, prior])


def split_off_free(A: Array, free: Array, rows: int) -> tuple[PivotedQR, PivotedQR]:
    """The QR of the free columns, and of what they leave of the others."""
    flat = PivotedQR(A[:, free], rows)
    held = A[:, ~free]
    return flat, PivotedQR(flat.project_out(held), rows, norms_of=held)


def _staircase(rest: PivotedQR, Y: Array, root: Array, rows: int) -> tuple[Array, Array, Array]:
    """A and Y, rotated so that columns are exactly 0 beyond the span of those as lightly penalised,
    and an order of the columns that starts with the diagonal's.

    Rounding error there would cost less to use than the real columns that have larger penalties.
    """
    from scipy.linalg import qr

    M, diagonal = np.hstack([rest.rotated(), rest.Q.T @ Y]), np.empty(0, int)
    strengths = np.log10(rest.norms) - np.log10(root)
    tiers = np.maximum(strengths, 0) // TIER_DECADES
    for tier in np.unique(tiers)[::-1]:
        if (done := len(diagonal)) == len(M):
            break
        columns = np.flatnonzero(tiers == tier)
        step = PivotedQR(M[done:, columns], rows, norms_of=rest.norms[None, columns])
        if step.rank:
            M[done:] = qr(step.Q, check_finite=False)[0].T @ M[done:]
        M[done + step.rank :, columns] = 0
        diagonal = np.append(diagonal, columns[step.basic])
    order = np.append(diagonal, np.setdiff1d(np.arange(len(root)), diagonal))
    return M[: len(diagonal), : len(root)], M[: len(diagonal), len(root) :], order


def _solve_in_span(A: Array, Y: Array, l2: Array, units: Array, rows: int) -> tuple[Array, float]:
    """W and the condition, from the span of the rows, where the penalised coefficients lie.

    Beyond A's rank there is only rounding error, which a small penalty would let the fit chase.
    """
    free, root = l2 == 0, np.sqrt(l2[l2 > 0])
    flat, rest = split_off_free(A, free, rows)
    W = np.zeros((len(l2), Y.shape[1]))
    condition = flat.condition
    if rest.rank:
        held, B, order = _staircase(rest, flat.project_out(Y), root, rows)
        Q, C = np.linalg.qr((held / root).T[order])  # in which order no zero is a pivot
        system = PivotedQR(with_prior(C.T, np.ones(len(C))), rows)
        W[~free] = (Q @ system.solve(B))[np.argsort(order)] / root[:, None]
        condition = max(condition, system.condition, rest.condition)
    W[free] = flat.shortest(flat.solve(Y - A @ W), units[free])
    W[~A.any(axis=0)] = 0
    return W, condition


def solve_orthogonal(data: Dataset, l2: Array, units: Array, intercept: bool) -> Solution:
    """`l2` is (D,). Where the answer is not unique, it is the one with the least Σ units·w²."""
    A, Y, means, total = compress(data, intercept)
    x_mean, y_mean = np.split(means, [data.D])

    def in_span() -> Solution:
        with blas_threads(len(A)):
            W, condition = _solve_in_span(A, Y, l2, units, data.N)
        return Solution(W, y_mean - x_mean @ W, Report("qr", condition))

    if np.count_nonzero(l2) > max(2 * len(A), 300):
        return in_span()
    with blas_threads(len(A)):
        system = PivotedQR(with_prior(A, l2), data.N)
    if l2.any() and system.rank < data.D:
        return in_span()
    with blas_threads(len(A)):
        shorten = system.shortener(units)
        first = shorten(system.solve(Y))

    # Shortening rounds as much as solving does, so it belongs inside the refinement.
    def inverse(G: Array) -> Array:
        with blas_threads(len(A)):
            return shorten(system.inverse(G))

    total = total if intercept else np.inf
    equations = NormalEquations(inverse, l2, x_mean, total, _norms(A), system.condition)
    W, b, steps, error = refine(data, np.arange(data.T), first, y_mean - x_mean @ first, equations)
    method = "qr+refinement"
    if l2.any() and not error < 1e-11:
        return in_span()
    if not error < max(1e-10, EPS * system.condition**0.5):  # no better than it started
        W = first
        b = y_mean - x_mean @ first
        method = "qr"
    elif system.rank < data.D and system.condition > TRUSTED_SPAN:
        # The shortest answer lies in the span of the rows, which QR has only to eps·√condition.
        V = beyond_rows(data, W * units[:, None], equations._replace(inverse=system.inverse))
        V[~A.any(axis=0)] = 0
        stray = V / units[:, None] - shorten(V / units[:, None])
        W, b, more, _ = refine(data, np.arange(data.T), W - stray, b + x_mean @ stray, equations)
        steps += more
    if system.rank < data.D:
        method = f"{method}, minimum norm"
    return Solution(W, b, Report(method, system.condition, system.rank, None, steps))
