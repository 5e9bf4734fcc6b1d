"""A Cholesky factor, with the condition of the matrix once it is scaled to a unit diagonal.

Cholesky's error does not depend on that scaling (van der Sluis, 1969), so this is the condition
that predicts it. The inverse's 2-norm is estimated, from below, by inverse iteration.
"""

import math
from typing import NamedTuple

import numpy as np

from ..blas.level1 import axpy, dot, fill
from ..runtime import (
    Job,
    Team,
    cpu,
    device,
    pool,
    routine,
    sig,
    simd,
    tasks,
    workspace,
)
from ..runtime.scheduler import STATE_SIZE, STOP, TEAM_SIZE, solo
from ..runtime.simd import Pointer, offset, pointer_to, stack
from ..runtime.views import Array, View, at, dense, lower_view, order
from . import cholesky, trsv


class Norms(NamedTuple):
    """Of the scaled matrix. Their product is its condition: infinity if the factor failed."""

    matrix: float  # 1-norm
    inverse: float  # 2-norm


@device
def _start(A: View, scales: Pointer, probe: Pointer) -> None:
    """scales = diag(A)^−½, and an irregular probe: a regular one would miss a repeated column."""
    seed = 1
    for i in range(A.rows):
        scales[i] = 1 / math.sqrt(at(A, i, i)[0] * 1.0)
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
        probe[i] = (seed / 0x40000000 - 1) / scales[i]


@routine
def _absolute_sums(A: View, scales: Pointer, first: int, step: int, sums: Pointer) -> None:
    """What every `step`-th row of the lower triangle gives to the scaled matrix's row sums (n,)."""
    fill(0.0, sums, A.rows)
    for i in range(first, A.rows, step):
        row, row_sum, scale = at(A, i, 0), simd.splat(0.0, scales), scales[i]
        for j in range(0, i, simd.lanes(scales)):
            size = simd.magnitude(simd.load_part(row, j, i - j, scales))
            size *= simd.load_part(scales, j, i - j, scales)
            row_sum += size
            column_sums = simd.muladd(size, scale, simd.load_part(sums, j, i - j, sums))
            simd.store_part(sums, j, column_sums, 0, i - j)
        sums[i] = 1 + simd.total(row_sum) * scale


@device
def _normalise(probe: Pointer, scales: Pointer, n: int) -> None:
    """Make a solved probe the next right-hand side, of length 1 in the scaled matrix's terms."""
    squares = 0.0
    for i in range(n):
        probe[i] /= scales[i]
        squares += probe[i] * probe[i]
    for i in range(n):
        probe[i] /= scales[i] * math.sqrt(squares)


@device
def _vectors_size(n: int, workers: int) -> int:
    """For the scales, the probe and each worker's row sums."""
    return (2 + workers) * n


@device
def serial_size(n: int) -> int:
    """For one thread's `vectors` and `work` together, in float64, and for solves after that."""
    return _vectors_size(n, 1) + max(cholesky.factor_size(n), (n + 1) * cpu.LANES)


@device
def _factor_with_norms(team: Team, workers: int, A: View, vectors: Pointer, work: Pointer) -> Norms:
    """`cholesky.factor` for an A with contiguous rows. `vectors` then starts with diag(A)^−½."""
    n = A.rows
    scales, probe, sums = vectors, dense(offset(vectors, n), 1, n), offset(vectors, 2 * n)
    for _ in tasks(team, 1):
        _start(A, scales, probe.data)
    for task in tasks(team, workers):
        _absolute_sums(A, scales, task, workers, offset(sums, task * n))
    cholesky.factor(team, workers, A, work)
    trsv.forward(team, workers, A, probe)
    trsv.backward(team, workers, A, probe)
    for _ in tasks(team, 1):
        _normalise(probe.data, scales, n)
        for worker in range(1, workers):
            axpy(1.0, offset(sums, worker * n), sums, n)
    trsv.forward(team, workers, A, probe)
    if team.job[STOP]:
        return Norms(math.inf, math.inf)
    norm = 0.0
    for i in range(n):
        norm = max(norm, sums[i])
    return Norms(norm, dot(probe.data, probe.data, n))


@device
def factor_serial(A: View, work: Pointer) -> Norms:
    """The same on this thread alone, in `serial_size` values, which then start with diag(A)^−½."""
    job = stack(A.rows, STATE_SIZE)
    team = solo(job, stack(job, TEAM_SIZE))
    return _factor_with_norms(team, 1, A, work, offset(work, _vectors_size(A.rows, 1)))


@Job
def _cholesky_factor(
    team: Team,
    matrix: sig.TiedMatrix,
    vectors: sig.F64Vector,
    work: sig.TiedVector,
    workers: int,
    out: sig.F64Vector,
) -> None:
    A = lower_view(matrix)
    norms = _factor_with_norms(team, workers, A, pointer_to(vectors), pointer_to(work))
    for _ in tasks(team, 1):
        pointer_to(out)[0], pointer_to(out)[1] = norms


def cholesky_with_norms(A: Array) -> tuple[int, Norms]:
    """As `cholesky.cholesky`, for square or packed storage with contiguous rows."""
    n = order(*A.shape)
    flops = cholesky.factor_flops(n)
    workers, norms = pool.count(flops), np.array([math.inf, math.inf])
    vectors = np.empty(_vectors_size(n, workers))
    work = workspace.empty(cholesky.factor_size(n), A.dtype)
    failed = pool.run(_cholesky_factor, flops, A, vectors, work, workers, norms)
    return failed, Norms(*norms.tolist())
