"""Cross-validation, evidence and Gaussian processes."""

from functools import cache, partial

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import BayesianRidge, RidgeCV

import fastridge as fr
from bench import by_hand, remote
from bench.cases.kernels import gamma, length_scale
from bench.cases.ridge import tolerance
from bench.timing import BY_HAND, Case, distance, library


def leave_one_out(X, y):
    l2s = np.geomspace(1e4, 1e-1, 50)
    truth = by_hand.leave_one_out(X.astype(float), y.astype(float), l2s)
    return Case(
        lambda: fr.ridge_cv(X, y, l2s).errors.min(),
        {
            BY_HAND: lambda: by_hand.leave_one_out(X, y, l2s),
            "scikit-learn": lambda: -RidgeCV(l2s).fit(X, y).best_score_,
        },
        lambda error: abs(error / truth - 1),
        100 * tolerance(X),
    )


def five_fold(X, y, rbf=False):
    """A penalty per target and no intercept, as in himalaya. The check is the choice's regret."""
    l2s, Y = np.geomspace(1e3, 1e-3, 20), y.reshape(len(y), -1)
    s = length_scale(X) if rbf else None
    errors = partial(by_hand.five_fold, X, Y, l2s, s)
    truth = cache(errors)

    def ours():
        kernel = fr.RBF(s) if rbf else None
        model = {"kernel": kernel, "per_target": True, "intercept": False}
        return fr.ridge_cv(X, Y, l2s, cv=5, shuffle=False, **model).penalty  # the peers' folds

    def himalaya(m):
        if not rbf:
            return m.ridge.RidgeCV(l2s, cv=5).fit(X, Y).best_alphas_
        options = {"kernel": "rbf", "kernel_params": {"gamma": gamma(X)}, "cv": 5}
        return m.kernel_ridge.KernelRidgeCV(l2s, **options).fit(X, Y).best_alphas_

    def regret(penalties):
        chosen = np.abs(np.log(l2s[:, None] / penalties)).argmin(axis=0)
        return (truth()[chosen, np.arange(Y.shape[1])] / truth().min(axis=0)).max() - 1

    peers = {"himalaya": library("himalaya", himalaya), BY_HAND: lambda: l2s[errors().argmin(0)]}
    return Case(ours, peers, regret, 1e-3)


def evidence(X, y):
    truth = by_hand.evidence(X, y)
    return Case(
        lambda: fr.posterior(X, y).coef,
        {
            BY_HAND: lambda: by_hand.evidence(X, y),
            "scikit-learn": lambda: BayesianRidge().fit(X, y).coef_,
        },
        lambda coef: distance(coef, truth),
        1 / len(X),  # scikit-learn does not count the intercept's degree of freedom
    )


def process_std(X, y, rows):
    """A Gaussian process at given scales, and its deviation at new rows."""
    s, new = length_scale(X), np.random.default_rng(1).standard_normal((rows, X.shape[1]))
    model = GaussianProcessRegressor(RBF(s), alpha=0.3**2, optimizer=None)
    hand = partial(by_hand.process_std, X, new, s, 0.3)

    def ours():
        post = fr.posterior(X, y, kernel=fr.RBF(s), prior_std=1.0, noise_std=0.3, intercept=False)
        return post.predict_std(new, include_noise=False)

    peers = {BY_HAND: hand, "scikit-learn": lambda: model.fit(X, y).predict(new, True)[1]}
    return Case(ours, peers, partial(distance, truth=hand()), 1e-6)


def learn_process(X, y):
    """An answer is the length scales, prior and noise; its error is lost log evidence."""
    start, loss = np.ones(X.shape[1] + 2), partial(by_hand.process_loss, X, y)
    hand = partial(by_hand.minimise, loss, start)
    best = cache(lambda: loss(np.log(hand()))[0])

    def ours():
        post = fr.posterior(X, y, kernel=fr.RBF(start[:-2]), learn_kernel=True, intercept=False)
        return np.r_[post.kernel.length_scale, post.prior_std, post.noise_std]

    def sklearn():
        model = GaussianProcessRegressor(RBF(start[:-2]) * ConstantKernel() + WhiteKernel())
        values = np.exp(model.fit(X, y).kernel_.theta)
        return np.r_[values[:-2], np.sqrt(values[-2:])]

    peers = {
        "scikit-learn": sklearn,
        "tinygp": remote.TINYGP.entry("tinygp_learn", {"X": X, "y": y, "start": start}, floor=2),
        BY_HAND: hand,
    }
    return Case(ours, peers, lambda scales: max(loss(np.log(scales))[0] - best(), 0), 0.05)
