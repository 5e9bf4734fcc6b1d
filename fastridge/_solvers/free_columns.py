"""Projecting out a lasso's unpenalised columns, for when they are too collinear to square."""

import numpy as np

from .._data.dataset import Dataset
from .._engine.views import Array
from .orthogonal import PivotedQR, compress
from .subproblem import Piece


class Projection:
    """One target's problem as `rest`: the other columns, with no weights or intercept."""

    def __init__(self, data: Dataset, free: Array, intercept: bool, units: Array) -> None:
        A, self.y, _, _ = compress(data, intercept)
        self.free = np.flatnonzero(free)
        self.held = np.flatnonzero(~free)
        self.units = units
        self.A = A[:, self.held]
        self.qr = PivotedQR(A[:, self.free], data.N)
        self.rest = Dataset(self._outside(self.A), self._outside(self.y))

    def _outside(self, B: Array) -> Array:
        """What the free columns leave of B. Where that is rounding, they leave nothing."""
        rest = self.qr.project_out(self.qr.project_out(B))
        return rest * (np.linalg.norm(rest, axis=0) > self.qr.noise * np.linalg.norm(B, axis=0))

    def restored(self, piece: Piece) -> Piece:
        """Solutions of `rest`, with the shortest free coefficients that go with them."""
        W = self.qr.solve(self.y - self.A[:, piece.features] @ piece.coefs.T)
        rows = np.hstack([self.qr.shortest(W, self.units[self.free]).T, piece.rows])
        features = np.concatenate([self.free, self.held[piece.features]])
        return Piece(features, rows, f"qr+{piece.method}".rstrip("+"))
