"""Bayes' rule at one ratio l2 of noise variance to prior variance, from ridge's factorisations.

See Rasmussen and Williams (2006), sections 2.1, 2.2 and 2.7.
"""

import math
from collections.abc import Callable
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from ..._data import arrays, lapack, products
from ..._data.dataset import Dataset
from ..._engine.ridge.evidence import EvidenceTerms, Variances, log_evidence, prior_variance
from ..._problem import Problem
from ..._typing import Array
from ..linalg import refine, tsqr
from ..linalg.qr import PivotedQR, with_prior
from ..linalg.saddle_point import SaddlePoint
from ..ridge import dual, small
from ..ridge.kernel import KernelSystem, Singular
from ..ridge.primal import PrimalSystem
from ..solution import EPS, Declined, Solution, ill_conditioned
from ..spectral.reduction import SEARCH_CONDITION
from .covariance import Covariance, FeatureCovariance, KernelCovariance, SampleCovariance

IMPROPER = (
    "The columns whose prior_std is infinite are constant or linearly dependent, "
    "so the posterior is improper; give them a finite prior_std"
)
INTERPOLATING_CONDITION = 1e14

Refit = Callable[[str], Solution]  # ridge on a route, for when a factor alone gives too few digits


class Inference(NamedTuple):
    solution: Solution  # the posterior mean
    covariance: Covariance
    terms: EvidenceTerms

    def evidence(self, variances: Variances, l2: float) -> tuple[float, float]:
        """The prior's variance, as given or at its best, and the log evidence there."""
        at = variances, l2, self.terms
        return float(prior_variance(*at)), float(log_evidence(*at))


def evidence_terms(system: SaddlePoint, y: Array) -> EvidenceTerms:
    U = system.factor.solve(y, backward=False)
    U -= products.times(system.Q, products.times(system.Q.T, U))
    return EvidenceTerms(float(np.einsum("ij,ij", U, U)), system.log_determinant())


def _flat_log_units(problem: Problem) -> float:
    """A flat density is 1 in the units that `standardize` gives."""
    return float(np.log(problem.units[problem.penalties() == 0]).sum())


def small_process(problem: Problem, l2: float, _: Refit) -> Inference:
    solution, system, terms = small.process(problem, l2)
    return Inference(
        solution, KernelCovariance(system, problem.kernel_basis), EvidenceTerms(*terms)
    )


def process(problem: Problem, l2: float, _: Refit) -> Inference:
    equations = KernelSystem(problem, l2)
    try:
        system = equations.factor()
    except Singular as error:
        raise Declined("K + l2·I is not positive definite", error=error) from None
    covariance = KernelCovariance(system, problem.kernel_basis)
    return Inference(equations.solution(system), covariance, evidence_terms(system, equations.Y))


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
    misfit, log_det = evidence_terms(system.system, system.targets()[0])
    log_det += (len(Z) - len(system.system.root)) * np.log(unit) - _flat_log_units(problem)
    return Inference(solution, covariance, EvidenceTerms(misfit / unit, log_det))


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
    if system.condition > SEARCH_CONDITION or not (system.squares + penalties).all():
        L = _factor_by_qr(data, penalties, intercept)
    w, penalised = solution.coef[:, 0], penalties[penalties > 0]
    misfit = m.yy[0] - m.xy[:, 0] @ w
    if misfit < 1e-5 * (m.yy[0] + system.squares @ w**2):  # too much has cancelled
        squared_error = partial(_squared_error, solution=solution, x_mean=m.x_mean)
        misfit = data.fold(squared_error, add) + penalties @ w**2
    log_det = 2 * np.log(L.diagonal()).sum() - np.log(penalised).sum() - _flat_log_units(problem)
    log_det += (m.count - intercept - len(L) + len(penalised)) * math.log(l2)
    log_det += intercept * math.log(m.total)
    if data.weights is not None:
        log_det -= float(np.log(np.where(data.weights > 0, data.weights, 1)).sum())
    total = m.total if intercept else np.inf
    covariance = FeatureCovariance(L, l2, m.x_mean.copy(), total, problem.basis("primal"))
    return Inference(solution, covariance, EvidenceTerms(misfit / l2, log_det))


def _factor_by_qr(data: Dataset, penalties: Array, intercept: bool) -> Array:
    """The Cholesky factor of XᵀX + diag(penalties), without squaring X."""
    A = tsqr.compress(data, intercept)[0]
    with lapack.blas_threads(len(A)):
        if len(PivotedQR(A[:, penalties == 0], data.N).dependent):
            raise ValueError(IMPROPER)
    R = tsqr.triangle_of(with_prior(A, penalties))
    return np.ascontiguousarray(R.T * np.sign(R.diagonal()))


def _squared_error(block: Dataset, solution: Solution, x_mean: Array) -> float:
    level = solution.intercept + x_mean @ solution.coef
    errors = (block.Y - level - products.times(block.X, solution.coef, x_mean[None]))[:, 0]
    return float(np.einsum("i,i,i", block.row_weights, errors, errors))
