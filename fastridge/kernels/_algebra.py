"""The kernels that run on the engine: how they are called, combined and learnt."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._data.arguments import number
from .._data.arrays import (
    as_columns,
    check_values,
    in_range,
    is_dask,
    is_plain,
    is_sparse,
    native,
    read,
)
from .._data.frames import Names
from .._data.memory import require_memory
from .._engine.kernel import pairwise, programs
from .._engine.runtime.views import Array
from . import _sparse
from ._base_kernel import BaseKernel, row_blocks
from ._expression import Expression, compile_expression
from ._sparse import stays_sparse

Learnt = tuple[tuple[str, str], ...]  # fields, and their kinds


class Parameter(NamedTuple):
    """Something that the evidence can learn. `kind` tells the search what scale suits it."""

    name: str
    kind: str  # "length", "period", "amplitude", "gamma" or "shape"
    values: tuple[float, ...]


class Kernel(BaseKernel):
    """A kernel that runs on the engine."""

    __array_ufunc__ = None  # so that a NumPy number times a kernel reaches __rmul__

    def __call__(self, X: Any, Z: Any = None, *, out: Array | None = None) -> Array:
        """The Gram matrix k(X, Z) of shape (N, M), in X's dtype. Z defaults to X."""
        X, Z = read_pair(X, Z, self)
        shape = X.shape[0], Z.shape[0]
        if out is None:
            size = float(X.dtype.itemsize) * shape[0] * shape[1]
            require_memory(size, "This kernel matrix", "Make it a block at a time.")
            return self._fill(X, Z, np.empty(shape, X.dtype))
        check_out(out, X, Z)
        target = np.asarray(out)
        if target.flags.forc and target.flags.aligned and not _overlaps(target, X, Z):
            self._fill(*((X, Z, target) if target.flags.c_contiguous else (Z, X, target.T)))
        else:
            out[...] = self._fill(X, Z, np.empty(shape, X.dtype))
        return out

    def __add__(self, other: Any) -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Any) -> "Kernel":
        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, float(other)) if isinstance(other, Real) else NotImplemented

    __rmul__ = __mul__

    @abstractmethod
    def _emit(self, expression: Expression) -> None:
        """Append the instructions that leave this kernel's tile on top of the stack."""

    @abstractmethod
    def parameters(self) -> list[Parameter]:
        """What can be learnt, in a fixed order."""

    @abstractmethod
    def with_parameters(self, values: Iterator[float]) -> "Kernel":
        """The same kernel with new values, drawn in the order of `parameters`."""

    @abstractmethod
    def _gradient(self, X: Array, Z: Array, G: Array) -> list[float]:
        """Σ G ∘ ∂k(X, Z)/∂log θ for each value θ in `parameters`."""

    def _matrix(self, X: Any, Z: Any) -> Array:
        return self._fill(X, Z, np.empty((X.shape[0], Z.shape[0])))

    @property
    def is_stationary(self) -> bool:
        """Whether it depends on x − z alone."""
        return all(part.is_stationary for part in vars(self).values() if isinstance(part, Kernel))

    def check_names(self, names: Names) -> None:
        """Refuse parameters that are labelled with these columns, but in another order."""
        for part in vars(self).values():
            if isinstance(part, Kernel):
                part.check_names(names)

    def _fill(self, X: Any, Z: Any, out: Array) -> Array:
        if not (stays_sparse(X) or stays_sparse(Z)):
            return pairwise.matrix(*compile_expression(self, X.shape[1]).operands(X, Z), out)
        expression = Expression(self, X.shape[1])
        pair = (expression.inputs(_sparse.as_rows(rows)) for rows in (X, Z))
        inputs = list(zip(*pair, expression.scales, strict=True))
        for rows in row_blocks(*out.shape):
            out[rows] = _sparse.evaluate(expression.code, inputs, rows)
        return out

    def _lower(self, X: Any, Z: Any, out: Array) -> Array:
        if stays_sparse(X):
            return super()._lower(X, Z, out)
        expression = compile_expression(self, X.shape[1])
        return pairwise.lower(expression.program, expression.columns(X), out)

    def _apply(self, X: Any, Z: Any, A: Array) -> Array:
        if A.shape[1] > pairwise.MOST_TARGETS or stays_sparse(X) or stays_sparse(Z):
            return super()._apply(X, Z, A)
        return pairwise.apply(*compile_expression(self, X.shape[1]).operands(X, Z), A)


