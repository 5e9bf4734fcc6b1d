"""Kernels as values: their matrices and their gradients."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastridge as fr
from fastridge import reference
from fastridge._engine.kernel.programs import MAX_DISTANCE_CANCELLATION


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
def test_gradients_match_finite_differences(rng, number):
    kernel, X, G = kernels(3)[number], rng.normal(size=(12, 3)) + 2, rng.normal(size=(7, 12))
    values = np.array([value for parameter in kernel._parameters() for value in parameter.values])

    def total(step):
        return np.sum(G * kernel._with_parameters(iter(values * np.exp(step)))(X[5:], X))

    slopes = [(total(step) - total(-step)) / 2e-6 for step in 1e-6 * np.eye(len(values))]
    assert_allclose(kernel._gradient(X[5:], X, G), slopes, rtol=1e-6, atol=1e-7)


@EACH
def test_kernels_are_immutable_values(number):
    kernel, twin, other = kernels(3)[number], kernels(3)[number], kernels(3)[number - 1]
    assert len({kernel, twin, pickle.loads(pickle.dumps(kernel)), other}) == 2
    assert eval(repr(kernel), vars(fr))(np.eye(3)) == pytest.approx(kernel(np.eye(3)))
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
