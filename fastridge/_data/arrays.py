"""From whatever the caller holds to arrays that the engine can read."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._engine.blas.scan import extrema
from .._engine.runtime.views import Array
from .frames import Names, is_frame, is_labelled, is_real, positions, read_frame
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


def read(
    value: Any, name: str, columns: Names | None = None, first_row: int = 0
) -> tuple[Any, Names | None]:
    """A real NumPy, sparse or Dask array of any dtype and rank, and its column names if any.

    `first_row` places a block within the whole, for messages.
    """
    names = None
    if type(value) is not np.ndarray:
        if is_frame(value):
            value, names = read_frame(value, name, columns)
        if hasattr(type(value), "dims") and is_dask(getattr(value, "data", None)):
            value = value.data  # xarray over Dask, which stays lazy
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            index = np.argwhere(np.ma.getmaskarray(value))[0]
            index[:1] += first_row
            raise ValueError(f"{name} has a masked value{_place(index, None)}")
        if is_sparse(value):
            value = checked_sparse(value, name)
        elif not (type(value) is np.memmap or is_dask(value)):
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


def read_local(value: Any, name: str) -> Any:
    """The values of `read`, with a Dask array computed. `np.asarray` would drop its mask."""
    value, _ = read(value, name)
    return read(value.compute(), name)[0] if is_dask(value) else value


def checked_sparse(X: Any, name: str) -> Any:
    """SciPy's constructors accept indices out of range, which compiled code would follow."""
    try:
        if X.format == "coo":  # this constructor does check, but the indices may have changed since
            return type(X)((X.data, X.coords), shape=X.shape)
        X = X if X.format in ("csr", "csc", "bsr") else X.tocsr()
        checked = copy.copy(X)  # checking also trims the arrays, and gives the indices one dtype
        checked.check_format()
        if not checked.nnz and checked.indptr.any():  # which SciPy does not look at
            raise ValueError("indptr must be a non-decreasing sequence")
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from None
    for part in "data", "indices", "indptr":
        setattr(checked, part, np.require(getattr(checked, part), requirements=["C", "A"]))
    return checked


def _from_objects(values: Any, name: str) -> Array:
    """An array of Python numbers, such as Decimals, in float64."""
    if not all(map(is_real, set(map(type, values.flat)))):
        index, value = next((i, v) for i, v in np.ndenumerate(values) if not is_real(type(v)))
        raise TypeError(f"{name} must hold real numbers, but has {value!r}{_place(index, None)}")
    return values.astype(np.float64)


def is_narrow(X: Any) -> bool:
    """Whether X is an ordinary array of values that float32 holds exactly, as genotypes are."""
    return type(X) is np.ndarray and X.itemsize <= 2


def is_unit_stride(X: Any) -> bool:
    """Whether the engine can read this matrix in place: aligned floats, with one unit stride."""
    if not (X.dtype == FLOAT64 or X.dtype == FLOAT32) or not X.flags.aligned:
        return False
    return X.flags.forc or (min(X.shape) > 1 and X.itemsize in X.strides)


def as_unit_stride(X: Any) -> Any:
    """X as the engine reads it: floats with one unit stride, or a canonical CSR or CSC array.

    float32 stays so, and all else becomes float64. X is copied only if need be.
    """
    X = X[:] if type(X) is LazyRows else X
    dtype = FLOAT32 if X.dtype.type is np.float32 else FLOAT64
    if isinstance(X, np.ndarray):
        return np.asarray(X) if is_unit_stride(X) else np.array(X, dtype)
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


def is_contiguous_float(X: Any) -> bool:
    """Whether X is a contiguous, aligned, non-empty ndarray of float32 or float64."""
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
    if names is not None and D > 1 and is_labelled(X) and X.ndim == 1:
        X = X.to_frame().T  # one row of a pandas frame: its labels are the columns
    if isinstance(X, Mapping) and not is_sparse(X):
        if names is None:
            raise TypeError("X can be a dict only if the model was fitted to a data frame")
        values = list(X.values())
        X = np.array([values[j] for j in positions(names, list(X), "X")], object).T
    X, _ = read(X, "X", names)
    if X.ndim < 2:
        X = X.reshape((1, -1) if D > 1 else (-1, 1))
    if X.ndim != 2 or X.shape[1] != D:
        raise ValueError(f"X has shape {X.shape}, but the model has {D} columns")
    return X


def read_floats(value: Any, name: str) -> Array:
    """A small argument, as a contiguous float64 array of the rank that it has."""
    if type(value) is not np.ndarray or value.dtype is not FLOAT64:
        value = dense(read_local(value, name))
    return np.asarray(value, np.float64, order="C")


def _place(index: Any, names: Names | None) -> str:
    """An index in words, for a message: " in row 3, column 'age'"."""
    if len(index) < 2:
        return f" in row {index[0]}" if len(index) else ""
    column = repr(names[index[1]]) if names else index[1]
    return f" in row {index[0]}, column {column}"


def in_range(X: Any) -> bool:
    """Whether all values have finite squares."""
    if type(X) is not np.ndarray:
        X = X.data if is_sparse(X) else np.asarray(X)
    return extrema(X)[1] < LARGEST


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
