"""The search for a ridge penalty, on grids that are made from the spectrum and so free of units."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._typing import Array
from ..selection import Criterion, choose
from .reduction import Reduction
from .sample_eigen import check_resolved
from .scoring import Scorer

PER_DECADE = 3  # an error curve is a smooth sum of steps that are each two decades wide
MARGIN = 1e2  # beyond the spectrum by this much, a curve only creeps towards its limit
TAILS = np.array([1e1, 1e2, 1e4, 1e6])
# Each round cuts an interval into so many pieces. With one target, rounds cost most.
CUTS_FOR_ONE, CUTS = (8, 8), (4, 4, 4)
MAX_REFINED_CURVES = 8  # with more curves, nearly every interval is at some minimum
NEAR_BEST = 1.02  # a local minimum this close may turn out the best once it is refined


def lowest_useful(reductions: Sequence[Reduction]) -> float:
    return max(reduction.lowest_useful() for reduction in reductions)


def useful_range(reductions: Sequence[Reduction]) -> tuple[float, float]:
    least, greatest = zip(*(reduction.resolved_span() for reduction in reductions), strict=True)
    low = max(min(least) / MARGIN, lowest_useful(reductions))
    return low, max(max(greatest) * MARGIN, low * MARGIN)


def counted_grid(reductions: Sequence[Reduction], count: int) -> Array:
    low, high = useful_range(reductions)
    return high * (low / high) ** (np.arange(count) / max(count - 1, 1))


def whole_range(reductions: Sequence[Reduction]) -> Array:
    """Falling penalties, from those that leave no model to those that change nothing."""
    low, high = useful_range(reductions)
    steps = np.arange(np.ceil(PER_DECADE * np.log10(high / low) - 1e-6) + 1)
    middle = high * 10 ** (-steps / PER_DECADE)
    grid = np.concatenate([high * TAILS[::-1], middle, middle[-1] / TAILS])
    return grid[grid >= lowest_useful(reductions)]


def _worth_refining(errors: Array, chosen: Array) -> Array:
    """For each interval of the grid, whether it touches a chosen point or a rival minimum."""
    before, here, after = errors[:-2], errors[1:-1], errors[2:]
    # Between its neighbours a convex curve can fall as far below a point as they rise above it.
    near_best = 2 * here - np.maximum(before, after) < NEAR_BEST * errors.min(axis=0)
    points = np.zeros(len(errors), bool)
    points[1:-1] = (near_best & (here < np.minimum(before, after))).any(axis=1)
    points[chosen] = True
    return points[:-1] | points[1:]


class Curves(NamedTuple):
    """The outcome of a search. Arrays keep their axis of targets, of length 1 if pooled."""

    chosen: Array  # (targets,)
    l2s: Array  # (K,)
    errors: Array  # (K, targets)
    std_errors: Array
    held_out: Any  # (N, T)
    by_fold: Array | None  # (K, folds, targets)
    method: str  # of the reductions


def search(scorer: Scorer, grid: Array | int | None, criterion: Criterion) -> Curves:
    """Score a grid. With none, score the whole range, and split the intervals at its minima."""
    (rule, pooled), T, reductions = criterion, scorer.problem.data.T, scorer.reductions
    cuts = CUTS_FOR_ONE if T == 1 else CUTS if pooled or T <= MAX_REFINED_CURVES else CUTS[:1]
    rounds = cuts if grid is None else ()
    if not isinstance(grid, np.ndarray):
        grid = whole_range(reductions) if grid is None else counted_grid(reductions, grid)
    check_resolved(scorer.problem, reductions, grid.min())
    l2s, (errors, std_errors) = grid, scorer.errors(grid, pooled)
    for pieces in rounds:
        at = _worth_refining(errors, choose(l2s, errors, std_errors, rule)).nonzero()[0]
        ratios = (l2s[at + 1] / l2s[at])[:, None]
        new = (l2s[at, None] * ratios ** (np.arange(1, pieces) / pieces)).ravel()
        order = (-np.concatenate([l2s, new])).argsort()
        joined = zip((l2s, errors, std_errors), (new, *scorer.errors(new, pooled)), strict=True)
        l2s, errors, std_errors = (np.concatenate(pair)[order] for pair in joined)
    chosen = l2s[choose(l2s, errors, std_errors, rule)]
    held_out = scorer.held_out(chosen.repeat(T // len(chosen)))
    method = ", ".join(dict.fromkeys(reduction.method for reduction in reductions))
    return Curves(chosen, l2s, errors, std_errors, held_out, scorer.by_fold(), method)
