"""`ridge_path` and `ridge_cv`: every penalty from one reduction of the problem."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ._data.arguments import flag, one_of
from ._data.dataset import read_dataset
from ._data.folds import Fold, read_folds
from ._data.frames import check_same_index
from ._engine import progress as bars
from ._engine.survey import survey
from ._engine.views import Array
from ._models import fit_ridge, make_space, not_positive_definite
from ._results import Expansion
from ._selection import RULES, Path, Selection, choose, read_grid
from ._small import try_small_path, try_small_search
from ._solvers.k_fold import KFold
from ._solvers.leave_one_out import LeaveOneOut
from ._solvers.path import FOR_PATH, along_path, path_reports
from ._solvers.primal import WORST_CONDITION
from ._solvers.quick_scores import Declined, QuickFolds, QuickLeaveOneOut
from ._solvers.scoring import Folds, Scorer
from ._solvers.search import counted_grid, refine_grid, whole_range
from ._solvers.spaces import Space
from ._solvers.spectrum import FeatureSpectrum, SampleSpectrum, Spread


def _check_resolved(space: Space, spectra: Sequence[Spread], l2: float) -> None:
    for spectrum in spectra:
        if isinstance(spectrum, SampleSpectrum) and spectrum.span()[0] + l2 < 4 * spectrum.floor:
            fit_ridge(space, np.array([[l2]]))  # if this fails too, it can name the row
            raise not_positive_definite(l2, 100 * spectrum.floor, len(space.rows) - 1)


def _least(grid: Array | int | None) -> float | None:
    """None for a grid that is yet to be made."""
    return survey(grid)[0] if isinstance(grid, np.ndarray) else None


def ridge_path(
    X: Any,
    y: Any,
    l2s: Any = 100,
    *,
    kernel: Any = None,
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    penalty_factor: Any = None,
    route: str = "auto",
    progress: bool = True,
) -> Path:
    """Ridge at many penalties, for the cost of a few fits.

    Args:
        l2s: the penalties, kept in their order; or how many to space, falling, over the range in
            which they change the fit.
        penalty_factor: a multiplier on each feature's penalty; 0 leaves it free.

    The other arguments are those of `solve`.
    """
    data = read_dataset(X, y, weights)
    grid = read_grid(l2s, "l2s")
    plain = kernel is penalty_factor is None and intercept is True and standardize is False
    if plain and route == "auto" and (path := try_small_path(data, grid)) is not None:
        return path
    space = make_space(data, kernel, penalty_factor, intercept, standardize, route)
    with bars.shown(progress):
        least = _least(grid)
        form = (least != 0 and space.tridiagonal(least, FOR_PATH)) or space.spectrum(
            least or 0.0, FOR_PATH
        )
        grid = counted_grid([form], grid) if isinstance(grid, int) else grid
        _check_resolved(space, [form], least or grid.min())
        W, b, A = along_path(space, form, grid)
        exact = {k: fit_ridge(space, grid[k].reshape(1, 1)) for k in _beyond(form, grid)}
    for k, fit in exact.items():
        W[:, k] = (fit.coef if fit.expansion is None else fit.expansion.weights).reshape(len(W), -1)
        b[k] = fit.intercept
    given = {k: fit.report for k, fit in exact.items()}
    reports = partial(path_reports, form.method, form.span(), grid.copy(), given)
    stored = W.swapaxes(0, 1).reshape(len(grid), -1)
    path = Path(grid, b[:, 0] if data.one_target else b, space.route, reports, stored, data.names)
    if kernel is not None:
        path.expansion = Expansion(space.basis, W[:, 0].copy(), data.D)
        targets = 0 if data.one_target else slice(None)
        path.dual_coefs = None if A is None else A.swapaxes(0, 1)[..., targets]
    return path


def _beyond(form: Spread, l2s: Array) -> list[int]:
    """The penalties that are worth a solve of their own, which can refine and find the rank."""
    if not isinstance(form, FeatureSpectrum):
        return []
    return np.flatnonzero((l2s == 0) | (form.condition(l2s) > WORST_CONDITION)).tolist()


def ridge_cv(
    X: Any,
    y: Any,
    l2s: Any = None,
    *,
    cv: Any = None,
    groups: Any = None,
    kernel: Any = None,
    per_target: bool = False,
    rule: str = "min",
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    penalty_factor: Any = None,
    route: str = "auto",
    progress: bool = True,
) -> Selection:
    """Choose `l2` by cross-validation, with no refit for each penalty.

    Args:
        l2s: as in `ridge_path`. None searches the whole range, and refines around its minima.
        cv: None for exact leave-one-out, a count of contiguous folds, a scikit-learn splitter,
            or (train, test) pairs of row numbers.
        groups: a label for each row; a group stays in one fold. With `cv=None`, each is a fold.
        kernel: a kernel, or a list of kernels to choose from.
        per_target: choose a penalty for each target.
        rule: "min", or "1se" for the largest penalty within a standard error of the minimum.

    The other arguments are those of `ridge_path`.
    """
    if groups is not None:
        check_same_index(X=X, y=y, groups=groups)
    data = read_dataset(X, y, weights)
    grid = None if l2s is None else read_grid(l2s, "l2s")
    plain = cv is groups is kernel is penalty_factor is None and per_target is standardize is False
    plain = plain and intercept is True and (rule, route) == ("min", "auto")
    if plain and (selection := try_small_search(data, grid)):
        return selection
    folds = None if cv is None and groups is None else read_folds(cv, groups, data)
    kernels = list(kernel) if isinstance(kernel, (list, tuple)) else [kernel]
    if not kernels:
        raise ValueError("kernel is an empty list")
    spaces = [make_space(data, k, penalty_factor, intercept, standardize, route) for k in kernels]
    pooled = not flag(per_target, "per_target")
    search = partial(_search, grid, folds, pooled, one_of(rule, "rule", RULES))
    with bars.shown(progress):
        # Popped, so that only the best kernel's factorisation and the current one are in memory.
        outcomes = (search(spaces.pop(0), k) for k in bars.track(kernels, len(kernels), "kernels"))
        if len(kernels) == 1:
            best = search(spaces.pop(), kernels[0])
        else:
            best = min(outcomes, key=attrgetter("least_error"))
        fit = fit_ridge(best.space, best.penalty[None])
    held_out = best.held_out
    if folds is None and data.weights is not None and np.isnan(held_out[:, 0]).any():
        idle = np.flatnonzero(np.isnan(held_out[:, 0]))
        held_out[idle] = fit.predict(data.X[idle]).reshape(len(idle), -1)
    if data.one_target:
        held_out = held_out[:, 0]
    penalty: Any = best.penalty
    errors, std_errors = best.errors, best.std_errors
    if pooled or data.one_target:
        penalty = float(penalty[0])
        errors, std_errors = errors[:, 0], std_errors[:, 0]
    return Selection(penalty, best.kernel, fit, best.l2s, errors, std_errors, held_out, best.folds)


class _Outcome(NamedTuple):
    """One kernel's curves and choice, which keep their axis of targets."""

    space: Space
    kernel: Any  # as the caller gave it
    penalty: Array
    l2s: Array
    errors: Array
    std_errors: Array
    held_out: Any
    folds: Array | None  # the errors by fold

    @property
    def least_error(self) -> float:
        """With each target at its best penalty."""
        return self.errors.min(axis=0).mean()


