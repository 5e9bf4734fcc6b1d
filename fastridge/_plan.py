"""Every choice of method by size, dtype or cost, and the one loop that falls back.

A plan lists the methods that suit a problem, fastest first. Each answers or raises `Declined`; none
calls its successor. Choices that need the numbers, such as whether to refine, stay in the solvers.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ._data.arrays import LARGEST, is_sparse
from ._data.blocks import MADE_VALUES
from ._data.dataset import Dataset
from ._data.folds import Fold, is_partition, moments_by_fold
from ._data.memory import fits
from ._data.products import gram_cost
from ._engine.blas import scan, syrk
from ._engine.lapack import trsm
from ._engine.runtime import pool
from ._engine.sparse.cg import SLICED_FLOPS
from ._engine.sparse.csr import ENTRY_FLOPS
from ._problem import Penalty, Problem
from ._solvers.bayes import components, infer, learn, variational
from ._solvers.bayes.evidence import (
    LEARNT,
    Peak,
    Variances,
    best_nearby,
    best_noise,
    given_l2,
    learn_l2,
    precisions,
)
from ._solvers.bayes.objective import Evidence
from ._solvers.bayes.series_objective import SeriesEvidence
from ._solvers.lasso import methods as lasso_methods
from ._solvers.lasso.blocks import BlockProblem
from ._solvers.lasso.cv import LassoFolds
from ._solvers.lasso.problem import MIN_NULL_SHARE, LassoProblem, Options, Planner
from ._solvers.lasso.task import Segment, Task
from ._solvers.linalg.refine import TRUSTED_CONDITION_FLOAT32
from ._solvers.many import passes
from ._solvers.ridge import cg, dual, kernel, primal, qr, series, small
from ._solvers.selection import Criterion
from ._solvers.solution import EPS, Declined, Report, Solution, by_penalty
from ._solvers.spectral import eigen, many_targets, sample_eigen, scoring, tridiagonal
from ._solvers.spectral.far_rows import FarRows
from ._solvers.spectral.hat_blocks import HatBlocks
from ._solvers.spectral.high_leverage import HighLeverage
from ._solvers.spectral.k_fold import KFold
from ._solvers.spectral.leave_one_out import LeaveOneOut
from ._solvers.spectral.path import PATH_CONDITION, PathSolution, solve_each_target, solve_path
from ._solvers.spectral.reduction import SEARCH_CONDITION
from ._solvers.spectral.search import search
from ._solvers.spectral.series import EachPenalty, SeriesFolds, SeriesLeaveOneOut
from ._typing import Array
from .kernels import Kernel, Nystrom, Polynomial
from .kernels._state_space import MIN_ROWS as MIN_SERIES_ROWS

# Costs are in flops at the register tile's rate, fitted to `bench.crossover`.
VALUE_FLOPS = 40  # to read a value of X, or to make one of Φ or K
SPARSE_START_FLOPS = 2e8  # SciPy's conversions, on the way to a sparse Gram matrix
MIN_CG_STEPS, MAX_CG_STEPS = 30, 20_000

# A small problem that turns out ill-conditioned starts again, so these bound what can be wasted.
SMALL_FLOPS, SMALL_TARGETS, SMALL_KERNEL_ROWS = 4e7, 128, 400
SMALL_AT_ANY_LENGTH = 5  # columns, whose one pass costs little beside what a hard problem needs
SMALL_AT_ANY_WIDTH = 128  # rows, with which passes over a vector of D values rival the products
SMALL_MOMENTS_ORDER = 200  # which are then factored on one thread

FLOAT32_MIN_ORDER = 128  # with less, checking float32 products costs more than they save
MIXED_MIN_ORDER = 600  # the same for float64 data, which takes more steps
MIXED_SHARE = 0.7  # of the time, for products in float32 and their refinement
MIXED_MIN_KERNEL_ROWS = 1000

FEATURE_SEARCH_FLOPS = 1e8  # of a polynomial's features, whose QR and SVD cost many times this
MAX_TERM_RANGE = 1e8  # of a polynomial kernel's values over its lowest term, on the dual route

TRIDIAGONAL_BYTES = 32.0  # for each entry of the matrix, with its reflections and directions
TRIDIAGONAL_MAX_VALUES = 1 << 24  # in its solutions at all the penalties
SEARCH_PENALTIES = 80  # about the most in one round, where no grid is given
TRIDIAGONAL_MAX_FOLDS = 10  # in sample space; with more, one spectrum of all the rows costs less
TRIDIAGONAL_WEIGHT_RANGE = 1e6  # in sample space
TRIDIAGONAL_SCALE_RANGE = 1e40  # of y and the weights, since errors are summed to the fourth power
EIGENVECTORS_MIN_HEIGHT, EIGENVECTORS_MIN_ORDER = 150, 25  # from which leverages repay them
EIGENVECTORS_MAX_ROWS = 4000  # of a kernel, beyond which a few Cholesky factors find l2 sooner
MIXTURE_MAX_ORDER, MIXTURE_MAX_KERNEL_ROWS = 2000, 500  # beyond these, l2 is held at its peak
MAX_KERNELS = 5  # for each N features, beyond which a pass over them costs more than whitening X
SHARP_PEAK = 25.0  # a curvature that leaves log l2 a deviation of 0.2, and variances within 3%


Refusals = tuple[tuple[str, Declined], ...]  # by the method's name


FINITE = 1e300  # as a limit: a method declines with an infinite condition if the rows are needed


class Method(NamedTuple):
    name: str
    run: Callable[..., Any]
    max_condition: float = math.inf  # it is skipped once another has found the condition worse
    route: str | None = None  # where that is not the plan's own


Candidates = dict[Method, Any]  # those that can apply, in order, and whether each is worth its cost


class Outcome(NamedTuple):
    result: Any
    method: Method
    declined: tuple[tuple[str, str], ...]

    def stamped(self, report: Report) -> Report:
        """A result's report, saying which method answered and which declined."""
        solver = report.solver or self.method.name
        return report._replace(solver=solver, declined=self.declined + report.declined)


