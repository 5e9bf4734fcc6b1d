"""A fit for each group of rows, threaded across the groups.

Short groups are summed side by side, one in each lane. Long ones are summed one at a time: on the
register tile in float64, and row by row in double-double.
"""

from typing import NamedTuple

import numpy as np

from ..blas import syrk
from ..lapack.limits import TINY
from ..ridge import small_primal
from ..ridge.moments import centre_products, shifted_products
from ..runtime import Job, Team, device, pool, routine, scheduler, sig, simd, tasks, unrolled, views
from ..runtime.cpu import DOUBLES, LANES
from ..runtime.scheduler import STATE_SIZE, TEAM_SIZE, THREAD_ID
from ..runtime.simd import Pointer, pointer_to, where_less
from ..runtime.views import Array, View, ceil_div, dense, part, round_up
from . import finish, moments, numbers, records
from .batch import Batch, batch_at, batch_size
from .moments import COUNT, FADED, TOTAL, means_of, row_start
from .numbers import Number, Numbers, high, like, load, muladd, offset, store
from .records import Model, Results, Rows, Table, row_at, weight_of

# How groups are summed. The last also solves them, by the small fit of `solve`.
SIDE_BY_SIDE, ONE_AT_A_TIME, ALONE = range(3)
CHUNK = 1024  # rows of a long group that are gathered at once
PREFETCH_ROWS = 48


class Work(NamedTuple):
    """Which groups to fit, and how."""

    groups: sig.I64Vector
    way: int
    longest: int  # rows that are gathered at once
    per_task: int
    memory: sig.F64Matrix  # from `thread_memory`


@device
def _gather_column(source: Pointer, stride: int, rows: Pointer, count: int, out: Pointer) -> None:
    for r in range(count):
        out[r * DOUBLES] = source[rows[r] * stride]


@unrolled
def _gather_lane(rows: Rows, first: int, count: int, height: int, Z: Pointer, work: Pointer) -> int:
    """One lane of Z (m + 1, height): weights, X and Y, padded with zeros. Returns its row count."""
    X, Y, used, step = rows.X, rows.Y, 0, height * DOUBLES
    chosen = simd.recast(work, rows.order)
    for position in range(first, first + count):
        records.prefetch_row(rows, row_at(rows, min(position + PREFETCH_ROWS, X.rows - 1)))
        chosen[used] = row = row_at(rows, position)
        Z[used * DOUBLES] = weight = weight_of(rows, row)
        used += weight > 0
    for j in range(X.cols):
        column, out = j * X.col_stride, offset(Z, (j + 1) * step)
        if rows.is_single:
            _gather_column(offset(rows.singles, column), X.row_stride, chosen, used, out)
        else:
            _gather_column(offset(X.data, column), X.row_stride, chosen, used, out)
    for t in range(Y.cols):
        out = offset(Z, (X.cols + t + 1) * step)
        _gather_column(offset(Y.data, t * Y.col_stride), Y.row_stride, chosen, used, out)
    for j in range(X.cols + Y.cols + 1 if used < height else 0):
        for r in range(used, height):
            Z[j * step + r * DOUBLES] = 0.0
    return used


@device
def _weighted_sum(column: Numbers, weights: Pointer, step: int) -> Number:
    even = odd = like(column, simd.splat(0.0, weights))
    for r in range(0, step, 2 * DOUBLES):
        even = muladd(load(column, r), load(weights, r), even)
        odd = muladd(load(column, r + DOUBLES), load(weights, r + DOUBLES), odd)
    return even + odd


@unrolled
def _sum_lanes(Z: Numbers, m: int, height: int, S: Numbers) -> None:
    """Into one vector of a batch's lanes, by the corrected two-pass algorithm. `height` is even."""
    step, weights = height * DOUBLES, high(Z)
    zero = total = like(Z, simd.splat(0.0, weights))
    for r in range(0, step, DOUBLES):
        total += load(weights, r)
    store(S, TOTAL * LANES, total)
    inverse = like(Z, simd.splat(1.0, weights)) / (
        total + where_less(high(total), 1e-300, 1.0, 0.0)
    )
    rests = offset(Z, (m + 1) * step)  # the means of the centred columns
    for j in range(m):
        column = offset(Z, (j + 1) * step)
        rough = _weighted_sum(high(column), weights, step) * high(inverse)
        for r in range(0, step, DOUBLES):
            store(column, r, like(Z, load(high(column), r)) - rough)
        rest = _weighted_sum(column, weights, step) * inverse
        store(rests, j * DOUBLES, rest)
        mean = numbers.added_to(rest, numbers.Pair(rough, high(zero)))
        store(means_of(S, m, LANES), j * LANES, mean)
    for i in range(m):
        own, correction = offset(Z, (i + 1) * step), load(rests, i * DOUBLES) * total
        for j in range(0, i + 1, 4):
            p, q = offset(Z, (j + 1) * step), offset(Z, (min(j + 1, i) + 1) * step)
            u, v = offset(Z, (min(j + 2, i) + 1) * step), offset(Z, (min(j + 3, i) + 1) * step)
            a = b = c = d = zero
            for r in range(0, step, DOUBLES):
                x = load(own, r) * load(weights, r)
                a, b = muladd(x, load(p, r), a), muladd(x, load(q, r), b)
                c, d = muladd(x, load(u, r), c), muladd(x, load(v, r), d)
            for k in range(j, min(j + 4, i + 1)):
                value = a - correction * load(rests, k * DOUBLES)
                store(S, (row_start(m, i) + k) * LANES, value)
                a, b, c = b, c, d


