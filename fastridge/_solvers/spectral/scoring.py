"""What leave-one-out and K-fold share: rows in a spectrum's coordinates, and their errors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from ..._data.dataset import Dataset
from ..._data.folds import Fold, across_folds, weight_of
from ..._engine.ridge import holdout
from ..._engine.runtime.views import Array
from ..._problem import Space
from .eigen import FeatureSpectrum, Spectrum, Spread

KEPT_BYTES = 1 << 28  # of coordinates; beyond this they are made afresh for each round of a search


class Scorer(Protocol):
    @property
    def spectra(self) -> Sequence[Spread]: ...

    def errors(self, l2s: Array, pooled: bool) -> Any:
        """Mean squared errors and their standard errors, as (K, 1) if `pooled` or else (K, T)."""

    def held_out(self, l2: Array) -> Any:
        """Predictions (N, T), at one penalty for each target."""


class Folds:
    """The part of a K-fold scorer that keeps the books."""

    def __init__(self, space: Space, folds: list[Fold]) -> None:
        self.space, self.folds = space, folds
        self.weights = np.array([weight_of(space.data, fold.test) for fold in folds], float)
        self.rounds: list[tuple[Array, Array]] = []  # penalties, and their errors by fold

    def _record(self, l2s: Array, squares: Array, pooled: bool) -> tuple[Array, Array]:
        """From (folds, K, targets) sums of squares to what `errors` returns."""
        counts = self.weights * self.space.data.T if pooled else self.weights
        self.rounds.append((l2s, errors := squares / counts[:, None, None]))
        return across_folds(errors, self.weights)

    def by_fold(self) -> Array:
        """(K, folds, targets): as the penalties were given, or falling after several rounds."""
        if len(self.rounds) == 1:
            return self.rounds[0][1].swapaxes(0, 1)
        l2s, errors = zip(*self.rounds, strict=True)
        return np.concatenate(errors, axis=1).swapaxes(0, 1)[np.argsort(-np.concatenate(l2s))]


def problem_of(spectrum: Spectrum, U: Array, block: Dataset, unit: float) -> holdout.Terms:
    """Test rows with coordinates U. y is divided by `unit`, so that fourth powers stay in range."""
    weights = np.ascontiguousarray(block.row_weights)
    R = block.Y - spectrum.y_mean
    C = np.divide(spectrum.c.T, unit, order="C")
    R /= unit
    return holdout.Terms(U, R, C, np.empty(0), weights)


def unit_of(spectrum: Spectrum, total: float) -> float:
    """About the size of y."""
    size = float(np.abs(spectrum.c).max())
    if isinstance(spectrum, FeatureSpectrum):
        size = max(size, abs(spectrum.unexplained.max()) ** 0.5)
    return size / total**0.5 or 1.0


class Remembered:
    """Problems that are made block by block, and kept if they are small enough."""

    def __init__(self, make: Callable[[], Iterable[holdout.Terms]], values: int) -> None:
        self.make = make
        self.kept = list(make()) if 8 * values <= KEPT_BYTES else None

    def __iter__(self) -> Any:
        return iter(self.make() if self.kept is None else self.kept)


def errors_by_target(problem: holdout.Terms, l2: Array, factors: Callable[[Array], Array]) -> Array:
    """Errors (N, T), each target at its own penalty."""
    if len(set(l2.tolist())) == 1:
        return holdout.errors_at(problem, factors(l2[:1]))
    values, which = np.unique(l2, return_inverse=True)
    errors = np.empty(problem.R.shape)
    for k, row in enumerate(factors(values)):
        some = problem._replace(R=problem.R[:, which == k], C=problem.C[which == k])
        errors[:, which == k] = holdout.errors_at(some, row[None])
    return errors
