"""From `cv` and `groups` to the rows that each fold trains and tests on."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from .._engine.runtime import workspace
from .._engine.runtime.views import Array
from . import arguments, distributed, memory, products
from .blocks import LEAST_ROWS, MADE_VALUES
from .dataset import Dataset
from .dealt import DealtRows, deal, interleaved
from .gathered import LazyRows, gather
from .labels import coded, values_of
from .moments import MomentRecord, moments_of, sums_of_the_others

GATHERED_VALUES = 1 << 18  # gathered at one time, so that they are still in cache when used

Rows = Any  # a slice, an array of row numbers, or for Dask data `DealtRows`


class Fold(NamedTuple):
    test: Rows
    train: Rows | None = None  # None: all the other rows

    def training_rows(self, N: int) -> Any:
        return np.delete(np.arange(N), self.test) if self.train is None else self.train


def is_partition(folds: list[Fold], N: int) -> bool:
    """Whether each row is tested once, by a model of all the other folds.

    Then one pass gives each fold's moments, and their sums give every training set's.
    """
    if any(fold.train is not None for fold in folds):
        return False
    if all(isinstance(fold.test, slice | DealtRows) for fold in folds):
        return len(folds) > 1
    tested = np.zeros(N, bool)
    for fold in folds:
        tested[fold.test] = True
    return sum(len(fold.test) for fold in folds) == N and bool(tested.all())


def held_out_rows(data: Dataset, fold: Fold) -> Dataset:
    """A fold's test rows. Those of a large X are only gathered as their blocks are visited."""
    rows = fold.test
    if isinstance(rows, DealtRows):
        weights = None if data.weights is None else rows.of(data.weights)
        return replace(data, X=rows.of(data.X), Y=rows.of(data.Y), weights=weights)
    if _is_gathered(data, rows) and data.X.size > MADE_VALUES:
        return data.take(rows, LazyRows(data.X, rows))
    return data.take(rows, gather(data.X, rows))


def _is_gathered(data: Dataset, rows: Rows) -> bool:
    """Whether taking these rows of X means copying scattered rows of a dense array."""
    return isinstance(data.X, np.ndarray) and not isinstance(rows, slice)


