"""Eliminating a lasso's unpenalised columns by QR, where they are too collinear to square."""

import numpy as np

from ..._data.dataset import Dataset
from ..._problem import Problem
from ..._typing import Array
from ..linalg import row_space, tsqr
from ..linalg.qr import PivotedQR
from ..solution import Report
from .task import Segment


class FreeColumns:
    """The pivoted QR of the free columns of A, into which N rows were compressed."""

    def __init__(self, A: Array, is_free: Array, units: Array, N: int) -> None:
        self.features = np.flatnonzero(is_free)
        self.qr = PivotedQR(A[:, self.features], N)
        self.minimum_norm = row_space.shortener(self.qr, units[self.features])


class Projection(FreeColumns):
    """One target's problem, reduced to `rest`: the penalised columns, less their free parts."""

    def __init__(self, problem: Problem, target: int, is_free: Array, norms: Array) -> None:
        A, self.y, _, _ = tsqr.compress(problem.data.with_targets([target]), problem.intercept)
        A[:, norms == 0] = 0
        super().__init__(A, is_free, problem.units, problem.data.N)
        self.penalised = np.flatnonzero(~is_free)
        self.A = A[:, self.penalised]
        rest = Dataset(self._complement(self.A), self._complement(self.y))
        self.rest = Problem(rest, intercept=False)

    def _complement(self, B: Array) -> Array:
        """The part of B that is orthogonal to the free columns; 0 where it is only roundoff."""
        rest = self.qr.project_out(self.qr.project_out(B))
        return rest * (np.linalg.norm(rest, axis=0) > self.qr.noise * np.linalg.norm(B, axis=0))

    def restored(self, segment: Segment) -> Segment:
        """Solutions of `rest`, with the free coefficients of minimum norm that go with them."""
        W = self.qr.solve(self.y - self.A[:, segment.features] @ segment.coefs.T)
        return segment._replace(
            features=np.concatenate([self.features, self.penalised[segment.features]]),
            coefs=np.hstack([self.minimum_norm(W).T, segment.coefs]),
            report=Report(f"qr+{segment.report.method}".rstrip("+")),
        )
