"""Learning a Nyström model's kernel from all the rows, by Titsias's (2009) bound on the evidence.

The bound is the evidence of the features, less half of Σ (k(x, x) − φ·φ)/noise. The exact search on
a sample gives a start and a curvature, which quasi-Newton steps carry to more and more rows.

Below, variances are in units of the prior's. Ψ = [Φ, F] holds the features and the flat columns,
Λ the rows' noise, and A = ΨᵀΛ⁻¹Ψ + J, where J is the identity on the features alone.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._data import memory
from ..._data.arrays import is_sparse
from ..._data.dataset import Dataset
from ..._data.products import times
from ..._data.scaling import Scaling
from ..._engine.blas.syrk import gram, mirror
from ..._engine.lapack import trsm
from ..._problem import Problem
from ..._typing import Array
from ...kernels._base_kernel import row_blocks
from ...kernels._basis import as_doubles
from ...kernels._kernel import Kernel
from ...kernels._nystrom import Nystrom, drawn_rows
from ..linalg.cholesky import Factor
from . import learn as exact
from .ascent import Summit, climb, with_secant
from .evidence import Peak, Variances
from .objective import State

EXACT_ROWS = 1000
FIRST_ROWS, FIRST_ROWS_PER_CENTRE = 4000, 8  # at least, in the first climb
TOLERANCE, TOLERANCE_PER_ROW = 0.05, 2e-5  # nats that a climb may leave
JITTER, LEAST_NOISE = 1e-10, 1e-8  # of the kernel's variance: on the centres, and on the rows
CACHED_VALUES = 1 << 20


class Model(NamedTuple):
    """What turns a block of the caller's rows into those of the bound."""

    centers: Array
    scaling: Scaling | None
    trend: tuple[int, ...]
    intercept: int
    offsets: Array  # of the trend's columns and then y
    units: Array  # (T,): y's variances
    heaviest: float


class Block(NamedTuple):
    X: Array
    F: Array
    Y: Array  # (N, T)
    learnt: Array  # (T, N): the part of Λ that the noise's variance multiplies
    noise: Array  # (T, N): Λ


class Solved(NamedTuple):
    """For one target. With B = [k(x, C), F], a row's residual is y − B·v, over the prior's root."""

    v: Array
    mix: Array  # Ψ·mix is half of Λ·∂bound/∂B, apart from the residuals' share
    of_centers: Array  # ∂bound/∂k(C, C)
    misfit: float
    degrees: int


def _blocks(model: Model, point: Array, size: float, data: Dataset) -> Iterator[Block]:
    """Rows of positive weight. Any known errors follow the targets in Y."""
    T, p = len(model.units), len(model.trend)
    priors, noises = np.exp(point[-2 * T :]).reshape(2, T, 1)
    data.check_values()
    for rows in row_blocks(data.N, max(len(model.centers), data.D), CACHED_VALUES, 512):
        part = data.take(rows)
        if not part.count:
            continue
        part = part if part.count == part.N else part.take(np.flatnonzero(part.weights))
        X = as_doubles(part.X)
        F = np.hstack([X[:, model.trend] - model.offsets[:p], np.ones((len(X), model.intercept))])
        learnt = noises / priors * np.minimum(model.heaviest / part.row_weights, 1e200)
        given = (part.Y[:, T:] / model.units).T / priors if part.T > T else 0.0
        Y = (part.Y[:, :T] - model.offsets[p:]) / np.sqrt(model.units)
        X = X if model.scaling is None else model.scaling(X)
        yield Block(X, F, Y, learnt, learnt + given + LEAST_NOISE * size)


def _features(L: Array, K: Array, block: Block) -> Array:
    """[Φ, F, Y]"""
    values = np.hstack([K, block.F, block.Y])
    trsm.solve(L, values[:, : len(L)], backward=False)
    return values


def _moments(model: Model, state: State, L: Array, data: Dataset) -> list[Any]:
    """Each target's weighted products of [Ψ, Y], and its sums of log Λ, k(x, x)/Λ and 1."""
    products: Any = 0.0
    sums: Any = 0.0
    for block in _blocks(model, state.point, state.size, data):
        Z = _features(L, state.kernel._matrix(block.X, model.centers), block)
        products += np.array([gram(Z.T, weights=1 / noise[None]) for noise in block.noise])
        terms = np.log(block.noise), state.kernel._diagonal(block.X) / block.noise, block.noise > 0
        sums += np.sum(terms, axis=2).T
    return [products, sums]


