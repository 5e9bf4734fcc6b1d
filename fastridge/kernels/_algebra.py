"""Kernels that are made of others: sums, products, multiples and choices of columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._data.arguments import column_positions, read_columns
from .._data.frames import Names
from .._engine.kernel import programs
from .._engine.runtime.views import filled
from .._typing import Array
from ._bounds import read_parameter
from ._expression import Expression
from ._kernel import Derivative, Kernel, Parameter, RandomFeatures


@dataclass(frozen=True, repr=False)
class _Pair(Kernel):
    left: Kernel
    right: Kernel

    _PARTS = ("left", "right")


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

    @property
    def terms(self) -> tuple[Kernel, ...]:
        """The kernels that this is the sum of, in the order written."""
        return self.left.terms + self.right.terms

    def _emit(self, expression: Expression) -> None:
        self.left._emit(expression)
        self.right._emit(expression)
        expression.then(programs.ADD)

    def _diagonal(self, X: Any) -> Array:
        return self.left._diagonal(X) + self.right._diagonal(X)

    def _derivatives(self, X: Array, Z: Array) -> Iterator[Derivative]:
        yield from self.left._derivatives(X, Z)
        yield from self.right._derivatives(X, Z)

    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        return self.left._input_gradient(X, Z, W) + self.right._input_gradient(X, Z, W)

    def _random_features(self, origin: Array, count: int, rng: Any) -> RandomFeatures:
        left, right = (part._random_features(origin, count, rng) for part in self._parts())
        return lambda X: left(X) + right(X)

    def _with_amplitudes(self) -> Kernel:
        def scaled(part: Kernel) -> Kernel:
            part = part._with_amplitudes()
            return part if isinstance(part, Sum) or part._amplitude else Scaled(part, 1.0)

        return self._map(scaled)

    @property
    def _linear_part(self) -> Kernel | None:
        linear = [part._linear_part for part in self._parts() if not part._is_stationary]
        return None if not linear or None in linear else sum(linear)  # type: ignore[arg-type,return-value]

    def __repr__(self) -> str:
        return f"{self.left} + {self.right}"


def _factor_text(kernel: Kernel) -> str:
    return f"({kernel})" if isinstance(kernel, Sum) else repr(kernel)


def _inner_amplitude(kernel: Kernel) -> tuple[str, ...] | None:
    """For a kernel that is proportional to each of its parts."""
    paths = ((name, getattr(kernel, name)._amplitude) for name in kernel._PARTS)
    return next(((name, *path) for name, path in paths if path), None)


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

    _amplitude = property(_inner_amplitude)

    def _emit(self, expression: Expression) -> None:
        self.left._emit(expression)
        self.right._emit(expression)
        expression.then(programs.MULTIPLY)

    def _diagonal(self, X: Any) -> Array:
        return self.left._diagonal(X) * self.right._diagonal(X)

    def _derivatives(self, X: Array, Z: Array) -> Iterator[Derivative]:
        for one, other in (self.left, self.right), (self.right, self.left):
            K = other._matrix(X, Z)
            for derivative in one._derivatives(X, Z):
                np.multiply(derivative.H, K, out=derivative.H)
                yield derivative

    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        left = self.left._input_gradient(X, Z, W * self.right._matrix(X, Z))
        return left + self.right._input_gradient(X, Z, W * self.left._matrix(X, Z))

    def _random_features(self, origin: Array, count: int, rng: Any) -> RandomFeatures:
        left, right = (part._random_features(origin, count, rng) for part in self._parts())
        return lambda X: left(X) * right(X)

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

    _LEARNABLE = (("factor", "amplitude"),)
    _PARTS = ("kernel",)
    _amplitude = ("factor",)

    def __post_init__(self) -> None:
        self._set(factor=read_parameter(self.factor, "A kernel's factor"))

    def _emit(self, expression: Expression) -> None:
        self.kernel._emit(expression)
        expression.then(programs.AFFINE, self.factor)

    def _diagonal(self, X: Any) -> Array:
        return self.factor * self.kernel._diagonal(X)

    def _derivatives(self, X: Array, Z: Array) -> Iterator[Derivative]:
        yield Derivative(self.kernel._matrix(X, Z), self.factor)
        for derivative in self.kernel._derivatives(X, Z):
            yield derivative._replace(factor=self.factor * derivative.factor)

    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        return self.factor * self.kernel._input_gradient(X, Z, W)

    def _random_features(self, origin: Array, count: int, rng: Any) -> RandomFeatures:
        features = self.kernel._random_features(origin, count, rng)
        return lambda X: self.factor**0.5 * features(X)

    @property
    def _linear_part(self) -> Kernel | None:
        return self.kernel._linear_part and replace(self, kernel=self.kernel._linear_part)

    def __repr__(self) -> str:
        return f"{self.factor!r} * {_factor_text(self.kernel)}"


@dataclass(frozen=True)
class Constant(Kernel):
    """The kernel that is `factor` everywhere, as in ``kernel + 1.0``.

    Parameters
    ----------
    factor : float
        The prior variance of a level that all the rows share.

    Raises
    ------
    ValueError
        If `factor` is not finite and positive.

    Examples
    --------
    >>> import fastridge as fr
    >>> (fr.Linear() + 1.0)([2.0])
    array([[5.]])
    """

    factor: float

    _LEARNABLE = (("factor", "amplitude"),)
    _amplitude = ("factor",)

    def __post_init__(self) -> None:
        self._set(factor=read_parameter(self.factor, "A kernel's constant"))

    def _emit(self, expression: Expression) -> None:
        with expression.on((0,)):
            expression.push(programs.DOT, transform=lambda X: 0 * X)
        expression.then(programs.AFFINE, 0.0, self.factor)

    def _diagonal(self, X: Any) -> Array:
        return filled(X.shape[0], self.factor)

    def _derivatives(self, X: Array, Z: Array) -> Iterator[Derivative]:
        yield Derivative(np.ones((len(X), len(Z))), self.factor)

    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        return np.zeros(X.shape)

    def _random_features(self, origin: Array, count: int, rng: Any) -> RandomFeatures:
        signs = rng.choice([-1.0, 1.0], count) * self.factor**0.5
        return lambda X: np.tile(signs, (len(X), 1))


@dataclass(frozen=True, repr=False)
class OnColumns(Kernel):
    """The kernel ``kernel.on(columns)``.

    Parameters
    ----------
    kernel : Kernel
        The kernel that sees only these columns.
    columns : int, str or iterable of them
        Positions, or the names in a data frame.

    Raises
    ------
    ValueError
        If there is no column, or one is repeated.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.RBF(1.0).on(["east", "north"]).columns
    ('east', 'north')
    """

    kernel: Kernel
    columns: int | str | Iterable[int | str]
    _found: tuple[int, ...] | None = field(default=None, kw_only=True)  # the names' positions

    _PARTS = ("kernel",)
    _amplitude = property(_inner_amplitude)

    def __post_init__(self) -> None:
        self._set(columns=read_columns(self.columns, "columns"))

    def _positions(self, D: int) -> list[int]:
        return column_positions(self._found or self.columns, "The kernel", D, None)

    def _select(self, *matrices: Any) -> Iterator[Any]:
        columns = self._positions(matrices[0].shape[1])
        return (X[:, columns] for X in matrices)

    def _for_columns(self, names: Names) -> Kernel:
        found = column_positions(self.columns, "The kernel", len(names), names)
        inner = self.kernel._for_columns(tuple(names[j] for j in found))
        return replace(self, kernel=inner, _found=tuple(found))

    def _parameters(self, columns: Array) -> list[Parameter]:
        return super()._parameters(columns[self._positions(len(columns))])

    def _emit(self, expression: Expression) -> None:
        with expression.on(self._positions(expression.D)):
            self.kernel._emit(expression)

    def _diagonal(self, X: Any) -> Array:
        return self.kernel._diagonal(*self._select(X))

    def _derivatives(self, X: Array, Z: Array) -> Iterable[Derivative]:
        return self.kernel._derivatives(*self._select(X, Z))

    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        gradient, (left, right) = np.zeros(X.shape), self._select(X, Z)
        gradient[:, self._positions(X.shape[1])] = self.kernel._input_gradient(left, right, W)
        return gradient

    def _random_features(self, origin: Array, count: int, rng: Any) -> RandomFeatures:
        features = self.kernel._random_features(origin[self._positions(len(origin))], count, rng)
        return lambda X: features(*self._select(X))

    @property
    def _linear_part(self) -> Kernel | None:
        return self.kernel._linear_part and replace(self, kernel=self.kernel._linear_part)

    def __repr__(self) -> str:
        text = f"({self.kernel})" if isinstance(self.kernel, _Pair | Scaled) else self.kernel
        return f"{text}.on({list(read_columns(self.columns, 'columns'))})"
