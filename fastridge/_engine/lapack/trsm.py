"""Solves with a Cholesky factor, in place (BLAS's trsm). Each row of B is one right-hand side."""

from ..blas.gemm import NOTHING, product, task_rows
from ..blas.pack import pack, panels, rows_of, scratch, scratch_size, unpack
from ..runtime import Job, Team, pool, scheduler, sig, simd, tasks, workspace
from ..runtime.cpu import BLOCK
from ..runtime.views import (
    UNBOUNDED,
    Array,
    at,
    ceil_div,
    flipped,
    lower_view,
    part,
    transposed,
    view,
)
from . import cholesky, trsv
from .trsv import MAX_UNPACKED_RHS as MAX_UNPACKED_RHS

MAX_UNPACKED_FLOPS = 1e5  # this little work is not worth packing L for


@Job
def _substitution(
    team: Team,
    factor: sig.FloatMatrix,
    rhs: sig.F64Matrix,
    forward: bool,
    backward: bool,
    workers: int,
) -> None:
    if forward:
        trsv.forward(team, workers, lower_view(factor), view(rhs))
    if backward:
        trsv.backward(team, workers, lower_view(factor), view(rhs))


@Job
def _triangular_solve(
    team: Team,
    factor: sig.FloatMatrix,
    rhs: sig.TiedMatrix,
    backward: bool,
    upper: bool,
    shared: sig.TiedMatrix,
    private: sig.TiedMatrix,
) -> None:
    """One direction, blocked: solve a diagonal block, and update the rest by a packed product."""
    L, B = lower_view(factor), view(rhs)
    n, step = L.rows, cholesky.block_columns(L.rows)
    height = task_rows(B.rows, len(private), BLOCK)
    for done in range(0, n, step):
        team.job[scheduler.PERMILLE] = 1000 * done // n
        size, rest = min(step, n - done), max(n - done - step, 0)
        if backward:  # with the block's columns reversed, Lᵀ is lower triangular too
            corner = flipped(transposed(flipped(part(L, rest, rest, size, size))))
            column = flipped(transposed(part(L, rest, 0, size, rest)))
            now = flipped(part(B, 0, rest, B.rows, size))
            later = part(B, 0, 0, B.rows, rest)
        else:
            corner, column = part(L, done, done, size, size), part(L, done + size, done, rest, size)
            now, later = part(B, 0, done, B.rows, size), part(B, 0, done + size, B.rows, rest)
        C = panels(view(shared).data, size, size)
        Q = panels(simd.offset(view(shared).data, scratch_size(step, step)), rest, size)
        for task in tasks(team, 1 + ceil_div(rest, BLOCK)):
            j = (task - 1) * BLOCK
            if task:
                pack(part(column, j, 0, BLOCK, size), rows_of(Q, j, BLOCK))
            else:
                pack(corner, C)
        active = min(B.rows, done + size) if upper else B.rows
        for task in tasks(team, ceil_div(active, height)):
            i, rows = task * height, min(height, active - task * height)
            P = panels(at(view(private), team.private[scheduler.THREAD_ID], 0), rows, size)
            pack(part(now, i, 0, rows, size), P)
            cholesky.substitute(C, P, False)
            unpack(P, part(now, i, 0, rows, size), UNBOUNDED)
            product(P, Q, part(later, i, 0, rows, rest), -1.0, True, UNBOUNDED, NOTHING)


def solve(
    L: Array, B: Array, *, forward: bool = True, backward: bool = True, upper: bool = False
) -> Array:
    """Overwrite each row b of B (T, n) with L⁻¹b if `forward`, and then with L⁻ᵀb if `backward`.

    `upper` promises that B is upper triangular, which saves two thirds of a forward solve.
    """
    T, n = B.shape
    dense_rows = L.strides[1] == L.itemsize and (B.strides[1] == 8 or n == 1)
    is_little = T <= MAX_UNPACKED_RHS or T * n * n <= MAX_UNPACKED_FLOPS
    if dense_rows and B.itemsize == 8 and is_little:
        flops = pool.BYTE * L.itemsize * float(T * n * n) / 2
        pool.run(_substitution, flops, L, B, forward, backward, pool.count(flops))
        return B
    flops, step = float(max(T, 32)) * n * n, cholesky.block_columns(n)
    shared = workspace.empty((1, 2 * scratch_size(n, step)), B.dtype)
    private = scratch(min(T, BLOCK), step, B.dtype, pool.count(flops))
    if forward:
        pool.run(_triangular_solve, flops, L, B, False, upper, shared, private)
    if backward:
        pool.run(_triangular_solve, flops, L, B, True, False, shared, private)
    return B
