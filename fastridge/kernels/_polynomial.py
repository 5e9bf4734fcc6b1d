"""Kernels of the dot product, which have a finite basis."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import combinations_with_replacement
from operator import mul
from typing import Any

import numpy as np

from .._data.arguments import whole_number
from .._data.arrays import dense, is_sparse
from .._data.memory import require_memory
from .._data.products import times
from .._engine.kernel import programs
from .._engine.kernel.monomials import monomials
from .._typing import Array, FloatArray, MatrixLike
from ._bounds import read_parameter
from ._expression import Expression
from ._kernel import Derivative, Kernel, RandomFeatures, read_pair


@dataclass(frozen=True)
class Linear(Kernel):
    """The kernel x·z. Kernel ridge with it is ridge.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.Linear()([[1, 2]], [[3, 4]])
    array([[11.]])
    """

    _is_stationary = False

    def _emit(self, expression: Expression) -> None:
        expression.push(programs.DOT)

    def _diagonal(self, X: Any) -> Array:
        if is_sparse(X):
            return X.astype(np.float64).power(2).sum(axis=1)
        return np.einsum("ij,ij->i", X, X, dtype=np.float64)

    def _derivatives(self, X: Array, Z: Array) -> Iterable[Derivative]:
        return ()

    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        return times(W, Z)

    def _random_features(self, origin: Array, count: int, rng: Any) -> RandomFeatures:
        slopes = rng.standard_normal((len(origin), count))
        return lambda X: times(X, slopes)

    @property
    def _linear_part(self) -> Kernel:
        return self


@dataclass(frozen=True)
class Polynomial(Kernel):
    """The kernel (gamma·x·z + coef0)^degree.

    Parameters
    ----------
    degree : int, default=3
        The highest power, 1 or more.
    gamma : float, default=1.0
        The scale of the dot product, above 0.
    coef0 : float, default=1.0
        The weight of the lower powers, 0 or more. 0 leaves them out.

    Raises
    ------
    ValueError
        If a parameter is out of its range.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.Polynomial(2)([[1, 2]], [[3, 4]])
    array([[144.]])
    """

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 1.0

    _LEARNABLE = (("gamma", "gamma"), ("coef0", "shape"))
    _is_stationary = False

    def __post_init__(self) -> None:
        self._set(
            degree=whole_number(self.degree, "degree"),
            gamma=read_parameter(self.gamma, "gamma"),
            coef0=read_parameter(self.coef0, "coef0", zero=True),  # below 0 it is no kernel
        )

    def _emit(self, expression: Expression) -> None:
        expression.push(programs.DOT)
        expression.then(programs.AFFINE, self.gamma, self.coef0)
        expression.then(programs.POWER, self.degree)

    def _diagonal(self, X: Any) -> Array:
        with np.errstate(over="ignore"):
            return (self.gamma * Linear()._diagonal(X) + self.coef0) ** self.degree

    def _slope(self, products: Array) -> Array:
        """dk/d(gamma·x·z)"""
        return self.degree * (self.gamma * products + self.coef0) ** (self.degree - 1)

    def _derivatives(self, X: Array, Z: Array) -> Iterator[Derivative]:
        products = Linear()._matrix(X, Z)
        H = self._slope(products)
        yield Derivative(H * products, self.gamma)
        yield Derivative(H, self.coef0)

    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        return self.gamma * times(W * self._slope(Linear()._matrix(X, Z)), Z)

    def _random_features(self, origin: Array, count: int, rng: Any) -> RandomFeatures:
        factors = [self.gamma * Linear() + self.coef0] * self.degree
        return reduce(mul, factors)._random_features(origin, count, rng)

    def features(self, X: MatrixLike) -> FloatArray:
        """Compute a basis Φ with ΦΦᵀ = k(X, X): scaled monomials, by rising degree.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (N, D) or (N,)
            Rows. One dimension is one feature.

        Returns
        -------
        ndarray of shape (N, W)
            A column for each monomial; float32 if X is, and otherwise float64.

        Raises
        ------
        ValueError
            If a value is not finite.
        MemoryError
            If the basis would not fit in memory.

        Examples
        --------
        >>> import fastridge as fr
        >>> fr.Polynomial(2).features([3.0]).round(3)
        array([[1.   , 4.243, 9.   ]])
        """
        _, rows, _ = read_pair(self, X, None)
        return self._basis(rows, rows.dtype)

    def _basis_size(self, D: int) -> int:
        """The number of monomials in D features."""
        return math.comb(D + self.degree - (self.coef0 == 0), self.degree)

    def _basis(self, X: Any, dtype: Any = np.float64) -> Array:
        N, D = X.shape
        size = math.comb(D + self.degree, self.degree)
        require_memory(min(8 * (N + 40) * size, 1e300), "The polynomial basis", 'Use route="dual".')
        features = monomials(np.asarray(dense(X), dtype), *_monomial_recurrence(self, D))
        return features if self.coef0 else features[:, -self._basis_size(D) :]

    def _basis_gradient(self, X: Array, W: Array) -> Array:
        """(N, D): Σⱼ W[i, j]·∂Φ[i, j]/∂X[i], by running the recurrence backwards."""
        steps, factors = _monomial_recurrence(self, X.shape[1])
        values, gradient = monomials(X, steps, factors), np.zeros(X.shape)
        values[:, 0] = 1  # its weight is in the factors of the next degree
        adjoints = np.zeros(values.shape)
        adjoints[:, -W.shape[1] :] = W
        for j in range(len(steps) - 1, 0, -1):
            (earlier, feature), adjoint = steps[j], factors[j] * adjoints[:, j]
            gradient[:, feature] += adjoint * values[:, earlier]
            adjoints[:, earlier] += adjoint * X[:, feature]
        return gradient


@lru_cache(maxsize=16)
def _monomial_recurrence(kernel: Polynomial, D: int) -> tuple[Any, Array]:
    """Each monomial as an earlier one times a feature, and the factor that gives it its weight."""
    constant = kernel.coef0 or 1.0  # without one, only the monomials of full degree are kept
    index: dict[tuple[int, ...], int] = {(): 0}
    steps = [(0, 0)]
    factors = [constant ** (kernel.degree / 2)]
    for degree in range(1, kernel.degree + 1):
        for term in combinations_with_replacement(range(D), degree):
            index[term] = len(steps)
            steps.append((index[term[:-1]], term[-1]))
            ways = (kernel.degree - degree + 1) / term.count(term[-1])
            factors.append(math.sqrt(ways * kernel.gamma / constant))
    factors[1 : D + 1] = [factor * factors[0] for factor in factors[1 : D + 1]]
    return np.array(steps), np.array(factors)
