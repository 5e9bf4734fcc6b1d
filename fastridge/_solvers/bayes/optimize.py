"""A Gaussian process's kernel and noise, by gradient ascent on the evidence in O(N²) memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._data import arrays, lapack, memory
from ..._engine.blas.gemm import matmul
from ..._engine.lapack import trsm
from ..._engine.ridge.evidence import LEARNT, Variances, log_evidence, prior_variance
from ..._problem import Problem
from ..._progress import Bar
from ..._typing import Array
from ...kernels._algebra import Kernel
from ...kernels._base_kernel import row_blocks
from ...kernels._expression import compile_expression
from ..linalg.saddle_point import SaddlePoint, row_noise
from ..ridge.kernel import Singular, factor_kernel
from .evidence import given_l2
from .infer import evidence_terms

STRETCHES = (0.03, 0.3, 1.0, 3.0, 10.0)  # of the data's spread, as starting length scales
NOISE_SHARES = (1e-6, 1e-4, 1e-2, 0.1, 1.0)  # of the kernel's variance, as starting l2
REACH = 1e5  # how far a parameter may go, either way, from the size that suits the data
SUBSAMPLE_ROWS = 400  # a larger problem is solved on this many first, which costs next to nothing
CACHED_VALUES = 1 << 18  # of the inverse at a time, for the gradient's passes
MAX_ITERATIONS = 300


@dataclass
class _Evidence:
    """A function of the logs of the kernel's parameters, followed by the log of l2."""

    kernel: Kernel
    X: Array
    y: Array  # (N, 1)
    weights: Array
    intercept: bool
    variances: Variances

    def at(self, point: Array) -> tuple[Kernel, float]:
        values = np.exp(point).tolist()
        return self.kernel._with_parameters(iter(values)), values[-1]

    def _factor(self, point: Array) -> SaddlePoint:
        kernel, l2 = self.at(point)
        return factor_kernel(kernel, self.X, self.X, row_noise(l2, self.weights), self.intercept)

    def value(self, point: Array) -> float:
        try:
            terms = evidence_terms(self._factor(point), self.y)
        except Singular:
            return -np.inf
        return float(log_evidence(self.variances, np.exp(point[-1]), terms))

    def with_gradient(self, point: Array) -> tuple[float, Array]:
        kernel, l2 = self.at(point)
        system = self._factor(point)
        variances = self.variances
        terms = evidence_terms(system, self.y)
        variance = prior_variance(variances, l2, terms)
        slope = np.zeros(len(point))
        for rows, G in _sensitivity(system, system.solve(self.y)[0] / variance**0.5):
            slope[:-1] += kernel._gradient(self.X[rows], self.X[: rows.stop], G)
            slope[-1] += (G[:, rows].diagonal() * row_noise(l2, self.weights[rows])).sum()
        if (
            variances.prior == LEARNT and variances.noise > 0
        ):  # then the prior's variance moves with l2
            slope[-1] += (variances.degrees - terms.misfit / variance) / 2
        return float(log_evidence(variances, l2, terms)), slope

    def subsample(self) -> "_Evidence":
        rows = np.sort(np.random.default_rng(0).choice(len(self.X), SUBSAMPLE_ROWS, replace=False))
        variances = self.variances._replace(degrees=SUBSAMPLE_ROWS - self.intercept)
        X, y, weights = self.X[rows], self.y[rows], self.weights[rows]
        return replace(self, X=X, y=y, weights=weights, variances=variances)

    @property
    def spread(self) -> float:
        """The mean weighted square of y."""
        return float(np.mean(self.y**2 * self.weights[:, None])) or 1.0


def _sensitivity(system: SaddlePoint, a: Array) -> Iterator[tuple[slice, Array]]:
    """∂(log evidence)/∂K = (aaᵀ − M⁻¹)/2, as blocks of rows up to the diagonal.

    Entries left of a block's own square are doubled, to stand for their mirror images too.
    """
    N, p = system.Q.shape
    # With U = L⁻ᵀ and V = [a, U·Q], the projected inverse is UUᵀ − (UQ)(UQ)ᵀ: one product serves.
    wide = np.zeros((N, N + p + 1))
    np.fill_diagonal(wide, 1.0)
    trsm.solve(system.factor.L, wide[:, :N], backward=False, upper=True)
    wide[:, N:] = np.hstack([a, system.factor.solve(system.Q, forward=False)]) if p else a
    signs = np.concatenate([-np.ones(N), np.ones(p + 1)])[None]
    for rows in row_blocks(N, N, max(CACHED_VALUES, 240 * N)):
        used = wide[: rows.stop, rows.start :]  # U is upper triangular
        G = matmul(used[rows], used.T, scale=signs[:, rows.start :])
        G[:, rows] /= 2
        yield rows, G


def _kinds(kernel: Kernel, names: tuple[str, ...], X: Array) -> tuple[Array, Any, Array]:
    """For each value: itself, its kind ("" if it is held), and the size that suits the data."""
    spread = X.std(axis=0)
    overall = float(np.sqrt(np.mean(spread**2))) or 1.0
    values: list[float] = []
    typical: list[float] = []
    kinds = []
    for name, kind, given in kernel._parameters():
        values += given
        kinds += [kind if name in names and given[0] else ""] * len(given)
        if kind == "length" and len(given) > 1:
            typical += np.where(spread > 0, spread, overall).tolist()
        elif kind == "length":
            typical.append(overall)
        elif kind == "gamma":
            typical.append(1 / (np.mean(X**2) * X.shape[1] or 1.0))
        else:
            typical += given
    return np.array(values), np.array(kinds, str), np.array(typical)


