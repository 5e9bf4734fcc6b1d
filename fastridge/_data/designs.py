"""X as the lasso sees it: columns that are centred and weighted only as they are asked for."""

from functools import cached_property
from typing import Any

import numpy as np

from .._engine.matvec import matvec
from .._engine.product import matmul
from .._engine.views import Array
from .arrays import is_sparse
from .dataset import Dataset
from .moments import column_moments, or_one

NO_ROWS = np.empty(0, np.int32)


class Design:
    """What is common to both kinds. Vectors over the rows carry the roots of the weights.

    Attributes:
        Y: (T, N), centred if there is an intercept.
        squares: (D,) each column's, after the same centring.
    """

    X: Any
    x_mean: Array
    squares: Array

    def __init__(self, data: Dataset, intercept: bool) -> None:
        self.data, self.X, self.weights, self.intercept = data, data.X, data.weights, intercept
        self.roots = np.ones(data.N) if data.weights is None else np.sqrt(data.weights)
        self.total = data.N if data.weights is None else data.weights.sum()
        with np.errstate(all="ignore"):
            means, y_means = self._measure(), column_moments(data.Y, data.weights)[0] * intercept
            self.variances = or_one(self.squares / self.total)
            if not intercept:
                self.squares = self.squares + self.total * means[0] ** 2
            self.means = means * intercept
            self.Y = np.ascontiguousarray((data.Y - y_means[0] - y_means[1]).T * self.roots)
            self.yy = np.einsum("ti,ti->t", self.Y, self.Y)
        self.x_mean, self.y_mean = self.means[0], y_means[0]
        if not (np.isfinite(self.squares).all() and np.isfinite(self.yy).all()):
            data.check_values()
            raise ValueError("The weighted squares of X or y overflow; rescale them or the weights")

    @cached_property
    def xy(self) -> Array:
        """(T, D)"""
        return self.gradients(self.Y)

    def _measure(self) -> Array:
        """Set `squares` about the means, and return those in double-double."""
        raise NotImplementedError

    def gradients(self, R: Array) -> Array:
        """(B, D): every column's product with each of B residuals."""
        raise NotImplementedError

    def columns(self) -> "DenseColumns | SparseColumns":
        """An empty selection of columns."""
        raise NotImplementedError


class DenseDesign(Design):
    def _measure(self) -> Array:
        means, self.squares = column_moments(self.X, self.weights)
        return means

    def gradients(self, R: Array) -> Array:
        R, shift = R if self.weights is None else R * self.roots, self.x_mean[:, None]
        if len(R) == 1:
            return matvec(self.X.T, R[0], shift)[None]
        out = np.empty((len(R), len(shift)))
        return matmul(self.X.T, R.T, a_shift=shift, out=out.T).T

    def columns(self) -> "DenseColumns":
        return DenseColumns(self)


class DenseColumns:
    """Some columns, copied into the rows of Z."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.room = self.Z = np.empty((0, len(design.roots)))

    @property
    def entries(self) -> int:
        return self.Z.size

    def select(self, features: Any, changed: Any, capacity: int) -> None:
        """Hold these features; those at the places `changed` are new."""
        design, new = self.design, features[changed]
        if capacity > len(self.room):
            self.room = np.empty((capacity, self.Z.shape[1]))
            self.room[: len(self.Z)] = self.Z
        self.Z = self.room[: len(features)]
        block = design.X.T[new].astype(np.float64, copy=False)
        block -= design.means[0, new, None]
        block -= design.means[1, new, None]
        if design.weights is not None:
            block *= design.roots
        self.Z[changed] = block

    def products(self, places: Any) -> Array:
        """Rows of the Gram matrix."""
        return matmul(self.Z[places], self.Z.T)

    def fitted(self, coefs: Array) -> Array:
        if len(coefs) == 1:
            return matvec(self.Z.T, coefs[0])[None]
        return matmul(self.Z.T, coefs.T).T

    def compressed(self) -> tuple[Array, Any, Any, Array]:
        """Values, row numbers, starts and the intercept's share, as `relaxation` takes them."""
        n, N = self.Z.shape
        return self.Z.ravel(), NO_ROWS, np.arange(n + 1) * N, np.zeros(n)


class SparseDesign(Design):
    """Centring stays implicit: a column is x − share·unit, where unit = roots/‖roots‖.

    That would cancel in a column with no zeros, but such a column can be centred where it lies.
    """

    def _measure(self) -> Array:
        from scipy import sparse

        X = self.X.tocsc()
        counts, N = np.diff(X.indptr), X.shape[0]
        weights, full = self.roots**2, counts == N
        means = np.zeros((2, len(counts)))
        means[0] = (X.T @ weights) / self.total
        squared = sparse.csc_array((np.square(X.data, dtype=float), X.indices, X.indptr), X.shape)
        self.squares = np.maximum(squared.T @ weights - self.total * means[0] ** 2, 0)
        del squared
        self.shares = means[0] * np.sqrt(self.total) * self.intercept
        if full.any() or self.weights is not None or X.dtype != np.float64:
            X = sparse.csc_array((X.data.astype(np.float64), X.indices, X.indptr), X.shape)
            for j in np.flatnonzero(full):
                column = X.data[X.indptr[j] : X.indptr[j + 1], None]
                means[:, j : j + 1], self.squares[j : j + 1] = column_moments(column, self.weights)
                column[:] = column - self.intercept * means[0, j] - self.intercept * means[1, j]
            self.shares[full] = 0
            if self.weights is not None:
                X.data *= self.roots[X.indices]
        self.X, self.unit = X, self.roots / np.sqrt(self.total)
        return means

    def gradients(self, R: Array) -> Array:
        # Residuals have no part along `unit`, so the columns' own does not matter.
        return (self.X.T @ R.T).T

    def columns(self) -> "SparseColumns":
        return SparseColumns(self)


class SparseColumns:
    def __init__(self, design: SparseDesign) -> None:
        self.design = design

    @property
    def entries(self) -> int:
        return self.Z.nnz

    def select(self, features: Any, changed: Any, capacity: int) -> None:
        self.Z, self.shares = self.design.X[:, features], self.design.shares[features]

    def products(self, places: Any) -> Array:
        block = (self.Z.T @ self.Z[:, places]).toarray().T
        block -= np.outer(self.shares[places], self.shares)
        return block

    def fitted(self, coefs: Array) -> Array:
        along = np.einsum("kj,j->k", coefs, self.shares)
        return (self.Z @ coefs.T).T - np.outer(along, self.design.unit)

    def compressed(self) -> tuple[Array, Any, Any, Array]:
        return self.Z.data, self.Z.indices, self.Z.indptr.astype(np.int64), self.shares


def design_of(data: Dataset, intercept: bool) -> Design:
    data = data.loaded()
    if not is_sparse(data.X):
        return DenseDesign(data, intercept)
    if data.weights is not None and not data.weights.all():
        # Dropped, so that a column which is full on the other rows is seen to be.
        data.check_values()
        data = data.take(np.flatnonzero(data.weights))
    return SparseDesign(data, intercept)
