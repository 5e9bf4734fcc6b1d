"""What the lasso's methods are asked for, and what they return."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from ..._engine.lasso.gap import Features, StoppingCriterion
from ..._typing import Array
from ..solution import Report

ALL = slice(None)  # of the features


class Segment(NamedTuple):
    """One target's solutions at B consecutive steps. The features that it does not list are 0."""

    features: Any  # (n,) their numbers, or ALL
    coefs: Array  # (B, n)
    gaps: Array  # (B,)
    iterations: Array  # (B,)
    report: Report  # what the steps' reports have in common
    intercepts: Any = None  # (B,), once it is accepted

    @property
    def size(self) -> int:
        return len(self.gaps)

    def take(self, steps: slice) -> "Segment":
        """Some of its steps, without intercepts."""
        solutions = self.coefs[steps], self.gaps[steps], self.iterations[steps]
        return Segment(self.features, *solutions, self.report)

    def dense(self, D: int) -> Array:
        """(B, D) coefficients."""
        coefs = np.zeros((self.size, D))
        coefs[:, self.features] = self.coefs
        return coefs

    def last(self, D: int) -> Array:
        """(D,) coefficients of its last step."""
        w = np.zeros(D)
        w[self.features] = self.coefs[-1]
        return w

    def trimmed(self) -> "Segment":
        """A copy that lists only the features that are used at some step."""
        used = np.nonzero(self.coefs.any(axis=0))[0]
        features = used if self.features is ALL else self.features[used]
        return Segment(features, self.coefs.take(used, axis=1), *self[2:])

    def reports(self) -> Iterator[Report]:
        """One for each step."""
        fields: list[Any] = list(map(repeat, self.report))
        fields[Report._fields.index("gap")] = self.gaps.tolist()
        fields[Report._fields.index("iterations")] = self.iterations.tolist()
        return map(Report._make, zip(*fields, strict=False))


class Task(NamedTuple):
    """One target's problem at K steps. Step k has penalties steps[0, k]·l1 and steps[1, k]·l2."""

    target: int
    l1: Array  # (D,)
    l2: Array  # (D,)
    steps: Array  # (2, K), with l1 falling
    stop: StoppingCriterion
    start: Segment | None = None  # the warm start, which ends at a larger penalty

    def after(self, segment: Segment) -> "Task":
        """What is left once a segment has solved the first steps."""
        return Task(
            self.target, self.l1, self.l2, self.steps[:, segment.size :], self.stop, segment
        )

    def features(self, xy: Array, norms: Array) -> Features:
        """The engine's description of all D features."""
        return Features(*np.array([xy, norms, self.l1, self.l2]))

    def penalties(self, coefs: Array, features: Any = ALL) -> Array:
        """(B,) penalties of the (B, n) coefficients of the first B steps."""
        l1s, l2s = self.steps[:, : len(coefs)]
        sizes = np.abs(coefs)
        ridge = ((sizes * np.sqrt(self.l2[features])) ** 2).sum(axis=1)
        return l1s * (sizes * self.l1[features]).sum(axis=1) + l2s * ridge

    def free(self) -> Array:
        """(D,) which features have no penalty at any step."""
        l1, l2 = self.steps.max(axis=1)
        return (l1 * self.l1 == 0) & (l2 * self.l2 == 0)

    def entry_level(self, correlation: Array) -> float:
        """The multiple of `l1` below which (D,) correlations bring a penalised feature in."""
        feasible = correlation if self.stop.positive else np.abs(correlation)
        return 2 * float((feasible / np.where(self.l1, self.l1, np.inf)).max(initial=0.0))
