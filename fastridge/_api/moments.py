"""`Moments`: linear models from rows that are seen once, in any number of batches."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _progress as bars
from .. import _summary
from .._data.arguments import flag, penalty
from .._data.dataset import read_dataset
from .._data.frames import Names, positions, several_names
from .._data.layout import PLAIN, Layout
from .._data.moments import MomentRecord, moments_of
from .._errors import SQUARES_OVERFLOW
from .._plan.bayes import BayesPlan
from .._plan.ridge import Plan
from .._problem import Problem
from .._results.fit import Fit
from .._results.posterior import Posterior
from .._typing import ColumnsLike, LabelsLike, MatrixLike, PenaltyLike
from .bayes import infer, read_model
from .lasso_path import fit_lasso, read_options
from .ridge import fit_ridge, with_trend


@dataclass(eq=False)
class Moments:
    """The weight total, means and centred cross-products of all the rows added so far.

    It starts empty, and holds (D + T)·D numbers however many rows it has seen. ``a + b`` has the
    rows of both, so batches can be summed anywhere and in any order.

    Attributes
    ----------
    count : int
        The number of rows of positive weight.
    feature_names : tuple or None
        X's column names, if it was a data frame.

    Examples
    --------
    >>> import fastridge as fr
    >>> first = fr.Moments().update([0, 1], [1, 3])
    >>> second = fr.Moments().update([2, 3], [5, 7])
    >>> (first + second).solve(l2=5.0).coef
    array([1.])
    """

    _record: MomentRecord | None = None
    feature_names: Names | None = None
    _one_target: bool = True
    _log_weights: float | None = None  # their sum, for the evidence; format 1 does not have it
    _layout: Layout = PLAIN

    __repr__ = _summary.of_moments

    @property
    def count(self) -> int:
        """The number of rows of positive weight."""
        return 0 if self._record is None else self._record.count

    @property
    def target_names(self) -> Names | None:
        """y's column names, or its own name, if it was a data frame or a series."""
        return self._layout.target_names

    def update(
        self,
        X: MatrixLike,
        y: MatrixLike,
        weights: ArrayLike | None = None,
        *,
        progress: bool = True,
    ) -> Self:
        """Add a batch of rows.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (N, D) or (N,)
            The rows, of which there may be none. A frame's columns are matched by name.
        y : array-like of shape (N,) or (N, T)
            Their targets. A frame's columns are matched by name.
        weights : array-like of shape (N,), optional
            One for each row, never rescaled.
        progress : bool, default=True
            Whether to show a bar on a terminal or in a notebook, once the call has run for 2 s.

        Returns
        -------
        Moments
            This object.

        Raises
        ------
        ValueError, TypeError
            If the batch is invalid, or has other columns than earlier ones. Nothing then changes.

        Examples
        --------
        >>> import fastridge as fr
        >>> fr.Moments().update([0, 1], [1, 3]).update([2], [5]).count
        3
        """
        columns = self.feature_names, several_names(self.target_names)
        data = read_dataset(X, y, weights, True, columns=columns, may_be_empty=True)
        if data.N:
            with bars.shown(progress):
                record, logs = moments_of(data), data.log_weights()
            batch = Moments(record, data.names, data.one_target, logs, data.layout)
            vars(self).update(vars(batch if self._record is None else self + batch))
        return self

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        if self._record is None or other._record is None:  # records never change, so can be shared
            return replace(other if self._record is None else self)
        mine, theirs = self._record, other._record
        if mine.xy.shape != theirs.xy.shape:
            raise ValueError(
                "The new rows have {} features and {} targets, ".format(*theirs.xy.shape)
                + "but the earlier ones have {} and {}".format(*mine.xy.shape)
            )
        if self.feature_names and other.feature_names:
            theirs = theirs.reordered(positions(self.feature_names, other.feature_names, "X"))
        if self.target_names and other.target_names and len(mine.yy) > 1:
            theirs = theirs.with_targets(
                np.array(positions(self.target_names, other.target_names, "y"))
            )
        with np.errstate(over="ignore", invalid="ignore"):
            merged = mine + theirs
        if not np.isfinite([merged.total, merged.xx.trace(), merged.yy.sum()]).all():
            raise ValueError(SQUARES_OVERFLOW)
        names, logs = self.feature_names or other.feature_names, self._logs() + other._logs()
        layout = other._layout if self._layout == PLAIN else self._layout
        return Moments(merged, names, self._one_target, logs, layout)

    def _logs(self) -> float:
        if self._log_weights is None:
            return 0.0 if self._record is None or self._record.total == self.count else np.nan
        return self._log_weights

    def _problem(self, intercept: Any, standardize: Any) -> Problem:
        if self._record is None or not self.count:
            raise ValueError("There are no rows of positive weight yet; add some with update")
        model = {
            "intercept": flag(intercept, "intercept"),
            "standardize": flag(standardize, "standardize"),
        }
        return Problem.of_moments(
            self._record, self.feature_names, self._one_target, self._layout, **model
        )

    def solve(
        self,
        *,
        l2: PenaltyLike | None = None,
        l1: PenaltyLike | None = None,
        intercept: bool = True,
        standardize: bool = False,
        positive: bool = False,
        tol: float = 1e-8,
    ) -> Fit:
        """Minimise Σ weights·(y − b − x·w)² + Σ l2·w² + Σ l1·|w| over all the rows.

        Parameters
        ----------
        l2, l1 : float, array-like or mapping by column name, optional
            The ridge and lasso penalties: one number, one for each feature (D,), or 2-D to
            broadcast against (D, T). By default, 0.
        intercept : bool, default=True
            Whether to fit b, which is never penalised.
        standardize : bool, default=False
            Whether to fit on columns of unit variance. The coefficients keep X's units.
        positive : bool, default=False
            Whether to hold every coefficient at 0 or above.
        tol : float, default=1e-8
            The relative duality gap to reach, with `l1` or `positive`.

        Returns
        -------
        Fit
            The model that `fastridge.solve` would give for the rows.

        Raises
        ------
        ValueError, TypeError
            If there are no rows yet, or an argument is invalid.
        numpy.linalg.LinAlgError
            If a ridge problem is too ill-conditioned for 6 right digits: there are no rows to
            refine the answer against.
        ConvergenceError
            If a lasso's gap cannot be brought down to `tol`.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> fr.Moments().update(X, y).solve(l1=4.0).coef
        array([1.6])
        """
        problem = self._problem(intercept, standardize)
        sizes = problem.data.D, problem.data.T, self.feature_names
        l2s, l1s = penalty(l2, "l2", *sizes), penalty(l1, "l1", *sizes)
        if not (flag(positive, "positive") or l1s.any()):
            return fit_ridge(Plan(problem, "primal"), l2s)
        return fit_lasso(problem, read_options(problem.data, positive, tol), l1s, l2s)

    def posterior(
        self,
        *,
        prior_std: PenaltyLike | None = None,
        noise_std: ArrayLike | None = None,
        prior_mean: PenaltyLike = 0,
        feature_groups: LabelsLike | None = None,
        trend: ColumnsLike | None = None,
        intercept: bool = True,
        standardize: bool = False,
    ) -> Posterior:
        """Compute what `fastridge.posterior` would for all the rows, but for `leave_one_out`.

        Parameters
        ----------
        prior_std : float, array-like or mapping, optional
            The prior's deviation: for all, for each feature or for each target. None learns it.
        noise_std : float or array-like of shape (T,), optional
            The noise's deviation at a weight of 1. None learns it.
        prior_mean : float, array-like of shape (D,) or mapping, default=0
            Each coefficient's prior mean.
        feature_groups : array-like of shape (D,), mapping or "each", optional
            A label for each feature. Each group learns a prior deviation.
        trend : "all", int, str or iterable of them, optional
            Columns that have a flat prior.
        intercept : bool, default=True
            Whether there is an intercept, which has a flat prior.
        standardize : bool, default=False
            Put the prior on the coefficients of columns of unit variance.

        Returns
        -------
        Posterior
            With the scales as they were given or learnt.

        Raises
        ------
        ValueError
            If there are no rows, or an argument is bad.
        numpy.linalg.LinAlgError
            If the moments are so ill-conditioned that fewer than 6 digits would be right.

        Examples
        --------
        >>> import fastridge as fr
        >>> moments = fr.Moments().update([0, 1], [1, 3]).update([2, 3], [5, 7])
        >>> moments.posterior(prior_std=1, noise_std=2).coef_std.round(3)
        array([0.667])
        """
        problem = with_trend(self._problem(intercept, standardize), trend)
        model = read_model(problem.data, None, prior_std, noise_std, prior_mean, feature_groups)
        result = infer(BayesPlan(problem, "primal"), model)
        result.log_evidence = result.log_evidence + self._logs() / 2
        return result
