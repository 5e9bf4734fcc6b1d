"""Ridge for checked input: from a kernel and a route to the solver that suits them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.arguments import flag
from .._data.arrays import is_sparse
from .._data.dataset import Dataset
from .._data.products import times
from .._engine.runtime.views import Array
from .._errors import INVALID_KERNEL, ConvergenceError, NotPositiveDefiniteError
from .._plan import (
    FEWEST_STEPS,
    MOST_STEPS,
    can_factor,
    choose_route,
    features_fit,
    iteration_allowance,
)
from .._problem import Space
from .._results.fit import Fit, make_fit
from .._results.path import read_factors
from .._solvers.linalg.refine import TRUSTED_CONDITION
from .._solvers.linalg.saddle_point import row_noise
from .._solvers.ridge.cg import solve_iterative
from .._solvers.ridge.dual import solve_dual
from .._solvers.ridge.kernel import Singular, solve_kernel
from .._solvers.ridge.old_small import try_small
from .._solvers.ridge.primal import solve_primal
from .._solvers.ridge.small import WORST_KERNEL_CONDITION
from .._solvers.solution import Report, Solution, by_penalty
from .._solvers.spectral.eigen import SampleSpectrum, Spread
from .._solvers.spectral.path import along_path
from .._solvers.spectral.tridiagonal import form_of
from ..kernels import Linear
from ..kernels._basis import read_kernel


def make_space(
    data: Dataset, kernel: Any, penalty_factor: Any, intercept: Any, standardize: Any, route: str
) -> Space:
    """Check the arguments that all ridge calls share, and choose the route."""
    if kernel is not None:
        kernel = read_kernel(kernel, data.names)
        if penalty_factor is not None:
            raise ValueError("penalty_factor is one per feature, so it cannot go with a kernel")
    intercept = flag(intercept, "intercept")
    standardize = flag(standardize, "standardize")
    factors = None if penalty_factor is None else read_factors(penalty_factor, data)
    chosen = choose_route(route, data, kernel, standardize)
    return Space(data, kernel, chosen, factors, intercept, standardize, route == "dual")


def fit_ridge(space: Space, l2: Array, declined: bool = False) -> Fit:
    """`l2` broadcasts against (D, T). `declined` says that `try_small` has seen the problem."""
    penalties = l2 if space.is_even else l2 * space.factors[:, None]
    if not (declined or space.known or l2.shape[1] > 1 or isinstance(space.kernel, Linear)):
        on = float(np.count_nonzero(penalties) > 0)  # the penalties themselves go in as factors
        model = space.intercept, space.standardize, space.route
        if fit := try_small(space.data, space.kernel, on, penalties[:, 0], *model):
            return fit
    if space.is_linear:
        if fit := _try_one_form(space, l2) or _try_iterating(space, penalties):
            return fit
        data, intercept, standardize = space.data, space.intercept, space.standardize
        if space.route == "primal":
            solution = solve_primal(data, penalties, intercept, standardize, space.known)
        else:
            solution = solve_dual(data, penalties, intercept, standardize, space.known_gram)
    elif space.route == "primal":
        solution = solve_primal(space.mapped, l2, space.intercept, False, space.known)
    else:
        return _fit_kernel_matrix(space, l2)
    return wrap(space, solution, l2, space.basis)


def can_turn_primal(space: Space) -> bool:
    return not space.forced_dual and features_fit(space.kernel, space.data)


def _fit_kernel_matrix(space: Space, l2: Array) -> Fit:
    """A polynomial whose K + l2·I is singular to rounding, or nearly, turns to its features."""
    has_features = l2.all() and can_turn_primal(space)
    try:
        solution = _solve_exact_kernel(space, l2)
        if not has_features or (solution.report.condition or 0) <= WORST_KERNEL_CONDITION:
            return wrap(space, solution, l2, space.basis)
    except NotPositiveDefiniteError:
        if not has_features:
            raise
    return fit_ridge(replace(space, route="primal"), l2)


def _try_one_form(space: Space, l2: Array) -> Fit | None:
    """Targets with several penalties among them share one reduction, rather than a factor each."""
    data = space.data
    if l2.shape[1] == 1 or len(l2) > 1 or space.kernel is not None or not data.is_in_memory:
        return None
    values = set(l2[0].tolist())
    if len(values) <= 1 + min(data.X.shape) / 150 or not min(values):
        return None
    if not (form := form_of(space, min(values), TRUSTED_CONDITION)):
        return None
    W, b, _ = along_path(space, form, l2)
    report = Report(form.method, form.condition(min(values)))
    return make_fit(data, Solution(W[:, 0], b[0], report), space.route)


def _try_iterating(space: Space, l2: Array) -> Fit | None:
    """Sparse X is iterated on for as long as solving it directly would have taken."""
    data = space.data
    if space.known or not is_sparse(data.X) or space.forced_dual:
        return None
    steps = iteration_allowance(data)
    # Only QR can tell a singular problem's rank, so free features go to it while they can.
    if steps < (FEWEST_STEPS if l2.all() else MOST_STEPS):
        return None
    solution, accurate = solve_iterative(data, l2, space.intercept, space.standardize, steps)
    fit = make_fit(data, solution, "primal", space.kernel)
    if not accurate and not can_factor(data):
        raise ConvergenceError(
            f"This sparse problem is too large to factor, and {steps:,} steps did not solve it. "
            "A larger l2, or standardize=True, would make it better conditioned.",
            fit,
        )
    return fit if accurate else None


def wrap(space: Space, solution: Solution, l2: Array, basis: Any) -> Fit:
    if isinstance(space.kernel, Linear) and space.route == "dual":
        solution = solution._replace(dual_coef=_linear_dual_coef(space, solution, l2))
    return make_fit(space.data, solution, space.route, space.kernel, basis)


def _linear_dual_coef(space: Space, solution: Solution, l2: Array) -> Array | None:
    if solution.dual_coef is not None:  # the solver's kernel has the least of the units as 1
        return solution.dual_coef * space.units.min()
    if not l2.all():  # K is singular, so they are not defined
        return None
    data = space.data.loaded()
    residuals = data.Y - solution.intercept - times(data.X, solution.coef)
    return data.row_weights[:, None] * residuals / l2


def round_up(value: float) -> float:
    return 10.0 ** math.ceil(math.log10(value))


def not_positive_definite(l2: float, enough: float, pivot: int) -> NotPositiveDefiniteError:
    if l2 < enough:
        cure = f"l2={round_up(enough):g} or more will work"
        cause = f"Rows that repeat, or nearly, make it singular: {cure}"
    else:
        cause = f"{INVALID_KERNEL}; if that is from rounding its values, use a larger l2"
    message = f"K + l2·I is not positive definite at row {pivot}. {cause}."
    return NotPositiveDefiniteError(message, pivot)


def _solve_exact_kernel(space: Space, l2: Array) -> Solution:
    _, seen, rows = space.sections
    weights, centers = seen.row_weights, space.centers

    def solve(penalty: Array, targets: Any) -> Solution:
        Y = seen.Y[:, targets]
        noise = row_noise(penalty, weights)
        return solve_kernel(space.kernel, seen.X, centers, Y, noise, space.intercept)

    try:
        solution = by_penalty(l2, solve)
    except Singular as error:
        pivot = int(space.rows[error.pivot])
        raise not_positive_definite(l2.min(), error.enough * weights.max(), pivot) from None
    dual_coef = np.zeros((space.data.N, space.data.T))
    dual_coef[rows] = solution.coef
    return solution._replace(dual_coef=dual_coef)


def check_resolved(space: Space, spectra: Sequence[Spread], l2: float) -> None:
    for spectrum in spectra:
        if isinstance(spectrum, SampleSpectrum) and spectrum.span()[0] + l2 < 4 * spectrum.floor:
            pivot = len(space.rows) - 1
            if l2 and can_turn_primal(space):  # which is too slow a search to start unasked
                message = f'K + l2·I is singular to rounding at l2={l2:g}. Use route="primal".'
                raise NotPositiveDefiniteError(message, pivot)
            fit_ridge(space, np.array([[l2]]))  # if this fails too, it can name the row
            raise not_positive_definite(l2, 100 * spectrum.floor, pivot)
