"""The rows as a model sees them, and the fit in the caller's units."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg

from ._arrays import _ROUNDING, Array, _blocks, _dense, _matrix, _noise, _norms, _slopes
from ._kernels import gram

if TYPE_CHECKING:
    from .._typing import MatrixLike


@dataclass(frozen=True)
class Fit:
    """The model that `reference.solve` returns.

    Attributes
    ----------
    coef : ndarray of shape (D,) or (D, T), or None
        The coefficients. None with a kernel.
    intercept : float or ndarray of shape (T,)
        0 with ``intercept=False``.
    dual_coef : ndarray of shape (N,) or (N, T), or None
        Each training row's coefficient, with a kernel.
    predict : callable
        From rows (M, D) to predictions (M,) or (M, T).

    Examples
    --------
    >>> from fastridge import reference
    >>> reference.solve([0, 1, 2, 3], [1, 3, 5, 7], l2=5).predict([4])
    array([6.5])
    """

    coef: Array | None
    intercept: float | Array
    dual_coef: Array | None
    predict: Callable[["MatrixLike"], Array]

    def predict_gradient(self, X: "MatrixLike") -> Array:
        """Compute the gradient of `predict`, by central differences, to about 7 digits.

        Parameters
        ----------
        X : array-like of shape (M, D)
            New rows.

        Returns
        -------
        ndarray of shape (M, D) or (M, D, T)
            The gradients.

        Examples
        --------
        >>> from fastridge import reference
        >>> reference.solve([0, 1, 2, 3], [1, 3, 5, 7], l2=5).predict_gradient([4]).round(3)
        array([[1.]])
        """
        return _slopes(self.predict, _matrix(X))


class _Mean:
    """Weighted column means in two parts: the second is the mean of what the first leaves."""

    def __init__(self, X: Array, weights: Array) -> None:
        shares, is_uniform = weights / weights.sum(), (X[0] == X).all(axis=0)
        self.first = np.where(is_uniform, X[0], shares @ X)
        self.second = shares @ (X - self.first)
        self.value = self.first + self.second
        self.variance = shares @ self.remove(X) ** 2
        self.constant = is_uniform | (self.variance < (_ROUNDING * self.value) ** 2)

    def remove(self, X: Array) -> Array:
        return X - self.first - self.second


class _Data:
    """The rows of positive weight, and the way between the caller's units and the model's."""

    def __init__(
        self,
        X: Any,
        y: Any,
        weights: Any,
        intercept: bool,
        standardize: bool,
        kernel: Any,
        trend: Any = None,
    ) -> None:
        X, y = _matrix(X), _dense(y)
        weights = np.ones(len(X)) if weights is None else _dense(weights)
        self.kept = weights > 0
        self.X = X[self.kept]
        self.Y = _matrix(y)[self.kept]
        self.weights = weights[self.kept]
        self.intercept = bool(intercept)
        self.standardize = standardize
        self.kernel = kernel
        everything = isinstance(trend, str) and trend == "all"
        self.trend = (
            list(range(X.shape[1]))
            if everything
            else np.ravel([] if trend is None else trend).astype(int).tolist()
        )
        self.one_target = y.ndim == 1
        self.x_mean = _Mean(self.X, self.weights)
        self.y_mean = _Mean(self.Y, self.weights)
        self.scale = np.ones(X.shape[1])
        if standardize:
            self.scale = np.where(self.x_mean.constant, 1, np.sqrt(self.x_mean.variance))

    def reweighted(self, weights: Array) -> "_Data":
        """With the same scaling and the same kernel."""
        other = copy.copy(self)
        other.weights, other.y_mean = weights, _Mean(self.Y, weights)
        if self.kernel is None or not self.standardize:
            other.x_mean = _Mean(self.X, weights)
        return other

    def rows(self, X: Any) -> Array:
        X = _dense(X)
        return X.reshape(-1, len(self.scale)) if X.ndim < 2 else X

    def centre(self, X: Array) -> Array:
        return self.x_mean.remove(X) if self.intercept else X

    def penalised(self, D: int) -> Array:
        flags = np.ones(D, bool)
        flags[self.trend] = False
        return flags

    def border(self, X: Array) -> Array:
        """Any ones for the intercept, and then the trend's columns."""
        trend = self.centre(X)[:, self.trend] if self.trend else X[:, :0]
        return np.hstack([np.ones((len(X), int(self.intercept))), trend])

    def joined(self, features: Callable[[Array], Array], X: Array) -> Array:
        return np.hstack([features(self.kernel_input(X)), X[:, self.trend]])

    def least_squares(self) -> tuple[Array, Array]:
        """A and B such that the loss, with the intercept solved for, is ‖B − AW‖²."""
        root = np.sqrt(self.weights)[:, None]
        X, Y = (
            np.where(mean.constant, 0, mean.remove(M)) if self.intercept else M
            for M, mean in ((self.X, self.x_mean), (self.Y, self.y_mean))
        )
        if not self.intercept:
            X = np.where(self.x_mean.constant, self.x_mean.value, X)
        return root * X / self.scale, root * Y

    def sizes(self, A: Array, l2: Array) -> Array:
        """The scale of the rounding error in each column of A: its norm, or a far larger offset.

        The offset is left out where the penalties keep a fit from chasing its rounding.
        """
        offsets = np.sqrt(self.weights.sum()) * abs(self.x_mean.value) / self.scale
        sizes = np.maximum(_norms(A), offsets * _ROUNDING / _noise(A))
        if l2.any() and (sizes > _norms(A)).any() and len(l2) <= 2 * len(A) + 300:
            stacked = np.vstack([A, np.diag(np.sqrt(l2))]) / np.hypot(sizes, np.sqrt(l2))
            if linalg.svdvals(stacked)[-1] < _noise(A):
                return sizes
        return np.where(l2 > 0, _norms(A), sizes)

    def kernel_input(self, X: Array) -> Array:
        return self.centre(X) / self.scale if self.standardize else X

    def cross(self, X: Array) -> Array:
        """The kernel between X and the training rows."""
        if isinstance(self.kernel, str):
            return X[:, self.kept]
        return gram(self.kernel, self.kernel_input(X), self.kernel_input(self.X))

    def mapped(self, features: Callable[[Array], Array]) -> "_Data":
        Phi, trend = self.joined(features, self.X), range(-len(self.trend), 0)
        return _Data(Phi, self._shaped(self.Y), self.weights, self.intercept, False, None, trend)

    def linear_fit(self, W: Array) -> Fit:
        coef = W / self.scale[:, None]
        offset = self.intercept * self.y_mean.value

        def predict(X: Any) -> Array:
            return self._shaped(self.centre(self.rows(X)) @ coef + offset)

        return Fit(self._shaped(coef), predict(np.zeros((1, len(coef))))[0], None, predict)

    def dual_fit(self, dual: Array, b: Array) -> Fit:
        def predict(X: Any) -> Array:
            X = self.rows(X)
            kernel_part = np.vstack([self.cross(X[s]) @ dual for s in _blocks(len(X))])
            return self._shaped(kernel_part + self.border(X) @ b)

        at_zero = self.border(np.zeros((1, len(self.scale)))) @ b
        return Fit(None, self._shaped(at_zero)[0], self._every_row(dual), predict)

    def mapped_fit(self, fit: Fit, features: Callable[[Array], Array], l2: Any) -> Fit:
        def predict(X: Any) -> Array:
            return fit.predict(self.joined(features, self.rows(X)))

        residuals = self.weights[:, None] * (self.Y - _matrix(predict(self.X)))
        dual = self._every_row(residuals / l2) if np.all(l2) else None
        return Fit(None, fit.intercept, dual, predict)

    def _every_row(self, values: Array) -> Array:
        padded = np.zeros((len(self.kept), values.shape[1]))
        padded[self.kept] = values
        return self._shaped(padded)

    def _shaped(self, values: Array) -> Array:
        return values[:, 0] if self.one_target else values
