"""Choosing the lasso's working set: how hard each feature pushes to enter, and who makes room."""

import math
from typing import Any

from .gap import L1, L2, NORMS, XY, row
from .jit import Entry, inner
from .simd import (
    Pointer,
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
from .views import Array, at, view

# The rows of a table of all the features. It starts as the table of a subproblem does.
OUTSIDE, SCORES, FEATURE_ROWS = range(L2 + 1, L2 + 4)
STAYING, COMING = -1.0, 2.0  # in OUTSIDE, for a moment; otherwise it is 0 or 1

COPIED_ROWS = 32  # of X, whose cache lines serve the neighbouring columns too


@inner
def _push(gradient: Pointer, j: int, count: int, positive: bool) -> Vector:
    slope = load_part(gradient, j, count, gradient)
    return slope if positive else magnitude(slope)


@Entry
def survey(
    gradients: Array, levels: Array, features: Array, positive: bool, noise: float, gains: Array
) -> None:
    """Score how far each feature is past entering, at its worst over some steps or soon after.

    Row b of `gradients` is dense, and has l1 = levels[b]·L1. gains[b] becomes about what the
    features outside the working set would take off the objective, and 0 if none would enter.
    """
    keep_compact()
    G, scores, norms = view(gradients), row(features, SCORES), row(features, NORMS)
    last = G.rows - 1
    is_relative = levels[last] > 0
    for b in range(G.rows):
        gain = zero = splat(0.0, scores)
        half = 0.5 * levels[b]
        scale = 1 / levels[b] if is_relative else 1.0
        for j in range(0, G.cols, lanes(scores)):
            count = G.cols - j
            norm = load_part(norms, j, count, scores)
            factor = load_part(row(features, L1), j, count, scores)
            push = _push(at(G, b, 0), j, count, positive)
            excess = where_less(zero, norm, muladd(factor, -half, push) / norm, -math.inf)
            entering = where_less(excess, noise, 0.0, excess)
            outside = load_part(row(features, OUTSIDE), j, count, scores)
            gain = muladd(entering * outside, entering, gain)
            score = excess * scale
            if b == last and b and is_relative:  # carry on its rise since the middle step
                middle = _push(at(G, G.rows // 2, 0), j, count, positive) / levels[G.rows // 2]
                rise = push * scale - middle
                score += where_less(zero, rise, where_less(zero, norm, rise / norm, 0.0), 0.0)
            if b:
                best = load_part(scores, j, count, scores)
                score = where_less(score, best, best, score)
            store_part(scores, j, score, 0, count)
        pointer_to(gains)[b] = total(gain)


@Entry
def exchange(wanted: Any, features: Array, table: Array, held: Any, n: int, changed: Any) -> int:
    """Bring the wanted features in among the n `held`: in the places of the others, then after.

    Returns how many places changed, and lists them.
    """
    keep_compact()
    marks, members, places = row(features, OUTSIDE), pointer_to(held), pointer_to(changed)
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
        members[place], places[count] = j, place
        for field in range(XY, L2 + 1):
            row(table, field)[place] = features[field, j]
        place += 1
        count += 1
    for k in range(len(wanted)):
        marks[wanted[k]] = 0.0
    return count


@Entry
def copy_columns(
    data: Array, means: Array, roots: Array, features: Any, places: Any, out: Array
) -> None:
    """Row p of `out` gets the column features[p], centred and weighted, for p in `places`."""
    X, Z, scale = view(data), view(out), pointer_to(roots)
    step = X.rows if X.row_stride == 1 else COPIED_ROWS
    for top in range(0, X.rows, step):
        for k in range(len(places)):
            j = features[places[k]]
            x, z = offset(X.data, j * X.col_stride), at(Z, places[k], 0)
            high, low = means[0, j], means[1, j]
            for i in range(top, min(top + step, X.rows)):
                z[i] = (x[i * X.row_stride] - high - low) * scale[i]
