"""Exact leave-one-out: a row's held-out error is its residual over one minus its leverage."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from ..._data.blocks import MADE_VALUES
from ..._data.products import times
from ..._engine.ridge import holdout
from ..._engine.runtime.views import Array
from ..._problem import Space
from ..solution import EPS
from .eigen import FeatureSpectrum, SampleSpectrum, Spectrum
from .far_rows import FarRows, far_among
from .scoring import KEPT_BYTES, Remembered, errors_by_target, problem_of, unit_of

DELICATE = 1e-3  # a leverage this near 1 loses digits when it is subtracted from 1
UNRESOLVED = 1e-13  # a row is refitted if rounding could make up this share of its 1 − leverage
ALONE_ROOM = 1e-3  # what stands in for a 1 − leverage that seems to be 0
FEW_ALONE = 16
FOR_DELICATE = 1e4  # the condition that such rows can bear


class _Mended(NamedTuple):
    """Some rows, and what replaces them in a `holdout.Terms`."""

    rows: Array
    U: Array
    R: Array
    d: Array
    unresolved: Array  # those of `rows` for which even these cannot be trusted


class LeaveOneOut:
    """Sums run over what the penalty keeps, from 1 and y, or over what it loses, from the
    least-squares fit. The second, `careful` form cancels nothing, but it takes longer to set up
    and is only as accurate as least squares is. Each penalty gets the form that suits it.
    """

    def __init__(self, space: Space, least_l2: float) -> None:
        space.data.require_local("Leave-one-out", "Use K-fold, such as cv=5.")
        self.space, self.rows = space, space.rows
        if len(self.rows) < 2:
            raise ValueError("Leave-one-out needs at least 2 rows of positive weight")
        data = space.mapped if space.route == "primal" else space.data
        self.data = data if len(self.rows) == data.N else data.take(self.rows)
        self.total = float(self.data.N if data.weights is None else data.weights.sum())
        self._prepare(space.spectrum(least_l2))
        self.far = FarRows(space, self.data, self.rows[:0], self.unit)

    def _prepare(self, spectrum: FeatureSpectrum | SampleSpectrum) -> None:
        self.spectrum = spectrum
        self.spectra: list[Spectrum] = [spectrum]
        self.unit = unit_of(spectrum, self.total)
        self.size = self.data.N * (len(spectrum.s) + self.data.T)
        self.forms: dict[bool, Remembered]  # by whether they are careful
        if isinstance(spectrum, SampleSpectrum):  # least squares leaves nothing
            problem = problem_of(spectrum, spectrum.U, self.data.loaded(), self.unit)
            R = np.zeros_like(problem.R)
            d = np.zeros(self.data.N)
            problem = problem._replace(R=R, d=d, weights=spectrum.weights)
            self.forms = {True: Remembered(lambda: [problem], 0)}
        else:
            self.forms = {False: Remembered(partial(self._plain_problems, spectrum), self.size)}

    def _plain_problems(self, spectrum: FeatureSpectrum) -> Iterator[holdout.Terms]:
        whole = 8 * self.data.N * len(spectrum.s) <= KEPT_BYTES
        start = 0
        for block in self.data.blocks(None if whole else max(1, MADE_VALUES // len(spectrum.s))):
            U = spectrum.coordinates(block.X)
            for row, coordinates in spectrum.outliers.items():
                if 0 <= (place := np.searchsorted(self.rows, row) - start) < len(U):
                    U[place] = coordinates
            start += len(U)
            problem = problem_of(spectrum, U, block, self.unit)
            yield problem._replace(d=1 - problem.weights * (self.space.intercept / self.total))

    def _plain(self) -> Iterator[tuple[int, holdout.Terms]]:
        start = 0
        for problem in self.forms[False]:
            yield start, problem
            start += len(problem.U)

    def _take_care(self) -> None:
        self._prepare(self.space.in_features(0.0, FOR_DELICATE))
        mended = self._mend()
        self.forms[True] = Remembered(partial(self._careful_problems, mended), self.size)
        outliers = np.searchsorted(self.rows, list(cast(FeatureSpectrum, self.spectrum).outliers))
        far = far_among(self.data, mended.rows, outliers)
        rows = np.concatenate([far, outliers, mended.unresolved])
        self.far = FarRows(self.space, self.data, np.intersect1d(rows, mended.rows), self.unit)

    def _leverage(self, U: Array, weights: Array) -> Array:
        return weights * (np.einsum("ij,ij->i", U, U) + self.space.intercept / self.total)

    def _unexplained(self, problem: holdout.Terms) -> tuple[Array, Array]:
        """Least squares' residuals, and 1 − leverage."""
        residuals = problem.R - times(problem.U, problem.C.T)
        return residuals, 1 - self._leverage(problem.U, problem.weights)

    def _hat_columns(self, U: Array, levels: Array) -> Iterator[tuple[int, holdout.Terms, Array]]:
        """Blocks of the hat matrix's columns, for rows with these coordinates and intercepts."""
        for start, problem in self._plain():
            yield start, problem, times(problem.U, U.T) + levels

    def _straightened(self, U: Array) -> tuple[Array, Array]:
        """Rows' coordinates and intercepts, less what rounding has left of other directions.

        A row that outweighs the rest has tiny coordinates, which that rounding would swamp.
        """
        share = self.space.intercept / self.total
        levels = np.full(len(U), share)
        projected, sums = np.zeros(U.T.shape), np.zeros(len(U))
        for _, problem, H in self._hat_columns(U, levels):
            H *= problem.weights[:, None]
            projected += times(problem.U.T, H)
            sums += H.sum(axis=0)
        return U - (projected.T - U), levels - share * (sums - 1)

    def _rounding(self, U: Array, weights: Array) -> Array:
        """The 1 − leverage that rounding in the other rows' coordinates could give these rows."""
        spectrum = cast(FeatureSpectrum, self.spectrum)
        errors = EPS * (spectrum.norms @ abs(spectrum.V))
        squares = 100 * weights * (abs(U) @ errors) ** 2 + (1e3 * EPS) ** 2 * len(errors)
        return squares * (1 - weights / self.total) + 100 * self.defect**4

    def _mend(self) -> _Mended:
        """Recompute rows whose leverage is nearly 1 from the other rows, where nothing cancels.

        With H the hat matrix, H² = H and H·residual = 0 give both from row i of H off its diagonal.
        """
        found = []
        for start, problem in self._plain():
            near = np.flatnonzero(self._unexplained(problem)[1] < DELICATE)
            found.append((start + near, problem.U[near], problem.weights[near]))
        rows, rough, weights = map(np.concatenate, zip(*found, strict=True))
        self.delicate, self.defect = (rough, weights), EPS
        squares = np.zeros(len(rows))
        pulls = np.zeros((len(rows), self.data.T))
        if not len(rows):
            return _Mended(rows, rough, pulls, squares, rows)
        U, levels = self._straightened(rough)
        for start, problem, H in self._hat_columns(U, levels):
            own = np.flatnonzero((start <= rows) & (rows < start + len(H)))
            H[rows[own] - start, own] = 0
            squares += np.einsum("i,ij,ij->j", problem.weights, H, H)
            pulls += times(H.T, problem.weights[:, None] * self._unexplained(problem)[0])
        self.defect = max(EPS, float((weights * np.square(U - rough).sum(axis=1)).max()) ** 0.5)
        rounding = self._rounding(U, weights)
        alone = squares * weights < rounding  # the leverage is exactly 1
        penalised = self.spectrum.s < np.inf
        unheld = alone & (weights * np.square(U[:, penalised]).sum(axis=1) < rounding)
        U[np.ix_(unheld, penalised)] = 0  # and no penalty will lower it
        scale = ~alone / self._leverage(U, weights)
        # A few rows may only seem alone. Where many do, the features really interpolate them.
        room = np.where(
            alone, ALONE_ROOM if alone.sum() <= FEW_ALONE else np.inf, weights * squares
        )
        unresolved = rows[(rounding > UNRESOLVED * room) | (unheld & self.space.holds_all)]
        return _Mended(rows, U, -pulls * scale[:, None], weights * squares * scale, unresolved)

    def _careful_problems(self, mended: _Mended) -> Iterator[holdout.Terms]:
        for start, problem in self._plain():
            U, (R, d) = problem.U, self._unexplained(problem)
            if (own := (start <= mended.rows) & (mended.rows < start + len(d))).any():
                U, rows = U.copy(order="K"), mended.rows[own] - start
                U[rows], R[rows], d[rows] = mended.U[own], mended.R[own], mended.d[own]
            yield problem._replace(U=U, R=R, d=d)

    def _needs_care(self, l2s: Array) -> Array:
        U, weights = self.delicate
        kept = self.spectrum.kept(l2s)
        leverage = weights * (times(kept, U.T**2) + self.space.intercept / self.total)
        # The defect lies in the weakest directions, which a penalty damps.
        error = np.maximum(EPS, self.defect * np.sqrt(kept.min(axis=1)))
        return error > self.defect * (1 - leverage.max(axis=1, initial=0))

    def _factors(self, careful: bool, l2s: Array) -> Array:
        if not careful:
            return -self.spectrum.kept(l2s)
        # At 0 both sums vanish for an interpolated row; the error is their ratio's limit.
        return self.spectrum.lost(np.maximum(l2s, 1e-40 * self.spectrum.span()[0]))

    def _by_form(self, l2s: Array) -> list[tuple[bool, Any]]:
        """Each form that is wanted, and an index of its penalties."""
        if len(self.forms) == 1:
            return [(True in self.forms, slice(None))]
        needs = self._needs_care(l2s)
        return [(careful, needs == careful) for careful in set(needs.tolist())]

    def errors(self, l2s: Array, pooled: bool) -> Any:
        sums = np.empty((len(l2s), 1 if pooled else self.data.T, 2))
        room = np.ones(self.data.N)
        for careful, some in self._by_form(l2s):
            F = self._factors(careful, l2s[some])
            parts = [
                holdout.error_sums(p, F, pooled) for p in self.far.omitted(self.forms[careful])
            ]
            sums[some] = sum(part[0] for part in parts)
            np.minimum(room, np.concatenate([part[1] for part in parts]), out=room)
        smallest = room.min()
        if True not in self.forms and smallest < DELICATE:
            self._take_care()
            return self.errors(l2s, pooled)
        if not smallest > 0:
            raise ValueError(
                f"Row {self.rows[room.argmin()]} alone determines a feature that has no penalty, "
                "so it has no leave-one-out prediction; penalise that feature"
            )
        sums += self.far.error_sums(l2s, pooled)
        scale = self.unit**2 / (self.data.T if pooled else 1)
        return holdout.across_rows(sums, self.total, self.data.N, scale)

    def held_out(self, l2: Array) -> Array:
        """Rows so light that leaving them out changes nothing are left as NaN."""
        predictions = np.array(self.data.Y, np.float64)
        for careful, some in self._by_form(l2):
            factors = partial(self._factors, careful)
            errors = np.concatenate([errors_by_target(p, l2, factors) for p in self.forms[careful]])
            predictions[:, some] -= self.unit * errors[:, some]
        for row, values in zip(self.far.rows, self.far.predictions(l2), strict=True):
            predictions[row] = values
        if isinstance(self.spectrum, SampleSpectrum):
            predictions[self.spectrum.is_negligible(l2.min())] = np.nan
        if len(self.rows) == self.space.data.N:
            return predictions
        spread = np.full((self.space.data.N, self.data.T), np.nan)
        spread[self.rows] = predictions
        return spread
