"""A label or a time for each row, from an array or a column of a frame."""

import datetime
import re
from typing import Any, NamedTuple

import numpy as np

from .._engine.many.labels import counting_sort
from .._typing import Array
from . import frames
from .arguments import in_feature_order, number

NONE = np.empty(0, np.int64)
MAX_CODES_PER_ROW = 4  # integer labels that span no more are their own codes
UNITS = {"w": "W", "d": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us", "ns": "ns"}
CHOSEN_UNITS = "Y", "M", "W", "D", "h", "m"  # a finer one may be an accident of the library


class Groups(NamedTuple):
    labels: Array | None  # sorted
    order: Array  # the rows, group by group; empty if they are so already
    starts: Array  # (groups + 1,) in that order

    def rows(self, first: int, stop: int) -> Array:
        return self.order[first:stop] if len(self.order) else np.arange(first, stop)


def values_of(column: Any) -> Array:
    column = (
        column.to_series() if hasattr(type(column), "get_loc") and column.nlevels == 1 else column
    )
    if np.ma.is_masked(column):
        column = np.where(column.mask, np.array(None), column.data)
    return frames.labels_of(column) if frames.is_frame(column) else np.asarray(column)


def _column(column: Any, name: str, N: int) -> Array:
    values = values_of(column)
    if values.shape != (N,):
        raise ValueError(f"X has {N} rows, but {name} has shape {values.shape}")
    return values


def _is_missing(label: Any) -> bool:
    return label is None or (not isinstance(label, str) and str(label) in ("nan", "<NA>", "NaT"))


def _refuse_missing(is_missing: Array, name: str) -> None:
    if is_missing.any():
        raise ValueError(f"{name} has a missing value in row {is_missing.argmax()}")


def coded(column: Any, name: str, N: int) -> tuple[Array, Array]:
    """The distinct labels in order, and the place among them of each row's."""
    column = column.compute() if frames.is_dask_frame(column) else column
    if (
        frames.is_frame(column)
        and np.shape(column) == (N,)
        and (found := frames.factorised(column))
    ):
        labels, codes = values_of(found[0]), found[1]
        _refuse_missing(codes < 0, name)
    else:
        labels, codes = _column(column, name, N), None
        if labels.dtype.kind == "O":
            _refuse_missing(np.fromiter(map(_is_missing, labels), bool, N), name)
        _refuse_missing(labels != labels, name)
    try:
        labels, places = np.unique(labels, return_inverse=True)
    except TypeError:
        raise ValueError(f"{name} has labels of different types, which cannot be sorted") from None
    return labels, places if codes is None else places[codes]


def read_groups(by: Any, N: int) -> Groups:
    if by is None:
        return Groups(None, NONE, np.array([0, N]))
    is_whole = str(getattr(by, "dtype", "")).lower().startswith(("int", "uint"))
    if is_whole and (values := _column(by, "by", N)).dtype.kind in "iu":
        least, most = int(values.min()), int(values.max())
        if most - least < MAX_CODES_PER_ROW * N and most < 2**63:
            order, starts = counting_sort(np.asarray(values, np.int64), least, most - least + 1)
            used = np.flatnonzero(np.diff(starts))
            return Groups((used + least).astype(values.dtype), order, np.append(starts[used], N))
    labels, codes = coded(by, "by", N)
    return Groups(labels, *counting_sort(np.asarray(codes, np.int64), 0, len(labels)))


def read_times(times: Any, groups: Groups, N: int) -> Array:
    """As int64, float64, or NumPy's datetimes or durations."""
    values = _column(times, "times", N)
    if values.dtype.kind == "O":
        _refuse_missing(np.equal(values, np.array(None)), "times")
        is_date = isinstance(values[0], datetime.date | np.datetime64)
        values = np.array(values.tolist(), "datetime64" if is_date else None)
    if values.dtype.kind not in "Mmfiu":
        raise TypeError(f"times must be numbers or datetimes, not values of type {values.dtype}")
    _refuse_missing(~np.isfinite(values), "times")
    kinds = {"f": np.float64, "i": np.int64, "u": np.int64}
    values = np.ascontiguousarray(
        values, kinds.get(values.dtype.kind, values.dtype.newbyteorder("="))
    )
    ordered = values[groups.order] if len(groups.order) else values
    falls = ordered[1:] < ordered[:-1]
    falls[groups.starts[1:-1] - 1] = False
    if falls.any():
        early, late = groups.rows(int(falls.argmax()), int(falls.argmax()) + 2)
        within = "" if groups.labels is None else " within each label of by"
        raise ValueError(f"times must be sorted{within}, but row {late} is before row {early}")
    return values


def read_duration(value: Any, name: str, times: Array | None) -> float:
    """In the units of `times`, or in rows. None is infinite."""
    if value is None:
        return np.inf
    is_duration = isinstance(value, str | datetime.timedelta | np.timedelta64)
    if times is None or times.dtype.kind not in "Mm":
        if is_duration:
            raise ValueError(f"{name}={value!r} is a duration, so it needs datetimes as times")
        return number(value, name, zero=False)
    unit, step = np.datetime_data(times.dtype)
    if not is_duration and unit in CHOSEN_UNITS:
        return number(value, name, zero=False)
    if isinstance(value, str) and (found := re.fullmatch(r"(\d+) ?([a-zA-Z]+)", value)):
        known = UNITS.get(found[2] if len(found[2]) > 1 else found[2].lower())
        value = np.timedelta64(int(found[1]), known) if known else value  # type: ignore[call-overload]
    if isinstance(value, str) or not is_duration or unit in "YM":
        wanted = "a number" if unit in "YM" else f"a timedelta, or a count of {', '.join(UNITS)}"
        example = "" if unit in "YM" else ' such as "30d"'
        raise ValueError(
            f"With times of {times.dtype}, {name} must be {wanted}{example}, not {value!r}"
        )
    value = value.to_timedelta64() if hasattr(value, "to_timedelta64") else np.timedelta64(value)
    return number(float(value / np.timedelta64(step, unit)), name, zero=False)  # type: ignore[call-overload]


def read_feature_groups(given: Any, D: int, names: frames.Names | None) -> Array:
    """(D,) codes from 0. A column that a mapping leaves out is a group of its own."""
    if isinstance(given, str) and given == "each":
        return np.arange(D)
    labels = in_feature_order(given, "feature_groups", names, lambda _: object())
    labels = labels if isinstance(labels, list | tuple) else values_of(labels).tolist()
    if (
        not isinstance(labels, list | tuple)
        or len(labels) != D
        or any(isinstance(v, list) for v in labels)
    ):
        raise ValueError(f'feature_groups must be a label for each of the {D} features, or "each"')
    if missing := [j for j, label in enumerate(labels) if _is_missing(label)]:
        raise ValueError(f"feature_groups has a missing label for column {missing[0]}")
    codes: dict[Any, int] = {}
    return np.array([codes.setdefault(label, len(codes)) for label in labels])
