"""A Gaussian process's log evidence, with its gradient and its average information.

The variables are the logs of the kernel's P parameters, of T prior variances, and of T noise
variances. The information stands for the curvature, at a cost of O(N²) for each variable (Gilmour,
Thompson and Cullis, 1995).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._data import memory
from ..._data.products import times
from ..._engine.blas.gemm import matmul
from ..._engine.lapack import trsm
from ..._engine.runtime import workspace
from ..._problem import Problem
from ..._typing import Array
from ...kernels._advice import advice_for_size
from ...kernels._base_kernel import row_blocks
from ...kernels._kernel import Derivative, Kernel
from ...kernels._stationary import squared_distances
from ..linalg.saddle_point import SaddlePoint
from ..ridge.kernel import Singular, factor_kernel

SAMPLE_ROWS = 250  # in each of two samples, which stand for more than three times as many
CACHED_VALUES = 1 << 18  # of the inverse at a time, for the gradient's passes


class Rows(NamedTuple):
    X: Array
    Y: Array  # (N, T)
    spreads: Array  # (N,): the inverse weights
    errors: Array  # (N, T): known variances
    F: Array  # the columns with a flat prior

    @property
    def degrees(self) -> int:
        return len(self.F) - self.F.shape[1]

    def taken(self, chosen: Any) -> "Rows":
        """Some rows, with as much of the border as they determine."""
        F = self.F[chosen] / np.sqrt(np.einsum("ij,ij->j", self.F, self.F))
        U, sizes, _ = np.linalg.svd(F, full_matrices=False)
        return Rows(*(part[chosen] for part in self))._replace(F=U[:, sizes > 1e-8])


class Factored(NamedTuple):
    """One target's covariance on some rows, in units of its prior's variance."""

    rows: Rows
    target: int
    system: SaddlePoint
    misfit: float
    learnt_noise: Array  # (N,)
    given_noise: Array  # (N,)
    whitened: Array  # (N,): the residuals, whose squares are the misfit


class State(NamedTuple):
    point: Array
    value: float
    kernel: Kernel
    size: float  # the kernel's mean variance
    factored: list[Any]  # what `slopes` needs: for an `Evidence`, each `Factored`


@dataclass
class Evidence:
    """Summed over the targets, and over sets of rows that are taken as independent."""

    kernel: Kernel
    sets: list[Rows]
    can_rescale: Array  # (T,): whether both variances may be multiplied by their best factor
    nuggets: Array  # (T,): a share of the kernel's variance that joins the noise, to keep M regular

    @staticmethod
    def rows_of(problem: Problem) -> Any:
        """An index that puts the rows in the order that it wants, if they fit in memory."""
        N, way_out = problem.count, advice_for_size(problem.kernel, problem.data.D)
        what = f"Learning a kernel from {N:,} rows"
        memory.require_memory((9.0 + 4 * problem.data.T) * N**2, what, way_out)
        return slice(None)

    def at(self, point: Array) -> State:
        """With the variances rescaled. Where M is singular, the value is −∞."""
        T, point = len(self.nuggets), point.copy()
        values = np.exp(point)
        kernel = self.kernel._with_values(iter(values.tolist()))
        priors, noises = values[-2 * T :].reshape(2, T)
        size, total, factored = float(kernel._diagonal(self.sets[0].X).mean()), 0.0, []
        for t in range(T):
            try:
                parts = [
                    self._factor(kernel, size, rows, t, priors[t], noises[t]) for rows in self.sets
                ]
            except Singular:
                return State(point, -np.inf, kernel, size, [])
            degrees, misfit = sum(r.degrees for r in self.sets), sum(p.misfit for p in parts)
            prior = max(misfit / degrees, 1e-200) if self.can_rescale[t] else priors[t]
            point[[t - 2 * T, t - T]] += math.log(prior / priors[t])
            log_det = sum(part.system.log_determinant() for part in parts)
            total -= (degrees * math.log(2 * math.pi * prior) + log_det + misfit / prior) / 2
            factored += parts
        return State(point, total, kernel, size, factored)

    def _factor(
        self, kernel: Kernel, size: float, rows: Rows, t: int, prior: float, noise: float
    ) -> Factored:
        if not size < 1e290:
            raise Singular(0, 0.0)
        learnt, given = rows.spreads * (noise / prior), rows.errors[:, t] / prior
        diagonal = learnt + given + rows.spreads * (self.nuggets[t] * size)
        system, U = self._system(kernel, rows, diagonal, rows.Y[:, t, None])
        u = system.projected(U.T)[0]
        return Factored(rows, t, system, float(np.einsum("i,i", u, u)), learnt, given, u)

    def _system(
        self, kernel: Kernel, rows: Rows, noise: Array, Y: Array
    ) -> tuple[SaddlePoint, Array]:
        """And L⁻¹Y."""
        system = factor_kernel(kernel, rows.X, rows.X, noise, rows.F)
        return system, system.factor.solve(Y, backward=False)

    def samples(self) -> list[Rows]:
        """To explore on, or none if the rows are few.

        One is of rows from everywhere, and one of neighbours, which keeps the data's spacing.
        """
        (rows,) = self.sets
        if len(rows.X) <= 3 * SAMPLE_ROWS or rows.F.shape[1] >= SAMPLE_ROWS // 4:
            return []
        rng, spreads = np.random.default_rng(0), rows.X.std(axis=0)
        anywhere = rng.choice(len(rows.X), SAMPLE_ROWS, replace=False)
        scales = tuple(np.where(spreads > 0, spreads, 1.0).tolist())
        distances = squared_distances(rows.X[anywhere[:2]], rows.X, scales).round(9)
        near = np.unique(distances.argsort(kind="stable")[:, : SAMPLE_ROWS // 2])
        return [rows.taken(np.sort(anywhere)), rows.taken(near)]

    def slopes(self, state: State, free: Array) -> tuple[Array, Array]:
        """The gradient and the information, for the `free` variables at least."""
        count, T = len(state.point), len(self.nuggets)
        P = count - 2 * T
        by_kernel = bool((free < P).any())
        gradient, information = np.zeros(count), np.zeros((count, count))
        for part in state.factored:
            own = np.append(np.arange(P), [P + part.target, P + T + part.target])
            slopes, pulls = self._of_part(state, part, math.exp(state.point[own[-2]]), P, by_kernel)
            whitened = part.system.projected(part.system.factor.solve(pulls.T, backward=False).T)
            gradient[own] += slopes
            information[own[:, None], own] += times(whitened, whitened.T) / 2
        return gradient, information

    def _of_part(
        self, state: State, part: Factored, prior: float, P: int, by_kernel: bool
    ) -> tuple[Array, Array]:
        """For the kernel's parameters, the prior and the noise: Σ G ∘ ∂M, and ∂M·a as rows."""
        X, y = part.rows.X, part.rows.Y[:, part.target] / prior**0.5
        a, diagonal = part.system.solve(y[:, None])[0][:, 0], np.empty(len(y))
        slopes, pulls, traces = np.zeros(P + 2), np.zeros((P + 2, len(y))), np.zeros(P)
        for rows, G in _sensitivity(part.system, a):
            diagonal[rows], p = G[:, rows].diagonal(), 0
            for derivative in (
                state.kernel._derivatives(X[rows], X[: rows.stop]) if by_kernel else ()
            ):
                own = slice(p, p := p + (1 if derivative.U is None else derivative.U.shape[1]))
                if derivative.U is None:  # the others are 0 on the diagonal
                    traces[own] += derivative.factor * derivative.H[:, rows].trace()
                slopes[own] += _contract(derivative, G, a, rows, pulls[own])
        nugget = part.rows.spreads * self.nuggets[part.target]
        slopes[:P] += traces / len(y) * (diagonal @ nugget)
        pulls[:P] += np.outer(traces / len(y), nugget * a)
        noise = part.learnt_noise + part.given_noise
        slopes[P] = (part.misfit / prior - part.rows.degrees) / 2 - diagonal @ noise
        slopes[P + 1] = diagonal @ part.learnt_noise
        pulls[P], pulls[P + 1] = y - noise * a, part.learnt_noise * a
        return slopes, pulls


