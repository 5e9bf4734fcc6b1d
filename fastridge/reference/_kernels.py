"""Kernels from their formulas, and their finite bases."""

import math
from collections import Counter
from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from ._arrays import _EPS, Array, _blocks, _dense, _matrix

if TYPE_CHECKING:
    from .._typing import KernelLike, MatrixLike
    from ._data import _Data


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
        case "Laplacian":
            return np.exp(-cdist(X, Z, "cityblock", w=1 / per_feature(k.length_scale)))
        case "Tanimoto":
            either = X @ Z.T + cdist(X, Z, "sqeuclidean")
            return np.where(either > 0, X @ Z.T / np.where(either > 0, either, 1), 1)
        case "Constant":
            return np.full((len(X), len(Z)), float(k.factor))
        case "OnColumns":
            columns = list(k._found or k.columns)
            return gram(k.kernel, X[:, columns], Z[:, columns])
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
    # How they are chosen is part of the model's definition.
    return _matrix(k.centers) if np.ndim(k.centers) else k._choose(X)


def _nystrom_map(k: Any, centers: Array) -> Callable[[Array], Array]:
    values, vectors = linalg.eigh(gram(k, centers))
    kept = values > len(values) * _EPS * values[-1]
    whiten = vectors[:, kept] / np.sqrt(values[kept])
    return lambda X: gram(k, X, centers) @ whiten
