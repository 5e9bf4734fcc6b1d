"""Whether a small duality gap can be believed, given that descent has squared the columns.

A column whose l1 is near the roundoff in its correlation, and which is within that roundoff of
entering, may be a near copy of others. Their difference, which squaring loses, may explain any
part of y.
"""

import numpy as np

from ..._engine.lasso.gap import MIN_L1_OVER_ROUNDOFF, ROUNDOFF
from ..._typing import Array
from .problem import LassoProblem
from .task import Segment, Task

MAX_SAFE_RATIO = 0.5 / (MIN_L1_OVER_ROUNDOFF * ROUNDOFF) ** 0.5  # of ‖xⱼ‖·‖y‖ to l1


def gap_suffices(lasso: LassoProblem, task: Task) -> bool:
    """Whether all the penalties are so far above roundoff that a small gap is proof enough.

    A solution's penalty is at most yᵀy. So if no ‖xⱼ‖·‖y‖ is more than ρ times its l1, the terms
    of Xw sum to at most ρ·‖y‖, and a correlation's roundoff is under ρ²·ROUNDOFF of l1.
    """
    least = task.steps.item(0, -1) * MAX_SAFE_RATIO / task.stop.yy**0.5
    is_loose = task.stop.tol >= (ROUNDOFF * MAX_SAFE_RATIO) ** 2
    return is_loose and not np.count_nonzero(task.l1 * least <= lasso.norms)


def certified_part(lasso: LassoProblem, task: Task, segment: Segment) -> Segment:
    """The first solutions, for as long as they are certified with nothing for QR to add."""
    roundoff = ROUNDOFF * lasso.term_sizes(task.target, segment)
    gaps = np.maximum(segment.gaps, roundoff * (roundoff / task.stop.null_objective))
    stands = np.maximum(gaps, _hidden_gaps(lasso, task, segment, roundoff, True)) <= task.stop.tol
    return segment if stands.all() else segment.take(slice(stands.argmin()))


def best_effort(lasso: LassoProblem, task: Task, segment: Segment) -> Segment:
    """All the solutions, with any doubt added to their gaps, for when there is no QR to ask."""
    roundoff = ROUNDOFF * lasso.term_sizes(task.target, segment)
    segment.gaps[:] = np.maximum(segment.gaps, _hidden_gaps(lasso, task, segment, roundoff, False))
    failed = ~(segment.gaps <= task.stop.tol)
    if failed.any():  # the best answer known may be w = 0
        losses = lasso.losses_and_correlations(task.target, segment)[0]
        objectives = losses + task.penalties(segment.coefs, segment.features)
        segment.coefs[failed & ~(objectives < task.stop.yy)] = 0
    return segment


def _hidden_gaps(
    lasso: LassoProblem, task: Task, segment: Segment, roundoff: Array, doubt_free: bool
) -> Array | float:
    """(B,) bounds on the relative gap that columns at 0 may hide, or 0 if none could.

    Unless `doubt_free`, unpenalised columns that seem dependent are taken to be so.
    """
    l1s, l2s = task.steps[:, : segment.size, None]
    threshold = MIN_L1_OVER_ROUNDOFF * roundoff.max() * lasso.norms
    (weak,) = (task.l1 * l1s.item(-1) < threshold).nonzero()
    if not len(weak):
        return 0.0
    stop, is_free = task.stop, task.free()[weak]
    l1, errors = l1s * task.l1[weak], roundoff[:, None] * lasso.norms[weak]
    unsure = (segment.dense(len(task.l1))[:, weak] == 0) & (l1 < MIN_L1_OVER_ROUNDOFF * errors)
    unsure &= errors / stop.null_objective * errors > stop.tol * l2s * task.l2[weak]
    unsure &= doubt_free | ~is_free
    if not unsure.any():
        return 0.0
    losses, correlations = lasso.losses_and_correlations(task.target, segment)
    feasible = correlations[:, weak] if stop.positive else np.abs(correlations[:, weak])
    unsure &= feasible > l1 / 2 - errors
    bounds = (losses + task.penalties(segment.coefs, segment.features)) / stop.null_objective
    if not stop.positive:  # free columns are owed the minimum norm, even where the fit is exact
        bounds[unsure[:, is_free].any(axis=1)] = 1
    return bounds * unsure.any(axis=1)
