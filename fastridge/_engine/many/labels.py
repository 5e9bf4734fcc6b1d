"""Passes over the rows before they are fitted: grouping them, and finding what is missing."""

import math

import numpy as np

from ..runtime import Entry, Job, Team, pool, sig, tasks
from ..runtime.simd import offset, pointer_to
from ..runtime.views import Array


@Job
def _counting_sort(
    team: Team,
    codes: sig.I64Vector,
    least: int,
    places: sig.I64Matrix,
    starts: sig.I64Vector,
    order: sig.I64Vector,
) -> None:
    (parts, K), N, out = places.shape, len(codes), pointer_to(order)
    for task in tasks(team, parts):
        counts = offset(pointer_to(places), task * K)
        for row in range(task * N // parts, (task + 1) * N // parts):
            counts[codes[row] - least] += 1
    for _ in tasks(team, 1):
        position, counts = 0, pointer_to(places)
        for code in range(K):
            pointer_to(starts)[code] = position
            for k in range(code, parts * K, K):
                counts[k], position = position, position + counts[k]
        pointer_to(starts)[K] = N
    for task in tasks(team, parts):
        following = offset(pointer_to(places), task * K)
        for row in range(task * N // parts, (task + 1) * N // parts):
            code = codes[row] - least
            out[following[code]] = row
            following[code] += 1


def counting_sort(codes: Array, least: int, K: int) -> tuple[Array, Array]:
    """The rows in the stable order of K codes from `least` on, and where each code starts."""
    flops = 300.0 * len(codes)
    places = np.zeros((min(pool.count(flops), 1 + 2 * len(codes) // K), K), np.int64)
    starts, order = np.empty(K + 1, np.int64), np.empty(len(codes), np.int64)
    pool.run(_counting_sort, flops, codes, least, places, starts, order)
    return order, starts


@Entry
def drop_missing(values: sig.FloatMatrix, weights: sig.F64Vector, largest: float) -> int:
    """Set the weight of each row with NaN to 0. Returns a row with too large a value, or −1."""
    for row in range(len(values)):
        for j in range(values.shape[1]):
            if not abs(values[row, j]) < largest:
                if not math.isnan(values[row, j]):
                    return row
                pointer_to(weights)[row] = 0.0
    return -1
