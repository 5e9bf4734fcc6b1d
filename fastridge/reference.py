"""Slow, plain NumPy and SciPy solvers: the oracle behind ``check=True`` and the tests.

Nothing here is shared with the fast side, so the two cannot be wrong in the same way. Inputs are
taken to be valid, and are copied to dense float64.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg, sparse
from scipy.spatial.distance import cdist

if TYPE_CHECKING:
    from ._typing import KernelLike, MatrixLike

__all__ = ["Fit", "Posterior", "gram", "posterior", "solve"]

Array = NDArray[Any]
_EPS = np.finfo(float).eps
# Bounds temporaries, and keeps potrf and syrk far below the size at which OpenBLAS crashes.
_BLOCK = 1024
_ROUNDING = 4 * _EPS  # columns that differ by less than this share of their size do not differ
_NEGLIGIBLE_PENALTY = 1e-10  # of a column's squares: too small to stop a fit chasing rounding


def __dir__() -> list[str]:
    return __all__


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


@dataclass(frozen=True)
class Posterior(Fit):
    """The distribution that `reference.posterior` returns: a `Fit` with its uncertainty.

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
    coef_std : ndarray of shape (D,), or None
        The coefficients' standard deviations. None with a kernel.
    noise_std : float
        As given.
    log_evidence : float
        The log marginal likelihood of y.

    Examples
    --------
    >>> from fastridge import reference
    >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
    >>> result.coef_std.round(3)
    array([0.667])
    """

    noise_std: float
    log_evidence: float
    _rows: Callable[[Any], Array]
    _cov: Callable[[Array], Array]
    _coef_cov: Callable[[Array], Array] | None = None

    def covariance(self) -> Array | None:
        """Compute the covariance of the coefficients.

        Returns
        -------
        ndarray of shape (D, D), or None
            None with a kernel.

        Examples
        --------
        >>> from fastridge import reference
        >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
        >>> result.covariance().round(3)
        array([[0.444]])
        """
        if self.coef is None or self._coef_cov is None:
            return None
        return self._coef_cov(np.eye(len(self.coef)))

    @cached_property
    def coef_std(self) -> Array | None:
        """The coefficients' standard deviations (D,), or None with a kernel."""
        if self.coef is None or self._coef_cov is None:
            return None
        cov, D = self._coef_cov, len(self.coef)
        return np.sqrt(_diagonal(lambda s: cov(np.eye(s.stop - s.start, D, s.start)), D))

    def predict_cov(self, X: "MatrixLike", *, include_noise: bool) -> Array:
        """Compute the joint covariance of the predictions.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (M, D)
            New rows.
        include_noise : bool
            Whether to add the noise of a new observation of weight 1.

        Returns
        -------
        ndarray of shape (M, M)
            The covariance.

        Examples
        --------
        >>> from fastridge import reference
        >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
        >>> result.predict_cov([1.5], include_noise=True)
        array([[5.]])
        """
        cov = self._cov(self._rows(X))
        return cov + include_noise * self.noise_std**2 * np.eye(len(cov))

    def predict_std(self, X: "MatrixLike", *, include_noise: bool) -> Array:
        """Compute the standard deviation of each prediction.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (M, D)
            New rows.
        include_noise : bool
            Whether to add the noise of a new observation of weight 1.

        Returns
        -------
        ndarray of shape (M,)
            The standard deviations.

        Examples
        --------
        >>> from fastridge import reference
        >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
        >>> result.predict_std([1.5], include_noise=False)
        array([1.])
        """
        rows = self._rows(X)
        variance = np.maximum(_diagonal(lambda s: self._cov(rows[s]), len(rows)), 0)
        return np.sqrt(variance + include_noise * self.noise_std**2)


