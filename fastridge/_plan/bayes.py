"""The methods for posteriors."""

from functools import partial
from typing import Any

import numpy as np

from .._data.memory import fits
from .._problem import Problem
from .._solvers.bayes import components, infer, learn, variational
from .._solvers.bayes.evidence import (
    LEARNT,
    Peak,
    Variances,
    best_nearby,
    best_noise,
    given_l2,
    learn_l2,
    precisions,
)
from .._solvers.bayes.objective import Evidence
from .._solvers.bayes.series_objective import SeriesEvidence
from .._solvers.ridge import series
from .._solvers.solution import Solution
from .._solvers.spectral.reduction import SEARCH_CONDITION
from .._typing import Array
from ..kernels import Kernel, Nystrom, Polynomial
from .fallback import Candidates, Method, Outcome, chosen, first_accepted, forced_names, then
from .ridge import Plan, small_kernel

EIGENVECTORS_MAX_ROWS = 4000  # of a kernel, beyond which a few Cholesky factors find l2 sooner
MIXTURE_MAX_ORDER, MIXTURE_MAX_KERNEL_ROWS = 2000, 500  # beyond these, l2 is held at its peak
MAX_KERNELS = 5  # for each N features, beyond which a pass over them costs more than whitening X
SHARP_PEAK = 25.0  # a curvature that leaves log l2 a deviation of 0.2, and variances within 3%

# Posteriors: run(problem, l2, refit) gives an Inference.
SMALL_PROCESS = Method("small process", infer.small_process)
PROCESS = Method("process", infer.process)
SERIES_PROCESS = Method(series.KALMAN, infer.series_process)
SAMPLE_POSTERIOR = Method("sample posterior", infer.in_samples)
FEATURE_POSTERIOR = Method("feature posterior", infer.in_features, route="primal")


