"""Banded ridge: a penalty for each group of features, by held-out error.

Each candidate ratio of the groups' penalties costs one search over their common level, which all
the targets share (Dupré la Tour, Eickenberg, Nunez-Elizalde and Gallant, 2022). The candidates
start at the evidence's peaks, and go on by a compass search from those that serve most targets.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

from ..._progress import track
from ..._typing import Array
from .search import Curves

STEPS = np.log([30.0, 5.0, 2.0])  # of the compass, in a group's share of the prior's variance
LEAST_SHARE = np.log(1e-6)  # below the greatest
SAME = 0.3  # in the logs of all the shares


def _normalised(logs: Array) -> Array:
    logs = np.maximum(logs - logs.max(), LEAST_SHARE)
    return logs - np.log(np.exp(logs).sum())


class Candidates:
    """The shares that have been scored, and each curve's best."""

    def __init__(self, score: Callable[[Array], Curves]) -> None:
        self.score = score
        self.tried: list[Array] = []  # the logs of shares (K,) that sum to 1

    def _try(self, logs: Array) -> None:
        curves = self.score(np.exp(logs))
        errors = curves.errors.min(axis=0)
        if not self.tried:
            self.best, self.errors, self.owners = curves, errors, np.zeros(len(errors), int)
        is_better = errors < self.errors * (1 - 1e-12)
        if is_better.all():
            self.best = curves
        elif is_better.any():
            for name in "chosen", "errors", "std_errors", "held_out", "by_fold":
                if (values := getattr(self.best, name)) is not None:
                    merged = np.where(is_better, getattr(curves, name), values)
                    self.best = self.best._replace(**{name: merged})
        self.errors = np.where(is_better, errors, self.errors)
        self.owners[is_better] = len(self.tried)
        self.tried.append(logs)

    def _is_new(self, logs: Array) -> bool:
        return all(abs(logs - other).max() > SAME for other in self.tried)

    def _moves(self, step: float) -> Iterator[Array]:
        """New neighbours of the most used candidates, chosen afresh after each is scored."""
        while True:
            counts = np.bincount(self.owners)
            popular = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
            near = (
                _normalised(self.tried[k] + sign * step * (np.arange(len(self.tried[k])) == g))
                for k in popular
                for g in np.argsort(-self.tried[k], kind="stable")
                for sign in (-1, 1)
            )
            if (logs := next(filter(self._is_new, near), None)) is None:
                return
            yield logs

    def search(self, starts: Iterable[Array], budget: int) -> None:
        """From these variances (K,), with at most `budget` further candidates."""

        def candidates() -> Iterator[Array]:
            yield from filter(self._is_new, (_normalised(np.log(start)) for start in starts))
            stop = len(self.tried) + budget
            for done, step in enumerate(STEPS):
                allowed = (stop - len(self.tried)) // (len(STEPS) - done)
                yield from islice(self._moves(step), allowed)

        for logs in track(candidates(), 2 * budget, "ratios"):
            self._try(logs)