def held_out_blocks(data: Dataset, folds: list[Fold]) -> Iterator[tuple[int, Dataset]]:
    """The test rows in blocks, each with its fold's index.

    The folds take turns, so that dealt rows are read in one sweep down X.
    """
    if not _is_gathered(data, folds[0].test):
        yield from enumerate(data.take(fold.test) for fold in folds)
        return
    size = max(GATHERED_VALUES // data.X.shape[1], 4 * min(data.D, LEAST_ROWS))  # to repay a merge
    for start in range(0, max(len(fold.test) for fold in folds), size):
        for f, fold in enumerate(folds):
            if len(rows := fold.test[start : start + size]):
                yield f, data.take(rows, gather(data.X, rows))


def moments_by_fold(
    data: Dataset, folds: list[Fold]
) -> tuple[MomentRecord, list[MomentRecord], list[MomentRecord]]:
    """The moments of all the rows, of each fold's test rows, and of its training rows."""
    size = 4 * 8.0 * len(folds) * data.D * (data.D + data.T)
    memory.require_memory(size, "Cross-validation with so many folds", "Use fewer folds.")
    if isinstance(folds[0].test, DealtRows):  # each chunk has rows of every fold, and is read once
        tested = data.fold(partial(_dealt_moments, folds), lambda a, b: list(map(add, a, b)))
    else:
        tested = []
        for f, block in held_out_blocks(data, folds):
            if f < len(tested):
                tested[f] += moments_of(block)
            else:
                tested.append(moments_of(block))
    trained = sums_of_the_others(tested)
    return trained[0] + tested[0], tested, trained


def _dealt_moments(folds: list[Fold], block: Dataset) -> list[MomentRecord]:
    """The moments of each fold's test rows within one block."""
    masks = (fold.test.mask(block.first_row, block.first_row + block.N) for fold in folds)
    return [moments_of(held_out_rows(block, Fold(np.flatnonzero(mask)))) for mask in masks]


def squares_from_moments(
    test: MomentRecord, W: Array, targets: Array, biases: Array
) -> tuple[Array, Array]:
    """Σ weights·e² over the test rows for each column of W (D, K), and its scale for rounding.

    Column k predicts `targets[k]`, and its errors e have the mean `biases[k]`. The scale is the
    size of the terms that cancel in the sum.
    """
    explained = np.einsum("jk,jk->k", W, 2 * test.xy[:, targets] - products.times(test.xx, W))
    squares = test.yy[targets] - explained + test.total * biases**2
    return squares, test.yy[targets] + np.einsum("j,jk,jk->k", test.xx.diagonal(), W, W)


def training_weights(data: Dataset, fold: Fold) -> Any:
    """Weights (N,) that are 0 outside a fold's training rows, so that X need not be copied."""
    if isinstance(fold.test, DealtRows):
        counts = 1.0 - fold.test.lazy_mask(data.X)
    elif data.is_distributed and isinstance(fold.test, slice):
        counts = distributed.all_but(fold.test, data.X)
    elif fold.train is None:
        counts = workspace.empty(data.N)
        counts.fill(1)
        counts[fold.test] = 0
    else:
        counts = np.bincount(fold.train, minlength=data.N).astype(np.float64)
    return counts if data.weights is None else data.weights * counts


def count_of(data: Dataset, rows: Rows) -> int:
    return len(range(data.N)[rows] if isinstance(rows, slice) else rows)


def _weights_at(data: Dataset, rows: Rows) -> Any:
    return rows.of(data.weights) if isinstance(rows, DealtRows) else data.weights[rows]


def weight_of(data: Dataset, rows: Rows) -> float:
    """The total weight of some rows."""
    return count_of(data, rows) if data.weights is None else float(_weights_at(data, rows).sum())


def across_folds(errors: Array, weights: Array) -> tuple[Array, Array]:
    """The mean of the folds' errors, along the first axis, and its standard error as in glmnet."""
    shares = weights / weights.sum()
    mean = np.einsum("f,f...", shares, errors)
    unit = np.where(mean == 0, 1.0, mean)  # relative to it, fourth powers of y cannot overflow
    steps = errors / unit - mean / unit
    variance = np.einsum("f,f...,f...", shares / max(len(errors) - 1, 1), steps, steps)
    return mean, unit * np.sqrt(variance)


def mean_held_out(data: Dataset, folds: list[Fold], predictions: list[Any]) -> Any:
    """Each row's mean over the folds' (rows, T) predictions, or NaN. Lazy where the rows are."""
    if isinstance(folds[0].test, DealtRows):
        return interleaved([fold.test for fold in folds], predictions, data.X)
    if all(isinstance(fold.test, slice) for fold in folds) and sum(map(len, predictions)) == data.N:
        return np.concatenate(predictions)
    sums = np.zeros((data.N, data.T))
    if sum(map(len, predictions)) == data.N and is_partition(folds, data.N):
        for fold, values in zip(folds, predictions, strict=True):
            sums[fold.test] = values
        return sums
    counts = np.zeros((data.N, 1))
    for fold, values in zip(folds, predictions, strict=True):
        np.add.at(sums, fold.test, np.asarray(values))
        np.add.at(counts, fold.test, 1)
    return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)


def check_leave_one_out(data: Dataset) -> None:
    data.require_local("Leave-one-out", "Use K-fold, such as cv=5.")
    if data.count < 2:
        raise ValueError("Leave-one-out needs at least 2 rows of positive weight")


def read_shuffle(shuffle: Any, seed: Any) -> tuple[bool, int]:
    return arguments.flag(shuffle, "shuffle"), arguments.whole_number(seed, "seed", 0)


