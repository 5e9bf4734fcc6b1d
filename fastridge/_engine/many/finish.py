"""From a batch's moments to its results."""

import math

from ..lasso import gram_cd
from ..lasso.gap import Coordinates
from ..runtime import device, routine, simd
from ..runtime.cpu import LANES
from ..runtime.simd import Pointer, offset, pointer_to
from . import errors, lanes
from .batch import Batch, prepare
from .moments import COUNT, MEANS, row_start
from .numbers import high, is_doubled
from .records import DESCENT, DOUBLED, PENDING, PLAIN, Model, Results, leave_empty


@device
def _scatter(source: Pointer, values: simd.Pointer, count: int) -> None:
    for i in range(count):
        values[i] = source[i * LANES]


@routine
def write(b: Batch, used: int, status: int, out: Results) -> None:
    """The first `used` lanes."""
    T = b.m - b.D
    for lane in range(used):
        fit, count, source = b.fits[lane], int(high(b.S)[COUNT * LANES + lane]), offset(b.out, lane)
        if not count:
            leave_empty(out, fit, 0)
            continue
        pointer_to(out.counts)[fit] = count
        pointer_to(out.status)[fit] = PENDING if b.doubt[lane] else status
        _scatter(source, offset(pointer_to(out.coef), fit * b.D * T), b.D * T)
        source = offset(source, b.D * T * LANES)
        _scatter(source, offset(pointer_to(out.intercept), fit * T), T)
        width = out.statistics.shape[1]
        _scatter(offset(source, T * LANES), offset(pointer_to(out.statistics), fit * width), width)


@device
def ridge(b: Batch, used: int, model: Model, out: Results) -> None:
    prepare(b, model)
    is_complete = lanes.solve(b, model)
    if out.statistics.shape[1]:
        if not is_complete:
            lanes.complete(b)
        errors.statistics(b, model)
    write(b, used, DOUBLED if is_doubled(b.S) else PLAIN, out)


@device
def lasso_size(D: int) -> int:
    return D * (D + 6) + gram_cd.certified_size(D)


@routine
def lasso_of(
    S: Pointer, spacing: int, m: int, units: Pointer, model: Model, out: Pointer, work: Pointer
) -> bool:
    """Coefficients (D, T) and intercepts from prepared moments, if they can be certified.

    The entries of `S`, `units` and `out` are `spacing` apart.
    """
    D = len(model.l2)
    T, xy, G = m - D, offset(work, 5 * D), offset(work, 6 * D)
    norms, w, correlation = work, offset(work, D), offset(work, 2 * D)
    c = Coordinates(D, False, norms, w, correlation, offset(work, 3 * D), offset(work, 4 * D))
    for i in range(D):
        for j in range(i + 1):
            G[i * D + j] = G[j * D + i] = S[(row_start(m, i) + j) * spacing]
        norms[i], unit = math.sqrt(G[i * D + i]), units[i * spacing]
        c.half_l1[i], c.l2[i] = model.l1[i] * math.sqrt(unit) / 2, model.l2[i] * unit
    for t in range(T):
        products = offset(S, row_start(m, D + t) * spacing)
        for j in range(D):
            xy[j] = products[j * spacing]
        yy = products[(D + t) * spacing]
        if not gram_cd.solve_certified(c, G, xy, yy if yy else 1.0, model.limit, offset(G, D * D)):
            return False
        level = S[(MEANS + D + t) * spacing]
        for j in range(D):
            out[(j * T + t) * spacing] = w[j]
            level -= w[j] * S[(MEANS + j) * spacing]
        out[(D * T + t) * spacing] = level
    return True


@device
def ridge_or_lasso(b: Batch, used: int, model: Model, out: Results, work: Pointer) -> None:
    """The lasso is only for moments in float64, and has `lasso_size` values of `work`."""
    if not len(model.l1):
        ridge(b, used, model, out)
        return
    prepare(b, model)
    for lane in range(used):
        S, units, found = offset(high(b.S), lane), offset(b.units, lane), offset(b.out, lane)
        if not (b.doubt[lane] or lasso_of(S, LANES, b.m, units, model, found, work)):
            b.doubt[lane] = 1.0
    write(b, used, DESCENT, out)
