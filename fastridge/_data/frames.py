"""Data frames and series, through narwhals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Names = tuple[Any, ...]


def is_frame(value: Any) -> bool:
    """Whether a value may be a frame or a series, without importing anything to find out."""
    return hasattr(type(value), "to_numpy") or hasattr(type(value), "schema")


def read_frame(value: Any, name: str, columns: Names | None = None) -> tuple[Any, Names | None]:
    """The values of a frame or series, and a frame's column names.

    With `columns`, the frame must have just those, and they are taken in that order.
    """
    import narwhals as nw

    try:
        frame = nw.from_native(value, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has repeated column names. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame; collect it first, or pass a Dask array")
    if isinstance(frame, nw.Series):
        return _numbers(frame.alias("values").to_frame(), name)[:, 0], None
    if not isinstance(frame, nw.DataFrame):
        return value, None
    names = tuple(frame.columns)
    if columns is not None and names != columns:
        frame, names = frame[:, positions(columns, names, name)], columns
    return _numbers(frame, name), names


def _numbers(frame: Any, name: str) -> Any:
    import narwhals as nw

    if frame.implementation.is_pandas():
        values = frame.to_native().to_numpy()
        if values.dtype.kind in "fiub":  # reading the schema would cost more than a small fit
            return values
    schema = frame.schema
    for column, dtype in schema.items():
        if not (dtype.is_numeric() or dtype == nw.Boolean):
            raise TypeError(f"{name} must hold real numbers, but column {column!r} is {dtype}")
    if set(schema.values()) not in ({nw.Float32}, {nw.Float64}):
        frame = frame.select(nw.all().cast(nw.Float64))
    if frame.implementation.is_pandas():
        return frame.to_native().to_numpy(np.float64, na_value=np.nan)
    return frame.to_numpy()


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
