"""Kernels k(x, z): immutable values that can be called, added, multiplied and scaled.

The formulas are those of Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006),
chapter 4.
"""

from ._algebra import Kernel, Product, Scaled, Sum
from ._nystrom import Nystrom
from ._polynomial import Linear, Polynomial
from ._stationary import RBF, Matern, Periodic, RationalQuadratic

__all__ = [
    "RBF",
    "Kernel",
    "Linear",
    "Matern",
    "Nystrom",
    "Periodic",
    "Polynomial",
    "Product",
    "RationalQuadratic",
    "Scaled",
    "Sum",
]
