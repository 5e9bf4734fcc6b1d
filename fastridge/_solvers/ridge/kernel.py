"""Exact kernel ridge. Only one triangle of K is ever stored, and its factor overwrites it."""

import math
from typing import Any

import numpy as np

from ..._data.arrays import is_sparse
from ..._data.memory import fits, require_memory
from ..._data.products import ninther
from ..._engine.lapack.trsm import FEW
from ..._engine.runtime import pool
from ..._engine.runtime.views import Array, diagonal_index, empty_triangle
from ..._errors import KERNEL_OVERFLOW, NotPositiveDefiniteError
from ...kernels._algebra import Kernel
from ...kernels._base_kernel import BaseKernel
from ...kernels._given import Precomputed
from ..linalg.saddle_point import SaddlePoint
from ..solution import EPS, Report, Solution

MOST_STEPS = 40
SURE = 0.02


class Singular(NotPositiveDefiniteError):
    """K + noise is singular. Callers word the advice, given a diagonal that would be enough."""

    def __init__(self, pivot: int, enough: float) -> None:
        super().__init__("The kernel matrix is not positive definite", pivot)
        self.enough = enough


def _triangle(kernel: BaseKernel, X: Any, centers: Any, dtype: type) -> Array:
    N = X.shape[0]
    require_memory(
        np.dtype(dtype).itemsize * N * (N + 1) / 2,
        f"The exact kernel matrix of {N:,} rows",
        "Use kernel=Nystrom(kernel, centers=1000), whose memory does not grow with the rows.",
    )
    return kernel._lower(X, centers, empty_triangle(N, dtype))


def factor_kernel(
    kernel: BaseKernel, X: Any, centers: Any, noise: Array, intercept: bool, lift: bool = False
) -> SaddlePoint:
    """Factor K + diag(noise) in float64, or raise Singular.

    `lift` adds a constant to K, which changes neither fit nor evidence if there is an intercept.
    """
    K = _triangle(kernel, X, centers, np.float64)
    N = X.shape[0]
    largest = float(K[diagonal_index(K)].max())
    if not largest < np.inf:
        raise ValueError(KERNEL_OVERFLOW)
    if lift:
        with np.errstate(all="ignore"):  # a square's other triangle is not initialised
            K += largest
    system = SaddlePoint.of(K, noise, np.ones((N, int(intercept))))
    # Rounding can leave a tiny positive pivot where the exact one is 0.
    if not system.factor.inverse_norm * EPS * math.sqrt(N) < 0.5:
        # A centred matrix has an eigenvalue of 0 along the ones, or less once it is rounded.
        # Variances would need the constant too, but a precomputed kernel gives none.
        if intercept and not lift and isinstance(kernel, Precomputed):
            del K, system
            return factor_kernel(kernel, X, centers, noise, intercept, lift=True)
        failed = system.factor.failed
        pivot = failed - 1 if failed else np.argmin(K[diagonal_index(K)])
        raise Singular(int(pivot), 100 * N * EPS * (largest if largest > 0 else 1.0))
    return system


def _worth_float32(kernel: Kernel, X: Any, noise: Array, T: int) -> bool:
    """Whether half the factoring time, or half the memory, pays for the steps that follow."""
    N, D = X.shape
    if N < 1000 or is_sparse(X) or T > FEW or not noise.min() > 0:
        return False
    diagonal = kernel._diagonal(X)
    rate = 1e-7 * math.sqrt(N) * float((diagonal / noise).max())
    if not (diagonal.max() < 1e30 and 1e-30 < noise.min() <= noise.max() < 1e30):
        return False
    steps = 1 + 15 / -math.log10(max(rate, 1e-7)) if rate < 0.4 else MOST_STEPS
    step_flops = D + 45 + 4 * pool.BYTE  # for each entry of K, with the two solves
    return (steps < MOST_STEPS and steps * step_flops < N / 6) or not fits(4.0 * N * N)


def _dots(U: Array, V: Array) -> Array:
    return np.einsum("it,it->t", U, V)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def _solve_mixed(
    kernel: Kernel, X: Any, Y: Array, noise: Array, intercept: bool
) -> Solution | None:
    """Conjugate gradients in float64, preconditioned by a float32 factor. None if it stalls.

    K is made afresh in each step, so memory is that of one float32 triangle. The preconditioner
    solves the bordered system, which keeps every step within Σa = 0.
    """
    K = _triangle(kernel, X, X, np.float32)
    N = X.shape[0]
    diagonal = K[diagonal_index(K)].astype(np.float64)
    system = SaddlePoint.of(K, noise, np.ones((N, int(intercept))))
    if system.factor.failed:
        return None

    A = np.zeros_like(Y)
    P = np.zeros_like(Y)
    R = Y.copy()
    sizes = np.sqrt(diagonal + noise)[:, None]
    b = np.zeros(Y.shape[1])
    previous = np.zeros(Y.shape[1])
    left, rate = np.inf, 0.0  # the residual over what is allowed, and the most that a step kept
    for count in range(1, MOST_STEPS + 1):
        Z, rise = system.solve(R)
        b, R = b + rise.sum(axis=0), R - rise.sum(axis=0)  # the intercept takes its share at once
        if 0 < rate < SURE and left * rate < SURE:  # K need not be made to size a last small step
            A, left = A + Z, 0.0
        else:
            current = _dots(R, Z)
            P = Z + _ratio(current, previous) * P
            previous = current
            product = kernel._apply(X, X, P) + noise[:, None] * P
            length = _ratio(current, _dots(P, product))
            A, R = A + length * P, R - length * product
            # What rounding leaves in each row of K·a, and so what a float64 factor would leave.
            floor = EPS / 4 * (np.abs(Y) / sizes + np.sqrt(_dots(sizes * A, sizes * A)))
            allowed = np.maximum(_dots(floor, floor), np.finfo(float).tiny)
            now = float((_dots(R / sizes, R / sizes) / allowed).max()) ** 0.5
            left, rate = now, max(rate, now / left)
        if left <= 1:
            method = "float32 cholesky+conjugate gradients"
            return Solution(A, b, Report(method, system.condition, iterations=count))
    return None


def solve_kernel(
    kernel: BaseKernel, X: Any, centers: Any, Y: Array, noise: Array, intercept: bool
) -> Solution:
    """Solve (K + diag(noise))·a + b = y with Σa = 0. The solution's `coef` is a."""
    level = ninther(Y) if intercept else np.zeros(Y.shape[1])
    if isinstance(kernel, Kernel) and _worth_float32(kernel, X, noise, Y.shape[1]):
        solution = _solve_mixed(kernel, X, Y - level, noise, intercept)
        if solution is not None:
            return solution._replace(intercept=solution.intercept + level)
    system = factor_kernel(kernel, X, centers, noise, intercept)
    A, rise = system.solve(Y - level)
    return Solution(A, level + rise.sum(axis=0), Report("cholesky", system.condition))
