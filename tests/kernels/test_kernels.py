"""Kernels as values: their matrices and their gradients."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastridge as fr
from fastridge import reference
from fastridge._engine.kernel.programs import MAX_DISTANCE_CANCELLATION
from fastridge.kernels import Constant


def kernels(D):
    lengths = np.linspace(1, 3, D)
    return [
        fr.RBF(2.0),
        fr.RBF(lengths),
        *(fr.Matern(scale, nu) for nu in (0.5, 1.5, 2.5) for scale in (2.0, lengths)),
        fr.RationalQuadratic(2.0, 0.7),
        fr.RationalQuadratic(lengths, 3.0),
        fr.Periodic(3.0, 1.7),
        fr.Linear(),
        fr.Polynomial(1),
        fr.Polynomial(3, 0.3, 2.0),
        fr.Polynomial(2, 0.5, 0.0),
        2.5 * fr.RBF(1.0) + fr.Linear() * np.float64(0.5),
        (fr.RBF(lengths) + fr.Polynomial(2)) * (fr.Periodic(2.0, 3.0) + 3 * fr.Matern(2.0)),
        fr.Laplacian(2.0),
        fr.Laplacian(lengths),
        fr.Tanimoto(),
        fr.Tanimoto() * fr.Laplacian(3.0) + 1.5,
        fr.Periodic(1.0, 2.0).on(0) * (2 * fr.RBF(lengths[::2]).on(range(0, D, 2)))
        + fr.Linear().on(-1),
    ]


EACH = pytest.mark.parametrize("number", range(len(kernels(1))))
STATIONARY = [fr.RBF, fr.RationalQuadratic] + [
    lambda scale, nu=nu: fr.Matern(scale, nu) for nu in (0.5, 1.5, 2.5)
]


@EACH
@pytest.mark.parametrize("D", [1, 9, 70])
def test_the_matrix_is_the_formula(rng, assert_close, number, D):
    kernel, X, Z = kernels(D)[number], *(rng.normal(size=(n, D)) / D**0.5 for n in (37, 21))
    expected = reference.gram(kernel, X)
    assert_close(kernel(X), expected, 1e-14)
    assert_close(kernel._diagonal(X), expected.diagonal(), 1e-14)
    assert_close(kernel(X, Z), reference.gram(kernel, X, Z), 1e-14)
    assert kernel(X.astype(np.float32), Z).dtype == np.float32
    assert_close(kernel(X.astype(np.float32)), expected, 1e-5)


@EACH
def test_sparse_rows_give_the_dense_matrix_and_fit(rng, assert_close, number):
    kernel, S = kernels(90)[number], sparse.random_array((30, 90), density=0.05, rng=rng)
    X, y = S.toarray(), rng.normal(size=30)
    for pair in (S,), (S, X), (X, S.tocsc()):
        assert_close(kernel(*pair), kernel(X), 1e-14)
    for standardize in True, False:
        model = {"kernel": kernel, "l2": 0.1, "standardize": standardize}
        fit, expected = fr.solve(S, y, **model), fr.solve(X, y, **model).predict(X)
        assert_close(fit.predict(S), expected)
        assert_close(fit.predict(X), expected)


@EACH
def test_derivatives_match_finite_differences(rng, number):
    kernel, X = kernels(3)[number], rng.normal(size=(12, 3)) + 2
    values = np.array(
        [v for parameter in kernel._parameters(np.arange(3)) for v in parameter.values]
    )

    def matrix(step):
        return kernel._with_values(iter(values * np.exp(step)))(X[5:], X)

    found = []
    for H, factor, U, V in kernel._derivatives(X[5:], X):
        found += [factor * H] if U is None else list(factor * H * np.einsum("ipr,jpr->pij", U, V))
    expected = [(matrix(step) - matrix(-step)) / 2e-6 for step in 1e-6 * np.eye(len(values))]
    assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


@EACH
def test_the_gradient_in_x_matches_finite_differences(rng, number):
    kernel, X, Z, W = kernels(3)[number], *(rng.normal(size=s) for s in [(7, 3), (9, 3), (7, 9)])
    moves = [kernel(X + step, Z) - kernel(X - step, Z) for step in 1e-6 * np.eye(3)]
    expected = np.einsum("dij,ij->id", moves, W) / 2e-6
    assert_allclose(kernel._input_gradient(X, Z, W), expected, rtol=1e-6, atol=1e-7)


@EACH
def test_random_features_average_to_the_kernel(rng, assert_close, number):
    kernel, X = kernels(4)[number], rng.integers(0, 2, (6, 4)) * [[0], *[[1.0]] * 5]
    features = kernel._random_features(X.mean(axis=0), 100_000, rng)(X)
    assert_close(features @ features.T / 100_000, kernel(X), 0.04)


@EACH
def test_a_row_alone_has_its_values_in_a_batch(rng, assert_close, number):
    kernel, X = kernels(9)[number], rng.normal(size=(40, 9)) * rng.integers(0, 2, (40, 1))
    assert_close(np.vstack([kernel(x[None], X) for x in X]), kernel(X), 1e-13)


def test_sums_take_numbers_and_name_their_parameters():
    kernel = sum([2.0 * fr.RBF([1, 2]), fr.Periodic(1, 7).on("day"), 0.5])
    assert kernel.terms == (2.0 * fr.RBF([1, 2]), fr.Periodic(1, 7).on(["day"]), Constant(0.5))
    assert kernel.parameters["left__right__kernel__period"] == 7
    changed = kernel.with_parameters(left__left__factor=3, right__factor=4)
    assert changed.parameters == kernel.parameters | {"left__left__factor": 3, "right__factor": 4}
    with pytest.raises(ValueError, match="has no 'period'"):
        kernel.with_parameters(left__period=1)
    with pytest.raises(ValueError, match="constant must be finite and positive"):
        fr.Linear() + -1.0


def test_columns_are_found_by_name_in_each_frame(rng):
    frame = pd.DataFrame(rng.normal(size=(20, 3)), columns=["a", "b", "c"])
    kernel, expected = fr.RBF([1, 2]).on(["c", "a"]), fr.RBF([1, 2])(frame[["c", "a"]])
    assert_allclose(kernel(frame), expected)
    learnt = fr.posterior(frame, frame.a, kernel=kernel, learn_kernel=True, check=True).kernel
    assert_allclose(learnt(frame[["b", "c", "a"]]), learnt(frame))
    for columns, message in [
        ("a", "'a', but X has no column names"),
        (3, "column 3, but X has 3 columns"),
        ([0, -3], "takes a column twice"),
    ]:
        with pytest.raises(ValueError, match=message):
            fr.RBF(1).on(columns)(frame.to_numpy())
    for columns in [], 1.5, [True]:
        with pytest.raises(ValueError, match="positions or names"):
            fr.RBF(1).on(columns)


def test_bounds_survive_pickling_and_bad_ones_are_refused():
    kernel = fr.fixed(2) * fr.RBF([fr.between(1, 9), 4.0, fr.fixed(5)])
    text = "fixed(2.0) * RBF(length_scale=(between(1.0, 9.0, start=3.0), 4.0, fixed(5.0)))"
    assert repr(pickle.loads(pickle.dumps(kernel))) == text
    for make in (
        lambda: fr.between(2, 1),
        lambda: fr.between(1, 2, start=3),
        lambda: fr.RBF(fr.fixed(0)),
    ):
        with pytest.raises(ValueError, match=r"low < high|start must|positive"):
            make()


@EACH
def test_kernels_are_immutable_values(number):
    kernel, twin, other = kernels(3)[number], kernels(3)[number], kernels(3)[number - 1]
    assert len({kernel, twin, pickle.loads(pickle.dumps(kernel)), other}) == 2
    assert eval(repr(kernel), dict(vars(fr.kernels)))(np.eye(3)) == pytest.approx(kernel(np.eye(3)))
    for field in vars(kernel):
        with pytest.raises(AttributeError):
            setattr(kernel, field, 1.0)


@pytest.mark.parametrize("make", STATIONARY)
@pytest.mark.parametrize("D", [1, 8, 70])
@pytest.mark.parametrize(
    ("x", "length"),
    [(1.7e9 + 7.0 * np.arange(300), 60.0), (np.linspace(500, 501, 513, dtype=np.float32), 0.25)],
    ids=["timestamps", "float32"],
)
def test_offset_points_give_the_centred_kernel(make, D, x, length):
    X, kernel = np.tile(x[:, None], D), make(length * D**0.5)
    K = kernel(X)
    rounding = (
        4 * MAX_DISTANCE_CANCELLATION * np.finfo(x.dtype).eps
    )  # of ‖x‖² + ‖z‖² − 2x·z, while it is used
    assert_allclose(K, reference.gram(kernel, X - X[0]), atol=rounding, rtol=0)
    assert_array_equal(K, K.T)
    assert_array_equal(K.diagonal(), 1)
    assert K.max() == 1


@pytest.mark.parametrize("make", STATIONARY)
@pytest.mark.parametrize(("D", "hold"), [(1, np.array), (8, np.array), (80, sparse.csr_array)])
def test_close_pairs_in_a_year_of_seconds_keep_their_digits(rng, make, D, hold):
    X = np.zeros((200, D))
    X[:, 0] = (rng.uniform(0, 3.15e7, (40, 1)) + rng.uniform(0, 120, (40, 5))).ravel()
    assert_allclose(make(60.0)(hold(X)), reference.gram(make(60.0), X), atol=1e-14, rtol=0)


@pytest.mark.parametrize("degree", [1, 2, 5])
@pytest.mark.parametrize("coef0", [0.0, 2.0])
def test_polynomial_features_multiply_to_the_kernel(rng, assert_close, degree, coef0):
    kernel, X = fr.Polynomial(degree, 0.7, coef0), rng.normal(size=(20, 3))
    features = kernel.features(X)
    assert_close(features @ features.T, kernel(X), 1e-14)
    assert kernel.features(X.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize("kernel", [fr.RBF(2.0), fr.Nystrom(fr.RBF(2.0), 4)], ids=repr)
def test_out_is_filled_wherever_it_lies(rng, kernel):
    X, Z = rng.normal(size=(2, 9, 9))
    expected = kernel(X, Z)
    for out in np.empty((9, 9)), np.empty((9, 9), order="F"), np.empty((9, 18))[:, ::2], X:
        assert kernel(X, Z, out=out) is out
        assert_allclose(out, expected, rtol=1e-13)
    for out in np.empty((2, 9, 9)), np.empty((9, 9), int), np.broadcast_to(0.0, (9, 9)):
        with pytest.raises(ValueError, match=r"^out "):
            kernel(X, Z, out=out)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fr.RBF(0), "length_scale must be finite and positive"),
        (lambda: fr.Matern([1, 0]), r"length_scale\[1\] is 0"),
        (lambda: fr.Matern(1, 2), "nu must be one of"),
        (lambda: fr.RationalQuadratic(1, 0), "alpha must be"),
        (lambda: fr.Periodic(1, 0), "period must be"),
        (lambda: fr.Polynomial(2.5), "degree must be a whole number"),
        (lambda: fr.Polynomial(coef0=-1), "coef0 must be"),
        (lambda: -1 * fr.RBF(1), "factor must be finite and positive"),
        (lambda: fr.Nystrom(fr.RBF(1), 0), "centers must be"),
        (lambda: fr.RBF(1)(np.eye(2), np.eye(3)), "X has 2 columns, but Z has 3"),
        (lambda: fr.RBF(1)([1, 2], [1, np.nan]), "Z has NaN in row 1"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
