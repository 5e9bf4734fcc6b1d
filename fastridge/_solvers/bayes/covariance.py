"""Posterior uncertainty from one Cholesky factor, in units of the prior's variance.

For test rows with some `values` of the basis, each class gives two matrices with a row for each.
Their covariance is plus·plusᵀ − minus·minusᵀ + k(X, X), where the last two terms come together or
not at all.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..._data.products import times
from ..._engine.lapack import trsm
from ..._engine.runtime import workspace
from ..._typing import Array
from ...kernels._base_kernel import row_blocks
from ...kernels._basis import Basis
from ..linalg.saddle_point import SaddlePoint
from ..ridge.kernel import on_basis

MIN_VARIANCE_SHARE = 1e-4  # a variance this far below its prior has lost digits to the subtraction


def squares(A: Array) -> Array:
    return np.einsum("ij,ij->i", A, A)


class Parts(NamedTuple):
    plus: Array
    minus: Array | None


class Draws(NamedTuple):
    """Departures from the posterior's mean, one in each column."""

    weights: Array  # on the basis
    levels: Array
    sources: Array  # the coefficients in feature space, and the standardised noise in sample space


@dataclass
class FeatureCovariance:
    """LLᵀ = XᵀX + diag(l2·factors), for centred features. L's upper triangle is not used."""

    L: Array
    l2: float
    x_mean: Array
    total: float  # of the weights; infinite with no intercept
    basis: Basis | None

    @property
    def width(self) -> int:
        return len(self.L)

    def parts(self, values: Array) -> Parts:
        plus = workspace.empty((len(values), self.width + 1))
        np.subtract(values, self.x_mean, out=plus[:, :-1])
        plus[:, :-1] *= self.l2**0.5
        plus[:, -1] = (self.l2 / self.total) ** 0.5
        trsm.solve(self.L, plus[:, :-1], backward=False)
        # What Nyström's features miss of the kernel keeps its prior variance.
        if self.basis is None or not self.basis.is_approximate:
            return Parts(plus, None)
        return Parts(plus, values[:, : self.basis.functions.width])

    def slopes(self, _: Array, parts: Parts, prior_ratio: float) -> Array:
        """Half the gradient of ‖plus‖² − prior_ratio·‖minus‖² in the values."""
        slopes = trsm.solve(self.L, parts.plus[:, :-1] * self.l2**0.5, forward=False)
        if parts.minus is not None:
            slopes[:, : parts.minus.shape[1]] -= prior_ratio * parts.minus
        return slopes

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        W = trsm.solve(self.L, rng.normal(0, self.l2**0.5, (size, self.width)), forward=False)
        levels = rng.normal(0, (self.l2 / self.total) ** 0.5, size) - W @ self.x_mean
        return Draws(W.T, levels, W.T)

    def coef_root(self) -> Array:
        return trsm.solve(self.L, np.eye(self.width) * self.l2**0.5, backward=False, upper=True)

    def coef_variances(self) -> Array:
        return squares(self.coef_root())


@dataclass
class KernelCovariance:
    """A Gaussian process."""

    system: SaddlePoint
    basis: Basis
    shift: Array = field(default_factory=lambda: np.empty(0))  # of the trend, in the system

    unit = 1.0

    @property
    def width(self) -> int:
        return self.basis.width

    def border(self, values: Array) -> Array:
        F = np.ones((len(values), len(self.system.root)))
        if len(self.shift):
            F[:, : len(self.shift)] = values[:, -len(self.shift) :] - self.shift
        return F

    def parts(self, values: Array) -> Parts:
        border = self.border(values) if len(self.shift) else None
        return Parts(*self.system.project(values[:, : len(self.system.Q)], border))

    def slopes(self, _: Array, parts: Any, __: float) -> Array:
        system, (plus, minus) = self.system, parts
        mix = system.factor.solve(
            (minus + plus @ system.Q.T if plus.size else minus).T, forward=False
        ).T
        return (
            np.hstack([-mix, plus @ system.root[: len(self.shift)].T]) if len(self.shift) else -mix
        )

    def weights(self, A: Array, beta: Array) -> tuple[Array, Array]:
        """On the basis, and levels, from the system's solution."""
        return on_basis(A, beta, self.shift)

    def conditioned(self, prior: Array, rng: np.random.Generator) -> Draws:
        """What to add to functions from the prior, given their values (N, size) at the rows."""
        return _matheron(self, prior, self.row_noise(), rng)

    def row_noise(self) -> Array:
        functions: Any = self.basis.functions
        own = functions.kernel._diagonal(functions.centers)
        return np.maximum(self.system.factor.diagonal() - own, 0)


