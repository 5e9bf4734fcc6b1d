"""Grids of ridge penalties, made from the spectrum so that they are free of the data's units."""

from collections.abc import Callable, Sequence

import numpy as np

from ..._engine.runtime.views import Array
from .eigen import Spread

PER_DECADE = 3  # an error curve is a smooth sum of steps that are each two decades wide
MARGIN = 1e2  # beyond the spectrum by this much, a curve only creeps towards its limit
TAILS = np.array([1e1, 1e2, 1e4, 1e6])
NEAR_BEST = 1.02  # a local minimum this close may turn out the best once it is refined


def lowest_useful(spectra: Sequence[Spread]) -> float:
    return max(spectrum.lowest_useful() for spectrum in spectra)


def useful_range(spectra: Sequence[Spread]) -> tuple[float, float]:
    least, greatest = zip(*(spectrum.resolved_span() for spectrum in spectra), strict=True)
    low = max(min(least) / MARGIN, lowest_useful(spectra))
    return low, max(max(greatest) * MARGIN, low * MARGIN)


def counted_grid(spectra: Sequence[Spread], count: int) -> Array:
    low, high = useful_range(spectra)
    return high * (low / high) ** (np.arange(count) / max(count - 1, 1))


def whole_range(spectra: Sequence[Spread]) -> Array:
    """Falling penalties, from those that leave no model to those that change nothing."""
    low, high = useful_range(spectra)
    steps = np.arange(np.ceil(PER_DECADE * np.log10(high / low) - 1e-6) + 1)
    middle = high * 10 ** (-steps / PER_DECADE)
    grid = np.concatenate([high * TAILS[::-1], middle, middle[-1] / TAILS])
    return grid[grid >= lowest_useful(spectra)]


def _worth_refining(errors: Array, chosen: Array) -> Array:
    """For each interval of the grid, whether it touches a chosen point or a rival minimum."""
    before, here, after = errors[:-2], errors[1:-1], errors[2:]
    # Between its neighbours a convex curve can fall as far below a point as they rise above it.
    near_best = 2 * here - np.maximum(before, after) < NEAR_BEST * errors.min(axis=0)
    points = np.zeros(len(errors), bool)
    points[1:-1] = (near_best & (here < np.minimum(before, after))).any(axis=1)
    points[chosen] = True
    return points[:-1] | points[1:]


def refine_grid(
    l2s: Array,
    score: Callable[[Array], tuple[Array, Array]],
    choose: Callable[[Array, Array, Array], Array],
    splits: tuple[int, ...],
) -> tuple[Array, Array, Array]:
    """Score a falling grid, then split the intervals at its minima, once for each of `splits`."""
    errors, std_errors = score(l2s)
    for pieces in splits:
        at = np.flatnonzero(_worth_refining(errors, choose(l2s, errors, std_errors)))
        ratios = (l2s[at + 1] / l2s[at])[:, None]
        new = (l2s[at, None] * ratios ** (np.arange(1, pieces) / pieces)).ravel()
        order = np.argsort(-np.concatenate([l2s, new]))
        joined = zip((l2s, errors, std_errors), (new, *score(new)), strict=True)
        l2s, errors, std_errors = (np.concatenate(pair)[order] for pair in joined)
    return l2s, errors, std_errors
