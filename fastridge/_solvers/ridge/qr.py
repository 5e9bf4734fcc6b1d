"""Ridge by QR. An answer that refinement cannot vouch for is judged by its objective."""

from collections.abc import Callable
from functools import partial
from operator import add

import numpy as np

from ..._data import lapack, products
from ..._data.dataset import Dataset
from ..._problem import Penalty, Problem
from ..._typing import Array
from ..linalg.qr import PivotedQR, norms_of_columns, with_prior
from ..linalg.reduced import Reduced, rows_of
from ..linalg.refine import TRUSTED_CONDITION, NormalEquations, beyond_rows, refine, relative_size
from ..linalg.row_space import HARMLESS, RowSpace
from ..solution import EPS, Report, Solution, worst
from .primal import REFINED_ERROR

TRUSTED_SPAN = 1e7  # the condition up to which QR knows the span of the rows well enough
ROUNDINGS = 4  # an objective may be worse than the best by so many times that one's rounding


def _solution(rows: Reduced, W: Array, report: Report, levels: Array | float = 0.0) -> Solution:
    return Solution(W, rows.y_mean - levels - rows.origin @ W, report)


def _in_row_space(rows: Reduced, qr: PivotedQR, l2: Array, units: Array) -> Solution:
    """Beyond A's rank there is only rounding error, which a small penalty would let a fit chase."""
    space = RowSpace(qr, l2, units)
    fitted = space.Q.T @ rows.Y
    W, condition = space.free_coefficients(fitted[: space.flat]), qr.condition
    if len(space.L):
        system = PivotedQR(with_prior(space.L, np.ones(len(space.L))), rows.N)
        W += space.Z @ system.solve(fitted[space.flat :])
        kept = system.Q[: len(space.L)]
        fitted[space.flat :] = kept @ (kept.T @ fitted[space.flat :])
        condition = max(condition, system.condition)
    report = Report("qr", condition, None if l2.any() else qr.rank)
    return _solution(rows, W, report, rows.levels(space.Q @ fitted))


def _stacked(rows: Reduced, l2: Array, columns: Array | slice = slice(None)) -> PivotedQR:
    sizes = np.hypot(np.maximum(rows.norms, rows.offsets), np.sqrt(l2))[columns]
    return PivotedQR(with_prior(rows.A[:, columns], l2[columns]), rows.N, sizes)


def _basic(rows: Reduced, l2: Array, system: PivotedQR, columns: Array | slice) -> Solution:
    """Dependent columns get 0. This rounds least, so the other answers are held against it."""
    W = np.zeros((len(l2), rows.Y.shape[1]))
    W[columns] = system.solve(rows.Y)
    return _solution(rows, W, Report("qr", system.condition, system.rank))


def _equations(
    rows: Reduced, l2: Array, intercept: bool, system: PivotedQR, inverse: Callable[[Array], Array]
) -> NormalEquations:
    def on_few_threads(G: Array) -> Array:
        with lapack.blas_threads(len(rows.A)):
            return inverse(G)

    total, norms = rows.total if intercept else np.inf, norms_of_columns(rows.A)
    return NormalEquations(on_few_threads, l2, rows.origin, total, norms, system.condition)


def _refined(
    data: Dataset, rows: Reduced, start: Solution, equations: NormalEquations
) -> tuple[Solution, float]:
    """With an estimate of its error."""
    W, b, *_ = start
    reach = norms_of_columns(W * np.hypot(rows.norms, np.sqrt(equations.l2))[:, None])
    cancels = bool((norms_of_columns(rows.Y) > TRUSTED_CONDITION * reach).any())
    W, b, steps, error = refine(data, np.arange(data.T), W, b, equations, cancels)
    steps += start.report.iterations or 0
    method = start.report.method.replace("+refinement", "").replace("qr", "qr+refinement")
    return Solution(W, b, start.report._replace(method=method, iterations=steps)), error


def _unrefined_error(system: PivotedQR) -> float:
    return min(max(1e-10, EPS * system.condition**0.5), 1e-2)


def _minimum_norm(
    data: Dataset, rows: Reduced, system: PivotedQR, basic: Solution, units: Array, intercept: bool
) -> list[Solution]:
    """The shortest least-squares answers, from the most refined to the least."""
    with lapack.blas_threads(len(rows.A)):
        space = RowSpace(system, 0 * units, units, basic.coef)
        shorten = space.shortest
        report = basic.report._replace(method="qr, minimum norm")
        found = [_solution(rows, shorten(basic.coef), report)]
    exact = _equations(rows, np.zeros(data.D), intercept, system, space.pseudo_inverse)
    # Shortening rounds as much as solving does, so it belongs inside the refinement.
    short = _equations(rows, exact.l2, intercept, system, lambda G: shorten(system.inverse(G)))
    unrefined = _unrefined_error(system)
    refined, error = _refined(data, rows, found[0], short)
    if not error < unrefined:
        return found
    found.insert(0, refined)
    change = relative_size(refined.coef - found[1].coef, refined.coef, exact.norms)
    if system.condition > TRUSTED_SPAN or change > REFINED_ERROR:
        # The shortest answer lies in the span of the rows, which QR has only to eps·√condition.
        V = beyond_rows(data, refined.coef * units[:, None], exact) / units[:, None]
        V[exact.norms == 0] = 0
        stray = space.null_part(V)
        if not relative_size(stray, refined.coef, exact.norms) < min(
            100 * max(unrefined, change), 0.1
        ):
            return found  # more than QR can have left, so it is this step's own rounding
        moved = Solution(refined.coef - stray, refined.intercept + rows.origin @ stray, refined[2])
        polished, error = _refined(data, rows, moved, short)
        if error < unrefined:
            found.insert(0, polished)
    return found


