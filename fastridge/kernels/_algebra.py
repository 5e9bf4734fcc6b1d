"""The kernels that run on the engine: how they are called, combined and learnt."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._data import arguments, arrays, memory
from .._data.frames import Names
from .._engine.kernel import pairwise, programs
from .._engine.runtime import workspace
from .._typing import Array, FloatArray, MatrixLike
from . import _sparse
from ._base_kernel import BaseKernel, row_blocks
from ._expression import Expression, compile_expression
from ._sparse import stays_sparse

Learnable = tuple[tuple[str, str], ...]  # each field's name, and its `Parameter.kind`


class Parameter(NamedTuple):
    """A hyperparameter. From its `kind` and the data, the optimiser picks a start and bounds."""

    name: str
    kind: str  # "length", "period", "amplitude", "gamma" or "shape"
    values: tuple[float, ...]


class Kernel(BaseKernel):
    """The base class of the exact kernels, which are immutable values.

    Calling a kernel gives its Gram matrix. Sums, products and positive multiples are kernels too.

    Examples
    --------
    >>> import fastridge as fr
    >>> kernel = 2.5 * fr.RBF(1.0) + fr.Linear()
    >>> kernel
    2.5 * RBF(length_scale=1.0) + Linear()
    >>> kernel([2.0])
    array([[6.5]])
    """

    __array_ufunc__ = None  # so that a NumPy number times a kernel reaches __rmul__

    def __call__(
        self, X: MatrixLike, Z: MatrixLike | None = None, *, out: FloatArray | None = None
    ) -> FloatArray:
        """Compute the Gram matrix k(X, Z).

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (N, D) or (N,)
            Rows. One dimension is one feature.
        Z : array-like, sparse matrix or data frame of shape (M, D) or (M,), optional
            Other rows. By default, X.
        out : ndarray of shape (N, M), optional
            Where to write the result. It must have the result's dtype.

        Returns
        -------
        ndarray of shape (N, M)
            float32 if X is, and otherwise float64.

        Raises
        ------
        ValueError
            If a value is not finite, the columns of X and Z differ, or `out` does not fit.
        MemoryError
            If the matrix would not fit in memory.

        Examples
        --------
        >>> import fastridge as fr
        >>> fr.Linear()([[1, 0], [1, 2]], [[3, 4]])
        array([[ 3.],
               [11.]])
        """
        return self._gram(*read_pair(X, Z, self), out)

    def _gram(self, X: Any, Z: Any, out: Array | None) -> Array:
        shape = X.shape[0], Z.shape[0]
        if out is None:
            size = float(X.dtype.itemsize) * shape[0] * shape[1]
            memory.require_memory(size, "This kernel matrix", "Make it a block at a time.")
            return self._fill(X, Z, np.empty(shape, X.dtype))
        check_out(out, X, Z)
        target = np.asarray(out)
        if not (target.flags.forc and target.flags.aligned) or _overlaps(target, X, Z):
            out[...] = self._fill(X, Z, np.empty(shape, X.dtype))
        elif target.flags.c_contiguous:
            self._fill(X, Z, target)
        else:
            self._fill(Z, X, target.T)
        return out

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, float(other)) if isinstance(other, float | Real) else NotImplemented

    __rmul__ = __mul__

    @abstractmethod
    def _emit(self, expression: Expression) -> None:
        """Append the instructions that leave this kernel's tile on top of the stack."""

    @abstractmethod
    def _parameters(self) -> list[Parameter]:
        """The hyperparameters that can be learnt, in a fixed order."""

    @abstractmethod
    def _with_parameters(self, values: Iterator[float]) -> "Kernel":
        """The same kernel with new values, drawn in the order of `_parameters`."""

    @abstractmethod
    def _gradient(self, X: Array, Z: Array, G: Array) -> list[float]:
        """Σ G ∘ ∂k(X, Z)/∂log θ for each value θ in `_parameters`."""

    def _matrix(self, X: Any, Z: Any) -> Array:
        return self._fill(X, Z, workspace.empty((X.shape[0], Z.shape[0])))

    @property
    def _is_stationary(self) -> bool:
        """Whether it depends on x − z alone."""
        return all(part._is_stationary for part in vars(self).values() if isinstance(part, Kernel))

    def _check_names(self, names: Names) -> None:
        """Refuse parameters that are labelled with these columns, but in another order."""
        for part in vars(self).values():
            if isinstance(part, Kernel):
                part._check_names(names)

    def _fill(self, X: Any, Z: Any, out: Array) -> Array:
        """Write k(X, Z) into a C-contiguous `out` (N, M)."""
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
        if A.shape[1] > pairwise.MAX_APPLY_TARGETS or stays_sparse(X) or stays_sparse(Z):
            return super()._apply(X, Z, A)
        return pairwise.apply(*compile_expression(self, X.shape[1]).operands(X, Z), A)


