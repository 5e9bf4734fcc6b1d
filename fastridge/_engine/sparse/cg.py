"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952) on sparse normal equations.

The system is (Mᵀ·diag(weights)·M + diag(diagonal))·x = g, where M (m, n) is a sparse matrix with
`shift` subtracted from each row. A step makes one pass over the matrix, which can take less time
than waking a thread, so the whole iteration is one job.
"""

import math
from typing import Annotated, Any, NamedTuple, TypeAlias

import numba
import numpy as np

from ..runtime import (
    Job,
    Team,
    pool,
    routine,
    scheduler,
    sig,
    simd,
    tasks,
)
from ..runtime.cpu import LINE_BYTES
from ..runtime.simd import offset, pointer_to
from ..runtime.views import Array, at, round_up, view
from .csr import even_edges
from .sell import SLICE_HEIGHT, Slices, gather, scatter_add

SLICED_FLOPS = 70  # an entry's two multiplications, at the micro-kernel's rate
STEPS_PER_WAKE = 20  # a thread is worth waking if this many steps are


class NormalSystem(NamedTuple):
    """The matrix of the system, and its Jacobi preconditioner."""

    rows: Slices
    weights: Array  # (m,)
    shift: Array | float  # (n,), as are the next two
    diagonal: Array
    preconditioner: Array  # the diagonal of an approximate inverse
    balanced: bool = False  # hold Σx at 0, and solve to within a constant in g


class StoppingRule(NamedTuple):
    """Stop when Σ r_weights·r² is at most the size of the solution, or `reduction` of what it was.

    That size is Σ x_weights·x² + Σ image_weights·image², where the image is weights·M·x.
    """

    r_weights: Array
    x_weights: Array | float = 0.0
    image_weights: Array | None = None
    reduction: float = 0.0


class CGResult(NamedTuple):
    x: Array
    image: Array | None  # if the stopping rule has weights for it
    steps: int
    converged: bool
    greatest: float  # about the greatest eigenvalue of the preconditioned system


class _Unknowns(NamedTuple):
    """Vectors (n,), aligned and padded with zeros."""

    shift: sig.F64Vector
    diagonal: sig.F64Vector
    preconditioner: sig.F64Vector
    r_weights: sig.F64Vector
    x_weights: sig.F64Vector
    r: sig.F64Vector  # the residual
    x: sig.F64Vector
    p: sig.F64Vector  # the search direction


class _Images(NamedTuple):
    """Vectors (m,), likewise, in the slices' order. The last three are empty if none is tracked."""

    weights: sig.F64Vector
    image_weights: sig.F64Vector
    of_x: sig.F64Vector  # weights·M·x, one step behind x
    of_p: sig.F64Vector


_STATE = np.dtype(
    [
        ("balance", float),  # 1/Σ preconditioner if Σx is held at 0, or else 0
        ("rz", float),  # rᵀ·preconditioner·r
        ("first_rz", float),
        ("floor", float),  # of Σ r_weights·r²
        ("shift_p", float),  # shiftᵀp
        ("diagonal_p", float),  # pᵀ·diagonal·p
        ("alpha", float),  # the last step length
        ("greatest", float),
        ("steps", int),
        ("converged", bool),
        ("broke_down", bool),
    ],
    align=True,
)
# Over one part's rows, with u = weights·M·p: Σu, Σu²/weights, and Σ image_weights·image².
_SUMS = np.dtype(
    {"names": ["u", "curvature", "image_size"], "formats": [float] * 3, "itemsize": LINE_BYTES}
)
_State: TypeAlias = Annotated[Array, sig.Arrays((1,), (numba.from_dtype(_STATE),))]
_Sums: TypeAlias = Annotated[Array, sig.Arrays((1,), (numba.from_dtype(_SUMS),))]


class _Parts(NamedTuple):
    """How threads share the product, with an entry or a row for each part."""

    edges: sig.I64Vector  # of the parts, in slices
    marks: sig.I64Vector  # for `preferred_part`
    products: sig.F64Matrix  # Mᵀu, without the shift
    sums: _Sums