@device
def _side_by_side(rows: Rows, starts: Pointer, b: Batch, used: int, work: Numbers) -> None:
    for first in range(0, used, DOUBLES):
        height, lanes = 2, min(DOUBLES, used - first)
        for lane in range(first, first + lanes):
            height = max(height, round_up(starts[b.fits[lane] + 1] - starts[b.fits[lane]], 2))
        chosen = offset(high(work), (b.m + 1) * (height + 1) * DOUBLES)
        for lane in range(first, first + lanes):
            start, stop = starts[b.fits[lane]], starts[b.fits[lane] + 1]
            Z = offset(high(work), lane - first)
            count = _gather_lane(rows, start, stop - start, height, Z, chosen)
            high(b.S)[COUNT * LANES + lane] = high(b.S)[FADED * LANES + lane] = count
        _sum_lanes(work, b.m, height, offset(b.S, first))


@routine
def row_by_row(rows: Rows, first: int, stop: int, S: Numbers, work: Numbers) -> None:
    """The moments of these positions. `work` has the size of two more."""
    m = rows.X.cols + rows.Y.cols
    moments.clear(S, row_start(m, m))
    moments.clear(work, row_start(m, 0))
    for position in range(first, stop):
        row = row_at(rows, position)
        if weight_of(rows, row) > 0:
            records.read_row(rows, row, means_of(work, m, 1).high)
            moments.set_header(work, weight_of(rows, row), 1.0, 1.0)
            moments.add_row(S, 1.0, work, S, m, offset(work, row_start(m, m)))


@routine
def _gather(rows: Rows, first: int, stop: int, Z: View, weights: Pointer) -> int:
    """The rows of positive weight at these positions. Returns their count."""
    used = 0
    for position in range(first, stop):
        records.prefetch_row(rows, row_at(rows, min(position + 8, rows.X.rows - 1)))
        row = row_at(rows, position)
        weights[used] = weight_of(rows, row)
        if weights[used] > 0:
            records.read_row(rows, row, views.at(Z, used, 0))
            used += 1
    return used


@device
def _chunk_size(m: int, longest: int) -> int:
    return round_up(longest * (m + 1) + 2 * DOUBLES, DOUBLES)


@device
def _next_chunk(
    rows: Rows, first: int, stop: int, memory: Array, longest: int
) -> tuple[View, View]:
    """X and Y, gathered if need be into `memory`, which then starts with their weights."""
    D, m = rows.X.cols, rows.X.cols + rows.Y.cols
    if not (rows.has_order or rows.has_weights or rows.is_single):
        count = min(stop - first, longest)
        return part(rows.X, first, 0, count, D), part(rows.Y, first, 0, count, m - D)
    Z = dense(offset(pointer_to(memory), longest), longest + 1, m)
    used = _gather(rows, first, min(stop, first + longest), Z, pointer_to(memory))
    return part(Z, 0, 0, used, D), part(Z, 0, D, used, m - D)


@routine
def on_tile(rows: Rows, first: int, stop: int, S: Pointer, memory: Array, longest: int) -> bool:
    """As `row_by_row`, in `tile_size` values of memory. False if the sums cannot be trusted."""
    m, job = rows.X.cols + rows.Y.cols, simd.stack(first, STATE_SIZE)
    n, team = m + 1, scheduler.solo(job, simd.stack(job, TEAM_SIZE))
    chunk = offset(pointer_to(memory), _chunk_size(m, longest))
    shift = offset(chunk, 2 * row_start(m, m))
    means, G = dense(offset(shift, n), 2, n), dense(offset(shift, 3 * n), n, n)
    moments.clear(S, row_start(m, m))
    for start in range(first, stop, longest):
        X, Y = _next_chunk(rows, start, stop, memory, longest)
        if X.rows:
            weights = memory[: X.rows * rows.has_weights]
            shifted_products(team, 1, X, Y, weights, shift, True, G, offset(G.data, n * n))
            if centre_products(G, shift, means, TINY):
                return False
            moments.from_products(G.data, means.data, X.rows, m, chunk)
            moments.merge(S, 1.0, chunk, S, m, offset(chunk, row_start(m, m)))
    return True


@device
def tile_size(D: int, m: int, longest: int) -> int:
    fit = max(small_primal.work_size(longest, D, m - D, 1), syrk.gram_size(m + 1, longest, 1))
    return _chunk_size(m, longest) + 2 * row_start(m, m) + (D + 1) * (m - D) + fit


