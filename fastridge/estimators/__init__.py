"""scikit-learn estimators, with scikit-learn's names, parameters and scaling."""

from .._extras import require

require("sklearn", "scikit-learn", "sklearn", __name__)

# ruff: noqa: E402

from ._bayesian import BayesianRegressor
from ._classifiers import RidgeClassifier, RidgeClassifierCV
from ._kernel_ridge import KernelRidge, KernelRidgeCV
from ._lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV
from ._ridge import Ridge, RidgeCV

__all__ = [
    "BayesianRegressor",
    "ElasticNet",
    "ElasticNetCV",
    "KernelRidge",
    "KernelRidgeCV",
    "Lasso",
    "LassoCV",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
]
