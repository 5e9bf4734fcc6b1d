"""Kernels of the distance r = ‖(x − z) / length_scale‖."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._data.arguments import NUMBER, check_sign, number, one_of
from .._data.arrays import is_sparse, read_floats
from .._data.frames import Names, is_labelled
from .._data.products import ninther
from .._engine.blas.gemm import matmul
from .._engine.kernel import programs
from .._engine.runtime.views import Array, filled
from ._algebra import Leaf, Learnt
from ._expression import Expression


@dataclass(frozen=True)
class _Stationary(Leaf):
    length_scale: Any

    LEARNT: ClassVar[Learnt] = (("length_scale", "length"),)
    is_stationary = True

    def __post_init__(self) -> None:
        if isinstance(self.length_scale, NUMBER):
            self._set(length_scale=number(self.length_scale, "length_scale", zero=False))
            return
        if is_labelled(self.length_scale):
            self._set(labels=tuple(self.length_scale.index))
        values = read_floats(self.length_scale, "length_scale")
        check_sign(values, "length_scale", zero=False)
        if values.ndim > 1 or not values.size:
            raise ValueError(
                f"length_scale must be one number or one per feature, not {values.shape}"
            )
        self._set(length_scale=tuple(values.tolist()) if values.ndim else float(values))

    def check_names(self, names: Names) -> None:
        labels = vars(self).get("labels", names)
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
        self._shape(expression)

    def _diagonal(self, X: Any) -> Array:
        return filled(X.shape[0], 1.0)

    @abstractmethod
    def _shape(self, expression: Expression) -> None:
        """Turn r² into the kernel."""

    @abstractmethod
    def _slope(self, X: Array, Z: Array) -> Array:
        """−2·dk/d(r²)"""

    def _squared_distances(self, X: Array, Z: Array) -> Array:
        return _SquaredDistance(self.length_scale)._matrix(X, Z)

    def _gradient(self, X: Array, Z: Array, G: Array) -> list[float]:
        H = self._slope(X, Z)
        H *= G
        if not isinstance(self.length_scale, tuple):
            return [float(np.einsum("ij,ij", H, self._squared_distances(X, Z)))]
        # Σ H·(x − z)² for every feature, from one product.
        centre = ninther(Z)
        scale = self._inverse_lengths(X.shape[1])
        D = X.shape[1]
        U = (X - centre) * scale
        V = (Z - centre) * scale
        sums = matmul(H, np.hstack([V, V * V, np.ones((len(V), 1))]))
        return (U * (U * sums[:, -1:] - 2 * sums[:, :D]) + sums[:, D:-1]).sum(axis=0).tolist()


class _SquaredDistance(_Stationary):
    def _shape(self, expression: Expression) -> None:
        pass

    def _slope(self, X: Array, Z: Array) -> Array:
        return np.full((len(X), len(Z)), -2.0)


@dataclass(frozen=True)
class RBF(_Stationary):
    """exp(−r²/2). `length_scale` is one number, or one per feature, in the units of X."""

    def _shape(self, expression: Expression) -> None:
        expression.then(programs.GAUSSIAN)

    def _slope(self, X: Array, Z: Array) -> Array:
        return self._matrix(X, Z)


@dataclass(frozen=True)
class Matern(_Stationary):
    """The Matérn kernel. Its functions have `nu` − ½ derivatives; `nu` is 0.5, 1.5 or 2.5."""

    nu: float = 2.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(nu=float(one_of(self.nu, "nu", (0.5, 1.5, 2.5))))

    def _shape(self, expression: Expression) -> None:
        expression.then(programs.MATERN, 2 * self.nu, 1 / 3 if self.nu == 2.5 else 0.0)

    def _slope(self, X: Array, Z: Array) -> Array:
        if self.nu == 0.5:
            r = np.sqrt(self._squared_distances(X, Z))
            return np.divide(self._matrix(X, Z), r, out=np.zeros_like(r), where=r > 0)
        # The slope is the next rougher kernel of the family, at the same √(2ν)·r.
        ratio = self.nu / (self.nu - 1)
        return (ratio * Matern(np.divide(self.length_scale, ratio**0.5), self.nu - 1))._matrix(X, Z)


@dataclass(frozen=True)
class RationalQuadratic(_Stationary):
    """(1 + r²/(2·alpha))^−alpha: a mixture of RBF kernels of all length scales."""

    alpha: float = 1.0

    LEARNT = (("length_scale", "length"), ("alpha", "shape"))

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(alpha=number(self.alpha, "alpha", zero=False))

    def _shape(self, expression: Expression) -> None:
        expression.then(programs.RATIONAL, self.alpha)

    def _slope(self, X: Array, Z: Array) -> Array:
        return self._matrix(X, Z) / (1 + self._squared_distances(X, Z) / (2 * self.alpha))

    def _gradient(self, X: Array, Z: Array, G: Array) -> list[float]:
        u = self._squared_distances(X, Z) / (2 * self.alpha)
        change = np.einsum("ij,ij,ij", G, self._matrix(X, Z), u / (1 + u) - np.log1p(u))
        return [*super()._gradient(X, Z, G), self.alpha * float(change)]


@dataclass(frozen=True)
class Periodic(Leaf):
    """exp(−2 Σⱼ sin²(π(xⱼ − zⱼ)/period) / length_scale²). The length scale has no units."""

    length_scale: float
    period: float

    LEARNT = (("length_scale", "shape"), ("period", "period"))

    def __post_init__(self) -> None:
        self._set(**{f: number(getattr(self, f), f, zero=False) for f, _ in self.LEARNT})

    def _circle(self, X: Any) -> Array:
        """Sines, then cosines: on these the kernel is RBF."""
        if is_sparse(X):
            from scipy.sparse import hstack

            sines, cosines = X.copy(), X.copy()
            values = self._circle(X.data[:, None]) - [0, 1]  # so that 0 stays 0
            sines.data, cosines.data = values.T.copy()
            return hstack([sines, cosines], format="csr")
        phase = np.fmod(X, self.period, dtype=np.float64)  # which is exact
        angle = phase * (2 * np.pi / self.period)
        return np.concatenate([np.sin(angle), np.cos(angle)], axis=1)

    def _emit(self, expression: Expression) -> None:
        expression.push(programs.SQUARED_DISTANCE, 1 / self.length_scale, self._circle, 2)
        expression.then(programs.GAUSSIAN)

    def _diagonal(self, X: Any) -> Array:
        return filled(X.shape[0], 1.0)

    def _gradient(self, X: Array, Z: Array, G: Array) -> list[float]:
        U = self._circle(X)
        V = self._circle(Z)
        centre = ninther(Z)
        # Σ G·k·(x − z)·sin(θx − θz), with the sine of the difference expanded.
        sin, cos = np.hsplit(U, 2)
        x = X - centre
        z = Z - centre
        sums = matmul(G * self._matrix(X, Z), np.hstack([V, np.hstack([z, z]) * V]))
        of_sin, of_cos, of_z_sin, of_z_cos = np.hsplit(sums, 4)
        turn = (sin * (x * of_cos - of_z_cos) - cos * (x * of_sin - of_z_sin)).sum()
        period = float(turn) * 2 * np.pi / (self.period * self.length_scale**2)
        return [*RBF(self.length_scale)._gradient(U, V, G), period]
