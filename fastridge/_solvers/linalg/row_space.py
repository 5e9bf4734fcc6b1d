"""The row space of a graded matrix, in which minimum-norm and ridge solutions lie."""

from collections.abc import Callable

import numpy as np

from ..._data.moments import or_one
from ..._typing import Array
from .qr import PivotedQR, norms_of_columns, numerical_rank, substitute
from .weak_columns import Triangle

HARMLESS = 1e-6  # a bound on the share of a prediction that rounding short coefficients may cost
TIER_DECADES = 2  # of norm/√l2; within a tier, rounding grows by the square of that ratio


def _echelon(qr: PivotedQR, tiers: Array) -> tuple[Array, Array, Array]:
    """G, S and the pivot columns of QᵀA = G·S, a block echelon form with G orthogonal.

    Each column of S is exactly 0 beyond the span of its own tier and the lower ones. Rounding error
    there would cost less to use than the real columns of a higher tier.
    """
    from scipy import linalg

    S, G, pivots = qr.rotated(), np.eye(qr.rank), np.empty(0, int)
    if not np.ptp(tiers):
        return G, S, qr.basic
    for tier in np.unique(tiers):
        if (done := len(pivots)) == len(S):
            break
        columns = np.flatnonzero(tiers == tier)
        step = PivotedQR(S[done:, columns], qr.rows, qr.sizes[columns])
        if step.rank:
            turn = linalg.qr(step.Q, check_finite=False)[0]
            S[done:], G[:, done:] = turn.T @ S[done:], G[:, done:] @ turn
            pivots = np.append(pivots, columns[step.basic])
            triangle = S[: len(pivots), pivots] / qr.sizes[pivots]
            pivots = pivots[: numerical_rank(triangle, qr.noise, done)]
        S[len(pivots) :, columns] = 0
    return G[:, : len(pivots)], S[: len(pivots)], pivots


def _tiers(norms: Array, stds: Array) -> Array:
    """0 for the columns that a prior of these deviations lets move the fit most cheaply."""
    strengths = np.log10(norms, out=np.full(len(norms), np.nan), where=norms > 0) + np.log10(stds)
    strongest = np.nanmax(strengths, initial=-np.inf)
    return np.nan_to_num((strongest - strengths) // TIER_DECADES).astype(int)


def _lq(S: Array, stds: Array, pivots: Array) -> tuple[Array, Array]:
    """Z (D, r) and a triangle C with S·Z = Cᵀ, where Z/stds is orthonormal or 0."""
    live = np.flatnonzero(stds * S.any(axis=0))
    order = np.append(pivots, np.setdiff1d(live, pivots))  # in which no exact zero is a pivot
    Q, C = np.linalg.qr((S[:, order] * stds[order]).T)
    Z = np.zeros(S.T.shape)
    Z[order] = Q * stds[order, None]
    return Z, C


class RowSpace:
    """A complete orthogonal decomposition of A, in the metric of the penalties `l2` (D,).

    The first `flat` columns of Q span the free features. With the others, A·Z = Q·L, where L is
    triangular and Zᵀ·diag(l2)·Z = I: every ridge solution is a free part plus a mix of Z's columns.
    Free parts have the least Σ units·w², unless rounding such coefficients would change the
    predictions. They are then the shortest on columns of unit size. That is judged on the
    predictions of the coefficients `probe`, if all features are free, or else on every direction.
    """

    def __init__(self, qr: PivotedQR, l2: Array, units: Array, probe: Array | None = None) -> None:
        self.qr, free = qr, l2 == 0
        self._factor(qr, free, np.where(free, units, l2) ** -0.5)
        if not 0 < self.flat < np.count_nonzero(qr.norms[free]):
            return
        fitted = self.rotation[:, : self.flat] if probe is None else qr.rotated() @ probe
        shortest = self.free_coefficients((self.rotation.T @ fitted)[: self.flat])
        ours, least = (norms_of_columns(W * qr.sizes[:, None]) for W in (shortest, qr.back(fitted)))
        if not (ours <= 10 * least + HARMLESS / qr.noise * norms_of_columns(fitted)).all():
            self._factor(qr, free, np.where(free, qr.sizes, np.sqrt(l2)) ** -1)

    def _factor(self, qr: PivotedQR, free: Array, stds: Array) -> None:
        tiers = np.empty(len(free), int)
        tiers[free] = _tiers(qr.norms[free], stds[free])
        tiers[~free] = _tiers(qr.norms[~free], stds[~free]) + tiers[free].max(initial=-1) + 1
        self.rotation, S, pivots = _echelon(qr, tiers)
        self.Q, self._echelon_form = qr.Q @ self.rotation, S
        self.flat = flat = int(np.count_nonzero(free[pivots]))
        self._stds = stds
        self._free = _lq(S[:flat], stds * free, pivots[:flat])
        self.S = S[flat:]
        self.Z, C = _lq(self.S, stds * ~free, pivots[flat:])
        self.Z -= self.free_coefficients(S[:flat] @ self.Z)
        self.L = C.T

    def lost_share(self) -> float:
        """The most that any column has lost to the echelon form, relative to its norm."""
        lost = norms_of_columns(self.qr.rotated() - self.rotation @ self._echelon_form)
        return float((lost / or_one(self.qr.norms)).max())

    def free_coefficients(self, B: Array) -> Array:
        """Those whose predictions are Q[:, :flat]·B."""
        Z, C = self._free
        return Z @ substitute(C, B, "T")

    def shortest(self, W: Array) -> Array:
        """Where all features are free: the shortest coefficients that predict as W does."""
        rotated = self.qr.rotated()
        fitted = rotated @ W
        short = self.free_coefficients(self.rotation.T @ fitted)
        return short + self.qr.back(fitted - rotated @ short)

    def pseudo_inverse(self, G: Array) -> Array:
        """Where all features are free: (AᵀA)⁺G, in the same metric."""
        Z, C = self._free
        return self.free_coefficients(substitute(C, Z.T @ G))

    def null_part(self, W: Array) -> Array:
        """W less that, by projection, which is the more accurate if W is near the row space."""
        Z = self._free[0]
        return W - Z @ (Z.T @ (W / self._stds[:, None] ** 2))

    def penalised_coefficients(self, B: Array) -> Array:
        """Those of least penalty whose predictions are Q[:, flat:]·B."""
        return self.Z @ substitute(self.L.T, B, "T")


class TriangleSpace:
    """As `RowSpace` with every feature penalised, where it is known which ones are dependent."""

    def __init__(self, triangle: Triangle, l2: Array, norms: Array) -> None:
        stds, E = l2**-0.5, triangle.combinations(len(l2))
        # Strong columns go first, so that none is mixed into a weaker one.
        self.order = np.argsort(-(norms * stds)[triangle.columns], kind="stable")
        self.R, self.S, E = triangle.R, triangle.R @ E, E[self.order]
        pivots = triangle.columns[self.order]
        if len(triangle.dependent):
            self.Z, self.C = _lq(E, stds, pivots)
        else:
            self.Z, self.C = E.T * stds[:, None], np.diag(stds[pivots])
        self.L = self.R[:, self.order] @ self.C.T

    def penalised_coefficients(self, B: Array) -> Array:
        return self.Z @ substitute(self.C, substitute(self.R, B)[self.order], "T")


def shortener(qr: PivotedQR, units: Array) -> Callable[[Array], Array]:
    """A map from W to the coefficients that predict as it does with the least Σ units·w²."""
    return RowSpace(qr, 0 * units, units).shortest if len(qr.dependent) else lambda W: W