def _search(
    grid: Array | int | None,
    folds: list[Fold] | None,
    pooled: bool,
    rule: str,
    space: Space,
    kernel: Any,
) -> _Outcome:
    least = _least(grid)
    scorer: Scorer
    try:
        scorer = (
            QuickLeaveOneOut(space, least) if folds is None else QuickFolds(space, folds, least)
        )
        return _score(scorer, grid, pooled, rule, space, kernel)
    except Declined:
        pass
    scorer = (
        LeaveOneOut(space, least or 0.0) if folds is None else KFold(space, folds, least or 0.0)
    )
    return _score(scorer, grid, pooled, rule, space, kernel)


def _score(
    scorer: Scorer, grid: Array | int | None, pooled: bool, rule: str, space: Space, kernel: Any
) -> _Outcome:
    splits: tuple[int, ...] = ()
    if grid is None:
        grid = whole_range(scorer.spectra)
        splits = (4, 4, 4) if pooled or space.data.T <= 8 else (4,)
    elif isinstance(grid, int):
        grid = counted_grid(scorer.spectra, grid)
    _check_resolved(space, scorer.spectra, survey(grid)[0])
    score = partial(scorer.errors, pooled=pooled)
    pick = partial(choose, rule=rule)
    grid, errors, std_errors = refine_grid(grid, score, pick, splits)
    penalty = grid[pick(grid, errors, std_errors)]
    held_out = scorer.held_out(penalty.repeat(space.data.T // len(penalty)))
    by_fold = None
    if isinstance(scorer, Folds):
        by_fold = scorer.by_fold()[..., 0] if pooled or space.data.one_target else scorer.by_fold()
    return _Outcome(space, kernel, penalty, grid, errors, std_errors, held_out, by_fold)
