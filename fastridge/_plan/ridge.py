"""Ridge's route, and its methods: at one penalty, at every penalty, and for cross-validation."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from .._data.arrays import LARGEST, is_sparse
from .._data.blocks import MADE_VALUES
from .._data.dataset import Dataset
from .._data.folds import Fold, is_partition
from .._data.memory import fits
from .._data.products import gram_cost
from .._engine.blas import scan, syrk
from .._engine.lapack import trsm
from .._engine.runtime import pool
from .._engine.sparse.cg import SLICED_FLOPS
from .._engine.sparse.csr import ENTRY_FLOPS
from .._problem import Penalty, Problem
from .._solvers.linalg.refine import TRUSTED_CONDITION_FLOAT32
from .._solvers.ridge import cg, dual, kernel, primal, qr, series, small
from .._solvers.selection import Criterion
from .._solvers.solution import EPS, Report, Solution, by_penalty
from .._solvers.spectral import eigen, many_targets, sample_eigen, scoring, tridiagonal
from .._solvers.spectral.far_rows import FarRows
from .._solvers.spectral.hat_blocks import HatBlocks
from .._solvers.spectral.high_leverage import HighLeverage
from .._solvers.spectral.k_fold import KFold
from .._solvers.spectral.leave_one_out import LeaveOneOut
from .._solvers.spectral.path import PATH_CONDITION, PathSolution, solve_each_target, solve_path
from .._solvers.spectral.reduction import SEARCH_CONDITION
from .._solvers.spectral.search import search
from .._solvers.spectral.series import EachPenalty, SeriesFolds, SeriesLeaveOneOut
from .._typing import Array
from ..kernels import Kernel, Nystrom, Polynomial
from ..kernels._state_space import MIN_ROWS as MIN_SERIES_ROWS
from .fallback import (
    FINITE,
    Candidates,
    Method,
    Outcome,
    Refusals,
    chosen,
    first_accepted,
    forced_names,
    then,
)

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
EIGH = Method("eigh", eigen.by_eigh, PATH_CONDITION / 2)  # it fails where a tridiagonal form has
CHOLESKY_SVD = Method("cholesky+svd", eigen.by_cholesky, FINITE)
QR_SVD = Method(eigen.QR, eigen.by_qr)
MOMENTS_EIGH = Method("moments eigh", eigen.without_rows)
SAMPLE_TRIDIAGONAL = Method("sample tridiagonal", tridiagonal.in_samples)
SAMPLE_EIGH = Method("sample eigh", sample_eigen.by_eigh)
EACH_KALMAN = Method(series.KALMAN, EachPenalty)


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


def small_kernel(problem: Problem) -> Method | None:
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
    if forced_names():
        return None
    if problem.kernel is None:
        method = _small_linear(*X.shape, Y.shape[1])
        return method if method is SMALL_PRIMAL or (l2 and not problem.standardize) else None
    is_stationary = isinstance(problem.kernel, Kernel) and problem.kernel._is_stationary
    return small_kernel(problem) if is_stationary else None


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
        names = forced_names()
        is_wanted = KALMAN.name in names if names else self.problem.count > MIN_SERIES_ROWS
        return is_wanted and self.problem.series is not None

    def with_problem(self, problem: Problem) -> Self:
        """A kernel keeps its route, since that fixes its basis."""
        return type(self)(problem, self.asked if problem.is_linear else self.route)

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
        steps = MAX_CG_STEPS if CG.name in forced_names() else _cg_steps(data)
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
            methods[SMALL_KERNEL] = small_kernel(problem)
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
        return _each(lambda part, l2: self._refit(part, np.c_[l2]), problem, l2)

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

    def _refit(self, training: Problem, l2: Array) -> Solution:
        return self.with_problem(training).ridge(l2)[0]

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
            name, limit = f"leave-one-out by {method.name}", min(method.max_condition, FINITE)
            methods[Method(name, partial(on, method), limit)] = True
        methods |= late
        if self._in_features():
            for name, share in ("high leverage", 0.0), ("truncated high leverage", EPS**2):
                scorer = partial(HighLeverage, problem, spectrum_of, self._refit, share)
                methods[Method(name, scorer)] = True
        return methods

    def _k_fold(self, folds: list[Fold], least_l2: float | None, pays: bool) -> Candidates:
        problem, data = self.problem, self.problem.data

        def over(reductions: list[Method], share: str | None, name: str = "k-fold") -> Method:
            def reduce(training: Problem) -> Any:
                return first_accepted(reductions, training, least_l2, SEARCH_CONDITION).result

            return Method(name, partial(KFold, problem, folds, reduce, share, self._refit))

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
            scorers_of = partial(self._k_fold, folds) if folds else self._leave_one_out
            scorers = scorers_of(least, pays)
        finish = partial(search, grid=grid, criterion=criterion)
        return first_accepted(then(scorer, finish) for scorer in chosen(scorers))


def ratio_budget(groups: int) -> int:
    """How many ratios of the groups' penalties a compass search may score."""
    return min(6 * groups, 36) * (groups > 1)


def _each(run: Callable[[Problem, Penalty], Solution], problem: Problem, l2: Array) -> Solution:
    return by_penalty(l2, lambda penalty, targets: run(problem.with_targets(targets), penalty))
