"""Scattered rows of a dense matrix, copied a block at a time so that X is never copied whole."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._engine.runtime import workspace
from .._engine.runtime.views import Array


def gather(A: Any, rows: Any) -> Any:
    """A[rows], for a slice or for row numbers that are known to be in range."""
    if isinstance(rows, slice) or not isinstance(A, np.ndarray) or not A.flags.forc:
        return A[rows]  # `take` would first copy all of a strided array
    A = np.asarray(A)
    if A.flags.c_contiguous:
        return A.take(rows, 0, workspace.empty((len(rows), *A.shape[1:]), A.dtype), "clip")
    out = workspace.empty((A.shape[1], len(rows)), A.dtype)
    return A.T.take(rows, 1, out, "clip").T  # down each column in turn, as they are stored


@dataclass(frozen=True)
class LazyRows:
    """X[rows], not yet copied. Slicing it gathers just that slice, as an array."""

    X: Array
    rows: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.X.shape[1]

    @property
    def dtype(self) -> Any:
        return self.X.dtype

    def __getitem__(self, some: slice) -> Array:
        return gather(self.X, self.rows[some])