class BayesPlan(Plan):
    """With the methods that learn scales and kernels, and that infer."""

    def share_products(self) -> None:
        """Make now what the problems for each target will inherit."""
        if self.route == "primal":
            _ = self.problem.missed_noise or self.problem.moments
        elif self.has_samples and self.problem.is_linear and self.problem.data.T > 1:
            _ = self.problem.gram

    def for_target(self, t: int) -> "BayesPlan":
        problem = self.problem
        return (
            self if problem.data.T == 1 else self.with_problem(problem.with_targets(np.array([t])))
        )

    def errors_of(self, errors: Array | None, t: int) -> Array | None:
        """(N, 1) one target's known variances, or None if no row that counts has any."""
        has_any = errors is not None and errors[self.problem.weighted, t].any()
        return errors[:, t, None] if has_any else None  # type: ignore[index]

    def learn_scales(self, variances: Variances, errors: Array | None = None) -> Peak:
        """For one target, with the kernel held. `errors` (N, 1) are variances that are known."""
        problem, l2 = self.problem, given_l2(variances)
        if l2 is not None and (errors is None or variances.prior != LEARNT):
            return Peak(l2, variances.noise)
        can_ascend = self.is_exact_kernel and isinstance(problem.kernel, Kernel)
        is_large = problem.data.N > EIGENVECTORS_MAX_ROWS or "ascent" in forced_names()
        if can_ascend and (is_large or self.is_series or errors is not None):
            return self.learn_kernel([variances], errors)[1][0]
        if errors is not None:
            return self._learn_beside_errors(variances, errors)
        methods = (then(m, partial(learn_l2, variances=variances)) for m in self._reductions())
        peak = first_accepted(methods, problem, None, SEARCH_CONDITION).result
        # A spectrum cannot resolve as small an l2 as Cholesky can.
        if can_ascend and variances.noise > 0 and peak.at_bounds and peak.is_least:
            return self.learn_kernel([variances], None)[1][0]
        return self._with_missed(peak, variances) if problem.misses_variance(peak.l2) else peak

    def _with_missed(self, peak: Peak, variances: Variances) -> Peak:
        """What Nyström's features miss changes the rows' weights, so each l2 takes a pass."""

        def log_evidence(l2: float) -> float:
            return self.posterior(l2).result.evidence(0, variances, l2)[1]

        # Without them, a learnt noise has taken in what is missed.
        taken = self.problem.missed_noise * (variances.noise == LEARNT)
        l2 = best_nearby(log_evidence, max(peak.l2 - taken, peak.l2 / 8), self.problem.count)
        return Peak(l2, variances.noise, converged=True, at_bounds=())

    def learn_kernel(
        self, given: list[Variances], errors: Array | None, names: Any = (), restarts: int = 0
    ) -> tuple[Any, list[Peak]]:
        """With each target's scales."""
        if isinstance(self.problem.kernel, Nystrom):
            return self._learn_nystrom(given, errors, names, restarts)
        kind = SeriesEvidence if self.is_series else Evidence
        return learn.learn(self.problem, given, errors, names, restarts, kind)

    def _learn_nystrom(
        self, given: list[Variances], errors: Array | None, *options: Any
    ) -> tuple[Nystrom, list[Peak]]:
        """The bound's noise takes in what the features miss, so the scales are learnt again."""
        kernel, ending = variational.learn(self.problem, given, errors, *options)
        whole, peaks = self.with_problem(self.problem.with_kernel(kernel)), []
        whole.share_products()
        for t, variances in enumerate(given):
            peak = whole.for_target(t).learn_scales(variances, whole.errors_of(errors, t))
            at_bounds = (ending.at_bounds or ()) + (peak.at_bounds or ())
            peaks.append(peak._replace(converged=ending.converged, at_bounds=at_bounds))
        return kernel, peaks

    def with_noise(self, noise: float, errors: Array) -> tuple["BayesPlan", float]:
        """With weights that stand for noise/weights + errors, and the variance at a weight of 1."""
        weights, unit = precisions(self.problem.data.row_weights, noise, errors[:, 0])
        return BayesPlan(self.problem.with_precisions(weights), self.route), unit

    def _learn_beside_errors(self, variances: Variances, errors: Array) -> Peak:
        """The noise changes the rows' weights, so each that is tried needs its own reduction."""

        def at(noise: float) -> tuple[float, Peak]:
            plan, unit = self.with_noise(noise, errors)
            given = variances._replace(noise=unit)
            peak = plan.learn_scales(given)
            evidence = plan.posterior(peak.l2).result.evidence(0, given, peak.l2)[1]
            return evidence, peak._replace(noise=noise, prior=unit / peak.l2)

        if variances.noise != LEARNT:
            return at(variances.noise)[1]
        noise = best_noise(lambda noise: at(noise)[0], self.problem.target_variances()[0] or 1.0)
        return at(noise)[1]._replace(converged=True)

    def integrates(self, peak: Peak) -> bool:
        """Whether l2 is so doubtful that it repays an eigendecomposition."""
        limit = MIXTURE_MAX_KERNEL_ROWS if self.is_exact_kernel else MIXTURE_MAX_ORDER
        is_doubtful = peak.l2 > 0 and peak.curvature < SHARP_PEAK and self.order <= limit
        return is_doubtful and not (self.is_series or self.problem.misses_variance(peak.l2))

    def posterior(self, l2: float) -> Outcome:
        problem = self.problem.with_missed(l2)
        by_kernel = self.is_exact_kernel and not self._has_low_rank(l2)
        methods: Candidates = {}
        if self.is_series:
            return first_accepted([SERIES_PROCESS], problem, l2, None)
        if by_kernel and isinstance(problem.kernel, Kernel) and problem.data.is_in_memory:
            methods[SMALL_PROCESS] = problem.data.T == 1 and small_kernel(problem)
        if by_kernel or (self.route == "dual" and problem.is_linear):
            methods[PROCESS if by_kernel else SAMPLE_POSTERIOR] = True
        if not by_kernel or self._can_turn_primal(l2):
            methods[FEATURE_POSTERIOR] = True

        def refit(route: str) -> Solution:
            return Plan(problem, route)._solution(l2)

        return first_accepted(chosen(methods), problem, l2, refit)

    def _has_low_rank(self, l2: float) -> bool:
        """Whether K's few features fix the function so well that its variances would cancel."""
        polynomial, data = self.problem.kernel, self.problem.data
        if not isinstance(polynomial, Polynomial) or polynomial._basis_size(data.D) >= data.count:
            return False
        trace = float(polynomial._diagonal(self.problem.kernel_inputs.X) @ data.row_weights)
        return 0 < l2 * SEARCH_CONDITION < trace


def by_groups(plan: Plan, codes: Array) -> components.Components:
    """For the evidence as a function of each group's variance."""
    (N, D), K = plan.problem.data.X.shape, codes.max() + 1
    if plan.route == "primal":
        return components.InFeatures(plan.problem, codes)
    kernels_pay = K <= MAX_KERNELS * D / N and fits(8.0 * (K + 4) * N * N)
    return (components.ByKernels if kernels_pay else components.ByColumns)(plan.problem, codes)


def samples_by_rows(problem: Problem, rates: Array | None) -> bool:
    """Whether a Gibbs step costs less as N²D + N³/3 than as D³/3. Flat priors rule it out."""
    N, D = problem.count, problem.data.D
    is_cheaper = N * N * (3 * D + N) < D**3 or "wide sampler" in forced_names()
    return (
        is_cheaper
        and N > 1
        and not problem.data.is_distributed
        and (rates is None or bool(rates.all()))
    )
