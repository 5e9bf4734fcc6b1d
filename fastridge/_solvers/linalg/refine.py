"""Iterative refinement of a ridge fit against the rows themselves (Björck, 1967).

Residuals and gradients are in double-double, on the uncentred X with the intercept included, so
neither a large residual nor a large offset limits the accuracy.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ..._data.blocks import FeatureMap
from ..._data.dataset import Dataset
from ..._data.products import exact_times, times
from ..._engine.blas.centring import NO_WEIGHTS
from ..._engine.blas.compensated import exact_residual, exact_sum, two_sum
from ..._engine.lapack.limits import TRUSTED_CONDITION as TRUSTED_CONDITION
from ..._engine.lapack.limits import TRUSTED_CONDITION_FLOAT32 as TRUSTED_CONDITION_FLOAT32
from ..._typing import Array
from ..solution import EPS

MAX_REFINEMENT_STEPS = 12
PROJECTION_STEPS = 3
WORST_LEAK = 1e-13  # into W at each step; beyond this the intercept gets a pass of its own first
MAX_EXACT_TARGETS = 8  # with more, a gradient at matrix-product speed is worth its rounding
PLAIN_CONDITION, PLAIN_ERROR = 1e8, 1e-11  # unless the condition, or that rounding, is beyond these


def trusted_condition(data_eps: float) -> float:
    """For products in float64, of data whose own precision is `data_eps`."""
    return TRUSTED_CONDITION if data_eps <= EPS else TRUSTED_CONDITION_FLOAT32


def needs_refining(
    condition: Any, eps: float, features: FeatureMap | None = None, data_eps: float = EPS
) -> Any:
    """`eps` is the precision of the products. Those in float32 are always checked: on few-valued
    data their errors all lean one way, and no condition is small enough to excuse that.
    """
    if features is not None and features.is_approximate:
        return condition > TRUSTED_CONDITION_FLOAT32
    return condition > (trusted_condition(data_eps) if eps <= EPS else 0)


def residual(X: Array, y: Array, w: Array, b: Array, weights: Array | None) -> tuple[Array, Array]:
    """weights·(y − b − Xw) and its sum, in double-double as b is."""
    r = exact_times(X, np.array([w, np.zeros_like(w)]))
    weights = NO_WEIGHTS if weights is None else weights
    return r, np.array(exact_residual(r, np.ascontiguousarray(y), b, weights))


def _exact_gradient(block: Dataset, targets: Array, W: Array, B: Array) -> Array:
    """[X, 1]ᵀ·weights·(y − b − Xw) for each target, as (2, D + 1, T)."""
    gradient = np.empty((2, len(W) + 1, len(targets)))
    for k, t in enumerate(targets):
        r, gradient[:, -1, k] = residual(block.X, block.Y[:, t], W[:, k], B[:, k], block.weights)
        gradient[:, :-1, k] = exact_times(block.X.T, r)
    return gradient


def _plain_gradient(block: Dataset, targets: Array, W: Array, level: Array, mean: Array) -> Array:
    """The same in float64, for X − mean, whose intercept is `level`."""
    R = block.Y[:, targets] - level
    R -= times(block.X, W, mean[None])
    if block.weights is not None:
        R *= block.weights[:, None]
    return np.vstack([times(block.X.T, R, mean[:, None]), R.sum(axis=0)])


def relative_size(step: Array, W: Array, norms: Array) -> float:
    """The largest ‖step‖/‖w‖ over targets, on unit-norm columns."""
    top, bottom = (np.linalg.norm(norms[:, None] * A, axis=0) for A in (step, W))
    return float(np.max(top / np.maximum(bottom, np.maximum(top, 1e-300))))


class NormalEquations(NamedTuple):
    """The centred normal equations, known through an approximate inverse."""

    inverse: Callable[[Array], Array]
    l2: Array  # (D,), or (D, T)
    mean: Array  # (D,)
    total: float  # of the weights, or infinity to hold the intercept at 0
    norms: Array  # (D,): of the centred columns
    condition: float
    eps: float = EPS  # the precision in which they were formed

    def pull(self, W: Array) -> Array:
        """The penalty's part of the gradient."""
        return self.l2.reshape(len(W), -1) * W

    @property
    def offset(self) -> float:
        """Rounding a mean that so dwarfs its column's spread leaks the intercept's error into W."""
        ratios = np.abs(self.mean) / np.where(self.norms > 0, self.norms, np.inf)
        return np.max(ratios) * min(self.total, 1e300) ** 0.5


