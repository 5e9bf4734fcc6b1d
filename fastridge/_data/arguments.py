"""Checks of the arguments that are not data: penalties, numbers and choices."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._engine.blas.scan import extrema
from .._engine.runtime.views import Array, filled
from .arrays import read_floats
from .frames import Names, is_labelled, positions

# Made once: `int | float` would be made anew in every call.
NUMBER, WHOLE, SCALAR = (float, int), (int, np.integer), (str, int, float, np.generic)


def one_of(value: Any, name: str, choices: tuple[Any, ...]) -> Any:
    """The value, if it is one of the choices."""
    if not isinstance(value, SCALAR) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def flag(value: Any, name: str) -> bool:
    return value if type(value) is bool else bool(one_of(value, name, (True, False)))


def check_sign(values: Array, name: str, *, zero: bool = True, infinity: bool = False) -> Array:
    """Refuse negative values and NaN, and 0 or infinity unless they are allowed."""
    if values.ndim == 1 and ((least := extrema(values)[0]) > 0 or (zero and least == 0)):
        return values
    good = (values >= 0 if zero else values > 0) & (infinity or values < np.inf)
    if not good.all():
        index = np.argwhere(~good)[0].tolist()
        label = f"{name}{index}" if values.size > 1 else "it"
        sign = ("0 or more" if infinity else "not negative") if zero else "positive"
        need = sign if infinity else f"finite and {sign}"
        found = values[tuple(index)]
        text = "NaN" if np.isnan(found) else found
        raise ValueError(f"{name} must be {need}, but {label} is {text}")
    return values


def number(value: Any, name: str, *, zero: bool = True, infinity: bool = False) -> float:
    """One float that is not negative. `zero` and `infinity` say whether those are allowed."""
    if isinstance(value, NUMBER) and (value > 0 or (zero and value == 0)) and value < 1e308:
        return float(value)
    values = read_floats(value, name)
    if values.ndim:
        raise ValueError(f"{name} must be one number, but has shape {values.shape}")
    return float(check_sign(values, name, zero=zero, infinity=infinity))


def read_level(level: Any) -> float:
    if not 0 < (level := number(level, "level")) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level:g}")
    return level


def whole_number(value: Any, name: str, least: int = 1) -> int:
    """An integer that is `least` or more. A boolean is refused."""
    if isinstance(value, bool) or not isinstance(value, WHOLE) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def in_feature_order(value: Any, name: str, names: Names | None, default: Any = None) -> Any:
    """A mapping or a labelled series is matched by name. `default` fills a mapping's gaps."""
    if is_labelled(value) and names is not None:
        value = value.iloc[positions(names, list(value.index), name)]
    elif isinstance(value, Mapping):
        if names is None:
            raise TypeError(f"{name} is keyed by name, but X has no column names")
        value = (
            value
            if default is None
            else {column: default(column) for column in names} | dict(value)
        )
        positions(names, list(value), name)
        value = [value[column] for column in names]
    return value


def _by_feature(value: Any, name: str, names: Names | None, default: Any = None) -> Array:
    return read_floats(in_feature_order(value, name, names, default), name)


def per_feature(value: Any, name: str, D: int, names: Names | None, default: Any = None) -> Array:
    """One number or one for each feature, as (D,). Its sign is not checked."""
    values = _by_feature(value, name, names, default)
    if values.shape not in ((), (D,)):
        raise ValueError(f"{name} must be one number or {D}, but has shape {values.shape}")
    return np.full(D, values)


def penalty(
    value: Any,
    name: str,
    D: int,
    T: int,
    names: Names | None,
    is_std: bool = False,
    may_drop: bool = False,
) -> Array:
    """A penalty, or a prior's deviation, as a matrix that broadcasts against (D, T)."""
    if value is None or isinstance(value, NUMBER):
        return filled((1, 1), number(value or 0, name, zero=not is_std, infinity=is_std))
    values = check_sign(
        _by_feature(value, name, names), name, zero=not is_std, infinity=is_std or may_drop
    )
    if values.ndim == 1 and len(values) == T == D > 1:
        raise ValueError(
            f"{name} is ambiguous, with as many targets as features: "
            f"use shape ({D}, 1) for one per feature, or (1, {T}) for one per target"
        )
    matrix = values.reshape(-1, 1) if values.ndim < 2 else values
    if matrix.ndim > 2 or matrix.shape[0] not in (1, D) or matrix.shape[1] not in (1, T):
        raise ValueError(
            f"{name} has shape {values.shape}, but must be one number, one per feature ({D},), "
            f"one per target (1, {T}), or ({D}, {T})"
        )
    return matrix


def read_grid(grid: Any, name: str) -> int | Array:
    """A count of penalties to make, or the penalties themselves."""
    if isinstance(grid, WHOLE):
        return whole_number(grid, name)
    values = check_sign(read_floats(grid, name), name)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{name} must be a count, or a list of penalties, not {grid!r}")
    return values.copy()


def read_factors(penalty_factor: Any, D: int, names: Names | None) -> Array:
    """(D,) multipliers on the features' penalties."""
    if penalty_factor is None:
        return np.ones(D)
    factors = per_feature(penalty_factor, "penalty_factor", D, names, lambda _: 1.0)
    return check_sign(factors, "penalty_factor", infinity=True)


def read_bounds(bounds: Any, D: int, names: Names | None) -> Array:
    """(2, D). None, or a column that a mapping leaves out, has no bound."""
    if isinstance(bounds, Mapping | str) or not np.iterable(bounds) or len(list(bounds)) != 2:
        raise ValueError("bounds must be a pair (lower, upper), each one number or one per feature")
    lower, upper = (
        per_feature(end if given is None else given, "bounds", D, names, lambda _, end=end: end)
        for given, end in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    if (crossed := ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)).any():
        j = int(crossed.argmax())
        raise ValueError(
            f"bounds leave no room for column {names[j] if names else j!r}: "
            f"from {lower[j]:g} to {upper[j]:g}"
        )
    return np.array([lower, upper])


def read_columns(columns: Any, name: str) -> tuple[Any, ...]:
    """One column or several, each a position or a name."""
    several = np.iterable(columns) and not isinstance(columns, str)
    listed = tuple(
        c.item() if isinstance(c, np.generic) else c for c in (columns if several else [columns])
    )
    if not listed or not all(type(column) in (int, str, tuple) for column in listed):
        raise ValueError(f"{name} must be positions or names of columns, not {columns!r}")
    return listed


def column_positions(columns: Any, name: str, D: int, names: Names | None) -> list[int]:
    """Where each of these columns is, by name or else by position."""
    found: list[int] = []
    for column in columns:
        places = {column % D} if isinstance(column, int) and -D <= column < D else set()
        places |= {names.index(column)} if names and column in names else set()
        if len(places) > 1:
            raise ValueError(
                f"{name} takes column {column}, which is one column's name and another's position; "
                "give the columns names of text"
            )
        if not places and isinstance(column, int):
            raise ValueError(f"{name} takes column {column}, but X has {D} columns")
        if not places:
            known = "column of that name" if names else "column names"
            raise ValueError(f"{name} takes column {column!r}, but X has no {known}")
        found += places
    if len(set(found)) < len(found):
        raise ValueError(f"{name} takes a column twice, in {list(columns)}")
    return found