def _candidates(
    data: Dataset, rows: Reduced, l2: Array, units: Array, intercept: bool
) -> tuple[list[Solution], bool]:
    """Answers in order of preference, and whether refinement vouches for the first."""
    threads = partial(lapack.blas_threads, len(rows.A))
    if np.count_nonzero(l2) > max(2 * len(rows.A), 300):  # too wide to stack on its penalties
        with threads():
            qr = rows.qr(l2 == 0)
            basic = _basic(rows, l2, _stacked(rows, l2, qr.basic), qr.basic)
            return [_in_row_space(rows, qr, l2, units), basic], False
    with threads():
        system = _stacked(rows, l2)
        basic = _basic(rows, l2, system, slice(None))
    if system.rank == data.D:
        equations = _equations(rows, l2, intercept, system, system.inverse)
        refined, error = _refined(data, rows, basic, equations)
        if error < REFINED_ERROR:
            return [refined], True
        if not l2.any():
            return [refined, basic] if error < _unrefined_error(system) else [basic], False
    exact = []
    if system.perturbation > 100 * system.noise and np.any(rows.offsets):
        # X may be exact after all. Then what was cut is real, and may be worth its rounding.
        exact = _candidates(data, rows._replace(offsets=0.0), l2, units, intercept)[0][:1]
    if not l2.any():
        return [*exact, *_minimum_norm(data, rows, system, basic, units, intercept), basic], False
    with threads():
        qr = rows.qr((l2 == 0) | (system.rank < data.D))
        return [*exact, _in_row_space(rows, qr, l2, units), basic], False


def _squared_errors(block: Dataset, candidates: list[Solution]) -> Array:
    residuals = (block.Y - b - products.times(block.X, W) for W, b, *_ in candidates)
    return np.array(list(map(block.squares, residuals)))


def _first_sound(data: Dataset, rows: Reduced, l2: Array, candidates: list[Solution]) -> Solution:
    """For each target, the first candidate whose objective on the rows is as good as any.

    Objectives are compared as norms. Each counts the error that rounding its coefficients makes.
    """
    W, b = np.array([c.coef for c in candidates]), np.array([c.intercept for c in candidates])
    raw = np.hypot(norms_of_columns(rows.A), np.sqrt(rows.total) * rows.origin)
    y_norms = norms_of_columns(rows.Y)
    with np.errstate(all="ignore"):
        terms = np.hypot(np.linalg.norm(raw[:, None] * W, axis=1), np.sqrt(rows.total) * b)
        squares = data.fold(partial(_squared_errors, candidates=candidates), add)
        squares += np.square(np.sqrt(l2)[:, None] * W).sum(axis=1) + (EPS * terms) ** 2
        costs, rounding = np.sqrt(squares), ROUNDINGS * EPS * terms
        bar = np.nanmin(costs + rounding, axis=0) + np.minimum(rounding, 1e-8 * y_norms)
        bar = np.hypot(bar, np.minimum(rounding, HARMLESS * y_norms))
    chosen, targets = (costs <= bar + 1e-13 * y_norms).argmax(axis=0), np.arange(data.T)
    report = worst([candidates[k].report for k in np.unique(chosen)])
    return Solution(W[chosen, :, targets].T, b[chosen, targets], report)


def solve(problem: Problem, penalty: Penalty) -> Solution:
    """Where the answer is not unique, it is the one with the least Σ units·w²."""
    data, intercept = problem.features, problem.intercept
    l2, units = problem.penalties(penalty), problem.units
    rows = rows_of(problem, with_outliers=False)
    candidates, is_exact = _candidates(data, rows, l2, units, intercept)
    if graded := rows_of(problem, with_outliers=True):
        with lapack.blas_threads(len(rows.A)):
            best = _in_row_space(graded, graded.qr(l2 == 0), l2, units)
        if is_exact:  # but its intercept has spread an outlier's rounding over all the rows
            W, _, report, _ = candidates[0]
            best = Solution(W, best.intercept + graded.origin @ (best.coef - W), report)
        candidates.insert(0, best)
    elif is_exact:
        return candidates[0]
    return _first_sound(data, rows, l2, candidates)