def first_accepted(methods: Iterable[Method], *args: Any, tried: Refusals = ()) -> Outcome:
    """Run methods on these arguments until one answers. Those in `tried` have declined already."""
    refusals = dict(tried)
    for method in methods:
        condition = max((refusal.condition for refusal in refusals.values()), default=0.0)
        if method.name in refusals or condition > method.max_condition:
            continue
        try:
            result = method.run(*args)
        except Declined as refusal:
            refusals[method.name] = refusal.with_traceback(None)  # whose frames hold large arrays
            continue
        return Outcome(result, method, tuple((name, r.reason) for name, r in refusals.items()))
    last = list(refusals.values())[-1]
    raise last.error or last


_forced: ContextVar[tuple[str, ...]] = ContextVar("forced", default=())


@contextmanager
def forced(*names: str) -> Iterator[None]:
    """For tests: wherever one of these methods can apply, it runs, and no other."""
    token = _forced.set(names)
    try:
        yield
    finally:
        _forced.reset(token)


def chosen(candidates: Candidates) -> list[Method]:
    named = [method for method in candidates if method.name in _forced.get()]
    return named or [method for method, is_worth_it in candidates.items() if is_worth_it]


# Ridge at one penalty: run(problem, l2) gives a Solution.
SMALL_PRIMAL = Method(small.PRIMAL, small.primal, route="primal")
SMALL_MOMENTS = Method(small.MOMENTS, small.of_moments, TRUSTED_CONDITION_FLOAT32, "primal")
SMALL_DUAL = Method(small.DUAL, small.dual, route="dual")
SMALL_KERNEL = Method(small.KERNEL, small.kernel, route="dual")
FLOAT32_PRIMAL = Method("float32 primal", primal.solve_float32, primal.MAX_FLOAT32_CONDITION)
PRIMAL = Method("primal", primal.solve, primal.MAX_PRIMAL_CONDITION, "primal")
CHOLESKY_QR = Method("cholesky qr", primal.solve_reorthogonalised, route="primal")
MOMENTS = Method("moments", primal.solve_without_rows)
FLOAT32_DUAL = Method("float32 dual", partial(dual.solve, dtype=np.float32), 1e4)
DUAL = Method("dual", dual.solve, dual.MAX_DUAL_CONDITION)
CG = Method("conjugate gradients", cg.solve, route="primal")
QR = Method("qr", qr.solve)
FLOAT32_KERNEL = Method("float32 kernel", kernel.solve_float32)
KERNEL = Method("kernel", kernel.solve)
KALMAN = Method(series.KALMAN, partial(kernel.solve, kind=series.SeriesSystem))

# Ridge at every penalty: run(problem, least_l2, limit) gives a Reduction.
TRIDIAGONAL = Method("tridiagonal", tridiagonal.in_features, FINITE)
EIGH = Method("eigh", eigen.by_eigh, FINITE)
CHOLESKY_SVD = Method("cholesky+svd", eigen.by_cholesky, FINITE)
QR_SVD = Method(eigen.QR, eigen.by_qr)
MOMENTS_EIGH = Method("moments eigh", eigen.without_rows)
SAMPLE_TRIDIAGONAL = Method("sample tridiagonal", tridiagonal.in_samples)
SAMPLE_EIGH = Method("sample eigh", sample_eigen.by_eigh)
EACH_KALMAN = Method(series.KALMAN, EachPenalty)

# Posteriors: run(problem, l2, refit) gives an Inference.
SMALL_PROCESS = Method("small process", infer.small_process)
PROCESS = Method("process", infer.process)
SERIES_PROCESS = Method(series.KALMAN, infer.series_process)
SAMPLE_POSTERIOR = Method("sample posterior", infer.in_samples)
FEATURE_POSTERIOR = Method("feature posterior", infer.in_features, route="primal")


