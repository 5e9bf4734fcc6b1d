"""Slow, plain NumPy and SciPy solvers: the oracle behind ``check=True`` and the tests.

Nothing here is shared with the fast side, so the two cannot be wrong in the same way. Inputs are
taken to be valid, and are copied to dense float64.
"""

from ._data import Fit
from ._kernels import gram
from ._many import Fits, rolling, solve_many
from ._posterior import Posterior, posterior
from ._solve import solve
from ._structured import Summary, laplace_posterior

__all__ = [
    "Fit",
    "Fits",
    "Posterior",
    "Summary",
    "gram",
    "laplace_posterior",
    "posterior",
    "rolling",
    "solve",
    "solve_many",
]


def __dir__() -> list[str]:
    return __all__
