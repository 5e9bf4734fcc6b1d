"""Bayes' rule at one ratio l2 of noise variance to prior variance, from ridge's factorisations.

See Rasmussen and Williams (2006), sections 2.1, 2.2 and 2.7.
"""

import math
from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ..._data import arrays, lapack, products
from ..._data.dataset import Dataset
from ..._engine.ridge.evidence import EvidenceTerms, Variances, log_evidence, prior_variance
from ..._problem import Problem
from ..._typing import Array
from ..linalg import refine, tsqr
from ..linalg.qr import PivotedQR, with_prior
from ..linalg.saddle_point import SaddlePoint, row_noise
from ..ridge import dual, small
from ..ridge.kernel import KernelSystem, Singular
from ..ridge.primal import PrimalSystem
from ..ridge.series import SeriesSystem
from ..solution import EPS, Declined, Solution, ill_conditioned
from ..spectral.reduction import SEARCH_CONDITION
from .covariance import Covariance, FeatureCovariance, KernelCovariance, SampleCovariance
from .series import SeriesCovariance

IMPROPER = (
    "The columns of the trend, or whose prior_std is infinite, are constant or linearly dependent, "
    "so the posterior is improper; leave some out, or give them a finite prior_std"
)
INTERPOLATING_CONDITION = 1e14

Refit = Callable[[str], Solution]  # ridge on a route, for when a factor alone gives too few digits


class Inference(NamedTuple):
    solution: Solution  # the posterior mean
    covariance: Covariance
    misfits: Array  # (T,), as in EvidenceTerms
    log_det: float
    roots: Array  # of the features' relative penalties, or of the noise in the covariance's system
    targets: Any = None  # what that system was solved for

    def evidence(self, target: int, variances: Variances, l2: float) -> tuple[float, float]:
        """The prior's variance, as given or at its best, and the log evidence there."""
        at = variances, l2, EvidenceTerms(float(self.misfits[target]), self.log_det)
        return float(prior_variance(*at)), float(log_evidence(*at))


def misfits_of(system: SaddlePoint, Y: Array) -> Array:
    U = system.projected(system.factor.solve(Y, backward=False).T)
    return np.einsum("ti,ti->t", U, U)


def _flat_log_units(problem: Problem) -> float:
    """A flat density is 1 in the units that `standardize` gives a linear model."""
    return float(np.log(problem.units[problem.penalties() == 0]).sum())


def small_process(problem: Problem, l2: float, _: Refit) -> Inference:
    solution, system, (misfit, log_det) = small.process(problem, l2)
    covariance, data = KernelCovariance(system, problem.kernel_basis), problem.data
    roots, Y = np.sqrt(row_noise(l2, data.row_weights)), data.Y - solution.intercept
    return Inference(solution, covariance, np.array([misfit]), log_det, roots, Y)


def _factored(equations: KernelSystem) -> SaddlePoint:
    if equations.problem.border.columns != equations.problem.trend:
        raise ValueError(IMPROPER)
    try:
        return equations.factor()
    except Singular as error:
        raise Declined("K + l2·I is not positive definite", error=error) from None


def process(problem: Problem, l2: float, _: Refit) -> Inference:
    system = _factored(equations := KernelSystem(problem, l2))
    covariance = KernelCovariance(system, problem.kernel_basis, problem.border.shift)
    terms = misfits_of(system, equations.Y), system.log_determinant()
    roots = np.sqrt(equations.noise)
    return Inference(equations.solution(system), covariance, *terms, roots, equations.Y)


def series_process(problem: Problem, l2: float, _: Refit) -> Inference:
    system = _factored(equations := SeriesSystem(problem, l2))
    shift, F = problem.border[1:]
    covariance = SeriesCovariance(problem.kernel_basis, shift, equations.noise, F, system)
    solution, U = equations.solution(system), equations.whitened
    terms = np.einsum("it,it->t", U, U), system.log_determinant()
    return Inference(solution, covariance, *terms, np.empty(0))