def solve(
    X: "MatrixLike",
    y: ArrayLike,
    *,
    l2: ArrayLike | None = None,
    l1: ArrayLike | None = None,
    kernel: "KernelLike | None" = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    positive: bool = False,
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
    weights : array-like of shape (N,), optional
        One for each row, never rescaled.
    intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    standardize : bool, default=False
        Whether to fit on columns of unit variance. The coefficients keep X's units.
    positive : bool, default=False
        Whether to hold every coefficient at 0 or above.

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
    data = _Data(X, y, weights, intercept, standardize, kernel)
    if kernel is None:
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
    fit = _solve_linear(data.mapped(features), l2[None], None, False)
    return data.mapped_fit(fit, features, l2)


def posterior(
    X: "MatrixLike",
    y: ArrayLike,
    *,
    prior_std: ArrayLike,
    noise_std: float,
    prior_mean: ArrayLike = 0,
    kernel: "KernelLike | None" = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
) -> Posterior:
    """Compute the posterior of `fastridge.posterior` at given scales. Nothing is learnt.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (N, D) or (N,)
        The training rows.
    y : array-like of shape (N,)
        The target.
    prior_std : float or array-like of shape (D,)
        The prior's standard deviation; infinity is flat.
    noise_std : float
        Row n has noise variance noise_std²/weights[n].
    prior_mean : float or array-like of shape (D,), default=0
        The prior's mean. With `standardize`, the prior is on the standardised coefficients.
    kernel : Kernel, Nystrom, callable or "precomputed", optional
        By default the model is linear.
    weights : array-like of shape (N,), optional
        One for each row, never rescaled.
    intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    standardize : bool, default=False
        Whether to fit on columns of unit variance. The coefficients keep X's units.

    Returns
    -------
    Posterior
        The reference's own, which is not `fastridge.Posterior`.

    Raises
    ------
    ValueError
        If `prior_mean` is not 0 with a kernel, or `noise_std` is 0 without one.
    numpy.linalg.LinAlgError
        If the columns with a flat prior are dependent, or the kernel matrix is singular.

    Examples
    --------
    >>> from fastridge import reference
    >>> result = reference.posterior([0, 1, 2, 3], [1, 3, 5, 7], prior_std=1, noise_std=2)
    >>> result.coef.round(3)
    array([1.111])
    """
    data = _Data(X, np.ravel(y), weights, intercept, standardize, kernel)
    if kernel is None:
        return _linear_posterior(data, prior_std, noise_std, prior_mean)
    if np.any(prior_mean):
        raise ValueError("prior_mean must be 0 with a kernel")
    return _kernel_posterior(data, kernel, prior_std, noise_std)


def _kernel_posterior(data: "_Data", kernel: Any, prior_std: Any, noise_std: float) -> Posterior:
    features = _feature_map(kernel, data)
    if features is None or noise_std == 0:
        return _gaussian_process(data, prior_std, noise_std)
    inner = _linear_posterior(data.mapped(features), prior_std, noise_std, 0)

    def cov(X: Array) -> Array:
        Z = data.kernel_input(X)
        Phi = features(Z)
        if type(kernel).__name__ != "Nystrom":
            return inner._cov(Phi)
        return inner._cov(Phi) + prior_std**2 * (gram(kernel.kernel, Z) - _inner(Phi.T))

    fit = data.mapped_fit(inner, features, (noise_std / prior_std) ** 2)
    return _with_uncertainty(fit, data, noise_std, inner.log_evidence, cov)


def gram(kernel: "KernelLike", X: "MatrixLike", Z: "MatrixLike | None" = None) -> Array:
    """Compute k(X, Z) from the kernel's formula, with direct differences.

    Parameters
    ----------
    kernel : Kernel, Nystrom, callable or "precomputed"
        The kernel.
    X : array-like or sparse matrix of shape (N, D) or (N,)
        Rows.
    Z : array-like or sparse matrix of shape (M, D) or (M,), optional
        Other rows. By default, X.

    Returns
    -------
    ndarray of shape (N, M)
        The Gram matrix, in float64.

    Examples
    --------
    >>> from fastridge import RBF, reference
    >>> reference.gram(RBF(2.0), [0], [0, 2, 4]).round(3)
    array([[1.   , 0.607, 0.135]])
    """
    X = _matrix(X)
    return _gram(kernel, X, X if Z is None else _matrix(Z))


def _gram(kernel: Any, X: Array, Z: Array) -> Array:
    if isinstance(kernel, str) and kernel == "precomputed":
        return X.copy()
    if type(kernel).__name__ == "Nystrom":
        features = _nystrom_map(kernel.kernel, _centers(kernel, Z))
        return features(X) @ features(Z).T
    K = np.empty((len(X), len(Z)))
    for rows in _blocks(len(X)):
        K[rows] = _formula(kernel, X[rows], Z)
    return K


# Kernels


def _formula(k: Any, X: Array, Z: Array) -> Array:
    def per_feature(value: Any) -> Array:
        return np.ones(X.shape[1]) * value

    def r2() -> Array:
        # Scaling X first would round away the difference between close points far from 0.
        return cdist(X, Z, "sqeuclidean", w=per_feature(k.length_scale) ** -2)

    match type(k).__name__:
        case "RBF":
            return np.exp(-r2() / 2)
        case "Matern":
            s = np.sqrt(2 * k.nu * r2())
            return {0.5: 1, 1.5: 1 + s, 2.5: 1 + s + s**2 / 3}[k.nu] * np.exp(-s)
        case "RationalQuadratic":
            return np.exp(-k.alpha * np.log1p(r2() / (2 * k.alpha)))
        case "Periodic":
            total = np.zeros((len(X), len(Z)))
            periods = per_feature(k.period)
            scales = per_feature(k.length_scale)
            for x, z, period, scale in zip(X.T, Z.T, periods, scales, strict=True):
                # fmod is exact, and a difference of many periods is not.
                phase = np.fmod(x, period)[:, None] - np.fmod(z, period)
                total += (np.sin(np.pi * phase / period) / scale) ** 2
            return np.exp(-2 * total)
        case "Polynomial":
            return (k.gamma * (X @ Z.T) + k.coef0) ** k.degree
        case "Linear":
            return X @ Z.T
        case "Sum":
            return gram(k.left, X, Z) + gram(k.right, X, Z)
        case "Product":
            return gram(k.left, X, Z) * gram(k.right, X, Z)
        case "Scaled":
            return k.factor * gram(k.kernel, X, Z)
    return _dense(k(X, Z))


def _feature_map(k: Any, data: "_Data", max_values: int = 0) -> Callable[[Array], Array] | None:
    """φ with φ·φ = k, where K has low rank: QR on φ keeps digits that factoring K would lose."""
    name = type(k).__name__
    N, D = data.X.shape
    if name == "Nystrom":
        return _nystrom_map(k.kernel, data.kernel_input(_centers(k, data.X)))
    if name == "Linear":
        return lambda X: X
    if (
        name == "Polynomial"
        and k.coef0 >= 0
        and math.comb(D + k.degree, D) < max(N, max_values // N)
    ):
        return lambda X: _monomials(k, X)
    return None


def _monomials(k: Any, X: Array) -> Array:
    U = np.column_stack([np.full(len(X), math.sqrt(k.coef0)), math.sqrt(k.gamma) * X])
    columns = []
    for term in combinations_with_replacement(range(U.shape[1]), k.degree):
        repeats = math.prod(map(math.factorial, Counter(term).values()))
        columns.append(math.sqrt(math.factorial(k.degree) / repeats) * U[:, term].prod(axis=1))
    return np.column_stack(columns)


def _centers(k: Any, X: Array) -> Array:
    if np.ndim(k.centers):
        return _matrix(k.centers)
    return X[np.random.default_rng(k.seed).choice(len(X), min(k.centers, len(X)), replace=False)]


def _nystrom_map(k: Any, centers: Array) -> Callable[[Array], Array]:
    values, vectors = linalg.eigh(gram(k, centers))
    kept = values > len(values) * _EPS * values[-1]
    whiten = vectors[:, kept] / np.sqrt(values[kept])
    return lambda X: gram(k, X, centers) @ whiten


class _Dual:
    """The Cholesky factor L of K + l2 / weights."""

    def __init__(self, data: "_Data", l2: float) -> None:
        self.data = data
        self.L = L = data.cross(data.X)
        L[np.diag_indices_from(L)] += l2 / data.weights
        for s in _blocks(len(L)):
            L[s.start :, s] -= L[s.start :, : s.start] @ L[s, : s.start].T
            L[s, s] = linalg.cholesky(L[s, s], lower=True)
            L[s.stop :, s] = linalg.solve_triangular(L[s, s], L[s.stop :, s].T, lower=True).T
        self.ones = self.whiten(np.ones(len(L)))

    def whiten(self, B: Array, trans: str = "N") -> Array:
        return linalg.solve_triangular(self.L, B, lower=True, trans=trans, check_finite=False)

    def solve(self, Y: Array) -> tuple[Array, Array]:
        """The dual coefficients, and the intercept that makes them sum to 0."""
        if not self.data.intercept:
            return self.whiten(self.whiten(Y), "T"), np.zeros(Y.shape[1])
        mean = _Mean(Y, self.data.weights)
        V = self.whiten(mean.remove(Y))
        b = self.ones @ V / (self.ones @ self.ones)
        return self.whiten(V - np.outer(self.ones, b), "T"), mean.value + b


def _solve_dual(data: "_Data", l2: Array) -> Fit:
    dual, b = np.empty_like(data.Y), np.empty_like(l2)
    for value in np.unique(l2):
        same = l2 == value
        dual[:, same], b[same] = _Dual(data, value).solve(data.Y[:, same])
    return data.dual_fit(dual, b)


def _gaussian_process(data: "_Data", prior_std: float, noise_std: float) -> Posterior:
    system = _Dual(data, (noise_std / prior_std) ** 2)
    dual, b = system.solve(data.Y)
    ones = system.ones
    log_det = 2 * np.log(np.diag(system.L)).sum() + data.intercept * np.log(ones @ ones)
    quadratic_form = np.sum(system.whiten(data.Y - b) ** 2)
    evidence = _log_normal(len(dual) - data.intercept, prior_std, log_det, quadratic_form)

    def cov(X: Array) -> Array:
        if isinstance(data.kernel, str):
            raise ValueError("a precomputed kernel does not give k(x, x) at new rows")
        V = system.whiten(data.cross(X).T)
        from_intercept = data.intercept * np.outer(1 - ones @ V, 1 - ones @ V) / (ones @ ones)
        return prior_std**2 * (gram(data.kernel, data.kernel_input(X)) - _inner(V) + from_intercept)

    fit = data.dual_fit(dual, b)
    return _with_uncertainty(fit, data, noise_std, evidence, cov)


# Linear models


def _solve_linear(data: "_Data", l2: Any, l1: Any, positive: bool) -> Fit:
    A, B = data.least_squares()
    D, T = A.shape[1], B.shape[1]
    l2, l1 = _penalty(l2, D, T), _penalty(l1, D, T)
    together = not positive and not l1.any() and (l2 == l2[:, :1]).all()
    W = np.zeros((D, T))
    for t in [slice(0, T)] if together else [slice(t, t + 1) for t in range(T)]:
        ridge, lasso = l2[:, t.start], l1[:, t.start]
        penalised = (ridge > 0) | (lasso > 0) | positive
        sizes = data.sizes(A, ridge)
        free = _Unpenalised(A[:, ~penalised], sizes[~penalised])
        P = free.project_out(A[:, penalised])
        b = free.project_out(B[:, t])
        if positive or lasso.any():
            w = _active_set(P, b[:, 0], ridge[penalised], lasso[penalised], positive)
            W[penalised, t.start] = w
        else:
            W[penalised, t] = _Ridge(P, ridge[penalised], sizes[penalised]).solve(b)
        W[~penalised, t] = free.solve(B[:, t] - A[:, penalised] @ W[penalised, t])
    W[~A.any(axis=0)] = 0
    return data.linear_fit(W)


def _linear_posterior(data: "_Data", prior_std: Any, noise_std: float, mean: Any) -> Posterior:
    if noise_std == 0:
        raise ValueError("the reference needs a kernel when noise_std is 0; try Linear()")
    A, b = data.least_squares()
    N, D = A.shape
    std = np.ones(D) * prior_std
    W = (np.ones(D) * mean)[:, None]
    flat = np.isinf(std)
    penalised = (std > 0) & ~flat
    l2 = (noise_std / std[penalised]) ** 2
    sizes = data.sizes(A, (noise_std / np.where(std > 0, std, 1e-150 * noise_std)) ** 2)
    free = _Unpenalised(A[:, flat], sizes[flat])
    if len(free.R) < flat.sum():
        raise linalg.LinAlgError("the columns with a flat prior are linearly dependent")
    ridge = _Ridge(free.project_out(A[:, penalised]), l2, sizes[penalised])
    step = ridge.solve(free.project_out(b - A @ W))
    W[penalised] += step
    W[flat] += free.solve(b - A @ W)

    total = data.weights.sum()
    log_det = ridge.log_det + free.log_det() + data.intercept * np.log(total)
    quadratic_form = np.sum((b - A @ W) ** 2) + l2 @ step[:, 0] ** 2
    count = N - data.intercept - flat.sum()
    evidence = _log_normal(count, noise_std, log_det - np.log(data.weights).sum(), quadratic_form)
    coupling = A[:, penalised].T @ free.Q

    def coef_cov(X: Array) -> Array:
        """The covariance of X·coef, as a sum of squares so that nothing cancels."""
        U = (X / data.scale).T
        V = free.whiten(U[flat])
        return noise_std**2 * (_inner(V) + _inner(ridge.whiten(U[penalised] - coupling @ V)))

    def cov(X: Array) -> Array:
        return coef_cov(data.centre(X)) + data.intercept * noise_std**2 / total

    fit = data.linear_fit(W)
    return _with_uncertainty(fit, data, noise_std, evidence, cov, coef_cov)


class _Unpenalised:
    """Unpenalised columns: pivoted QR, cut at the numerical rank. `sizes` are `_Data.sizes`."""

    def __init__(self, A: Array, sizes: Array) -> None:
        self.A, self.norms, self.noise = A, sizes, _noise(A)
        Q, R, self.order = linalg.qr(A / sizes, mode="economic", pivoting=True)
        rank = np.count_nonzero(linalg.svdvals(R) > self.noise)
        self.Q, self.R = Q[:, :rank], R[:rank]

    def project_out(self, B: Array) -> Array:
        if not len(self.R):
            return B
        rest = B - self.Q @ (self.Q.T @ B)
        rest -= self.Q @ (self.Q.T @ rest)
        return rest * (_norms(rest) > self.noise * _norms(B))

    def basic(self, B: Array) -> Array:
        """The least-squares solution that gives 0 to the dependent columns."""
        rank, W = len(self.R), np.zeros((len(self.norms), B.shape[1]))
        W[self.order[:rank]] = linalg.solve_triangular(self.R[:, :rank], self.Q.T @ B)
        return W / self.norms[:, None]

    def solve(self, B: Array) -> Array:
        """The one of smallest norm, unless its rounding would change the predictions."""
        basic = self.basic(B)
        if len(self.R) in (0, len(basic)):
            return basic
        span, S, steps = _echelon_form(self.A, self.Q, self.norms, np.argsort(-_norms(self.A)))
        rows = np.append(steps, np.setdiff1d(np.flatnonzero(S.any(axis=0)), steps))
        Q, R = linalg.qr(S.T[rows], mode="economic")
        W = np.zeros_like(basic)
        W[rows] = Q @ linalg.solve_triangular(R, span.T @ B, trans="T")
        W += self.basic(B - self.A @ W)
        ours, least = (_norms(V * self.norms[:, None]) for V in (W, basic))
        return np.where(ours < 10 * least + 1e-6 / self.noise * _norms(B), W, basic)

    def whiten(self, U: Array) -> Array:
        """V with VᵀV = Uᵀ(AᵀA)⁻¹U, at full rank."""
        return linalg.solve_triangular(self.R, (U / self.norms[:, None])[self.order], trans="T")

    def log_det(self) -> float:
        return 2 * (np.log(np.abs(np.diag(self.R))).sum() + np.log(self.norms).sum())


class _Ridge:
    """Ridge with every l2 above 0, by QR of [I; B] or, when wide, [I; Bᵀ], where B = A / √l2."""

    def __init__(self, A: Array, l2: Array, sizes: Array) -> None:
        self.A, self.sizes, self.root = A, sizes, np.sqrt(l2)[:, None]
        self.span = None
        is_weak = (l2 < _NEGLIGIBLE_PENALTY * sizes**2).any()
        if is_weak and 0 < (Q := _Unpenalised(A, sizes).Q).shape[1] < len(l2):
            self.span, A, steps = _echelon_form(A, Q, sizes, np.argsort(np.sqrt(l2) / sizes))
        self.wide = A.shape[1] > len(A)
        B = A.T / self.root if self.wide else A / self.root.T
        self.size = B.shape[1]
        stacked = np.vstack([np.eye(self.size), B])
        if self.span is not None:  # pivoting on a zero would round it, so the steps go first
            rows = np.append(self.size + steps, np.delete(range(len(stacked)), self.size + steps))
            Q, self.R = linalg.qr(stacked[rows], mode="economic")
            self.Q, self.pivots = Q[np.argsort(rows)], np.arange(self.size)
        elif self.wide:
            self.Q, self.R, self.pivots = _graded_qr(stacked)
        else:
            # Householder QR without pivoting is blind to the columns' scales.
            self.Q, self.R = linalg.qr(stacked, mode="economic", overwrite_a=True)
        self.log_det = 2 * np.log(np.abs(np.diag(self.R))).sum()

    def solve(self, Y: Array) -> Array:
        """An echelon form perturbs A, so its answer has to fit as well as plain QR's."""
        W, (N, D) = self._solve(Y), self.A.shape
        if self.span is None or D > 2 * N + 300:
            return W
        A, B = np.vstack([self.A, np.diagflat(self.root)]), np.pad(Y, [(0, D), (0, 0)])
        sizes = np.hypot(self.sizes, self.root[:, 0])
        basic = _Unpenalised(A, sizes).basic(B)
        rounding = 16 * _EPS * (sizes @ abs(basic)) + 1e-9 * _norms(B)
        ours, plain = (linalg.norm(B - A @ V, axis=0) for V in (W, basic))
        return np.where(ours <= plain + rounding, W, basic)

    def _solve(self, Y: Array) -> Array:
        Q = self.Q[self.size :]
        Y = Y if self.span is None else self.span.T @ Y
        if self.wide:
            return Q @ linalg.solve_triangular(self.R, Y[self.pivots], trans="T") / self.root
        return linalg.solve_triangular(self.R, Q.T @ Y) / self.root

    def whiten(self, U: Array) -> Array:
        """V with VᵀV = Uᵀ(AᵀA + l2)⁻¹U."""
        if not self.wide:
            return linalg.solve_triangular(self.R, U / self.root, trans="T")
        V = np.vstack([np.zeros((self.size, U.shape[1])), U / self.root])
        return V - self.Q @ (self.Q.T @ V)


def _echelon_form(A: Array, span: Array, sizes: Array, order: Array) -> tuple[Array, Array, Array]:
    """Gram–Schmidt within A's span: Q, QᵀA with exact zeros, and the columns that added to Q."""
    A, noise = span.T @ A, _noise(A)
    Q, C = np.empty((len(A), 0)), np.zeros_like(A)
    steps: list[int] = []
    for j in order:
        rest = A[:, j] - Q @ (Q.T @ A[:, j])
        rest -= Q @ (Q.T @ rest)
        # A column that is a large multiple of others has that multiple of their rounding.
        mix = linalg.solve_triangular(C[: len(steps), steps], Q.T @ A[:, j]) * sizes[steps]
        bar = min(noise * (sizes[j] + linalg.norm(mix)), 1e-7 * sizes[j])
        if len(steps) < len(A) and linalg.norm(rest) > bar:
            Q = np.column_stack([Q, rest / linalg.norm(rest)])
            steps.append(j)
        C[: len(steps), j] = Q.T @ A[:, j]
    return span @ Q, C[: len(steps)], np.array(steps)


def _active_set(A: Array, b: Array, l2: Array, l1: Array, positive: bool) -> Array:
    """Lawson and Hanson's method with signs: add the worst violator, and solve exactly by QR."""
    norms = _norms(np.vstack([A, np.sqrt(l2)]))
    A = A / norms
    root = np.sqrt(l2) / norms
    half = l1 / norms / 2
    D, noise = A.shape[1], max(len(A), 16) * _EPS
    if len(A) > D:
        Q, A = linalg.qr(A, mode="economic")
        b = Q.T @ b
    penalty_rows = np.flatnonzero(l2)
    w, sign = np.zeros(D), np.zeros(D)
    Q = np.empty((len(A) + len(penalty_rows), 0))
    R = np.empty((0, 0))
    support: list[int] = []
    seen = set()

    def advance(direction: Array, limit: float) -> bool:
        """Move up to `limit`; if a coefficient reaches 0 first, drop it and return False."""
        nonlocal Q, R
        rate = -(sign * direction)[support]
        never = np.full(len(rate), np.inf)
        distance = np.divide(np.abs(w[support]), rate, out=never, where=rate > 0)
        k = int(distance.argmin())
        if distance[k] > limit:
            w[:] += limit * direction
        if distance[k] > limit or np.isinf(distance[k]):
            return True
        w[:] += distance[k] * direction
        w[support.pop(k)] = 0
        Q, R = linalg.qr_delete(Q, R, k, which="col")
        Q, R = Q[:, : len(support)], R[: len(support)]
        return False

    # The objective falls at each step, so a support can only come back through rounding.
    while (state := hash(np.sign(w).tobytes())) not in seen:
        seen.add(state)
        correlation = A.T @ (b - A @ w)
        violation = (correlation if positive else np.abs(correlation)) - half
        violation[support] = 0
        j = int(violation.argmax())
        if violation[j] <= 4 * _EPS * linalg.norm(b):
            break
        sign[j] = np.sign(correlation[j])
        column = np.concatenate([A[:, j], root[j] * (penalty_rows == j)])
        while True:
            inside = Q.T @ column
            outside = column - Q @ inside
            outside -= Q @ (Q.T @ outside)
            if (length := linalg.norm(outside)) > noise:
                break
            # Column j is a mix of the support, so it replaces one of them and the fit stays put.
            direction = np.zeros(D)
            direction[support] = -linalg.solve_triangular(R, inside)
            direction[j] = 1
            direction[np.abs(direction) < noise] = 0
            if advance(sign[j] * direction, np.inf):
                return w / norms
        Q = np.column_stack([Q, outside / length])
        R = np.block([[R, inside[:, None]], [np.zeros(len(R)), length]])
        support.append(j)
        while support:
            shrink = linalg.solve_triangular(R, (sign * half)[support], trans="T")
            target = np.zeros(D)
            target[support] = linalg.solve_triangular(R, Q[: len(b)].T @ b - shrink)
            if advance(target - w, 1):
                break
    return w / norms


# Data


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
        self, X: Any, y: Any, weights: Any, intercept: bool, standardize: bool, kernel: Any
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
        self.one_target = y.ndim == 1
        self.x_mean = _Mean(self.X, self.weights)
        self.y_mean = _Mean(self.Y, self.weights)
        self.scale = np.ones(X.shape[1])
        if standardize:
            self.scale = np.where(self.x_mean.constant, 1, np.sqrt(self.x_mean.variance))

    def rows(self, X: Any) -> Array:
        X = _dense(X)
        return X.reshape(-1, len(self.scale)) if X.ndim < 2 else X

    def centre(self, X: Array) -> Array:
        return self.x_mean.remove(X) if self.intercept else X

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
        Phi = features(self.kernel_input(self.X))
        return _Data(Phi, self._shaped(self.Y), self.weights, self.intercept, False, None)

    def linear_fit(self, W: Array) -> Fit:
        coef = W / self.scale[:, None]
        offset = self.intercept * self.y_mean.value

        def predict(X: Any) -> Array:
            return self._shaped(self.centre(self.rows(X)) @ coef + offset)

        return Fit(self._shaped(coef), predict(np.zeros((1, len(coef))))[0], None, predict)

    def dual_fit(self, dual: Array, b: Array) -> Fit:
        def predict(X: Any) -> Array:
            X = self.rows(X)
            return self._shaped(np.vstack([self.cross(X[s]) @ dual + b for s in _blocks(len(X))]))

        return Fit(None, self._shaped(b[None])[0], self._every_row(dual), predict)

    def mapped_fit(self, fit: Fit, features: Callable[[Array], Array], l2: Any) -> Fit:
        def predict(X: Any) -> Array:
            return fit.predict(features(self.kernel_input(self.rows(X))))

        residuals = self.weights[:, None] * (self.Y - _matrix(predict(self.X)))
        dual = self._every_row(residuals / l2) if np.all(l2) else None
        return Fit(None, fit.intercept, dual, predict)

    def _every_row(self, values: Array) -> Array:
        padded = np.zeros((len(self.kept), values.shape[1]))
        padded[self.kept] = values
        return self._shaped(padded)

    def _shaped(self, values: Array) -> Array:
        return values[:, 0] if self.one_target else values


def _dense(X: Any) -> Array:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=float)


def _matrix(X: Any) -> Array:
    X = _dense(X)
    return X[:, None] if X.ndim == 1 else X


def _penalty(value: Any, D: int, T: int) -> Array:
    return np.broadcast_to(_matrix(0 if value is None else value), (D, T))


def _blocks(n: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK, n)) for start in range(0, max(n, 1), _BLOCK)]