def _system_cost(order: float, depth: float) -> float:
    """Forming and solving a system of this order from order × depth values."""
    return order * order * (depth + order / 2.5 + 200) + VALUE_FLOPS * order * depth


def _mixes_precision(N: int, D: int, T: int) -> bool:
    """Whether half the time of float64 products pays for a few more passes over the rows."""
    return (MIXED_MIN_ORDER if T == 1 else 40 * max(T, 32)) <= D <= 1.2 * N


def _float32_pays(order: int, depth: int, T: int) -> bool:
    """The same for float32 data. Far from square, one step of refinement mostly does."""
    return order >= (FLOAT32_MIN_ORDER + 16 * (T - 1) if depth > 3 * order else 500 + 40 * T)


def _linear_route(N: int, D: int, T: int) -> str:
    if _mixes_precision(N, D, T):
        return "primal" if MIXED_SHARE * _system_cost(D, N) <= _system_cost(N, D) else "dual"
    return "primal" if D <= N else "dual"  # the two are mirror images


def _polynomial_route(problem: Problem) -> str:
    """The cheaper, unless K would round away the terms of low degree, as it does in raw units."""
    (N, D), polynomial = problem.data.X.shape, problem.kernel
    cost = _system_cost(min(polynomial._basis_size(D), 1e50), N)
    if cost <= _system_cost(N, D) + VALUE_FLOPS * N * N:
        return "primal"
    if cost > FEATURE_SEARCH_FLOPS or problem.standardize:
        return "dual"
    terms = polynomial.gamma * problem.columns.norms(False) ** 2 / problem.columns.total
    lowest = polynomial.coef0 or terms[terms > 0].min(initial=math.inf)
    swamps = terms.sum() + polynomial.coef0 > lowest * MAX_TERM_RANGE ** (1 / polynomial.degree)
    return "primal" if swamps else "dual"


def _route(problem: Problem, asked: str) -> str:
    data = problem.data
    if isinstance(problem.kernel, Nystrom):
        if asked == "dual":
            raise ValueError('A Nystrom kernel has only route="primal"')
        return "primal"
    if not (problem.is_linear or isinstance(problem.kernel, Polynomial)):
        if asked == "primal":
            raise ValueError('route="primal" needs a finite basis: Linear, Polynomial or Nystrom')
        return "dual"
    if asked == "dual":
        data.require_local("The dual route", 'Use route="primal", or compute X first.')
    if asked != "auto" or data.is_distributed:
        return "dual" if asked == "dual" else "primal"
    return (
        _linear_route(data.N, data.D, data.T) if problem.is_linear else _polynomial_route(problem)
    )


