"""Frames and series give the answer of their values, and their names are kept and checked."""

import datetime
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastridge as fr

NAMES = ("real", "whole", "flag")
CONTAINERS = {
    "pandas": pd.DataFrame,
    "pandas floats": lambda columns: pd.DataFrame(columns, dtype=float),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas arrow": lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    "pandas objects": lambda columns: pd.DataFrame(columns).astype(object),
    "pandas decimals": lambda columns: pd.DataFrame(columns, dtype=float).map(Decimal),
    "polars": pl.DataFrame,
    "polars floats": lambda columns: pl.DataFrame(columns).cast(pl.Float64),
    "arrow": pa.table,
}
CALLS = {
    "ridge": lambda X, y, w: fr.solve(X, y, l2=1.0, weights=w),
    "lasso": lambda X, y, w: fr.solve(X, y, l1=1.0, weights=w, check=True),
    "kernel": lambda X, y, w: fr.solve(X, y, l2=1.0, kernel=fr.RBF(2.0), weights=w),
    "ridge_path": lambda X, y, w: fr.ridge_path(X, y, 3, weights=w)[1],
    "lasso_path": lambda X, y, w: fr.lasso_path(X, y, 3, weights=w)[1],
    "ridge_cv": lambda X, y, w: fr.ridge_cv(X, y, 5, weights=w).fit,
    "lasso_cv": lambda X, y, w: fr.lasso_cv(X, y, 5, weights=w).fit,
    "posterior": lambda X, y, w: fr.posterior(X, y, prior_std=1, noise_std=1, weights=w),
    "moments": lambda X, y, w: fr.Moments().update(X, y, w).solve(l2=1.0),
}


@pytest.fixture
def columns(rng):
    values = rng.standard_normal(30), rng.integers(0, 5, 30), rng.random(30) > 0.5
    return dict(zip(NAMES, values, strict=True))


@pytest.fixture
def y(columns, rng):
    return sum(columns.values()) + rng.standard_normal(30)


def as_array(columns):
    return np.column_stack(list(columns.values())).astype(float)


@pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_call_reads_a_frame_by_name(call, make, columns, y):
    X, weights, rest = as_array(columns), np.arange(30) % 3, make({"y": y, "w": np.arange(30) % 3})
    result = call(make(columns), rest["y"], rest["w"])
    assert result.feature_names == NAMES
    backwards = make(dict(reversed(columns.items())))
    assert_allclose(result.predict(backwards), call(X, y, weights).predict(X), atol=1e-11)
    with pytest.raises(ValueError, match=r"missing \['flag'\], unexpected \['other'\]"):
        result.predict(make(dict(zip(("real", "whole", "other"), columns.values(), strict=True))))


@pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
def test_variances_kernels_and_later_batches_match_columns_by_name(make, columns, y):
    X, frame, backwards = as_array(columns), make(columns), make(dict(reversed(columns.items())))
    result = fr.posterior(frame, y)
    assert_allclose(*(result.predict_std(Z, include_noise=False) for Z in (backwards, X)))
    assert_allclose(fr.RBF(2.0)(frame, backwards), fr.RBF(2.0)(X))
    twice = fr.Moments().update(frame, y).update(backwards, y)
    assert_allclose(twice.solve(l2=2.0).coef, fr.solve(X, y, l2=1.0).coef)


@pytest.mark.parametrize("keyed", [dict, pd.Series])
@pytest.mark.parametrize(
    "call",
    [
        lambda X, y, v: fr.solve(X, y, l2=v),
        lambda X, y, v: fr.solve(X, y, l1=v),
        lambda X, y, v: fr.ridge_path(X, y, [3.0], penalty_factor=v)[0],
        lambda X, y, v: fr.lasso_path(X, y, [3.0], penalty_factor=v)[0],
        lambda X, y, v: fr.ridge_cv(X, y, [3.0], penalty_factor=v).fit,
        lambda X, y, v: fr.lasso_cv(X, y, [3.0], penalty_factor=v).fit,
        lambda X, y, v: fr.posterior(X, y, prior_std=v, prior_mean=v, noise_std=1),
        lambda X, y, v: fr.Moments().update(X, y).solve(l2=v),
    ],
)
def test_values_for_each_feature_may_be_keyed_by_name(call, keyed, columns, y):
    frame, values = pl.DataFrame(columns), keyed({"flag": 3.0, "real": 0.5, "whole": 9.0})
    assert_allclose(call(frame, y, values).coef, call(frame, y, [0.5, 9.0, 3.0]).coef)
    with pytest.raises(ValueError, match=r"missing \['whole', 'flag'\]"):
        call(frame, y, pd.Series({"real": 1.0}))


