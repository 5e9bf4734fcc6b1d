"""Exact kernel ridge. Only one triangle of K is ever stored, and its factor overwrites it."""

import math
from typing import Any

import numpy as np

from ..._data import memory, products
from ..._engine.runtime.views import Array, diagonal_index, empty_triangle
from ..._errors import INVALID_KERNEL, KERNEL_OVERFLOW, NotPositiveDefiniteError
from ..._problem import Problem
from ...kernels._advice import advice_for_size
from ...kernels._base_kernel import BaseKernel
from ...kernels._given import Precomputed
from ..linalg.saddle_point import MAX_NOISE, SaddlePoint, row_noise
from ..solution import EPS, Declined, Report, Solution, ill_conditioned

MAX_PCG_STEPS = 40
FAST_RATE = 0.02  # of the residual in a step, below which the next step is sure to do as well
MAX_KERNEL_CONDITION = 1e12  # beyond this, K may be singular to rounding


class Singular(NotPositiveDefiniteError):
    """K + noise is singular. Callers word the advice, given a diagonal that would be enough."""

    def __init__(self, pivot: int, enough: float) -> None:
        super().__init__("The kernel matrix is not positive definite", pivot)
        self.enough = enough


def is_singular(inverse_norm: float, N: int) -> bool:
    """Rounding can leave a tiny positive pivot where the exact one is 0."""
    return not inverse_norm * EPS * math.sqrt(N) < 0.5


def _triangle(kernel: BaseKernel, X: Any, centers: Any, dtype: type) -> Array:
    N = X.shape[0]
    memory.require_memory(
        np.dtype(dtype).itemsize * N * (N + 1) / 2,
        f"The exact kernel matrix of {N:,} rows",
        advice_for_size(kernel, X.shape[1]),
    )
    return kernel._lower(X, centers, empty_triangle(N, dtype))


