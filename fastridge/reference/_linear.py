"""Linear models: least squares, ridge and the lasso."""

from typing import Any

import numpy as np
from scipy import linalg

from ._arrays import _EPS, Array, _graded_qr, _noise, _norms, _penalty
from ._data import Fit, _Data

_NEGLIGIBLE_PENALTY = 1e-10  # of a column's squares: too small to stop a fit chasing rounding


def _solve_linear(data: _Data, l2: Any, l1: Any, positive: bool) -> Fit:
    A, B = data.least_squares()
    D, T = A.shape[1], B.shape[1]
    l2, l1 = _penalty(l2, D, T), _penalty(l1, D, T)
    together = not positive and not l1.any() and (l2 == l2[:, :1]).all()
    W = np.zeros((D, T))
    for t in [slice(0, T)] if together else [slice(t, t + 1) for t in range(T)]:
        ridge, lasso = l2[:, t.start], l1[:, t.start]
        penalised = (ridge > 0) | (lasso > 0) | positive
        sizes = data.sizes(A, ridge)
        free = _Unpenalised(A[:, ~penalised], sizes[~penalised])
        P = free.project_out(A[:, penalised])
        b = free.project_out(B[:, t])
        if positive or lasso.any():
            w = _active_set(P, b[:, 0], ridge[penalised], lasso[penalised], positive)
            W[penalised, t.start] = w
        else:
            W[penalised, t] = _Ridge(P, ridge[penalised], sizes[penalised]).solve(b)
        W[~penalised, t] = free.solve(B[:, t] - A[:, penalised] @ W[penalised, t])
    W[~A.any(axis=0)] = 0
    return data.linear_fit(W)


class _Unpenalised:
    """Unpenalised columns: pivoted QR, cut at the numerical rank. `sizes` are `_Data.sizes`."""

    def __init__(self, A: Array, sizes: Array) -> None:
        self.A, self.norms, self.noise = A, sizes, _noise(A)
        Q, R, self.order = linalg.qr(A / sizes, mode="economic", pivoting=True)
        rank = np.count_nonzero(linalg.svdvals(R) > self.noise)
        self.Q, self.R = Q[:, :rank], R[:rank]

    def project_out(self, B: Array) -> Array:
        if not len(self.R):
            return B
        rest = B - self.Q @ (self.Q.T @ B)
        rest -= self.Q @ (self.Q.T @ rest)
        return rest * (_norms(rest) > self.noise * _norms(B))

    def basic(self, B: Array) -> Array:
        """The least-squares solution that gives 0 to the dependent columns."""
        rank, W = len(self.R), np.zeros((len(self.norms), B.shape[1]))
        W[self.order[:rank]] = linalg.solve_triangular(self.R[:, :rank], self.Q.T @ B)
        return W / self.norms[:, None]

    def solve(self, B: Array) -> Array:
        """The one of smallest norm, unless its rounding would change the predictions."""
        basic = self.basic(B)
        if len(self.R) in (0, len(basic)):
            return basic
        span, S, steps = _echelon_form(self.A, self.Q, self.norms, np.argsort(-_norms(self.A)))
        rows = np.append(steps, np.setdiff1d(np.flatnonzero(S.any(axis=0)), steps))
        Q, R = linalg.qr(S.T[rows], mode="economic")
        W = np.zeros_like(basic)
        W[rows] = Q @ linalg.solve_triangular(R, span.T @ B, trans="T")
        W += self.basic(B - self.A @ W)
        ours, least = (_norms(V * self.norms[:, None]) for V in (W, basic))
        return np.where(ours < 10 * least + 1e-6 / self.noise * _norms(B), W, basic)

    def whiten(self, U: Array) -> Array:
        """V with VᵀV = Uᵀ(AᵀA)⁻¹U, at full rank."""
        return linalg.solve_triangular(self.R, (U / self.norms[:, None])[self.order], trans="T")

    def log_det(self) -> float:
        return 2 * (np.log(np.abs(np.diag(self.R))).sum() + np.log(self.norms).sum())


class _Ridge:
    """Ridge with every l2 above 0, by QR of [I; B] or, when wide, [I; Bᵀ], where B = A / √l2."""

    def __init__(self, A: Array, l2: Array, sizes: Array) -> None:
        self.A, self.sizes, self.root = A, sizes, np.sqrt(l2)[:, None]
        self.span = None
        is_weak = (l2 < _NEGLIGIBLE_PENALTY * sizes**2).any()
        if is_weak and A.shape[1] <= 2 * len(A) + 300:  # it matters only where columns cancel
            held = np.vstack([A, np.diagflat(self.root)]) / np.hypot(sizes, self.root[:, 0])
            is_weak = linalg.svdvals(held)[-1] ** 2 < _NEGLIGIBLE_PENALTY
        if is_weak and 0 < (Q := _Unpenalised(A, sizes).Q).shape[1] < len(l2):
            self.span, A, steps = _echelon_form(A, Q, sizes, np.argsort(np.sqrt(l2) / sizes))
        self.wide = A.shape[1] > len(A)
        B = A.T / self.root if self.wide else A / self.root.T
        self.size = B.shape[1]
        stacked = np.vstack([np.eye(self.size), B])
        if self.span is not None:  # pivoting on a zero would round it, so the steps go first
            rows = np.append(self.size + steps, np.delete(range(len(stacked)), self.size + steps))
            Q, self.R = linalg.qr(stacked[rows], mode="economic")
            self.Q, self.pivots = Q[np.argsort(rows)], np.arange(self.size)
        elif self.wide:
            self.Q, self.R, self.pivots = _graded_qr(stacked)
        else:
            # Householder QR without pivoting is blind to the columns' scales.
            self.Q, self.R = linalg.qr(stacked, mode="economic", overwrite_a=True)
        self.log_det = 2 * np.log(np.abs(np.diag(self.R))).sum()

    def solve(self, Y: Array) -> Array:
        """An echelon form perturbs A, so its answer has to fit as well as plain QR's."""
        W, (N, D) = self._solve(Y), self.A.shape
        if self.span is None or D > 2 * N + 300:
            return W
        A, B = np.vstack([self.A, np.diagflat(self.root)]), np.pad(Y, [(0, D), (0, 0)])
        sizes = np.hypot(self.sizes, self.root[:, 0])
        basic = _Unpenalised(A, sizes).basic(B)
        rounding = 16 * _EPS * (sizes @ abs(basic)) + 1e-9 * _norms(B)
        ours, plain = (linalg.norm(B - A @ V, axis=0) for V in (W, basic))
        return np.where(ours <= plain + rounding, W, basic)

    def _solve(self, Y: Array) -> Array:
        Q = self.Q[self.size :]
        Y = Y if self.span is None else self.span.T @ Y
        if self.wide:
            return Q @ linalg.solve_triangular(self.R, Y[self.pivots], trans="T") / self.root
        return linalg.solve_triangular(self.R, Q.T @ Y) / self.root

    def whiten(self, U: Array) -> Array:
        """V with VᵀV = Uᵀ(AᵀA + l2)⁻¹U."""
        if not self.wide:
            return linalg.solve_triangular(self.R, U / self.root, trans="T")
        V = np.vstack([np.zeros((self.size, U.shape[1])), U / self.root])
        return V - self.Q @ (self.Q.T @ V)


