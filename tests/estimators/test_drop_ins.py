"""Each drop-in gives the model of its counterpart, when that is run to a tight tolerance."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import kernel_ridge, linear_model
from sklearn.base import is_classifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, cross_val_predict

from fastridge import estimators as fe

COUNTERPARTS = vars(linear_model) | {"KernelRidge": kernel_ridge.KernelRidge}
IS_OLD = sklearn.__version__.startswith("1.6")
ALPHAS = np.geomspace(1e-2, 1e4, 7)
TIGHT = {"tol": 1e-13, "max_iter": 10**6}
ALGORITHMIC = {"n_iter_", "solver_", "dual_gap_", "X_fit_"}


def standard(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


@pytest.fixture
def real(data_file, real_data):
    """A real set with standardised columns, on which scikit-learn's descent converges."""

    def load(name):
        if name in ("diabetes", "hitters", "gasoline"):
            table = pytest.importorskip("pandas").read_csv(data_file(f"{name}.csv"))
            y = table.pop({"diabetes": "y", "hitters": "Salary", "gasoline": "octane"}[name])
            X, y = table.to_numpy(float), y.to_numpy(float)
        else:
            X, y = real_data(name)
        return standard(X), y / y.std()

    return load


def assert_same(name, X, y, weights=None, tolerance=1e-9, theirs=None, **parameters):
    tight = TIGHT if name.startswith(("Lasso", "ElasticNet")) else {}
    ours = getattr(fe, name)(**parameters).fit(X, y, sample_weight=weights)
    if IS_OLD and isinstance(parameters.get("alphas"), int):
        parameters["n_alphas"] = parameters.pop("alphas")
    if IS_OLD and name == "RidgeCV" and "cv" in parameters and weights is not None:
        pytest.skip("its searches do not weigh their scores")
    other = COUNTERPARTS[name](**parameters | tight | (theirs or {}))
    other.fit(X, y, sample_weight=weights)

    def close(a, b, label):
        assert np.shape(a) == np.shape(b), label
        assert_allclose(a, b, rtol=0, atol=tolerance * max(np.abs(b).max(), 1e-3), err_msg=label)

    for field in (f for f in vars(other) if f.endswith("_") and not f.startswith("_")):
        if field == "classes_":
            assert_array_equal(ours.classes_, other.classes_)
        elif field in ALGORITHMIC:
            assert hasattr(ours, field)
        else:
            close(getattr(ours, field), getattr(other, field), field)
    if is_classifier(ours):
        close(ours.decision_function(X), other.decision_function(X), "scores")
        assert_array_equal(ours.predict(X), other.predict(X))
    else:
        close(ours.predict(X), other.predict(X), "predictions")


@pytest.mark.parametrize(
    "data",
    [
        *("diabetes", "hitters", "gasoline", "california_housing", "diamonds"),
        *(pytest.param(wide, marks=pytest.mark.slow) for wide in ("riboflavin", "leukemia")),
    ],
)
def test_drop_ins_match_on_real_data(data, real):
    X, y = real(data)
    assert_same("Ridge", X, y)
    assert_same("RidgeCV", X, y, alphas=ALPHAS[2:])
    assert_same("RidgeCV", X, y, alphas=ALPHAS[2:], cv=3)
    assert_same("RidgeClassifier", X, y > y.mean())
    assert_same("RidgeClassifierCV", X, y > y.mean(), alphas=ALPHAS[2:])
    assert_same("KernelRidge", X[:500], y[:500], kernel="rbf")
    assert_same("KernelRidge", X[:500], y[:500], kernel="poly", degree=2)
    assert_same("Lasso", X, y, tolerance=1e-7, alpha=0.05)
    assert_same("ElasticNet", X, y, tolerance=1e-7, alpha=0.05)
    grid = {"alphas": 6, "eps": 0.1, "cv": 3}
    assert_same("LassoCV", X, y, tolerance=1e-7, **grid)
    assert_same("ElasticNetCV", X, y, tolerance=1e-7, **grid)


def test_drop_ins_match_on_real_sparse_data(data_file):
    X = sparse.load_npz(data_file("we8there_X.npz")).astype(float)
    y = np.load(data_file("we8there_y.npz"))["y"].astype(float)
    assert_same("Ridge", X, y, tolerance=1e-8, theirs={"tol": 1e-13})
    assert_same("Lasso", X, y, tolerance=1e-7, alpha=0.003)


@pytest.fixture(params=["plain", "weighted"])
def made_up(request, rng):
    """X, three targets, and weights or None."""
    X = rng.standard_normal((53, 6)) + 1
    Y = X @ rng.standard_normal((6, 3)) + rng.standard_normal((53, 3)) * [1, 3, 9] + 2
    return X, Y, rng.uniform(0.2, 4, 53) if request.param == "weighted" else None


