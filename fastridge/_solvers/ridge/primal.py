"""Ridge in feature space: the normal equations, refined or replaced as their condition demands."""

import numpy as np

from ..._data.dataset import Dataset
from ..._data.moments import MomentRecord, moments_of, or_one
from ..._engine.blas.syrk import gram
from ..._engine.ridge.moments import ROUNDING
from ..._engine.runtime.views import Array, diagonal_index, empty_triangle, fill_triangle
from ..linalg.cholesky import Factor
from ..linalg.refine import NormalEquations, float32_pays, needs_refining, refine, trusted_condition
from ..solution import EPS, Report, Solution, by_penalty, report_of
from . import small
from .qr import solve_orthogonal

WORST_CONDITION, WORST_CONDITION_FLOAT32 = 1e13, 1e6  # beyond these, refinement may not converge
SIX_DIGITS = 1e9  # the condition that leaves them, with a few roundings to spare
ACCURATE = 1e-11
MIXED_FROM = 600  # columns of float64 data


def factor_moments(moments: MomentRecord, l2: Array, overwrite: bool = False) -> Factor:
    """Factor XᵀX + diag(l2). A free column of zeros gets a coefficient of 0."""
    diagonal = or_one(moments.xx.diagonal() + l2)
    if moments.eps > EPS and len(diagonal) >= 2 * MIXED_FROM and diagonal.max() < 1e30:
        A = fill_triangle(empty_triangle(len(diagonal), np.float32), moments.xx)
    else:
        A = moments.xx if overwrite else moments.xx.copy()
    A[diagonal_index(A)] = diagonal
    return Factor.of(A)


def _prepared(
    moments: MomentRecord, l2: Array, intercept: bool, standardize: bool
) -> tuple[MomentRecord, Array]:
    """The moments that the model sees, and what multiplies each feature's penalty."""
    moments.check_no_underflow(l2.min(axis=1))
    units = moments.variances() if standardize else np.ones(len(moments.xx))
    return moments if intercept else moments.about_origin(), units


def _rank(m: MomentRecord, l2: Array) -> int | None:
    """Of least squares, if the factorisation succeeds."""
    return None if l2.any() else int(np.count_nonzero(m.xx.diagonal()))


def solve_factored(
    m: MomentRecord, factor: Factor, targets: slice | Array, rank: int | None
) -> Solution:
    W = factor.solve(m.xy[:, targets])
    b = m.y_mean[targets] - np.einsum("j,jt->t", m.x_mean, W)
    return Solution(W, b, Report("cholesky", factor.condition, rank))


def _in_one_call(
    m: MomentRecord, l2: Array, intercept: bool, standardize: bool, limit: float
) -> Solution | None:
    if l2.shape[1] > 1 or m.eps > EPS:
        return None
    if not (solved := small.of_moments(m, l2[:, 0], intercept, standardize, limit)):
        return None
    rows, condition = solved
    report = report_of("cholesky", condition, None if np.count_nonzero(l2) else len(m.xx))
    return Solution(rows[:, :-1].T, rows[:, -1], report)