def _exact_slope(
    data: Dataset, targets: Array, W: Array, B: Array, equations: NormalEquations
) -> tuple[Array, Array, Array]:
    """The gradients for W and the intercept, and the intercept at which they were taken."""
    gradient = partial(_exact_gradient, targets=targets, W=W)
    high, low = data.fold(partial(gradient, B=B), exact_sum)
    if equations.condition * (EPS * equations.offset) ** 2 > WORST_LEAK:
        B = np.array(two_sum(B[0], B[1] + (high[-1] + low[-1]) / equations.total))
        high, low = data.fold(partial(gradient, B=B), exact_sum)
    drift = high[-1] + low[-1]
    slope = high[:-1] - equations.pull(W) - np.outer(equations.mean, drift) + low[:-1]
    return slope, drift, B


def converge(
    corrections: Callable[..., Iterator[float]], state: tuple[Array, ...], rate: float, goal: float
) -> tuple[int, float]:
    """Apply corrections until the error is below `goal`, or they stop shrinking.

    `corrections(*state)` changes the arrays in place, and yields each change's relative size. One
    that does not shrink is undone. `rate` is the share of the error that each should leave. Returns
    the number of steps, and an estimate of the error left.
    """
    # A small leak from an offset is undone by the next step, so progress is judged over two.
    older = previous = np.inf
    before = state
    for steps, size in enumerate(corrections(*state), 1):
        if steps > 2:
            if not size < older / 2:
                for array, values in zip(state, before, strict=True):
                    array[:] = values
                return steps, size
            rate = min(rate, 4 * (size / older) ** 0.5)
        if size * rate <= goal or steps == MAX_REFINEMENT_STEPS:
            break
        older, previous, before = previous, size, tuple(array.copy() for array in state)
    return steps, size * rate


def _corrections(
    data: Dataset, targets: Array, equations: NormalEquations, plain: bool, W: Array, b: Array
) -> Iterator[float]:
    """Newton's steps on W and b, in place. The gradient is in float64 if `plain`."""
    mean, B = equations.mean, np.array([b, np.zeros_like(b)])
    while True:
        if plain:
            gradient = partial(_plain_gradient, targets=targets, W=W, level=b + mean @ W, mean=mean)
            g = data.fold(gradient, add)
            slope, drift = g[:-1] - equations.pull(W), g[-1]
        else:
            slope, drift, B = _exact_slope(data, targets, W, B, equations)
        slope[equations.norms == 0] = 0  # a constant column has only rounding error here
        step = equations.inverse(slope)
        size, improved = relative_size(step, W, equations.norms), W + step
        # The intercept follows the step as it was rounded: on offset data the difference shows.
        B = np.array(two_sum(B[0], B[1] + drift / equations.total - mean @ (improved - W)))
        W[:], b[:] = improved, B.sum(axis=0)
        yield size


def refine(
    data: Dataset,
    targets: Array,
    W: Array,
    b: Array,
    equations: NormalEquations,
    cancels: bool = False,
) -> tuple[Array, Array, int, float]:
    """Returns better W and b, the number of steps, and an estimate of the relative error left.

    `cancels` says that y is so nearly orthogonal to X that a gradient in float64 would not do.
    """
    W, b, condition, eps = W.copy(), b.copy(), equations.condition, equations.eps
    rate, is_coarse = min(1.0, 4 * condition * (eps + EPS * equations.offset)), data.eps > EPS
    corrections, steps = partial(_corrections, data, targets, equations), 0
    plainly, exactly = partial(corrections, True), partial(corrections, False)
    if eps > EPS and not cancels:
        return W, b, *converge(plainly, (W, b), rate, 1e-7 if is_coarse else 1e-14)
    if len(targets) > MAX_EXACT_TARGETS and condition < PLAIN_CONDITION and not cancels:
        # The gradient's rounding sets a floor, which only the size of a further step can show.
        steps, error = converge(plainly, (W, b), rate if is_coarse else 1, PLAIN_ERROR)
        if error <= PLAIN_ERROR:
            return W, b, steps, error
    goal = 1e-7 if min(eps, data.eps) > EPS else 1e-15
    more, error = converge(exactly, (W, b), rate, goal)
    return W, b, steps + more, error


def beyond_rows(data: Dataset, V: Array, equations: NormalEquations) -> Array:
    """What is left of V by exact combinations of the centred rows, chosen to cancel it."""
    data, targets = replace(data, Y=data.Y * 0), np.arange(data.T)
    for _ in range(PROJECTION_STEPS):
        Z = equations.inverse(V)
        B = np.array([-equations.mean @ Z, np.zeros(data.T)])
        V = V + _exact_slope(data, targets, Z, B, equations)[0]
    return V