def _gradient(model: Model, state: State, data: Dataset) -> list[Any]:
    """These rows' share, for the kernel's parameters and then the priors and the noises."""
    (L, *targets), kernel, M = state.factored, state.kernel, len(model.centers)
    T = len(targets)
    gradient, roots = np.zeros(len(state.point)), np.exp(state.point[-2 * T : -T] / 2)
    for block in _blocks(model, state.point, state.size, data):
        K, diagonal = kernel._matrix(block.X, model.centers), kernel._diagonal(block.X)
        Psi, S = _features(L, K, block)[:, :-T], None
        for t, ((v, mix, *_), noise) in enumerate(zip(targets, block.noise, strict=True)):
            fitted = times(K, v[:M, None])[:, 0] + block.F @ v[M:]
            a, H = (block.Y[:, t] / roots[t] - fitted) / noise, times(Psi, mix)
            explained = np.einsum("ij,ij->i", H[:, :M], K)
            explained += np.einsum("ij,ij->i", H[:, M:], block.F)
            by_noise = (a * a - 1 / noise + (diagonal - explained) / noise**2) / 2
            gradient[t - 2 * T] -= np.einsum("i,i", by_noise, noise - LEAST_NOISE * state.size)
            gradient[t - T] += np.einsum("i,i", by_noise, block.learnt[t])
            H /= noise[:, None]
            H[:, :M] += a[:, None] * v[:M]
            S = H[:, :M] if S is None else S + H[:, :M]
        gradient[: -2 * T] += _contracted(kernel, block.X, model.centers, S)
        gradient[: -2 * T] += _of_diagonal(kernel, block.X, -0.5 * (1 / block.noise).sum(axis=0))
    return [gradient]


def _contracted(kernel: Kernel, X: Array, Z: Array, S: Any) -> Array:
    """Σ S ∘ ∂k(X, Z), for each parameter."""
    return np.hstack([derivative.contracted(S) for derivative in kernel._derivatives(X, Z)])


def _of_diagonal(kernel: Kernel, X: Array, weights: Array) -> Any:
    """Σ weights·∂k(x, x)"""
    if kernel._is_stationary:
        return _contracted(kernel, X[:1], X[:1], weights.sum(keepdims=True)[None])
    blocks = row_blocks(len(X), 1, 128)
    return sum(_contracted(kernel, X[rows], X[rows], np.diag(weights[rows])) for rows in blocks)


def _added(left: list[Any], right: list[Any]) -> list[Any]:
    return [a + b for a, b in zip(left, right, strict=True)]


@dataclass
class Bound:
    """An objective for `climb`, in the variables of an `Evidence`. Each call is one pass."""

    kernel: Kernel
    model: Model
    data: Dataset
    can_rescale: Array
    curvature: Array  # which each gradient improves
    last: tuple[Array, Array] | None = None

    def at(self, point: Array) -> State:
        point, centers, T = point.copy(), self.model.centers, len(self.model.units)
        kernel = self.kernel._with_values(iter(np.exp(point).tolist()))
        K = np.array(kernel._matrix(centers, centers))
        state = State(point, -np.inf, kernel, float(K.diagonal().mean()), [])
        K[np.diag_indices(len(K))] += JITTER * np.where(K.diagonal() > 0, K.diagonal(), 1.0)
        if not state.size < 1e290 or (centres := Factor.of(K)).failed:
            return state
        products, sums = self.data.fold(partial(_moments, self.model, state, centres.L), _added)
        inverse, value = trsm.solve(centres.L, np.eye(len(K)), forward=False), 0.0
        factored: list[Any] = [centres.L]
        for t in range(T):
            if (found := self._solve(point, t, mirror(products[t]), sums[t], inverse)) is None:
                return state
            value += found[0]
            factored.append(found[1])
        return state._replace(value=value, factored=factored)

    def _solve(
        self, point: Array, t: int, products: Array, sums: Array, inverse: Array
    ) -> tuple[float, Solved] | None:
        """`inverse` is L⁻¹. The variances in `point` are rescaled, if they may be."""
        M, T = len(inverse), len(self.model.units)
        G, b, yy = products[:-T, :-T], products[:-T, t - T], products[t - T, t - T]
        J, degrees = np.diag(1.0 * (np.arange(len(G)) < M)), int(sums[2]) - len(G) + M
        if (factor := Factor.of(G + J)).failed:
            return None
        w = factor.solve(b[:, None])[:, 0].copy()
        misfit, prior = max(yy - w @ b, 1e-15 * yy, 1e-200), math.exp(point[t - 2 * T])
        if self.can_rescale[t]:
            point[[t - 2 * T, t - T]] += math.log(misfit / degrees / prior)
            prior = misfit / degrees
        log_det, missed = sums[0] + factor.log_determinant(), sums[1] - G.diagonal()[:M].sum()
        value = -(degrees * math.log(prior) + log_det + misfit / prior + missed) / 2
        back = np.eye(len(G))  # from Ψ's coefficients to B's
        back[:M, :M] = inverse
        v = times(back.T, w[:, None])[:, 0] / prior**0.5
        mix = times(J - factor.solve(np.eye(len(G))), back)
        inner = times(inverse.T, times(G[:M], mix[:, :M]))
        return value, Solved(v, mix, -(np.outer(v[:M], v[:M]) + inner) / 2, misfit / prior, degrees)

    def slopes(self, state: State, free: Array) -> tuple[Array, Array]:
        (gradient,) = self.data.fold(partial(_gradient, self.model, state), _added)
        targets: list[Any] = state.factored[1:]
        T, centers = len(targets), self.model.centers
        S = sum(target.of_centers for target in targets) * (1 + JITTER * np.eye(len(centers)))
        gradient[: -2 * T] += _contracted(state.kernel, centers, centers, S)
        gradient[-2 * T : -T] += [(target.misfit - target.degrees) / 2 for target in targets]
        if self.last:
            move, fall = state.point[free] - self.last[0], self.last[1] - gradient[free]
            own = np.ix_(free, free)
            self.curvature[own] = with_secant(self.curvature[own], move, fall)
        self.last = state.point[free], gradient[free]
        return gradient, self.curvature


