"""Ridge on a whole batch at once, by LDLᵀ of the moments of [X, Y].

Each column is regressed on the features before it. For a target that is the answer. For a feature
it gives the trace of the inverse, which bounds the error; or a null vector, if nothing is left.
"""

from ..lapack.limits import EPS
from ..runtime import device, routine, simd, unrolled
from ..runtime.simd import Pointer, Vector, where_less
from .batch import Batch, constant, dot, doubt_unless_below, get, is_any, mean_of, put, row_of
from .moments import FADED, row_start
from .numbers import high, is_doubled, muladd
from .records import Model

DATA_ROUNDING = (8 * EPS) ** 2  # a column with less than this of its squares left is dependent
UNCLEAR = 100.0  # times that limit, up to which only QR on the rows can decide
MAX_GROWTH = 1e10  # in the squares of a prediction's terms, from choosing the minimum norm


@device
def term_squares(b: Batch, j: int, sizes: Pointer) -> Vector:
    """Σ V[k, j]²·sizes[k]"""
    total = simd.splat_wide(0.0, sizes)
    for k in range(min(j, b.D)):
        v = high(get(b.V, k * b.m + j))
        total = simd.muladd(v * v, get(sizes, k), total)
    return total


@unrolled
def _regress(b: Batch, j: int) -> None:
    """Make row j of L and column j of V. Row j of LD is left in `scratch`."""
    D, m, n = b.D, b.m, min(j, b.D)
    products, row = row_of(b.S, row_start(m, j)), row_of(b.L, j * D)
    for k in range(n):
        value = get(products, k) - dot(b.scratch, row_of(b.L, k * D), k)
        put(b.scratch, k, value)
        put(row, k, value * get(b.inverses, k))
    for k in range(n):
        earlier = dot(row_of(row, k + 1), row_of(b.V, k * m + k + 1), n - k - 1)
        put(b.V, k * m + j, get(row, k) - earlier)


@routine
def _factor(b: Batch, model: Model) -> tuple[Vector, Vector]:
    """Of the features. Returns the inverse's trace at unit diagonal, and the data's top share."""
    trace = share = simd.splat_wide(0.0, b.sizes)
    # What QR could not tell from rounding, as in `qr_noise`.
    noise = (simd.root(get(high(b.S), FADED)) * 4.0 + 32.0) * EPS
    for j in range(b.D):
        _regress(b, j)
        squares = get(b.S, row_start(b.m, j) + j)
        diagonal = squares + get(b.units, j) * model.l2[j]
        pivot, size = diagonal - dot(b.scratch, row_of(b.L, j * b.D), j), high(diagonal)
        put(b.sizes, j, size)
        terms = size + term_squares(b, j, b.sizes)
        floor = noise * noise * terms
        rounding = (get(b.raw, j) + term_squares(b, j, b.raw)) * DATA_ROUNDING
        # Rounding in X is no reason to drop a column whose penalty settles it.
        rounding = rounding if model.l2[j] == 0 else simd.broadcast(0.0, size)
        kept = where_less(floor + rounding, high(pivot), 1.0, 0.0)
        dropped = where_less(simd.broadcast(0.0, size), size, (kept - 1.0) * -1.0, 0.0)
        put(b.dropped, j, dropped)
        doubt_unless_below(b, floor * kept * UNCLEAR, high(pivot) * kept + (kept - 1.0) * -1.0)
        inverse = constant(1.0, b.S) * kept / (pivot * kept + (kept - 1.0))
        put(b.inverses, j, inverse)
        trace += terms * high(inverse) + dropped * 1e30
        own = high(squares) / size
        share = where_less(share, own, own, share)
    return trace, share


@device
def complete(b: Batch) -> None:
    """Give V its diagonal of −1 and its zeros, so that [X, Y]·(column j) is minus its residual."""
    for k in range(b.D):
        for j in range(k + 1):
            put(b.V, k * b.m + j, constant(-1.0 if j == k else 0.0, b.V))


@routine
def _minimum_norm(b: Batch) -> None:
    """Project each null vector out of the other columns of V, by modified Gram–Schmidt."""
    D, m = b.D, b.m
    complete(b)
    for t in range(D, m):
        put(b.sizes, t, get(b.raw, t) + term_squares(b, t, b.raw))
    for j in range(D):
        dropped = get(b.dropped, j)
        if not is_any(dropped):
            continue
        # Along a column such as a timestamp, rounding decides whether the least norm is worth it.
        raw, centred = get(b.raw, j) + term_squares(b, j, b.raw), get(b.sizes, j)
        doubt_unless_below(
            b, raw * dropped, (centred + term_squares(b, j, b.sizes)) * MAX_GROWTH + 1e-300
        )
        squares = constant(0.0, b.V)
        for k in range(j + 1):
            put(b.scratch, k, get(b.V, k * m + j) * get(b.units, k))
            squares = muladd(get(b.scratch, k), get(b.V, k * m + j), squares)
        scale = constant(1.0, b.V) * dropped / (squares * dropped + (dropped - 1.0))
        for other in range(m):
            along = constant(0.0, b.V)
            for k in range(j + 1 if other != j else 0):
                along = muladd(get(b.scratch, k), get(b.V, k * m + other), along)
            along *= scale
            for k in range(j + 1):
                put(b.V, k * m + other, get(b.V, k * m + other) - get(b.V, k * m + j) * along)
    for t in range(D, m):
        doubt_unless_below(b, term_squares(b, t, b.raw), get(b.sizes, t) * MAX_GROWTH + 1e-300)


@routine
def solve(b: Batch, model: Model) -> bool:
    """Fill in the coefficients and intercepts. Returns whether V has been completed."""
    D, m, T = b.D, b.m, b.m - b.D
    trace, share = _factor(b, model)
    for j in range(D, m):
        _regress(b, j)
        if not is_doubled(b.S):
            # Sums lose more the longer they are, and a y nearly orthogonal to X magnifies that.
            growth = simd.root(get(high(b.S), FADED)) / 16.0 + 1.0
            yy = high(get(b.S, row_start(m, j) + j)) * share
            growth += simd.root(yy / (term_squares(b, j, b.sizes) + 1e-300))
            doubt_unless_below(b, trace * growth, simd.broadcast(model.limit, trace))
    is_singular = is_doubled(b.S) and is_any(where_less(trace, 1e30, 0.0, 1.0))
    if is_singular:
        _minimum_norm(b)
    for t in range(T):
        level = mean_of(b.S, m, D + t)
        for k in range(D):
            w = get(b.V, k * m + D + t)
            put(b.out, k * T + t, w)
            level -= w * mean_of(b.S, m, k)
        put(b.out, D * T + t, level)
    return is_singular
