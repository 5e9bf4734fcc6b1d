"""The evidence of a linear model as a function of each group's prior variance.

With s (K,) those variances over the noise's, y has covariance V = I + Σ s·XXᵀ, on weighted rows
and with the flat priors projected out. Each class factors V, and gives what its derivatives need:
Q = XᵀV⁻¹X and c = XᵀV⁻¹y, summed over groups. Features with a code of −1 have a flat prior.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._data import arrays
from ..._data.memory import require_memory
from ..._data.products import ninther, sample_gram, times
from ..._engine.blas.syrk import gram, mirror
from ..._engine.lapack import trsm
from ..._problem import Problem
from ..._typing import Array
from ..linalg import tsqr
from ..linalg.cholesky import Factor
from ..linalg.saddle_point import SaddlePoint
from ..solution import EPS

GREATEST, GREATEST_BY_QR = 1e12, 1e24  # of a group's signal over the noise, in a row
SQUARED_CONDITION = 1e10  # beyond which the moments have lost too much of the evidence


class Slopes(NamedTuple):
    traces: Array  # (K,) of Q
    squares: Array  # (K,) of c
    # For some of the groups with s > 0: Σ Q², or None if that costs too much; and Σ cᵀQc.
    curvatures: Callable[[Array], tuple[Array | None, Array]]


class Factored(NamedTuple):
    misfit: float  # yᵀV⁻¹y
    log_det: float  # up to a constant
    slopes: Callable[[], Slopes]


class _Groups:
    greatest, is_collinear = GREATEST, False

    def __init__(self, problem: Problem, codes: Array) -> None:
        self.codes, self.K = codes, int(codes.max()) + 1
        self.scales = np.sqrt(problem.units)
        self.order = np.argsort(codes, kind="stable")
        self.flat = int(np.count_nonzero(codes < 0))

    def summed(self, values: Array) -> Array:
        """(K,) from (D,) in the groups' order."""
        return np.bincount(self.codes[self.order] + 1, values, self.K + 1)[1:]

    def by_blocks(self, Q: Array, c: Array, codes: Array) -> tuple[Array, Array]:
        """The curvatures, from Q and c on some features in the groups' order."""
        blocks, starts = (Q * Q, Q * c * c[:, None]), np.flatnonzero(np.diff(codes, prepend=-1))
        if len(starts) == len(codes):
            return blocks
        fisher, average = (np.add.reduceat(np.add.reduceat(A, starts, 1), starts) for A in blocks)
        return fisher, average