def _sample(data: Dataset, count: int) -> Dataset:
    rows = drawn_rows(data.X, data.weights, count, np.random.default_rng(0))
    X, weights = (data.X.tocsr() if is_sparse(data.X) else data.X), data.weights
    weights = None if weights is None else np.asarray(weights[rows], np.float64)
    found = Dataset(as_doubles(X[rows]), np.asarray(data.Y[rows], np.float64), weights, data.names)
    replace(found, first_row=rows).check_values()
    return found


def _starts(bound: Bound, found: exact.Found) -> list[Array]:
    """The exact optimum; and a smooth kernel too, if the centres cannot express that optimum."""
    space, point = found.space, found.summit.point

    def best(points: list[Array]) -> tuple[float, Array]:
        return max(((s.value, s.point) for s in map(bound.at, points)), key=lambda pair: pair[0])

    value, start = best([point, *space.with_noises(point)])
    longest = next(space.ladders(point, np.arange(space.P)))[-1]
    other, smooth = best(list(space.with_noises(longest)))
    return [start, smooth] if other > value else [start]


def learn(
    problem: Problem,
    given: list[Variances],
    errors: Array | None,
    names: tuple[str, ...],
    restarts: int,
) -> tuple[Nystrom, Peak]:
    """The problem's kernel with its `names` learnt, and how that ended. `errors` are y_std²."""
    data, scaling, T = problem.data, problem.scaling, problem.data.T
    if errors is not None:
        data = replace(data, Y=np.hstack([data.Y, errors]), one_target=False)
    centers = problem.nystrom_centers if scaling is None else scaling(problem.nystrom_centers)
    what = f"Learning a kernel on {len(centers):,} centres"
    memory.require_memory(8.0 * (10 + 5 * T) * len(centers) ** 2, what, "Use fewer centers.")
    few = _sample(data, EXACT_ROWS)
    seen = replace(few, X=few.X if scaling is None else scaling(few.X), Y=few.Y[:, :T])
    small = Problem(seen, problem.kernel.kernel, problem.intercept, trend=problem.trend)
    found = exact.find(small, given, None if errors is None else few.Y[:, T:], names, restarts)
    offsets = np.hstack([few.X[:, problem.trend], seen.Y]).mean(axis=0) * problem.intercept
    model = Model(centers, scaling, problem.trend, int(problem.intercept), offsets, *found[3:])
    space, evidence, summit = found[:3]
    first = max(FIRST_ROWS, FIRST_ROWS_PER_CENTRE * len(centers))
    rows = _sample(data, first) if data.count > 2 * first else data

    def climbed(rows: Dataset, start: Array, curvature: Array) -> Summit:
        bound = Bound(small.kernel, model, rows, evidence.can_rescale, curvature)
        tolerance = max(TOLERANCE, TOLERANCE_PER_ROW * rows.count)
        return climb(bound, start, space.free, space.bounds, tolerance)

    with np.errstate(over="ignore", under="ignore"):
        curvature = (summit.information + np.eye(len(summit.point))) * (rows.count / few.N)
        starts = _starts(Bound(small.kernel, model, rows, evidence.can_rescale, curvature), found)
        summits = (climbed(rows, start, curvature.copy()) for start in starts)
        summit = max(summits, key=lambda summit: summit.value)
        if rows is not data:
            summit = climbed(data, summit.point, summit.information * (data.count / rows.count))
    learnt = small.kernel._with_values(iter(np.exp(summit.point).tolist()))
    ending = Peak(0.0, 0.0, converged=summit.converged, at_bounds=space.at_bounds(summit.point))
    return replace(problem.kernel, kernel=learnt), ending
