"""Bayes' rule at one ratio l2 of noise variance to prior variance, on either route."""

import math
from functools import partial
from operator import add
from typing import NamedTuple, cast

import numpy as np

from ..._data.arrays import dense
from ..._data.dataset import Dataset
from ..._data.lapack import blas_threads
from ..._data.products import ninther, times
from ..._engine.ridge.evidence import EvidenceTerms
from ..._engine.ridge.small_dual import FACTS, ROOT
from ..._engine.runtime.views import Array
from ..._problem import Space
from ...kernels import Kernel, Polynomial
from ...kernels._basis import Basis, KernelBasis
from ..linalg.cholesky import Factor
from ..linalg.qr import PivotedQR, compress, triangle_of, with_prior
from ..linalg.refine import needs_refining
from ..linalg.saddle_point import SaddlePoint, row_noise
from ..ridge import small
from ..ridge.dual import WORST_CONDITION, DualSystem, solve_dual
from ..ridge.kernel import Singular, factor_kernel
from ..ridge.primal import factor_moments, solve_factored, solve_primal
from ..solution import EPS, Report, Solution, report_of
from ..spectral.eigen import FOR_SEARCH
from .covariance import Covariance, FeatureCovariance, KernelCovariance, SampleCovariance

IMPROPER = (
    "The columns whose prior_std is infinite are constant or linearly dependent, "
    "so the posterior is improper; give them a finite prior_std"
)


class Conditioned(NamedTuple):
    solution: Solution
    belief: Covariance
    fitness: EvidenceTerms
    route: str


def condition(space: Space, l2: float) -> Conditioned:
    conditioned = _by_route(space, l2)
    if not (space.standardize and space.is_linear):
        return conditioned
    misfit, log_det = conditioned.fitness
    log_det -= np.log(space.units[space.factors == 0]).sum()  # a flat density is 1 in these units
    return conditioned._replace(fitness=EvidenceTerms(misfit, log_det))


def _by_route(space: Space, l2: float) -> Conditioned:
    if space.route == "dual" and not space.is_linear:
        return _in_features(space, l2) if _has_low_rank(space, l2) else _in_kernel(space, l2)
    if space.route == "dual" and (conditioned := _in_samples(space, l2)):
        return conditioned
    if not l2:
        largest = space.moments.xx.diagonal().max() / space.moments.total or 1.0
        raise Singular(min(space.data.N, space.mapped.D + 1) - 1, 1e4 * EPS * largest)
    return _in_features(space, l2)


def _has_low_rank(space: Space, l2: float) -> bool:
    """Whether K's few features pin the function down so well that its variances would cancel."""
    kernel = space.kernel
    if not isinstance(kernel, Polynomial) or kernel.basis_size(space.data.D) >= len(space.rows):
        return False
    seen = space.sections[1]
    return 0 < l2 * FOR_SEARCH < float(kernel._diagonal(seen.X) @ seen.row_weights)


def fitness_of(system: SaddlePoint, y: Array) -> EvidenceTerms:
    U = system.factor.solve(y, backward=False)
    U -= times(system.Q, times(system.Q.T, U))
    return EvidenceTerms(float(np.einsum("ij,ij", U, U)), system.log_determinant())


def _in_one_call(space: Space, l2: float) -> Conditioned | None:
    data, kernel, intercept = space.data, space.kernel, space.intercept
    if space.standardize or not (data.is_in_memory and isinstance(kernel, Kernel)):
        return None
    if not (factored := small.with_kernel(kernel, data.X, data.Y, data.weights, l2, intercept)):
        return None
    (table, L), N = factored, len(data.X)
    worst, inverse_norm, _, misfit, log_det = table[-1, :FACTS].tolist()
    border = table[2 : 2 + intercept, :N].T
    root = table[3 : 3 + intercept, ROOT : ROOT + intercept]
    system = SaddlePoint(Factor(L, 0, inverse_norm, worst), worst, border, root)
    A = table[0, :N, None]
    solution = Solution(A, table[0, N : N + 1], report_of("cholesky", worst), A)
    belief = KernelCovariance(system, Basis(KernelBasis(kernel, data.X.copy()), None))
    return Conditioned(solution, belief, EvidenceTerms(misfit, log_det), "dual")