def _contract(derivative: Derivative, G: Array, a: Array, rows: slice, pulls: Array) -> Array:
    """Σ G ∘ ∂K for these rows up to the diagonal. Their part of ∂K·a is added to `pulls`."""
    H, factor, U, V = derivative
    left = slice(rows.start)  # of the block's own square, and so mirrored above it
    if U is None or V is None:
        pulls[0, rows] += factor * times(H, a[: rows.stop, None])[:, 0]
        if rows.start:
            pulls[0, left] += factor * times(H[:, left].T, a[rows, None])[:, 0]
        return derivative.contracted(G)

    def sums(H: Array, U: Array, V: Array) -> Array:
        products = times(H, V.reshape(len(V), -1)).reshape(U.shape)
        return factor * np.einsum("ipr,ipr->pi", U, products)

    pulls[:, rows] += sums(H, U, V * a[: rows.stop, None, None])
    if rows.start:
        pulls[:, left] += sums(H[:, left].T, V[left], U * a[rows, None, None])
    return derivative.contracted(G)


def _sensitivity(system: SaddlePoint, a: Array) -> Iterator[tuple[slice, Array]]:
    """G = ∂(log evidence)/∂M = (aaᵀ − M⁻¹)/2, as blocks of rows up to the diagonal.

    Entries left of a block's own square are doubled, to stand for their mirror images too.
    """
    N, p = system.Q.shape
    # With U = L⁻ᵀ, the projected inverse is UUᵀ − (UQ)(UQ)ᵀ: one product with [U, a, UQ] serves.
    wide = workspace.empty((N, N + p + 1))
    wide.fill(0.0)
    np.fill_diagonal(wide, 1.0)
    trsm.solve(system.factor.L, wide[:, :N], backward=False, upper=True)
    wide[:, N] = a
    if p:
        wide[:, N + 1 :] = system.factor.solve(system.Q, forward=False)
    signs = np.concatenate([-np.ones(N), np.ones(p + 1)])[None]
    for rows in row_blocks(N, N, max(CACHED_VALUES, 240 * N)):
        used = wide[: rows.stop, rows.start :]  # U is upper triangular
        G = workspace.empty((rows.stop - rows.start, rows.stop))
        matmul(used[rows], used.T, scale=signs[:, rows.start :], out=G)
        G[:, rows] /= 2
        yield rows, G