@routine
def _alone(
    rows: Rows, starts: Pointer, fit: int, model: Model, out: Results, memory: Array, longest: int
) -> None:
    D, T, job = rows.X.cols, rows.Y.cols, simd.stack(fit, STATE_SIZE)
    X, Y = _next_chunk(rows, starts[fit], starts[fit + 1], memory, longest)
    weights = memory[: X.rows * rows.has_weights]
    if not X.rows:
        records.leave_empty(out, fit, 0)
        return
    team = scheduler.solo(job, simd.stack(job, TEAM_SIZE))
    W = dense(offset(pointer_to(memory), _chunk_size(D + T, longest)), T, D + 1)
    ridge = small_primal.Ridge(model.l2, 1.0, model.intercept, model.standardize)
    found = small_primal.fit_rows(team, 1, X, Y, weights, ridge, W, offset(W.data, T * (D + 1)))
    if found[0] <= model.limit and found[1] <= model.limit:
        coef = dense(offset(pointer_to(out.coef), fit * D * T), D, T)
        views.copy(views.transposed(part(W, 0, 0, T, D)), coef)
        views.copy(part(W, 0, D, T, 1), dense(offset(pointer_to(out.intercept), fit * T), T, 1))
        pointer_to(out.counts)[fit], pointer_to(out.status)[fit] = X.rows, records.PLAIN


@routine
def _fit_some(
    rows: Rows,
    starts: Pointer,
    model: Model,
    out: Results,
    job: Work,
    task: int,
    work: Numbers,
    memory: Array,
) -> None:
    """`memory` is `work` again, or its first half."""
    D, m = rows.X.cols, rows.X.cols + rows.Y.cols
    first, stop = task * job.per_task, min((task + 1) * job.per_task, len(job.groups))
    if job.way == ALONE:
        for k in range(first, stop):
            _alone(rows, starts, job.groups[k], model, out, memory, job.longest)
        return
    b, S = batch_at(work, D, m, False, 1), offset(work, batch_size(D, m, 1))
    taken = batch_size(D, m, 1) + row_start(m, m)
    for k in range(first, stop, LANES):
        used = min(LANES, stop - k)
        for lane in range(used):
            b.fits[lane] = job.groups[k + lane]
        if job.way == SIDE_BY_SIDE:
            _side_by_side(rows, starts, b, used, S)
        for lane in range(0 if job.way == SIDE_BY_SIDE else used):
            start, end = starts[b.fits[lane]], starts[b.fits[lane] + 1]
            if numbers.is_doubled(S) or not on_tile(
                rows, start, end, high(S), memory[taken:], job.longest
            ):
                row_by_row(rows, start, end, S, offset(work, taken))
            moments.to_lane(S, m, offset(b.S, lane))
        finish.ridge_or_lasso(b, used, model, out, high(S))


@Job
def _fit_groups(
    team: Team, data: sig.FloatMatrix, table: Table, model: Model, out: Results, job: Work
) -> None:
    rows, memory = records.rows_of(data, table, np.float32(0)), job.memory[team.private[THREAD_ID]]
    for task in tasks(team, ceil_div(len(job.groups), job.per_task)):
        _fit_some(rows, pointer_to(table.starts), model, out, job, task, pointer_to(memory), memory)


@Job
def _fit_hard_groups(
    team: Team, data: sig.FloatMatrix, table: Table, model: Model, out: Results, job: Work
) -> None:
    rows, memory = records.rows_of(data, table, np.float32(0)), job.memory[team.private[THREAD_ID]]
    work = numbers.halves(pointer_to(memory), len(memory) // 2)
    for task in tasks(team, ceil_div(len(job.groups), job.per_task)):
        _fit_some(rows, pointer_to(table.starts), model, out, job, task, work, memory)


def work_size(D: int, m: int, way: int, longest: int) -> int:
    """For each thread, in values of float64 or of double-double."""
    if way == ALONE:
        return tile_size(D, m, longest)
    summing = tile_size(D, m, longest)
    if way == SIDE_BY_SIDE:
        summing = (m + 2) * (longest + 3) * DOUBLES
    scratch = row_start(m, m) + max(summing, finish.lasso_size(D))
    return batch_size(D, m, 1) + scratch


def fit_groups(
    X: Array,
    table: Table,
    model: Model,
    out: Results,
    groups: Array,
    counts: Array,
    way: int,
    doubled: bool,
) -> None:
    """Fit these groups, of so many rows, in float64 or else in double-double."""
    D, m = X.shape[1], X.shape[1] + table.Y.shape[1]
    longest = max(int(counts.max()), 1)
    longest = min(longest, CHUNK) if way == ONE_AT_A_TIME else longest
    flops = (float(counts.sum()) * (m + 10) ** 2 + len(groups) * (m + 8.0) ** 3) * (1 + 7 * doubled)
    workers, size = pool.count(flops), work_size(D, m, way, longest)
    per_task = round_up(ceil_div(len(groups), max(8 * workers, int(flops / 1e8))), LANES)
    if way != SIDE_BY_SIDE:  # a few long groups are worth a thread each, with lanes left empty
        per_task = min(per_task, ceil_div(len(groups), workers))
    job = Work(groups, way, longest, per_task, records.thread_memory(workers, size, doubled))
    pool.run(_fit_hard_groups if doubled else _fit_groups, flops, X, table, model, out, job)
