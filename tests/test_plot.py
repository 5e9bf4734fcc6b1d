"""Pictures show the numbers of their results."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fastridge as fr
from fastridge import plot


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def problem(rng):
    X = pd.DataFrame(rng.standard_normal((40, 4)), columns=["_id", r"$\bad{$", 7, "d"])
    return X, X.to_numpy() @ [8.0, -4.0, 2.0, 1.0] + rng.standard_normal(40)


def test_a_path_names_its_largest_coefficients_in_plain_text(problem, ax):
    path = fr.lasso_path(*problem, 10)
    assert plot.path(path, ax=ax, labels=3) is ax
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_id", r"$\bad{$", "7"]
    assert_array_equal([line.get_ydata() for line in ax.lines[1:]], path.coefs[::-1, :3].T)
    assert_array_equal(ax.collections[0].get_segments()[0][:, 1], path.coefs[::-1, 3])
    assert (ax.get_xlabel(), ax.get_xscale()) == ("penalty l1", "log")


def test_a_path_may_be_unordered_reach_zero_and_have_several_targets(problem, ax):
    X, y = problem
    path = fr.ridge_path(X, np.column_stack([y, -y]), [10.0, 0.0, 1.0])
    plot.path(path, ax=ax, target=1)
    assert ax.get_xlim()[0] <= 0
    assert_array_equal(ax.lines[1].get_xydata().T, [[0, 1, 10], path.coefs[[1, 2, 0], 0, 1]])


def test_a_selection_has_error_bars_and_marks_its_choice(problem, ax):
    best = fr.lasso_cv(*problem, [300.0, 100.0, 30.0, 3.0], rule="1se")
    plot.selection(best, ax=ax)
    bars = np.array(ax.collections[0].get_segments())[::-1, :, 1]
    assert_allclose(bars.T, [best.errors - best.std_errors, best.errors + best.std_errors])
    assert ax.lines[-1].get_xdata()[0] == best.penalty


def test_a_lassos_selection_marks_both_rules_and_counts_its_features(problem, ax):
    best = fr.lasso_cv(*problem, [900.0, 300.0, 30.0, 3.0], l2_ratio=[0, 0.1])
    plot.selection(best, ax=ax).figure.draw_without_rendering()
    assert [line.get_xdata()[0] for line in ax.lines[-2:]] == [best.penalty_min, best.penalty_1se]
    assert_array_equal(ax.lines[-3].get_ydata(), best.curves[1].errors[::-1])
    counts = [int(text.get_text()) for text in ax.child_axes[0].get_xticklabels()]
    assert counts == list(np.count_nonzero(best.path.coefs[::-1], axis=1))


def test_a_path_ranks_features_by_effect_and_can_draw_that(problem, ax):
    X, y = problem[0] * [1e3, 1, 1, 1], problem[1]
    path = fr.ridge_path(X, y, [1.0, 0.1])
    plot.path(path, ax=ax, labels=1, effects=True)
    assert ax.get_legend().get_texts()[0].get_text() == "_id"
    assert_allclose(ax.lines[1].get_ydata(), path.coefs[::-1, 0] * X["_id"].std(ddof=0))


def test_a_search_of_the_whole_range_is_drawn_where_its_error_changes(problem, ax):
    best = fr.ridge_cv(*problem)
    penalties, errors = plot.selection(best, ax=ax).lines[0].get_data()
    assert (
        best.penalties.min() < penalties[0] <= best.penalty < penalties[-1] < best.penalties.max()
    )
    assert_allclose(errors[[0, -1]], best.errors[[-1, 0]], rtol=1e-3)


def test_the_bands_hold_95_percent_without_and_with_noise(problem, ax):
    X, y = problem[0][[r"$\bad{$"]], problem[1]
    result = fr.posterior(X, y, kernel=fr.RBF(1.0))
    plot.predictive(result, X, data=(X, y), samples=3, ax=ax)
    ax.figure.draw_without_rendering()
    assert len(ax.lines) == 1 + 3 + 1
    assert (np.diff(ax.lines[0].get_xdata()) > 0).all()
    for band, noise in zip(ax.collections, (False, True), strict=True):
        top = result.predict_interval(X, 0.95, include_noise=noise)[1]
        assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(top.max(), rel=1e-4)


def test_what_cannot_be_drawn_is_refused(problem, ax):
    X, y = problem
    with pytest.raises(ValueError, match="no coefficients"):
        plot.path(fr.ridge_path(X, y, 3, kernel=fr.RBF(1.0)), ax=ax)
    with pytest.raises(ValueError, match="target must be from 0 to 0"):
        plot.selection(fr.ridge_cv(X, y), target=1, ax=ax)
    with pytest.raises(ValueError, match="x must give one position"):
        plot.predictive(fr.posterior(X, y), X, ax=ax)
    with pytest.raises(TypeError, match="must be a Posterior or Draws, not Fit"):
        plot.predictive(fr.solve(X, y), X, ax=ax)


@pytest.mark.parametrize("infer", [fr.posterior, lambda X, y: fr.laplace_posterior(X, y, rng=0)])
def test_intervals_are_those_of_the_largest_effects_by_name(problem, ax, infer):
    result = infer(*problem)
    assert plot.intervals(result, level=0.8, count=3, ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_xticklabels()] == ["_id", r"$\bad{$", "7"]
    ends = np.array(ax.collections[0].get_segments())[:, :, 1]
    assert_allclose(ends.T, np.array(result.coef_interval(0.8))[:, :3])
    assert_allclose(ax.lines[1].get_ydata(), result.coef[:3])
