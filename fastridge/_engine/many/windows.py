"""A fit for each row, on the window that ends with it. No row is ever subtracted.

A window is a suffix of the rows before some pivot, and the prefix of those from it on: the
two-stack method for sliding aggregates (Tangwongsan, Hirzel and Schneider, 2017). A long window
keeps only every K-th suffix, and makes the others again, so its memory grows as its square root.
"""

import math
from typing import NamedTuple

import numpy as np

from ..runtime import Job, Team, device, inline, pool, routine, sig, simd, tasks
from ..runtime.cpu import LANES
from ..runtime.scheduler import STOP, THREAD_ID
from ..runtime.simd import pointer_to
from ..runtime.views import Array, at, ceil_div, view
from . import finish, moments, numbers, records
from .batch import batch_at, batch_size
from .moments import COUNT, means_of, row_start
from .numbers import Numbers, high, offset
from .records import PENDING, Model, Results, Rows, Table, row_at, weight_of

FORGOTTEN = 1075.0  # half-lives, after which a weight is 0 in float64
STACK_VALUES = 1 << 17  # of suffixes, that stay in cache


class Window(NamedTuple):
    """Times are in one of the two vectors, by row. With both empty, they are the positions."""

    whole_times: sig.I64Vector
    real_times: sig.F64Vector
    length: float  # or infinity
    half_life: float  # likewise
    min_rows: int


class Work(NamedTuple):
    spans: sig.I64Matrix  # (tasks, 2): the first position of each task, and its stop
    copies: int  # of the moments: 2 if the standard errors need those with the fading squared
    height: int  # K
    memory: sig.F64Matrix  # from `thread_memory`


class _Scan(NamedTuple):
    rows: Rows
    window: Window
    m: int
    copies: int
    size: int  # of all the copies
    rate: float  # the fading over a time of 1
    row: Numbers
    step: Numbers


@inline
def _elapsed(rows: Rows, window: Window, early: int, late: int) -> float:
    """Between two positions."""
    if len(window.whole_times):
        times = window.whole_times
        return 1.0 * (times[row_at(rows, late)] - times[row_at(rows, early)])
    if len(window.real_times):
        return window.real_times[row_at(rows, late)] - window.real_times[row_at(rows, early)]
    return 1.0 * (late - early)


@inline
def _fading(s: _Scan, early: int, late: int) -> float:
    if s.window.half_life == math.inf:
        return 1.0
    elapsed = _elapsed(s.rows, s.window, early, late)
    return s.rate if elapsed == 1 else math.exp(-math.log(2.0) * elapsed / s.window.half_life)


@device
def _first_within(rows: Rows, window: Window, first: int, last: int, reach: float) -> int:
    """The first position from `first` on that is less than `reach` before `last`."""
    stop = last
    while first < stop:
        middle = (first + stop) // 2
        if _elapsed(rows, window, middle, last) < reach:
            stop = middle
        else:
            first = middle + 1
    return first


@inline
def _add(s: _Scan, a: Numbers, decay: float, position: int, fading: float, out: Numbers) -> None:
    """out = decay·a + fading·(the row at this position)"""
    row = row_at(s.rows, position)
    weight, m = weight_of(s.rows, row), s.m
    count = 1.0 * (weight > 0)
    if count:
        records.read_row(s.rows, row, means_of(s.row, m, 1).high)
    for start in range(0, s.size, row_start(m, m)):
        moments.set_header(s.row, weight * fading, count, count * fading)
        moments.add_row(offset(a, start), decay, s.row, offset(out, start), m, s.step)
        decay, fading = decay * decay, fading * fading


@routine
def _suffixes(s: _Scan, pivot: int, stop: int, first: int, every: int, stack: Numbers) -> None:
    """Entry k gets the suffix from stop − k·every, given that in entry 0, for as far as `first`."""
    for position in range(stop - 1, first - 1, -1):
        k = ceil_div(stop - position, every)
        before = k - 1 if (stop - position - 1) % every == 0 else k
        fading = _fading(s, position, pivot - 1)
        _add(s, offset(stack, before * s.size), 1.0, position, fading, offset(stack, k * s.size))


@device
def _copy(source: Numbers, out: Numbers, size: int) -> None:
    for i in range(0, size, simd.lanes(high(out))):
        numbers.store(out, i, numbers.load(source, i))


