"""Kernels k(x, z): immutable values that can be called, added, multiplied and scaled."""

from .base import Kernel, Product, Scaled, Sum
from .nystrom import Nystrom
from .polynomial import Linear, Polynomial
from .stationary import RBF, Matern, Periodic, RationalQuadratic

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
