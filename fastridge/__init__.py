"""Ridge, kernel ridge and lasso regression, with their Bayesian reading."""

from . import compiled
from ._api.cholesky import cholesky_in_place, cholesky_solve_in_place
from ._api.laplace_posterior import laplace_posterior
from ._api.lasso_cv import lasso_cv
from ._api.lasso_path import lasso_path
from ._api.moments import Moments
from ._api.posterior import posterior
from ._api.priors import l1_from_prior, l2_from_prior
from ._api.ridge_cv import ridge_cv
from ._api.ridge_path import ridge_path
from ._api.rolling import rolling
from ._api.solve import solve
from ._api.solve_many import solve_many
from ._api.storage import load, save
from ._engine.runtime.pool import threads
from ._errors import CheckError, ConvergenceError, NotPositiveDefiniteError
from ._results.draws import Draws
from ._results.fit import Fit
from ._results.fits import Fits
from ._results.path import Path
from ._results.posterior import Posterior
from ._results.selection import Curve, Selection
from ._solvers.solution import Report
from .kernels import (
    RBF,
    Kernel,
    Laplacian,
    Linear,
    Matern,
    Nystrom,
    Periodic,
    Polynomial,
    RationalQuadratic,
    Tanimoto,
    between,
    fixed,
)

__version__ = "0.3.0"

__all__ = [
    "RBF",
    "CheckError",
    "ConvergenceError",
    "Curve",
    "Draws",
    "Fit",
    "Fits",
    "Kernel",
    "Laplacian",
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
    "Tanimoto",
    "between",
    "cholesky_in_place",
    "cholesky_solve_in_place",
    "compiled",
    "fixed",
    "l1_from_prior",
    "l2_from_prior",
    "laplace_posterior",
    "lasso_cv",
    "lasso_path",
    "load",
    "posterior",
    "ridge_cv",
    "ridge_path",
    "rolling",
    "save",
    "solve",
    "solve_many",
    "threads",
]
