"""The base class of the kernels that run on the engine."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._data import arrays, memory
from .._data.frames import Names
from .._data.products import times
from .._engine.kernel import pairwise
from .._engine.runtime import workspace
from .._typing import Array, FloatArray, MatrixLike
from . import _sparse
from ._base_kernel import BaseKernel, Parametrised, row_blocks
from ._bounds import moved
from ._expression import Expression, compile_expression
from ._sparse import stays_sparse

Learnable = tuple[tuple[str, str], ...]  # each field's name, and its `Parameter.kind`
RandomFeatures = Callable[[Array], Array]  # from rows (M, D) to (M, count)


class Parameter(NamedTuple):
    """A hyperparameter. From its `kind` and the data, learning picks its starts and bounds."""

    path: tuple[str, ...]  # of attributes
    kind: str  # "length", "period", "amplitude", "gamma" or "shape"
    values: tuple[float, ...]
    columns: Any  # of X, that its kernel reads


class Derivative(NamedTuple):
    """∂K/∂log θ = factor·H. For several θ at once, H[i, j] is multiplied by U[i, θ]·V[j, θ]."""

    H: Array  # (N, M)
    factor: float = 1.0
    U: Array | None = None  # (N, values, rank)
    V: Array | None = None  # (M, values, rank)

    def contracted(self, S: Array) -> Array:
        """Σ S ∘ ∂K, for each θ. H is overwritten."""
        H, factor, U, V = self
        if U is None or V is None:
            return factor * np.einsum("ij,ij", S, H)
        products = times(np.multiply(H, S, out=H), V.reshape(len(V), -1)).reshape(U.shape)
        return factor * np.einsum("ipr,ipr->p", U, products)


class Kernel(BaseKernel, Parametrised):
    """The base class of the exact kernels, which are immutable values.

    Calling a kernel gives its Gram matrix. Sums, products and positive multiples are kernels too,
    and a positive number may be added.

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
    _LEARNABLE: ClassVar[Learnable] = ()
    _PARTS: ClassVar[tuple[str, ...]] = ()  # the fields that are kernels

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
        kernel, X, Z = read_pair(self, X, Z)
        return kernel._gram(X, Z, out)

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

    def __add__(self, other: "Kernel | float") -> "Kernel":
        from ._algebra import Constant, Sum

        if isinstance(other, Kernel):
            return Sum(self, other)
        if not isinstance(other, float | Real):
            return NotImplemented
        return Sum(self, Constant(other)) if other else self

    __radd__ = __add__

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        from ._algebra import Product, Scaled

        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, other) if isinstance(other, float | Real) else NotImplemented

    __rmul__ = __mul__

    def on(self, columns: int | str | Iterable[int | str]) -> "Kernel":
        """Make the same kernel on some of X's columns alone.

        Parameters
        ----------
        columns : int, str or iterable of them
            Positions, or the names in a data frame. Length scales follow their order.

        Returns
        -------
        Kernel
            It takes rows with all of X's columns.

        Examples
        --------
        >>> import fastridge as fr
        >>> (fr.RBF(1.0).on(0) + fr.Linear().on([1, 2]))([[9, 1, 2]])
        array([[6.]])
        """
        from ._algebra import OnColumns

        return OnColumns(self, columns)

    @property
    def terms(self) -> tuple["Kernel", ...]:
        """The kernels that this is the sum of, in the order written; or itself alone."""
        return (self,)

    # Each kind of kernel defines these.

    @abstractmethod
    def _emit(self, expression: Expression) -> None:
        """Append the instructions that leave this kernel's tile on top of the stack."""

    @abstractmethod
    def _derivatives(self, X: Array, Z: Array) -> Iterable[Derivative]:
        """Of k(X, Z), in the order of `_parameters`. The caller may overwrite each H."""

    @abstractmethod
    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        """(N, D): Σⱼ W[i, j]·∂k(X[i], Z[j])/∂X[i]."""

    @abstractmethod
    def _random_features(self, origin: Array, count: int, rng: Any) -> RandomFeatures:
        """Functions φ of mean 0, with E[φ(x)·φ(z)] = k(x, z). `origin` (D,) is near the rows."""

    # These follow from the fields.

    def _set(self, **values: Any) -> None:
        """Store checked fields, although the dataclass is frozen."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _parts(self) -> Iterator["Kernel"]:
        return (getattr(self, name) for name in self._PARTS)

    def _map(self, change: Callable[["Kernel"], "Kernel"], **fields: Any) -> "Kernel":
        """The same, with a change to each of its parts, and these other fields."""
        fields |= {name: change(getattr(self, name)) for name in self._PARTS}
        return replace(self, **fields) if fields else self  # type: ignore[type-var]

    def _at(self, path: Iterable[str]) -> Any:
        return reduce(getattr, path, self)

    def _parameters(self, columns: Array) -> list[Parameter]:
        """The hyperparameters that can be learnt, in a fixed order."""
        found = []
        for name, kind in self._LEARNABLE:
            value = getattr(self, name)
            values = value if isinstance(value, tuple) else (value,)
            found.append(Parameter((name,), kind, values, columns))
        for name in self._PARTS:
            inner = getattr(self, name)._parameters(columns)
            found += [parameter._replace(path=(name, *parameter.path)) for parameter in inner]
        return found

    def _with_values(self, values: Iterator[float]) -> "Kernel":
        """The same kernel with new values, drawn in the order of `_parameters`."""

        def drawn(old: Any) -> Any:
            return tuple(map(drawn, old)) if isinstance(old, tuple) else moved(old, next(values))

        own = {name: drawn(getattr(self, name)) for name, _ in self._LEARNABLE}
        return self._map(lambda part: part._with_values(values), **own)

    def _for_columns(self, names: Names) -> "Kernel":
        """The kernel for an X with these column names."""
        parts = [part._for_columns(names) for part in self._parts()]
        if all(new is old for new, old in zip(parts, self._parts(), strict=True)):
            return self
        return self._map(lambda _: parts.pop(0))

    def _with_amplitudes(self) -> "Kernel":
        """The same kernel, with a factor on each term of a sum."""
        return self._map(lambda part: part._with_amplitudes())

    @property
    def _amplitude(self) -> tuple[str, ...] | None:
        """The path to a parameter that multiplies the whole kernel."""
        return None

    @property
    def _is_stationary(self) -> bool:
        """Whether it depends on x − z alone."""
        return all(part._is_stationary for part in self._parts())

    @property
    def _linear_part(self) -> "Kernel | None":
        """Its linear terms, if all the others are stationary. With an intercept, the model then
        does not depend on X's origin."""
        return None

    def _diagonal_gradient(self, X: Array) -> Array | float:
        """(N, D): half the gradient of k(x, x)."""
        if self._is_stationary:
            return 0.0
        blocks = (X[rows] for rows in row_blocks(len(X), 1, 64))
        return np.vstack([self._input_gradient(B, B, np.eye(len(B))) for B in blocks])

    def _matrix(self, X: Any, Z: Any) -> Array:
        return self._fill(X, Z, workspace.empty((X.shape[0], Z.shape[0])))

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