def test_only_penalty_factor_may_name_some_of_the_columns(columns, y):
    frame = pl.DataFrame(columns)
    some, every = (fr.ridge_cv(frame, y, penalty_factor=v) for v in ({"real": 5}, [5, 1, 1]))
    assert_allclose(some.fit.coef, every.fit.coef)
    with pytest.raises(ValueError, match=r"missing \['whole', 'flag'\]"):
        fr.solve(frame, y, l2={"real": 1.0})


@pytest.mark.parametrize("names", [(2, 0, 1), (("a", 1), ("a", 2), ("b", 1)), ("a", 7, 0.5)])
def test_names_need_not_be_text(names, columns, y):
    frame = pd.DataFrame(dict(zip(names, columns.values(), strict=True)))
    fit = fr.solve(frame, y, l2=dict(zip(names, (1.0, 20.0, 3.0), strict=True)))
    assert fit.feature_names == names
    expected = fr.solve(as_array(columns), y, l2=[1.0, 20.0, 3.0]).predict(as_array(columns))
    assert_allclose(fit.predict(frame.iloc[:, ::-1]), expected)


def test_a_pandas_row_is_one_row_and_a_series_is_one_feature(columns, y):
    frame = pd.DataFrame(columns)
    fit = fr.solve(frame, y)
    assert_allclose(fit.predict(frame.iloc[4, ::-1]), fit.predict(frame)[4:5])
    for series in (frame["whole"], pl.Series(columns["whole"])):
        assert_allclose(fr.solve(series, y).coef, np.polyfit(columns["whole"], y, 1)[:1])


@pytest.mark.parametrize("name", ["pandas", "pandas nullable", "pandas arrow", "polars", "arrow"])
def test_a_missing_value_is_placed_by_row_and_name(name):
    frame = CONTAINERS[name]({"a": [1.5, 2.0, 4.0], "b": [1, None, 3]})
    with pytest.raises(ValueError, match="NaN in row 1, column 'b'"):
        fr.solve(frame, [1, 2, 3], l2=1.0)
    with pytest.raises(ValueError, match="y has NaN in row 1"):
        fr.solve([1, 2, 3], frame["b"], l2=1.0)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, 2, 1], dtype="category"),
        pd.Series(["1", "2", "3"]),
        pd.Series(pd.date_range("2020", periods=3)),
        pd.Series([1j, 2, 3]),
        pl.Series(["a", "b", "a"], dtype=pl.Categorical),
        pl.Series([datetime.date(2020, 1, 1)] * 3),
        pl.Series([datetime.timedelta(1)] * 3),
    ],
    ids=lambda column: str(column.dtype),
)
def test_columns_that_are_not_numbers_are_refused_by_name(column):
    make = pd.DataFrame if isinstance(column, pd.Series) else pl.DataFrame
    with pytest.raises(TypeError, match="X must hold real numbers, but column 'odd' is"):
        fr.solve(make({"fine": [1.0, 2.0, 4.0], "odd": column}), [1, 2, 3], l2=1.0)
    with pytest.raises(TypeError, match="y must hold real numbers"):
        fr.solve([1, 2, 3], column, l2=1.0)


def test_repeated_names_lazy_frames_and_empty_frames_are_refused():
    with pytest.raises(ValueError, match="repeated column names"):
        fr.solve(pd.DataFrame(np.eye(2), columns=["a", "a"]), [1, 2])
    with pytest.raises(TypeError, match="lazy frame"):
        fr.solve(pl.LazyFrame({"a": [1.0, 2.0]}), [1, 2])
    for empty in (pd.DataFrame(index=[0, 1]), pl.DataFrame()):
        with pytest.raises(ValueError, match="X has no columns"):
            fr.solve(empty, [1, 2])


