"""Lasso and elastic net. Every answer is judged by a duality gap measured here."""

import numpy as np
from sklearn.linear_model import LassoCV, enet_path, lars_path

import fastridge as fr
from bench import data, remote
from bench.timing import Case, Entry, library

GAP = 1e-6
TOLERANCES = tuple(10.0**-k for k in range(3, 15))
THRESHOLDS = tuple(10.0**-k for k in range(8, 25))  # glmnet and adelie test a squared step
STEPS = 10**6


def gap(X, y, coefs, l1s, l2_ratio=0.0):
    """The worst duality gap on a path, over the objective of the model with no features."""
    W, y, l2s = coefs.T.astype(float), y - y.mean(dtype=float), l2_ratio * l1s
    R = y[:, None] - X @ W
    R -= R.mean(axis=0)
    pull = 2 * np.abs(X.T @ R - l2s * W).max(axis=0)
    shrink = l1s / np.maximum(l1s, pull)
    squares = (R**2).sum(axis=0) + l2s * (W**2).sum(axis=0)
    primal, dual = squares + l1s * np.abs(W).sum(axis=0), shrink * (2 * y @ R - shrink * squares)
    return (primal - dual).max() / (y @ y)


def largest_penalty(X, y):
    return 2 * float(np.abs(X.T @ (y - y.mean())).max())


def grid(X, y, end=None):
    return largest_penalty(X, y) * np.geomspace(
        1, end or (1e-3 if len(y) > X.shape[1] else 1e-2), 100
    )


def path(X, y, l2_ratio=0.0, order="F", fraction=None):
    """100 penalties, or one fit at a `fraction` of the largest."""
    X, y = data.standardised(X, y)
    X = np.asarray(X, order=order)
    l1s = np.array([fraction * largest_penalty(X, y)]) if fraction else grid(X, y)
    mix = 1 / (1 + 2 * l2_ratio)
    alphas = l1s / (2 * len(y) * mix)
    arrays = {"X": X, "y": y, "alphas": alphas, "mix": mix}

    def ours():
        if fraction:
            return fr.solve(X, y, l1=l1s[0], l2=l2_ratio * l1s[0]).coef[None]
        return fr.lasso_path(X, y, l1s, l2_ratio=l2_ratio).coefs

    def descent(tol):
        return enet_path(X, y, l1_ratio=mix, alphas=alphas, tol=tol, max_iter=STEPS)[1].T

    def celer(m, tol):
        return m.celer_path(X, y, "lasso", alphas=alphas, l1_ratio=mix, tol=tol, max_iter=1000)[1].T

    def skglm(m, tol):
        options = {"tol": tol, "fit_intercept": False, "max_iter": 1000}
        model = (
            m.ElasticNet(alphas[0], mix, **options) if l2_ratio else m.Lasso(alphas[0], **options)
        )
        return model.fit(X, y).coef_[None] if fraction else model.path(X, y, alphas)[1].T

    peers = {
        "LARS": lambda: _lars(X, y, alphas),
        "adelie": remote.ADELIE.entry("adelie_path", arrays, tolerances=THRESHOLDS),
        "glmnet": remote.GLMNET.entry("path", arrays, tolerances=THRESHOLDS),
        "scikit-learn": Entry(descent, tolerances=TOLERANCES),
        "celer": library("celer", celer, tolerances=TOLERANCES),
        "skglm": library("skglm", skglm, tolerances=TOLERANCES),
    }
    if l2_ratio:
        del peers["LARS"]
    if fraction:
        peers = dict(reversed(peers.items()))
    else:
        peers["adelie default"] = remote.ADELIE.entry("adelie_path", arrays, floor=1, loose=True)
        peers["glmnet default"] = remote.GLMNET.entry("path", arrays, floor=1, loose=True)
    # At its default adelie stops early, and is judged on the part that it solved.
    return Case(ours, peers, lambda W: gap(X, y, W, l1s[: len(W)], l2_ratio), GAP)


def cv(X, y):
    """Five folds. An answer is the chosen alpha, then the coefficients there."""
    l1s, N = grid(X, y, 1e-2), len(y)
    alphas = l1s / (2 * N)
    folds = np.concatenate([np.full(len(f), k + 1) for k, f in enumerate(np.array_split(y, 5))])
    arrays = {"X": X, "y": y, "alphas": alphas, "folds": folds}

    def ours():
        chosen = fr.lasso_cv(X, y, l1s, shuffle=False)  # the peers' folds
        return np.r_[chosen.penalty / (2 * N), chosen.fit.coef][None]

    def descent(tol):
        model = LassoCV(alphas=alphas, cv=5, tol=tol, max_iter=STEPS // 100).fit(X, y)
        return np.r_[model.alpha_, model.coef_][None]

    # celer's LassoCV does not work with scikit-learn 1.9.
    peers = {
        "glmnet": remote.GLMNET.entry("cv", arrays, tolerances=THRESHOLDS),
        "scikit-learn": Entry(descent, tolerances=TOLERANCES),
    }
    return Case(ours, peers, lambda a: gap(X, y, a[:, 1:], 2 * N * a[:, 0]), GAP)


def sparse_path(X, y):
    """Checked one fit at a time, since `coefs` would be a dense block."""

    def error(path):
        return max(gap(X, y, path[k].coef[None], path.penalties[[k]]) for k in (0, 33, 66, 99))

    return Case(lambda: fr.lasso_path(X, y), {}, error, GAP, error_name="gap")


def _lars(X, y, alphas):
    gram = "auto" if len(X) > X.shape[1] else None
    knots, _, W = lars_path(
        X, y, Gram=gram, method="lasso", alpha_min=alphas[-1], max_iter=STEPS // 100
    )
    at = np.interp(-alphas, -knots, np.arange(len(knots)))
    left, share, W = at.astype(int), (at % 1)[:, None], W.T
    return (1 - share) * W[left] + share * W[np.minimum(left + 1, len(W) - 1)]
