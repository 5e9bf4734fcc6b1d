"""An infinite penalty leaves a feature out: the call runs without it, and it comes back as 0."""

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._data import arrays
from .._data.frames import Names
from .._problem import Problem
from .._results.fit import Fit
from .._results.path import Path
from .._solvers.lasso.problem import Options
from .._typing import Array

Result = TypeVar("Result", Fit, Path)


class Kept(NamedTuple):
    columns: Array | None  # None for all of them
    D: int
    names: Names | None

    def of(self, values: Any) -> Any:
        """Their rows of an array that has one for each feature, or one for all."""
        return values if self.columns is None or len(values) == 1 else values[self.columns]

    def options(self, options: Options) -> Options:
        if self.columns is None:
            return options
        codes, bounds = options.codes, options.bounds
        if bounds is not None and np.delete(np.clip(0, *bounds), self.columns).any():
            raise ValueError(
                "An infinite penalty holds a coefficient at 0, which its bounds forbid"
            )
        return options._replace(
            codes=self.codes(codes), bounds=None if bounds is None else bounds[:, self.columns]
        )

    def codes(self, codes: Array | None) -> Any:
        return None if codes is None else np.unique(self.of(codes), return_inverse=True)[1]

    def widened(self, values: Array, fill: float = 0.0) -> Array:
        """(D, …) from their own rows."""
        if self.columns is None:
            return values
        wide = np.full((self.D, *values.shape[1:]), fill)
        wide[self.columns] = values
        return wide

    def restored(self, result: Result) -> Result:
        if self.columns is None:
            return result
        changes: dict[str, Any]
        if isinstance(result, Fit):
            changes = {"coef": self.widened(np.asarray(result.coef))}
        else:
            W = self.widened(result._dense(slice(None)).swapaxes(0, 1)).swapaxes(0, 1)
            changes = {"_stored": W.reshape(len(W), -1)}
        spreads = None if result._spreads is None else self.widened(result._spreads)
        return replace(result, feature_names=self.names, _spreads=spreads, **changes)


def without_infinite(problem: Problem, is_out: Array | None = None) -> tuple[Problem, Kept]:
    """By default, those whose `penalty_factor` is infinite."""
    factors, data = problem.penalty_factor, problem.data
    is_out = np.isinf(factors) if is_out is None and factors is not None else is_out
    if is_out is None or not is_out.any():
        return problem, Kept(None, data.D, data.names)
    if is_out.all():
        raise ValueError("Every feature has an infinite penalty, so there is nothing to fit")
    kept = Kept(np.flatnonzero(~is_out), data.D, data.names)
    X = data.X[:, kept.columns]
    names = data.names and tuple(data.names[j] for j in np.flatnonzero(~is_out))
    data = replace(data, X=X if data.is_distributed else arrays.as_unit_stride(X), names=names)
    factors = None if factors is None else kept.of(factors)
    return replace(problem, data=data, penalty_factor=factors, known={}), kept
