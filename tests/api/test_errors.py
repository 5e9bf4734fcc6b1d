"""Bad input gets an error that names the argument, the cause and the place."""

import inspect
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastridge as fr
from fastridge._data import memory

BAD_VALUES = [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity"), (1e200, r"1e\+200")]
X, Y = np.random.default_rng(0).normal(size=(20, 3)), np.arange(20.0)
RBF = fr.RBF(1.0)


def spoilt(values, place, value):
    values = values.copy()
    values[place] = value
    return values


@pytest.mark.parametrize(("value", "word"), BAD_VALUES)
def test_a_bad_value_is_located(public_call, value, word):
    bad_X, idle = spoilt(X, (13, 2), value), spoilt(np.ones(20), 13, 0)
    for rows in bad_X, sparse.csc_array(bad_X):
        for model in {}, {"standardize": True}, {"weights": idle} if np.isnan(value) else {}:
            with pytest.raises(ValueError, match=f"X has {word} in row 13, column 2"):
                public_call(rows, Y, **model)
    with pytest.raises(ValueError, match=f"y has {word} in row 13"):
        public_call(X, spoilt(Y, 13, value))
    with pytest.raises(ValueError, match=f"weights has {word} in row 13"):
        public_call(X, Y, weights=spoilt(np.ones(20), 13, value))


def test_a_missing_value_in_a_frame_names_its_column(public_call):
    frame = pd.DataFrame(spoilt(X, (13, 2), np.nan), columns=list("abc")).astype("Float64")
    with pytest.raises(ValueError, match="X has NaN in row 13, column 'c'"):
        public_call(frame, Y)


BAD_DATA = [
    (np.ma.masked_equal(spoilt(X, (4, 1), 9), 9), Y, None, "X has a masked value in row 4, col"),
    (X, np.ma.masked_equal(Y, 4), None, "y has a masked value in row 4"),
    (X + 0j, Y, None, "X must hold real numbers, not complex"),
    (sparse.csr_array(X + 0j), Y, None, "X must hold real numbers, not complex"),
    (X, Y + 0j, None, "y must hold real numbers, not complex"),
    (X.astype(str), Y, None, "X must hold real numbers, not text"),
    (spoilt(X.astype(object), (4, 1), None), Y, None, "X .* None in row 4, column 1"),
    (Y.astype("M8[D]"), Y, None, "X must hold real numbers, not dates"),
    (pd.DataFrame({"a": Y, "when": Y.astype("M8[s]")}), Y, None, "X .* column 'when' is Date"),
    (pd.DataFrame({"a": Y, "who": Y.astype(str)}), Y, None, "X .* column 'who' is String"),
    (X, None, None, "y must hold real numbers, but has None"),
    ([[1, 2], [3]], [1, 2], None, "X has rows of different lengths"),
    (X[:0], Y[:0], None, "no rows"),
    (X[:, :0], Y, None, "X has no columns"),
    (X[:, :, None], Y, None, "X must have one or two dimensions"),
    (X, Y[1:], None, "X has 20 rows, but y has 19"),
    (X, Y, Y[1:], r"X has 20 rows, but weights has shape \(19,\)"),
    (X, Y, Y - 1, r"weights must be .* not negative, but weights\[0\] is -1"),
    (X, Y, 0 * Y, "weights are all zero|no rows of positive weight"),
    (pd.DataFrame(X), pd.Series(Y)[::-1], None, "X and y have different indexes"),
]


def test_bad_data_is_named(public_call):
    for rows, y, weights, message in BAD_DATA:
        with pytest.raises((ValueError, TypeError), match=message):
            public_call(rows, y, weights=weights)


def test_bad_rows_are_refused_at_predict(public_call):
    result = public_call(X, Y)
    for rows, message in [
        (X[:, :2], r"X has shape \(20, 2\), but the model has 3 columns"),
        (spoilt(X, (13, 2), np.nan), "X has NaN in row 13, column 2"),
        (sparse.csr_array(spoilt(X, (13, 2), np.inf)), "X has infinity in row 13, column 2"),
        (X + 0j, "X must hold real numbers"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            result.predict(rows)


@pytest.mark.parametrize("name", ["intercept", "standardize"])
def test_a_flag_must_be_true_or_false(public_call, name):
    with pytest.raises(ValueError, match=f"{name} must be one of True, False, not 'no'"):
        public_call(X, Y, **{name: "no"})


@pytest.mark.parametrize("value", [-1.0, np.nan, np.inf])
def test_a_bad_penalty_is_named(value):
    moments, each = fr.Moments().update(X, Y), [1, value, 1]
    for name, call in [
        ("l2", lambda: fr.solve(X, Y, l2=value)),
        ("l2", lambda: fr.solve(X, Y, l2=value, kernel=RBF)),
        ("l2", lambda: moments.solve(l2=value)),
        ("l1", lambda: fr.solve(X, Y, l1=value)),
        ("l1", lambda: moments.solve(l1=value)),
        ("l2s", lambda: fr.ridge_path(X, Y, each)),
        ("l2s", lambda: fr.ridge_cv(X, Y, each)),
        ("l1s", lambda: fr.lasso_path(X, Y, each)),
        ("l1s", lambda: fr.lasso_cv(X, Y, each)),
        ("l2_ratio", lambda: fr.lasso_path(X, Y, l2_ratio=value)),
        ("noise_std", lambda: fr.posterior(X, Y, noise_std=value)),
        ("length_scale", lambda: fr.RBF(each)),
    ]:
        with pytest.raises(ValueError, match=f"^{name} must be finite and"):
            call()


@pytest.mark.parametrize("value", [-1.0, np.nan, -np.inf])
def test_a_bad_penalty_for_one_feature_is_named(value):
    for call, name in (fr.solve, "l2"), (fr.ridge_cv, "penalty_factor"):
        with pytest.raises(ValueError, match=rf"^{name} must be 0 or more, but {name}\[1\] is"):
            call(X, Y, **{name: [1, value, 1]})


BAD_ARGUMENTS = [
    (fr.solve, {"l2": [1, 2]}, r"l2 has shape \(2,\)"),
    (fr.solve, {"l2": "big"}, "l2 must hold real numbers"),
    (fr.solve, {"route": "fast"}, "route must be one of"),
    (fr.solve, {"l1": 1.0, "tol": -1}, "tol must be"),
    (fr.solve, {"kernel": RBF}, "l2 must be given"),
    (fr.solve, {"kernel": RBF, "l2": [1, 2, 3]}, r"one number or as \(1, T\)"),
    (fr.solve, {"kernel": "rbf", "l2": 1}, "kernel must be a kernel"),
    (fr.solve, {"kernel": fr.RBF, "l2": 1}, "kernel must be a kernel"),
    (fr.solve, {"kernel": RBF, "l2": 1, "route": "primal"}, "needs a finite basis"),
    (fr.solve, {"kernel": fr.Nystrom(RBF), "l2": 1, "route": "dual"}, "only route"),
    (fr.solve, {"kernel": fr.RBF([1, 2]), "l2": 1}, "length_scale has 2 values, but X has 3"),
    (fr.solve, {"kernel": "precomputed", "l2": 1}, "X must be square"),
    (fr.solve, {"kernel": lambda A, B: A, "l2": 1}, r"kernel\(X, Z\) must have shape"),
    (fr.solve, {"kernel": RBF, "l1": 1}, "cannot go with a kernel"),
    (fr.solve, {"kernel": RBF, "l2": 1, "positive": True}, "cannot go with a kernel"),
    (fr.solve, {"l1": 1, "route": "dual"}, "cannot go with route"),
    (fr.ridge_path, {"l2s": 0}, "l2s must be a whole number"),
    (fr.ridge_path, {"l2s": []}, "l2s must be a count, or a list"),
    (fr.ridge_path, {"kernel": RBF, "penalty_factor": 2}, "cannot go with a kernel"),
    (fr.ridge_cv, {"cv": 1}, "cv must be a whole number, 2 or more"),
    (fr.ridge_cv, {"cv": 21}, "cv needs at least 21 rows"),
    (fr.ridge_cv, {"cv": [([0], [20])]}, "cv must give row numbers"),
    (fr.ridge_cv, {"groups": [1, 2]}, "groups has shape"),
    (fr.ridge_cv, {"groups": [1] * 20}, "at least 2 groups"),
    (fr.ridge_cv, {"rule": "best"}, "rule must be one of"),
    (fr.ridge_cv, {"kernel": []}, "kernel is an empty list"),
    (fr.posterior, {"prior_std": 0}, "prior_std must be positive"),
    (fr.posterior, {"prior_std": [1, 2]}, "prior_std has shape .* one per feature"),
    (fr.posterior, {"prior_std": [1, 1e-200, 1]}, "prior_std has 1e-200, whose square"),
    (fr.posterior, {"noise_std": 1e200}, r"noise_std has 1e\+200, whose square"),
    (fr.posterior, {"learn_kernel": True, "kernel": fr.RBF([1, 2])}, "length_scale has 2 values"),
    (fr.posterior, {"prior_mean": np.nan}, "prior_mean must be finite"),
    (fr.posterior, {"prior_mean": 1, "kernel": RBF}, "prior_mean is for coefficients"),
    (fr.posterior, {"learn_kernel": True}, "learn_kernel needs"),
    (fr.posterior, {"learn_kernel": ["period"], "kernel": RBF}, r"names \['period'\]"),
]


@pytest.mark.parametrize(("call", "arguments", "message"), BAD_ARGUMENTS)
def test_a_bad_argument_is_named(call, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(X, Y, **arguments)


def test_targets_are_never_guessed_at():
    with pytest.raises(ValueError, match="l2 is ambiguous"):
        fr.solve(X, X, l2=[1, 2, 3])
    with pytest.raises(ValueError, match="prior_std is ambiguous"):
        fr.posterior(X, X, prior_std=[1, 2, 3])


def test_squares_that_underflow_are_not_taken_for_a_constant(fit_linear):
    with pytest.raises(ValueError, match="column 1 whose squares underflow"):
        fit_linear(X * [1, 1e-170, 1], Y, 1.0, standardize=True)


def test_a_kernel_must_be_symmetric_and_positive(fit_kernel):
    with pytest.raises(ValueError, match="not symmetric"):
        fit_kernel(np.triu(RBF(X)), Y, 0.1, kernel="precomputed")
    with pytest.raises(ValueError, match="not positive semi-definite"):
        fit_kernel(X, Y, 0.1, kernel=lambda A, B: np.tanh(3 * A @ B.T))


def test_a_kernel_that_overflows_is_refused(fit_kernel):
    for route in "primal", "dual":
        with pytest.raises(ValueError, match="kernel's values overflow"):
            fit_kernel(X * 1e80, Y, 0.1, kernel=fr.Polynomial(4), route=route)


def test_too_large_a_problem_is_refused_before_allocating(fit_kernel, monkeypatch, peak_bytes):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    tall = np.arange(120_000.0).reshape(-1, 2)

    def attempts():
        for rows, model in [
            (tall, {"kernel": RBF}),
            (tall, {"route": "dual"}),
            (tall.reshape(4, -1), {"route": "primal"}),
            (tall, {"kernel": fr.Nystrom(RBF, 30_000)}),
        ]:
            with pytest.raises(MemoryError, match=r"needs [\d.,]+ GB .* 1.0 GB is available. Use"):
                fit_kernel(rows, rows[:, 0], 1.0, **model)

    assert peak_bytes(attempts) < 5e7


@pytest.mark.parametrize(
    "error",
    [
        fr.NotPositiveDefiniteError("why", 3),
        fr.ConvergenceError("why", 3),
        fr.CheckError("why", 3, 4),
    ],
)
def test_errors_keep_their_details_between_processes(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), "why", vars(error))


def bad_sparse_matrices():
    for form in "csr", "csc", "bsr", "coo":
        for index in 20, 10**9, -1:
            A = sparse.csr_matrix(X).asformat(form)
            (A.row if form == "coo" else A.indices)[-1] = index
            yield A
    for A in sparse.csr_array(X), sparse.csc_array(X), sparse.csr_array(X.shape):
        A.indptr[1] = 10**6
        yield A
    A = sparse.lil_array(X)
    A.rows[4][-1] = 3
    yield A


def test_sparse_indices_out_of_range_are_refused(public_call):
    for A in bad_sparse_matrices():
        with pytest.raises(ValueError, match="X is not a valid sparse matrix"):
            public_call(A, Y)
        with pytest.raises(ValueError, match="y is not a valid sparse matrix"):
            public_call(X, A)


def test_sparse_indices_out_of_range_are_refused_in_new_rows():
    result = fr.posterior(X, Y, kernel=RBF)
    calls = [fr.solve(X, Y).predict, result.predict, RBF, partial(RBF, X), fr.Nystrom(RBF, 5)]
    calls += [partial(f, include_noise=True) for f in (result.predict_std, result.predict_cov)]
    for call in [*calls, fr.Polynomial(2).features]:
        for A in bad_sparse_matrices():
            with pytest.raises(ValueError, match="is not a valid sparse matrix"):
                call(A)


def test_a_sparse_matrix_may_be_made_of_views_and_of_mixed_integers():
    A = sparse.csr_array(X)
    A.data, A.indices = A.data.repeat(2)[::2], A.indices.astype(np.int64).repeat(2)[::2]
    fit = fr.solve(A, Y, l2=1.0)
    np.testing.assert_allclose(fit.predict(A), fr.solve(X, Y, l2=1.0).predict(X))


def public_methods(value):
    names = (name for name in dir(value) if not name.startswith("_"))
    return {name for name in names if inspect.isroutine(inspect.getattr_static(value, name))}


def test_only_methods_that_check_their_arguments_are_public():
    """The engine reads raw pointers, so a new name here needs tests of bad input."""
    of_kernels = {"on", "with_parameters"}
    predictions = {"predict", "predict_std", "predict_cov", "predict_interval", "leave_one_out"}
    in_loops = {"update", "predict_gradient", "predict_std_gradient", "sample", "sample_functions"}
    expected = dict.fromkeys(set(fr.kernels.__all__) - {"between", "fixed"}, of_kernels) | {
        "Polynomial": {"features", *of_kernels},
        "Nystrom": {"with_parameters"},
        "Fit": {"predict", "predict_gradient", "to_frame"},
        "Path": {"predict", "to_frame"},
        "Fits": {"predict", "to_frame"},
        "Selection": {"predict", "to_frame"},
        "Posterior": {"covariance", "coef_interval", "to_frame", *predictions, *in_loops},
        "Moments": {"update", "solve", "posterior"},
    }
    for name, methods in expected.items():
        kind = getattr(fr.kernels, name, None) or getattr(fr, name)
        lazy = {
            "coefs",
            "coef_std",
            "intercept_std",
            "reports",
        }  # which take no arguments
        assert public_methods(kind) - lazy == methods, name


def test_a_kernel_model_refuses_rows_of_another_width_whatever_its_attributes_say():
    result, wide = fr.posterior(X, Y, kernel=RBF), np.ones((1000, 500))
    result.fit = fr.solve(wide[:20], Y, l2=1.0)
    with pytest.raises(ValueError, match="500 columns"):
        result.predict_std(wide, include_noise=True)


@pytest.mark.parametrize("dtype", ["f4", ">f8", "i2"])
@pytest.mark.parametrize("targets", [(), (2,)])
def test_assigned_coefficients_may_have_any_dtype_and_layout(dtype, targets):
    coef = np.arange(12).reshape(3, 4)[::-1, slice(0, 4, 2) if targets else 0]
    fit = fr.Fit(coef.astype(dtype)[::-1], np.zeros(targets)[()], "primal", fr.Report("given"))
    for rows in X, np.tile(X, (5000, 1)), sparse.csr_array(X):
        np.testing.assert_allclose(fit.predict(rows), rows @ coef[::-1], atol=1e-12)


def test_a_symmetric_kernel_may_have_a_zero_diagonal():
    K = -np.abs(X[:, None] - X).sum(axis=2)
    for rows, kernel in (K, "precomputed"), (X, lambda A, B: -np.abs(A[:, None] - B).sum(axis=2)):
        fit = fr.solve(rows, Y, l2=200, kernel=kernel, intercept=False)
        np.testing.assert_allclose(fit.dual_coef, np.linalg.solve(K + 200 * np.eye(20), Y))
