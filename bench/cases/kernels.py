"""Kernel matrices, kernel ridge and Nyström."""

from functools import cache, partial

import numpy as np
from sklearn.gaussian_process import kernels as gp
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.pipeline import make_pipeline

import fastridge as fr
from bench import by_hand, remote
from bench.cases.ridge import tolerance
from bench.timing import BY_HAND, Case, Entry, distance

L2 = 0.1
SAFE_ROWS = 8000  # threaded OpenBLAS can crash on larger factorisations
PEER_ROWS = 16_000  # and from about here it does


def length_scale(X):
    return X.shape[1] ** 0.5


def gamma(X):
    return 0.5 / length_scale(X) ** 2


def matrix(X, name):
    s = length_scale(X)
    ours, theirs, hand = {
        "RBF": (
            lambda: fr.RBF(s),
            partial(rbf_kernel, gamma=gamma(X)),
            lambda: by_hand.rbf(X, X, s),
        ),
        "Polynomial": (
            lambda: fr.Polynomial(gamma=s**-2),
            polynomial_kernel,
            lambda: by_hand.cubic(X),
        ),
        "Matern": (lambda: fr.Matern(s), gp.Matern(s, nu=2.5), None),
        "RationalQuadratic": (lambda: fr.RationalQuadratic(s), gp.RationalQuadratic(s), None),
        "Periodic": (lambda: fr.Periodic(s, 2.0), gp.ExpSineSquared(s, 2.0), None),
        "Sum": (lambda: fr.RBF(s) + 2 * fr.Matern(s), gp.RBF(s) + 2 * gp.Matern(s, nu=2.5), None),
    }[name]
    rows = slice(None, None, len(X) // 50 + 1)
    return Case(
        lambda: ours()(X),
        {"scikit-learn": lambda: theirs(X)} | ({BY_HAND: hand} if hand else {}),
        lambda K: distance(K[rows], theirs(X[rows].astype(float), X.astype(float))),
        tolerance(X),
        flops=X.size * len(X),
    )


def rbf_ridge(X, y, checked_rows=500):
    """With no intercept, which scikit-learn lacks. The check is the linear system's residual."""
    N, s = len(X), length_scale(X)
    rows = slice(None, None, max(N // checked_rows, 1))
    model = KernelRidge(L2, kernel="rbf", gamma=gamma(X))
    arrays = {"X": X, "y": y, "length_scale": s, "l2": L2}

    def residual(dual):
        exact = X.astype(float)
        return distance(by_hand.rbf_predict(exact[rows], exact, dual, s) + L2 * dual[rows], y[rows])

    peers = {}
    if N <= SAFE_ROWS:
        peers[BY_HAND] = lambda: by_hand.rbf_ridge(X, y, s, L2)
        peers["scikit-learn"] = lambda: model.fit(X, y).dual_coef_
    elif N <= PEER_ROWS:
        peers[BY_HAND] = remote.ISOLATED.entry("by_hand_rbf_ridge", arrays)
        peers["scikit-learn"] = remote.ISOLATED.entry("sklearn_rbf_ridge", arrays)
    return Case(
        lambda: fr.solve(X, y, l2=L2, kernel=fr.RBF(s), intercept=False).dual_coef,
        peers,
        residual,
        tolerance(X),
        flops=N**3 / 3,
        error_name=None if peers else "residual",
    )


def cubic_ridge(X, y):
    model = KernelRidge(L2, kernel="poly", gamma=1)
    truth = by_hand.cubic_ridge(X, y, L2)(X[:100])
    return Case(
        lambda: fr.solve(X, y, l2=L2, kernel=fr.Polynomial(), intercept=False).predict,
        {
            BY_HAND: lambda: by_hand.cubic_ridge(X, y, L2),
            "scikit-learn": lambda: model.fit(X, y).predict,
        },
        lambda predict: distance(predict(X[:100]), truth),
        1e-6,
    )


def predict(X, y, rows):
    s, new = length_scale(X), np.random.default_rng(1).standard_normal((rows, X.shape[1]))
    ours = cache(lambda: fr.solve(X, y, l2=L2, kernel=fr.RBF(s), intercept=False))
    model = KernelRidge(L2, kernel="rbf", gamma=gamma(X)).fit(X, y)
    return Case(
        Entry(lambda: ours().predict(new), ours),
        {
            "scikit-learn": lambda: model.predict(new),
            BY_HAND: lambda: by_hand.rbf_predict(new, X, model.dual_coef_, s),
        },
        lambda answer: distance(answer[:100], model.predict(new[:100])),
        flops=2 * rows * X.size,
    )


def held_out(X, y, centers=None, scale=None, l2=L2, test_rows=4000):
    """Exact or Nyström. Each picks its own centres, so the check is on held-out rows."""
    (X, new), (y, wanted) = np.split(X, [-test_rows]), np.split(y, [-test_rows])
    s = scale or length_scale(X)

    def ours():
        kernel = fr.Nystrom(fr.RBF(s), centers) if centers else fr.RBF(s)
        return fr.solve(X, y, l2=l2, kernel=kernel).predict

    def error(predict):
        return np.sqrt(np.mean((predict(new) - wanted) ** 2)) / wanted.std()

    features = Nystroem(gamma=0.5 / s**2, n_components=centers, random_state=0)
    peers = {
        "scikit-learn": lambda: make_pipeline(features, Ridge(l2)).fit(X, y).predict,
        BY_HAND: lambda: by_hand.nystrom(X, y, s, l2, centers),
    }
    return Case(
        ours,
        peers if centers and len(X) * centers < 5e8 else {},
        error,
        1.2 * error(by_hand.nystrom(X[:30_000], y[:30_000], s, l2, centers or 1000)),
        error_name="held-out RMSE over the deviation of y",
    )
