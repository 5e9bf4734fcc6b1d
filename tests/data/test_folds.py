"""A count of folds deals the rows at random, in the same way wherever they live."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastridge as fr
from fastridge._data import blocks, dealt, folds
from fastridge._data.dataset import read_dataset
from fastridge._solvers.spectral import k_fold, scoring

EACH_CALL = pytest.mark.parametrize("call", [fr.ridge_cv, fr.lasso_cv])
PENALTIES = [30.0, 0.3]


def rows_by_fold(N, cv, seed=0, groups=None):
    data = read_dataset(np.zeros(N), np.zeros(N))
    return [fold.test for fold in folds.read_folds(cv, groups, data, True, seed)]


def assert_same(found, expected):
    assert_allclose(found.errors, expected.errors, rtol=1e-9)
    assert_allclose(found.std_errors, expected.std_errors, rtol=1e-7)
    assert_allclose(np.asarray(found.held_out), expected.held_out, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("N", "cv"), [(3, 2), (103, 5), (400, 300), (2 * dealt.PERIOD + 99, 7)])
def test_each_row_is_dealt_to_one_of_even_folds(N, cv):
    rows = rows_by_fold(N, cv)
    assert_array_equal(np.sort(np.concatenate(rows)), np.arange(N))
    assert_allclose([len(fold) for fold in rows], N / cv, rtol=1e-3, atol=1)


def test_the_seed_decides_the_deal_and_groups_stay_whole():
    assert_array_equal(rows_by_fold(100, 5, 3), rows_by_fold(100, 5, 3))
    assert not np.array_equal(rows_by_fold(100, 5, 3), rows_by_fold(100, 5, 4))
    groups = np.arange(100) // 5
    first, second = (rows_by_fold(100, 4, seed, groups) for seed in (0, 1))
    assert [len(set(groups[rows])) for rows in first] == [5] * 4
    assert not np.array_equal(first, second)


@EACH_CALL
def test_sorted_rows_do_not_hide_a_signal(call, rng):
    X = np.eye(5).repeat(40, axis=0)
    y = X @ np.arange(5) + 0.1 * rng.normal(size=200)
    assert call(X, y, cv=5).errors.min() < 0.02
    assert call(X, y, cv=5, shuffle=False).errors.min() > 1


@EACH_CALL
@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize(
    "bad",
    [{"seed": v} for v in (-1, 0.5, None, True, "0")] + [{"shuffle": v} for v in (None, "no")],
)
def test_a_bad_seed_or_shuffle_is_named(call, problem, cv, bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        call(*problem(12, 2)[:2], cv=cv, **bad)


def mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


LAYOUTS = pytest.mark.parametrize(
    "layout",
    [
        lambda X, _: X,
        lambda X, _: np.asfortranarray(X),
        lambda X, _: np.hstack([X, X[:, :1]])[:, :-1],
        mapped,
        lambda X, folder: mapped(X.astype(">f8"), folder),
    ],
    ids=["C", "Fortran", "strided", "memory map", "big-endian memory map"],
)


@pytest.fixture
def make_large(monkeypatch):
    """Shrinks the limits, so that a matrix of more than `values` is a large one."""

    def shrink(values):
        for module in folds, blocks, k_fold:
            monkeypatch.setattr(module, "MADE_VALUES", values)
        monkeypatch.setattr(folds, "GATHERED_VALUES", values // 8)
        monkeypatch.setattr(scoring, "KEPT_BYTES", 8 * values)

    return shrink


@EACH_CALL
@LAYOUTS
@pytest.mark.parametrize("noise", [1.0, 1e-5], ids=["noisy", "moments cancel"])
@pytest.mark.parametrize("idle", [0, 9])
def test_rows_gathered_in_blocks_give_the_same_errors(
    call, layout, noise, idle, rng, make_large, tmp_path
):
    X, weights = rng.normal(size=(500, 4)), rng.uniform(0.5, 2, 500)
    Y = X @ rng.normal(size=(4, 2)) + noise * rng.normal(size=(500, 2))
    X[:, 0] += 1e3
    weights[:idle] = 0
    model = {"cv": 3, "weights": weights}
    expected = call(X, Y, [30.0, 1e-3], **model)
    make_large(400)
    found = call(layout(X, tmp_path), Y, [30.0, 1e-3], **model)
    assert_allclose(found.errors**0.5, expected.errors**0.5, rtol=1e-9, atol=1e-12)
    assert_allclose(found.held_out, expected.held_out, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("shape", [(500, 4), (30, 8), (12, 40)], ids=str)
@pytest.mark.parametrize("shuffle", [True, False])
def test_each_target_keeps_its_own_errors_in_blocks(problem, make_large, shape, shuffle):
    X, Y, weights = problem(*shape, 3)
    model = {"cv": 3, "shuffle": shuffle, "weights": weights, "per_target": True}
    expected = fr.ridge_cv(X, Y, PENALTIES, **model)
    make_large(100)
    assert_same(fr.ridge_cv(X, Y, PENALTIES, **model), expected)


@EACH_CALL
@LAYOUTS
def test_a_large_matrix_is_never_copied(call, layout, problem, make_large, peak_bytes, tmp_path):
    X, y, _ = problem(30_000, 60)
    X = layout(X, tmp_path)
    make_large(50_000)
    assert peak_bytes(lambda: call(X, y, PENALTIES, cv=2)) < X.nbytes / 3


@EACH_CALL
def test_a_bad_value_is_named_by_its_row_in_the_whole(call, problem, make_large):
    X, y, _ = problem(500, 4)
    X[377, 2] = np.nan
    make_large(400)
    with pytest.raises(ValueError, match="X has NaN in row 377, column 2"):
        call(X, y, PENALTIES, cv=3)


@EACH_CALL
@pytest.mark.parametrize("weighting", ["none", "uneven", "a fold of none"])
@pytest.mark.parametrize("factors", [None, [0, 1, 1]], ids=["even", "one free"])
def test_dask_deals_the_same_folds(call, problem, monkeypatch, weighting, factors):
    dask = pytest.importorskip("dask")
    da = pytest.importorskip("dask.array")
    monkeypatch.setattr(dealt, "PERIOD", 37)
    X, y, weights = problem(150, 3)
    weights[60] = 0  # a whole chunk
    if weighting == "a fold of none":
        weights[rows_by_fold(150, 4, 5)[1]] = 0
    model = {"cv": 4, "seed": 5, "penalty_factor": factors}
    model["weights"] = None if weighting == "none" else weights
    with dask.config.set(scheduler="synchronous"):
        found = call(da.from_array(X, ((0, 60, 0, 1, 89), 2)), y, PENALTIES, **model)
        assert isinstance(found.held_out, da.Array)
        assert_same(found, call(X, y, PENALTIES, **model))
