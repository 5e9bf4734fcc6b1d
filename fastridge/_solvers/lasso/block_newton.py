"""Newton's method for blocks, where columns are so correlated that descent crawls.

Each function takes a Gram matrix G with its l2 added, XᵀY and W as (n, T), and half of each l1. It
returns a W that is no worse. Descent brings in the blocks that are at 0.
"""

from collections.abc import Iterator

import numpy as np

from ..._data.lapack import blas_threads
from ..._data.products import times
from ..._engine.lasso.gap import ROUNDOFF
from ..._typing import Array
from ..linalg.cholesky import Factor

MAX_STEPS, MAX_TRIALS = 8, 6


def _factor(A: Array) -> Factor:
    """With the least damping that makes it positive definite."""
    diagonal = np.where(A.diagonal() > 0, A.diagonal(), 1.0)
    for damping in ROUNDOFF * 100.0 ** np.arange(9):
        if not (factor := Factor.of(A + np.diag(damping * diagonal))).failed:
            break
    return factor


def _rise(G: Array, C: Array, W: Array, new: Array, codes: Array, h: Array) -> float:
    """Of the objective. Summing it from the moves keeps its digits."""
    move = new - W
    lengths = sum(np.sqrt(np.bincount(codes, np.square(V).sum(axis=1))) for V in (W, new))
    changes = np.bincount(codes, (move * (new + W)).sum(axis=1))
    return np.vdot(move, times(G, move) - 2 * C) + 2 * h @ (changes / np.maximum(lengths, 1e-300))


def _trials(H: Array, slopes: Array, s: Array) -> Iterator[Array]:
    """Newton's step, cut off at 0; and then shares of the best step that keeps s ≥ 0."""
    from scipy.optimize import nnls

    factor = _factor(H)
    target = s + factor.solve(slopes[:, None])[:, 0]
    yield np.maximum(target, 0)
    if not np.isfinite(target).all():
        return
    if target.min() < 0:  # among near copies, cutting off one spoils the others' steps
        R = np.tril(factor.L).T
        sizes = np.linalg.norm(R, axis=0)
        with blas_threads(1):
            target = nnls(R / sizes, R @ target, maxiter=30 * len(s))[0] / sizes
        yield target
    yield from (s + share * (target - s) for share in 0.5 * 0.3 ** np.arange(MAX_TRIALS))


def on_groups(G: Array, xy: Array, W: Array, codes: Array, h: Array) -> Array:
    """In the prior variances s = ‖W of a block‖/h, of which the objective is smooth and convex.

    Given s, W is a ridge fit, and at the optimum its correlations have a norm of h in each block.
    """
    is_free = h == 0

    def ridge(s: Array) -> tuple[Array, Array, Array, Factor]:
        used = np.flatnonzero(((s > 0) | is_free)[codes])
        penalties, new = 1 / np.where(is_free, np.inf, s)[codes[used]], np.zeros(W.shape)
        factor, new[used] = _factor(G[np.ix_(used, used)] + np.diag(penalties)), W[used]
        if len(used):
            new[used] += factor.solve((xy - times(G, new))[used] - penalties[:, None] * new[used])
        return new, used, penalties, factor

    s = np.sqrt(np.bincount(codes, np.square(W).sum(axis=1))) / np.where(is_free, np.inf, h)
    if not (s.any() or is_free.any()):
        return W
    state = ridge(s)
    for _ in range(MAX_STEPS):
        if not _rise(G, xy - times(G, W), W, state[0], codes, h) < 0:
            break
        (W, used, penalties, factor), moving = state, np.flatnonzero(s)
        if not len(moving):
            break
        C, member = penalties[:, None] * W[used], (codes[used, None] == moving).astype(float)
        Q = np.diag(penalties) - penalties[:, None] * factor.solve(np.diag(penalties))
        H = times(member.T, times(Q * times(C, C.T), member))
        norms = np.sqrt(np.square(C).sum(axis=1) @ member)
        # 1/norm is nearly linear in s, as in the secular equation.
        for values in _trials(H, norms**2 * (norms / h[moving] - 1), s[moving]):
            trial = s.copy()
            trial[moving] = values
            if not (trial.any() or is_free.any()):
                continue
            if _rise(G, xy - times(G, W), W, (state := ridge(trial))[0], codes, h) < 0:
                break
        s = trial
    return W


def within_bounds(G: Array, xy: Array, W: Array, h: Array, lower: Array, upper: Array) -> Array:
    """With fixed signs the objective is quadratic. What reaches 0 or a bound stays there."""
    w, codes = W[:, 0].copy(), np.arange(len(W))
    for _ in range(len(w)):
        is_inside = (lower < w) & (w < upper) & ((w != 0) | (h == 0))
        if not len(used := np.flatnonzero(is_inside)):
            break
        low = np.where((w > 0) & (h > 0), np.maximum(lower, 0), lower)
        high = np.where((w < 0) & (h > 0), np.minimum(upper, 0), upper)
        C, step = xy - times(G, w[:, None]), np.zeros(len(w))
        slopes = C[used] - (h * np.sign(w))[used, None]
        step[used] = _factor(G[np.ix_(used, used)]).solve(slopes)[:, 0]
        ends = np.where(step > 0, high, low)
        reaches = np.divide(ends - w, step, out=np.full(len(w), np.inf), where=step != 0)
        new = np.clip(w + step, low, high)
        if reaches.min() >= 1:
            return new[:, None]
        if not _rise(G, C, w[:, None], new[:, None], codes, h) < 0:
            new = np.where(
                reaches == reaches.min(), ends, np.clip(w + reaches.min() * step, low, high)
            )
        w = new
    return w[:, None]
