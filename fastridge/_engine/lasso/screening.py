"""Choosing the lasso's working set: how hard each feature pushes to enter, and who makes room."""

import math

from ..blas.level1 import scaled
from ..runtime import signatures as sig
from ..runtime.jit import Entry, device
from ..runtime.simd import (
    Vector,
    keep_compact,
    lanes,
    load_part,
    magnitude,
    muladd,
    offset,
    pointer_to,
    splat,
    store_part,
    total,
    where_less,
)
from ..runtime.views import View, at, view
from .gap import L1, L2, NORMS, XY, W, row

# The rows of a table of all the features. It starts as the table of a subproblem does.
OUTSIDE, SCORES, FEATURE_ROWS = range(L2 + 1, L2 + 4)
STAYING, COMING = -1.0, 2.0  # in OUTSIDE, for a moment; otherwise it is 0 or 1

COPIED_ROWS = 32  # of X, whose cache lines serve the neighbouring columns too


@device
def _push(G: View, b: int, j: int, positive: bool) -> Vector:
    """How hard some features push at step b, in a direction that they may take."""
    slope = load_part(at(G, b, 0), j, G.cols - j, G.data)
    return slope if positive else magnitude(slope)


@device
def _larger(a: Vector, b: Vector) -> Vector:
    return where_less(a, b, b, a)


@Entry
def survey(
    gradients: sig.F64Matrix,
    levels: sig.F64Vector,
    features: sig.F64Matrix,
    positive: bool,
    noise: float,
    gains: sig.F64Vector,
) -> None:
    """Score how far each feature is past entering, at its worst over some steps or soon after.

    Row b of `gradients` is dense, and has l1 = levels[b]·L1. It adds to gains[b] about what the
    features outside the working set would take off the objective: 0 if none would enter.
    """
    keep_compact()
    G = view(gradients)
    scores = row(features, SCORES)
    zero = splat(0.0, scores)
    last = G.rows - 1
    middle = G.rows // 2
    is_relative = levels[last] > 0
    for j in range(0, G.cols, lanes(scores)):
        count = G.cols - j
        norm = load_part(row(features, NORMS), j, count, scores)
        per_norm = where_less(zero, norm, splat(1.0, scores) / norm, 0.0)
        half = load_part(row(features, L1), j, count, scores) * -0.5
        worst = splat(-math.inf, scores)
        for b in range(G.rows):
            excess = muladd(half, levels[b], _push(G, b, j, positive))
            worst = _larger(excess * (1 / levels[b] if is_relative else 1.0), worst)
        outside = load_part(row(features, OUTSIDE), j, count, scores)
        if total(where_less(worst, 0.0, 0.0, outside)):
            for b in range(G.rows):
                excess = muladd(half, levels[b], _push(G, b, j, positive)) * per_norm
                excess = where_less(excess, noise, 0.0, excess)
                pointer_to(gains)[b] += total(excess * excess * outside)
        if is_relative:  # carry on the rise since the middle step
            ahead = _push(G, last, j, positive) * (2 / levels[last]) + half
            worst = _larger(
                muladd(_push(G, middle, j, positive), -1 / levels[middle], ahead), worst
            )
        store_part(scores, j, where_less(zero, norm, worst * per_norm, -math.inf), 0, count)


@Entry
def reserve(
    features: sig.F64Matrix,
    held: sig.I64Vector,
    table: sig.F64Matrix,
    factored: sig.I64Vector,
    evict: bool,
) -> int:
    """Score the held features: top if they must stay, or else no more than one about to enter.

    Returns how many are in use: not 0, or part of the factor.
    """
    scores = row(features, SCORES)
    w = row(table, W)
    support = 0
    for place in range(len(held)):
        is_used = w[place] != 0 or factored[place] != 0
        j = held[place]
        scores[j] = math.inf if is_used or not evict else min(scores[j], 0.0)
        support += is_used
    return support


@Entry
def exchange(
    wanted: sig.I64Vector,
    features: sig.F64Matrix,
    table: sig.F64Matrix,
    held: sig.I64Vector,
    n: int,
    changed: sig.I64Vector,
) -> int:
    """Bring the wanted features in among the n `held`: in the places of the others, then after.

    Returns how many places changed, and lists them.
    """
    keep_compact()
    marks = row(features, OUTSIDE)
    members = pointer_to(held)
    places = pointer_to(changed)
    for k in range(len(wanted)):
        marks[wanted[k]] = COMING if marks[wanted[k]] else STAYING
    place = count = 0
    for j in range(features.shape[1]):
        if marks[j] != COMING:
            continue
        while place < n and marks[members[place]] == STAYING:
            place += 1
        if place < n:
            marks[members[place]] = 1.0
        members[place] = j
        places[count] = place
        for field in range(XY, L2 + 1):
            row(table, field)[place] = features[field, j]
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
    """Row p of `out` gets the column features[p], centred and weighted, for p in `places`."""
    X = view(data)
    Z = view(out)
    scale = pointer_to(roots)
    step = X.rows if X.row_stride == 1 else COPIED_ROWS
    for top in range(0, X.rows, step):
        for k in range(len(places)):
            j = features[places[k]]
            x = offset(X.data, j * X.col_stride)
            z = at(Z, places[k], 0)
            high, low = means[0, j], means[1, j]
            for i in range(top, min(top + step, X.rows)):
                z[i] = (x[i * X.row_stride] - high - low) * scale[i]


@Entry
def set_products(gram: sig.F64Matrix, places: sig.I64Vector, products: sig.F64Matrix) -> None:
    """Write dense rows of products into a symmetric matrix, as its rows and columns `places`."""
    keep_compact()
    G, block = view(gram), view(products)
    for k in range(block.rows):
        scaled(1.0, at(block, k, 0), at(G, places[k], 0), block.cols)
    for i in range(block.cols if block.rows < block.cols else 0):
        line, column = at(G, i, 0), at(block, 0, i)
        for k in range(block.rows):
            line[places[k]] = column[k * block.row_stride]