def _echelon_form(A: Array, span: Array, sizes: Array, order: Array) -> tuple[Array, Array, Array]:
    """Gram–Schmidt within A's span: Q, QᵀA with exact zeros, and the columns that added to Q."""
    A, noise = span.T @ A, _noise(A)
    Q, C = np.empty((len(A), 0)), np.zeros_like(A)
    steps: list[int] = []
    for j in order:
        rest = A[:, j] - Q @ (Q.T @ A[:, j])
        rest -= Q @ (Q.T @ rest)
        # A column that is a large multiple of others has that multiple of their rounding.
        mix = linalg.solve_triangular(C[: len(steps), steps], Q.T @ A[:, j]) * sizes[steps]
        bar = min(noise * (sizes[j] + linalg.norm(mix)), 1e-7 * sizes[j])
        if len(steps) < len(A) and linalg.norm(rest) > bar:
            Q = np.column_stack([Q, rest / linalg.norm(rest)])
            steps.append(j)
        C[: len(steps), j] = Q.T @ A[:, j]
    return span @ Q, C[: len(steps)], np.array(steps)


def _active_set(A: Array, b: Array, l2: Array, l1: Array, positive: bool) -> Array:
    """Lawson and Hanson's method with signs: add the worst violator, and solve exactly by QR."""
    norms = _norms(np.vstack([A, np.sqrt(l2)]))
    A = A / norms
    root = np.sqrt(l2) / norms
    half = l1 / norms / 2
    D, noise = A.shape[1], max(len(A), 16) * _EPS
    if len(A) > D:
        Q, A = linalg.qr(A, mode="economic")
        b = Q.T @ b
    penalty_rows = np.flatnonzero(l2)
    w, sign = np.zeros(D), np.zeros(D)
    Q = np.empty((len(A) + len(penalty_rows), 0))
    R = np.empty((0, 0))
    support: list[int] = []
    seen = set()

    def advance(direction: Array, limit: float) -> bool:
        """Move up to `limit`; if a coefficient reaches 0 first, drop it and return False."""
        nonlocal Q, R
        rate = -(sign * direction)[support]
        never = np.full(len(rate), np.inf)
        distance = np.divide(np.abs(w[support]), rate, out=never, where=rate > 0)
        k = int(distance.argmin())
        if distance[k] > limit:
            w[:] += limit * direction
        if distance[k] > limit or np.isinf(distance[k]):
            return True
        w[:] += distance[k] * direction
        w[support.pop(k)] = 0
        Q, R = linalg.qr_delete(Q, R, k, which="col")
        Q, R = Q[:, : len(support)], R[: len(support)]
        return False

    # The objective falls at each step, so a support can only come back through rounding.
    while (state := hash(np.sign(w).tobytes())) not in seen:
        seen.add(state)
        correlation = A.T @ (b - A @ w)
        violation = (correlation if positive else np.abs(correlation)) - half
        violation[support] = 0
        j = int(violation.argmax())
        if violation[j] <= 4 * _EPS * linalg.norm(b):
            break
        sign[j] = np.sign(correlation[j])
        column = np.concatenate([A[:, j], root[j] * (penalty_rows == j)])
        while True:
            inside = Q.T @ column
            outside = column - Q @ inside
            outside -= Q @ (Q.T @ outside)
            if (length := linalg.norm(outside)) > noise:
                break
            # Column j is a mix of the support, so it replaces one of them and the fit stays put.
            direction = np.zeros(D)
            direction[support] = -linalg.solve_triangular(R, inside)
            direction[j] = 1
            direction[np.abs(direction) < noise] = 0
            if advance(sign[j] * direction, np.inf):
                return w / norms
        Q = np.column_stack([Q, outside / length])
        R = np.block([[R, inside[:, None]], [np.zeros(len(R)), length]])
        support.append(j)
        while support:
            shrink = linalg.solve_triangular(R, (sign * half)[support], trans="T")
            target = np.zeros(D)
            target[support] = linalg.solve_triangular(R, Q[: len(b)].T @ b - shrink)
            if advance(target - w, 1):
                break
    return w / norms