class InFeatures(_Groups):
    """From the moments, or by QR if need be, in O(D³) for the features in use."""

    def __init__(self, problem: Problem, codes: Array) -> None:
        super().__init__(problem, codes)
        m, order, scales = problem.products, self.order, self.scales[self.order]
        require_memory(48.0 * len(order) ** 2, "Learning these priors", "Use fewer features.")
        self.G = m.xx[np.ix_(order, order)] / np.outer(scales, scales)
        self.xy, self.yy = m.xy[order] / scales[:, None], m.yy
        self.sizes, self.problem = self.summed(self.G.diagonal()), problem
        live = np.flatnonzero(self.G.diagonal())
        self.is_collinear = len(live) > 1 and Factor.of(self.G[np.ix_(live, live)]).condition > 1e6
        self.greatest = GREATEST_BY_QR if problem.data.N else GREATEST

    @cached_property
    def _rows(self) -> tuple[Array, Array]:
        """A few rows of X and Y that have the same moments, before any squaring."""
        A, Y, *_ = tsqr.compress(self.problem.data, self.problem.intercept)
        return A[:, self.order] / self.scales[self.order], Y

    def _triangle(self, used: Array, idle: Array, roots: Array, target: int) -> Array:
        """R of [X·roots, the idle columns, y], above the rows that stand for the prior."""
        A, Y = self._rows
        rows = np.c_[A[:, used] * roots, A[:, idle], Y[:, target]]
        prior = np.diag(1.0 * (np.arange(rows.shape[1]) < len(used)))
        prior[: self.flat] = 0
        R = tsqr.triangle_of(np.vstack([rows, prior]))
        return R * np.where(R.diagonal() < 0, -1, 1)[:, None]

    def at(self, s: Array, target: int) -> Factored | None:
        codes, b, flat = self.codes[self.order], self.xy[:, target], self.flat
        variances = np.append(1 / np.maximum(self.G.diagonal()[:flat], 1e-300), s[codes[flat:]])
        used, idle = np.flatnonzero(variances), np.flatnonzero(variances == 0)
        if not len(used):
            found = Slopes(self.sizes, self.summed(b * b), lambda _: (None, np.empty((0, 0))))
            return Factored(self.yy[target], 0.0, lambda: found)
        roots, rows = np.sqrt(variances[used]), self.G[used] if len(idle) else self.G
        B = (rows[:, used] if len(idle) else rows) * np.outer(roots, roots)
        B[np.arange(flat, len(B)), np.arange(flat, len(B))] += 1
        factor, yy = Factor.of(B), self.yy[target]
        z = trsm.solve(factor.L, (roots * b[used])[None], backward=False)[0]
        misfit = max(yy - z @ z, 100 * EPS * yy) if not factor.failed else 0.0
        n, rest = len(used), None
        if self.problem.data.N and not factor.condition < SQUARED_CONDITION:
            R = self._triangle(used, idle, roots, target)
            factor = Factor(R[:n, :n].T.copy(), R.diagonal()[:n].min() < 100 * EPS, np.inf, np.inf)
            z, rest = R[:n, -1].copy(), R[n:, n:]
            misfit = max(rest[:, -1] @ rest[:, -1], 100 * EPS * yy)
        if factor.failed:
            return None

        def slopes() -> Slopes:
            M = mirror(gram(trsm.solve(factor.L, np.eye(len(B)), backward=False, upper=True)))
            w = roots * trsm.solve(factor.L, z[None].copy(), forward=False)[0]
            c, diagonal = np.empty(len(b)), np.empty(len(b))
            c[used], diagonal[used] = w / variances[used], (1 - M.diagonal()) / variances[used]
            if rest is not None:
                c[idle], diagonal[idle] = rest[:, -1] @ rest[:, :-1], np.square(rest[:, :-1]).sum(0)
            elif len(idle):
                cross = rows.T[idle]
                c[idle] = b[idle] - times(cross, w[:, None])[:, 0]
                whitened = trsm.solve(factor.L, cross * roots, backward=False)
                diagonal[idle] = self.G.diagonal()[idle] - np.einsum("ij,ij->i", whitened, whitened)

            def curvatures(groups: Array) -> tuple[Array, Array]:
                some = np.flatnonzero(np.append(groups, False)[codes[used]])
                Q = M if len(some) == len(M) else M[some][:, some]
                Q = Q / np.outer(-roots[some], roots[some])
                np.fill_diagonal(Q, diagonal[used[some]])
                return self.by_blocks(Q, c[used[some]], codes[used[some]])

            return Slopes(self.summed(diagonal), self.summed(c * c), curvatures)

        return Factored(misfit, factor.log_determinant(), slopes)


class _InSamples(_Groups):
    def __init__(self, problem: Problem, codes: Array) -> None:
        super().__init__(problem, codes)
        self.data = data = problem.data.loaded()
        self.rows, self.shift = problem.weighted, problem.shift
        self.noise = 1 / data.row_weights[self.rows]
        self.Y = (data.Y - ninther(data.Y, data.weights) * problem.intercept)[self.rows]
        F = arrays.dense(data.X[:, codes < 0])[self.rows] - self.shift[codes < 0]
        self.F = np.hstack([F, np.ones((len(F), int(problem.intercept)))])
        self.sizes = self.summed((problem.norms / self.scales)[self.order] ** 2)

    def _factored(self, K: Array, target: int, slopes: Callable[..., Slopes]) -> Factored | None:
        system = SaddlePoint.of(K, self.noise, self.F)
        if not system.condition < np.inf:
            return None
        z = system.projected(system.factor.solve(self.Y[:, target, None], backward=False).T)[0]
        return Factored(float(z @ z), system.log_determinant(), lambda: slopes(system, z))