@routine
def _multiply(M: Slices, v: _Unknowns, images: _Images, state: Any, parts: _Parts, k: int) -> None:
    """Fill in part k's product and sums, and bring its image of x up to date."""
    values, index, starts = pointer_to(M.values), pointer_to(M.indices), pointer_to(M.starts)
    p, out = pointer_to(v.p), at(view(parts.products), k, 0)
    weights, image_weights = pointer_to(images.weights), pointer_to(images.image_weights)
    of_x, of_p = pointer_to(images.of_x), pointer_to(images.of_p)
    zero = u_sum = curvature = size = simd.splat(0.0, p)
    shifted, alpha = simd.splat(-state.shift_p, p), state.alpha
    for j in range(0, len(v.p), SLICE_HEIGHT):
        simd.store(out, j, zero)
        simd.prefetch(offset(p, j))  # another core wrote it, and the rows read it at random
    for s in range(parts.edges[k], parts.edges[k + 1]):
        i = s * SLICE_HEIGHT
        entries = range(starts[s], starts[s + 1], SLICE_HEIGHT)
        Mp = shifted
        for e in entries:
            Mp = simd.muladd(simd.load_part(values, e, SLICE_HEIGHT, p), gather(p, index, e), Mp)
        u = Mp * simd.load(weights, i)
        for e in entries:
            scatter_add(out, index, e, simd.load_part(values, e, SLICE_HEIGHT, p) * u)
        u_sum += u
        curvature = simd.muladd(u, Mp, curvature)
        if len(images.of_x):
            image = simd.muladd(simd.load(of_p, i), alpha, simd.load(of_x, i))
            size = simd.muladd(image * simd.load(image_weights, i), image, size)
            simd.store(of_x, i, image)
            simd.store(of_p, i, u)
    sums = parts.sums[k]
    sums.u = simd.total(u_sum)
    sums.curvature = simd.total(curvature)
    sums.image_size = simd.total(size)


@routine
def _next_direction(v: _Unknowns, state: Any) -> float:
    """p = preconditioner·r + β·p. Returns Σ r_weights·r²."""
    p, r, inverse = pointer_to(v.p), pointer_to(v.r), pointer_to(v.preconditioner)
    shift, diagonal = pointer_to(v.shift), pointer_to(v.diagonal)
    z_sum = rz = size = shift_p = diagonal_p = simd.splat(0.0, p)
    vectors = range(0, len(v.p), SLICE_HEIGHT)
    if state.balance:
        for j in vectors:
            z_sum = simd.muladd(simd.load(inverse, j), simd.load(r, j), z_sum)
    constant = simd.total(z_sum) * state.balance
    for j in vectors:
        r_j = simd.load(r, j) - constant
        rz = simd.muladd(r_j * simd.load(inverse, j), r_j, rz)
        size = simd.muladd(r_j * simd.load(pointer_to(v.r_weights), j), r_j, size)
        simd.store(r, j, r_j)
    beta = simd.total(rz) / state.rz
    for j in vectors:
        p_j = simd.muladd(simd.load(p, j), beta, simd.load(inverse, j) * simd.load(r, j))
        shift_p = simd.muladd(p_j, simd.load(shift, j), shift_p)
        diagonal_p = simd.muladd(p_j * simd.load(diagonal, j), p_j, diagonal_p)
        simd.store(p, j, p_j)
    state.rz = simd.total(rz)
    state.shift_p = simd.total(shift_p)
    state.diagonal_p = simd.total(diagonal_p)
    return simd.total(size)