def _diagonal(block: Callable[[slice], Array], n: int) -> Array:
    return np.concatenate([np.diag(block(s)).copy() for s in _blocks(n)])


def _norms(A: Array) -> Array:
    """Column norms, with 1 for a column of zeros."""
    norms = np.linalg.norm(A, axis=0)
    return np.where(norms > 0, norms, 1)


def _noise(A: Array) -> float:
    """The error that QR may leave in a column of unit norm."""
    return _EPS * (32 + 4 * math.sqrt(len(A)))


def _inner(V: Array) -> Array:
    # The copy keeps NumPy from calling syrk.
    return V.T @ V.copy()


def _graded_qr(M: Array) -> tuple[Array, Array, Array]:
    """Pivoted QR with the largest rows first, which is accurate however the rows are scaled."""
    order = np.argsort(-np.abs(M).max(axis=1))
    Q, R, pivots = linalg.qr(M[order], mode="economic", pivoting=True)
    return Q[np.argsort(order)], R, pivots


def _with_uncertainty(
    fit: Fit, data: _Data, noise_std: float, evidence: float, cov: Any, coef_cov: Any = None
) -> Posterior:
    mean = fit.coef, fit.intercept, fit.dual_coef, fit.predict
    return Posterior(*mean, noise_std, evidence, data.rows, cov, coef_cov)


def _log_normal(count: int, std: float, log_det: float, quadratic_form: float) -> float:
    return float(-(count * np.log(2 * np.pi * std**2) + log_det + quadratic_form / std**2) / 2)