@routine
def _scan(
    team: Team,
    rows: Rows,
    table: Table,
    window: Window,
    model: Model,
    out: Results,
    job: Work,
    task: int,
    work: Numbers,
) -> None:
    """Fit the positions of a task that are PENDING."""
    D, m, K, starts = rows.X.cols, rows.X.cols + rows.Y.cols, job.height, table.starts
    one, status = row_start(m, m), pointer_to(out.status)
    size, b = job.copies * one, batch_at(work, D, m, window.half_life < math.inf, job.copies)
    row = offset(work, batch_size(D, m, job.copies))
    rate = math.exp(-math.log(2.0) / window.half_life)
    s = _Scan(rows, window, m, job.copies, size, rate, row, offset(row, one))
    prefix, whole = offset(row, 2 * one), offset(row, 2 * one + size)
    fine, coarse = offset(whole, size), offset(whole, (K + 2) * size)
    reach = window.length if window.length < math.inf else FORGOTTEN * window.half_life
    position, stop, used = job.spans[task, 0], job.spans[task, 1], 0
    group = _group_of(starts, position)
    while position < stop:
        end, wanted = min(stop, starts[group + 1]), position
        start = pivot = _first_within(rows, window, starts[group], position, reach)
        block = -1  # the one that `fine` holds
        moments.clear(prefix, size)
        for i in range(starts[group], start if window.length == math.inf else 0):
            high(prefix)[COUNT] += weight_of(rows, row_at(rows, i)) > 0
        for i in range(start, end):
            while not _elapsed(rows, window, start, i) < window.length:
                start += 1
            if start > pivot:
                pivot, block = i, -1
                moments.clear(prefix, size)
                _suffixes(s, pivot, pivot, pivot - (pivot - start - 1) // K * K, K, coarse)
            _add(s, prefix, _fading(s, max(i - 1, start), i), i, 1.0, prefix)
            fit = row_at(rows, i)
            if i < wanted or status[fit] != PENDING:
                continue
            found = prefix
            if start < pivot:
                if block != (pivot - start - 1) // K:
                    block = (pivot - start - 1) // K
                    _copy(offset(coarse, block * size), fine, size)
                    _suffixes(s, pivot, pivot - block * K, start, 1, fine)
                suffix = offset(fine, (pivot - block * K - start) * size)
                found, decay = whole, _fading(s, pivot - 1, i)
                for k in range(0, size, one):
                    moments.merge(
                        offset(suffix, k), decay, offset(prefix, k), offset(whole, k), m, s.step
                    )
                    decay *= decay
            if high(found)[COUNT] < window.min_rows:
                records.leave_empty(out, fit, int(high(found)[COUNT]))
                continue
            for k in range(0, size, one):
                moments.to_lane(offset(found, k), m, offset(b.S, k * LANES + used))
            b.fits[used], used = fit, used + 1
            if used == LANES:
                finish.ridge(b, used, model, out)
                used = 0
                if team.job[STOP]:
                    return
        position, group = end, group + 1
    finish.ridge(b, used, model, out)


@device
def _group_of(starts: Array, position: int) -> int:
    first, last = 0, len(starts) - 1
    while first + 1 < last:
        middle = (first + last) // 2
        first, last = (middle, last) if starts[middle] <= position else (first, middle)
    return first


@Job
def _fit_windows(
    team: Team,
    data: sig.FloatMatrix,
    table: Table,
    window: Window,
    model: Model,
    out: Results,
    job: Work,
) -> None:
    rows = records.rows_of(data, table, np.float32(0))
    work = at(view(job.memory), team.private[THREAD_ID], 0)
    for task in tasks(team, len(job.spans)):
        _scan(team, rows, table, window, model, out, job, task, work)


@Job
def _fit_hard_windows(
    team: Team,
    data: sig.FloatMatrix,
    table: Table,
    window: Window,
    model: Model,
    out: Results,
    job: Work,
) -> None:
    rows = records.rows_of(data, table, np.float32(0))
    work = numbers.halves(
        at(view(job.memory), team.private[THREAD_ID], 0), job.memory.shape[1] // 2
    )
    for task in tasks(team, len(job.spans)):
        _scan(team, rows, table, window, model, out, job, task, work)


def row_flops(m: int, doubled: bool) -> float:
    """Of one row's fit, at the register tile's rate."""
    return (m + 8.0) ** 3 * (1 + 5 * doubled)


def work_size(D: int, m: int, copies: int, longest: int) -> tuple[int, int]:
    """K, and the numbers that each thread needs, for windows of at most `longest` rows."""
    size = copies * row_start(m, m)
    K = min(longest, max(math.isqrt(longest), STACK_VALUES // size))
    states = 2 * row_start(m, m) + (K + longest // K + 6) * size
    return K, batch_size(D, m, copies) + states


def fit_windows(
    X: Array,
    table: Table,
    window: Window,
    model: Model,
    out: Results,
    spans: Array,
    longest: int,
    doubled: bool,
) -> None:
    """Fit what is PENDING in these spans of positions, in float64 or else in double-double."""
    D, m = X.shape[1], X.shape[1] + table.Y.shape[1]
    copies = 1 + (out.statistics.size > 0 and window.half_life < math.inf)
    flops = float(np.diff(spans).sum()) * row_flops(m, doubled)
    K, size = work_size(D, m, copies, longest)
    job = Work(spans, copies, K, records.thread_memory(pool.count(flops), size, doubled))
    pool.run(
        _fit_hard_windows if doubled else _fit_windows, flops, X, table, window, model, out, job
    )


@Job
def _forecast(
    team: Team, data: sig.FloatMatrix, table: Table, fits: Results, out: sig.F64Matrix, parts: int
) -> None:
    (N, D), T, order, starts = data.shape, out.shape[1], table.order, table.starts
    for task in tasks(team, parts):
        group = _group_of(starts, task * N // parts)
        for position in range(task * N // parts, (task + 1) * N // parts):
            while starts[group + 1] <= position:
                group += 1
            row, earlier = position, max(position - 1, 0)
            if len(order):
                row, earlier = order[row], order[earlier]
            for t in range(T):
                value = fits.intercept[earlier, t] if position > starts[group] else math.nan
                for j in range(D):
                    value += data[row, j] * fits.coef[earlier, j * T + t]
                at(view(out), row, t)[0] = value


def forecast(X: Array, table: Table, fits: Results) -> Array:
    """(N, T): each row by the fit at the position before it in its group."""
    out, flops = np.empty(fits.intercept.shape), pool.BYTE * 24.0 * fits.coef.size
    pool.run(_forecast, flops, X, table, fits, out, pool.count(flops))
    return out