def read_folds(cv: Any, groups: Any, data: Dataset, shuffle: Any, seed: Any) -> list[Fold]:
    """`cv` is a count, a splitter or index pairs, or None to leave out each group or row.

    Folds whose test rows have no weight are dropped.
    """
    N = data.N
    shuffle, seed = read_shuffle(shuffle, seed)
    codes = None if groups is None else coded(groups, "groups", data.N)[1]
    if cv is None or isinstance(cv, int | np.integer | float | str):
        units = N if codes is None else int(codes.max()) + 1
        count = units if cv is None else arguments.whole_number(cv, "cv", 2)
        if not 2 <= count <= units:
            what = "rows" if codes is None else "groups"
            raise ValueError(f"cv needs at least {max(count, 2)} {what}, but has {units}")
        rng = np.random.default_rng(seed) if shuffle and count < units else None
        if codes is not None:
            folds = _balanced(codes if rng is None else rng.permutation(units)[codes], count)
        else:
            folds = _contiguous(N, count) if rng is None else _shuffled(data, count, rng)
    else:
        if hasattr(cv, "split"):
            labels = () if groups is None else (values_of(groups),)
            cv = cv.split(data.X, data.y, *labels)
        if not np.iterable(cv):
            raise TypeError(f"cv must be a count, a splitter or (train, test) pairs, not {cv!r}")
        folds = [_read_pair(pair, N, codes) for pair in cv]
    folds = [fold for fold in folds if weight_of(data, fold.test)]
    if not folds:
        raise ValueError("cv holds out no rows of positive weight")
    if data.weights is not None:
        _check_training_weights(data, folds)
    return folds


def _check_training_weights(data: Dataset, folds: list[Fold]) -> None:
    positive = data.count
    for fold in folds:
        if fold.train is None:
            trains = int((_weights_at(data, fold.test) > 0).sum()) < positive
        else:
            trains = weight_of(data, fold.train) > 0
        if not trains:
            raise ValueError("cv has a fold with no training rows of positive weight")


def _contiguous(N: int, count: int) -> list[Fold]:
    """As scikit-learn's KFold: the first folds take the spare rows."""
    edges = [k * (N // count) + min(k, N % count) for k in range(count + 1)]
    return [Fold(slice(*edges[k : k + 2])) for k in range(count)]


def _shuffled(data: Dataset, count: int, rng: np.random.Generator) -> list[Fold]:
    dealt = deal(data.N, count, rng)
    return [Fold(rows if data.is_distributed else rows.numbers()) for rows in dealt]


def _balanced(codes: Any, count: int) -> list[Fold]:
    """Whole groups, the largest first, each to the fold that has the fewest rows so far."""
    sizes = np.bincount(codes)
    fold_of = np.arange(len(sizes))
    loads = np.zeros(count, int)
    if count < len(sizes):
        for group in np.argsort(-sizes, kind="stable"):
            fold_of[group] = lightest = loads.argmin()
            loads[lightest] += sizes[group]
    rows = np.argsort(fold_of[codes], kind="stable")
    ends = np.bincount(fold_of[codes]).cumsum()
    return [Fold(test) for test in np.split(rows, ends[:-1])]


def _read_pair(pair: Any, N: int, codes: Any) -> Fold:
    """A fold from (train, test). Its training rows are left implicit if they are all the others."""
    if not isinstance(pair, Collection) or len(pair) != 2:
        raise ValueError("cv must give (train, test) pairs of row numbers")
    train, test = (_read_rows(rows, N) for rows in pair)
    if not len(train):
        raise ValueError("cv has a fold with no training rows")
    if codes is not None and np.isin(codes[test], codes[train]).any():
        raise ValueError(
            "cv puts a group on both sides of a fold; use a splitter that takes groups"
        )
    whole = len(train) + len(test) == N and np.bincount(np.concatenate([train, test])).max() == 1
    return Fold(test, None if whole else train)


def _read_rows(rows: Any, N: int) -> Array:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (N,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and not _are_row_numbers(rows, N)):
        raise ValueError(f"cv must give row numbers from 0 to {N - 1}")
    return rows.astype(np.intp)


def _are_row_numbers(rows: Any, N: int) -> bool:
    return rows.dtype.kind in "iu" and rows.min() >= 0 and rows.max() < N
