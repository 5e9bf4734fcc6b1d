"""`Moments`: batches and merges give the fit of all the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastridge as fr
from bench import exact
from fastridge import reference


def streamed(X, y, weights, cuts):
    moments = fr.Moments()
    for rows in np.split(np.arange(len(X)), cuts):
        moments.update(X[rows], y[rows], weights[rows])
    return moments


@pytest.mark.parametrize(
    "model",
    [{}, {"l2": 2.0}, {"l1": 9.0}, {"l1": 9.0, "l2": [[1.0, 5.0]]}, {"positive": True}],
    ids=str,
)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_batches_give_the_fit_of_all_rows(problem, assert_close, model, intercept, standardize):
    X, Y, weights = problem(60, 5, 2)
    weights[10:20], model = 0, model | {"intercept": intercept, "standardize": standardize}
    fit = streamed(X + 1, Y, weights, [1, 10, 20, 20, 41]).solve(**model)
    expected = reference.solve(X + 1, Y, weights=weights, **model)
    assert_close(fit.coef, expected.coef)
    assert_close(fit.intercept, expected.intercept)


@given(st.lists(st.integers(0, 30), max_size=6), st.integers(0, 30))
def test_any_split_and_order_of_merging_gives_one_answer(cuts, middle):
    X, y, weights = np.split(np.random.default_rng(0).uniform(size=(30, 5)), [3, 4], axis=1)
    X, weights = X + np.array([1e9, 0, -1e5]), weights[:, 0]
    halves = slice(middle), slice(middle, None)
    a, b = (streamed(X[rows], y[rows], weights[rows], sorted(cuts)) for rows in halves)
    expected = fr.solve(X, y, l2=0.1, weights=weights).coef
    for merged in a + b, b + a + fr.Moments():
        assert merged.count == 30
        assert_allclose(merged.solve(l2=0.1).coef, expected, rtol=1e-11)


def test_offset_and_drifting_rows_keep_their_digits(problem):
    X, y, weights = problem(600, 4)
    X = X * [1, 1, 0, 1] + [1e12, 0, 0.1, 0]
    X[:, 1] += np.linspace(0, 1e7, 600)
    fit = streamed(X, y + 1e9, weights, range(0, 600, 3)).solve()
    assert_allclose(fit.coef, exact.ridge(X, y + 1e9, weights=weights)[0], rtol=1e-10, atol=0)


def test_merging_and_solving_leave_their_operands_alone(problem):
    X, y, weights = problem(20, 3)
    a, empty = streamed(X, y, weights, []), fr.Moments()
    before = pickle.dumps([a, empty])
    for merged in a + a, a + empty, empty + a:
        merged.update(X, y)
    a.solve(l2=1.0), a.solve(l1=1.0, standardize=True), a.solve(intercept=False)
    assert pickle.dumps([a, empty]) == before


def test_a_rejected_batch_changes_nothing(problem):
    X, y, weights = problem(20, 3)
    moments = streamed(X, y, weights, [])
    before = pickle.dumps(moments)
    for batch in [
        (np.where(X > 1, np.nan, X), y),
        (X, y * np.inf),
        (X * 1e200, y),
        (X[:, :2], y),
        (X, X),
        (X, y[1:]),
        (X, y, -weights),
    ]:
        with pytest.raises(ValueError, match=r"X|y|weights|features"):
            moments.update(*batch)
        assert pickle.dumps(moments) == before


def test_frames_merge_by_column_name(problem, assert_close):
    X, y, _ = problem(20, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    first = fr.Moments().update(frame[:8], y[:8]).update(frame[8:12][list("bca")], y[8:12])
    fit = (first + fr.Moments().update(frame[12:][list("cab")], y[12:])).solve()
    assert fit.feature_names == tuple("abc")
    assert_close(fit.coef, fr.solve(X, y).coef)


def test_it_gives_six_digits_or_raises(problem, assert_close):
    X, y, _ = problem(200, 3)
    refused = []
    for spread in np.logspace(-2, -9, 29):
        close = X @ [[1, 1, 0], [0, spread, 0], [0, 0, 1]]
        try:
            assert_close(fr.Moments().update(close, y).solve().coef, fr.solve(close, y).coef, 1e-6)
        except np.linalg.LinAlgError:
            refused.append(spread)
    assert 1e-6 < max(refused) < 1e-3
