"""Dask arrays as a source of row blocks. Only what is computed from a block leaves its worker."""

import pickle
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from .arrays import is_dask

FAN_IN = 4  # results merged by one task


def with_known_sizes(array: Any) -> Any:
    """The array with its chunk sizes computed, if it is a Dask array that lacks them."""
    if is_dask(array) and np.isnan(array.shape).any():
        return array.copy().compute_chunk_sizes()  # which works in place
    return array


def align(X: Any, Y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """X, Y and the weights as Dask arrays with X's row chunks, and one chunk of columns."""
    import dask.array

    def like_X(array: Any) -> Any:
        return dask.array.asarray(array).rechunk((X.chunks[0], *array.shape[1:]))

    return like_X(X), like_X(Y), None if weights is None else like_X(weights)


def all_but(rows: slice, X: Any) -> Any:
    """Weights of 0 for these rows of X, and of 1 for the rest."""
    import dask.array

    index = dask.array.arange(X.shape[0], chunks=(X.chunks[0],))
    return ((index < rows.start) | (index >= rows.stop)).astype(np.float64)


class _Shared:
    """A function that is pickled once, before its first use.

    A worker passes it on while it runs it, when pickling would race with its cached properties.
    """

    def __init__(self, function: Any, pickled: bytes = b"") -> None:
        self.function, self.pickled = function or pickle.loads(pickled), pickled

    def __reduce__(self) -> tuple[type, tuple[None, bytes]]:
        import cloudpickle

        self.pickled = self.pickled or cloudpickle.dumps(self.function)
        return _Shared, (None, self.pickled)


def tree_fold(visit: Callable[..., Any], merge: Callable[[Any, Any], Any], *arrays: Any) -> Any:
    """Compute `visit(first_row, *blocks)` for each block that has rows, and merge in a tree."""
    from dask import delayed

    sizes = arrays[0].chunks[0]
    starts = np.cumsum((0, *sizes)).tolist()
    blocks = [[None] * len(sizes) if a is None else a.to_delayed().ravel() for a in arrays]
    # One graph node holds the function, so what it closes over is shipped once, not per block.
    shared = delayed([_Shared(visit)])
    call = delayed(lambda boxed, *args: boxed[0].function(*args))
    chunks = zip(starts, sizes, *blocks, strict=False)
    level = [call(shared, at, *row) for at, size, *row in chunks if size]
    while len(level) > 1:
        groups = (level[i : i + FAN_IN] for i in range(0, len(level), FAN_IN))
        level = [delayed(reduce)(merge, group) for group in groups]
    return level[0].compute()


def map_blocks(function: Callable[[Any], Any], X: Any, tail: tuple[int, ...], dtype: Any) -> Any:
    """`function` of each block of whole rows, lazily."""
    X = X.rechunk({1: -1})
    meta = np.empty((0,) * (1 + len(tail)), dtype)
    chunks = (X.chunks[0], *((size,) for size in tail))
    axes = {"new_axis": list(range(2, 1 + len(tail)))} if tail else {"drop_axis": [1]}
    return X.map_blocks(function, chunks=chunks, meta=meta, **axes)