def _worth_float32(data: Dataset, l2: Array, standardize: bool) -> bool:
    """Whether to take the products in float32, at twice the speed."""
    if not isinstance(data.X, np.ndarray) or data.features is not None:
        return False
    if data.eps > EPS:
        return float32_pays(data.T, data.N, data.D)
    # float64 data then needs refining, which cannot mend the variances that scale a penalty.
    if standardize or l2.shape[1] > 1 or not mixes_precision(data.N, data.D, data.T):
        return False
    # A glance at some rows spares most problems that would have to start again.
    sample = np.asarray(data.X[:: max(data.N // 256, 1)][:256], np.float64)
    with np.errstate(all="ignore"):
        if not (np.abs(sample[0]) < 10 * np.ptp(sample[::4], axis=0)).all():
            return False
        corner = gram(sample[:, :64].T, shift=sample[:, :64].mean(axis=0)[:, None])
    return Factor.of(corner).condition < WORST_CONDITION_FLOAT32 / 100


def mixes_precision(N: int, D: int, T: int) -> bool:
    """Whether half the time of the products pays for a few more passes over the rows."""
    return (MIXED_FROM if T == 1 else 40 * max(T, 32)) <= D <= 1.2 * N


def _magnification(
    yy: Array, norms: Array, diagonal: Array, inverse_norm: float, W: Array
) -> Array:
    """For each target, the factor by which rounding in Xᵀy grows in w.

    It exceeds the condition when y is nearly orthogonal to X.
    """
    error = inverse_norm * np.sqrt(yy * (norms**2 / diagonal).max())
    with np.errstate(all="ignore"):
        return np.nan_to_num(error / np.sqrt(np.einsum("j,jt,jt->t", diagonal, W, W)))


def _is_resolved(m: MomentRecord, diagonal: Array, norms: Array, condition: float) -> bool:
    """Whether refinement will converge, and the columns differ by more than X's own rounding."""
    rounding = m.total * np.max((ROUNDING * m.x_mean * (norms > 0)) ** 2 / diagonal)
    worst = WORST_CONDITION if m.eps == EPS else WORST_CONDITION_FLOAT32
    return condition <= worst and condition * float(rounding) < 1e-2


def solve_primal(
    data: Dataset,
    l2: Array,
    intercept: bool,
    standardize: bool,
    moments: MomentRecord | None = None,
) -> Solution:
    """`l2` broadcasts against (D, T). `moments` are the data's, if they are known already."""
    overwrite = moments is None and l2.shape[1] == 1
    if moments is None:
        rough = _worth_float32(data, l2, standardize)
        moments = moments_of(data, np.float32 if rough else np.float64)
    if solution := _in_one_call(moments, l2, intercept, standardize, trusted_condition(data.eps)):
        return solution
    m, units = _prepared(moments, l2, intercept, standardize)
    norms = np.sqrt(m.xx.diagonal())
    wanted = data.eps

    def solve(penalties: Array, chosen: slice | Array) -> Solution:
        targets = np.arange(data.T)[chosen]
        scaled = penalties * units
        rank = _rank(m, scaled)
        diagonal = or_one(norms**2 + scaled)
        factor = factor_moments(m, scaled, overwrite)
        if _is_resolved(m, diagonal, norms, factor.condition):
            W, b, *_ = solution = solve_factored(m, factor, chosen, rank)
            magnified = _magnification(m.yy[chosen], norms, diagonal, factor.inverse_norm, W)
            rough = needs_refining(factor.condition, m.eps, data.features, wanted)
            cancels = needs_refining(magnified, EPS, data.features, wanted)
            cancels &= magnified > factor.condition
            if not (rough or cancels.any()):
                return solution
            total = m.total if intercept else np.inf
            equations = NormalEquations(
                factor.solve, scaled, m.x_mean, total, norms, factor.condition, m.eps
            )
            steps, error = 0, 0.0
            for some, exact in (rough & ~cancels, False), (cancels, True):
                if some.any():
                    start = targets[some], W[:, some], b[some]
                    W[:, some], b[some], taken, left = refine(data, *start, equations, exact)
                    steps, error = max(steps, taken), np.maximum(error, left)
            if error <= (ACCURATE if wanted == EPS else 1e-6):
                method = f"{'' if m.eps == EPS else 'float32 '}cholesky+refinement"
                return Solution(W, b, Report(method, factor.condition, rank, None, steps))
        if m.eps > EPS:
            part = data.with_targets(chosen)
            return solve_primal(part, penalties[:, None], intercept, standardize, moments_of(part))
        return solve_orthogonal(data.with_targets(chosen), scaled, units, intercept)

    return by_penalty(l2, solve)


def ridge_from_moments(
    moments: MomentRecord, l2: Array, intercept: bool, standardize: bool
) -> Solution:
    """Ridge with no rows to refine against. Raises where fewer than 6 digits would be right."""
    if solution := _in_one_call(moments, l2, intercept, standardize, SIX_DIGITS):
        return solution
    m, units = _prepared(moments, l2, intercept, standardize)

    def solve(penalties: Array, targets: slice | Array) -> Solution:
        factor = factor_moments(m, penalties * units)
        if factor.condition > SIX_DIGITS:
            raise np.linalg.LinAlgError(
                f"The moments have a condition of {factor.condition:.0e}, so fewer than 6 digits "
                "would be right. Raise l2, drop dependent columns, or give solve the rows."
            )
        return solve_factored(m, factor, targets, _rank(m, penalties))

    return by_penalty(l2, solve)
