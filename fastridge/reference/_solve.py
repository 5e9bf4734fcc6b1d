"""`solve`, and the dual system of an exact kernel."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from ._arrays import _BLOCK, Array, _blocks, _matrix, _norms, _penalty
from ._data import Fit, _Data, _Mean
from ._kernels import _feature_map
from ._linear import _solve_linear, _Unpenalised
from ._structured import _solve_blocks

if TYPE_CHECKING:
    from .._typing import ColumnsLike, KernelLike, MatrixLike


def solve(
    X: "MatrixLike",
    y: ArrayLike,
    *,
    l2: ArrayLike | None = None,
    l1: ArrayLike | None = None,
    kernel: "KernelLike | None" = None,
    trend: "ColumnsLike | None" = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    positive: bool = False,
    feature_groups: ArrayLike | None = None,
    joint_targets: bool = False,
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
) -> Fit:
    """Minimise Σ weights·(y − b − x·w)² + Σ l2·w² + Σ l1·|w|, as `fastridge.solve` does.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (N, D) or (N,)
        The training rows.
    y : array-like of shape (N,) or (N, T)
        The targets.
    l2, l1 : float or array-like of shape (D,), (1, T) or (D, T), optional
        The ridge and lasso penalties. By default, 0.
    kernel : Kernel, Nystrom, callable or "precomputed", optional
        By default the model is linear.
    trend : "all", int or iterable of int, optional
        Positions of the columns that enter linearly with no penalty.
    weights : array-like of shape (N,), optional
        One for each row, never rescaled.
    intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    standardize : bool, default=False
        Whether to fit on columns of unit variance. The coefficients keep X's units.
    positive : bool, default=False
        Whether to hold every coefficient at 0 or above.
    feature_groups : array-like of shape (D,), optional
        A label for each feature, for the group lasso.
    joint_targets : bool, default=False
        Whether a feature's coefficients for all the targets are one group.
    bounds : (lower, upper), optional
        For the coefficients. With any of these three, the answer is that of a first-order method.

    Returns
    -------
    Fit
        The reference's own, which is not `fastridge.Fit`.

    Raises
    ------
    ValueError
        If a kernel comes without `l2`, or with `l1` or `positive`.
    numpy.linalg.LinAlgError
        If the kernel matrix plus `l2` is not positive definite.

    Examples
    --------
    >>> from fastridge import reference
    >>> reference.solve([0, 1, 2, 3], [1, 3, 5, 7], l1=4).coef
    array([1.6])
    """
    data = _Data(X, y, weights, intercept, standardize, kernel, trend)
    if kernel is None:
        penalised = data.penalised(data.X.shape[1])[:, None]
        l2, l1 = (_matrix(0 if value is None else value) * penalised for value in (l2, l1))
        if feature_groups is not None or joint_targets or bounds is not None:
            return _solve_blocks(data, l2, l1, feature_groups, joint_targets, bounds)
        return _solve_linear(data, l2, l1, positive)
    if l2 is None or (l1 is not None and np.any(l1)) or positive:
        raise ValueError("a kernel needs l2, and takes neither l1 nor positive")
    l2 = _penalty(l2, 1, data.Y.shape[1])[0]
    features = _feature_map(kernel, data)
    if features is None:
        try:
            return _solve_dual(data, l2)
        except linalg.LinAlgError:  # rounding has made K singular, which its features are not
            if not l2.all() or (features := _feature_map(kernel, data, _BLOCK**2)) is None:
                raise
    mapped = data.mapped(features)
    fit = _solve_linear(mapped, np.outer(mapped.penalised(mapped.X.shape[1]), l2), None, False)
    return data.mapped_fit(fit, features, l2)


class _Dual:
    """The Cholesky factor L of K + l2 / weights."""

    def __init__(self, data: _Data, l2: float) -> None:
        self.data = data
        self.L = L = data.cross(data.X)
        L[np.diag_indices_from(L)] += l2 / data.weights
        for s in _blocks(len(L)):
            L[s.start :, s] -= L[s.start :, : s.start] @ L[s, : s.start].T
            L[s, s] = linalg.cholesky(L[s, s], lower=True)
            L[s.stop :, s] = linalg.solve_triangular(L[s, s], L[s.stop :, s].T, lower=True).T
        self.border = _Unpenalised(F := self.whiten(data.border(data.X)), _norms(F))

    def whiten(self, B: Array, trans: str = "N") -> Array:
        return linalg.solve_triangular(self.L, B, lower=True, trans=trans, check_finite=False)

    def solve(self, Y: Array) -> tuple[Array, Array]:
        """The dual coefficients, and those of the border, to which they are orthogonal."""
        mean = _Mean(Y, self.data.weights)
        V = self.whiten(mean.remove(Y) if self.data.intercept else Y)
        beta = self.border.solve(V)
        beta[: self.data.intercept] += mean.value
        return self.whiten(self.border.project_out(V), "T"), beta


def _solve_dual(data: _Data, l2: Array) -> Fit:
    dual, b = np.empty_like(data.Y), np.empty((data.border(data.X[:1]).shape[1], len(l2)))
    for value in np.unique(l2):
        same = l2 == value
        dual[:, same], b[:, same] = _Dual(data, value).solve(data.Y[:, same])
    return data.dual_fit(dual, b)
