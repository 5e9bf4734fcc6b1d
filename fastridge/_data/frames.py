"""Data frames and series, through narwhals."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

Names = tuple[Any, ...]
MAX_LISTED = 50  # columns in one message


def is_frame(value: Any) -> bool:
    """Whether a value may be a frame or a series, without importing anything to find out."""
    kind = type(value)
    return hasattr(kind, "to_numpy") or hasattr(kind, "schema") or is_dask_frame(value)


def is_labelled(value: Any) -> bool:
    """Whether it has pandas' labelled rows. xarray and Dask each share only one of these names."""
    return hasattr(type(value), "reindex") and hasattr(type(value), "iloc")


def is_dask_frame(value: Any) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(value, module.DataFrame | module.Series)


def is_real(kind: type) -> bool:
    """Whether objects of this type are real numbers, as Decimal and Fraction are."""
    odd = (str, bytes, np.complexfloating, np.datetime64, np.timedelta64)
    return hasattr(kind, "__float__") and not issubclass(kind, odd)


def read_frame(value: Any, name: str, columns: Names | None = None) -> tuple[Any, Names | None]:
    """The values of a frame or series, and a frame's column names. A missing value becomes NaN.

    With `columns`, the frame must have just those, and they are taken in that order.
    """
    kind: type = type(value)
    fast_reader = _fast_reader(kind)
    general_reader = _read_dask if is_dask_frame(value) else _read_any
    values, names = (fast_reader and fast_reader(value)) or general_reader(value, name)
    if names is None or columns is None or names == columns:
        return values, names
    return values[:, positions(columns, names, name)], columns


@cache
def _fast_reader(kind: type) -> Any:
    """A reader for numeric pandas or polars data, which skips narwhals; None for other types.

    It returns None if a column needs converting, or an error message.
    """
    for package, reader in (("pandas", _read_pandas), ("polars", _read_polars)):
        module = sys.modules.get(package)
        if module is not None and issubclass(kind, (module.DataFrame, module.Series)):
            return reader
    return None


def _read_pandas(value: Any) -> tuple[Any, Names | None] | None:
    if value.ndim == 1:
        values = _pandas_numbers(value, {value.dtype})
        return None if values is None else (values, None)
    values = _pandas_numbers(value, set(value.dtypes.tolist()))
    if values is None or not value.columns.is_unique:
        return None
    return values, tuple(value.columns.tolist())


def _pandas_numbers(value: Any, dtypes: set[Any]) -> Any:
    """The values as floats, with NaN where one is missing. None unless all dtypes are numeric."""
    if any(dtype.kind not in "fiub" for dtype in dtypes):
        return None
    dtype = np.float32 if all(dtype.type is np.float32 for dtype in dtypes) else np.float64
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        is_narrow = len(dtypes) == 1 and next(iter(dtypes)).itemsize <= 2
        return value.to_numpy(None if is_narrow else dtype)
    return value.to_numpy(dtype, na_value=np.nan)


def _read_polars(value: Any) -> tuple[Any, Names | None] | None:
    table = len(value.shape) == 2
    dtypes = value.dtypes if table else [value.dtype]
    if len(set(map(type, dtypes))) != 1 or not dtypes[0].is_float():
        return None
    return value.to_numpy(), tuple(value.columns) if table else None


def _read_dask(value: Any, name: str) -> tuple[Any, Names | None]:
    """A lazy Dask array, with a block for each partition."""
    from dask.dataframe.utils import make_meta

    empty, names = read_frame(make_meta(value), name)
    return value.map_partitions(_read_partition, name, names, meta=empty), names


def _read_partition(part: Any, name: str, columns: Names | None) -> Any:
    return read_frame(part, name, columns)[0]


