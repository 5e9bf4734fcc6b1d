"""Real tables in raw units, through every call with its defaults, judged by the objective."""

import argparse
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
from scipy import linalg, sparse
from sklearn import kernel_ridge, linear_model
from sklearn.model_selection import KFold

import fastridge as fr
from bench import exact, oracles, results, tables
from bench.oracles import EPS, Model
from fastridge import estimators, reference

EXCESS, GAP, SEARCH, HELD_OUT = 1e-9, 2e-8, 0.01, 1e-6  # each as a share of y's variance
LUCK = 30  # on how far the oracle's own answer moves when X is rounded again
KERNEL_ROWS = 300
EXACT_COLUMNS, EXACT_FOLDS = 70, 5  # for mpmath


def _by_sklearn(estimator, X, y):
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(X, y)
    return Model(estimator.coef_, estimator.intercept_)


def _ridge_excess(X, y, fit, l2):
    scale = np.sqrt(l2) if np.ndim(l2) else 1.0  # scikit-learn has one penalty for all features
    coef, intercept = _by_sklearn(linear_model.Ridge(1.0 if np.ndim(l2) else l2), X / scale, y)
    rivals = [oracles.ridge(X, y, l2), Model(coef / scale, intercept)]
    return oracles.excess(X, y, fit, rivals, l2=l2), EXCESS


def _lasso_excess(X, y, fit, l1):
    rivals = [_by_sklearn(linear_model.Lasso(l1 / 2 / len(y), max_iter=200), X, y)]
    return oracles.excess(X, y, fit, [*rivals, oracles.ridge(X, y, 0.0)], l1=l1), GAP


def solve(X, y):
    yield "least squares", *_ridge_excess(X, y, fr.solve(X, y), 0.0)
    yield "l2=1", *_ridge_excess(X, y, fr.solve(X, y, l2=1.0), 1.0)
    yield "sparse", *_ridge_excess(X, y, fr.solve(sparse.csr_array(X), y, l2=1.0), 1.0)
    if len(y) <= KERNEL_ROWS:
        yield "dual", *_ridge_excess(X, y, fr.solve(X, y, l2=1.0, route="dual"), 1.0)
    variances = (X - X[0]).var(axis=0)
    variances[variances <= (4 * EPS * X[0]) ** 2] = 1
    yield "standardize", *_ridge_excess(X, y, fr.solve(X, y, l2=1, standardize=True), variances)


def oracle(X, y):
    for l2 in 0.0, 1.0:
        yield f"l2={l2:g}", *_ridge_excess(X, y, reference.solve(X, y, l2=l2), l2)


def moments(X, y):
    try:
        fit = fr.Moments().update(X[::2], y[::2]).update(X[1::2], y[1::2]).solve(l2=1.0)
    except np.linalg.LinAlgError:  # it has no rows to refine against, and says so
        return
    yield "l2=1", *_ridge_excess(X, y, fit, 1.0)


def ridge_path(X, y):
    path = fr.ridge_path(X, y)
    for k in 30, 60, 80, 99:
        yield "objective", *_ridge_excess(X, y, path[k], path.penalties[k])


def _held_out_error(X, y, selection, predict, folds):
    """The distance from the oracle's predictions, beside how well the oracle knows them.

    That shows when X is rounded again, or when it cuts its rank nearer to the rounding.
    """
    rng, expected = np.random.default_rng(0), predict(X)
    size = np.sqrt(len(y) * y.var()) + linalg.norm(y - expected)
    # Equal values are rounded alike, so that exact dependencies mostly stay.
    codes = np.unique(X, return_inverse=True)[1].reshape(X.shape)
    moved = (X * (1 + EPS * rng.integers(-1, 2, X.size)[codes]) for _ in range(3))
    error, allowed = linalg.norm(selection.held_out - expected) / size, HELD_OUT
    if error > allowed:
        allowed += LUCK * max(linalg.norm(predict(Z) - expected) for Z in moved) / size
        allowed += 2 * max(linalg.norm(predict(X, cut=cut) - expected) for cut in (1, 8)) / size
    if error > allowed and len(X.T) <= EXACT_COLUMNS:  # the oracle may be the one that is wrong
        misses = abs(selection.held_out - expected)
        for test in sorted(folds, key=lambda test: -misses[test].max())[:EXACT_FOLDS]:
            coef, level = exact.ridge(np.delete(X, test, 0), np.delete(y, test), selection.penalty)
            expected[test] = X[test].astype(np.longdouble) @ coef + level
        size = np.sqrt(len(y) * y.var()) + linalg.norm(y - expected)
        error = linalg.norm(selection.held_out - expected) / size
    return error, allowed


