"""The duality gap of a lasso whose coefficients come in blocks, or have bounds.

The objective is ‖Y − XW‖² + Σ l2·‖W of a block‖² + Σ l1·‖W of a block‖. A block is some features
in all T targets. Only a block of one coefficient has bounds. The gap is that of `gap`, by blocks.
"""

import math
from typing import NamedTuple

from ..blas import level1
from ..runtime import device, routine, sig
from ..runtime.simd import Pointer
from .gap import MIN_L1_OVER_ROUNDOFF, MIN_NULL_SHARE, ROUNDOFF


class Blocks(NamedTuple):
    """K blocks of n features. A step of a path multiplies l1 and l2."""

    starts: sig.I64Vector  # (K + 1,)
    l1: sig.F64Vector  # (K,)
    l2: sig.F64Vector  # (K,)
    norms: sig.F64Vector  # (n,)
    lower: sig.F64Vector  # (n,)
    upper: sig.F64Vector
    spectra: sig.F64Vector  # for each block, its Gram matrix's eigenvalues and then their vectors


class State(NamedTuple):
    """An iterate at one step. The vectors are (T, n)."""

    n: int
    T: int
    half_l1: float
    l2: float
    W: Pointer
    C: Pointer  # XᵀR


@device
def block_dot(s: State, a: Pointer, b: Pointer, first: int, stop: int) -> float:
    total = 0.0
    for start in range(0, s.T * s.n, s.n):
        for j in range(start + first, start + stop):
            total += a[j] * b[j]
    return total


@device
def _beyond(value: float, roundoff: float) -> float:
    return math.copysign(max(abs(value) - roundoff, 0.0), value)


@routine
def certified_gap(s: State, blocks: Blocks, xy: Pointer, yy: float, slopes: Pointer) -> float:
    """Relative to the null objective, allowing for roundoff. `slopes` is (T, n) scratch."""
    n, size = s.n, s.n * s.T
    loss = max(yy - level1.dot(s.W, xy, size) - level1.dot(s.W, s.C, size), 0.0)
    terms = yy
    for start in range(0, size, n):
        for j in range(n):
            terms += (s.W[start + j] * blocks.norms[j]) ** 2
    roundoff, squares = ROUNDOFF * math.sqrt(terms), loss
    scale, penalty, smooth_gap = 1.0, 0.0, 0.0
    has_free = is_unsure = False
    for g in range(len(blocks.l1)):
        first, stop = blocks.starts[g], blocks.starts[g + 1]
        h, l2 = s.half_l1 * blocks.l1[g], s.l2 * blocks.l2[g]
        length = math.sqrt(block_dot(s, s.W, s.W, first, stop))
        squares, penalty = squares + l2 * length * length, penalty + 2 * h * length
        pull, outward, error = h / length if length else 0.0, 0.0, 0.0
        has_free |= h == 0
        for start in range(0, size, n):
            for j in range(first, stop):
                w, norm = s.W[start + j], blocks.norms[j]
                excess = _beyond(s.C[start + j] - (l2 + pull) * w, roundoff * norm)
                slopes[start + j] = pull * w + excess
                is_held = w == (blocks.upper[j] if slopes[start + j] > 0 else blocks.lower[j])
                if not h and excess and not is_held:  # no scaling can make it feasible
                    smooth_gap += excess * (excess / (l2 + ROUNDOFF * norm * norm))
                    slopes[start + j] = 0.0
                outward += 0.0 if is_held else slopes[start + j] ** 2
                error = max(error, roundoff * norm)
        if h:
            scale = min(scale, h / max(h, math.sqrt(outward)))
            # Squaring may have hidden what it could explain beside a near copy.
            is_weak = not (length or l2) and 2 * h < MIN_L1_OVER_ROUNDOFF * error
            is_unsure |= is_weak and math.sqrt(outward) > h - 2 * error
    slack = 0.0
    for g in range(len(blocks.l1)):
        first, stop, h = blocks.starts[g], blocks.starts[g + 1], s.half_l1 * blocks.l1[g]
        nearest = min(max(0.0, blocks.lower[first]), blocks.upper[first])  # to 0, in the bounds
        length = math.sqrt(block_dot(s, s.W, s.W, first, stop)) - abs(nearest)
        along = block_dot(s, slopes, s.W, first, stop) - slopes[first] * nearest
        slack += max(h * length - scale * along, 0.0)
    # With free features the null objective is unknown, but is at least the optimum.
    null = max(squares + penalty, yy * (MIN_NULL_SHARE if has_free else 1.0))
    distance = (1 - scale) * math.sqrt(squares) + math.sqrt(smooth_gap)
    hidden = 2 * ROUNDOFF * terms / max(null, yy)
    gap = (distance * distance + 2 * slack + is_unsure * (squares + penalty)) / null + hidden
    return gap if gap < math.inf else math.inf
