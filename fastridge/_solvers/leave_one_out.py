"""Exact leave-one-out: a row's held-out error is its residual over one minus its leverage."""

from collections.abc import Iterator
from functools import reduce
from operator import add

import numpy as np

from .._data.dataset import MADE_VALUES
from .._data.products import times
from .._engine import holdout
from .._engine.views import Array
from .scoring import KEPT_BYTES, Remembered, errors_by_target, problem_of, unit_of
from .solution import EPS
from .spaces import Space
from .spectrum import FeatureSpectrum, SampleSpectrum, Spectrum

DELICATE = 1e-3  # a leverage this near 1 loses digits when it is subtracted from 1
FOR_DELICATE = 1e4  # the condition that such rows can bear


class LeaveOneOut:
    """Sums run over what the penalty keeps, from 1 and y, or over what it loses, from the
    least-squares fit. The second, `careful` form cancels nothing but takes longer to set up.
    """

    def __init__(self, space: Space, least_l2: float) -> None:
        space.data.require_local("Leave-one-out", "Use K-fold, such as cv=5.")
        self.space, self.rows = space, space.rows
        if len(self.rows) < 2:
            raise ValueError("Leave-one-out needs at least 2 rows of positive weight")
        data = space.mapped if space.route == "primal" else space.data
        self.data = data if len(self.rows) == data.N else data.take(self.rows)
        self.total = self.data.N if data.weights is None else float(data.weights.sum())
        self._prepare(space.spectrum(least_l2), careful=False)

    def _prepare(self, spectrum: Spectrum, careful: bool) -> None:
        self.spectrum, self.spectra, self.unit = spectrum, [spectrum], unit_of(spectrum, self.total)
        self.careful = careful or isinstance(spectrum, SampleSpectrum)
        self.mended: dict[int, Array] = {}
        if isinstance(spectrum, SampleSpectrum):  # least squares leaves nothing
            problem = problem_of(spectrum, spectrum.U, self.data.loaded(), self.unit)
            problem = problem._replace(R=np.zeros_like(problem.R), d=np.zeros(self.data.N))
            self.problems = Remembered(lambda: [problem], 0)
            return
        if careful:
            self._mend()
        self.problems = Remembered(self._problems, self.data.N * (len(spectrum.s) + self.data.T))

    def _plain(self) -> Iterator[tuple[int, holdout.Problem]]:
        spectrum, start = self.spectrum, 0
        assert isinstance(spectrum, FeatureSpectrum)
        whole = 8 * self.data.N * len(spectrum.s) <= KEPT_BYTES
        for block in self.data.blocks(None if whole else max(1, MADE_VALUES // len(spectrum.s))):
            yield start, problem_of(spectrum, spectrum.coordinates(block.X), block, self.unit)
            start += block.N

    def _leverage(self, U: Array, weights: Array) -> Array:
        return weights * (np.einsum("ij,ij->i", U, U) + self.space.intercept / self.total)

    def _unexplained(self, problem: holdout.Problem) -> tuple[Array, Array]:
        """Least squares' residuals, and 1 − leverage."""
        return problem.R - times(problem.U, problem.C.T), 1 - self._leverage(
            problem.U, problem.weights
        )

    def _mend(self) -> None:
        """Recompute rows whose leverage is nearly 1 from the other rows, where nothing cancels.

        With H the hat matrix, H² = H and H·residual = 0 give both from row i of H off its diagonal.
        """
        found = []
        for start, problem in self._plain():
            near = np.flatnonzero(self._unexplained(problem)[1] < DELICATE)
            found.append((start + near, problem.U[near], problem.weights[near]))
        rows, U, weights = map(np.concatenate, zip(*found, strict=True))
        if not len(rows):
            return
        squares, pulls = np.zeros(len(rows)), np.zeros((len(rows), self.data.T))
        defect = -U.T  # of the coordinates from being orthonormal: the size of H's rounding errors
        for start, problem in self._plain():
            H = times(problem.U, U.T) + self.space.intercept / self.total
            defect += times(problem.U.T, problem.weights[:, None] * H)
            own = np.flatnonzero((start <= rows) & (rows < start + len(H)))
            H[rows[own] - start, own] = 0
            squares += np.einsum("i,ij,ij->j", problem.weights, H, H)
            pulls += times(H.T, problem.weights[:, None] * self._unexplained(problem)[0])
        values = np.column_stack([weights * squares, -pulls]) / self._leverage(U, weights)[:, None]
        noise = (1e3 * EPS) ** 2 * len(U.T) + 100 * weights * np.einsum("ji,ji->i", defect, defect)
        values[squares * weights < noise] = 0  # exactly 1, but for rounding
        self.mended = dict(zip(rows.tolist(), values, strict=True))

    def _problems(self) -> Iterator[holdout.Problem]:
        for start, problem in self._plain():
            if not self.careful:
                yield problem._replace(d=1 - problem.weights * (self.space.intercept / self.total))
                continue
            R, d = self._unexplained(problem)
            for row, values in self.mended.items():
                if 0 <= row - start < len(d):
                    d[row - start], R[row - start] = values[0], values[1:]
            yield problem._replace(R=R, d=d)

    def _factors(self, l2s: Array) -> Array:
        if not self.careful:
            return -self.spectrum.kept(l2s)
        # At 0 both sums vanish for an interpolated row; the error is their ratio's limit.
        return self.spectrum.lost(np.maximum(l2s, 1e-40 * self.spectrum.span()[0]))

    def errors(self, l2s: Array, pooled: bool) -> tuple[Array, Array]:
        F = self._factors(l2s)
        sums, least = zip(*[holdout.error_sums(p, F, pooled) for p in self.problems], strict=True)
        room = np.concatenate(least)
        smallest = room.min()
        if not self.careful and smallest < DELICATE:
            self._prepare(self.space.in_features(0.0, FOR_DELICATE), careful=True)
            return self.errors(l2s, pooled)
        if not smallest > 0:
            raise ValueError(
                f"Row {self.rows[room.argmin()]} alone determines a feature that has no penalty, "
                "so it has no leave-one-out prediction; penalise that feature"
            )
        mean, square = reduce(add, sums).transpose(2, 0, 1) / self.total
        scale = self.unit**2 / (self.data.T if pooled else 1)
        return scale * mean, scale * np.sqrt(np.maximum(square - mean**2, 0) / (self.data.N - 1))

    def held_out(self, l2: Array) -> Array:
        """Rows of no weight are left as NaN."""
        errors = np.concatenate([errors_by_target(p, l2, self._factors) for p in self.problems])
        predictions = self.data.Y - self.unit * errors
        if len(self.rows) == self.space.data.N:
            return predictions
        spread = np.full((self.space.data.N, self.data.T), np.nan)
        spread[self.rows] = predictions
        return spread