def read_pair(X: Any, Z: Any, kernel: Kernel) -> tuple[Any, Any]:
    """The arguments of a kernel call, checked. One dimension is one feature."""
    if Z is None and arrays.is_contiguous_float(X) and X.ndim == 2 and arrays.in_range(X):
        return X, X
    (X, names), same = arrays.read(X, "X"), Z is None or Z is X
    if names:
        kernel._check_names(names)
    pair = {"X": X} if same else {"X": X, "Z": arrays.read(Z, "Z", names)[0]}
    for name, rows in pair.items():
        if arrays.is_dask(rows):
            raise TypeError(f"{name} is a Dask array; call the kernel on its blocks")
        pair[name] = arrays.as_unit_stride(arrays.as_columns(rows, name))
        arrays.check_values(pair[name], name, names)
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
    return any(not arrays.is_sparse(rows) and np.may_share_memory(out, rows) for rows in inputs)


@dataclass(frozen=True, repr=False)
class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def _parameters(self) -> list[Parameter]:
        return self.left._parameters() + self.right._parameters()

    def _with_parameters(self, values: Iterator[float]) -> Kernel:
        return type(self)(self.left._with_parameters(values), self.right._with_parameters(values))


class Sum(_Pair):
    """The kernel ``left + right``.

    Parameters
    ----------
    left, right : Kernel
        The terms.

    Examples
    --------
    >>> import fastridge as fr
    >>> (fr.RBF(1.0) + fr.Linear())([2.0])
    array([[5.]])
    """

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
    """The kernel ``left * right``, whose Gram matrix is the elementwise product of theirs.

    Parameters
    ----------
    left, right : Kernel
        The factors.

    Examples
    --------
    >>> import fastridge as fr
    >>> (fr.Linear() * fr.Linear())([2.0])
    array([[16.]])
    """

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
    """The kernel ``factor * kernel``.

    Parameters
    ----------
    kernel : Kernel
        The kernel to scale.
    factor : float
        The multiplier, which scales the prior's variance.

    Raises
    ------
    ValueError
        If `factor` is not finite and positive.

    Examples
    --------
    >>> import fastridge as fr
    >>> (2.5 * fr.RBF(1.0)).factor
    2.5
    """

    kernel: Kernel
    factor: float

    def __post_init__(self) -> None:
        arguments.number(self.factor, "A kernel's factor", zero=False)

    def _emit(self, expression: Expression) -> None:
        self.kernel._emit(expression)
        expression.then(programs.AFFINE, self.factor)

    def _diagonal(self, X: Any) -> Array:
        return self.factor * self.kernel._diagonal(X)

    def _parameters(self) -> list[Parameter]:
        return [Parameter("factor", "amplitude", (self.factor,)), *self.kernel._parameters()]

    def _with_parameters(self, values: Iterator[float]) -> Kernel:
        return replace(self, factor=next(values), kernel=self.kernel._with_parameters(values))

    def _gradient(self, X: Array, Z: Array, G: Array) -> list[float]:
        of_factor = float(np.einsum("ij,ij", G, self.kernel._matrix(X, Z)))
        return [self.factor * value for value in (of_factor, *self.kernel._gradient(X, Z, G))]

    def __repr__(self) -> str:
        return f"{self.factor!r} * {_factor_text(self.kernel)}"


class Primitive(Kernel):
    """A kernel that is not built from others: a frozen dataclass of its hyperparameters."""

    _LEARNABLE: ClassVar[Learnable] = ()

    def _set(self, **values: Any) -> None:
        """Store checked fields, although the dataclass is frozen."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _parameters(self) -> list[Parameter]:
        fields = self._LEARNABLE
        return [Parameter(f, kind, tuple(np.ravel(getattr(self, f)))) for f, kind in fields]

    def _with_parameters(self, values: Iterator[float]) -> Kernel:
        def drawn(old: Any) -> Any:
            return tuple(next(values) for _ in old) if isinstance(old, tuple) else next(values)

        fields = {field: drawn(getattr(self, field)) for field, _ in self._LEARNABLE}
        return replace(self, **fields)  # type: ignore[type-var]