def ridge_cv(X, y):
    for name, l2s in ("search", None), ("l2=1", [1.0]):
        chosen = fr.ridge_cv(X, y, l2s)
        l2 = chosen.penalty
        yield f"{name}, fit", *_ridge_excess(X, y, chosen.fit, l2)
        predict = partial(oracles.leave_one_out, y=y, l2=l2)
        error = _held_out_error(X, y, chosen, predict, np.arange(len(y))[:, None])
        yield f"{name}, held_out", *error


def ridge_folds(X, y):
    splitter = KFold(5, shuffle=True, random_state=0)
    chosen, folds = fr.ridge_cv(X, y, cv=splitter), [test for _, test in splitter.split(X)]
    yield "fit", *_ridge_excess(X, y, chosen.fit, chosen.penalty)
    predict = partial(oracles.held_out, y=y, l2=chosen.penalty, folds=folds)
    error = _held_out_error(X, y, chosen, predict, folds)
    yield "held_out", *error


def posterior(X, y):
    open_scales = fr.posterior(X, y)
    low, high = open_scales.predict_interval(X, include_noise=True)
    # An outlier aside, the training rows lie within their own intervals.
    slack = 1e3 * EPS * abs(y).max() + 1e-3 * y.std()
    yield "coverage", np.mean((y < low - slack) | (y > high + slack)), 0.3
    learnt = fr.posterior(X, y, prior_std=open_scales.prior_std, noise_std=open_scales.noise_std)
    yield "mean", *_ridge_excess(X, y, learnt, (learnt.noise_std / learnt.prior_std) ** 2)
    # No training row can be less certain than its own observation.
    largest = learnt.predict_std(X, include_noise=False).max() - EPS * abs(y).max()
    yield "deviations", max(largest / learnt.noise_std - 1, 0), 0.01


def checks(X, y):
    """`check=True` raises no false alarm."""
    fr.solve(X, y, check=True)
    fr.ridge_path(X, y, 5, check=True)
    fr.ridge_cv(X, y, [1.0], cv=3, check=True)
    yield "passed", fr.ridge_cv(X, y, check=True).fit.report.check_error, 0.1


def lasso(X, y):
    for alpha in 1.0, 0.01:
        l1 = 2 * len(y) * alpha
        yield f"alpha={alpha:g}", *_lasso_excess(X, y, fr.solve(X, y, l1=l1), l1)
    path = fr.lasso_path(X, y)
    yield "path", *_lasso_excess(X, y, path[-1], path.penalties[-1])


def lasso_cv(X, y):
    chosen = fr.lasso_cv(X, y)
    yield "fit", *_lasso_excess(X, y, chosen.fit, chosen.penalty)
    deep = fr.lasso_cv(X, y, chosen.penalties[0] * np.logspace(0, -12, 241))
    yield "search", max(chosen.errors.min() - deep.errors.min(), 0) / y.var(), SEARCH


def blocks(X, y):
    """Each run of dummies is a group, as is each pair of other columns."""
    is_dummy, Z = np.isin(X, (0, 1)).all(axis=0), X - X.mean(axis=0)
    starts = np.where(is_dummy, np.diff(is_dummy, prepend=False), np.arange(len(X.T)) % 2 == 0)
    groups = np.unique(starts.cumsum(), return_inverse=True)[1]
    for name, standardize in ("raw", False), ("standardized", True):
        path = fr.lasso_path(X, y, feature_groups=groups, standardize=standardize)
        scales = (
            np.where(Z.std(axis=0) > 4 * EPS * abs(X[0]), Z.std(axis=0), 1) if standardize else 1.0
        )
        W = (path[-1].coef * scales)[:, None]
        gap = (
            oracles.block_gap(Z / scales, (y - y.mean())[:, None], W, groups, path.penalties[-1])
            if y.std()
            else 0
        )
        yield f"groups, {name}", gap, 1e-6
    yield (
        "multi-task",
        fr.lasso_path(X, np.c_[y, y[::-1]], joint_targets=True, standardize=True).gaps.max(),
        GAP,
    )


def learnt_groups(X, y):
    plain = fr.posterior(X, y, standardize=True).log_evidence
    for name, groups in ("3", np.arange(len(X.T)) % 3), ("each", "each"):
        found = fr.posterior(X, y, feature_groups=groups, standardize=True)
        is_exact = found.noise_std < 1e-5 * y.std()  # then the evidence has no peak
        yield f"{name}, nats below one prior", 0 if is_exact else plain - found.log_evidence, 0.5


