"""The same fits through estimators and data frames."""

from dataclasses import replace
from importlib import import_module

import numpy as np
from sklearn import linear_model
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV

import fastridge as fr
from bench.cases import kernels, lasso, ridge
from bench.timing import Case, distance, library

ALPHAS = np.geomspace(1e2, 1e-2, 10)
PARAMETERS = {
    "Ridge": {},
    "RidgeCV": {"alphas": ALPHAS},
    "RidgeClassifier": {},
    "RidgeClassifierCV": {"alphas": ALPHAS},
    "Lasso": {"alpha": 0.1},
    "LassoCV": {},
    "ElasticNet": {"alpha": 0.1},
    "ElasticNetCV": {},
    "BayesianRegressor": {},
    "KernelRidge": {"kernel": "rbf"},
    "KernelRidgeCV": {"kernel": "rbf", "alphas": ALPHAS, "cv": 5},
}
COUNTERPARTS = {
    "BayesianRegressor": linear_model.BayesianRidge,
    "KernelRidge": KernelRidge,
    "KernelRidgeCV": lambda kernel, alphas, cv: GridSearchCV(
        KernelRidge(kernel=kernel), {"alpha": alphas}, cv=cv, scoring="neg_mean_squared_error"
    ),
}


def drop_in(name, X, y):
    """An estimator beside scikit-learn's, at the same parameters."""
    classifies = "Classifier" in name
    y = y > np.median(y) if classifies else y
    counterpart = COUNTERPARTS.get(name) or getattr(linear_model, name)

    def theirs():
        return counterpart(**PARAMETERS[name]).fit(X, y)

    def scores(model):
        return (model.decision_function if classifies else model.predict)(X[:100])

    return Case(
        _estimator(name, X, y, **PARAMETERS[name]),
        {"scikit-learn": theirs},
        lambda model: distance(scores(model), scores(theirs())),
        0.02,  # scikit-learn's iterative fits stop early by default
    )


def overhead(name, X, y):
    """An estimator beside the function that it wraps."""
    l1 = lasso.largest_penalty(X, y) / 10
    parameters, function = {
        "Ridge": ({}, lambda: fr.solve(X, y, l2=1.0)),
        "RidgeCV": ({"alphas": ALPHAS}, lambda: fr.ridge_cv(X, y, ALPHAS)),
        "Lasso": ({"alpha": l1 / (2 * len(X))}, lambda: fr.solve(X, y, l1=l1)),
        "BayesianRegressor": ({}, lambda: fr.posterior(X, y)),
        "KernelRidge": (
            {"kernel": "rbf", "gamma": kernels.gamma(X)},
            lambda: fr.solve(X, y, l2=1.0, kernel=fr.RBF(kernels.length_scale(X)), intercept=False),
        ),
    }[name]
    return Case(
        _estimator(name, X, y, **parameters),
        {"our function": function},
        lambda model: distance(model.predict(X[:100]), function().predict(X[:100])),
        1e-3,
    )


def frame(package, X, y):
    """Ridge on a frame, beside the array that the frame hands over (a copy, from polars)."""
    table = import_module(package).DataFrame({f"x{j}": x for j, x in enumerate(X.T)})
    return replace(
        ridge.fit(X, y),
        ours=lambda: fr.solve(table, y, l2=ridge.L2).coef,
        peers={"our function": lambda: fr.solve(table.to_numpy(), y, l2=ridge.L2).coef},
    )


def _estimator(name, X, y, **parameters):
    return library("fastridge.estimators", lambda m: getattr(m, name)(**parameters).fit(X, y))