def test_pandas_inputs_whose_indexes_differ_are_refused(columns, y):
    frame, shifted = pd.DataFrame(columns), pd.Series(np.arange(30) % 5, index=np.arange(30) + 1)
    for name, call in {
        "y": lambda: fr.solve(frame, shifted),
        "weights": lambda: fr.solve(frame, y, weights=shifted),
        "groups": lambda: fr.ridge_cv(frame, y, groups=shifted),
    }.items():
        with pytest.raises(ValueError, match=f"X and {name} have different indexes"):
            call()
    with pytest.raises(ValueError, match="X and groups have different indexes"):
        fr.lasso_cv(frame, y, groups=shifted)


@pytest.mark.parametrize("series", [pd.Series, pl.Series, pd.Categorical])
def test_groups_may_be_a_series_of_text(series, columns, y):
    X, labels = as_array(columns), ["a", "b", "c"] * 10
    found = fr.ridge_cv(X, y, 4, groups=series(labels))
    assert_array_equal(found.errors, fr.ridge_cv(X, y, 4, groups=labels).errors)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_a_float32_frame_stays_float32(make, columns, y):
    frame = make({name: values.astype(np.float32) for name, values in columns.items()})
    assert fr.solve(frame, y).predict(frame).dtype == np.float32


def test_length_scales_labelled_in_another_order_are_refused(rng):
    X, y = pd.DataFrame(rng.standard_normal((20, 3)), columns=list("abc")), rng.random(20)
    scales = pd.Series([1.0, 2.0, 3.0], list("cab"))
    kernel = 2 * fr.RBF(scales)
    for call in (
        kernel,
        partial(fr.solve, y=y, l2=1.0, kernel=kernel),
        partial(fr.posterior, y=y, kernel=fr.Nystrom(kernel)),
    ):
        with pytest.raises(ValueError, match="another order"):
            call(X)
    assert fr.RBF(scales[X.columns]) == fr.RBF([2.0, 3.0, 1.0])
    assert fr.posterior(X, y, kernel=fr.RBF(scales[X.columns]), learn_kernel=True).noise_std > 0


@pytest.mark.parametrize("missing", [None, pd.NA, Decimal("NaN")])
def test_a_missing_decimal_is_located(missing):
    frame = pd.DataFrame({"price": [Decimal("1.5"), missing, 4]})
    with pytest.raises(ValueError, match="NaN in row 1, column 'price'"):
        fr.solve(frame, [1, 2, 3])


def test_text_among_decimals_is_not_parsed():
    with pytest.raises(TypeError, match="column 'price' is Object"):
        fr.solve(pd.DataFrame({"price": [Decimal("1.5"), "2", 4]}), [1, 2, 3])


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_call_reads_xarray_as_an_array(call, columns, y):
    labelled = pytest.importorskip("xarray").DataArray
    arrays = X, _, _ = as_array(columns), y, np.arange(30) % 3
    assert_allclose(call(*map(labelled, arrays)).predict(labelled(X)), call(*arrays).predict(X))


def test_xarray_and_an_index_serve_for_the_other_arguments(columns, y):
    labelled = pytest.importorskip("xarray").DataArray
    frame, X, sizes = pd.DataFrame(columns), as_array(columns), [1.0, 2.0, 3.0]
    fit = fr.solve(frame, pd.Index(y), l2=labelled(sizes))
    assert_allclose(fit.predict(labelled(X[0])), fr.solve(X, y, l2=sizes).predict(X[0]))
    assert fr.RBF(labelled(sizes)) == fr.RBF(sizes)
    groups = np.arange(30) % 4
    ours, expected = (fr.ridge_cv(X, y, 3, groups=g) for g in (labelled(groups), groups))
    assert_allclose(ours.errors, expected.errors)


def test_a_dict_is_one_row_by_name(columns, y):
    frame = pd.DataFrame(columns)
    fit, row = fr.solve(frame, y), {name: values[4] for name, values in reversed(columns.items())}
    assert_allclose(fit.predict(row), fit.predict(frame)[4:5])
    with pytest.raises(ValueError, match=r"missing \['real', 'flag'\], unexpected \['other'\]"):
        fit.predict({"whole": 1, "other": 2})
    with pytest.raises(TypeError, match="only if the model was fitted to a data frame"):
        fr.solve(frame.to_numpy(float), y).predict(row)


def test_every_column_that_is_not_numeric_is_named_at_once(columns, y):
    frame = pd.DataFrame(columns).assign(town="a", day=pd.Timestamp("2020"))
    with pytest.raises(TypeError, match="column 'town' is String, column 'day' is Datetime"):
        fr.solve(frame, y)
