"""The Kalman filter as a Cholesky factor of K + diag(noise), in O(N) time and memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._data import memory
from ..._engine.kernel import kalman
from ..._engine.runtime import pool
from ..._typing import Array
from ...kernels._state_space import ROW_FLOPS, Series, chain_of, restored
from .saddle_point import MAX_NOISE

NOWHERE = np.empty(0)


def _flops(chain: kalman.Chain) -> float:
    return 2.0 * ROW_FLOPS * len(chain.gaps) * len(chain.terms) ** 2


def _filtered(chain: kalman.Chain, noise: Array, unseen: Array) -> kalman.Filtered:
    N, d = len(noise), 3 * len(chain.terms)
    what, way_out = f"The Kalman filter of {N:,} rows", "Fit a part of the series at a time."
    memory.require_memory(8.0 * N * (d + 12), what, way_out)
    out = kalman.Filtered(np.empty((N, d)), np.empty(N))
    pool.run(kalman.kalman_filter, _flops(chain), chain, noise, out, unseen, most=1)
    return out


def _smoothed(chain: kalman.Chain, noise: Array, filtered: kalman.Filtered, unseen: Array) -> Array:
    diagonal = np.empty(len(noise))
    pool.run(kalman.smoother, _flops(chain), chain, noise, filtered, diagonal, unseen, most=1)
    return diagonal


@dataclass
class KalmanFactor:
    """It serves a `SaddlePoint` as a `Factor` does. L⁻¹B has its rows in the order of time."""

    series: Series
    noise: Array  # (N,), in that order too
    filtered: kalman.Filtered

    @classmethod
    def of(cls, series: Series, noise: Array, *blocks: Array) -> tuple["KalmanFactor", Array]:
        """And L⁻¹ times these matrices, side by side."""
        noise = np.minimum(noise[series.order], MAX_NOISE)
        factor = cls(series, noise, _filtered(series.chain, noise, NOWHERE))
        rows = np.concatenate(
            [block[series.order].T for block in blocks],
            out=np.empty((sum(block.shape[1] for block in blocks), len(noise))),
        )
        return factor, factor._substituted(rows, back=False).T

    @cached_property
    def _weakest(self) -> int:
        return int(self.filtered.roots.argmax())  # which is the first NaN, if there is one

    @property
    def weakest_row(self) -> int:
        return int(np.arange(len(self.noise))[self.series.order][self._weakest])

    @property
    def inverse_norm(self) -> float:
        """At unit diagonal. It is a lower bound, from the least pivot."""
        root = float(self.filtered.roots[self._weakest])
        return root * root * (self.series.variance + float(self.noise[self._weakest]))

    @property
    def condition(self) -> float:
        size = self.series.variance + float(self.noise[self._weakest])
        return self.inverse_norm * (1 + (self.series.norm - self.series.variance) / size)

    def _substituted(self, rows: Array, back: bool) -> Array:
        arguments = self.series.chain, self.filtered, rows, back
        pool.run(kalman.substitute, len(rows) * self.series.flops, *arguments, most=len(rows))
        return rows

    def solve(self, B: Array, *, forward: bool = True, backward: bool = True) -> Array:
        """(LLᵀ)⁻¹B, or just L⁻¹B or L⁻ᵀB, for a matrix B."""
        order = self.series.order
        rows = np.array((B[order] if forward else B).T, np.float64, order="C")
        rows = self._substituted(rows, back=False) if forward else rows
        return (restored(self._substituted(rows, back=True), order) if backward else rows).T

    def log_determinant(self) -> float:
        return -2 * float(np.log(self.filtered.roots).sum())

    def inverse_diagonal(self) -> Array:
        diagonal = _smoothed(self.series.chain, self.noise, self.filtered, NOWHERE)
        return restored(diagonal[None], self.series.order)[0]

    def variances(self, X: Any) -> Array:
        """(2, M): k(x, x) − kᵀ(LLᵀ)⁻¹k at new rows, and half its derivative in time."""
        at, order = self.series.times_of(X)
        sides = [np.searchsorted(self.series.times, at, side) for side in ("left", "right")]
        # At a corner, the slope is the mean of those on its two sides.
        has_corner = (self.series.terms[:, kalman.ORDER] == 1).any() and (sides[0] < sides[1]).any()
        return restored(np.mean([self._between(at, s) for s in sides[1 - has_corner :]], 0), order)

    def _between(self, at: Array, places: Array) -> Array:
        """The new times join the series at these places, as rows of infinite noise."""
        series, terms, d = self.series, self.series.terms, 3 * len(self.series.terms)
        times, noise = np.insert(series.times, places, at), np.insert(self.noise, places, np.inf)
        P, V = np.empty((2, len(at), d, d))
        chain = chain_of(terms, times)
        _smoothed(chain, noise, _filtered(chain, noise, P.ravel()), V.ravel())
        rates = terms[:, kalman.RATE]
        p, q = P[:, ::3].sum(axis=1), np.einsum("c,icj->ij", rates, P[:, 1::3] - P[:, ::3])
        m = np.einsum("ijk,ik->ij", V, p)
        variances = p[:, ::3].sum(axis=1) - np.einsum("ij,ij->i", p, m)
        slopes = q[:, ::3].sum(axis=1) - np.einsum("ij,ij->i", q, m)
        # White noise drives a term of order 1 directly.
        drives = rates * terms[:, kalman.PRIOR] * (terms[:, kalman.ORDER] == 1)
        return np.array([variances, slopes + np.einsum("ic,c->i", 1 - 2 * m[:, ::3], drives)])
