"""Real designs in raw units. Their coefficients may be ill-determined, so the objective judges."""

from functools import cache

import numpy as np
from sklearn.linear_model import Lasso, Ridge, RidgeCV

import fastridge as fr
from bench import by_hand, oracles
from bench.oracles import Model
from bench.timing import BY_HAND, Case


def _excess(X, y, l2):
    """Of coefficients, with their best intercept."""
    best = cache(lambda: oracles.ridge(X, y, l2))

    def excess(coef):
        model = Model(coef, float(np.mean(y - X.astype(np.longdouble) @ coef)))
        return oracles.excess(X, y, model, [best()], l2=l2)

    return excess


def fit(X, y):
    peers = {
        BY_HAND: lambda: by_hand.ridge(X, y, 1.0),
        "scikit-learn": lambda: Ridge(1.0).fit(X, y).coef_,
    }
    return Case(lambda: fr.solve(X, y, l2=1.0).coef, peers, _excess(X, y, 1.0), 1e-9)


def path(X, y):
    l2s = np.geomspace(1e4, 1, 30)
    repeated = np.repeat(y[:, None], len(l2s), axis=1)
    peers = {
        BY_HAND: lambda: by_hand.ridge_path(X, y, l2s)[-1],
        "scikit-learn": lambda: Ridge(l2s, solver="svd").fit(X, repeated).coef_[-1],
    }
    return Case(lambda: fr.ridge_path(X, y, l2s).coefs[-1], peers, _excess(X, y, l2s[-1]), 1e-9)


def leave_one_out(X, y):
    l2s = np.geomspace(1e4, 1e-1, 50)
    chosen = fr.ridge_cv(X, y, l2s).penalty
    # Where the rank is in doubt, the oracle's answer depends on where it cuts.
    truth, *others = (
        np.mean((oracles.leave_one_out(X, y, chosen, **cut) - y) ** 2)
        for cut in ({}, {"cut": 1}, {"cut": 8})
    )
    peers = {
        BY_HAND: lambda: by_hand.leave_one_out(X, y, l2s),
        "scikit-learn": lambda: -RidgeCV(l2s).fit(X, y).best_score_,
    }
    return Case(
        lambda: fr.ridge_cv(X, y, l2s).errors.min(),
        peers,
        lambda error: min(abs(error - other) for other in [truth, *others]) / (truth + y.var()),
        1e-6,
    )


def lasso(X, y):
    l1 = abs((y - y.mean()) @ X).max() / 10
    ours, theirs = lambda: fr.solve(X, y, l1=l1), Lasso(l1 / 2 / len(y), tol=1e-6)

    def sklearn():
        return Model(theirs.fit(X, y).coef_, theirs.intercept_)

    def excess(model):
        return oracles.excess(X, y, model, [ours(), sklearn()], l1=l1)

    return Case(ours, {"scikit-learn": sklearn}, excess, 1e-6)
