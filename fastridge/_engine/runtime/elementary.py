"""exp and log1p on vectors: range reduction, then a polynomial. Both are good to about an ulp."""

import math

import numpy as np
from llvmlite import ir

from .llvm import Code, bytes_of, float_intrinsic, like_first, primitive

# log 2 in two parts; the first is short, so that its product with an exponent is exact.
LOG2_HIGH, LOG2_LOW = 0.693359375, -2.121944400546905827679e-4


class _Format:
    """Constants and bit patterns for one vector type."""

    def __init__(self, builder: Code, kind: Code) -> None:
        size = bytes_of(kind.element)
        self.builder, self.kind, self.double = builder, kind, size == 8
        self.integers = ir.VectorType(ir.IntType(8 * size), kind.count)
        self.info = np.finfo(f"f{size}")
        self.mantissa = self.integers([self.info.nmant] * kind.count)
        # Adding this rounds to an integer, and leaves that integer in the low bits.
        self.rounder = self.constant(1.5 * 2.0**self.info.nmant)

    def constant(self, value: float) -> Code:
        return self.kind([self.kind.element(value)] * self.kind.count)

    def bits(self, value: Code) -> Code:
        return self.builder.bitcast(value, self.integers)

    def muladd(self, a: Code, b: Code | float, c: Code) -> Code:
        return float_intrinsic(
            self.builder, "fmuladd", a, self.constant(b) if isinstance(b, float) else b, c
        )

    def polynomial(self, x: Code, coefficients: list[float]) -> Code:
        value = self.constant(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            value = self.muladd(value, x, self.constant(coefficient))
        return value


@primitive(like_first)
def exp(builder: Code, x: Code) -> Code:
    """eˣ for x ≤ 0. Results too small to be normal numbers are 0."""
    f = _Format(builder, x.type)
    rounded = f.muladd(x, 1 / math.log(2), f.rounder)
    n = builder.fsub(rounded, f.rounder)
    r = f.muladd(n, -LOG2_LOW, f.muladd(n, -LOG2_HIGH, x))
    value = f.polynomial(r, [1 / math.factorial(k) for k in range(13 if f.double else 8)])
    scaled = builder.add(f.bits(value), builder.shl(f.bits(rounded), f.mantissa))
    normal = builder.fcmp_ordered(">", x, f.constant(math.log(f.info.tiny) + 1))
    return builder.select(normal, builder.bitcast(scaled, x.type), f.constant(0))


@primitive(like_first)
def log1p(builder: Code, x: Code) -> Code:
    """log(1 + x) for finite x ≥ 0."""
    f = _Format(builder, x.type)
    one = f.constant(1)
    u = builder.fadd(x, one)
    # u = 2ⁿ·m with m in [√½, √2), and log m = 2·atanh(s) for s = (m − 1)/(m + 1).
    exponent = builder.ashr(builder.sub(f.bits(u), f.bits(f.constant(0.5**0.5))), f.mantissa)
    m = builder.bitcast(builder.sub(f.bits(u), builder.shl(exponent, f.mantissa)), x.type)
    n = builder.fsub(builder.bitcast(builder.add(exponent, f.bits(f.rounder)), x.type), f.rounder)
    s = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    terms = [2 / (2 * k + 1) for k in range(11 if f.double else 5)]
    lost = builder.fdiv(builder.fsub(x, builder.fsub(u, one)), u)  # to the rounding of 1 + x
    value = f.muladd(s, f.polynomial(builder.fmul(s, s), terms), lost)
    return f.muladd(n, LOG2_HIGH, f.muladd(n, LOG2_LOW, value))
