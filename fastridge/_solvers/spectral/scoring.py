"""What every kind of cross-validation offers to the search for a penalty."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from ..._data.folds import Fold, across_folds, weight_of
from ..._engine.ridge import holdout
from ..._problem import Problem
from ..._typing import Array

KEPT_BYTES = 1 << 28  # of coordinates; beyond this they are made afresh for each round of a search

Item = TypeVar("Item")


class Scorer(ABC):
    problem: Problem
    reductions: list[Any]

    @abstractmethod
    def errors(self, l2s: Array, pooled: bool) -> Any:
        """Mean squared errors and their standard errors, as (K, 1) if `pooled` or else (K, T)."""

    @abstractmethod
    def held_out(self, l2: Array) -> Any:
        """Predictions (N, T), at one penalty for each target."""

    def by_fold(self) -> Array | None:
        """All the errors so far, as (K, folds, targets)."""
        return None


def across_rows(errors: Iterable[Array], weights: Array, unit: float, pooled: bool) -> Array:
    """`Scorer.errors` from the rows' own (n, T) at each penalty. `unit` keeps e⁴ in range."""
    sums = []
    for values in errors:
        squares = np.square(values / unit)
        squares = squares.mean(axis=1, keepdims=True) if pooled else squares
        sums.append(np.einsum("i,kit->tk", weights, [squares, squares**2]))
    return holdout.across_rows(np.array(sums), float(weights.sum()), len(weights), unit**2)


class Folds(Scorer):
    """A scorer that keeps each fold's errors."""

    def __init__(self, problem: Problem, folds: list[Fold]) -> None:
        self.problem, self.folds = problem, folds
        self.weights = np.array([weight_of(problem.data, fold.test) for fold in folds], float)
        self.rounds: list[tuple[Array, Array]] = []  # penalties, and their errors by fold

    @abstractmethod
    def squares(self, l2s: Array, pooled: bool) -> Array:
        """(folds, K, targets) weighted sums of squared errors. They may come unpooled."""

    def errors(self, l2s: Array, pooled: bool) -> tuple[Array, Array]:
        errors = self.squares(l2s, pooled) / self.weights[:, None, None]
        if pooled:
            errors = errors.sum(axis=2, keepdims=True) / self.problem.data.T
        self.rounds.append((l2s, errors))
        return across_folds(errors, self.weights)

    def by_fold(self) -> Array:
        """The penalties are as they were given, or falling after several rounds."""
        if len(self.rounds) == 1:
            return self.rounds[0][1].swapaxes(0, 1)
        l2s, errors = zip(*self.rounds, strict=True)
        return np.concatenate(errors, axis=1).swapaxes(0, 1)[np.argsort(-np.concatenate(l2s))]


class Replayed(Generic[Item]):
    """Items that are needed again and again: kept, or else made afresh each time."""

    def __init__(self, make: Callable[[], Iterable[Item]], keep: bool) -> None:
        # `make` is bound to the owner: keeping it would leave the items to the cycle collector.
        self.make = list(make()).copy if keep else make

    def __iter__(self) -> Iterator[Item]:
        return iter(self.make())