@pytest.mark.parametrize("targets", [0, slice(1), slice(3)], ids=["vector", "column", "matrix"])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Ridge", {}),
        ("Ridge", {"fit_intercept": False, "solver": "svd", "alpha": 3}),
        ("RidgeCV", {"alphas": ALPHAS, "store_cv_results": True}),
        ("RidgeCV", {"scoring": "neg_mean_absolute_error", "store_cv_results": True}),
        ("RidgeCV", {"alphas": ALPHAS, "cv": 4}),
        ("RidgeCV", {"alphas": ALPHAS, "cv": KFold(3, shuffle=True, random_state=0)}),
        ("RidgeCV", {"alphas": ALPHAS, "cv": 4, "scoring": "neg_mean_squared_error"}),
        ("RidgeCV", {"cv": 3, "scoring": "neg_mean_absolute_error", "fit_intercept": False}),
        ("Lasso", {"alpha": 0.3}),
        ("ElasticNet", {"alpha": 0.3, "positive": True, "fit_intercept": False}),
        ("KernelRidge", {}),
        ("KernelRidge", {"kernel": "poly", "degree": 2, "gamma": 0.3, "coef0": 2}),
        ("KernelRidge", {"kernel": "rbf", "gamma": 0.3, "alpha": 0.1}),
        ("KernelRidge", {"kernel": "laplacian"}),
        ("KernelRidge", {"kernel": lambda x, z, c: c + x @ z, "kernel_params": {"c": 2}}),
    ],
)
def test_regressors_match_in_every_attribute(name, parameters, targets, made_up):
    X, Y, weights = made_up
    assert_same(name, X, Y[:, targets], weights, **parameters)


@pytest.mark.parametrize("name", ["Ridge", "KernelRidge"])
def test_an_array_of_alphas_is_one_for_each_target(name, made_up):
    X, Y, weights = made_up
    assert_same(name, X[:, :3], Y, weights, alpha=np.array([0.1, 5.0, 80.0]))


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_each_target_may_choose_its_alpha(scoring, made_up):
    assert_same("RidgeCV", *made_up, alphas=ALPHAS, alpha_per_target=True, scoring=scoring)


def test_a_precomputed_kernel_is_split_by_rows_and_columns(made_up):
    X, Y, _ = made_up
    ours = cross_val_predict(fe.KernelRidge(kernel="precomputed"), X @ X.T, Y)
    assert_allclose(ours, cross_val_predict(kernel_ridge.KernelRidge(), X, Y), atol=1e-9)


def test_positive_ridge_matches(made_up):
    X, Y, weights = made_up
    # L-BFGS stops on the change in its objective, which leaves about half the digits.
    assert_same("Ridge", X, Y, weights, 1e-4, {"tol": 1e-12}, positive=True)


@pytest.mark.filterwarnings("ignore:.*[Cc]oordinate descent.*")
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("LassoCV", {}),
        ("LassoCV", {"alphas": [0.1, 2.0, 0.5], "fit_intercept": False}),
        ("LassoCV", {"alphas": 9, "positive": True, "cv": KFold(3, shuffle=True, random_state=0)}),
        ("ElasticNetCV", {"alphas": 9, "l1_ratio": [0.2, 0.7, 1]}),
        ("ElasticNetCV", {"alphas": [0.1, 2.0, 0.5], "l1_ratio": [0, 0.5]}),
        ("ElasticNetCV", {"alphas": [0.1, 2.0, 0.5], "l1_ratio": 0}),
    ],
)
def test_searches_along_a_path_match_in_every_attribute(name, parameters, made_up):
    X, Y, weights = made_up
    assert_same(name, X, Y[:, 1], weights, **parameters)


@pytest.mark.parametrize("labels", ["two", "three", "multilabel"])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("RidgeClassifier", {}),
        ("RidgeClassifier", {"class_weight": "balanced"}),
        ("RidgeClassifierCV", {"alphas": ALPHAS, "store_cv_results": True}),
        ("RidgeClassifierCV", {"cv": 3, "class_weight": "balanced"}),
    ],
)
def test_classifiers_match_in_every_attribute(name, parameters, labels, made_up):
    X, Y, weights = made_up
    Y = standard(Y)
    y = {
        "two": np.where(Y[:, 0] > 0.3, "yes", "no"),
        "three": 10 * Y.argmax(axis=1),
        "multilabel": (Y > 0).astype(int),
    }[labels]
    assert_same(name, X, y, weights, **parameters)


def test_a_classifiers_scorer_rates_the_labels_of_explicit_refits(rng):
    X = rng.standard_normal((30, 3))
    y = np.where(X[:, 0] + rng.standard_normal(30) > 0.5, "yes", "no")
    refits = (cross_val_predict(fe.RidgeClassifier(a), X, y, cv=LeaveOneOut()) for a in ALPHAS)
    scores = [balanced_accuracy_score(y, labels) for labels in refits]
    model = fe.RidgeClassifierCV(ALPHAS, scoring="balanced_accuracy").fit(X, y)
    assert (model.alpha_, model.best_score_) == (ALPHAS[np.argmax(scores)], max(scores))


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV"])
def test_groups_reach_the_splitter(name, made_up):
    X, y, groups = made_up[0], made_up[1][:, 1], np.arange(53) % 7
    folds = list(GroupKFold(3).split(X, y, groups))
    ours = getattr(fe, name)(cv=GroupKFold(3)).fit(X, y, groups=groups)
    assert ours.alpha_ == pytest.approx(COUNTERPARTS[name](cv=folds).fit(X, y).alpha_)
    with pytest.raises(ValueError, match="groups needs a splitter"):
        getattr(fe, name)(cv=3).fit(X, y, groups=groups)
