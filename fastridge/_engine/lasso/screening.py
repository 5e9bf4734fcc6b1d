"""Choosing the lasso's working set: scoring features by KKT violation, and swapping them in.

No feature is ruled out for good. A score only ranks it, and every solution is checked on them all.
"""

import math
from typing import NamedTuple

from ..blas import level1
from ..runtime import Entry, device, routine, sig, simd
from ..runtime.simd import Vector, pointer_to
from ..runtime.views import View, at, view
from .gap import Features

STAYING, ENTERING = -1.0, 2.0  # marks in `is_outside`, during `swap_in`
COPIED_ROWS = 32  # of X at a time, whose cache lines serve the neighbouring columns too


class Candidates(NamedTuple):
    """How each of all D features stands towards the working set. Each field is (D,)."""

    is_outside: sig.F64Vector  # 0.0 or 1.0, to serve as a mask in vector code
    scores: sig.F64Vector


@device
def _feasible_correlation(C: View, b: int, j: int, positive: bool) -> Vector:
    """Row b of C from column j on, in the direction that a coefficient may take from 0."""
    correlation = simd.load_part(at(C, b, 0), j, C.cols - j, C.data)
    return correlation if positive else simd.magnitude(correlation)


@device
def _maximum(a: Vector, b: Vector) -> Vector:
    return simd.where_less(a, b, b, a)


@Entry
@routine
def score(
    correlations: sig.F64Matrix,
    l1s: sig.F64Vector,
    features: Features,
    candidates: Candidates,
    positive: bool,
    roundoff: float,
    gains: sig.F64Vector,
) -> None:
    """Score each feature by its worst KKT violation over B steps, or extrapolated beyond them.

    `correlations` is (B, D) with contiguous rows, and `l1s` and `gains` are (B,). Adds to gains[b]
    about what the features outside would take off the objective: 0 if none would enter.
    """
    C = view(correlations)
    scores = pointer_to(candidates.scores)
    zero = simd.splat(0.0, scores)
    middle, last = C.rows // 2, C.rows - 1
    is_relative = l1s[last] > 0
    for j in range(0, C.cols, simd.lanes(scores)):
        count = C.cols - j
        norm = simd.load_part(pointer_to(features.norms), j, count, scores)
        per_norm = simd.where_less(zero, norm, simd.splat(1.0, scores) / norm, 0.0)
        minus_half_l1 = simd.load_part(pointer_to(features.l1), j, count, scores) * -0.5
        worst = simd.splat(-math.inf, scores)
        for b in range(C.rows):
            violation = simd.muladd(minus_half_l1, l1s[b], _feasible_correlation(C, b, j, positive))
            worst = _maximum(violation * (1 / l1s[b] if is_relative else 1.0), worst)
        is_outside = simd.load_part(pointer_to(candidates.is_outside), j, count, scores)
        if simd.total(simd.where_less(worst, 0.0, 0.0, is_outside)):
            for b in range(C.rows):
                correlation = _feasible_correlation(C, b, j, positive)
                violation = simd.muladd(minus_half_l1, l1s[b], correlation) * per_norm
                violation = simd.where_less(violation, roundoff, 0.0, violation)
                pointer_to(gains)[b] += simd.total(violation * violation * is_outside)
        if is_relative:  # extrapolate the rise since the middle step
            ahead = _feasible_correlation(C, last, j, positive) * (2 / l1s[last]) + minus_half_l1
            behind = _feasible_correlation(C, middle, j, positive)
            worst = _maximum(simd.muladd(behind, -1 / l1s[middle], ahead), worst)
        worst = simd.where_less(zero, norm, worst * per_norm, -math.inf)
        simd.store_part(scores, j, worst, 0, count)


@Entry
def pin_active(
    scores: sig.F64Vector,
    working_set: sig.I64Vector,
    w: sig.F64Vector,
    is_active: sig.I64Vector,
    evict: bool,
) -> int:
    """Score the working set: infinity for what must stay, and at most 0 for the rest.

    Returns how many of its features are in use: not 0, or in the Cholesky factor.
    """
    count = 0
    for place in range(len(working_set)):
        is_used = w[place] != 0 or is_active[place] != 0
        j = working_set[place]
        pointer_to(scores)[j] = math.inf if is_used or not evict else min(scores[j], 0.0)
        count += is_used
    return count


@Entry
@routine
def swap_in(
    wanted: sig.I64Vector,
    features: Features,
    is_outside: sig.F64Vector,
    working_set: sig.I64Vector,
    n: int,
    placed: Features,
    changed: sig.I64Vector,
) -> int:
    """Bring the `wanted` features into working_set[:n]: in place of unwanted ones, then after.

    `placed` gets their entries of `features`. Returns how many places changed, and lists them.
    """
    marks = pointer_to(is_outside)
    for k in range(len(wanted)):
        marks[wanted[k]] = ENTERING if marks[wanted[k]] else STAYING
    place = count = 0
    for j in range(len(is_outside)):
        if marks[j] != ENTERING:
            continue
        while place < n and marks[working_set[place]] == STAYING:
            place += 1
        if place < n:
            marks[working_set[place]] = 1.0
        pointer_to(working_set)[place] = j
        pointer_to(changed)[count] = place
        for field in range(len(features)):
            pointer_to(placed[field])[place] = features[field][j]
        place += 1
        count += 1
    for k in range(len(wanted)):
        marks[wanted[k]] = 0.0
    return count


@Entry
def copy_columns(
    data: sig.FloatMatrix,
    means: sig.F64Matrix,
    roots: sig.F64Vector,
    features: sig.I64Vector,
    places: sig.I64Vector,
    out: sig.F64Matrix,
) -> None:
    """out[p] = (X[:, features[p]] − mean)·roots, for p in `places`.

    `data` is X, `means` is (2, D) in double-double, and `roots` are the (N,) √weights.
    """
    X = view(data)
    Z = view(out)
    scale = pointer_to(roots)
    step = X.rows if X.row_stride == 1 else COPIED_ROWS
    for top in range(0, X.rows, step):
        for k in range(len(places)):
            j = features[places[k]]
            x = simd.offset(X.data, j * X.col_stride)
            z = at(Z, places[k], 0)
            high, low = means[0, j], means[1, j]
            for i in range(top, min(top + step, X.rows)):
                z[i] = (x[i * X.row_stride] - high - low) * scale[i]


@Entry
@routine
def set_products(gram: sig.F64Matrix, places: sig.I64Vector, products: sig.F64Matrix) -> None:
    """gram[places] = products, and gram[:, places] = productsᵀ. Rows must be contiguous."""
    G, block = view(gram), view(products)
    for k in range(block.rows):
        level1.scaled(1.0, at(block, k, 0), at(G, places[k], 0), block.cols)
    if block.rows == block.cols:
        return
    for i in range(block.cols):
        row, column = at(G, i, 0), at(block, 0, i)
        for k in range(block.rows):
            row[places[k]] = column[k * block.row_stride]
