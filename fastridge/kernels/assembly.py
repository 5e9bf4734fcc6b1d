"""From a kernel's formula to a program for the engine."""

from typing import Any, Protocol

import numpy as np

from .._data.arrays import dense
from .._data.products import typical_row
from .._engine import pairwise
from .._engine.views import Array
from .sparse import as_rows, stays_sparse

Instruction = tuple[float, float, float]


class Formula(Protocol):
    def emit(self, assembly: "Assembly") -> None: ...


class Assembly:
    """A kernel's program for the engine, and the columns of X and Z that it reads."""

    def __init__(self, kernel: Formula, X: Any, Z: Any) -> None:
        self.is_sparse = stays_sparse(X) or stays_sparse(Z)
        self.D = X.shape[1]
        convert = as_rows if self.is_sparse else dense
        self.X = convert(X)
        self.Z = self.X if Z is X else convert(Z)
        self.code: list[Instruction] = []
        self.inputs: list[tuple[Array, Array, Array]] = []
        self.first = self.width = 0
        kernel.emit(self)

    def push(self, operation: int, scale: Array | float = 1.0, change: Any = None) -> None:
        """Push the squared distances or dot products of the rows, or of `change(rows)`."""
        X = self.X if change is None else change(self.X)
        Z = X if self.Z is self.X else self.Z if change is None else change(self.Z)
        self.inputs.append((X, Z, np.full(X.shape[1], scale)))
        self.first = self.width
        self.width = self.width + X.shape[1]
        self.code.append((operation, self.first, X.shape[1]))

    def then(self, operation: int, p: float = 0.0, q: float = 0.0) -> None:
        self.code.append((operation, p, q))

    def finished(self) -> tuple[pairwise.Program, Array, Array]:
        parts = zip(*self.inputs, strict=True)
        X, Z, scale = (a[0] if len(a) == 1 else np.hstack(a) for a in parts)
        code = np.array(self.code, np.float64)
        program = pairwise.Program(code, typical_row(Z)[None], scale[None], self.first)
        return program, X, X if self.Z is self.X else Z
