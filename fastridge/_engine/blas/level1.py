"""Level-1 BLAS on contiguous values. The first operand may be float32; sums are in float64."""

from ..runtime import device, routine, simd
from ..runtime.simd import Pointer, lanes, load_part, store_part


@device
def dot(x: Pointer, y: Pointer, n: int) -> float:
    """xᵀy"""
    width = lanes(y)
    even = odd = simd.splat(0.0, y)
    i = 0
    while i + 2 * width <= n:
        even = simd.muladd(load_part(x, i, width, y), simd.load(y, i), even)
        odd = simd.muladd(load_part(x, i + width, width, y), simd.load(y, i + width), odd)
        i += 2 * width
    while i < n:
        even = simd.muladd(load_part(x, i, n - i, y), load_part(y, i, n - i, y), even)
        i += width
    return simd.total(even + odd)


@device
def axpy(factor: float, x: Pointer, y: Pointer, n: int) -> None:
    """y += factor·x"""
    width = lanes(y)
    i = 0
    while i + width <= n:
        simd.store(y, i, simd.muladd(load_part(x, i, width, y), factor, simd.load(y, i)))
        i += width
    if i < n:
        value = simd.muladd(load_part(x, i, n - i, y), factor, load_part(y, i, n - i, y))
        store_part(y, i, value, 0, n - i)


@routine
def scaled(factor: float, x: Pointer, out: Pointer, n: int) -> None:
    """out = factor·x"""
    for i in range(0, n, lanes(out)):
        store_part(out, i, load_part(x, i, n - i, out) * factor, 0, n - i)


@routine
def fill(value: float, out: Pointer, n: int) -> None:
    """out = value"""
    for i in range(0, n, lanes(out)):
        store_part(out, i, simd.splat(value, out), 0, n - i)


@device
def dot4(rows: tuple[Pointer, ...], y: Pointer, n: int) -> tuple[float, float, float, float]:
    """Four rows against one y. Four streams keep more of memory's bandwidth busy than one."""
    a = b = c = d = simd.splat(0.0, y)
    for i in range(0, n, lanes(y)):
        factor = load_part(y, i, n - i, y)
        a = simd.muladd(load_part(rows[0], i, n - i, y), factor, a)
        b = simd.muladd(load_part(rows[1], i, n - i, y), factor, b)
        c = simd.muladd(load_part(rows[2], i, n - i, y), factor, c)
        d = simd.muladd(load_part(rows[3], i, n - i, y), factor, d)
    return simd.total(a), simd.total(b), simd.total(c), simd.total(d)


@device
def axpy4(factors: tuple[float, ...], rows: tuple[Pointer, ...], y: Pointer, n: int) -> None:
    """y += Σ factor·row"""
    for i in range(0, n, lanes(y)):
        value = load_part(y, i, n - i, y)
        for r in range(4):
            value = simd.muladd(load_part(rows[r], i, n - i, y), factors[r], value)
        store_part(y, i, value, 0, n - i)