@dataclass
class SampleCovariance:
    """A linear model through its rows, with no D × D matrix."""

    system: SaddlePoint
    Z: Array  # (N, D): the training rows, less `shift`
    shift: Array
    prior: Array  # (D,): variances, with 0 where the prior is flat
    noise: Array  # (N,)
    unit: float  # the variance that 1 stands for in `prior` and `noise`
    basis: None = None

    @property
    def width(self) -> int:
        return sum(self.Z.shape)

    def border(self, X: Array, one: float = 1.0) -> Array:
        """For rows less `shift`."""
        free = X[:, self.prior == 0]
        return np.hstack([free, np.full((len(X), len(self.system.root) - free.shape[1]), one)])

    def _predictor(self, X: Array, one: float) -> tuple[Array, Array]:
        """The best linear predictor's weights on the rows, and its Lagrange multipliers."""
        return self.system.solve(times(self.Z, (X * self.prior).T), -self.border(X, one).T)

    def _root(self, X: Array, one: float) -> Array:
        """That predictor's error, as a sum of squares in which nothing cancels."""
        mix = self._predictor(X, one)[0]
        missed = (X - times(self.Z.T, mix).T) * np.sqrt(self.prior)
        return np.hstack([missed, mix.T * np.sqrt(self.noise)]) * self.unit**0.5

    def parts(self, values: Array) -> Parts:
        return Parts(self._root(values - self.shift, 1.0), None)

    def slopes(self, values: Array, *_: Any) -> Array:
        X = values - self.shift
        return self.unit * (X * self.prior - self.weights(*self._predictor(X, 1.0))[0].T)

    def weights(self, A: Array, beta: Array) -> tuple[Array, Array]:
        W, free = self.prior[:, None] * times(self.Z.T, A), np.flatnonzero(self.prior == 0)
        W[free] = beta[: len(free)]
        return W, beta[len(free) :].sum(axis=0) - np.einsum("j,jk->k", self.shift, W)

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        W = np.sqrt(self.unit * self.prior)[:, None] * rng.standard_normal((len(self.prior), size))
        moves, levels, sources = _matheron(self, times(self.Z, W), self.noise, rng)
        return Draws(W + moves, levels - np.einsum("j,jk->k", self.shift, W), sources)

    def _axes(self, columns: Array) -> Array:
        return (columns[:, None] == np.arange(len(self.prior))).astype(np.float64)

    def coef_root(self) -> Array:
        return self._root(np.eye(len(self.prior)), 0.0)

    def coef_variances(self) -> Array:
        border = np.zeros((len(self.prior), len(self.system.root)))
        plus, minus = self.system.project((self.Z * self.prior).T, border)
        variances = self.prior + squares(plus) - squares(minus)
        redo = np.flatnonzero(variances <= MIN_VARIANCE_SHARE * self.prior)  # flat priors too
        variances *= self.unit
        for some in row_blocks(len(redo), self.width):
            variances[redo[some]] = squares(self._root(self._axes(redo[some]), 0.0))
        return variances


Covariance = FeatureCovariance | KernelCovariance | SampleCovariance


def _matheron(
    covariance: KernelCovariance | SampleCovariance, prior: Array, noise: Array, rng: Any
) -> Draws:
    """Matheron's rule: from a draw of the prior, subtract the fit to its own noisy values."""
    roots, errors = np.sqrt(covariance.unit * noise)[:, None], rng.standard_normal(prior.shape)
    A, beta = covariance.system.solve(-prior - roots * errors)
    return Draws(*covariance.weights(A, beta), errors + roots * A / covariance.unit)
