"""Kernels of x − z alone."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .._data import arrays, products
from .._data.arguments import NUMBER, check_sign, one_of
from .._data.frames import Names, is_labelled
from .._engine.kernel import programs
from .._engine.runtime.views import Array, filled
from ._bounds import Bounded, read_parameter
from ._expression import Expression
from ._kernel import Derivative, Kernel, Learnable, RandomFeatures
from ._spectra import fourier_features, gamma_frequencies, normal_frequencies


class _LabelledScales(tuple[float, ...]):
    """Length scales from a pandas series. They apply by position; the labels check that order."""

    labels: Names


def _read_scales(given: Any) -> float | tuple[float, ...]:
    """One length scale or one for each feature, as a hashable value."""
    if isinstance(given, _LabelledScales):
        return given
    if isinstance(given, NUMBER):
        return read_parameter(given, "length_scale")
    if isinstance(given, list | tuple) and any(isinstance(v, Bounded) for v in given):
        return tuple(read_parameter(value, "length_scale") for value in given)
    values = check_sign(arrays.read_floats(given, "length_scale"), "length_scale", zero=False)
    if values.ndim > 1 or not values.size:
        raise ValueError(f"length_scale must be one number or one per feature, not {values.shape}")
    if not is_labelled(given):
        return tuple(values.tolist()) if values.ndim else float(values)
    scales = _LabelledScales(values.tolist())
    scales.labels = tuple(given.index)
    return scales


@dataclass(frozen=True)
class _Stationary(Kernel):
    length_scale: ArrayLike

    _LEARNABLE: ClassVar[Learnable] = (("length_scale", "length"),)

    def __post_init__(self) -> None:
        self._set(length_scale=_read_scales(self.length_scale))

    def _for_columns(self, names: Names) -> Kernel:
        labels = getattr(self.length_scale, "labels", names)
        if labels != names and set(labels) == set(names):
            raise ValueError(
                "length_scale is labelled in another order than X's columns; "
                "use length_scale[X.columns]"
            )
        return self

    def _inverse_lengths(self, D: int) -> Any:
        if isinstance(self.length_scale, tuple) and len(self.length_scale) != D:
            raise ValueError(
                f"length_scale has {len(self.length_scale)} values, but X has {D} columns"
            )
        return 1 / np.asarray(self.length_scale)

    def _diagonal(self, X: Any) -> Array:
        return filled(X.shape[0], 1.0)

    @abstractmethod
    def _frequencies(self, D: int, count: int, rng: Any) -> tuple[Array, Array]:
        """Draws (D, count) from the spectrum at a length scale of 1, and their weights."""

    def _random_features(self, origin: Array, count: int, rng: Any) -> RandomFeatures:
        frequencies, weights = self._frequencies(len(origin), count, rng)
        inverse = self._inverse_lengths(len(origin))
        return fourier_features(origin, (frequencies.T * inverse).T, weights, rng)


class _Radial(_Stationary):
    """A function of the distance r = ‖(x − z) / length_scale‖."""

    def _emit(self, expression: Expression) -> None:
        expression.push(programs.SQUARED_DISTANCE, self._inverse_lengths(expression.D))
        self._emit_profile(expression)

    @abstractmethod
    def _emit_profile(self, expression: Expression) -> None:
        """Append the operations that turn r² into k."""

    @abstractmethod
    def _slope(self, X: Array, Z: Array) -> Array:
        """−2·dk/d(r²) for each pair of rows, (N, M)."""

    def _derivatives(self, X: Array, Z: Array) -> Iterator[Derivative]:
        H = self._slope(X, Z)
        if not isinstance(self.length_scale, tuple):
            yield Derivative(np.multiply(H, squared_distances(X, Z, self.length_scale), out=H))
            return
        shift, scale = products.ninther(Z), self._inverse_lengths(X.shape[1])
        # (u − v)² for every feature, as a product of rank 3.
        U, V = np.ones((len(X), X.shape[1], 3)), np.ones((len(Z), X.shape[1], 3))
        U[..., 1], V[..., 1] = (X - shift) * scale, (Z - shift) * scale
        U[..., 0], V[..., 2] = U[..., 1] ** 2, V[..., 1] ** 2
        U[..., 1] *= -2
        yield Derivative(H, 1.0, U, V)

    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        H = self._slope(X, Z) * W
        pull = products.times(Z.T, H.T, Z[0, :, None]).T - H.sum(axis=1, keepdims=True) * (X - Z[0])
        return pull * self._inverse_lengths(X.shape[1]) ** 2


class _SquaredDistance(_Radial):
    def _emit_profile(self, expression: Expression) -> None:
        pass


def squared_distances(X: Array, Z: Array, length_scale: Any) -> Array:
    return _SquaredDistance(length_scale)._matrix(X, Z)  # type: ignore[abstract]


@dataclass(frozen=True)
class RBF(_Radial):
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

    def _frequencies(self, D: int, count: int, rng: Any) -> tuple[Array, Array]:
        return normal_frequencies(D, count, rng)


@dataclass(frozen=True)
class Matern(_Radial):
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
            r = np.sqrt(squared_distances(X, Z, self.length_scale))
            return np.divide(self._matrix(X, Z), r, out=np.zeros_like(r), where=r > 0)
        return _rougher(self)._matrix(X, Z)

    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        if self.nu > 0.5:
            return super()._input_gradient(X, Z, W)
        # The slope has no bound near a row, so only direct differences keep their digits.
        H, steps = self._slope(X, Z) * W, (z - x[:, None] for x, z in zip(X.T, Z.T, strict=True))
        pull = np.column_stack([np.einsum("ij,ij->i", H, step) for step in steps])
        return pull * self._inverse_lengths(X.shape[1]) ** 2

    def _frequencies(self, D: int, count: int, rng: Any) -> tuple[Array, Array]:
        return gamma_frequencies(self.nu, -0.5, D, count, rng)


@lru_cache(maxsize=16)
def _rougher(kernel: Matern) -> Kernel:
    """The slope of a Matérn kernel is the next rougher of the family, at the same √(2ν)·r."""
    ratio = kernel.nu / (kernel.nu - 1)
    return ratio * Matern(np.asarray(kernel.length_scale) / ratio**0.5, kernel.nu - 1)


@dataclass(frozen=True)
class RationalQuadratic(_Radial):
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
        self._set(alpha=read_parameter(self.alpha, "alpha"))

    def _emit_profile(self, expression: Expression) -> None:
        expression.then(programs.RATIONAL, self.alpha)

    def _slope(self, X: Array, Z: Array) -> Array:
        return self._matrix(X, Z) / (
            1 + squared_distances(X, Z, self.length_scale) / (2 * self.alpha)
        )

    def _derivatives(self, X: Array, Z: Array) -> Iterator[Derivative]:
        yield from super()._derivatives(X, Z)
        u = squared_distances(X, Z, self.length_scale) / (2 * self.alpha)
        yield Derivative(self._matrix(X, Z) * (u / (1 + u) - np.log1p(u)), self.alpha)

    def _frequencies(self, D: int, count: int, rng: Any) -> tuple[Array, Array]:
        return gamma_frequencies(self.alpha, 0.5, D, count, rng)


@dataclass(frozen=True)
class Laplacian(_Stationary):
    """The kernel exp(−‖(x − z) / length_scale‖₁).

    Parameters
    ----------
    length_scale : float or array-like of shape (D,)
        The distance, in X's units, over which the function changes: for all features, or for each.
        A pandas series must be in the order of X's columns.

    Raises
    ------
    ValueError
        If a length scale is not finite and positive.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.Laplacian(2.0)([[0, 0]], [[1, 1], [0, 4]]).round(3)
    array([[0.368, 0.135]])
    """

    def _emit(self, expression: Expression) -> None:
        expression.push(programs.ABSOLUTE_DISTANCE, 2 * self._inverse_lengths(expression.D))
        expression.then(programs.GAUSSIAN)

    def _derivatives(self, X: Array, Z: Array) -> Iterator[Derivative]:
        K = self._matrix(X, Z)
        if not isinstance(self.length_scale, tuple):
            yield Derivative(K * np.log(np.maximum(K, 1e-300)), -1.0)
            return
        for x, z, length in zip(X.T, Z.T, self.length_scale, strict=True):
            yield Derivative(K * abs(x[:, None] - z), 1 / length)

    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        H = self._matrix(X, Z) * W
        signs = (np.sign(z - x[:, None]) for x, z in zip(X.T, Z.T, strict=True))
        pull = np.column_stack([np.einsum("ij,ij->i", H, sign) for sign in signs])
        return pull * self._inverse_lengths(X.shape[1])

    def _frequencies(self, D: int, count: int, rng: Any) -> tuple[Array, Array]:
        return rng.standard_cauchy((D, count)), np.ones(count)


@dataclass(frozen=True)
class Periodic(Kernel):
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
        self._set(**{f: read_parameter(getattr(self, f), f) for f, _ in self._LEARNABLE})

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

    def _derivatives(self, X: Array, Z: Array) -> Iterator[Derivative]:
        U, V, K = self._embed(X), self._embed(Z), self._matrix(X, Z)
        yield Derivative(K * squared_distances(U, V, self.length_scale))
        # Σⱼ (x − z)·sin(θx − θz), with the sine of the difference expanded.
        shift, (sin, cos) = products.ninther(Z), np.hsplit(V, 2)
        V = np.hstack([cos, -sin])
        U, V = np.hstack([np.tile(X - shift, 2) * U, U]), np.hstack([V, np.tile(shift - Z, 2) * V])
        yield Derivative(K, self._steepness, U[:, None], V[:, None])

    @property
    def _steepness(self) -> float:
        """−∂log k/∂x, over the sine of the difference in angle."""
        return 2 * np.pi / (self.period * self.length_scale**2)

    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        sums = products.times(self._matrix(X, Z) * W, self._embed(Z))
        (sin, cos), (of_sin, of_cos) = np.hsplit(self._embed(X), 2), np.hsplit(sums, 2)
        return self._steepness * (cos * of_sin - sin * of_cos)

    def _random_features(self, origin: Array, count: int, rng: Any) -> RandomFeatures:
        features = RBF(self.length_scale)._random_features(np.zeros(2 * len(origin)), count, rng)
        return lambda X: features(self._embed(X))
