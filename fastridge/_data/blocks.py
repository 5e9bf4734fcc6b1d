"""How many rows make a block, and a function mapped over the blocks."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from .._engine.runtime.views import Array
from .._progress import track
from . import distributed
from .arrays import as_unit_stride, is_dask, is_sparse, is_unit_stride, read

MOST_ROWS = 1 << 20  # in a block that is only a view; bounds the vectors made from it
MADE_VALUES = 3 << 20  # in a block that is converted or computed: 24 MB of float64
LEAST_ROWS = 512


class FeatureMap(Protocol):
    @property
    def width(self) -> int: ...

    @property
    def is_approximate(self) -> bool: ...

    def __call__(self, X: Any) -> Array: ...


def block_rows(X: Any, features: FeatureMap | None) -> int:
    if features is not None:
        return max(LEAST_ROWS, MADE_VALUES // max(features.width, X.shape[1]))
    if is_sparse(X):
        return X.shape[0]
    is_view = isinstance(X, np.ndarray) and is_unit_stride(X)
    return MOST_ROWS if is_view else max(1, MADE_VALUES // X.shape[1])


def map_rows(
    function: Callable[[Any, int], Array],
    X: Any,
    tail: tuple[int, ...],
    size: int | None = None,
    dtype: Any = None,
) -> Any:
    """Stack `function(block, first_row)` over blocks of `size` rows, in X's dtype by default.

    Each row gives a result of shape `tail`. A Dask array gives a lazy Dask array.
    """
    dtype = dtype or (np.float32 if X.dtype.type is np.float32 else np.float64)
    if is_dask(X):

        def of_chunk(chunk: Any) -> Array:
            return map_rows(function, read(chunk, "X")[0], tail, size, dtype)

        return distributed.map_blocks(of_chunk, X, tail, dtype)
    if is_sparse(X):
        X = as_unit_stride(X) if size is None else as_unit_stride(X).tocsr()
    M = X.shape[0]
    size = size or block_rows(X, None)
    if 0 < M <= size:
        return function(as_unit_stride(X), 0).astype(dtype, copy=False)
    out = np.empty((M, *tail), dtype)
    starts = range(0, M, max(size, 1))
    for start in track(starts, len(starts), "rows"):
        out[start : start + size] = function(as_unit_stride(X[start : start + size]), start)
    return out
