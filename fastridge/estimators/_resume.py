"""What `Ridge.fit` keeps of its rows, so that `partial_fit` can carry on from them."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .. import Fit, Moments, solve
from .. import _progress as bars
from .._api.ridge import fit_ridge, read_problem
from .._data.arguments import flag, penalty
from .._data.arrays import is_sparse
from .._data.dataset import read_dataset
from .._data.frames import is_dask_frame
from .._plan.ridge import FLOAT32_MIN_ORDER, Plan
from ._base import best_effort

KEPT_FEATURES = 256  # whose moments take 0.5 MB
COPIED_VALUES = 1 << 16  # up to here, a copy of the rows adds less to a fit than their moments do


@dataclass
class PendingMoments:
    """A few rows, whose moments are made only if they are wanted."""

    rows: tuple[Any, Any, Any]

    def made(self) -> Moments:
        return Moments().update(*self.rows, progress=False)

    def __reduce__(self) -> Any:
        """A pickle holds the moments, and never the rows."""
        return Moments, tuple(vars(self.made()).values())


def solve_and_keep(
    X: Any, y: Any, weights: Any, *, l2: Any, intercept: bool, positive: bool
) -> tuple[Fit, Moments | PendingMoments | None]:
    """`solve` for a matrix X, and the moments of its rows where they cost next to nothing."""
    D = X.shape[1]
    plain = partial(
        best_effort, solve, weights=weights, l2=l2, intercept=intercept, positive=positive
    )
    if D <= KEPT_FEATURES and len(y) * D + y.size <= COPIED_VALUES and not is_dask_frame(X):
        copied = X.copy("K") if type(X) is np.ndarray else deepcopy(X)
        rows = copied, y.copy(), None if weights is None else weights.copy()
        return plain(X, y), PendingMoments(rows)
    if min(KEPT_FEATURES, len(y)) < D or flag(positive, "positive") or is_sparse(X):
        return plain(X, y), None
    data = read_dataset(X, y, weights, is_linear=True)
    if data.X.dtype.type is np.float32 and D >= FLOAT32_MIN_ORDER:  # its products are twice as fast
        return plain(X, y), None
    plan = Plan(read_problem(data, None, intercept, False), "primal")
    with bars.shown(True):
        moments = Moments(plan.problem.moments, data.names, data.one_target, _layout=data.layout)
        return fit_ridge(plan, penalty(l2, "l2", D, data.T, data.names)), moments
