"""A lasso's unpenalised columns, for when they are dependent or too collinear to square."""

import numpy as np

from ..._data.dataset import Dataset
from ..._engine.runtime.views import Array
from ..linalg.qr import PivotedQR, compress
from .subproblem import Piece


class FreeColumns:
    """The QR of some columns of A, into which N rows were compressed."""

    def __init__(self, A: Array, free: Array, units: Array, N: int) -> None:
        self.free = np.flatnonzero(free)
        self.qr = PivotedQR(A[:, self.free], N)
        self.shortest = self.qr.shortener(units[self.free])


class Projection(FreeColumns):
    """One target's problem as `rest`: the other columns, with no weights or intercept."""

    def __init__(
        self, data: Dataset, free: Array, intercept: bool, squares: Array, units: Array
    ) -> None:
        A, self.y, _, _ = compress(data, intercept)
        A[:, squares == 0] = 0
        super().__init__(A, free, units, data.N)
        self.held = np.flatnonzero(~free)
        self.A = A[:, self.held]
        self.rest = Dataset(self._outside(self.A), self._outside(self.y))

    def _outside(self, B: Array) -> Array:
        """What the free columns leave of B. Where that is rounding, they leave nothing."""
        rest = self.qr.project_out(self.qr.project_out(B))
        return rest * (np.linalg.norm(rest, axis=0) > self.qr.noise * np.linalg.norm(B, axis=0))

    def restored(self, piece: Piece) -> Piece:
        """Solutions of `rest`, with the shortest free coefficients that go with them."""
        W = self.qr.solve(self.y - self.A[:, piece.features] @ piece.coefs.T)
        rows = np.hstack([self.shortest(W).T, piece.rows])
        features = np.concatenate([self.free, self.held[piece.features]])
        return Piece(features, rows, f"qr+{piece.method}".rstrip("+"))
