"""The lasso for checked input, and `lasso_path`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _progress as bars
from .._check.lasso import Lasso, check_path
from .._data.arguments import flag, number, read_factors, read_grid
from .._data.dataset import Dataset, read_dataset
from .._engine.runtime.views import Array
from .._errors import ConvergenceError
from .._plan import Plan
from .._problem import Problem as Model
from .._results.fit import Fit, make_fit
from .._results.path import Path
from .._solvers.lasso.path import Part, Trace
from .._solvers.lasso.problem import Options, Problem, certify
from .._solvers.lasso.subproblem import EVERY, Piece
from .ridge import fit_ridge

NO_PENALTY = np.zeros((1, 1))
END, WIDE_END = 1e-3, 1e-2  # of a grid, over its start


def read_options(intercept: Any, standardize: Any, positive: Any, tol: Any) -> Options:
    return Options(
        flag(intercept, "intercept"),
        flag(standardize, "standardize"),
        flag(positive, "positive"),
        number(tol, "tol", zero=False),
    )


def fit_lasso(
    data: Dataset, options: Options, l1: Array, l2: Array, problem: Problem | None = None
) -> Fit:
    """`l1` and `l2` broadcast against (D, T). `problem` is the data's, if it is made already."""
    model = Model(data, None, options.intercept, options.standardize)
    if not (options.positive or np.count_nonzero(l1)):
        return fit_ridge(Plan(model), l2)
    try:
        return make_fit(model, (problem or Problem.of(data, options)).solve(l1, l2), "primal")
    except ConvergenceError as error:
        raise ConvergenceError(str(error), make_fit(model, error.fit, "primal")) from None


def lasso_path(
    X: Any,
    y: Any,
    l1s: Any = 100,
    *,
    l2_ratio: float = 0,
    positive: bool = False,
    tol: float = 1e-8,
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    penalty_factor: Any = None,
    check: bool = False,
    progress: bool = True,
) -> Path:
    """The lasso or the elastic net at many penalties, each solved to a duality gap of `tol`.

    Args:
        l1s: the penalties, kept in their order; or how many to space, falling, from where the
            first penalised feature enters to 1e-3 of that (1e-2 when D > N).
        l2_ratio: each fit has l2 = l2_ratio·l1.
        penalty_factor: a multiplier on both of each feature's penalties; 0 leaves it free.
        check: compare every fit with `fastridge.reference`, and raise CheckError if one differs.

    The other arguments are those of `solve`.

    Raises:
        ConvergenceError: if a gap is above `tol`. `fit` is the Path, whose `gaps` say where.
    """
    data = read_dataset(X, y, weights)
    grid = read_grid(l1s, "l1s")
    options = read_options(intercept, standardize, positive, tol)
    factors = read_factors(penalty_factor, data.D, data.names)
    l2_ratio = number(l2_ratio, "l2_ratio")
    with bars.shown(progress):
        if isinstance(grid, int):
            problem = Problem.of(data, options, grid - 1)  # the first step needs no solve
            grid = counted_grid(data, problem, factors, grid)
        else:
            problem = Problem.of(data, options, len(grid))
        found = trace(data, problem, factors, l2_ratio, grid)
    path = as_path(data, found)
    gaps = found.gaps()
    k = gaps.argmax()
    certify(gaps[k], options.tol, path, f" at l1={grid[k]:g}")
    if check:
        check_path(path, Lasso(data, options, factors, l2_ratio))
    return path


def counted_grid(data: Dataset, problem: Problem, factors: Array, count: int) -> Array:
    # Where no feature ever enters, all penalties give one fit, and any grid will do.
    top = max(problem.largest_l1(t, factors) for t in range(data.T)) or 1.0
    end = WIDE_END if data.count < data.D else END
    return top * end ** (np.arange(count) / max(count - 1, 1))


def trace(
    data: Dataset,
    problem: Problem,
    factors: Array,
    l2_ratio: float,
    l1s: Array,
    before: Trace | None = None,
) -> Trace:
    """The solutions of a problem, which was made from `data`. A gap may exceed the tolerance.

    They start from the last ones of `before`, whose penalties are larger.
    """
    starts = before.ends() if before else {}
    order = (-l1s).argsort(kind="stable")
    found = Trace(l1s, order, [])
    with bars.Bar("penalties") as bar:
        for t in range(data.T):
            done = 0
            for piece in _pieces(data, problem, t, factors, l2_ratio, l1s[order], starts.get(t)):
                found.parts.append(Part(t, slice(done, done + len(piece.rows)), piece))
                done += len(piece.rows)
                bar.show((t + done / len(l1s)) / data.T)
    return found


def as_path(data: Dataset, found: Trace) -> Path:
    intercepts = found.intercepts(data.T)
    intercepts = intercepts[:, 0] if data.one_target else intercepts
    stored = found.coefs(data.D, data.T)
    return Path(found.l1s, intercepts, "primal", found.reports(), stored, data.names)


def _pieces(
    data: Dataset,
    problem: Problem,
    target: int,
    factors: Array,
    l2_ratio: float,
    l1s: Array,
    start: Piece | None,
) -> Iterator[Piece]:
    """One target's solutions at falling penalties. With no penalty, it is least squares."""
    options = problem.options
    penalised = len(l1s)
    if not options.positive:
        penalised = int(np.count_nonzero(l1s)) if np.count_nonzero(factors) else 0
    if penalised:
        steps = np.array([l1s, l2_ratio * l1s])[:, :penalised]
        task = problem.task(target, factors, factors, steps)
        yield from problem.pieces(task._replace(start=start) if start else task)
    if penalised < len(l1s):
        fit = fit_lasso(data.with_targets([target]), options, NO_PENALTY, NO_PENALTY)
        # Every column is free, so the gap is 0/0.
        row = np.concatenate([np.asarray(fit.coef).ravel(), [0, 0]])[None]
        piece = Piece(EVERY, row, fit.report.method, np.ravel(fit.intercept), fit.report.condition)
        yield from [piece] * (len(l1s) - penalised)
