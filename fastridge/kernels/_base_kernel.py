"""What solvers ask of any kernel, whether it is ours or the caller's."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import fields
from typing import Any, Self

import numpy as np

from .._engine.blas.gemm import matmul
from .._engine.runtime.views import Array, fill_triangle
from .._progress import track

BLOCK_VALUES = 3 << 20  # in a block of K


def row_blocks(
    rows: int, columns: int, values: int = BLOCK_VALUES, least: int = 64
) -> Iterator[slice]:
    """Slices that cut a (rows, columns) matrix into blocks of about `values`, under a bar."""
    size = max(least, values // columns)
    starts = range(0, rows, size)
    return (slice(at, min(at + size, rows)) for at in track(starts, len(starts), "kernel"))


class Parametrised:
    """A frozen dataclass whose fields are parameters, or more of its kind."""

    def _fields(self) -> dict[str, Any]:
        names = (field.name for field in fields(self))  # type: ignore[arg-type]
        return {name: getattr(self, name) for name in names if not name.startswith("_")}

    @property
    def parameters(self) -> dict[str, object]:
        """Every parameter, by its path of attributes, such as ``"left__kernel__length_scale"``."""
        found: dict[str, object] = {}
        for name, value in self._fields().items():
            if isinstance(value, Parametrised):
                found |= {f"{name}__{key}": inner for key, inner in value.parameters.items()}
            else:
                found[name] = value
        return found

    def with_parameters(self, **changes: object) -> Self:
        """Make the same kernel with other parameters.

        Parameters
        ----------
        **changes
            New values, by their names in `parameters`.

        Returns
        -------
        Kernel or Nystrom
            A new kernel.

        Raises
        ------
        ValueError
            If there is no such parameter, or a value is out of its range.

        Examples
        --------
        >>> import fastridge as fr
        >>> (2.0 * fr.RBF(1.0)).with_parameters(kernel__length_scale=3)
        2.0 * RBF(length_scale=3.0)
        """
        own = self._fields()
        for path, value in sorted(changes.items(), key=lambda change: change[0]):
            name, _, rest = path.partition("__")
            if name not in own or (rest and not isinstance(own[name], Parametrised)):
                raise ValueError(f"{self} has no {path!r}, but only {list(self.parameters)}")
            own[name] = own[name].with_parameters(**{rest: value}) if rest else value
        return type(self)(**own)


class BaseKernel:
    """Anything that gives blocks of K. The arguments are checked already."""

    @abstractmethod
    def _matrix(self, X: Any, Z: Any) -> Array:
        """k(X, Z) in float64."""

    def _centers(self, X: Any, rows: Any) -> Any:
        """The argument Z for these training rows. A copy, since a fit keeps it."""
        return X[rows].copy()

    def _diagonal(self, X: Any) -> Array:
        """k(x, x) for each row, (N,)."""
        blocks = row_blocks(X.shape[0], 1, 64)
        return np.concatenate([self._matrix(X[rows], X[rows]).diagonal() for rows in blocks])

    def _lower(self, X: Any, Z: Any, out: Array) -> Array:
        """Write the lower triangle of K into `out`, square or packed. Z is `_centers` of X."""
        for rows in row_blocks(X.shape[0], X.shape[0]):
            block = self._matrix(X[rows], Z[: rows.stop])
            self._check_block(block[:, rows])
            fill_triangle(out, block, rows.start)
        return out

    def _check_block(self, square: Array) -> None:
        """Refuse a diagonal block of K that is not symmetric, as only a caller's can be."""
        return

    def _apply(self, X: Any, Z: Any, A: Array) -> Array:
        """k(X, Z)·A for A (M, T), without holding the whole of k(X, Z)."""
        out = np.empty((X.shape[0], A.shape[1]))
        for rows in row_blocks(X.shape[0], Z.shape[0]):
            matmul(self._matrix(X[rows], Z), A, out=out[rows])
        return out
