"""Sparse X with its centring left implicit, for ridge and the lasso alike."""

import numpy as np

from .._engine.sparse.csr import line_sums
from . import moments, products
from .dataset import Dataset


class CentredSparse:
    """The centred columns are X − rest.

    That would cancel in a column far from 0. Such a one has few zeros, and is shifted outright.
    Values are not checked: a bad one leaves `squares` not finite.

    Attributes:
        means: (2, D) of the given columns, in double-double.
        squares: (D,) about those means.
    """

    def __init__(self, data: Dataset, intercept: bool) -> None:
        weights = data.row_weights
        total = weights.sum()
        sums, squares = line_sums(data.X, False, weights)
        self.X = data.X
        self.means = np.zeros((2, data.D))
        with np.errstate(all="ignore"):
            np.divide(sums, total, self.means[0])
            offsets = sums * self.means[0]
            self.squares = squares - offsets
            self.rest = self.means[0] * intercept
            far = np.flatnonzero((offsets >= self.squares) & (sums != 0) & (squares < np.inf))
        if len(far):
            found = moments.column_moments(data.X[:, far].toarray(), data.weights)
            self.means[:, far], self.squares[far] = found
            shift = np.zeros(data.D)
            shift[far], self.rest[far] = self.means[:, far] * intercept
            self.X = products.shifted(data.X, shift)
