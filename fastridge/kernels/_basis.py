"""A kernel bound to its training data: the functions whose weighted sum is the fitted model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.frames import Names
from .._data.products import times
from .._data.scaling import Scaling
from .._engine.runtime.views import Array
from ._algebra import Kernel
from ._base_kernel import BaseKernel, row_blocks
from ._given import Function, Precomputed
from ._nystrom import Nystrom, Whitened
from ._polynomial import Polynomial


def read_kernel(kernel: Any, names: Names | None) -> BaseKernel | Nystrom:
    if isinstance(kernel, (Kernel, Nystrom)):
        if names:
            (kernel.kernel if isinstance(kernel, Nystrom) else kernel)._check_names(names)
        return kernel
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


@dataclass(slots=True)
class Basis:
    """Functions of the caller's rows: `standardize`, if it was asked for, and then the kernel's."""

    functions: Monomials | Whitened | KernelBasis
    scaling: Scaling | None

    @property
    def width(self) -> int:
        return self.functions.width

    @property
    def is_approximate(self) -> bool:
        return isinstance(self.functions, Whitened)

    def inputs(self, X: Any) -> Any:
        return X if self.scaling is None else self.scaling(X)

    def __call__(self, X: Any) -> Array:
        return self.functions(self.inputs(X))

    def apply(self, X: Any, W: Array) -> Array:
        """The functions at X, times W, in bounded memory."""
        return self.functions.apply(self.inputs(X), W)
