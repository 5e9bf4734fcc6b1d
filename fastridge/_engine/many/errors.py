"""Standard errors for a batch that has been solved.

With A = XᵀWX + P the system, and B the moments with each row's fading squared, the coefficients'
covariance is σ²·A⁻¹(B + P)A⁻¹. With no fading that is σ²·A⁻¹. The residual's squares have
Σ fading − trace(A⁻¹B) degrees of freedom.
"""

import math

from ..runtime import device, routine, simd
from ..runtime.simd import where_less
from .batch import Batch, constant, dot, doubt_unless_below, get, mean_of, put, row_of
from .lanes import term_squares
from .moments import FADED, TOTAL, row_start
from .numbers import Number, Numbers, high, is_doubled, muladd
from .records import Model

LEAST_RESIDUAL = 1e-6  # of the terms that it is the difference of, in float64
LEAST_DEGREES = 1e-6


@routine
def _form(b: Batch, h: Numbers, level: Number) -> Number:
    """Σ weights·fading²·(level + h·(x − x̄))²"""
    total = constant(0.0, h)
    for i in range(b.D):
        row = row_of(b.squared, row_start(b.m, i))
        before = dot(row, h, i)
        total = muladd(muladd(get(row, i), get(h, i), before + before), get(h, i), total)
        level = muladd(mean_of(b.squared, b.m, i) - mean_of(b.S, b.m, i), get(h, i), level)
    return muladd(level * level, get(b.squared, TOTAL), total)


@device
def _penalty(b: Batch, model: Model, h: Numbers, step: int) -> Number:
    total = constant(0.0, h)
    for k in range(b.D):
        total = muladd(get(h, k * step) * get(h, k * step), get(b.units, k) * model.l2[k], total)
    return total


@routine
def _variance(b: Batch, model: Model, along: Numbers, level: Number) -> simd.Vector:
    """Over σ², of the function of the coefficients whose products with V's columns are `along`."""
    h = row_of(b.L, b.D)
    for k in range(b.D):
        put(b.L, k, get(along, k) * get(b.inverses, k))
    for i in range(b.D):
        put(h, i, dot(row_of(b.V, i * b.m), b.L, b.D))
    return simd.magnitude(high(_form(b, h, level) + _penalty(b, model, h, 1)))


@routine
def statistics(b: Batch, model: Model) -> None:
    """Fill them in, from a completed V. L is overwritten."""
    D, m, T = b.D, b.m, b.m - b.D
    out, zero = row_of(b.out, (D + 1) * T), constant(0.0, b.V)
    level = constant(1.0 * model.intercept, b.V) / get(b.S, TOTAL)
    used = get(b.squared, TOTAL) * level
    for k in range(D):
        for i in range(D):
            put(b.scratch, i, get(b.V, i * m + k))
        used = muladd(_form(b, b.scratch, zero), get(b.inverses, k), used)
    degrees = get(high(b.S), FADED) - high(used)
    for t in range(T):
        products, w = row_of(b.S, row_start(m, D + t)), row_of(b.V, D + t)
        yy, left = high(get(products, D + t)), get(products, D + t) - _penalty(b, model, w, m)
        for k in range(D):
            left -= get(products, k) * get(w, k * m)
        squares = where_less(high(left), 0.0, 0.0, high(left))
        if not is_doubled(b.S):
            least = (yy + term_squares(b, D + t, b.sizes)) * LEAST_RESIDUAL
            doubt_unless_below(b, least, squares + 1e-300)
        noise = where_less(degrees, LEAST_DEGREES, math.nan, simd.root(squares / degrees))
        put(out, (D + 1) * T + t, noise)
        put(out, (D + 2) * T + t, (yy - squares) / yy)
    for k in range(D):
        along = zero
        for i in range(D):
            along -= get(b.V, i * m + k) * mean_of(b.S, m, i)
        put(b.scratch, k, along)
    for j in range(D + 1):
        along_row = row_of(b.V, j * m) if j < D else b.scratch
        deviation = simd.root(_variance(b, model, along_row, zero if j < D else level))
        for t in range(T):
            put(out, j * T + t, deviation * get(out, (D + 1) * T + t))