def factor_kernel(
    kernel: BaseKernel, X: Any, centers: Any, noise: Array, F: Array, lift: bool = False
) -> SaddlePoint:
    """Factor K + diag(noise), bordered by F, in float64, or raise Singular.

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
    system = SaddlePoint.of(K, noise, F)
    if is_singular(system.factor.inverse_norm, N):
        # A centred matrix has an eigenvalue of 0 along the ones, or less once it is rounded.
        # Variances would need the constant too, but a precomputed kernel gives none.
        if F.size and not lift and isinstance(kernel, Precomputed):
            del K, system
            return factor_kernel(kernel, X, centers, noise, F, lift=True)
        failed = system.factor.failed
        pivot = failed - 1 if failed else np.argmin(K[diagonal_index(K)])
        raise Singular(int(pivot), 100 * N * EPS * (largest if largest > 0 else 1.0))
    return system


class KernelSystem:
    """(K + diag(noise))·a + F·β = y with Fᵀa = 0, on the rows of positive weight."""

    def __init__(self, problem: Problem, l2: float) -> None:
        data = problem.kernel_inputs.take(problem.weighted)
        self.problem, self.X, self.l2 = problem, data.X, l2
        self.centers = problem.kernel_basis.functions.centers
        is_even = data.weights is None and l2 < MAX_NOISE
        self.noise = np.full(data.N, l2, float) if is_even else row_noise(l2, data.row_weights)
        self.offset = products.ninther(data.Y) * problem.intercept
        self.Y = data.Y - self.offset

    def factor(self) -> SaddlePoint:
        problem = self.problem
        return factor_kernel(problem.kernel, self.X, self.centers, self.noise, problem.border.F)

    def solution(self, system: SaddlePoint) -> Solution:
        return self.wrap(*system.solve(self.Y), Report("cholesky", system.condition))

    def wrap(self, A: Array, beta: Array, report: Report) -> Solution:
        W, level = on_basis(A, beta, self.problem.border.shift)
        return Solution(W, self.offset + level, report, self.problem.on_all_rows(A))


def on_basis(A: Array, beta: Array, shift: Array) -> tuple[Array, Array]:
    """Weights on the kernel and the trend, and levels, from a and β for a shifted trend."""
    if not len(shift):
        return A, beta.sum(axis=0)
    slopes = beta[: len(shift)]
    return np.vstack([A, slopes]), beta[len(shift) :].sum(axis=0) - shift @ slopes


def round_up(value: float) -> float:
    """To a power of 10."""
    return 10.0 ** math.ceil(math.log10(value))


def not_positive_definite(l2: float, enough: float, pivot: int) -> NotPositiveDefiniteError:
    if l2 < enough:
        cure = f"l2={round_up(enough):g} or more will work"
        cause = f"Rows that repeat, or nearly, make it singular: {cure}"
    else:
        cause = f"{INVALID_KERNEL}; if that is from rounding its values, use a larger l2"
    message = f"K + l2·I is not positive definite at row {pivot}. {cause}."
    return NotPositiveDefiniteError(message, pivot)


def factored(equations: KernelSystem) -> SaddlePoint:
    """Or else the error that a caller with a penalty is to see."""
    problem = equations.problem
    try:
        return equations.factor()
    except Singular as singular:
        enough = singular.enough * problem.data.row_weights.max()
        row = int(problem.rows[singular.pivot])
        raise not_positive_definite(equations.l2, enough, row) from None


def solve(
    problem: Problem, l2: float, limit: float = np.inf, kind: type[KernelSystem] = KernelSystem
) -> Solution:
    """By Cholesky in float64. It declines a condition beyond `limit`."""
    equations = kind(problem, l2)
    try:
        system = factored(equations)
    except NotPositiveDefiniteError as error:
        reason = "K + l2·I is not positive definite"
        raise Declined(reason, error=error.with_traceback(None)) from None
    if system.condition > limit:
        raise ill_conditioned(system.condition, is_reliable=False)
    return equations.solution(system)


def float32_steps(problem: Problem, l2: float) -> float:
    """An estimate of how many steps `solve_float32` would take. Infinite if out of its range."""
    data = problem.kernel_inputs.take(problem.weighted)
    diagonal, noise = problem.kernel._diagonal(data.X), row_noise(l2, data.row_weights)
    if not (diagonal.max() < 1e30 and 1e-30 < noise.min() <= noise.max() < 1e30):
        return np.inf
    rate = 1e-7 * math.sqrt(data.N) * float((diagonal / noise).max())
    return min(1 + 15 / -math.log10(min(max(rate, 1e-7), 0.5)), MAX_PCG_STEPS)


def _dots(U: Array, V: Array) -> Array:
    return np.einsum("it,it->t", U, V)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def solve_float32(problem: Problem, l2: float) -> Solution:
    """Conjugate gradients in float64, preconditioned by a float32 factor.

    K is made afresh in each step, so memory is that of one float32 triangle. The preconditioner
    solves the saddle-point system, which keeps every step within Fᵀa = 0.
    """
    equations, kernel = KernelSystem(problem, l2), problem.kernel
    X, Y, noise, F = equations.X, equations.Y, equations.noise, problem.border.F
    K = _triangle(kernel, X, X, np.float32)
    diagonal = K[diagonal_index(K)].astype(np.float64)
    system = SaddlePoint.of(K, noise, F)
    if system.factor.failed:
        raise Declined("it could not factor K in float32")

    A = np.zeros_like(Y)
    P = np.zeros_like(Y)
    R = Y.copy()
    sizes = np.sqrt(diagonal + noise)[:, None]
    beta = np.zeros((F.shape[1], Y.shape[1]))
    previous = np.zeros(Y.shape[1])
    left, rate = np.inf, 0.0  # the residual over what is allowed, and the most that a step kept
    for count in range(1, MAX_PCG_STEPS + 1):
        Z, rise = system.solve(R)
        beta, R = beta + rise, R - products.times(F, rise)  # F takes its share at once
        # K need not be made to size a last small step.
        if 0 < rate < FAST_RATE and left * rate < FAST_RATE:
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
            return equations.wrap(A, beta, Report(method, system.condition, iterations=count))
    raise Declined(f"conjugate gradients stalled after {MAX_PCG_STEPS} steps")
