"""A kernel bound to its training data: the functions whose weighted sum is the fitted model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data import arrays
from .._data.frames import Names
from .._data.products import times
from .._data.scaling import Scaling
from .._engine.runtime.views import Array
from ._base_kernel import BaseKernel, row_blocks
from ._given import Function, Precomputed
from ._kernel import Kernel
from ._nystrom import Nystrom, Whitened
from ._polynomial import Polynomial


def read_kernel(kernel: Any, names: Names | None) -> BaseKernel | Nystrom:
    if isinstance(kernel, Kernel):
        return kernel._for_columns(names) if names else kernel
    if isinstance(kernel, Nystrom):
        return replace(kernel, kernel=kernel.kernel._for_columns(names)) if names else kernel
    if isinstance(kernel, str) and kernel == "precomputed":
        return Precomputed()
    if callable(kernel) and not isinstance(kernel, type):
        return Function(kernel)
    raise TypeError(
        f'kernel must be a kernel such as RBF(1.0), a function (X, Z) -> matrix, or "precomputed", '
        f"not {kernel!r}"
    )


@dataclass(slots=True)
class Monomials:
    kernel: Polynomial
    width: int

    def __call__(self, X: Any) -> Array:
        return self.kernel._basis(X)

    def apply(self, X: Any, W: Array) -> Array:
        blocks = row_blocks(X.shape[0], self.width)
        return np.concatenate([times(self(X[rows]), W) for rows in blocks])

    def gradient(self, X: Array, W: Array) -> Array:
        return self.kernel._basis_gradient(X, W)


@dataclass(slots=True)
class KernelBasis:
    """k(·, z) for each training row z."""

    kernel: BaseKernel
    centers: Any

    @property
    def width(self) -> int:
        return self.centers.shape[0]

    def __call__(self, X: Any) -> Array:
        return self.kernel._matrix(X, self.centers)

    def apply(self, X: Any, W: Array) -> Array:
        return self.kernel._apply(X, self.centers, W)

    def gradient(self, X: Array, W: Array) -> Array:
        kernel = own_kernel(self.kernel, "A gradient")
        return kernel._input_gradient(X, as_doubles(self.centers), W)


def own_kernel(kernel: Any, what: str) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise ValueError(f"{what} needs one of fastridge's kernels, not a function or a matrix")
    return kernel


def as_doubles(X: Any) -> Array:
    return np.asarray(arrays.dense(X), np.float64)


@dataclass(slots=True)
class Basis:
    """Functions of the caller's rows: the kernel's, after any `scaling`, and then the trend's."""

    functions: Monomials | Whitened | KernelBasis
    scaling: Scaling | None
    trend: tuple[int, ...] = ()  # columns of X
    is_recentred: bool = False  # `scaling` is no part of the model: it only spares digits

    @property
    def width(self) -> int:
        return self.functions.width + len(self.trend)

    @property
    def is_approximate(self) -> bool:
        return isinstance(self.functions, Whitened)

    def inputs(self, X: Any) -> Any:
        return X if self.scaling is None else self.scaling(X)

    def __call__(self, X: Any) -> Array:
        values = self.functions(self.inputs(X))
        return np.hstack([values, arrays.dense(X[:, self.trend])]) if self.trend else values

    def origin(self) -> tuple[Array, float]:
        """Values (1, width) at which the model is its intercept, and their prior variance.

        They are 0, unless recentring has moved the origin of the kernel's linear terms.
        """
        values = np.zeros((1, self.width))
        if not self.is_recentred:
            return values, 0.0
        functions: Any = self.functions
        linear, x = (
            functions.kernel._linear_part,
            self.inputs(np.zeros((1, functions.centers.shape[1]))),
        )
        values[:, : functions.width] = linear._matrix(x, functions.centers)
        return values, float(linear._diagonal(x)[0])

    def apply(self, X: Any, W: Array) -> Array:
        """What the weights W add to the intercept at X, in bounded memory."""
        width = self.functions.width
        values = self.functions.apply(self.inputs(X), W[:width])
        if self.trend:
            values += times(as_doubles(X[:, self.trend]), W[width:])
        return values - to_intercept(self, W) if self.is_recentred else values

    def gradient(self, X: Any, W: Array, of_diagonal: Any = None) -> Array:
        """(M, D): Σⱼ W[i, j]·∂(function j)/∂X[i], plus of_diagonal[i]·½∂k(x, x)/∂X[i]."""
        functions: Any = self.functions
        inputs = as_doubles(self.inputs(X))
        gradient = functions.gradient(inputs, W[:, : functions.width])
        if of_diagonal is not None:
            gradient += of_diagonal * functions.kernel._diagonal_gradient(inputs)
        if self.scaling is not None:
            gradient /= self.scaling.scale
        if self.trend:
            gradient[:, self.trend] += W[:, functions.width :]
        return gradient


def values_of(basis: Basis | None, X: Any) -> Array:
    return as_doubles(X) if basis is None else basis(X)


def to_intercept(basis: Basis | None, W: Array) -> Any:
    """What turns the level of a model on the basis's own values into its intercept."""
    if basis is None or not basis.is_recentred:
        return 0.0
    return np.einsum("j,j...->...", basis.origin()[0][0], W)