class _Search:
    def __init__(self, evidence: _Evidence, names: tuple[str, ...]) -> None:
        self.given, self.kinds, self.typical = _kinds(evidence.kernel, names, evidence.X)
        self.evidence = evidence
        self.l2 = given_l2(evidence.variances)
        self.free = np.append(self.kinds != "", self.l2 is None)

    def _size(self, values: Array) -> float:
        """The kernel's variance, in units of a typical row's noise."""
        kernel = self.evidence.kernel._with_parameters(iter(values.tolist()))
        return float(np.mean(kernel._diagonal(self.evidence.X) * self.evidence.weights)) or 1.0

    def _points(self, values: Array) -> list[Array]:
        evidence = self.evidence
        size = self._size(values)
        l2s = [self.l2] if self.l2 is not None else [share * size for share in NOISE_SHARES]
        spread = evidence.spread
        prior, noise, _ = evidence.variances
        if self.l2 is None and prior > 0:  # the other scale then has to suit y
            l2s.append(0.1 * spread / prior)
        elif self.l2 is None and noise > 0:
            l2s.append(noise * size / spread)
        with np.errstate(divide="ignore"):
            return [np.log(np.append(values, l2)) for l2 in l2s]

    def scaled_starts(self) -> list[Array]:
        starts, prior = [], self.evidence.variances.prior
        for stretch in STRETCHES:
            values = np.where(self.kinds == "length", stretch * self.typical, self.given)
            values = np.where(self.kinds == "gamma", self.typical / stretch**2, values)
            if prior > 0:
                variance = prior * self._size(values)
                values[self.kinds == "amplitude"] *= self.evidence.spread / variance
            starts += self._points(values)
        return starts

    def given_starts(self) -> list[Array]:
        return self._points(self.given)

    def _bounds(self, start: Array) -> Array:
        """For each free value, a range about the size that suits it, widened to hold the start."""
        values, free = np.exp(start[:-1]), self.free
        amplitude = self.kinds == "amplitude"
        typical = np.append(np.where(amplitude, values, self.typical), 1e-3 * self._size(values))
        centre = np.log(typical[free])
        reach = np.log(np.append(np.where(amplitude, REACH**2, REACH), 1e7))[free]
        low = np.minimum(centre - reach, start[free] - 1)
        high = np.maximum(centre + reach, start[free] + 1)
        return np.column_stack([low, high])

    def maximise(self, evidence: _Evidence, start: Array) -> Array:
        from scipy.optimize import minimize

        free, count = self.free, evidence.variances.degrees
        best: list[Any] = [-np.inf, start]
        first: list[float] = []

        def loss(moved: Array) -> tuple[float, Array]:
            """Per row and from the start, so that steps and tolerances are free of N and units."""
            point = start.copy()
            point[free] = moved
            try:
                value, slope = evidence.with_gradient(point)
            except Singular:
                return 1.0, np.zeros(len(moved))  # worse than the start: the line search backs off
            first[:] = first or [value]
            best[:] = max(best, [value, point], key=lambda pair: pair[0])
            return (first[0] - value) / count, -slope[free] / count

        options = {
            "maxiter": MAX_ITERATIONS,
            "ftol": 1e-5 / count,
            "gtol": 1e-3 / count,
            "maxcor": 30,
        }
        descend = partial(minimize, jac=True, method="L-BFGS-B", options=options)
        bounds = self._bounds(start)
        steps = iter(range(1, MAX_ITERATIONS + 2))
        with Bar("learning") as bar:

            def show(_: Array) -> None:
                bar.show(1 - 0.9 ** next(steps))

            descend(loss, start[free], bounds=bounds, callback=show)
        return best[1]


def learn_kernel(
    problem: Problem, variances: Variances, names: tuple[str, ...]
) -> tuple[Kernel, float]:
    """The kernel with its `names` learnt, and l2."""
    seen = problem.kernel_inputs.take(problem.weighted)
    what = f"Learning a kernel from {seen.N:,} rows"
    memory.require_memory(13.0 * seen.N**2, what, "Learn it from a sample.")
    y = seen.Y - np.average(seen.Y, axis=0, weights=seen.weights) * problem.intercept
    X = np.asarray(arrays.dense(seen.X), np.float64)
    compile_expression(problem.kernel, seen.D)  # checks the number of length scales
    evidence = _Evidence(problem.kernel, X, y, seen.row_weights, problem.intercept, variances)
    search = _Search(evidence, names)
    given = search.given_starts()
    scaled = search.scaled_starts()
    if not search.free.any():
        return evidence.at(given[0])
    with lapack.blas_threads(1):
        if seen.N > 2 * SUBSAMPLE_ROWS:
            few = evidence.subsample()
            scaled = [search.maximise(few, max(scaled + given, key=few.value))]
        start = max(given + scaled, key=evidence.value)
        return evidence.at(search.maximise(evidence, start))
