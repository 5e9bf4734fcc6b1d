"""X as the lasso sees it: columns that are centred and weighted only as they are asked for."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._data import arrays, memory, moments
from ..._data.centred import CentredSparse
from ..._data.dataset import Dataset
from ..._data.products import BLOCK_VALUES, times
from ..._data.scaling import Columns
from ..._engine.blas.gemm import matmul
from ..._engine.blas.gemv import matvec
from ..._engine.lasso.residual_cd import CompressedColumns
from ..._engine.lasso.screening import copy_columns
from ..._engine.runtime import workspace
from ..._errors import SQUARES_OVERFLOW
from ..._problem import Problem
from ..._typing import Array

NO_ROWS = np.empty(0, np.int32)
MIN_DENSITY_TO_DENSIFY = 0.05  # from which a product is faster with one side dense


class Design(ABC):
    """What dense and sparse X have in common. Vectors over the rows carry the weights' roots.

    Attributes:
        Y: (T, N), centred if there is an intercept.
        norms: (D,) of the columns, after the same centring.
        constant: the columns whose norms are 0. What roundoff leaves of them is set to 0.
    """

    def __init__(self, data: Dataset, intercept: bool, columns: Columns) -> None:
        self.X = data.X
        self.weights = data.weights
        self.roots = np.sqrt(data.row_weights)
        self.total = float(columns.total)
        y_means, y_squares = moments.column_moments(data.Y, data.weights)
        if not (columns.squares.max() < math.inf and y_squares.max() < math.inf):
            data.check_values()
            raise ValueError(SQUARES_OVERFLOW)
        self.norms = columns.norms(intercept)
        self.constant = np.flatnonzero(self.norms == 0)
        self.means = columns.means
        if not intercept:
            self.means, y_means = np.zeros_like(self.means), np.zeros_like(y_means)
        self.x_mean, self.y_mean = self.means[0], y_means[0]
        self.Y = np.ascontiguousarray((data.Y - y_means[0] - y_means[1]).T * self.roots)
        self.yy = np.einsum("ti,ti->t", self.Y, self.Y)

    @cached_property
    def xy(self) -> Array:
        """(D, T) XᵀY."""
        return self.correlations(self.Y).T

    @abstractmethod
    def correlations(self, R: Array) -> Array:
        """(B, D) products of every column with the (B, N) residuals."""

    @abstractmethod
    def columns(self) -> "DenseColumns | SparseColumns":
        """An empty selection of columns."""


class DenseDesign(Design):
    def correlations(self, R: Array) -> Array:
        R = R if self.weights is None else R * self.roots
        shift = self.x_mean[:, None]
        if len(R) == 1:
            out = matvec(self.X.T, R[0], shift)[None]
        else:
            out = matmul(self.X.T, R.T, a_shift=shift, out=np.empty((len(R), len(shift))).T).T
        if len(self.constant):
            out[:, self.constant] = 0
        return out

    def columns(self) -> "DenseColumns":
        return DenseColumns(self)


class DenseColumns:
    """n columns, centred, weighted and copied into the rows of Z (n, N)."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.storage = self.Z = np.empty((0, len(design.roots)))

    def select(self, features: Any, changed: Any, capacity: int) -> None:
        """Hold these features, of which those at the places `changed` are new."""
        design = self.design
        N = self.Z.shape[1]
        if capacity > len(self.storage):
            what = f"A lasso with {len(features):,} candidates"
            memory.require_memory(8.0 * (capacity + len(changed)) * N, what, "Use a larger l1.")
            self.storage = workspace.empty((capacity, N))
            self.storage[: len(self.Z)] = self.Z
        self.Z = self.storage[: len(features)]
        copy_columns(design.X, design.means, design.roots, features, changed, self.Z)
        if len(design.constant):
            self.Z[design.norms[features] == 0] = 0

    def products(self, places: Any) -> Array:
        """(places, n) rows of the Gram matrix."""
        return times(self.Z[places], self.Z.T)

    def dense(self, places: Any) -> Array:
        """(places, N)"""
        return self.Z[places]

    def fitted(self, coefs: Array) -> Array:
        """(B, N) fitted values of (B, n) coefficients."""
        return times(self.Z.T, coefs.T).T

    def compressed(self) -> CompressedColumns:
        n, N = self.Z.shape
        return CompressedColumns(self.Z.ravel(), NO_ROWS, np.arange(n + 1) * N, np.zeros(n))


class SparseDesign(Design):
    """Centring stays implicit: a column is x − share·unit, where unit = roots/‖roots‖."""

    def __init__(self, data: Dataset, intercept: bool) -> None:
        data = replace(data, X=data.X.tocsc())
        centred = CentredSparse(data, intercept)
        columns = Columns(data.row_weights.sum(), centred.means, centred.squares)
        super().__init__(data, intercept, columns)
        X = centred.X.astype(np.float64, copy=False)
        if self.weights is not None:
            X = type(X)((X.data * self.roots[X.indices], X.indices, X.indptr), X.shape)
        lengths = np.diff(X.indptr)
        if lengths[self.constant].any():
            X = type(X)((X.data * np.repeat(self.norms > 0, lengths), X.indices, X.indptr), X.shape)
        self.X = X if X.has_sorted_indices else X.sorted_indices()
        self.shares = centred.rest * np.sqrt(self.total) * (self.norms > 0)
        self.unit = self.roots / np.sqrt(self.total)

    def correlations(self, R: Array) -> Array:
        # Residuals have no part along `unit`, so the columns' own does not matter.
        return times(self.X.T, R.T).T

    def columns(self) -> "SparseColumns":
        return SparseColumns(self)


class SparseColumns:
    """As `DenseColumns`, with Z (N, n) in CSC form and not centred."""

    def __init__(self, design: SparseDesign) -> None:
        self.design = design

    def select(self, features: Any, changed: Any, capacity: int) -> None:
        self.Z = self.design.X[:, features]
        self.shares = self.design.shares[features]

    def products(self, places: Any) -> Array:
        N, n = self.Z.shape
        new = self.Z[:, places]
        if self.Z.nnz > MIN_DENSITY_TO_DENSIFY * N * n and N * len(places) <= BLOCK_VALUES:
            block = (self.Z.T @ new.toarray(order="C")).T
        else:
            block = (self.Z.T @ new).toarray().T
        block -= np.outer(self.shares[places], self.shares)
        return block

    def dense(self, places: Any) -> Array:
        return self.Z[:, places].T.toarray() - np.outer(self.shares[places], self.design.unit)

    def fitted(self, coefs: Array) -> Array:
        along = np.einsum("kj,j->k", coefs, self.shares)
        fitted = times(self.Z, coefs.T)
        fitted -= self.design.unit[:, None] * along
        return fitted.T

    def compressed(self) -> CompressedColumns:
        Z = self.Z
        return CompressedColumns(Z.data, Z.indices, Z.indptr.astype(np.int64), self.shares)


def design_of(problem: Problem) -> Design:
    data = problem.data.loaded()
    if not arrays.is_sparse(data.X):
        return DenseDesign(data, problem.intercept, problem.columns)
    if data.weights is not None and not data.weights.all():
        data.check_values()  # of the rows that are about to be dropped, too
        data = data.take(np.flatnonzero(data.weights))
    return SparseDesign(data, problem.intercept)
