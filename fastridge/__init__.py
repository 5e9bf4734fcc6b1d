"""Ridge, kernel ridge and lasso regression, with their Bayesian reading."""

from ._cholesky import cholesky_in_place, cholesky_solve_in_place
from ._engine.threads import threads
from ._errors import CheckError, ConvergenceError, NotPositiveDefiniteError
from ._lasso import lasso_path
from ._lasso_cv import lasso_cv
from ._results import Fit
from ._selection import Path, Selection
from ._solve import solve
from ._solvers.solution import Report
from .kernels import RBF, Kernel, Linear, Matern, Nystrom, Periodic, Polynomial, RationalQuadratic

__all__ = [
    "RBF",
    "CheckError",
    "ConvergenceError",
    "Fit",
    "Kernel",
    "Linear",
    "Matern",
    "NotPositiveDefiniteError",
    "Nystrom",
    "Path",
    "Periodic",
    "Polynomial",
    "RationalQuadratic",
    "Report",
    "Selection",
    "cholesky_in_place",
    "cholesky_solve_in_place",
    "lasso_cv",
    "lasso_path",
    "solve",
    "threads",
]
