"""From whatever the caller holds to arrays that the engine can read."""

import sys
from typing import Any

import numpy as np

from .._engine.survey import survey
from .._engine.views import Array
from .frames import Names, is_frame, read_frame
from .gathered import LazyRows

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
LARGEST = 1e150  # beyond this, sums of squares overflow


def is_sparse(value: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(value)


def is_dask(value: Any) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(value, module.Array)


def dense(value: Any) -> Any:
    return value.toarray() if is_sparse(value) else value


def read(value: Any, name: str, columns: Names | None = None) -> tuple[Any, Names | None]:
    """A real NumPy, sparse or Dask array of any dtype and rank, and its column names if any."""
    names = None
    if type(value) is not np.ndarray:
        if is_frame(value):
            value, names = read_frame(value, name, columns)
        if np.ma.is_masked(value):
            where = _place(np.argwhere(np.ma.getmaskarray(value))[0], None)
            raise ValueError(f"{name} has a masked value{where}")
        if not (type(value) is np.memmap or is_sparse(value) or is_dask(value)):
            try:
                value = np.asarray(value)
            except ValueError:
                raise ValueError(f"{name} has rows of different lengths") from None
    if value.dtype.kind == "O" and isinstance(value, np.ndarray):
        value = _from_objects(value, name)
    if value.dtype.kind not in "fiub":
        kind = {"c": "complex numbers", "M": "dates", "m": "durations", "U": "text", "S": "text"}
        found = kind.get(value.dtype.kind, f"values of type {value.dtype}")
        raise TypeError(f"{name} must hold real numbers, not {found}")
    return value, names


def _from_objects(values: Any, name: str) -> Array:
    def refused(kind: type) -> bool:
        odd = (str, bytes, np.complexfloating, np.datetime64, np.timedelta64)
        return issubclass(kind, odd) or not hasattr(kind, "__float__")

    if any(map(refused, set(map(type, values.flat)))):
        index, value = next((i, v) for i, v in np.ndenumerate(values) if refused(type(v)))
        raise TypeError(f"{name} must hold real numbers, but has {value!r}{_place(index, None)}")
    return values.astype(np.float64)


def is_native(X: Any) -> bool:
    """Whether the engine can read this matrix where it lies."""
    if not (X.dtype == FLOAT64 or X.dtype == FLOAT32) or not X.flags.aligned:
        return False
    return X.flags.forc or (min(X.shape) > 1 and X.itemsize in X.strides)


def native(X: Any) -> Any:
    """A float32 or float64 matrix with dense rows or columns, or a canonical CSR or CSC array."""
    X = X[:] if type(X) is LazyRows else X
    dtype = FLOAT32 if X.dtype.type is np.float32 else FLOAT64
    if isinstance(X, np.ndarray):
        return np.asarray(X) if is_native(X) else np.array(X, dtype)
    if not is_sparse(X):
        return X
    from scipy import sparse

    kind = sparse.csc_array if X.format == "csc" else sparse.csr_array
    if type(X) is not kind or X.dtype != dtype:
        X = kind(X.astype(dtype, copy=False))
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def is_plain(X: Any) -> bool:
    """Whether this is the commonest kind of array, which needs no conversion and is not empty."""
    if type(X) is not np.ndarray or not (X.dtype is FLOAT64 or X.dtype is FLOAT32):
        return False
    flags = X.flags
    return flags.forc and flags.aligned and X.size > 0


def as_columns(X: Any, name: str, may_be_empty: bool = False) -> Any:
    """X as a matrix with rows and columns; one dimension is one column."""
    if X.ndim == 1:
        X = X[:, None] if not is_sparse(X) else X.reshape(-1, 1)
    if X.ndim != 2:
        raise ValueError(f"{name} must have one or two dimensions, but has shape {X.shape}")
    if 0 in X.shape[may_be_empty:]:
        raise ValueError(f"{name} has no {'columns' if X.shape[0] else 'rows'}")
    return X


def read_rows(X: Any, D: int, names: Names | None) -> Any:
    """New rows for a model of D features. One dimension is one row, unless D is 1."""
    if type(X) is np.ndarray and X.shape[1:] == (D,) and X.dtype is FLOAT64:
        return X
    if names is not None and D > 1 and hasattr(type(X), "reindex") and X.ndim == 1:
        X = X.to_frame().T  # one row of a pandas frame: its labels are the columns
    X, _ = read(X, "X", names)
    if X.ndim < 2:
        X = X.reshape((1, -1) if D > 1 else (-1, 1))
    if X.ndim != 2 or X.shape[1] != D:
        raise ValueError(f"X has shape {X.shape}, but the model has {D} columns")
    return X


def read_floats(value: Any, name: str) -> Array:
    """A small argument, as a contiguous float64 array of the rank that it has."""
    if type(value) is not np.ndarray or value.dtype is not FLOAT64:
        value = dense(read(value, name)[0])
    return np.asarray(value, np.float64, order="C")


def _place(index: Any, names: Names | None) -> str:
    if len(index) < 2:
        return f" in row {index[0]}" if len(index) else ""
    column = repr(names[index[1]]) if names else index[1]
    return f" in row {index[0]}, column {column}"


def in_range(X: Any) -> bool:
    """Whether all values have finite squares."""
    return (
        survey(X if type(X) is np.ndarray else X.data if is_sparse(X) else np.asarray(X))[1]
        < LARGEST
    )


def check_values(X: Any, name: str, names: Names | None = None, first_row: Any = 0) -> None:
    """Refuse NaN, infinity and values whose squares overflow, saying where the first one is.

    Rows that are not consecutive give all of their numbers as `first_row`.
    """
    if in_range(X):
        return
    X = X.tocoo() if is_sparse(X) else X
    values = X.data if is_sparse(X) else X
    limit = np.float64(LARGEST)
    flat = np.argmin((values > -limit) & (values < limit))
    if is_sparse(X):
        index = [axis[flat] for axis in X.coords]
    else:
        index = list(np.unravel_index(flat, X.shape))
    if index:
        index[0] = first_row[index[0]] if np.ndim(first_row) else first_row + index[0]
    value = values.flat[flat]
    where = _place(index, names)
    if np.isfinite(value):
        raise ValueError(f"{name} has {value:g}{where}, whose square overflows; rescale it")
    raise ValueError(f"{name} has {'NaN' if np.isnan(value) else 'infinity'}{where}")
