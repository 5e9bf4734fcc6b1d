"""How a result is laid out as a data frame: the caller's library, names and index."""

import datetime
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from .._extras import require
from .._typing import Array
from .frames import Names, is_frame, is_labelled

LIBRARIES = "pandas", "polars", "pyarrow"


class Level(NamedTuple):
    """One level of a pandas index, in a form that can be saved."""

    name: Any
    values: Array
    dtype: str


class Layout(NamedTuple):
    library: str = "pandas"
    key: Any = None  # the name of the labels
    target_names: Names | None = None
    row_index: Any = None  # of pandas rows; in a file, a tuple of `Level`

    def portable(self) -> "Layout":
        """As a file can hold it. A target's name of any other kind becomes text."""
        index, names = self.row_index, self.target_names
        if not (index is None or isinstance(index, tuple)):
            index = tuple(_level(index.get_level_values(k)) for k in range(index.nlevels))
        return self._replace(target_names=names and tuple(map(_plain_name, names)), row_index=index)

    def targets(self, T: int) -> Array:
        """(T,) their names, or else their numbers."""
        return np.fromiter(self.target_names, object) if self.target_names else np.arange(T)

    def frame(self, columns: dict[Any, Array], keys: dict[Any, Array], repeats: int = 1) -> Any:
        """`keys` join any index, whose rows each come `repeats` times."""
        if self.library != "pandas":
            import narwhals as nw

            named: Any = {str(name): values for name, values in (keys | columns).items()}
            named = {k: _of_one_type(v) if v.dtype.kind == "O" else v for k, v in named.items()}
            return nw.from_dict(named, backend=import_module(self.library)).to_native()
        require("pandas", "pandas", "pandas", "to_frame")
        import pandas as pd

        index, levels = self.row_index, []
        if isinstance(index, tuple):
            levels = [pd.Index(v, name=name).astype(kind) for name, v, kind in index]
        elif index is not None:
            levels = [index.get_level_values(k) for k in range(index.nlevels)]
        levels = [level.repeat(repeats) if repeats > 1 else level for level in levels]
        levels += [pd.Index(v, name=name, tupleize_cols=False) for name, v in keys.items()]
        index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else next(iter(levels), None)
        return pd.DataFrame(columns, index)


PLAIN = Layout()


def layout_of(X: Any, y: Any, by: Any = None, has_rows: bool = False) -> Layout:
    """`has_rows` says that the result has a row for each of X's."""
    given = [value for value in (X, y, by) if is_frame(value)]
    if not given:
        return PLAIN
    libraries = (type(value).__module__.partition(".")[0] for value in given)
    library = next((name for name in libraries if name in LIBRARIES), "pandas")
    index = next((value.index for value in given if has_rows and is_labelled(value)), None)
    return Layout(library, _name_of(by), _target_names(y), index)


def _name_of(series: Any) -> Any:
    name = getattr(series, "name", None) if is_frame(series) else None
    return None if name == "" else name


def _target_names(y: Any) -> Names | None:
    if (name := _name_of(y) if hasattr(type(y), "name") else None) is not None:
        return (name,) if len(y.shape) == 1 else None
    columns = getattr(y, "column_names" if hasattr(type(y), "column_names") else "columns", None)
    return None if columns is None else tuple(getattr(columns, "tolist", lambda: columns)())


def _plain_name(name: Any) -> Any:
    if isinstance(name, tuple):
        return tuple(map(_plain_name, name))
    return name if isinstance(name, str | int | float) else str(name)


def _of_one_type(values: Array) -> list[Any]:
    items = values.tolist()
    return items if len(set(map(type, items))) == 1 else list(map(str, items))


def plain_labels(values: Array) -> Array:
    """With no Python objects, so that they can be saved."""
    if values.dtype.kind not in "OT":
        return values
    items = values.tolist()
    is_date = all(type(item) is datetime.date for item in items)
    plain = np.array(items, "datetime64[D]" if is_date else None)
    if plain.ndim != 1 or plain.dtype.kind == "O" or plain.tolist() != items:
        raise TypeError(f"Labels such as {items[0]!r} cannot be saved; use text, numbers or dates")
    return plain


def _level(index: Any) -> Level:
    kind = str(index.dtype)
    if kind.startswith("period"):
        return Level(index.name, np.array(index.astype(str), str), kind)
    if getattr(index, "tz", None) is not None:
        in_utc = np.datetime_as_string(index.tz_convert(None).to_numpy())
        return Level(index.name, np.char.add(in_utc, "Z"), kind)
    return Level(index.name, plain_labels(np.asarray(index)), kind)


def spare_name(name: str, taken: Any) -> str:
    """For a column of ours, beside the caller's."""
    while name in taken:
        name = f"({name})"
    return name
