"""`Moments`: linear models from rows that are seen once, in any number of batches."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _progress as bars
from .. import _summary
from .._data.arguments import flag, penalty
from .._data.dataset import read_dataset
from .._data.frames import Names, positions
from .._data.moments import MomentRecord, moments_of
from .._errors import SQUARES_OVERFLOW, ConvergenceError
from .._plan import Plan
from .._problem import Problem
from .._results.fit import Fit, make_fit
from .._solvers.lasso.problem import Problem as LassoProblem
from .lasso_path import read_options
from .ridge import fit_ridge


@dataclass(eq=False)
class Moments:
    """The weight total, means and centred cross-products of all the rows added so far.

    It holds (D + T)·D numbers however many rows it has seen. `a + b` has the rows of both.
    """

    _record: MomentRecord | None = None
    feature_names: Names | None = None
    one_target: bool = True

    __repr__ = _summary.of_moments

    @property
    def count(self) -> int:
        """The number of rows of positive weight."""
        return 0 if self._record is None else self._record.count

    def update(self, X: Any, y: Any, weights: Any = None, *, progress: bool = True) -> "Moments":
        """Add rows, and return self. If they are refused, nothing changes."""
        data = read_dataset(X, y, weights, columns=self.feature_names, may_be_empty=True)
        if data.N:
            with bars.shown(progress):
                merged = self + Moments(moments_of(data), data.names, data.one_target)
            vars(self).update(vars(merged))
        return self

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        if self._record is None or other._record is None:  # records never change, so can be shared
            return Moments(**vars(other if self._record is None else self))
        mine, theirs = self._record, other._record
        if mine.xy.shape != theirs.xy.shape:
            raise ValueError(
                "The new rows have {} features and {} targets, ".format(*theirs.xy.shape)
                + "but the earlier ones have {} and {}".format(*mine.xy.shape)
            )
        if self.feature_names and other.feature_names:
            theirs = theirs.reordered(positions(self.feature_names, other.feature_names, "X"))
        with np.errstate(over="ignore", invalid="ignore"):
            merged = mine + theirs
        if not np.isfinite([merged.total, merged.xx.trace(), merged.yy.sum()]).all():
            raise ValueError(SQUARES_OVERFLOW)
        return Moments(merged, self.feature_names or other.feature_names, self.one_target)

    def solve(
        self,
        *,
        l2: Any = None,
        l1: Any = None,
        intercept: bool = True,
        standardize: bool = False,
        positive: bool = False,
        tol: float = 1e-8,
    ) -> Fit:
        """The fit of all the rows, with the arguments of `fastridge.solve`.

        There are no rows to refine against, so a ridge problem that is too ill-conditioned for 6
        right digits raises LinAlgError.
        """
        if self._record is None or not self.count:
            raise ValueError("There are no rows of positive weight yet; add some with update")
        D, T = self._record.xy.shape
        names = self.feature_names
        l2 = penalty(l2, "l2", D, T, names)
        options = flag(intercept, "intercept"), flag(standardize, "standardize")
        lasso = l1 is not None and penalty(l1, "l1", D, T, names).any()
        model = {"intercept": options[0], "standardize": options[1]}
        data = Problem.of_moments(self._record, names, self.one_target, **model)
        if not (flag(positive, "positive") or lasso):
            return fit_ridge(Plan(data, "primal"), l2)
        problem = LassoProblem(self._record, read_options(*options, positive, tol))
        try:
            solution = problem.solve(penalty(l1, "l1", D, T, names), l2)
        except ConvergenceError as error:
            raise ConvergenceError(str(error), make_fit(data, error.fit, "primal")) from None
        return make_fit(data, solution, "primal")
