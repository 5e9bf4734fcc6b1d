"""Whatever holds the values, the answer is that for a float64 array, and they are unchanged."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastridge as fr


def read_only(A):
    A = A.copy()
    A.flags.writeable = False
    return A


def unaligned(A):
    copy = np.zeros(A.nbytes + 1, np.uint8)[1:].view(float).reshape(A.shape)
    copy[...] = A
    return copy


def untidy(X):
    """CSR with each entry in two halves, in falling order of column."""
    S = sparse.csr_array(X[:, ::-1])
    columns = (X.shape[1] - 1 - S.indices).repeat(2)
    return sparse.csr_array((S.data.repeat(2) / 2, columns, 2 * S.indptr), X.shape)


def long_indices(X):
    S = sparse.csc_array(X)
    S.indices, S.indptr = S.indices.astype(np.int64), S.indptr.astype(np.int64)
    return S


def matrix(X):
    with warnings.catch_warnings(action="ignore", category=PendingDeprecationWarning):
        return np.matrix(X)


def pandas_of(dtype):
    return lambda A: (pd.DataFrame if A.ndim == 2 else pd.Series)(A).astype(dtype)


ANY_RANK = {
    "list": np.ndarray.tolist,
    **{t: lambda A, t=t: A.astype(t) for t in ("i8", "u1", "f2", "f4", ">f8", ">f4", "g", "O")},
    "Fortran": np.asfortranarray,
    "strided": lambda A: A.repeat(2, axis=-1)[..., ::2],
    "every other row": lambda A: A.repeat(2, axis=0)[::2],
    "reversed": lambda A: np.flip(np.flip(A).copy()),
    "reversed rows": lambda A: A[::-1].copy()[::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "nothing masked": np.ma.masked_invalid,
    **{f"pandas {t}": pandas_of(t) for t in ("float64", "Float64", "Int32", "double[pyarrow]")},
    "polars": lambda A: pl.DataFrame(A, orient="row") if A.ndim == 2 else pl.Series(A),
}
FORMATS = ("csr", "csc", "coo", "bsr", "dia", "dok", "lil")
MATRIX_ONLY = {
    "matrix": matrix,
    **{name: getattr(sparse, f"{name}_array") for name in FORMATS},
    "csr_matrix": sparse.csr_matrix,
    "integer csc": lambda X: sparse.csc_matrix(X.astype(np.int8)),
    "float32 csr": lambda X: sparse.csr_array(X.astype(np.float32)),
    "untidy": untidy,
    "long indices": long_indices,
}
HOLDERS = ANY_RANK | MATRIX_ONLY


@pytest.fixture
def counts(rng):
    """X, y and weights that every dtype holds exactly."""
    X = rng.integers(0, 4, (18, 4)).astype(float)
    return X, X @ [1, 2, 0, 3] + rng.integers(0, 5, 18), rng.integers(1, 4, 18).astype(float)


def contents(value):
    if not sparse.issparse(value):
        return pickle.dumps(np.asarray(value))
    if value.format in ("csr", "csc"):
        return pickle.dumps([value.data, value.indices, value.indptr])
    return pickle.dumps(value.toarray())


def tolerance(name):
    return 1e-4 if name.endswith("f4") or "float32" in name else 1e-10


def test_any_container_gives_the_same_answer_and_is_unchanged(public_call, counts, assert_close):
    X, y, weights = counts
    expected = public_call(X, y, weights=weights).predict(X)
    for name, hold in HOLDERS.items():
        vector = ANY_RANK.get(name, np.copy)
        given = hold(X), vector(y), vector(weights)
        before = [*map(contents, given)]
        found = public_call(*given[:2], weights=given[2]).predict(given[0])
        assert type(found) is np.ndarray, name
        assert_close(found, expected, tolerance(name))
        assert [*map(contents, given)] == before, name


@pytest.mark.parametrize("name", HOLDERS)
def test_kernels_and_variances_take_any_container(counts, assert_close, name):
    X, y, _ = counts
    given, kernel = HOLDERS[name](X), fr.RBF(2.0) + fr.Polynomial(2)
    assert_close(kernel(given), kernel(X), tolerance(name))
    assert_close(kernel(X[:5], given), kernel(X[:5], X), tolerance(name))
    assert_close(kernel.right.features(given), kernel.right.features(X), tolerance(name))
    for result in fr.posterior(X, y), fr.posterior(X, y, kernel=kernel):
        for method in result.predict_std, result.predict_cov:
            found, expected = (method(rows, include_noise=True) for rows in (given, X))
            assert_close(found, expected, tolerance(name))


def test_booleans_are_zeros_and_ones(public_call, counts, assert_close):
    X, y, weights = (values > np.median(values) - 0.5 for values in counts)
    expected = public_call(X * 1.0, y * 1.0, weights=weights * 1.0).predict(X * 1.0)
    assert_close(public_call(X, y, weights=weights).predict(X), expected)


@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_a_memory_map_is_an_array(public_call, counts, assert_close, tmp_path, dtype):
    for k, values in enumerate(counts):
        np.save(tmp_path / f"{k}.npy", values.astype(dtype))
    X, y, weights = (np.load(tmp_path / f"{k}.npy", mmap_mode="r") for k in range(3))
    expected = public_call(*counts[:2], weights=counts[2]).predict(counts[0])
    assert_close(public_call(X, y, weights=weights).predict(X), expected)


def test_one_column_is_the_same_however_it_lies(public_call, counts, assert_close):
    X, y, _ = counts
    expected = public_call(X[:, :1].copy(), y).predict(X[:, :1].copy())
    for x in X[:, 0], X[:, :1], X[:, 0].tolist(), pd.Series(X[:, 0]), sparse.coo_array(X[:, 0]):
        assert_close(public_call(x, y).predict(x), expected)


def test_one_row_predicts_its_own_target_everywhere(public_call, counts, request):
    X, y, _ = counts
    if any(word in request.node.name for word in ("K-fold", "leave-one-out", "lasso_cv")):
        with pytest.raises(ValueError, match=r"at least \d rows"):
            public_call(X[:1], y[:1])
    else:
        assert public_call(X[:1], y[:1]).predict(X) == pytest.approx(np.full(18, y[0]))


@pytest.mark.parametrize("library", [pd, pl])
def test_columns_are_matched_by_name(public_call, counts, library):
    X, y, _ = counts
    frame = library.DataFrame(dict(zip("abcd", X.T, strict=True)))
    result = public_call(frame, y)
    assert_array_equal(result.predict(frame[list("dbca")]), result.predict(frame))
    with pytest.raises(ValueError, match=r"missing \['d'\]"):
        result.predict(frame[list("abc")])