def in_samples(problem: Problem, l2: float, refit: Refit) -> Inference:
    """A linear model, with no D × D matrix."""
    relative = problem.penalties()
    flat = np.count_nonzero(relative == 0)
    if flat + problem.intercept > problem.data.count or not relative.any():
        raise Declined("too many priors are flat")
    system = dual.DualSystem(problem, l2, relative)
    if len(system.free) < flat:
        raise ValueError(IMPROPER)
    if not system.condition <= (dual.MAX_DUAL_CONDITION if l2 else INTERPOLATING_CONDITION):
        raise ill_conditioned(system.condition)
    solution = system.solution()
    if l2 and (refine.needs_refining(system.condition, EPS) or system.cancels(solution)):
        solution = refit("dual")
    unit = float(1 / relative[relative > 0].min())
    Z = arrays.dense(system.data.X[system.rows]) - system.shift
    covariance = SampleCovariance(system.system, Z, system.shift, system.prior, system.noise, unit)
    Y, log_det = system.targets()[0], system.system.log_determinant()
    log_det += (len(Z) - len(system.system.root)) * np.log(unit) - _flat_log_units(problem)
    misfits = misfits_of(system.system, Y) / unit
    return Inference(solution, covariance, misfits, log_det, np.sqrt(system.noise), Y)


def in_features(problem: Problem, l2: float, refit: Refit) -> Inference:
    data, intercept, m = problem.features, problem.intercept, problem.products
    if not l2:
        largest = problem.moments.xx.diagonal().max() / m.total or 1.0
        raise Singular(min(data.N, data.D + 1) - 1, 1e4 * EPS * largest)
    system = PrimalSystem(problem, l2)
    penalties, L, solution = system.penalties, system.factor.L, None
    if not refine.needs_refining(system.condition, EPS, data.features):
        solution = system.solution()
    if solution is None or system.doubts(solution.coef)[1].any():
        solution = refit("primal")
    if data.N and (system.condition > SEARCH_CONDITION or not (system.squares + penalties).all()):
        L = _factor_by_qr(data, penalties, intercept)
    elif not (system.squares + penalties).all():
        raise ValueError(IMPROPER)
    W, penalised = solution.coef, penalties[penalties > 0]
    misfits = m.yy - np.einsum("jt,jt->t", m.xy, W)
    sizes = m.yy + np.einsum("j,jt,jt->t", system.squares, W, W)
    if not data.N:  # there are no rows to go back to
        misfits = np.maximum(misfits, EPS * sizes)
    elif (misfits < 1e-5 * sizes).any():  # too much has cancelled
        squared_errors = partial(_squared_errors, solution=solution, x_mean=m.x_mean)
        misfits = data.fold(squared_errors, add) + np.einsum("j,jt,jt->t", penalties, W, W)
    log_det = 2 * np.log(L.diagonal()).sum() - np.log(penalised).sum() - _flat_log_units(problem)
    log_det += (m.count - intercept - len(L) + len(penalised)) * math.log(l2)
    log_det += intercept * math.log(m.total) - data.log_weights()
    total = m.total if intercept else np.inf
    covariance = FeatureCovariance(L, l2, m.x_mean.copy(), total, problem.basis("primal"))
    return Inference(solution, covariance, misfits / l2, log_det, np.sqrt(penalties / l2))


def _factor_by_qr(data: Dataset, penalties: Array, intercept: bool) -> Array:
    """The Cholesky factor of XᵀX + diag(penalties), without squaring X."""
    A = tsqr.compress(data, intercept)[0]
    with lapack.blas_threads(len(A)):
        if len(PivotedQR(A[:, penalties == 0], data.N).dependent):
            raise ValueError(IMPROPER)
    R = tsqr.triangle_of(with_prior(A, penalties))
    return np.ascontiguousarray(R.T * np.sign(R.diagonal()))


def _squared_errors(block: Dataset, solution: Solution, x_mean: Array) -> Array:
    level = solution.intercept + x_mean @ solution.coef
    return block.squares(block.Y - level - products.times(block.X, solution.coef, x_mean[None]))