def read_pair(kernel: Kernel, X: Any, Z: Any) -> tuple[Kernel, Any, Any]:
    """The kernel for these columns, and its checked arguments. One dimension is one feature."""
    if Z is None and arrays.is_contiguous_float(X) and X.ndim == 2 and arrays.in_range(X):
        return kernel, X, X
    (X, names), same = arrays.read(X, "X"), Z is None or Z is X
    pair = {"X": X} if same else {"X": X, "Z": arrays.read(Z, "Z", names)[0]}
    for name, rows in pair.items():
        if arrays.is_dask(rows):
            raise TypeError(f"{name} is a Dask array; call the kernel on its blocks")
        pair[name] = arrays.as_unit_stride(arrays.as_columns(rows, name))
        arrays.check_values(pair[name], name, names)
    X, Z = pair["X"], pair.get("Z", pair["X"])
    if X.shape[1] != Z.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns, but Z has {Z.shape[1]}")
    return kernel._for_columns(names) if names else kernel, X, Z


def check_out(out: Any, X: Any, Z: Any) -> None:
    shape = X.shape[0], Z.shape[0]
    if not isinstance(out, np.ndarray) or out.shape != shape or out.dtype != X.dtype:
        raise ValueError(f"out must be a NumPy array of shape {shape} and dtype {X.dtype}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")


def _overlaps(out: Array, *inputs: Any) -> bool:
    return any(not arrays.is_sparse(rows) and np.may_share_memory(out, rows) for rows in inputs)