def _in_kernel(space: Space, l2: float) -> Conditioned:
    if conditioned := _in_one_call(space, l2):
        return conditioned
    basis, seen, rows = space.sections
    noise = row_noise(l2, seen.row_weights)
    system = factor_kernel(space.kernel, seen.X, space.centers, noise, space.intercept)
    level = ninther(seen.Y) * space.intercept
    A, rise = system.solve(seen.Y - level)
    dual_coef = np.zeros((space.data.N, 1))
    dual_coef[rows] = A
    report = Report("cholesky", system.condition)
    solution = Solution(A, level + rise.sum(axis=0), report, dual_coef)
    fitness = fitness_of(system, seen.Y - level)
    return Conditioned(solution, KernelCovariance(system, basis), fitness, "dual")


def _in_samples(space: Space, l2: float) -> Conditioned | None:
    """None if the system is too ill-conditioned, which the features' QR can bear."""
    data = space.data.loaded()
    relative = space.factors * space.units
    if np.count_nonzero(relative == 0) + space.intercept > len(space.rows) or not relative.any():
        return None
    dual = DualSystem(data, l2 * relative, relative, space.intercept, np.float64, space.known_gram)
    if len(dual.free) < np.count_nonzero(relative == 0):
        raise ValueError(IMPROPER)
    if dual.condition > (WORST_CONDITION if l2 else 1e14):
        return None
    if needs_refining(dual.condition, EPS) and l2:
        penalties = l2 * relative[:, None]
        solution = solve_dual(data, penalties, space.intercept, False, space.known_gram)
    else:
        solution = dual.solution()
    unit = float(1 / relative[relative > 0].min())
    Z = dense(data.X[dual.rows]) - dual.shift
    belief = SampleCovariance(dual.system, Z, dual.shift, dual.prior, dual.noise, unit)
    level = ninther(data.Y, data.weights) * space.intercept
    misfit, log_det = fitness_of(dual.system, data.Y[dual.rows] - level)
    count = len(dual.noise) - len(dual.system.root)
    fitness = EvidenceTerms(misfit / unit, log_det + count * np.log(unit))
    return Conditioned(solution, belief, fitness, "dual")


def _in_features(space: Space, l2: float) -> Conditioned:
    data, intercept = space.mapped, space.intercept
    penalties = l2 * space.feature_factors * space.units
    space.moments.check_no_underflow(penalties)
    m = space.moments if intercept else space.moments.about_origin()
    factor = factor_moments(m, penalties)
    squares = m.xx.diagonal()
    held = penalties[penalties > 0]
    if needs_refining(factor.condition, EPS, data.features):
        solution = solve_primal(data, penalties[:, None], intercept, False, space.moments)
    else:
        solution = solve_factored(m, factor, slice(None), None)
    L, w = factor.L, solution.coef[:, 0]
    if factor.condition > FOR_SEARCH or np.count_nonzero(squares + penalties) < len(L):
        L = _orthogonal_root(data, penalties, intercept)
    misfit = m.yy[0] - m.xy[:, 0] @ w
    if misfit < 1e-5 * (m.yy[0] + squares @ w**2):  # too much has cancelled
        squared_error = partial(_squared_error, solution=solution, x_mean=m.x_mean)
        misfit = data.fold(squared_error, add) + penalties @ w**2
    log_det = 2 * np.log(L.diagonal()).sum() - np.log(held).sum() + intercept * math.log(m.total)
    log_det += (m.count - intercept - len(L) + len(held)) * math.log(l2)
    if data.weights is not None:
        log_det -= float(np.log(np.where(data.weights > 0, data.weights, 1)).sum())
    total = m.total if intercept else np.inf
    basis = cast(Basis | None, data.features)
    belief = FeatureCovariance(L, l2, m.x_mean.copy(), total, basis)
    return Conditioned(solution, belief, EvidenceTerms(misfit / l2, log_det), "primal")


def _orthogonal_root(data: Dataset, penalties: Array, intercept: bool) -> Array:
    A = compress(data, intercept)[0]
    with blas_threads(len(A)):
        if len(PivotedQR(A[:, penalties == 0], data.N).dependent):
            raise ValueError(IMPROPER)
    R = triangle_of(with_prior(A, penalties))
    return np.ascontiguousarray(R.T * np.sign(R.diagonal()))


def _squared_error(block: Dataset, solution: Solution, x_mean: Array) -> float:
    level = solution.intercept + x_mean @ solution.coef
    errors = (block.Y - level - times(block.X, solution.coef, x_mean[None]))[:, 0]
    return float(np.einsum("i,i,i", block.row_weights, errors, errors))