@routine
def _step(v: _Unknowns, state: Any, parts: _Parts) -> None:
    """x += α·p and r −= α·A·p, from the parts' products. Then take the next direction."""
    p, r, x = pointer_to(v.p), pointer_to(v.r), pointer_to(v.x)
    shift, diagonal, products = pointer_to(v.shift), pointer_to(v.diagonal), view(parts.products)
    u_sum, curvature, image_size = 0.0, state.diagonal_p, 0.0
    for k in range(products.rows):
        u_sum += parts.sums[k].u
        curvature += parts.sums[k].curvature
        image_size += parts.sums[k].image_size
    alpha = state.rz / curvature
    if not 0 < alpha < math.inf:
        state.broke_down, state.alpha = True, 0.0
        return
    size = simd.splat(0.0, p)
    for j in range(0, len(v.p), SLICE_HEIGHT):
        Ap = simd.muladd(simd.load(shift, j), -u_sum, simd.load(diagonal, j) * simd.load(p, j))
        for k in range(products.rows):
            Ap += simd.load(products.data, k * products.row_stride + j)
        x_j = simd.muladd(simd.load(p, j), alpha, simd.load(x, j))
        size = simd.muladd(x_j * simd.load(pointer_to(v.x_weights), j), x_j, size)
        simd.store(x, j, x_j)
        simd.store(r, j, simd.muladd(Ap, -alpha, simd.load(r, j)))
    state.alpha, state.greatest = alpha, max(state.greatest, 1 / alpha)
    state.steps += 1
    state.converged = _next_direction(v, state) <= max(simd.total(size) + image_size, state.floor)


@Job
def _conjugate_gradients(
    team: Team,
    M: Slices,
    v: _Unknowns,
    images: _Images,
    parts: _Parts,
    states: _State,
    reduction: float,
    max_steps: int,
) -> None:
    """Iterate from the residual `v.r`: threads share each product, and one takes the step."""
    state, count = states[0], len(parts.marks)
    for _task in tasks(team, 1):
        state.rz = math.inf  # so that the first β is 0
        state.floor = reduction * _next_direction(v, state)
        state.first_rz, state.converged = state.rz, state.rz == 0
    for step in range(1, max_steps + 1):
        if state.converged or state.broke_down:  # set before the barrier, so all workers see it
            break
        for _task in tasks(team, count):
            k = scheduler.preferred_part(team, pointer_to(parts.marks), count, step)
            _multiply(M, v, images, state, parts, k)
        for _task in tasks(team, 1):
            _step(v, state, parts)
            team.job[scheduler.PERMILLE] = int(-15 * math.log(state.rz / state.first_rz + 1e-28))


def _aligned_zeros(rows: int, width: int) -> Array:
    """Rows of whole vectors that each start a cache line."""
    width = round_up(width, 8)
    work = np.zeros(rows * width + 8)
    return work[-work.ctypes.data // 8 % 8 :][: rows * width].reshape(rows, width)


def conjugate_gradients(
    system: NormalSystem, g: Array, stop: StoppingRule, max_steps: int
) -> CGResult:
    """Solve for the right-hand side g (n,), from x = 0."""
    M, n, m = system.rows, len(g), len(system.weights)
    step_flops = SLICED_FLOPS * float(M.starts[-1])
    count = pool.count(step_flops * min(max_steps, STEPS_PER_WAKE))
    edges = even_edges(M.starts + SLICE_HEIGHT * np.arange(len(M.starts)), count)  # a row costs 1
    parts = _Parts(
        edges, np.zeros(count, np.int64), _aligned_zeros(count, n), np.zeros(count, _SUMS)
    )
    v = _Unknowns(*_aligned_zeros(len(_Unknowns._fields), n))
    v.shift[:n], v.diagonal[:n], v.r[:n] = system.shift, system.diagonal, g
    v.preconditioner[:n] = system.preconditioner
    v.r_weights[:n], v.x_weights[:n] = stop.r_weights, stop.x_weights
    tracked = 0 if stop.image_weights is None else m
    images = _Images(*_aligned_zeros(1, m), *_aligned_zeros(3, tracked))
    images.weights[:m] = system.weights[M.lines]
    if stop.image_weights is not None:
        images.image_weights[:m] = stop.image_weights[M.lines]
    states = np.zeros(1, _STATE)
    states["balance"] = 1 / system.preconditioner.sum() if system.balanced else 0.0
    with pool.threads(count):
        arguments = M, v, images, parts, states, stop.reduction, max_steps
        pool.run(_conjugate_gradients, step_flops * max_steps, *arguments)
    state, image = states[0], None
    if tracked:
        image = np.empty(m)
        image[M.lines] = (images.of_x + state["alpha"] * images.of_p)[:m]
    return CGResult(v.x[:n], image, int(state["steps"]), state["converged"], state["greatest"])
