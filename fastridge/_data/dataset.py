"""Checked training data, and the one way to visit its rows: a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from .._engine.blas.scan import extrema, widened
from .._engine.runtime.views import Array, filled
from .._errors import KERNEL_OVERFLOW
from .._progress import track
from . import arguments, arrays, distributed
from .blocks import MADE_VALUES, MOST_ROWS, FeatureMap, block_rows
from .frames import Names, check_same_index
from .layout import PLAIN, Layout, layout_of

Result = TypeVar("Result")


@dataclass(slots=True)
class Dataset:
    """Rows of X, Y and weights. A block of it is a Dataset too, in memory and with features made.

    Shapes are checked, values are not: solvers notice NaN in what they compute anyway, and then
    call `check_values` to say where it is.
    """

    X: Any  # (N, D): of unit stride, sparse, a memory map of any dtype, or Dask
    Y: Any  # (N, T): float64, unless it is a memory map or Dask
    weights: Any = None  # (N,)
    names: Names | None = None
    one_target: bool = True  # y had no axis of targets, so results have none
    features: FeatureMap | None = None  # a kernel's basis, applied to each block of X
    first_row: Any = 0  # for messages: where it starts in the caller's X, or each row's number
    holds_features: bool = False  # X holds a kernel's features, not the caller's values
    layout: Layout = PLAIN
    is_compact: bool = False  # X is float32 only to save memory, so it is owed float64's accuracy
    positive: int | None = field(default=None, init=False)  # `count`, once it is known

    @property
    def N(self) -> int:
        return self.X.shape[0]

    @property
    def D(self) -> int:
        return self.X.shape[1] if self.features is None else self.features.width

    @property
    def T(self) -> int:
        return self.Y.shape[1]

    @property
    def y(self) -> Any:
        """Y with the caller's axes."""
        return self.Y[:, 0] if self.one_target else self.Y

    @property
    def count(self) -> int:
        """The number of rows of positive weight."""
        if self.weights is None:
            return self.N
        if self.positive is None:
            lazy = arrays.is_dask(self.weights)
            self.positive = int((self.weights > 0).sum()) if lazy else extrema(self.weights)[2]
        return self.positive

    @property
    def is_distributed(self) -> bool:
        return arrays.is_dask(self.X)

    @property
    def is_in_memory(self) -> bool:
        """Whether X and Y are ordinary dense arrays."""
        return type(self.X) is type(self.Y) is np.ndarray

    @property
    def is_block(self) -> bool:
        """Whether all the rows can go to the engine as one block."""
        return self.is_in_memory and self.features is None and len(self.X) <= MOST_ROWS

    @property
    def eps(self) -> float:
        """The machine epsilon of X's dtype, which sets the precision that the answer needs."""
        return 2.0**-23 if self.X.dtype.type is np.float32 and not self.is_compact else 2.0**-52

    @property
    def row_weights(self) -> Array:
        return filled(self.N, 1.0) if self.weights is None else self.weights

    def squares(self, R: Array) -> Array:
        """(T,) the weighted sums of squares of a block's residuals (N, T)."""
        return np.einsum("i,it,it->t", self.row_weights, R, R)

    def log_weights(self) -> float:
        """The sum of the logs of those that are positive."""
        if self.weights is None:
            return 0.0
        return float(np.log(np.where(self.weights > 0, self.weights, 1)).sum())

    def take(self, rows: Any, X: Any = None) -> "Dataset":
        """Some rows, by a slice of consecutive ones or by number. `X` has them, if it is given."""
        X = self.X[rows] if X is None else X
        weights = None if self.weights is None else self.weights[rows]
        if not isinstance(self.first_row, arguments.WHOLE):
            first_row = self.first_row[rows]
        else:
            first_row = self.first_row + ((rows.start or 0) if isinstance(rows, slice) else rows)
        kept = self.names, self.one_target, self.features, first_row, self.holds_features
        return Dataset(X, self.Y[rows], weights, *kept, self.layout, self.is_compact)

    def with_targets(self, targets: Any) -> "Dataset":
        return replace(self, Y=self.Y[:, targets], layout=PLAIN)

    def loaded(self) -> "Dataset":
        """All the rows as one block: X as the engine reads it, with any `features` applied."""
        X = arrays.as_unit_stride(self.X)
        Y = np.asarray(self.Y, np.float64)
        if self.features is not None:
            arrays.check_values(X, "X", self.names, self.first_row)
            return replace(self, X=self.features(X), Y=Y, features=None, holds_features=True)
        return self if X is self.X and Y is self.Y else replace(self, X=X, Y=Y)

    def blocks(self, most: int | None = None) -> Iterator["Dataset"]:
        """Blocks of local rows, in order."""
        size = min(block_rows(self.X, self.features), most or self.N)
        if size >= self.N:
            yield self.loaded()
            return
        starts = range(0, self.N, size)
        for start in track(starts, len(starts), "rows"):
            yield self.take(slice(start, start + size)).loaded()

    def fold(
        self, function: Callable[["Dataset"], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Apply `function` to each block, and merge the results, wherever the rows live."""
        if self.is_block:
            return function(self.loaded())
        if not self.is_distributed:
            return reduce(merge, map(function, self.blocks()))
        template = replace(self, X=None, Y=None, weights=None)

        def visit(first_row: int, X: Any, Y: Any, weights: Any) -> Result:
            if weights is not None:
                weights = _checked_weights(weights, first_row)[0]
            X, Y = arrays.read(X, "X", None, first_row)[0], arrays.read(Y, "y", None, first_row)[0]
            block = replace(template, X=X, Y=Y, weights=weights, first_row=first_row)
            return block.fold(function, merge)

        return distributed.tree_fold(visit, merge, self.X, self.Y, self.weights)

    def check_values(self) -> None:
        """Refuse NaN, infinity and overflow in a block, and say where the first is."""
        if self.holds_features and not arrays.in_range(self.X):
            raise ValueError(KERNEL_OVERFLOW)
        arrays.check_values(self.X, "X", self.names, self.first_row)
        arrays.check_values(self.y, "y", None, self.first_row)

    def require_local(self, what: str, alternative: str) -> None:
        if self.is_distributed:
            raise ValueError(f"{what} cannot be distributed over a Dask array. {alternative}")


def _checked_weights(weights: Any, first_row: int = 0) -> tuple[Array, int]:
    """The weights as contiguous float64, and how many of them are positive."""
    if arrays.is_contiguous_float(weights):
        weights = weights if weights.dtype is arrays.FLOAT64 else widened(weights)
    else:
        weights, _ = arrays.read(weights, "weights", None, first_row)
        weights = np.require(weights, np.float64, ["C", "A", "E"])
    least, largest, positive = extrema(weights)
    if not (least >= 0 and largest < arrays.LARGEST):
        arrays.check_values(weights, "weights", None, first_row)
        arguments.check_sign(weights, "weights")
    return weights, positive


def wrap_contiguous(X: Any, y: Any, weights: Any) -> Dataset | None:
    """Wrap contiguous float arrays of matching shapes, with no copy. None for other input.

    The weights' values are not checked, and any of the arrays may be float32.
    """
    if not (arrays.is_contiguous_float(X) and arrays.is_contiguous_float(y)):
        return None
    if X.ndim != 2 or y.ndim not in (1, 2) or len(X) != len(y):
        return None
    usable = weights is None or (arrays.is_contiguous_float(weights) and weights.shape == (len(y),))
    if not usable:
        return None
    return Dataset(X, y[:, None] if y.ndim == 1 else y, weights, None, y.ndim == 1)


def read_dataset(
    X: Any,
    y: Any,
    weights: Any = None,
    is_linear: bool = False,
    *,
    columns: tuple[Names | None, Names | None] = (None, None),
    may_be_empty: bool = False,
) -> Dataset:
    """Check the training data of a public call. Frames must have any `columns` of X and y."""
    data = wrap_contiguous(X, y, weights)
    data = data or _converted(X, y, weights, is_linear, columns, may_be_empty)
    if data.Y.dtype is arrays.FLOAT32 and data.is_in_memory:
        data.Y = widened(data.Y)
    if weights is not None:
        if type(data.X) is np.ndarray or not data.is_distributed:
            data.weights, data.positive = _checked_weights(data.weights)
        if not (may_be_empty or data.count):
            raise ValueError("weights are all zero")
    return data


def read_errors(y_std: Any, data: Dataset) -> Array | None:
    """The squares (N, T) of known error bars."""
    if y_std is None:
        return None
    data.require_local("y_std", "Give weights instead, or compute X first.")
    stds = arguments.check_sign(arrays.read_floats(y_std, "y_std"), "y_std")
    if stds.shape not in ((), (data.N,), (data.N, data.T)):
        raise ValueError(f"y has shape {data.y.shape}, but y_std has shape {stds.shape}")
    arrays.check_values(stds.reshape(-1), "y_std")
    return np.broadcast_to(np.square(stds.T), (data.T, data.N)).T.copy()


def _converted(
    X: Any, y: Any, weights: Any, is_linear: bool, columns: Any, may_be_empty: bool
) -> Dataset:
    """Read any kind of input, and check that the shapes match."""
    check_same_index(X=X, y=y, weights=weights)
    layout, (X, names) = layout_of(X, y), arrays.read(X, "X", columns[0])
    if columns[1]:
        layout = layout._replace(target_names=columns[1])

    def beside_X(values: Any, name: str, columns: Names | None = None) -> Any:
        """Dask values stay lazy only if X is."""
        values = arrays.read(values, name, columns)[0]
        return values if arrays.is_dask(X) else arrays.read_local(values, name)

    y = beside_X(y, "y", columns[1])
    weights = None if weights is None else beside_X(weights, "weights")
    if arrays.is_dask(X):
        X, y, weights = map(distributed.with_known_sizes, (X, y, weights))
    X = arrays.as_columns(X, "X", may_be_empty)
    Y = arrays.as_columns(arrays.dense(y), "y", may_be_empty)
    if Y.shape[0] != X.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows, but y has {Y.shape[0]}")
    if weights is not None and weights.shape != (X.shape[0],):
        raise ValueError(f"X has {X.shape[0]} rows, but weights has shape {weights.shape}")
    # Linear models take their products in float64 whatever X's dtype, where kernels do not.
    is_compact = is_linear and arrays.is_narrow(X) and X.size > MADE_VALUES
    if arrays.is_dask(X):
        X, Y, weights = distributed.align(X, Y, weights)
    else:
        X = X.astype(np.float32) if is_compact else X
        X = X if type(X) is np.memmap else arrays.as_unit_stride(X)
        Y = Y if type(Y) is np.memmap else arrays.as_unit_stride(np.asarray(Y, np.float64))
    return Dataset(X, Y, weights, names, y.ndim == 1, layout=layout, is_compact=is_compact)
