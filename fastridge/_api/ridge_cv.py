"""`ridge_cv`: every penalty scored from one reduction of each training set."""

from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from .. import _progress as bars
from .._check.ridge import check_choice
from .._data.arguments import flag, one_of
from .._data.dataset import read_dataset
from .._data.folds import Fold, read_folds, read_shuffle
from .._data.frames import check_same_index
from .._engine.blas.scan import survey
from .._engine.runtime.views import Array
from .._problem import Space
from .._results.path import RULES, Selection, choose, least_of, read_grid
from .._solvers.spectral.high_leverage import LeaveOneOut
from .._solvers.spectral.k_fold import KFold
from .._solvers.spectral.leave_one_out import Declined, QuickFolds, QuickLeaveOneOut
from .._solvers.spectral.scoring import Folds, Scorer
from .._solvers.spectral.search import counted_grid, refine_grid, whole_range
from .ridge import check_resolved, fit_ridge, make_space


def ridge_cv(
    X: Any,
    y: Any,
    l2s: Any = None,
    *,
    cv: Any = None,
    groups: Any = None,
    shuffle: bool = True,
    seed: int = 0,
    kernel: Any = None,
    per_target: bool = False,
    rule: str = "min",
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    penalty_factor: Any = None,
    route: str = "auto",
    check: bool = False,
    progress: bool = True,
) -> Selection:
    """Choose `l2` by cross-validation, with no refit for each penalty.

    Args:
        l2s: as in `ridge_path`. None searches the whole range, and refines around its minima.
        cv: None for exact leave-one-out, a count of folds, a scikit-learn splitter,
            or (train, test) pairs of row numbers.
        groups: a label for each row; a group stays in one fold. With `cv=None`, each is a fold.
        shuffle, seed: deal the rows to a count of folds at random, or else keep them in order.
        kernel: a kernel, or a list of kernels to choose from.
        per_target: choose a penalty for each target.
        rule: "min", or "1se" for the largest penalty within a standard error of the minimum.
        check: compare the fit and the held-out predictions with `fastridge.reference`'s refits.

    The other arguments are those of `ridge_path`.
    """
    if groups is not None:
        check_same_index(X=X, y=y, groups=groups)
    data = read_dataset(X, y, weights)
    shuffle, seed = read_shuffle(shuffle, seed)
    grid = None if l2s is None else read_grid(l2s, "l2s")
    folds = None if cv is None and groups is None else read_folds(cv, groups, data, shuffle, seed)
    kernels = list(kernel) if isinstance(kernel, (list, tuple)) else [kernel]
    if not kernels:
        raise ValueError("kernel is an empty list")
    spaces = [make_space(data, k, penalty_factor, intercept, standardize, route) for k in kernels]
    pooled = not flag(per_target, "per_target")
    search = partial(_search, grid, folds, pooled, one_of(rule, "rule", RULES))
    with bars.shown(progress):
        # Popped, so that only the best kernel's factorisation and the current one are in memory.
        outcomes = (search(spaces.pop(0), k) for k in bars.track(kernels, len(kernels), "kernels"))
        best = min(outcomes, key=attrgetter("least_error")) if kernels[1:] else next(outcomes)
        fit = fit_ridge(best.space, best.penalty[None])
    held_out = best.held_out
    if folds is None and data.weights is not None and np.isnan(held_out[:, 0]).any():
        idle = np.flatnonzero(np.isnan(held_out[:, 0]))
        held_out[idle] = fit.predict(data.X[idle]).reshape(len(idle), -1)
    if check:
        check_choice(fit, held_out, best.space, best.kernel, best.penalty, folds)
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
    least = least_of(grid)
    score = partial(_score, grid, pooled, rule, space, kernel)
    with suppress(Declined):
        return score(QuickFolds(space, folds, least) if folds else QuickLeaveOneOut(space, least))
    least = least or 0.0
    return score(KFold(space, folds, least) if folds else LeaveOneOut(space, least))


def _score(
    grid: Array | int | None, pooled: bool, rule: str, space: Space, kernel: Any, scorer: Scorer
) -> _Outcome:
    splits: tuple[int, ...] = ()
    if grid is None:
        grid = whole_range(scorer.spectra)
        splits = (4, 4, 4) if pooled or space.data.T <= 8 else (4,)
    elif isinstance(grid, int):
        grid = counted_grid(scorer.spectra, grid)
    check_resolved(space, scorer.spectra, survey(grid)[0])
    score = partial(scorer.errors, pooled=pooled)
    pick = partial(choose, rule=rule)
    grid, errors, std_errors = refine_grid(grid, score, pick, splits)
    penalty = grid[pick(grid, errors, std_errors)]
    held_out = scorer.held_out(penalty.repeat(space.data.T // len(penalty)))
    by_fold = None
    if isinstance(scorer, Folds):
        by_fold = scorer.by_fold()[..., 0 if pooled or space.data.one_target else slice(None)]
    return _Outcome(space, kernel, penalty, grid, errors, std_errors, held_out, by_fold)
