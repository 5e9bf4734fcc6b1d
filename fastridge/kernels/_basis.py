"""A kernel bound to its training data: the functions whose weighted sum is the fitted model."""

from dataclasses import dataclass, replace
from functools import cached_property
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
from ._state_space import MIN_ROWS, Series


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


@dataclass
class KernelBasis:
    """k(·, z) for each training row z."""

    kernel: BaseKernel
    centers: Any

    @property
    def width(self) -> int:
        return self.centers.shape[0]

    @cached_property
    def series(self) -> Series | None:
        """The same functions as a Markov process, if they are one."""
        return Series.of(self.kernel, self.centers) if isinstance(self.kernel, Kernel) else None

    @property
    def long_series(self) -> Series | None:
        """If new rows are best served many at a time, each time in O(N)."""
        return self.series if self.width > MIN_ROWS else None

    def __getstate__(self) -> dict[str, Any]:
        return {"kernel": self.kernel, "centers": self.centers}

    def __call__(self, X: Any) -> Array:
        return self.kernel._matrix(X, self.centers)

    def apply(self, X: Any, W: Array) -> Array:
        if (series := self.long_series) and series.pays_for(X.shape[0]):
            return series.apply(X, W)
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

    @property
    def long_series(self) -> Series | None:
        return self.functions.long_series if isinstance(self.functions, KernelBasis) else None

    def inputs(self, X: Any) -> Any:
        return X if self.scaling is None else self.scaling(X)

    def __call__(self, X: Any) -> Array:
        values = self.functions(self.inputs(X))
        return np.hstack([values, arrays.dense(X[:, self.trend])]) if self.trend else values

    def missed(self, X: Any, values: Array) -> Array:
        """(M,): k(x, x) − φ·φ, for Nyström's features with these values."""
        functions: Any = self.functions
        own = values[:, : functions.width]
        prior = functions.kernel._diagonal(self.inputs(X))
        return np.maximum(prior - np.einsum("ij,ij->i", own, own), 0)

    def origin(self) -> tuple[Array, float]:
        """Values (1, width) at which the model is its intercept, and their prior variance.

        They are 0, unless recentring has moved the origin of the kernel's linear terms.
        """
        values = np.zeros((1, self.width))
        if not self.is_recentred:
            return values, 0.0
        functions: Any = self.functions
        linear = functions.kernel._linear_part
        x = self.inputs(np.zeros((1, functions.centers.shape[1])))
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
        """(M, D): Σⱼ W[i, j]·∂(function j)/∂X[i], plus of_diagonal[i]·½∂k(x, x)/∂X[i].

        One row of W stands for all.
        """
        functions: Any = self.functions
        inputs, own = as_doubles(self.inputs(X)), W[:, : functions.width]
        if len(W) < len(inputs) and (series := self.long_series):
            gradient = np.zeros(inputs.shape)
            gradient[:, series.column] = series.apply(inputs, own.T, slope=True)[:, 0]
        else:
            own = own if len(W) == len(inputs) else own.repeat(len(inputs), axis=0)
            gradient = functions.gradient(inputs, own)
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
