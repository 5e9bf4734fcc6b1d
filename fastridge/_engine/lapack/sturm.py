"""The ends of a symmetric tridiagonal matrix's spectrum, by Sturm counts and multisection.

T has diagonal d (r,) and off-diagonal e (r,), where e[j] is T[j, j − 1] and e[0] is 0.
"""

import math
from typing import NamedTuple

from ..blas.level1 import dot, fill
from ..runtime import Entry, routine, sig, simd
from ..runtime.cpu import LANES
from ..runtime.simd import Pointer, pointer_to, stack
from ..runtime.views import Array
from .limits import EPS, TINY


class SpectralBounds(NamedTuple):
    """The range of a positive semidefinite matrix's eigenvalues."""

    least: float  # eigenvalue, or 0 if that is rounding error
    resolved: float  # the least eigenvalue that is clear of the floor
    greatest: float
    floor: float  # the size of the rounding errors in the eigenvalues

    def is_conditioned(self, l2: float, limit: float) -> bool:
        """Whether T + l2 has a condition within `limit`, counting the errors in T."""
        return max(self.greatest, self.floor / (4 * EPS)) <= limit * (self.least + l2)


@routine
def _count_below(d: Array, e: Array, shifts: Pointer, counts: Pointer) -> None:
    """The eigenvalues below each of LANES shifts: the negative pivots of T − shift."""
    x = simd.load_wide(shifts, 0)
    pivot, count = simd.splat_wide(1.0, shifts), simd.splat_wide(0.0, shifts)
    for j in range(len(d)):
        coupling = simd.splat_wide(e[j] * e[j] + TINY, shifts) / pivot
        pivot = simd.splat_wide(d[j], shifts) - x - coupling
        count += simd.where_less(pivot, 0.0, 1.0, 0.0)
    simd.store(counts, 0, count)


@routine
def _eigenvalue(d: Array, e: Array, k: float, low: float, high: float, rtol: float) -> float:
    """An upper bound on the k-th least eigenvalue, from 0, which lies in [low, high]."""
    shifts, counts = stack(low, LANES), stack(low, LANES)
    while high > low * (1 + rtol):
        step, shift = math.pow(high / low, 1 / (LANES + 1)), low
        for lane in range(LANES):
            shift *= step
            shifts[lane] = shift
        _count_below(d, e, shifts, counts)
        below = int(simd.total(simd.where_less(simd.load_wide(counts, 0), k + 0.5, 1.0, 0.0)))
        low = shifts[below - 1] if below else low
        high = shifts[below] if below < LANES else high
    return high


@Entry
def _bounds(
    d: sig.F64Vector, e: sig.F64Vector, trace: float, input_size: float, rtol: float
) -> tuple[bool, float, float, float, float]:
    """Whether T is usable, and then the fields of its `SpectralBounds`."""
    r, largest = len(d), EPS * trace
    for j in range(r):
        largest = max(largest, d[j], abs(e[j]))
    greatest = _eigenvalue(d, e, r - 1.0, largest, 3 * largest, rtol)
    floor = 4 * EPS * max(greatest, input_size)
    shifts, counts = stack(floor, LANES), stack(floor, LANES)
    fill(10 * floor, shifts, LANES)
    shifts[0] = -100 * floor
    _count_below(d, e, shifts, counts)
    negative, unresolved = counts[0], counts[1]
    resolved = _eigenvalue(d, e, unresolved, 10 * floor, greatest, rtol)
    is_valid = not negative and unresolved < r and dot(pointer_to(d), pointer_to(e), r) < math.inf
    return is_valid, 0.0 if unresolved else resolved, resolved, greatest, floor


def spectral_bounds(
    d: Array, e: Array, trace: float, input_size: float, rtol: float
) -> SpectralBounds | None:
    """To a relative error of `rtol`. None if T is indefinite, not finite, or only rounding error.

    `trace` is that of the matrix that T came from, and `input_size` the size at which its entries
    were rounded, if centring may have made T smaller than that.
    """
    is_valid, *bounds = _bounds(d, e, trace, input_size, rtol)
    return SpectralBounds(*bounds) if is_valid else None