def read_pair(X: Any, Z: Any, kernel: Kernel) -> tuple[Any, Any]:
    """The arguments of a kernel call, checked. One dimension is one feature."""
    if Z is None and is_plain(X) and X.ndim == 2 and in_range(X):
        return X, X
    (X, names), same = read(X, "X"), Z is None or Z is X
    if names:
        kernel.check_names(names)
    pair = {"X": X} if same else {"X": X, "Z": read(Z, "Z", names)[0]}
    for name, rows in pair.items():
        if is_dask(rows):
            raise TypeError(f"{name} is a Dask array; call the kernel on its blocks")
        pair[name] = native(as_columns(rows, name))
        check_values(pair[name], name, names)
    X, Z = pair["X"], pair.get("Z", pair["X"])
    if X.shape[1] != Z.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns, but Z has {Z.shape[1]}")
    return X, Z


def check_out(out: Any, X: Any, Z: Any) -> None:
    shape = X.shape[0], Z.shape[0]
    if not isinstance(out, np.ndarray) or out.shape != shape or out.dtype != X.dtype:
        raise ValueError(f"out must be a NumPy array of shape {shape} and dtype {X.dtype}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")


def _overlaps(out: Array, *inputs: Any) -> bool:
    return any(not is_sparse(rows) and np.may_share_memory(out, rows) for rows in inputs)


@dataclass(frozen=True, repr=False)
class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def parameters(self) -> list[Parameter]:
        return self.left.parameters() + self.right.parameters()

    def with_parameters(self, values: Iterator[float]) -> Kernel:
        return type(self)(self.left.with_parameters(values), self.right.with_parameters(values))


class Sum(_Pair):
    """`left + right`"""

    def _emit(self, expression: Expression) -> None:
        self.left._emit(expression)
        self.right._emit(expression)
        expression.then(programs.ADD)

    def _diagonal(self, X: Any) -> Array:
        return self.left._diagonal(X) + self.right._diagonal(X)

    def _gradient(self, X: Array, Z: Array, G: Array) -> list[float]:
        return self.left._gradient(X, Z, G) + self.right._gradient(X, Z, G)

    def __repr__(self) -> str:
        return f"{self.left} + {self.right}"


def _factor_text(kernel: Kernel) -> str:
    return f"({kernel})" if isinstance(kernel, Sum) else repr(kernel)


class Product(_Pair):
    """`left * right`"""

    def _emit(self, expression: Expression) -> None:
        self.left._emit(expression)
        self.right._emit(expression)
        expression.then(programs.MULTIPLY)

    def _diagonal(self, X: Any) -> Array:
        return self.left._diagonal(X) * self.right._diagonal(X)

    def _gradient(self, X: Array, Z: Array, G: Array) -> list[float]:
        left = self.left._gradient(X, Z, G * self.right._matrix(X, Z))
        return left + self.right._gradient(X, Z, G * self.left._matrix(X, Z))

    def __repr__(self) -> str:
        return f"{_factor_text(self.left)} * {_factor_text(self.right)}"


@dataclass(frozen=True, repr=False)
class Scaled(Kernel):
    """`factor * kernel`"""

    kernel: Kernel
    factor: float

    def __post_init__(self) -> None:
        number(self.factor, "A kernel's factor", zero=False)

    def _emit(self, expression: Expression) -> None:
        self.kernel._emit(expression)
        expression.then(programs.AFFINE, self.factor)

    def _diagonal(self, X: Any) -> Array:
        return self.factor * self.kernel._diagonal(X)

    def parameters(self) -> list[Parameter]:
        return [Parameter("factor", "amplitude", (self.factor,)), *self.kernel.parameters()]

    def with_parameters(self, values: Iterator[float]) -> Kernel:
        return replace(self, factor=next(values), kernel=self.kernel.with_parameters(values))

    def _gradient(self, X: Array, Z: Array, G: Array) -> list[float]:
        own = float(np.einsum("ij,ij", G, self.kernel._matrix(X, Z)))
        return [self.factor * value for value in (own, *self.kernel._gradient(X, Z, G))]

    def __repr__(self) -> str:
        return f"{self.factor!r} * {_factor_text(self.kernel)}"


class Leaf(Kernel):
    """A kernel that is a dataclass of its own parameters."""

    LEARNT: ClassVar[Learnt] = ()

    def _set(self, **values: Any) -> None:
        """Store checked fields, although the dataclass is frozen."""
        vars(self).update(values)

    def parameters(self) -> list[Parameter]:
        return [Parameter(f, kind, tuple(np.ravel(getattr(self, f)))) for f, kind in self.LEARNT]

    def with_parameters(self, values: Iterator[float]) -> Kernel:
        def drawn(old: Any) -> Any:
            return tuple(next(values) for _ in old) if isinstance(old, tuple) else next(values)

        fields = {field: drawn(getattr(self, field)) for field, _ in self.LEARNT}
        return replace(self, **fields)  # type: ignore[type-var]
