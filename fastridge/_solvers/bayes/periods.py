"""Periods worth trying: the peaks of a periodogram."""

import numpy as np

from ..._typing import Array

BINS, OVERSAMPLING = 4, 8  # in the shortest period, and between two independent frequencies
MAX_CYCLES, MAX_COLUMNS = 1 << 15, 6
PEAKS, NEAR = 3, 1.3  # of each kind; and the factor within which one counts as near the start


def _periodogram(x: Array, Y: Array, start: float) -> tuple[Array, Array]:
    """Frequencies and their power, from y less its line, gathered into fine bins."""
    gaps, x = np.diff(np.unique(x)), x - x.min()
    span, centred = x.max(), x - x.mean()
    highest = max(0.5 / np.quantile(gaps, 0.1), NEAR / start)
    cycles = min(span * highest, 8.0 * len(x), MAX_CYCLES)
    bins = 1 << int(np.ceil(np.log2(BINS * cycles + 1)))
    Y = Y - Y.mean(axis=0) - np.outer(centred, centred @ Y / (centred @ centred))
    places, size = np.rint(x / span * bins).astype(int), OVERSAMPLING * bins
    power = sum(abs(np.fft.rfft(np.bincount(places, y), size)) ** 2 for y in Y.T)
    kept = slice(OVERSAMPLING, int(OVERSAMPLING * cycles) + 2)
    return np.arange(size // 2 + 1)[kept] / (OVERSAMPLING * span), np.asarray(power)[kept]


def _background(power: Array) -> Array:
    """The median over each octave, which a trend raises and a peak does not."""
    edges = np.unique(np.minimum(2 * OVERSAMPLING * (2 ** np.arange(20) - 1), len(power)))
    medians = [np.median(part) + 1e-300 for part in np.split(power, edges[1:-1])]
    return np.exp(np.interp(np.arange(len(power)), (edges[1:] + edges[:-1]) / 2, np.log(medians)))


def candidate_periods(X: Array, Y: Array, start: float) -> list[float]:
    """The start, the peak nearest it, the highest peaks, and the sharpest with its multiples."""
    found = [start]
    for x in X.T[:MAX_COLUMNS]:
        if len(np.unique(x)) < 5:
            continue
        frequencies, power = _periodogram(x, Y, start)
        peaks = np.flatnonzero((power >= np.roll(power, 1)) & (power >= np.roll(power, -1)))
        if not len(peaks):
            continue
        periods, heights = 1 / frequencies[peaks], power[peaks]
        sharpness = heights / _background(power)[peaks]
        near = np.flatnonzero(abs(np.log(periods / start)) < np.log(NEAR))
        found += periods[near[np.argsort(-sharpness[near])[:1]]].tolist()
        for score in sharpness, heights:
            found += periods[np.argsort(-score)[:PEAKS]].tolist()
        found += [periods[sharpness.argmax()] * multiple for multiple in (2, 3)]
    return list(dict.fromkeys(found))
