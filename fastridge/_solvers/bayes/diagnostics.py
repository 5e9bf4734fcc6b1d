"""Whether chains have mixed: split R̂ (Gelman et al., 2013), and Geyer's (1992) effective size."""

import numpy as np

from ..._typing import Array

BLOCK_VALUES = 1 << 20


def _of_halves(halves: Array) -> tuple[Array, Array]:
    """For (P, halves of chains, n), which is overwritten."""
    P, count, n = halves.shape
    means = halves.mean(axis=2)
    halves -= means[..., None]
    within = np.einsum("pcn,pcn->p", halves, halves) / (count * (n - 1))
    total = within * (n - 1) / n + means.var(axis=1, ddof=1)
    is_held = total == 0
    within[is_held] = total[is_held] = 1
    # Correlations are summed in pairs, for as long as those are positive and falling.
    sums, last, live = np.zeros(P), np.full(P, np.inf), np.flatnonzero(~is_held)
    for lag in range(0, n - 2, 2):
        pair = _pair(halves if len(live) == P else halves[live], lag)
        last[live] = np.minimum(
            last[live], 2 - (2 * within[live] - pair / (count * n)) / total[live]
        )
        if not len(live := live[last[live] > 0]):
            break
        sums[live] += last[live]
    sizes = count * n / np.maximum(2 * sums - 1, 1 / np.log10(count * n))
    return np.where(is_held, count * n, sizes), np.sqrt(total / np.maximum(within, 1e-300))


def _pair(halves: Array, lag: int) -> Array:
    n = halves.shape[2]
    even, odd = (np.vecdot(halves[..., k:], halves[..., : n - k]) for k in (lag, lag + 1))
    return (even + odd).sum(axis=1)


def diagnose(values: Array, logs: int) -> tuple[Array, Array]:
    """The effective sizes and R̂, each (P,), of draws (chains, n, P). The last `logs` are scales."""
    chains, n, P = values.shape
    found, size = [], max(1, BLOCK_VALUES // (chains * n))
    for start in range(0, P, size):
        halves = values[:, n % 2 :, start : start + size].transpose(2, 0, 1).copy()
        scales = halves[max(P - logs - start, 0) :]
        np.log(scales, out=scales)
        halves -= halves[:, :1, :1].copy()
        found.append(_of_halves(halves.reshape(len(halves), 2 * chains, -1)))
    sizes, r_hats = map(np.concatenate, zip(*found, strict=True))
    return sizes, r_hats