def drop_ins(X, y):
    model = estimators.RidgeCV().fit(X, y)
    yield "RidgeCV", *_ridge_excess(X, y, Model(model.coef_, model.intercept_), model.alpha_)
    model = estimators.LassoCV().fit(X, y)
    l1 = 2 * len(y) * model.alpha_
    yield "LassoCV", *_lasso_excess(X, y, Model(model.coef_, model.intercept_), l1)


def kernels(X, y):
    """With l2 = 1, Σ y·residual is the objective at its minimum, and no less than Σ residual²."""
    X, y = X[:KERNEL_ROWS], y[:KERNEL_ROWS]
    ours = estimators.KernelRidge(kernel="rbf").fit(X, y).predict(X)
    # Direct differences, since scikit-learn's expanded square cancels on raw columns.
    K = np.exp(-np.square(X[:, None] - X).sum(axis=2) / len(X.T))
    theirs = kernel_ridge.KernelRidge(kernel="precomputed").fit(K, y).predict(K)
    yield "RBF", linalg.norm(ours - theirs) / (linalg.norm(y) or 1), EXCESS
    if len(X.T) <= 10 and abs(X).max() < 1e12:
        residuals = y - estimators.KernelRidge(kernel="poly").fit(X, y).predict(X)
        linear = oracles.ridge(X, y, len(X.T) / 3)  # one of the cubics, at the same penalty
        bound = oracles.objective(X, y, linear, len(X.T) / 3) + linear.intercept**2
        yield "cubic", max(residuals @ residuals - bound, 0) / (y @ y or 1), HELD_OUT


CALLS = [solve, oracle, moments, ridge_path, ridge_cv, ridge_folds, posterior, checks]
CALLS += [lasso, lasso_cv, blocks, learnt_groups, drop_ins, kernels]


def examine(X, y, calls=CALLS):
    """(measure, error, allowed) for one design. An exception or a warning is a failure."""
    for call in calls:
        try:
            with warnings.catch_warnings(action="error"):
                found = list(call(X, y))
        except Exception as error:
            found = [(f"raised {type(error).__name__}", np.inf, 1.0)]
        yield from ((f"{call.__name__}: {what}", *sizes) for what, *sizes in found)


def summary(counts):
    """One sentence, for the report."""
    searches, missed = counts["measures"]["lasso_cv: search"]
    judged, failed = np.sum(list(counts["measures"].values()), axis=0) - [searches, missed]
    return (
        f"{counts['tables']:,} real tables, in {counts['designs']:,} designs: {failed} of "
        f"{judged:,} results were refused, or worse than the oracles'. Default `lasso_cv` came "
        f"within {SEARCH} of y's variance of the best error over 12 decades in "
        f"{searches - missed:,} of {searches:,} designs, and in all the designs of "
        f"{counts['tables'] - len(set(counts['missed'])):,} tables."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first table")
    parser.add_argument("--count", type=int, default=500)
    named = {call.__name__: call for call in CALLS}
    parser.add_argument("--only", nargs="+", choices=named, help="some calls; nothing is saved")
    options = parser.parse_args()
    calls = [named[name] for name in options.only or named]
    counts = {"tables": 0, "designs": 0, "missed": [], "measures": defaultdict(lambda: [0, 0])}
    for table in tables.tables(options.count, options.start):
        counts["tables"] += 1
        for kind, X in tables.designs(table).items():
            counts["designs"] += 1
            for measure, error, allowed in examine(X, table.y, calls):
                counts["measures"][measure][0] += 1
                if not error <= allowed:
                    counts["measures"][measure][1] += 1
                    counts["missed"] += [table.name] * (measure == "lasso_cv: search")
                    place = f"{table.name} {kind} {X.shape}"
                    print(f"FAILED {place} {measure}: {error:.1e} > {allowed:.1e}", flush=True)
    print(f"{'':48}{'count':>7}{'failed':>8}")
    for measure, (count, failed) in sorted(counts["measures"].items()):
        print(f"{measure:48}{count:7}{failed:8}")
    if not options.only:
        results.merge("real", "counts", counts)
        print(summary(counts))
    raise SystemExit(any(failed for _, failed in counts["measures"].values()))


if __name__ == "__main__":
    with oracles.BLAS.limit(limits=1):
        main()