class ByKernels(_InSamples):
    """From an N × N matrix for each of a few groups, in O(N³)."""

    def __init__(self, problem: Problem, codes: Array) -> None:
        super().__init__(problem, codes)
        self.kernels = [mirror(self._kernel(np.flatnonzero(codes == g))) for g in range(self.K)]

    def _kernel(self, columns: Any) -> Array:
        if columns[-1] - columns[0] < len(columns) > 1:
            columns = slice(columns[0], columns[-1] + 1)
        part = replace(self.data, X=arrays.as_unit_stride(self.data.X[:, columns]), names=None)
        return sample_gram(part, self.shift[columns], self.scales[columns] ** -2)

    def mixed(self, s: Array) -> Array:
        """Σ s·XXᵀ on all the rows, as `Problem.gram` has it."""
        K = self.kernels[0] * s[0]
        for kernel, variance in zip(self.kernels[1:], s[1:], strict=True):
            K += kernel * variance
        return K

    def _weighted(self, K: Array) -> Array:
        return K if isinstance(self.rows, slice) else K[np.ix_(self.rows, self.rows)]

    def at(self, s: Array, target: int) -> Factored | None:
        def slopes(system: SaddlePoint, z: Array) -> Slopes:
            root, kernels = system.inverse_root(), list(map(self._weighted, self.kernels))
            a, P = times(root, z[:, None]), mirror(gram(root))
            pulls = np.hstack([times(K, a) for K in kernels])
            average = times(pulls.T, times(P, pulls))
            traces = np.array([np.einsum("ij,ij", P, K) for K in kernels])
            return Slopes(traces, a[:, 0] @ pulls, lambda some: (None, average[np.ix_(some, some)]))

        return self._factored(self._weighted(self.mixed(s)), target, slopes)


class ByColumns(_InSamples):
    """From the columns themselves, for many groups, in O(N²D)."""

    def __init__(self, problem: Problem, codes: Array) -> None:
        super().__init__(problem, codes)
        require_memory(
            32.0 * self.data.N * self.data.D, "Learning these priors", "Use fewer groups."
        )
        self.data.check_values()
        Z = (arrays.dense(self.data.X)[self.rows] - self.shift) / self.scales
        self.columns = Z.T[self.order]

    def at(self, s: Array, target: int) -> Factored | None:
        codes = self.codes[self.order]
        variances = np.append(s, 0.0)[codes]

        def slopes(system: SaddlePoint, z: Array) -> Slopes:
            B = system.projected(trsm.solve(system.factor.L, self.columns.copy(), backward=False))
            c = times(B, z[:, None])[:, 0]

            def curvatures(groups: Array) -> tuple[Array | None, Array]:
                some = np.flatnonzero(np.append(groups, False)[codes])
                if len(some) <= 2 * len(z):
                    return self.by_blocks(mirror(gram(B[some])), c[some], codes[some])
                starts = np.flatnonzero(np.diff(codes[some], prepend=-1))
                return None, mirror(gram(np.add.reduceat(B[some] * c[some, None], starts)))

            return Slopes(self.summed(np.einsum("ij,ij->i", B, B)), self.summed(c * c), curvatures)

        used = np.flatnonzero(variances)
        if not len(used):
            return self._factored(np.zeros((len(self.Y), len(self.Y))), target, slopes)
        K = gram(self.columns[used].T, weights=variances[None, used])
        return self._factored(K, target, slopes)


Components = InFeatures | ByKernels | ByColumns
