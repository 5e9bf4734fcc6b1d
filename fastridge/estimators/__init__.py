"""scikit-learn estimators, with scikit-learn's names, parameters and scaling."""

from .._extras import require

require("sklearn", "scikit-learn", "sklearn", __name__)

from ._bayesian import BayesianRegressor  # noqa: E402
from ._classifiers import RidgeClassifier, RidgeClassifierCV  # noqa: E402
from ._kernel_ridge import KernelRidge, KernelRidgeCV  # noqa: E402
from ._lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV  # noqa: E402
from ._multi_task import (  # noqa: E402
    MultiTaskElasticNet,
    MultiTaskElasticNetCV,
    MultiTaskLasso,
    MultiTaskLassoCV,
)
from ._ridge import Ridge, RidgeCV  # noqa: E402

__all__ = [
    "BayesianRegressor",
    "ElasticNet",
    "ElasticNetCV",
    "KernelRidge",
    "KernelRidgeCV",
    "Lasso",
    "LassoCV",
    "MultiTaskElasticNet",
    "MultiTaskElasticNetCV",
    "MultiTaskLasso",
    "MultiTaskLassoCV",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
]


def __dir__() -> list[str]:
    return __all__