def _read_any(value: Any, name: str) -> tuple[Any, Names | None]:
    """Read an eager frame or series through narwhals, column by column. Pass on all else."""
    import narwhals as nw

    if hasattr(value, "infer_objects"):  # a row of a mixed pandas frame holds numbers as objects
        value = value.infer_objects()
    try:
        frame = nw.from_native(value, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has repeated column names. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame; collect it first, or use Dask")
    if isinstance(frame, nw.Series):
        return _columns([frame], name, lambda _: "it")[0], None
    if not isinstance(frame, nw.DataFrame):
        return value, None
    if not frame.columns:
        raise ValueError(f"{name} has no columns")
    columns = _columns(list(frame.iter_columns()), name, lambda part: f"column {part.name!r}")
    return np.array(columns).T, tuple(frame.columns)


def _columns(parts: list[Any], name: str, label: Callable[[Any], str]) -> list[Any]:
    """The values of narwhals series, or an error that names all those which are not numbers."""
    import narwhals as nw

    columns = list(map(_numbers, parts))
    if bad := [part for part, values in zip(parts, columns, strict=True) if values is None]:
        listed = [f"{label(part)} is {type(part.dtype).__name__}" for part in bad[:MAX_LISTED]]
        listed += [f"and {len(bad) - MAX_LISTED:,} more are not"] * (len(bad) > MAX_LISTED)
        has_labels = any(part.dtype in (nw.Categorical, nw.Enum, nw.String) for part in bad)
        raise TypeError(
            f"{name} must hold real numbers, but {', '.join(listed)}"
            + "; encode it first, such as with one column for each category" * has_labels
        )
    return columns


def _numbers(series: Any) -> Any:
    """In float64, or None if they are not numbers."""
    import narwhals as nw

    dtype = series.dtype
    # With no values, as in Dask's sample of a frame, narwhals takes objects for text.
    if dtype == nw.Object or (not len(series) and getattr(series.to_native(), "dtype", 0) == "O"):
        present = ~series.is_null().to_numpy()
        objects = series.to_numpy()[present]
        if all(map(is_real, set(map(type, objects)))):
            values = np.full(len(series), np.nan)
            values[present] = objects
            return values
    is_numeric = dtype.is_numeric() or dtype == nw.Boolean
    return series.cast(nw.Float64).to_numpy() if is_numeric else None


def labels_of(series: Any) -> Any:
    """The values of a series, whatever their type."""
    import narwhals as nw

    series = series.compute() if is_dask_frame(series) else series
    return np.asarray(nw.from_native(series, allow_series=True, pass_through=True).to_numpy())


def factorised(series: Any) -> tuple[Any, Any] | None:
    """The distinct labels of a pandas or polars series, and each row's place among them, or −1.

    Their own hashing is far quicker than sorting text. None for anything else.
    """
    if is_labelled(series):
        return series.factorize()[::-1]
    if type(series).__module__.startswith("polars"):
        labels = series.drop_nulls().unique()
        labels = labels.drop_nans() if labels.dtype.is_float() else labels
        return labels, series.replace_strict(labels, np.arange(len(labels)), default=-1).to_numpy()
    return None


def positions(wanted: Sequence[Any], given: Sequence[Any], name: str) -> list[int]:
    """Where each wanted column is among those given. Both must have the same names."""
    place = {column: j for j, column in enumerate(given)}
    missing = [column for column in wanted if column not in place]
    if missing or len(given) != len(wanted):
        known = set(wanted)
        extra = [column for column in given if column not in known]
        raise ValueError(
            f"{name} does not match the model's columns: "
            f"missing {missing[:MAX_LISTED]}, unexpected {extra[:MAX_LISTED]}"
        )
    return [place[column] for column in wanted]


def several_names(names: Names | None) -> Names | None:
    """Those of the targets that new rows must match. One alone may be called anything."""
    return names if names and len(names) > 1 else None


def check_same_index(**inputs: Any) -> None:
    """Rows of pandas objects are paired by position, which is right only if the labels agree."""
    labelled = [(k, v.index) for k, v in inputs.items() if is_labelled(v)]
    for name, index in labelled[1:]:
        if not index.equals(labelled[0][1]):
            raise ValueError(
                f"{labelled[0][0]} and {name} have different indexes; align them with "
                f"`.loc`, or pass `.to_numpy()` to pair their rows by position"
            )
