"""Climbing to the nearest maximum of the evidence, within bounds.

Each step is Newton's, with the average information corrected by the last few secants, as in BFGS.
It knows each variable's own scale, where L-BFGS-B would stall on a period.
"""

from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from ..._typing import Array
from .objective import State

MAX_STEPS, MAX_HALVINGS, SECANTS = 100, 8, 3
STRIDE, MAX_STRIDE = 1.5, 3.0  # in the logs: where the evidence is flat, and anywhere
NOISY = 0.05  # nats, that a failed step may have promised if rounding is to be blamed


class Objective(Protocol):
    def at(self, point: Array) -> State: ...

    def slopes(self, state: State, free: Array) -> tuple[Array, Array]: ...


class Summit(NamedTuple):
    point: Array
    value: float
    information: Array
    converged: bool


def with_secant(H: Array, move: Array, change: Array) -> Array:
    """BFGS's update of a curvature, by the fall in the gradient over a move."""
    image = H @ move
    if (found := move @ change) > 0.05 * (expected := move @ image) > 0:
        return H + np.outer(change, change / found) - np.outer(image, image / expected)
    return H


def _newton_step(gradient: Array, curvature: Array, secants: list[tuple[Array, Array]]) -> Array:
    # In logs, a variable on its way to 0 or infinity has a curvature as large as its slope.
    H = curvature + np.diag(abs(gradient) / STRIDE + 1e-7 + 1e-12 * curvature.diagonal())
    for move, change in secants:
        H = with_secant(H, move, change)
    sizes = np.sqrt(H.diagonal())
    return np.linalg.solve(H / sizes / sizes[:, None], gradient / sizes) / sizes


def climb(
    evidence: Objective, start: Array, free: Array, bounds: Array, tolerance: float
) -> Summit:
    """Move the `free` variables within `bounds` (2, free), until a step promises < `tolerance`."""
    state, (low, high) = evidence.at(start), bounds
    history: list[tuple[Array, Array]] = []
    information, converged = np.zeros((len(start),) * 2), False
    for _ in range(MAX_STEPS if state.value > -np.inf else 0):
        gradient, information = evidence.slopes(state, free)
        x, g = state.point[free], gradient[free]
        state, history = state._replace(factored=[]), [*history[-SECANTS:], (x, g)]
        moves = ~(((x <= low) & (g <= 0)) | ((x >= high) & (g >= 0)))
        pairs = pairwise(history)
        secants = [((b[0] - a[0])[moves], (a[1] - b[1])[moves]) for a, b in pairs]
        step, moved = np.zeros(len(free)), free[moves]
        step[moves] = _newton_step(g[moves], information[moved[:, None], moved], secants)
        if converged := not (promised := float(g @ step) / 2) > tolerance:
            break
        step *= min(1, MAX_STRIDE / abs(step).max())
        better = _search(evidence, state, free, step, bounds, tolerance / promised)
        if better is None and len(history) == 1:
            converged = promised < NOISY
            break
        if better is None:  # try again with no secants
            better, history = evidence.at(state.point), []
        state = better
    return Summit(state.point, state.value, information, bool(converged))


def _search(
    evidence: Objective, state: State, free: Array, step: Array, bounds: Array, least: float
) -> State | None:
    """The first point along the step that is higher."""
    for share in 0.3 ** np.arange(MAX_HALVINGS):
        point = state.point.copy()
        point[free] = np.clip(point[free] + share * step, *bounds)
        if (found := evidence.at(point)).value > state.value:
            return found
        if share < least:
            break
    return None
