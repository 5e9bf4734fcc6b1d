"""Data frames and series, through narwhals."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

Names = tuple[Any, ...]

SMALL = 1 << 14  # values that cost little to convert in vain


def is_frame(value: Any) -> bool:
    """Whether a value may be a frame or a series, without importing anything to find out."""
    return hasattr(type(value), "to_numpy") or hasattr(type(value), "schema")


def read_frame(value: Any, name: str, columns: Names | None = None) -> tuple[Any, Names | None]:
    """The values of a frame or series, and a frame's column names. A missing value becomes NaN.

    With `columns`, the frame must have just those, and they are taken in that order.
    """
    kind: type = type(value)
    reader = _direct_reader(kind)
    values, names = (reader and reader(value)) or _read_any(value, name)
    if names is None or columns is None or names == columns:
        return values, names
    return values[:, positions(columns, names, name)], columns


@cache
def _direct_reader(kind: type) -> Any:
    """Wrapping a frame in narwhals outlasts a small fit, so plain numbers go round it."""
    for package, reader in (("pandas", _read_pandas), ("polars", _read_polars)):
        module = sys.modules.get(package)
        if module is not None and issubclass(kind, (module.DataFrame, module.Series)):
            return reader
    return None


def _read_pandas(value: Any) -> tuple[Any, Names | None] | None:
    if value.ndim == 1:
        values = _pandas_numbers(value, {value.dtype})
        return None if values is None else (values, None)
    values = _pandas_block(value)
    if values is None:
        values = _pandas_numbers(value, set(value.dtypes.tolist()))
    if values is None or not value.columns.is_unique:
        return None
    return values, tuple(value.columns.tolist())


def _pandas_block(frame: Any) -> Any:
    """A small frame's values if it is one array of numbers, which spares listing its dtypes."""
    N, D = frame.shape
    if D < 2 or N * D > SMALL:
        return None
    values = frame.to_numpy()  # a read-only view, unless the columns had to be gathered
    return values if values.dtype.kind == "f" and not values.flags.writeable else None


def _pandas_numbers(value: Any, dtypes: set[Any]) -> Any:
    if any(dtype.kind not in "fiub" for dtype in dtypes):
        return None
    dtype = np.float32 if all(dtype.type is np.float32 for dtype in dtypes) else np.float64
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        return value.to_numpy(dtype)
    return value.to_numpy(dtype, na_value=np.nan)


def _read_polars(value: Any) -> tuple[Any, Names | None] | None:
    table = len(value.shape) == 2
    dtypes = value.dtypes if table else [value.dtype]
    if len(set(map(type, dtypes))) != 1 or not dtypes[0].is_float():
        return None
    return value.to_numpy(), tuple(value.columns) if table else None


def _read_any(value: Any, name: str) -> tuple[Any, Names | None]:
    import narwhals as nw

    if hasattr(value, "infer_objects"):  # a row of a mixed pandas frame holds numbers as objects
        value = value.infer_objects()
    try:
        frame = nw.from_native(value, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has repeated column names. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame; collect it first, or pass a Dask array")
    if isinstance(frame, nw.Series):
        _check_type(frame.dtype, name, "it")
        return frame.cast(nw.Float64).to_numpy(), None
    if not isinstance(frame, nw.DataFrame):
        return value, None
    if not frame.columns:
        raise ValueError(f"{name} has no columns")
    for column, dtype in frame.schema.items():
        _check_type(dtype, name, f"column {column!r}")
    return frame.select(nw.all().cast(nw.Float64)).to_numpy(), tuple(frame.columns)


def _check_type(dtype: Any, name: str, part: str) -> None:
    import narwhals as nw

    if not (dtype.is_numeric() or dtype == nw.Boolean):
        labels = dtype in (nw.Categorical, nw.Enum, nw.String)
        raise TypeError(
            f"{name} must hold real numbers, but {part} is {type(dtype).__name__}"
            + ("; encode it first, such as with one column for each category" if labels else "")
        )


def labels_of(series: Any) -> Any:
    """The values of a series, whatever their type."""
    import narwhals as nw

    return np.asarray(nw.from_native(series, allow_series=True, pass_through=True).to_numpy())


def positions(wanted: Sequence[Any], given: Sequence[Any], name: str) -> list[int]:
    """Where each wanted column is among those given. Both must have the same names."""
    place = {column: j for j, column in enumerate(given)}
    missing = [column for column in wanted if column not in place]
    if missing or len(given) != len(wanted):
        known = set(wanted)
        extra = [column for column in given if column not in known]
        raise ValueError(
            f"{name} does not match the model's columns: "
            f"missing {missing[:10]}, unexpected {extra[:10]}"
        )
    return [place[column] for column in wanted]


def check_same_index(**inputs: Any) -> None:
    """Rows of pandas objects are paired by position, which is right only if the labels agree."""
    labelled = [(k, v.index) for k, v in inputs.items() if hasattr(type(v), "reindex")]
    for name, index in labelled[1:]:
        if not index.equals(labelled[0][1]):
            raise ValueError(
                f"{labelled[0][0]} and {name} have different indexes; align them with "
                f"`.loc`, or pass `.to_numpy()` to pair their rows by position"
            )
