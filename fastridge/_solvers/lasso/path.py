"""A lasso path as its solver leaves it, in pieces, and the arrays that are made from them."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ..._engine.runtime.views import Array
from ..solution import Report, worst
from .subproblem import EVERY, Piece

DENSE_VALUES = 1 << 18  # a path up to this size costs less dense than compressed


class Part(NamedTuple):
    target: int
    steps: slice  # of the penalties, in falling order
    piece: Piece


class Trace(NamedTuple):
    """What it returns is in the order in which the penalties were asked for."""

    l1s: Array  # (K,), as asked for
    order: Any  # in which they fall
    parts: list[Part]  # target after target

    def as_asked(self, falling: Array) -> Array:
        values = np.empty_like(falling)
        values[self.order] = falling
        return values

    def gaps(self) -> Array:
        """(K,), the worst target's."""
        gaps = np.concatenate([piece.gaps for _, _, piece in self.parts])
        return self.as_asked(gaps.reshape(-1, len(self.l1s)).max(axis=0))

    def ends(self) -> dict[int, Piece]:
        """Each target's last piece, which ends at the smallest penalty."""
        return {t: piece for t, _, piece in self.parts}

    def intercepts(self, T: int) -> Array:
        """(K, T)"""
        values = np.empty((len(self.l1s), T))
        for t, steps, piece in self.parts:
            values[self.order[steps], t] = piece.intercepts
        return values

    def reports(self) -> tuple[Report, ...]:
        K = len(self.l1s)
        reports = list(chain.from_iterable([part.piece.reports() for part in self.parts]))
        if len(reports) > K:
            reports = [worst(reports[k::K]) for k in range(K)]
        return tuple(map(reports.__getitem__, self.order.argsort().tolist()))

    def solution(self, k: int, D: int, T: int) -> tuple[Array, Array]:
        """The (D, T) coefficients and the intercepts at one penalty."""
        step = self.order.tolist().index(k)
        W, b = np.zeros((D, T)), np.empty(T)
        for t, steps, piece in self.parts:
            if steps.start <= step < steps.stop:
                W[piece.features, t] = piece.coefs[step - steps.start]
                b[t] = piece.intercepts[step - steps.start]
        return W, b

    def coefs(self, D: int, T: int) -> Any:
        """(K, D·T): dense if that is small, or else CSR."""
        K = len(self.l1s)
        if K * D * T > DENSE_VALUES:
            return self._compressed(D, T)
        values = np.zeros((K, D, T))
        for t, steps, piece in self.parts:
            rows = self.order[steps]
            values[rows if piece.features is EVERY else rows[:, None], piece.features, t] = (
                piece.coefs
            )
        return values.reshape(K, -1)

    def _compressed(self, D: int, T: int) -> Any:
        from scipy import sparse

        entries = []
        for t, steps, piece in self.parts:
            b, j = (piece.coefs != 0).nonzero()
            features = j if piece.features is EVERY else piece.features[j]
            entries.append((piece.rows[b, j], (self.order[steps][b] * D + features) * T + t))
        values, places = map(np.concatenate, zip(*entries, strict=True))
        order = places.argsort(kind="stable")
        places = places[order]
        K, width = len(self.l1s), D * T
        starts = places.searchsorted(width * np.arange(K + 1))
        return sparse.csr_array((values[order], places % width, starts), shape=(K, width))
