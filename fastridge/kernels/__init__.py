"""Kernels k(x, z): immutable values that can be called, added, multiplied and scaled.

The formulas are those of Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006),
chapter 4.
"""

from ._algebra import Constant, OnColumns, Product, Scaled, Sum
from ._bounds import between, fixed
from ._kernel import Kernel
from ._nystrom import Nystrom
from ._polynomial import Linear, Polynomial
from ._stationary import RBF, Laplacian, Matern, Periodic, RationalQuadratic
from ._tanimoto import Tanimoto

__all__ = [
    "RBF",
    "Constant",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "Nystrom",
    "OnColumns",
    "Periodic",
    "Polynomial",
    "Product",
    "RationalQuadratic",
    "Scaled",
    "Sum",
    "Tanimoto",
    "between",
    "fixed",
]
