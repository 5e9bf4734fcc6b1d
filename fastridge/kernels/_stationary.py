"""Kernels of the distance r = ‖(x − z) / length_scale‖."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .._data import arrays, products
from .._data.arguments import NUMBER, check_sign, number, one_of
from .._data.frames import Names, is_labelled
from .._engine.blas.gemm import matmul
from .._engine.kernel import programs
from .._engine.runtime.views import Array, filled
from ._algebra import Learnable, Primitive
from ._expression import Expression


class _LabelledScales(tuple[float, ...]):
    """Length scales from a pandas series. They apply by position; the labels check that order."""

    labels: Names


def _read_scales(given: Any) -> float | tuple[float, ...]:
    """One length scale or one for each feature, as a hashable value."""
    if isinstance(given, _LabelledScales):
        return given
    if isinstance(given, NUMBER):
        return number(given, "length_scale", zero=False)
    values = check_sign(arrays.read_floats(given, "length_scale"), "length_scale", zero=False)
    if values.ndim > 1 or not values.size:
        raise ValueError(f"length_scale must be one number or one per feature, not {values.shape}")
    if not is_labelled(given):
        return tuple(values.tolist()) if values.ndim else float(values)
    scales = _LabelledScales(values.tolist())
    scales.labels = tuple(given.index)
    return scales


@dataclass(frozen=True)
class _Stationary(Primitive):
    length_scale: ArrayLike

    _LEARNABLE: ClassVar[Learnable] = (("length_scale", "length"),)
    _is_stationary = True

    def __post_init__(self) -> None:
        self._set(length_scale=_read_scales(self.length_scale))

    def _check_names(self, names: Names) -> None:
        labels = getattr(self.length_scale, "labels", names)
        if labels != names and set(labels) == set(names):
            raise ValueError(
                "length_scale is labelled in another order than X's columns; "
                "use length_scale[X.columns]"
            )

    def _inverse_lengths(self, D: int) -> Any:
        if isinstance(self.length_scale, tuple) and len(self.length_scale) != D:
            raise ValueError(
                f"length_scale has {len(self.length_scale)} values, but X has {D} columns"
            )
        return 1 / np.asarray(self.length_scale)

    def _emit(self, expression: Expression) -> None:
        expression.push(programs.SQUARED_DISTANCE, self._inverse_lengths(expression.D))
        self._emit_profile(expression)

    def _diagonal(self, X: Any) -> Array:
        return filled(X.shape[0], 1.0)

    @abstractmethod
    def _emit_profile(self, expression: Expression) -> None:
        """Append the operations that turn r² into k."""

    @abstractmethod
    def _slope(self, X: Array, Z: Array) -> Array:
        """−2·dk/d(r²) for each pair of rows, (N, M)."""

    def _squared_distances(self, X: Array, Z: Array) -> Array:
        return _SquaredDistance(self.length_scale)._matrix(X, Z)

    def _gradient(self, X: Array, Z: Array, G: Array) -> list[float]:
        H = self._slope(X, Z)
        H *= G
        if not isinstance(self.length_scale, tuple):
            return [float(np.einsum("ij,ij", H, self._squared_distances(X, Z)))]
        # Σ H·(x − z)² for every feature, from one product.
        shift = products.ninther(Z)
        scale = self._inverse_lengths(X.shape[1])
        D = X.shape[1]
        U = (X - shift) * scale
        V = (Z - shift) * scale
        sums = matmul(H, np.hstack([V, V * V, np.ones((len(V), 1))]))
        return (U * (U * sums[:, -1:] - 2 * sums[:, :D]) + sums[:, D:-1]).sum(axis=0).tolist()


class _SquaredDistance(_Stationary):
    def _emit_profile(self, expression: Expression) -> None:
        pass

    def _slope(self, X: Array, Z: Array) -> Array:
        return np.full((len(X), len(Z)), -2.0)


@dataclass(frozen=True)
class RBF(_Stationary):
    """The Gaussian kernel exp(−r²/2), where r = ‖(x − z) / length_scale‖.

    Parameters
    ----------
    length_scale : float or array-like of shape (D,)
        The distance, in X's units, over which the function changes: for all features, or for each.
        A pandas series must be in the order of X's columns.

    Raises
    ------
    ValueError
        If a parameter is not finite and positive.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.RBF(2.0)([0], [0, 2, 4]).round(3)
    array([[1.   , 0.607, 0.135]])
    """

    def _emit_profile(self, expression: Expression) -> None:
        expression.then(programs.GAUSSIAN)

    def _slope(self, X: Array, Z: Array) -> Array:
        return self._matrix(X, Z)


@dataclass(frozen=True)
class Matern(_Stationary):
    """The Matérn kernel, for functions that are rougher than those of `RBF`.

    With s = √(2·nu)·‖(x − z) / length_scale‖, it is exp(−s) times 1, 1 + s or 1 + s + s²/3.

    Parameters
    ----------
    length_scale : float or array-like of shape (D,)
        The distance, in X's units, over which the function changes: for all features, or for each.
        A pandas series must be in the order of X's columns.
    nu : {0.5, 1.5, 2.5}, default=2.5
        The smoothness: the functions have nu − ½ derivatives.

    Raises
    ------
    ValueError
        If a length scale is not finite and positive, or `nu` has another value.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.Matern(2.0, nu=0.5)([0], [0, 2, 4]).round(3)
    array([[1.   , 0.368, 0.135]])
    """

    nu: float = 2.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(nu=float(one_of(self.nu, "nu", (0.5, 1.5, 2.5))))

    def _emit_profile(self, expression: Expression) -> None:
        expression.then(programs.MATERN, 2 * self.nu, 1 / 3 if self.nu == 2.5 else 0.0)

    def _slope(self, X: Array, Z: Array) -> Array:
        if self.nu == 0.5:
            r = np.sqrt(self._squared_distances(X, Z))
            return np.divide(self._matrix(X, Z), r, out=np.zeros_like(r), where=r > 0)
        # The slope is the next rougher kernel of the family, at the same √(2ν)·r.
        ratio = self.nu / (self.nu - 1)
        rougher = Matern(np.asarray(self.length_scale) / ratio**0.5, self.nu - 1)
        return (ratio * rougher)._matrix(X, Z)


@dataclass(frozen=True)
class RationalQuadratic(_Stationary):
    """The kernel (1 + r²/(2·alpha))^−alpha, where r = ‖(x − z) / length_scale‖.

    It is a mixture of RBF kernels of all length scales.

    Parameters
    ----------
    length_scale : float or array-like of shape (D,)
        The distance, in X's units, over which the function changes: for all features, or for each.
        A pandas series must be in the order of X's columns.
    alpha : float, default=1.0
        How narrow the mixture is. As it grows, the kernel tends to `RBF`.

    Raises
    ------
    ValueError
        If a parameter is not finite and positive.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.RationalQuadratic(2.0)([0], [0, 2, 4]).round(3)
    array([[1.   , 0.667, 0.333]])
    """

    alpha: float = 1.0

    _LEARNABLE = (("length_scale", "length"), ("alpha", "shape"))

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(alpha=number(self.alpha, "alpha", zero=False))

    def _emit_profile(self, expression: Expression) -> None:
        expression.then(programs.RATIONAL, self.alpha)

    def _slope(self, X: Array, Z: Array) -> Array:
        return self._matrix(X, Z) / (1 + self._squared_distances(X, Z) / (2 * self.alpha))

    def _gradient(self, X: Array, Z: Array, G: Array) -> list[float]:
        u = self._squared_distances(X, Z) / (2 * self.alpha)
        of_alpha = np.einsum("ij,ij,ij", G, self._matrix(X, Z), u / (1 + u) - np.log1p(u))
        return [*super()._gradient(X, Z, G), self.alpha * float(of_alpha)]


@dataclass(frozen=True)
class Periodic(Primitive):
    """The kernel exp(−2 Σⱼ sin²(π(xⱼ − zⱼ)/period) / length_scale²).

    Parameters
    ----------
    length_scale : float
        How smooth the function is within a period. It has no units.
    period : float
        The distance, in X's units, after which the function repeats.

    Raises
    ------
    ValueError
        If a parameter is not finite and positive.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.Periodic(1.0, period=7)([0], [0, 3.5, 7]).round(3)
    array([[1.   , 0.135, 1.   ]])
    """

    length_scale: float
    period: float

    _LEARNABLE = (("length_scale", "shape"), ("period", "period"))

    def __post_init__(self) -> None:
        self._set(**{f: number(getattr(self, f), f, zero=False) for f, _ in self._LEARNABLE})

    def _embed(self, X: Any) -> Array:
        """Each feature as a point on the unit circle, (N, 2D). On these, the kernel is RBF."""
        if arrays.is_sparse(X):
            from scipy.sparse import hstack

            sines, cosines = X.copy(), X.copy()
            values = self._embed(X.data[:, None]) - [0, 1]  # so that 0 stays 0
            sines.data, cosines.data = values.T.copy()
            return hstack([sines, cosines], format="csr")
        phase = np.fmod(X, self.period, dtype=np.float64)  # which is exact
        angle = phase * (2 * np.pi / self.period)
        return np.concatenate([np.sin(angle), np.cos(angle)], axis=1)

    def _emit(self, expression: Expression) -> None:
        expression.push(programs.SQUARED_DISTANCE, 1 / self.length_scale, self._embed, 2)
        expression.then(programs.GAUSSIAN)

    def _diagonal(self, X: Any) -> Array:
        return filled(X.shape[0], 1.0)

    def _gradient(self, X: Array, Z: Array, G: Array) -> list[float]:
        U = self._embed(X)
        V = self._embed(Z)
        shift = products.ninther(Z)
        # Σ G·k·(x − z)·sin(θx − θz), with the sine of the difference expanded.
        sin, cos = np.hsplit(U, 2)
        x = X - shift
        z = Z - shift
        sums = matmul(G * self._matrix(X, Z), np.hstack([V, np.hstack([z, z]) * V]))
        of_sin, of_cos, of_z_sin, of_z_cos = np.hsplit(sums, 4)
        total = (sin * (x * of_cos - of_z_cos) - cos * (x * of_sin - of_z_sin)).sum()
        period = float(total) * 2 * np.pi / (self.period * self.length_scale**2)
        return [*RBF(self.length_scale)._gradient(U, V, G), period]
