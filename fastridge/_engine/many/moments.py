"""The moments of a set of rows, which grow by adding a row or another set. Nothing is subtracted.

The updates are those of West (1979) and of Chan, Golub and LeVeque (1983). Moments of m columns are
`Numbers`: a header, the means in double-double, and the lower triangle of the centred products.
A batch holds LANES of them in the same order, with a wide vector for each entry.
"""

from ..blas import level1
from ..runtime import device, inline, simd, unrolled
from ..runtime.cpu import DOUBLES, LANES
from ..runtime.views import round_up
from . import numbers
from .numbers import Numbers, Pair, high, load, muladd, offset, store

# The header: Σ weights, in a whole vector; the count of rows; and that count with each row faded.
TOTAL, COUNT, FADED, MEANS = 0, DOUBLES, DOUBLES + 1, 2 * DOUBLES
LEAST_TOTAL = 1e-300


@device
def width_of(m: int) -> int:
    return round_up(m, DOUBLES)


@device
def row_start(m: int, i: int) -> int:
    """Where row i of the products starts. For i = m, that is the size of the whole."""
    return MEANS + (2 + i) * width_of(m)


@device
def means_of(S: Numbers, m: int, spacing: int) -> Pair:
    """`spacing` is 1, or LANES in a batch."""
    return numbers.halves(offset(high(S), MEANS * spacing), width_of(m) * spacing)


@device
def clear(S: Numbers, size: int) -> None:
    for i in range(0, size, DOUBLES):
        store(S, i, simd.splat(0.0, high(S)))


@device
def set_header(S: Numbers, total: float, count: float, faded: float) -> None:
    store(S, TOTAL, simd.splat(total, high(S)))
    high(S)[COUNT], high(S)[FADED] = count, faded


@inline
def _combine(
    a: Numbers, decay: float, b: Numbers, out: Numbers, m: int, step: Numbers, is_row: bool
) -> None:
    factor = simd.splat(decay, high(a))
    own, other = load(a, TOTAL) * factor, load(b, TOTAL)
    total = own + other
    # The mean moves from the heavier side, so that the lighter one's size costs no digits.
    heavy, light = a, b
    if high(a)[TOTAL] * decay < high(b)[TOTAL]:
        heavy, light, own, other = b, a, other, own
    share = other / (total + simd.where_less(high(total), LEAST_TOTAL, 1.0, 0.0))
    weight, width = own * share, width_of(m)
    for j in range(0, width, DOUBLES):
        mean = load(means_of(heavy, m, 1), j)
        delta = numbers.difference(a, load(means_of(light, m, 1), j), mean)
        store(step, j, delta)
        store(means_of(out, m, 1), j, numbers.added_to(delta * share, mean))
    first = row_start(m, 0)
    for i in range(m):
        scaled = numbers.splat(step, i) * weight
        for j in range(0, i + 1, DOUBLES):
            kept = load(a, first + j) * factor
            kept = kept if is_row else kept + load(b, first + j)
            store(out, first + j, muladd(load(step, j), scaled, kept))
        first += width
    store(out, TOTAL, total)
    high(out)[COUNT] = high(a)[COUNT] + high(b)[COUNT]
    high(out)[FADED] = high(a)[FADED] * decay + high(b)[FADED]


@unrolled
def add_row(a: Numbers, decay: float, row: Numbers, out: Numbers, m: int, step: Numbers) -> None:
    """out = decay·a + row, which has only a header and means. `out` may be `a`."""
    _combine(a, decay, row, out, m, step, True)


@unrolled
def merge(a: Numbers, decay: float, b: Numbers, out: Numbers, m: int, step: Numbers) -> None:
    """out = decay·a + b. `out` may be either."""
    _combine(a, decay, b, out, m, step, False)


@unrolled
def to_lane(S: Numbers, m: int, lane: Numbers) -> None:
    """Copy into a batch, given by the address of one lane of its first entry."""
    for i in TOTAL, COUNT, FADED:
        numbers.move(lane, i * LANES, S, i)
    width, first = width_of(m), row_start(m, 0)
    for i in range(MEANS, MEANS + m):
        high(lane)[i * LANES], high(lane)[(i + width) * LANES] = high(S)[i], high(S)[i + width]
    for i in range(m):
        for j in range(first, first + i + 1):
            numbers.move(lane, j * LANES, S, j)
        first += width


@device
def from_products(G: simd.Pointer, means: simd.Pointer, count: int, m: int, out: Numbers) -> None:
    """From G (m + 1, m + 1) and the means (2, m + 1), as `centre_products` leaves them."""
    n = m + 1
    set_header(out, G[n * n - 1], 1.0 * count, 1.0 * count)
    level1.scaled(1.0, means, means_of(out, m, 1).high, m)
    level1.scaled(1.0, offset(means, n), means_of(out, m, 1).low, m)
    for i in range(m):
        level1.scaled(1.0, offset(G, i * n), offset(high(out), row_start(m, i)), i + 1)