def _is_small(order: int, depth: int, T: int) -> bool:
    flops = syrk.gram_flops(order, depth + order // 2 + 4 * T) * (order > SMALL_AT_ANY_LENGTH)
    return flops <= SMALL_FLOPS and T <= SMALL_TARGETS


@lru_cache(maxsize=64)
def _small_linear(N: int, D: int, T: int, route: str = "auto") -> Method | None:
    if (_linear_route(N, D, T) if route == "auto" else route) == "primal":
        return SMALL_PRIMAL if _is_small(D + T, N, T) else None
    return SMALL_DUAL if N > 1 and _is_small(N, D * (N > SMALL_AT_ANY_WIDTH), T) else None


def _small_kernel(problem: Problem) -> Method | None:
    (N, D), T = problem.data.X.shape, problem.data.T
    is_small = N <= SMALL_KERNEL_ROWS and T <= SMALL_TARGETS and N * N * (D + 8 * T) <= SMALL_FLOPS
    is_plain = isinstance(problem.kernel, Kernel) and not problem.trend
    return SMALL_KERNEL if is_small and is_plain else None


def early_exit(problem: Problem, l2: float) -> Method | None:
    """The method that a plan for route="auto" would start with, if that is a small one.

    Making the plan would take longer than such a fit.
    """
    X, Y = problem.data.X, problem.data.Y
    if type(X) is not np.ndarray or type(Y) is not np.ndarray or not 0 <= l2 < LARGEST:
        return None
    if _forced.get():
        return None
    if problem.kernel is None:
        method = _small_linear(*X.shape, Y.shape[1])
        return method if method is SMALL_PRIMAL or (l2 and not problem.standardize) else None
    is_stationary = isinstance(problem.kernel, Kernel) and problem.kernel._is_stationary
    return _small_kernel(problem) if is_stationary else None


def _can_factor(data: Dataset) -> bool:
    """Whether the smaller of the two routes' systems fits in memory, with its workspace."""
    return fits(10.0 * min(data.N, data.D) ** 2)


def _cg_steps(data: Dataset) -> int:
    """How many steps of conjugate gradients cost as much as solving sparse X directly."""
    X, order = data.X, min(data.N, data.D)
    if not _can_factor(data):
        return MAX_CG_STEPS
    products = min(gram_cost(X.T if order == data.D else X))
    direct = SPARSE_START_FLOPS + _system_cost(order, 0) + products + 20 * ENTRY_FLOPS * X.nnz
    step = data.T * (SLICED_FLOPS * (X.nnz + data.N + data.D) + 400 * order + 1e5)
    return int(min(direct / step, MAX_CG_STEPS))


def _has_moderate_values(data: Dataset) -> bool:
    least, largest, _ = (1, 1, 1) if data.weights is None else scan.extrema(data.weights)
    sizes = least, largest, scan.extrema(data.Y)[1]
    return all(1 / TRIDIAGONAL_SCALE_RANGE < size < TRIDIAGONAL_SCALE_RANGE for size in sizes)


def _is_even(data: Dataset, ratio: float) -> bool:
    """Whether all the weights are within this ratio of each other."""
    return data.weights is None or data.weights.max() < ratio * data.weights.min()


def _has_few_free(problem: Problem) -> bool:
    """Whether the columns with no penalty are under half of the rows and of the columns."""
    return problem.penalises_all or 2 * problem.count_free() < min(problem.count, problem.data.D)


class Plan:
    """The methods for one problem, on the route that was asked for or else the cheaper one."""

    def __init__(self, problem: Problem, route: str = "auto") -> None:
        self.problem, self.asked, self.route = problem, route, _route(problem, route)
        self.is_exact_kernel = self.route == "dual" and not problem.is_linear
        self.has_samples = self.is_exact_kernel or (self.route == "dual" and _has_few_free(problem))

    @property
    def order(self) -> int:
        """Of the system on this route."""
        return self.problem.features.D if self.route == "primal" else self.problem.data.N

    @property
    def is_series(self) -> bool:
        """Whether the Kalman filter takes the place of every method on a kernel matrix."""
        if not self.is_exact_kernel:
            return False
        names = _forced.get()
        is_wanted = KALMAN.name in names if names else self.problem.count > MIN_SERIES_ROWS
        return is_wanted and self.problem.series is not None

    def with_problem(self, problem: Problem) -> "Plan":
        """A kernel keeps its route, since that fixes its basis."""
        return Plan(problem, self.asked if problem.is_linear else self.route)

    # Ridge at one penalty

    def ridge(self, l2: Array, tried: Refusals = ()) -> tuple[Solution, str]:
        """The solution for penalties that broadcast against (D, T), and its route."""
        penalty: Any = l2
        if l2.shape[1] > 1:
            methods = self._for_each_target(l2)
        else:
            penalty = l2[:, 0] if len(l2) > 1 else l2.item()
            methods = self._ridge_methods(penalty)
        outcome = first_accepted(methods, self.problem, penalty, tried=tried)
        solution = outcome.result._replace(report=outcome.stamped(outcome.result.report))
        return solution, outcome.method.route or self.route

    def _ridge_methods(self, l2: Penalty) -> list[Method]:
        problem, data = self.problem, self.problem.data
        if not data.N:
            return [MOMENTS]
        if self.is_exact_kernel:
            return self._kernel_methods(float(np.min(l2)))
        direct = self._primal_methods() if self.route == "primal" else self._dual_methods(l2)
        direct[QR] = True
        if not (problem.is_linear and is_sparse(data.X)) or self.asked == "dual":
            return chosen(direct)
        steps = MAX_CG_STEPS if CG.name in _forced.get() else _cg_steps(data)
        iterative = CG._replace(run=partial(cg.solve, steps=steps))
        if not _can_factor(data):
            return [iterative]
        # Only QR can tell a singular problem's rank, so free features go to it while they can.
        enough = MIN_CG_STEPS if np.all(l2) and problem.penalises_all else MAX_CG_STEPS
        return chosen({iterative: steps >= enough and "moments" not in problem.known} | direct)

    def _primal_methods(self) -> Candidates:
        problem, data = self.problem, self.problem.data
        N, D, T, is_new = data.N, self.order, data.T, "moments" not in problem.known
        methods: Candidates = {}
        if data.is_in_memory and not isinstance(problem.kernel, Nystrom):
            is_held = problem.is_linear or N * D <= MADE_VALUES
            methods[SMALL_PRIMAL] = is_new and is_held and _small_linear(N, D, T, "primal")
        if isinstance(data.X, np.ndarray) and problem.is_linear:
            # Refinement cannot mend the variances that scale a penalty to float64's precision.
            mixes = _mixes_precision(N, D, T) and not problem.standardize
            pays = _float32_pays(D, N, T) if data.eps > EPS else mixes
            methods[FLOAT32_PRIMAL] = is_new and pays
        is_small = D <= SMALL_MOMENTS_ORDER and T <= SMALL_TARGETS
        methods[SMALL_MOMENTS] = is_small and not methods.get(SMALL_PRIMAL)  # which it would repeat
        return methods | {PRIMAL: True, CHOLESKY_QR: True}

    def _dual_methods(self, l2: Penalty) -> Candidates:
        problem, data = self.problem, self.problem.data
        N, D, T = data.N, data.D, data.T
        methods: Candidates = {}
        is_even = not (np.ndim(l2) or problem.standardize) and problem.penalty_factor is None
        if data.is_in_memory and problem.kernel is None and is_even and l2:
            methods[SMALL_DUAL] = _small_linear(N, D, T, "dual")
        if data.eps > EPS:
            methods[FLOAT32_DUAL] = "gram" not in problem.known and _float32_pays(N, D, T)
        return methods | {DUAL: True}

    def _kernel_methods(self, l2: float) -> list[Method]:
        if self.is_series:
            return [KALMAN]
        problem, data = self.problem, self.problem.data
        methods: Candidates = {}
        if isinstance(problem.kernel, Kernel) and not is_sparse(data.X) and not data.is_distributed:
            methods[SMALL_KERNEL] = _small_kernel(problem)
            methods[FLOAT32_KERNEL] = self._float32_kernel_pays(l2)
        if not self._can_turn_primal(l2):
            return chosen(methods | {KERNEL: True})
        wary = KERNEL._replace(run=partial(kernel.solve, limit=kernel.MAX_KERNEL_CONDITION))
        return chosen(methods | dict.fromkeys([wary, PRIMAL, QR._replace(route="primal")], True))

    def _can_turn_primal(self, l2: float) -> bool:
        """Whether a polynomial may turn to its features, if K + l2·I is singular to rounding."""
        problem = self.problem
        if not (isinstance(problem.kernel, Polynomial) and l2 and self.asked != "dual"):
            return False
        return fits(64.0 * min(problem.kernel._basis_size(problem.data.D), 1e50) ** 2)

    def _float32_kernel_pays(self, l2: float) -> bool:
        """Whether half the factoring time, or half the memory, pays for the steps that follow."""
        data = self.problem.data
        N = data.count
        if N < MIXED_MIN_KERNEL_ROWS or data.T > trsm.MAX_UNPACKED_RHS or not l2:
            return False
        steps = kernel.float32_steps(self.problem, l2)
        step_flops = data.D + 45 + 4 * pool.BYTE  # for each entry of K, with the two solves
        is_faster = steps < kernel.MAX_PCG_STEPS and steps * step_flops < N / 6
        return is_faster or (steps < math.inf and not fits(4.0 * N * N))

    def _for_each_target(self, l2: Array) -> list[Method]:
        problem, data = self.problem, self.problem.data
        if self.is_exact_kernel:  # all the targets must end up on the same basis
            return [m._replace(run=partial(_each, m.run)) for m in self._kernel_methods(l2.min())]
        methods = {}
        if len(l2) == 1 and l2.all() and problem.kernel is None and data.is_in_memory:
            repays = len(set(l2[0].tolist())) > 1 + min(data.X.shape) / 150
            for form in self._tridiagonal():
                methods[Method("shared tridiagonal", partial(solve_each_target, form.run))] = repays
        return chosen(methods | {Method("each target", self._each_target): True})

    def _each_target(self, problem: Problem, l2: Array) -> Solution:
        first = self._ridge_methods(l2.min(axis=1) if len(l2) > 1 else l2.min())[0]
        if self.route == "primal" and first.name != CG.name:
            problem = problem.with_moments(problem.moments)
        return _each(lambda part, l2: self.with_problem(part).ridge(np.c_[l2])[0], problem, l2)

    # Ridge at every penalty

    def _tridiagonal(self) -> list[Method]:
        """The one that can apply, or none."""
        if not (self.problem.penalises_all and fits(TRIDIAGONAL_BYTES * self.order**2)):
            return []
        if self.route == "primal":
            return [TRIDIAGONAL]
        return [SAMPLE_TRIDIAGONAL] if _is_even(self.problem.data, TRIDIAGONAL_WEIGHT_RANGE) else []

    def _in_features(self) -> list[Method]:
        if self.route == "primal":
            return [EIGH, CHOLESKY_SVD, QR_SVD if self.problem.data.N else MOMENTS_EIGH]
        return [QR_SVD] if self.problem.is_linear else []

    def _spectra(self) -> list[Method]:
        return ([SAMPLE_EIGH] if self.has_samples else []) + self._in_features()

    def _reductions(self, tridiagonal_pays: bool = True) -> list[Method]:
        quick = dict.fromkeys(self._tridiagonal(), tridiagonal_pays)
        return chosen(quick | dict.fromkeys(self._spectra(), True))

    def path(self, grid: Array | int) -> PathSolution:
        least = grid.min() if isinstance(grid, np.ndarray) else None
        # At 0 the rank is wanted.
        methods = [EACH_KALMAN] if self.is_series else self._reductions(least != 0)
        outcome = first_accepted(methods, self.problem, least, PATH_CONDITION)
        report = outcome.stamped(Report(outcome.result.method))
        return solve_path(self.problem, outcome.result, grid, report, self._solution)

    def _solution(self, l2: float) -> Solution:
        return self.ridge(np.array([[l2]]))[0]

    def _tridiagonal_scores(self, count: int) -> bool:
        """Whether that form suits held-out errors at so many penalties."""
        data, order = self.problem.data, self.order
        if data.is_distributed or type(data.Y) is not np.ndarray or not _has_moderate_values(data):
            return False
        shares_eigenvectors = many_targets.MIN_MIXED_ORDER <= order < data.T
        if shares_eigenvectors or count * data.T * order > TRIDIAGONAL_MAX_VALUES:
            return False
        is_held = self.problem.is_linear or 8 * data.N * order <= scoring.KEPT_BYTES
        return self.route == "dual" or (data.is_in_memory and is_held)

    def _leave_one_out(self, least_l2: float | None, pays: bool) -> Candidates:
        problem, N, D = self.problem, self.problem.data.N, self.order
        if self.route == "primal":
            repays_eigenvectors = D >= EIGENVECTORS_MIN_ORDER and N / D > EIGENVECTORS_MIN_HEIGHT
            pays = pays and not repays_eigenvectors and 8 * N * D <= scoring.KEPT_BYTES

        def on(method: Method) -> LeaveOneOut:
            return LeaveOneOut(problem, method.run(problem, least_l2, SEARCH_CONDITION))

        def spectrum_of(part: Problem, limit: float) -> eigen.FeatureSpectrum:
            return first_accepted(self._in_features(), part, 0.0, limit).result

        def of_others(part: Problem) -> eigen.FeatureSpectrum:
            return first_accepted([EIGH, CHOLESKY_SVD], part, None, PATH_CONDITION).result

        methods: Candidates = {}
        late: Candidates = {}  # once the quick reductions have declined
        is_plain = problem.is_linear and problem.penalises_all and problem.data.is_in_memory
        if self.route == "primal" and is_plain and 16 * N * D <= scoring.KEPT_BYTES:
            late = {Method("far rows", partial(FarRows, problem, of_others)): True}
        for method in self._reductions(pays and N > 2):
            methods |= late if method is CHOLESKY_SVD else {}
            methods[Method(f"leave-one-out by {method.name}", partial(on, method), FINITE)] = True
        methods |= late
        if self._in_features():
            for name, share in ("high leverage", 0.0), ("truncated high leverage", EPS**2):
                methods[Method(name, partial(HighLeverage, problem, spectrum_of, share))] = True
        return methods

    def _k_fold(self, folds: list[Fold], least_l2: float | None, pays: bool) -> Candidates:
        problem, data = self.problem, self.problem.data

        def over(reductions: list[Method], share: str | None, name: str = "k-fold") -> Method:
            def reduce(training: Problem) -> Any:
                return first_accepted(reductions, training, least_l2, SEARCH_CONDITION).result

            return Method(name, partial(KFold, problem, folds, reduce, share))

        if self.route == "primal":
            same_features = problem.is_linear or not problem.standardize
            shares = same_features and is_partition(folds, data.N)
            return {over(self._reductions(pays and shares), "moments" if shares else None): True}
        spectra = chosen(dict.fromkeys(self._spectra(), True))
        if problem.standardize or not self.has_samples:  # each fold has a matrix of its own
            return {over(spectra, None): True}
        pays = pays and len(folds) <= TRIDIAGONAL_MAX_FOLDS
        methods = {over([m], "gram", f"k-fold by {m.name}"): pays for m in self._tridiagonal()}
        are_complements = all(fold.train is None for fold in folds)
        if _is_even(data, SEARCH_CONDITION) and are_complements and problem.penalises_all:
            methods[Method("hat blocks", partial(HatBlocks, problem, folds, least_l2))] = True
        return methods | {over(spectra, "gram"): True}

    def search(self, grid: Any, folds: list[Fold] | None, criterion: Criterion) -> Outcome:
        """The curves of cross-validation, on penalties, a count of them, or the whole range."""
        is_given = isinstance(grid, np.ndarray)
        least = grid.min() if is_given else None
        if self.is_series:
            kind = partial(SeriesFolds, folds=folds) if folds else SeriesLeaveOneOut
            scorers = {Method(KALMAN.name, partial(kind, self.problem)): True}
        else:
            pays = self._tridiagonal_scores(len(grid) if is_given else grid or SEARCH_PENALTIES)
            scorers = (
                self._k_fold(folds, least, pays) if folds else self._leave_one_out(least, pays)
            )
        finish = partial(search, grid=grid, criterion=criterion)
        return first_accepted(_then(scorer, finish) for scorer in chosen(scorers))

    # Posteriors

    def share_products(self) -> None:
        """Make now what the problems for each target will inherit."""
        if self.route == "primal":
            _ = self.problem.missed_noise or self.problem.moments
        elif self.has_samples and self.problem.is_linear and self.problem.data.T > 1:
            _ = self.problem.gram

    def learn_scales(self, variances: Variances, errors: Array | None = None) -> Peak:
        """For one target, with the kernel held. `errors` (N, 1) are variances that are known."""
        problem, l2 = self.problem, given_l2(variances)
        if l2 is not None and (errors is None or variances.prior != LEARNT):
            return Peak(l2, variances.noise)
        can_ascend = self.is_exact_kernel and isinstance(problem.kernel, Kernel)
        is_large = problem.data.N > EIGENVECTORS_MAX_ROWS or "ascent" in _forced.get()
        if can_ascend and (is_large or self.is_series or errors is not None):
            return self.learn_kernel([variances], errors)[1][0]
        if errors is not None:
            return self._learn_beside_errors(variances, errors)
        methods = (_then(m, partial(learn_l2, variances=variances)) for m in self._reductions())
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
            plan = (
                whole
                if len(given) == 1
                else whole.with_problem(whole.problem.with_targets(np.array([t])))
            )
            has_errors = errors is not None and errors[:, t].any()
            peak = plan.learn_scales(variances, errors[:, t, None] if has_errors else None)  # type: ignore[index]
            at_bounds = (ending.at_bounds or ()) + (peak.at_bounds or ())
            peaks.append(peak._replace(converged=ending.converged, at_bounds=at_bounds))
        return kernel, peaks

    def with_noise(self, noise: float, errors: Array) -> tuple["Plan", float]:
        """With weights that stand for noise/weights + errors, and the variance at a weight of 1."""
        weights, unit = precisions(self.problem.data.row_weights, noise, errors[:, 0])
        return Plan(self.problem.with_precisions(weights), self.route), unit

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

    def components(self, codes: Array) -> components.Components:
        """For the evidence as a function of each group's variance."""
        (N, D), K = self.problem.data.X.shape, codes.max() + 1
        if self.route == "primal":
            return components.InFeatures(self.problem, codes)
        kernels_pay = K <= MAX_KERNELS * D / N and fits(8.0 * (K + 4) * N * N)
        return (components.ByKernels if kernels_pay else components.ByColumns)(self.problem, codes)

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
            methods[SMALL_PROCESS] = problem.data.T == 1 and _small_kernel(problem)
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


def samples_by_rows(problem: Problem, rates: Array | None) -> bool:
    """Whether a Gibbs step costs less as N²D + N³/3 than as D³/3. Flat priors rule it out."""
    N, D = problem.count, problem.data.D
    is_cheaper = N * N * (3 * D + N) < D**3 or "wide sampler" in _forced.get()
    return (
        is_cheaper
        and N > 1
        and not problem.data.is_distributed
        and (rates is None or bool(rates.all()))
    )


def ratio_budget(groups: int) -> int:
    """How many ratios of the groups' penalties a compass search may score."""
    return min(6 * groups, 36) * (groups > 1)


def _then(method: Method, finish: Callable[[Any], Any]) -> Method:
    """The method followed by a step that may decline for it."""
    return method._replace(run=lambda *args: finish(method.run(*args)))


def _each(run: Callable[[Problem, Penalty], Solution], problem: Problem, l2: Array) -> Solution:
    return by_penalty(l2, lambda penalty, targets: run(problem.with_targets(targets), penalty))


# Many small fits: each pass takes those that are pending, and the caller the rest, one at a time.
SIDE_BY_SIDE_COLUMNS, SIDE_BY_SIDE_ROWS = 16, 512  # beyond either, the register tile sums faster
ALONE_COLUMNS, ALONE_VALUES = 40, 1 << 20  # from which a batch's factors fall out of cache
BATCH_COLUMNS, DOUBLED_FLOPS = 128, 2e6  # beyond these, the plan's own time outweighs its overhead


def targets_at_once(D: int, needs_batch: bool) -> int:
    """A batch holds the products of targets with each other, which nothing needs."""
    return max(D, 8 if needs_batch else SMALL_TARGETS)


def fit_many(many: passes.Many, check_values: Callable[[], None]) -> None:
    """In float64, and then in double-double. Bad values leave their fits pending."""
    for doubled in (True,) if "double-double" in _forced.get() else (False, True):
        if many.out.status.all():
            return
        if doubled:
            check_values()
        if many.window:
            many.fit_windows(doubled)
        elif not (doubled and len(many.model.l1)):
            for way, groups in _ways(many, doubled):
                many.fit_groups(groups, way, doubled)


def _ways(many: passes.Many, doubled: bool) -> Iterator[tuple[int, Array]]:
    """Pending groups by their way, which depends on the length of a group."""
    D, m, groups = many.data.D, many.data.D + many.data.T, many.pending
    has_statistics = many.out.statistics.size > 0  # which only a batch gives
    if D > BATCH_COLUMNS and not has_statistics:
        return
    longest = DOUBLED_FLOPS / m**2 if doubled and not has_statistics else math.inf
    first = passes.SIDE_BY_SIDE, SIDE_BY_SIDE_ROWS * (m <= SIDE_BY_SIDE_COLUMNS or doubled)
    is_plain = not (has_statistics or len(many.model.l1) or doubled)
    if is_plain and (m > ALONE_COLUMNS or m > max(2 * D, SIDE_BY_SIDE_COLUMNS)):
        first = passes.ALONE, ALONE_VALUES // m
    counts = many.counts if len(groups) == len(many.counts) else many.counts[groups]
    if counts.max() <= min(first[1], longest):
        yield first[0], groups
        return
    yield first[0], groups[counts <= min(first[1], longest)]
    yield passes.ONE_AT_A_TIME, groups[(first[1] < counts) & (counts <= longest)]


# The lasso: run(Run) emits the segments of a path that it certifies, and declines the rest.
LASSO_GRAM = Method(lasso_methods.GRAM, lasso_methods.gram, FINITE)
WORKING_SET = Method(lasso_methods.WORKING_SET, lasso_methods.working_set)
PROJECTION = Method(lasso_methods.PROJECTION, lasso_methods.projection)
ACTIVE_SET = Method(lasso_methods.ACTIVE_SET, lasso_methods.active_set)

WORKING_SET_FLOPS = 100, 400, 1200  # for each value of X: to start a path, for one fit, for more
WORKING_SET_MAX_SHARE = 1 / 3  # of tall X's columns, beyond which all the moments are smaller
ACTIVE_SET_MAX_DENSIFIED = 1 << 25  # entries of the triangle that QR may make of sparse X
SPARSE_PATH_FLOPS = 2000  # at least, for each entry of X


def lasso(problem: Problem, options: Options, steps: int = 1) -> LassoProblem:
    """The problem, prepared for the method that suits so many penalties."""
    kind = BlockProblem if options.has_blocks else LassoProblem
    return kind(problem, options, LASSO_PLANNER, steps)


def lasso_folds(
    problem: Problem, options: Options, folds: list[Fold], l2_ratio: float
) -> LassoFolds:
    """Folds that share one pass for their moments, or else take a thread each if X is sparse."""
    if is_sparse(problem.data.X):  # by columns once, and not for each fold
        problem = replace(problem, data=replace(problem.data, X=problem.data.X.tocsc()), known={})
    data, workers = problem.data, 1
    size = 4 * len(folds) * (8.0 * data.D * (data.D + data.T) + 1000)
    if _prefers_moments(problem, 2) and is_partition(folds, data.N) and fits(size):
        whole, tested, trained = moments_by_fold(data, folds)
        shared = lasso(problem.with_moments(whole), options)
        return LassoFolds(shared, folds, l2_ratio, tested=tested, trained=trained)
    if is_sparse(data.X):  # each fold holds a few copies of X
        workers = min(len(folds), pool.count(SPARSE_PATH_FLOPS * data.X.nnz))
        workers = workers if fits(workers * 40.0 * data.X.nnz) else 1
    return LassoFolds(lasso(problem, options, 2), folds, l2_ratio, workers)


def _prefers_moments(problem: Problem, steps: int) -> bool:
    data, (N, D) = problem.data, problem.data.X.shape
    if "moments" in problem.known or data.is_distributed:
        return True
    is_narrow = WORKING_SET_FLOPS[min(steps * data.T, 2)] >= D or isinstance(data.X, np.memmap)
    pays = D * D * (N + 100) <= SMALL_FLOPS or (N >= D and is_narrow)
    return chosen({WORKING_SET: not pays, LASSO_GRAM: True})[0] is LASSO_GRAM


def _lasso_plan(lasso: LassoProblem, task: Task) -> list[Method]:
    N, D = lasso.problem.data.X.shape
    is_sparse_design = is_sparse(lasso.problem.data.X) and not lasso.uses_moments
    descent = {LASSO_GRAM: True}
    if not lasso.uses_moments:
        descent = {WORKING_SET: True, LASSO_GRAM: N >= D and not is_sparse_design}
    densifies = is_sparse_design and min(N, D) * D > ACTIVE_SET_MAX_DENSIFIED
    if not N or densifies or not fits(40.0 * min(N, 5 * D) * D):  # there can be no QR
        return chosen(descent)
    if task.stop.positive or np.count_nonzero(task.l1) == D or not task.free().any():
        return chosen(descent | {ACTIVE_SET: True})
    # Free columns are solved for like any others, unless they leave next to nothing of y.
    if task.free().all() or task.stop.null_objective <= MIN_NULL_SHARE * task.stop.yy:
        descent = dict.fromkeys(descent, False)
    return chosen(descent | {PROJECTION: True, ACTIVE_SET: True})


def _solve_lasso(lasso: LassoProblem, task: Task, emit: Callable[[Segment], None]) -> None:
    methods = _lasso_plan(lasso, task)
    largest = WORKING_SET_MAX_SHARE * len(task.l1) if LASSO_GRAM in methods else math.inf
    first_accepted(methods, lasso_methods.Run(lasso, task, emit, ACTIVE_SET in methods, largest))


def _least_squares(problem: Problem) -> Solution:
    return Plan(replace(problem, penalty_factor=None)).ridge(np.zeros((1, 1)))[0]


LASSO_PLANNER = Planner(_prefers_moments, _solve_lasso, _least_squares)
