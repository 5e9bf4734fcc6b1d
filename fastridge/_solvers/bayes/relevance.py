"""A prior variance for each group of features, at the evidence's peak. That is also REML.

MacKay's (1992) fixed point gets near, and Fisher scoring and then Newton's method finish. A
variance may fall to exactly 0, where its group costs nothing, and may come back (Tipping and Faul,
2003).
"""

from typing import NamedTuple

import numpy as np

from ..._typing import Array
from ..linalg.cholesky import Factor
from .components import Components, Factored, Slopes
from .evidence import LEARNT
from .infer import IMPROPER

FIXED_POINT_STEPS, MAX_STEPS, MAX_HALVINGS = 2, 200, 10
TOLERANCE, NEAR = 1e-7, 1.0  # nats that a step promises: to stop, and to use the true curvature
LEAST = 1e-8  # of a group's signal over the noise, in all the rows
MAX_NEWTON_GROUPS = 1500
WIDTHS = np.logspace(2, 24, 12)  # of the priors together, as signal over noise in a row
PROMISING, HOPELESS = 15.0, 60.0  # nats below the first peak: to climb from there, and to stop
PRUNED = 1e-18  # stands for 0, in the same terms


class Relevance(NamedTuple):
    variances: Array  # (K,), over the noise's. None is quite 0.
    curvature: float  # of the log evidence, in the log of a common factor on them
    converged: bool
    is_capped: bool


class _Search:
    def __init__(self, parts: Components, target: int, noise: float, degrees: int) -> None:
        self.parts, self.target, self.noise, self.degrees = parts, target, noise, degrees
        self.is_live = parts.sizes > 0
        self.units = 1 / np.where(self.is_live, parts.sizes, 1.0)
        self.most = parts.greatest * self.units * degrees
        self.counts = np.bincount(parts.codes + 1)[1:]

    def at(self, s: Array) -> tuple[float, Array, Factored | None]:
        """The log evidence, up to a constant."""
        s = np.where(s > LEAST * self.units, np.minimum(s, self.most), 0.0)
        if (found := self.parts.at(s, self.target)) is None:
            return -np.inf, s, None
        misfit = max(found.misfit, 1e-300)
        fit = self.degrees * np.log(misfit) if self.noise == LEARNT else misfit / self.noise
        return -(fit + found.log_det) / 2, s, found

    def newton(self, s: Array, slopes: Slopes, noise: float, is_near: bool) -> tuple[Array, float]:
        """A step that keeps s ≥ 0, and the curvature along s itself."""
        traces, squares = np.maximum(slopes.traces, 1e-40 / self.units), slopes.squares / noise
        gradient = squares - traces  # twice that of the log evidence
        # A group alone, with equal eigenvalues, would be at its peak after this.
        alone = gradient / traces * np.minimum(self.counts, self.degrees) / traces
        step = np.maximum(alone, -s) * self.is_live
        is_moving = (s > 0) & ((gradient < 0) | (s < 0.999 * self.most))
        step[(s > 0) & ~is_moving] = 0
        if not 0 < np.count_nonzero(is_moving) <= MAX_NEWTON_GROUPS:
            return step, 0.0
        (fisher, average), g, x = slopes.curvatures(is_moving), gradient[is_moving], s[is_moving]
        average, profiled = average / noise, (self.noise == LEARNT) / self.degrees
        own, traces = squares[is_moving], traces[is_moving]
        if fisher is None:
            damping = np.diag(np.minimum(traces / x, abs(g) / x) / 2)
            choices = [average - profiled * np.outer(own, own) + damping]
        else:
            choices = [2 * average - fisher - profiled * np.outer(own, own)] if is_near else []
            choices += [fisher - profiled * np.outer(traces, traces)]
        # Those that would fall to 0 even alone go there, and the others make up for it.
        is_gone = (step[is_moving] <= -x) & (g < 0)
        for H in choices:
            found = _bounded_step(H, g, x, is_gone)
            if found is not None and found @ g > 0:
                step[is_moving] = found
                break
        return step, float(x @ H @ x) / 2


def _bounded_step(H: Array, g: Array, x: Array, is_gone: Array) -> Array | None:
    for _ in range(3):
        step, kept = -x * is_gone, np.flatnonzero(~is_gone)
        if not len(kept):
            break
        A = H[kept][:, kept] if is_gone.any() else H.copy()
        A[np.diag_indices(len(A))] *= 1 + 1e-9
        if (factor := Factor.of(A)).failed:
            return None
        step[kept] = factor.solve((g - np.einsum("ij,j->i", H, step))[kept, None])[:, 0]
        if not (falls := (step < -x) & (g < 0)).any():
            break
        is_gone = is_gone | falls
    return np.maximum(step, -0.9 * x - 0.1 * x * (g < 0))


def learn_variances(parts: Components, target: int, noise: float, degrees: int) -> Relevance:
    """`noise` is its variance, or LEARNT."""
    search = _Search(parts, target, noise, degrees)
    value, best = _climb(search, *search.at(search.is_live * search.units * degrees / parts.K))
    # Collinear columns give further peaks, where a wide prior lets in their weak directions.
    probes = []
    for shape in np.full(parts.K, 1 / (parts.sizes.sum() or 1.0)), search.units:
        for width in WIDTHS[parts.greatest >= WIDTHS]:
            probes.append(search.at(search.is_live * shape * degrees * width))
            if probes[-1][0] < value - HOPELESS and not parts.is_collinear:
                break
    if (start := max(probes, key=lambda probe: probe[0]))[0] > value - PROMISING:
        other, found = _climb(search, *start)
        return found if other > value + NEAR / 100 else best
    return best


def _climb(
    search: _Search, value: float, s: Array, state: Factored | None
) -> tuple[float, Relevance]:
    if state is None:
        raise ValueError(IMPROPER)
    noise, degrees = search.noise, search.degrees
    promised, curvature, converged = np.inf, 0.0, False
    for done in range(MAX_STEPS):
        slopes = state.slopes()
        variance = max(state.misfit, 1e-300) / degrees if noise == LEARNT else noise
        gradient = (slopes.squares / variance - slopes.traces) / 2
        fixed_point = s * slopes.squares / variance / np.maximum(slopes.traces, 1e-300) - s
        steps = [fixed_point]
        if done >= FIXED_POINT_STEPS:
            step, curvature = search.newton(s, slopes, variance, promised < NEAR)
            if converged := (promised := float(step @ gradient) / 2) < TOLERANCE:
                s = np.where(s + step > LEAST * search.units, s + step, 0.0)
                break
            steps = [step * 0.3**k for k in range(MAX_HALVINGS)]
            steps.insert(2, fixed_point)
        better = next((found for step in steps if (found := search.at(s + step))[0] > value), None)
        if better is None and done >= FIXED_POINT_STEPS:
            converged = promised < 0.05  # which rounding may hide
            break
        if better and better[2]:
            value, s, state = better[0], better[1], better[2]
    is_capped = bool((s >= 0.999 * search.most).any())
    return value, Relevance(np.maximum(s, PRUNED * search.units), curvature, converged, is_capped)
