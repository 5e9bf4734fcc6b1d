"""Further fits that a selection makes only on demand, from the caller's own arrays."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _progress
from .._data.dataset import Dataset
from .._data.products import times
from .._data.scaling import column_statistics
from .._problem import Problem
from .._typing import Array
from .fit import Fit
from .path import Path

QUICK_VALUES = 1 << 21  # in the rows and the path together


class Refits:
    def __init__(
        self,
        problem: Problem,
        path: Callable[[Problem], Path],
        fit: Callable[[Problem, Any], Fit],
    ) -> None:
        """The two functions must hold nothing large, such as a kernel matrix."""
        self.problem, self._path, self._fit = problem.afresh(), path, fit
        self.checksum = None if problem.data.is_distributed else _checksum(problem.data)

    def path(self) -> Path:
        with _progress.shown(True):
            return self._path(self._unchanged())

    def fit(self, penalty: Any) -> Fit:
        with _progress.shown(True):
            return self._fit(self._unchanged(), penalty)

    def is_quick(self, fit: Fit, penalties: int) -> bool:
        data = self.problem.data
        size = len(fit._weights) * (data.N + penalties * data.T)
        return size <= QUICK_VALUES and not data.is_distributed

    def _unchanged(self) -> Problem:
        """The sums are compared up to their rounding, which depends on the threads."""
        data = self.problem.data
        if self.checksum is not None:
            parts = (replace(data, X=A, weights=None) for A in _arrays(data))
            norms = np.concatenate([column_statistics(part).norms(False) for part in parts])
            if not (abs(_checksum(data) - self.checksum) <= 1e-12 * data.N**1.5 * norms).all():
                raise ValueError("X, y or weights has changed since the search, which kept no copy")
        return self.problem.afresh()


def _arrays(data: Dataset) -> list[Any]:
    return [data.X, data.Y] if data.weights is None else [data.X, data.Y, data.weights[:, None]]


def _checksum(data: Dataset) -> Array:
    """Each column's sum, weighted by the rows' numbers so that their order counts too."""

    def of_block(block: Dataset) -> Array:
        numbers = np.arange(1.0, block.N + 1)[:, None]
        return np.concatenate([times(A.T, numbers) for A in _arrays(block)])[:, 0]

    return data.fold(of_block, np.add)
