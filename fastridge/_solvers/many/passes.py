"""The passes of the engine over many problems. Each takes those that are still pending."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._data.dataset import Dataset
from ..._data.labels import NONE, Groups
from ..._data.memory import require_memory
from ..._engine.blas.centring import NO_WEIGHTS
from ..._engine.many import groups, records, windows
from ..._engine.many.groups import ALONE as ALONE
from ..._engine.many.groups import ONE_AT_A_TIME as ONE_AT_A_TIME
from ..._engine.many.groups import SIDE_BY_SIDE as SIDE_BY_SIDE
from ..._engine.many.records import BY_PLAN as BY_PLAN
from ..._engine.many.records import EMPTY as EMPTY
from ..._engine.many.records import Model as Model
from ..._engine.many.records import Results as Results
from ..._engine.runtime import pool
from ..._typing import Array
from ..solution import Report

REPORTS = {
    records.EMPTY: Report("too few rows"),
    records.PLAIN: Report("cholesky", solver="many"),
    records.DOUBLED: Report("double-double cholesky", solver="many"),
    records.DESCENT: Report("descent+cholesky", solver="many"),
    records.BY_PLAN: Report("as solve", solver="plan"),
}
TASKS_PER_THREAD, WARM_UP_SHARE = 8, 1 / 8  # of a task's rows, in the window before its first


class Window(NamedTuple):
    times: Array | None
    length: float
    half_life: float
    min_rows: int


def empty_results(B: int, D: int, T: int, statistics: bool) -> Results:
    table = np.empty((B, (D + 3) * T * statistics))
    status = np.zeros(B, np.uint8)
    return Results(np.empty((B, D * T)), np.empty((B, T)), table, np.zeros(B, np.int64), status)


@dataclass
class Many:
    """A fit for each group; or with a `window`, for each row."""

    data: Dataset
    groups: Groups
    window: Window | None
    model: Model
    out: Results

    @property
    def table(self) -> records.Table:
        weights = NO_WEIGHTS if self.data.weights is None else self.data.weights
        return records.Table(self.data.Y, weights, self.groups.order, self.groups.starts)

    @cached_property
    def counts(self) -> Array:
        """Of each group's rows."""
        return np.diff(self.groups.starts)

    @property
    def pending(self) -> Array:
        """The groups, or the positions of the rows."""
        if self.out.status.all():
            return NONE
        is_ordered = self.window and len(self.groups.order)
        status = self.out.status[self.groups.order] if is_ordered else self.out.status
        return np.flatnonzero(status == records.PENDING)

    def member(self, k: int) -> tuple[int, Dataset]:
        """For a group or a position: where its results go, and its rows of positive weight."""
        starts, window, fading = self.groups.starts, self.window, 1.0
        if window is None:
            fit, rows = k, self.groups.rows(*starts[k : k + 2])
        else:
            first = starts[np.searchsorted(starts, k, "right") - 1]
            rows = self.groups.rows(
                first if window.times is not None else int(max(first, k - window.length)), k + 1
            )
            times = np.arange(len(rows)) if window.times is None else window.times[rows]
            ages = (times[-1] - times).astype(np.float64)
            fit, rows, ages = rows[-1], rows[ages < window.length], ages[ages < window.length]
            fading = 0.5 ** (ages / window.half_life)
        weights = fading * (
            np.ones(len(rows)) if self.data.weights is None else self.data.weights[rows]
        )
        data = self.data.take(rows[weights > 0])
        data.weights = None if (weights == 1).all() else weights[weights > 0]
        return fit, data

    def fit_groups(self, chosen: Array, way: int, doubled: bool) -> None:
        if len(chosen):
            D, m = self.data.D, self.data.D + self.data.T
            _require_workspace(groups.work_size(D, m, way, 1), doubled)
            counts = self.counts if len(chosen) == len(self.counts) else self.counts[chosen]
            arguments = self.data.X, self.table, self.model, self.out
            groups.fit_groups(*arguments, chosen, counts, way, doubled)

    def fit_windows(self, doubled: bool) -> None:
        """The first pass, in float64, takes every row."""
        assert self.window
        (times, length, half_life, min_rows), N = self.window, self.data.N
        D, m = self.data.D, self.data.D + self.data.T
        group = int(self.counts.max())
        longest = 1 if length == np.inf else group if times is not None else int(min(length, group))
        _require_workspace(windows.work_size(D, m, 2, longest)[1], doubled)
        warm_up = min(group, longest if length < np.inf else windows.FORGOTTEN * half_life)
        spans = np.array([[0, N]])
        if doubled:  # each run of hard rows has to warm up, so those that are close are joined
            hard = self.pending
            gaps = np.flatnonzero(np.diff(hard) > min(warm_up, self.out.counts.max()))
            spans = np.c_[hard[np.append(0, gaps + 1)], hard[np.append(gaps, -1)] + 1]
        rows = int(np.diff(spans).sum())
        workers = pool.count(rows * windows.row_flops(m, doubled))
        size = max(
            rows / (TASKS_PER_THREAD * workers), min(warm_up / WARM_UP_SHARE, rows / workers)
        )
        whole = times.view(np.int64) if times is not None and times.dtype.kind != "f" else NONE
        real = NO_WEIGHTS if times is None or len(whole) else times
        window = windows.Window(whole, real, length, half_life, min_rows)
        spans = _split(spans, int(np.ceil(size)))
        windows.fit_windows(
            self.data.X, self.table, window, self.model, self.out, spans, longest, doubled
        )

    def forecast(self) -> Array:
        return windows.forecast(self.data.X, self.table, self.out)


def _require_workspace(size: int, doubled: bool) -> None:
    total = 8.0 * size * (1 + doubled) * pool.count()
    require_memory(total, "Solving these problems side by side", "Use fewer features.")


def _split(spans: Array, size: int) -> Array:
    """Into spans of at most this size."""
    counts = -(np.diff(spans)[:, 0] // -size)
    steps = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    firsts = np.repeat(spans[:, 0], counts) + size * steps
    return np.c_[firsts, np.minimum(firsts + size, np.repeat(spans[:, 1], counts))]
