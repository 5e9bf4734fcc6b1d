"""From a kernel's formula to a program for the engine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from .._data.arrays import as_unit_stride, dense
from .._engine.kernel.programs import Program
from .._engine.runtime.views import Array


class Formula(Protocol):
    def _emit(self, expression: "Expression") -> None: ...


class Expression:
    """A kernel's program for rows of D features, and how to make the columns that it reads."""

    def __init__(self, kernel: Formula, D: int) -> None:
        self.D = D  # of the columns that are now chosen
        self.chosen: list[int] | None = None
        self.code: list[tuple[float, float, float]] = []
        self.scales: list[Array] = []
        self.transforms: list[Callable[[Any], Any] | None] = []
        kernel._emit(self)
        scale = np.concatenate(self.scales)[None]
        self.program = Program(np.array(self.code, float), scale, scale.size - len(self.scales[-1]))

    def push(self, operation: int, scale: Any = 1.0, transform: Any = None, width: int = 1) -> None:
        """Push the distances or products of the rows, or of `transform(rows)`.

        The transform makes `width` columns from each feature.
        """
        self.code.append((operation, sum(map(len, self.scales)), width * self.D))
        self.scales.append(np.full(width * self.D, scale))
        chosen = self.chosen
        if chosen is not None:
            inner = transform or (lambda X: X)
            transform = lambda X: inner(X[:, chosen])  # noqa: E731
        self.transforms.append(transform)

    @contextmanager
    def on(self, columns: Sequence[int]) -> Iterator[None]:
        """Within the block, push only from these of the columns."""
        D, chosen = self.D, self.chosen
        self.D, self.chosen = len(columns), [chosen[j] if chosen else j for j in columns]
        yield
        self.D, self.chosen = D, chosen

    def then(self, operation: int, p: float = 0.0, q: float = 0.0) -> None:
        """Append an operation on the top of the stack, with its constants p and q."""
        self.code.append((operation, p, q))

    def inputs(self, X: Any) -> list[Any]:
        """The matrix that each `push` reads."""
        return [X if transform is None else transform(X) for transform in self.transforms]

    def columns(self, X: Any) -> Array:
        """All the `inputs` side by side, as one dense matrix."""
        if self.transforms == [None] and type(X) is np.ndarray:
            return X
        parts = self.inputs(dense(X))
        return as_unit_stride(parts[0]) if len(parts) == 1 else np.concatenate(parts, axis=1)

    def operands(self, X: Any, Z: Any) -> tuple[Program, Array, Array]:
        """The engine's arguments for k(X, Z)."""
        if X.shape[1] != Z.shape[1]:  # the engine would read and write past their ends
            raise ValueError(f"X has {X.shape[1]} columns, but Z has {Z.shape[1]}")
        columns = self.columns(X)
        return self.program, columns, columns if Z is X else self.columns(Z)


compile_expression: Callable[[Any, int], Expression] = lru_cache(maxsize=16)(Expression)
