"""Solves with T + l2 for a tridiagonal form, by LDLᵀ (LAPACK's ptsv), one in each vector lane.

Column c of a result has penalty l2s[c] and the right-hand side of target c mod T.
"""

from typing import NamedTuple

import numpy as np

from ..blas.level1 import fill
from ..runtime import (
    Entry,
    Job,
    Team,
    pool,
    routine,
    scheduler,
    sig,
    simd,
    tasks,
    workspace,
)
from ..runtime.cpu import LANES, LINE_BYTES
from ..runtime.simd import Pointer, offset, pointer_to, stack
from ..runtime.views import Array, at, ceil_div, view
from . import sytrd
from .tridiagonal import Form


class ShiftedLDL(NamedTuple):
    """T + l2 = LDLᵀ, with a row (r,) for each of `l2s`."""

    solutions: Array  # sign·(T + l2)⁻¹·rhs
    inverse_pivots: Array  # sign/D
    multipliers: Array  # entry j is L[j, j − 1]


@routine
def _solve(form: Form, l2s: Array, first: int, sign: float, Z: Pointer, inverses: Pointer) -> None:
    """Z = sign·(T + l2)⁻¹·rhs and inverses = 1/D, both (r, LANES), for the columns from `first`."""
    d, e, rhs = pointer_to(form.diagonal), pointer_to(form.off_diagonal), view(form.rhs)
    T, r = form.rhs.shape
    penalties = stack(Z, LANES)
    for lane in range(LANES):
        penalties[lane] = l2s[min(first + lane, len(l2s) - 1)]
        if T > 1:
            row = at(rhs, (first + lane) % T, 0)
            for j in range(r):
                Z[j * LANES + lane] = row[j]
    z = inverse = simd.splat_wide(0.0, Z)
    for j in range(r):
        b = simd.load_wide(Z, j * LANES) if T > 1 else simd.splat_wide(rhs.data[j], Z)
        multiplier = inverse * -e[j]
        pivot = simd.muladd(multiplier, e[j], simd.load_wide(penalties, 0) + d[j])
        inverse = simd.splat_wide(1.0, Z) / pivot
        z = simd.muladd(multiplier, z, b * sign)
        simd.store(Z, j * LANES, z)
        simd.store(inverses, j * LANES, inverse)
    z, coupling = simd.splat_wide(0.0, Z), 0.0
    for j in range(r - 1, -1, -1):
        z = simd.muladd(z, coupling, simd.load_wide(Z, j * LANES))
        z *= simd.load_wide(inverses, j * LANES)
        simd.store(Z, j * LANES, z)
        coupling = -e[j]


@Job
def _coefficients(
    team: Team,
    form: Form,
    l2s: sig.F64Vector,
    sign: float,
    result: sig.F64Matrix,
    work: sig.F64Matrix,
) -> None:
    """As `coefficients`. With no penalties, the identity's columns replace the solutions."""
    out, means, count = view(result), form.means, len(form.kept)
    n, panels = out.rows - 1, ceil_div(out.cols, LANES)
    A = sytrd.padded(pointer_to(form.reflectors), form.order)
    Z = simd.aligned(at(view(work), team.private[scheduler.THREAD_ID], 0))
    for task in tasks(team, panels):
        team.job[scheduler.PERMILLE] = 1000 * task // panels
        first, cols = task * LANES, min(LANES, out.cols - task * LANES)
        fill(0.0, Z, count * LANES)
        if len(l2s):
            _solve(form, l2s, first, sign, Z, offset(Z, count * LANES))
        else:
            for lane in range(cols):
                Z[(first + lane) * LANES + lane] = 1.0
        sytrd.apply_q(A, Z, count, 0 if len(l2s) else first)
        at_means = simd.splat_wide(0.0, Z)
        for a in range(count):
            w = simd.load_wide(Z, a * LANES) * form.scales[a]
            simd.store_part(at(out, form.kept[a], first), 0, w, 0, cols)
            at_means = simd.muladd(w, means[form.kept[a]], at_means)
        simd.store(Z, 0, at_means)
        for lane in range(cols):
            at(out, n, first)[lane] = means[n + (first + lane) % len(form.rhs)] - sign * Z[lane]


def _back_transform(form: Form, l2s: Array, sign: float, cols: int) -> Array:
    """(n + 1, cols): the coefficients, above their intercepts."""
    n = len(form.means) - len(form.rhs)
    flops = 3.0 * n * (n + 40) * cols
    out = np.zeros((n + 1, cols))
    work = workspace.empty((pool.count(flops), 2 * n * LANES + LINE_BYTES))
    pool.run(_coefficients, flops, form, l2s, sign, out, work)
    return out


def coefficients(form: Form, l2s: Array, sign: float) -> tuple[Array, Array]:
    """sign·S·Q·(T + l2)⁻¹·rhs as (n, len(l2s)), and each column's intercept."""
    out = _back_transform(form, l2s, sign, len(l2s))
    return out[:-1], out[-1]


def basis(form: Form, inverse: bool) -> Array:
    """S·Q as (n, r), or S⁻¹·Q if `inverse`."""
    form = form._replace(scales=1 / form.scales) if inverse else form
    return _back_transform(form, np.empty(0), 1.0, len(form.diagonal))[:-1]


@Entry
def _factor(
    form: Form,
    l2s: sig.F64Vector,
    sign: float,
    solutions: sig.F64Matrix,
    inverse_pivots: sig.F64Matrix,
    multipliers: sig.F64Matrix,
    work: sig.F64Vector,
) -> None:
    """Fill the transposes (r, len(l2s)) of a `ShiftedLDL`'s fields. The last two may be empty."""
    Z = simd.aligned(pointer_to(work))
    inverses = offset(Z, len(solutions) * LANES)
    for first in range(0, len(l2s), LANES):
        _solve(form, l2s, first, sign, Z, inverses)
        cols, inverse = len(l2s) - first, simd.splat_wide(0.0, Z)
        for j in range(len(solutions)):
            simd.store_part(at(view(solutions), j, first), 0, simd.load_wide(Z, j * LANES), 0, cols)
        for j in range(len(multipliers)):
            multiplier = inverse * form.off_diagonal[j]
            inverse = simd.load_wide(inverses, j * LANES)
            simd.store_part(at(view(multipliers), j, first), 0, multiplier, 0, cols)
            simd.store_part(at(view(inverse_pivots), j, first), 0, inverse * sign, 0, cols)


def solve(form: Form, l2s: Array, sign: float, keep_factors: bool = False) -> ShiftedLDL:
    """Solve in the form's own coordinates. L and D are empty unless they are asked for."""
    r = len(form.diagonal)
    Z = np.empty((r, len(l2s)))
    D, L = np.empty((2, r if keep_factors else 0, len(l2s)))
    _factor(form, l2s, sign, Z, D, L, np.empty(2 * r * LANES + LINE_BYTES))
    return ShiftedLDL(Z.T, D.T, L.T)
