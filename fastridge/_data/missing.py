"""missing="drop": a row with NaN gets a weight of 0, for each target separately."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._engine.many.labels import drop_missing
from .._typing import Array
from . import arrays
from .dataset import Dataset

MISSING = "raise", "drop"


def _without_nan(values: Any, name: str, names: Any, weights: Array) -> Array:
    """Infinity is not missing, and is still refused."""
    weights = weights.copy()
    if arrays.is_sparse(values):
        entries = values.tocoo()
        weights[entries.row[np.isnan(entries.data)]] = 0
    elif (row := drop_missing(values, weights, arrays.LARGEST)) >= 0:
        arrays.check_values(
            np.nan_to_num(values[row, None], True, 0, np.inf, -np.inf), name, names, row
        )
    return weights


def complete_rows(data: Dataset) -> Iterator[tuple[Array, Array]]:
    """Targets that lack the same rows, and the weights for them."""
    data.require_local('missing="drop"', "Drop the rows first.")
    data = data.loaded()
    shared = _without_nan(data.X, "X", data.names, data.row_weights)
    for_all = _without_nan(data.Y, "y", None, shared)
    if data.T == 1 or np.array_equal(for_all, shared):
        yield np.arange(data.T), for_all
        return
    alike: dict[bytes, list[int]] = {}
    for t in range(data.T):
        alike.setdefault(np.packbits(np.isnan(data.Y[:, t]) & (shared > 0)).tobytes(), []).append(t)
    for targets in alike.values():
        yield np.array(targets), np.where(np.isnan(data.Y[:, targets[0]]), 0.0, shared)


def zero_filled(data: Dataset, weights: Array) -> Dataset:
    """A copy with 0 for NaN, so that the rows keep their numbers."""
    data = data.loaded()
    X = data.X.copy()
    values = X.data if arrays.is_sparse(X) else X
    values[np.isnan(values)] = 0
    return replace(data, X=X, Y=np.where(np.isnan(data.Y), 0.0, data.Y), weights=weights)
