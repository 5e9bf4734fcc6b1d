"""Ridge, kernel ridge and lasso regression, with their Bayesian reading."""

from ._bayes import Posterior
from ._cholesky import cholesky_in_place, cholesky_solve_in_place
from ._engine.threads import threads
from ._errors import CheckError, ConvergenceError, NotPositiveDefiniteError
from ._lasso import lasso_path
from ._lasso_cv import lasso_cv
from ._posterior import l1_from_prior, l2_from_prior, posterior
from ._results import Fit
from ._ridge_cv import ridge_cv
from ._ridge_path import ridge_path
from ._selection import Path, Selection
from ._solve import solve
from ._solvers.solution import Report
from ._storage import load, save
from ._streaming import Moments
from .kernels import RBF, Kernel, Linear, Matern, Nystrom, Periodic, Polynomial, RationalQuadratic

__all__ = [
    "RBF",
    "CheckError",
    "ConvergenceError",
    "Fit",
    "Kernel",
    "Linear",
    "Matern",
    "Moments",
    "NotPositiveDefiniteError",
    "Nystrom",
    "Path",
    "Periodic",
    "Polynomial",
    "Posterior",
    "RationalQuadratic",
    "Report",
    "Selection",
    "cholesky_in_place",
    "cholesky_solve_in_place",
    "l1_from_prior",
    "l2_from_prior",
    "lasso_cv",
    "lasso_path",
    "load",
    "posterior",
    "ridge_cv",
    "ridge_path",
    "save",
    "solve",
    "threads",
]
