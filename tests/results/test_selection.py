"""A selection gives its path, both rules' fits, and every candidate's curve."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastridge as fr
from fastridge._results import refits

GRID, GROUPS = np.geomspace(300, 0.1, 12), [0, 0, 1, 1, 1]
SEARCHES = {
    "ridge": partial(fr.ridge_cv, standardize=True, penalty_factor=[1, 0, np.inf, 2, 1]),
    "each target": partial(fr.ridge_cv, per_target=True, cv=4),
    "kernels": partial(fr.ridge_cv, kernel=[fr.RBF(0.3), fr.RBF(9.0), fr.RBF(1.0)]),
    "banded": partial(fr.ridge_cv, feature_groups=GROUPS),
    "lasso": partial(fr.lasso_cv, l2_ratio=0.2, penalty_factor=[1, 0, np.inf, 2, 1]),
    "group lasso": partial(fr.lasso_cv, feature_groups=GROUPS),
}


@pytest.fixture
def data(problem, rng):
    X, Y, weights = problem(40, 5, 2)
    return X, Y + 2 * rng.normal(size=Y.shape), weights


@pytest.mark.parametrize("name", SEARCHES)
def test_either_rule_gives_the_others_choice_and_both_lie_on_the_path(name, data):
    X, Y, weights = data
    by_min, by_1se = (SEARCHES[name](X, Y, GRID, weights=weights, rule=r) for r in ("min", "1se"))
    assert not np.array_equal(by_min.penalty, by_1se.penalty)
    assert by_min.fit_min is by_min.fit and by_1se.fit_1se is by_1se.fit
    assert_allclose([by_min.penalty_1se, by_1se.penalty_min], [by_1se.penalty, by_min.penalty])
    assert_allclose(by_min.fit_1se.predict(X), by_1se.predict(X), atol=1e-3)
    assert_allclose(by_1se.fit_min.predict(X), by_min.predict(X), atol=1e-3)
    assert_array_equal(by_min.path.penalties, GRID)
    steps = np.resize(by_min.errors.argmin(axis=0), 2)
    assert_allclose(by_min.path.predict(X)[steps, :, [0, 1]].T, by_min.predict(X), atol=1e-3)


def test_a_relaxed_path_is_relaxed(rng):
    X = rng.normal(size=(60, 30))
    best = fr.lasso_cv(X, 3 * X[:, 0] + rng.normal(size=60), 20, l2_ratio=[0, 1], relax=True)
    assert best.relax < 1
    assert_allclose(best.path[best.errors.argmin()].coef, best.fit.coef, atol=1e-6)
    table = best.to_frame()
    assert table.index.names == ["l2_ratio", "relax", "penalty"]
    assert table["error"].idxmin() == (best.l2_ratio, best.relax, best.penalty)


def test_each_kernels_curve_is_that_of_its_own_search(data):
    X, Y, _ = data
    best = SEARCHES["kernels"](X, Y, per_target=True)
    assert [curve.kernel for curve in best.curves] == SEARCHES["kernels"].keywords["kernel"]
    for curve in best.curves:
        alone = fr.ridge_cv(X, Y, kernel=curve.kernel, per_target=True)
        assert_array_equal(curve.errors, alone.errors)
        assert_array_equal(best.to_frame().loc[str(curve.kernel)], alone.to_frame())


@pytest.mark.parametrize("which", range(3), ids=["X", "y", "weights"])
@pytest.mark.parametrize("change", ["one value", "order"])
def test_rows_that_have_changed_are_refused(data, which, change):
    best = fr.ridge_cv(*data[:2], weights=data[2])
    if change == "order":
        data[which][[3, 4]] = data[which][[4, 3]]
    else:
        data[which].flat[0] += 1e-6
    with pytest.raises(ValueError, match="has changed since the search"):
        _ = best.path


def test_a_pickle_holds_what_is_quick_to_fit_or_was_read_but_never_the_rows(data, monkeypatch):
    X, Y, _ = data
    assert_allclose(
        pickle.loads(pickle.dumps(fr.ridge_cv(X, Y, GRID))).path.coefs,
        fr.ridge_path(X, Y, GRID).coefs,
    )
    monkeypatch.setattr(refits, "QUICK_VALUES", 0)
    best = fr.ridge_cv(X, Y, GRID)
    read, stored = best.fit_1se, pickle.dumps(best)
    assert X[0].tobytes() not in stored
    assert_array_equal(pickle.loads(stored).fit_1se.coef, read.coef)
    with pytest.raises(ValueError, match="path needs the training rows"):
        _ = pickle.loads(stored).path
