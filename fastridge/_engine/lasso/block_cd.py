"""Block coordinate descent, with Anderson's acceleration (1965).

Each block is minimised exactly, in the eigenvectors of its own Gram matrix, by Newton's method on
its norm (Yang and Hastie, 2024). A move subtracts rows of a matrix A from a residual. If A is the
Gram matrix, that residual is XᵀR. If A is Xᵀ, which is smaller once n > N, it is R.
"""

import math
from typing import NamedTuple

from ..blas import level1
from ..blas.gemv import dots
from ..runtime import Entry, device, routine, sig, simd, unrolled
from ..runtime.simd import Pointer, offset, pointer_to
from ..runtime.views import View, at, dense, four_rows, part, view
from .block_gap import Blocks, State, block_dot, certified_gap
from .gap import ROUNDOFF, Solutions

MEMORY = 8  # iterates that are mixed
SYSTEM_SIZE = 2 * MEMORY * MEMORY + MEMORY
MAX_GAP_PER_MOVE = 10.0  # relative to ‖Y‖: a larger gap is from a block that has yet to enter
NEAR_ENTRY = 0.95  # of its squared threshold: a block at 0 with less pull waits for the next check


class Work(NamedTuple):
    """For T·n values each."""

    history: Pointer  # (3, MEMORY): W and the residual after each sweep, and its weighted move
    before: Pointer
    W: Pointer  # a trial iterate
    residual: Pointer  # twice as long
    system: Pointer


class Residual(NamedTuple):
    A: View  # (n, m)
    values: Pointer  # (T, m); with a Gram matrix, the state's own C


@device
def work_size(values: int) -> int:
    return (3 * MEMORY + 6) * values + SYSTEM_SIZE


@routine
def _subtract_rows(G: View, first: int, count: int, factors: Pointer, c: Pointer) -> None:
    """c −= factors·(these rows of G)"""
    for i in range(0, count - 3, 4):
        if factors[i] or factors[i + 1] or factors[i + 2] or factors[i + 3]:
            four = -factors[i], -factors[i + 1], -factors[i + 2], -factors[i + 3]
            level1.axpy4(four, four_rows(G, first + i), c, G.cols)
    for i in range(count - count % 4, count):
        if factors[i]:
            level1.axpy(-factors[i], at(G, first + i, 0), c, G.cols)


@device
def _is_gram(r: Residual) -> bool:
    return r.A.rows == r.A.cols


@routine
def _correlate(r: Residual, s: State, first: int, stop: int, spare: Pointer) -> None:
    """Bring these features' C up to date. `spare` has T values."""
    A, m = r.A, r.A.cols
    if _is_gram(r):
        return
    if stop - first == 1:
        dots(dense(r.values, s.T, m), at(A, first, 0), 0.0, spare)
        for t in range(s.T):
            s.C[t * s.n + first] = spare[t]
        return
    for j in range(first, stop, 4):
        for t in range(s.T):
            rows = part(A, j, 0, min(4, stop - j), m)
            dots(rows, offset(r.values, t * m), 0.0, offset(s.C, t * s.n + j))


@routine
def _refresh(r: Residual, targets: Pointer, s: State, spare: Pointer) -> None:
    """The residual and C from W, free of the roundoff that updates have gathered."""
    m = r.A.cols
    level1.scaled(1.0, targets, r.values, s.T * m)
    for j in range(0, s.n, 4):
        for t in range(s.T):
            w = offset(s.W, t * s.n + j)
            _subtract_rows(r.A, j, min(4, s.n - j), w, offset(r.values, t * m))
    _correlate(r, s, 0, s.n, spare)


@device
def _block_length(
    squares: Pointer, values: Pointer, size: int, l2: float, h: float, t: float
) -> float:
    """The t at which Σ squares/((values + l2)·t + h)² is 1, starting from this one."""
    for _ in range(50):
        total = slope = 0.0
        for i in range(size):
            inverse = 1 / ((values[i] + l2) * t + h)
            total += squares[i] * inverse * inverse
            slope += squares[i] * inverse * inverse * inverse * (values[i] + l2)
        step = total * (math.sqrt(total) - 1) / slope
        t = max(t + step, 0.0)
        if abs(step) <= 1e-9 * t:
            break
    return t


@unrolled
def _minimise_group(
    s: State, first: int, size: int, h: float, l2: float, values: Pointer, z: Pointer, out: Pointer
) -> None:
    """`out` (T, size) gets the block's best coefficients. `z` has (T + 1)·size values."""
    Q, squares, total = offset(values, size), offset(z, s.T * size), 0.0
    for i in range(size):
        squares[i], vector = 0.0, offset(Q, i * size)
        for t in range(s.T):
            value = 0.0
            for j in range(size):
                value += vector[j] * (
                    s.C[t * s.n + first + j] + values[i] * s.W[t * s.n + first + j]
                )
            z[t * size + i] = value
            squares[i] += value * value
        total += squares[i]
    for j in range(s.T * size):
        out[j] = 0.0
    if total > h * h:
        old = math.sqrt(block_dot(s, s.W, s.W, first, first + size))
        length = _block_length(squares, values, size, l2, h, old)
        for i in range(size):
            factor = length / ((values[i] + l2) * length + h)
            for t in range(s.T):
                level1.axpy(
                    z[t * size + i] * factor, offset(Q, i * size), offset(out, t * size), size
                )


@device
def _minimise_single(s: State, blocks: Blocks, j: int, h: float, l2: float, out: Pointer) -> None:
    curvature, total = blocks.norms[j] ** 2, 0.0
    for t in range(s.T):
        out[t] = s.C[t * s.n + j] + curvature * s.W[t * s.n + j]
        total += out[t] * out[t]
    factor = (1 - h / math.sqrt(total)) / (curvature + l2) if total > h * h and curvature else 0.0
    for t in range(s.T):
        out[t] = min(max(out[t] * factor, blocks.lower[j]), blocks.upper[j])


@routine
def _sweep(r: Residual, s: State, blocks: Blocks, work: Work) -> None:
    spectra, new = pointer_to(blocks.spectra), work.W
    for g in range(len(blocks.l1)):
        first, stop = blocks.starts[g], blocks.starts[g + 1]
        h, l2, size = s.half_l1 * blocks.l1[g], s.l2 * blocks.l2[g], stop - first
        values, spectra = spectra, offset(spectra, size * (size + 1))
        is_zero = not block_dot(s, s.W, s.W, first, stop)
        if is_zero and block_dot(s, s.C, s.C, first, stop) < NEAR_ENTRY * h * h:
            continue
        _correlate(r, s, first, stop, new)
        if size == 1:
            _minimise_single(s, blocks, first, h, l2, new)
        else:
            _minimise_group(s, first, size, h, l2, values, work.residual, new)
        for t in range(s.T):
            w, moves = offset(s.W, t * s.n + first), offset(new, t * size)
            for j in range(size):
                w[j], moves[j] = moves[j], moves[j] - w[j]
            _subtract_rows(r.A, first, size, moves, offset(r.values, t * r.A.cols))


@routine
def _rise(r: Residual, s: State, blocks: Blocks, W: Pointer, residual: Pointer) -> float:
    """Of the objective, from moving to W. Summing it from the moves keeps its digits."""
    rise = 0.0
    for i in range(s.T * r.A.cols):
        new, old = residual[i], r.values[i]
        rise += (s.W[i] - W[i] if _is_gram(r) else new - old - ROUNDOFF * old) * (new + old)
    for g in range(len(blocks.l1)):
        first, stop = blocks.starts[g], blocks.starts[g + 1]
        change = squares = old_squares = 0.0
        for start in range(0, s.T * s.n, s.n):
            for j in range(first, stop):
                new, old = W[start + j], s.W[start + j]
                if not blocks.lower[j] <= new <= blocks.upper[j]:
                    return math.inf
                change += (new - old) * (new + old)
                squares, old_squares = squares + new * new, old_squares + old * old
        if change:
            lengths = math.sqrt(squares) + math.sqrt(old_squares)
            rise += change * (s.l2 * blocks.l2[g] + 2 * s.half_l1 * blocks.l1[g] / lengths)
    return rise


@routine
def _mixing(products: Pointer, count: int, L: Pointer, weights: Pointer) -> None:
    """The weights of sum 1 that give the shortest mix of moves, from their products."""
    for i in range(count):
        weights[i] = 1.0
        for j in range(i + 1):
            value = products[i * MEMORY + j] * (1 + 1e-12 * (i == j))
            for k in range(j):
                value -= L[i * MEMORY + k] * L[j * MEMORY + k]
            L[i * MEMORY + j] = math.sqrt(value) if i == j else value / L[j * MEMORY + j]
            weights[i] -= L[i * MEMORY + j] * weights[j] if j < i else 0.0
        weights[i] /= L[i * MEMORY + i]
    total = 0.0
    for i in range(count - 1, -1, -1):
        for k in range(i + 1, count):
            weights[i] -= L[k * MEMORY + i] * weights[k]
        weights[i] /= L[i * MEMORY + i]
        total += weights[i]
    for i in range(count):
        weights[i] /= total


@routine
def _mix(kept: Pointer, weights: Pointer, count: int, now: Pointer, out: Pointer, n: int) -> None:
    """As differences from `now`, so that a coefficient at 0 or a bound stays there."""
    for j in range(0, n, simd.lanes(now)):
        base, change = simd.load_part(now, j, n - j, now), simd.splat(0.0, now)
        for k in range(count):
            difference = simd.load_part(kept, k * n + j, n - j, now) - base
            change = simd.muladd(difference, weights[k], change)
        simd.store_part(out, j, base + change, 0, n - j)


@routine
def _accelerate(r: Residual, s: State, blocks: Blocks, work: Work, done: int) -> tuple[bool, float]:
    """After a sweep from `work.before`, with `done` earlier ones in memory.

    Returns whether to keep the memory, and the length of the sweep's weighted move.
    """
    size, length = s.T * s.n, s.T * r.A.cols
    slot, count = done % MEMORY, min(done + 1, MEMORY)
    Ws, residuals = work.history, offset(work.history, MEMORY * size)
    moves, products = offset(work.history, 2 * MEMORY * size), work.system
    move, weights = offset(moves, slot * size), offset(products, 2 * MEMORY * MEMORY)
    level1.scaled(1.0, s.W, offset(Ws, slot * size), size)
    level1.scaled(1.0, r.values, offset(residuals, slot * length), length)
    for start in range(0, size, s.n):
        for j in range(s.n):
            move[start + j] = (s.W[start + j] - work.before[start + j]) * blocks.norms[j]
    for k in range(count):
        product = level1.dot(move, offset(moves, k * size), size)
        products[slot * MEMORY + k] = products[k * MEMORY + slot] = product
    moved = math.sqrt(products[slot * MEMORY + slot])
    if count == 1:
        return True, moved
    _mixing(products, count, offset(products, MEMORY * MEMORY), weights)
    _mix(Ws, weights, count, s.W, work.W, size)
    _mix(residuals, weights, count, r.values, work.residual, length)
    if not _rise(r, s, blocks, work.W, work.residual) <= 0:
        return count < 3, moved
    level1.scaled(1.0, work.W, s.W, size)
    level1.scaled(1.0, work.residual, r.values, length)
    return True, moved


@routine
def _extrapolate(s: State, blocks: Blocks, coefs: View, l1s: Pointer, k: int) -> None:
    """Start from the last solution, on a parabola through the last three where they are smooth."""
    p, q, r, x = at(coefs, k - 1, 0), at(coefs, k - 2, 0), at(coefs, k - 3, 0), l1s[k]
    a, b, c = l1s[k - 1], l1s[k - 2], l1s[k - 3]
    level1.scaled(1.0, p, s.W, s.T * s.n)
    if not (x < a < b < c < math.inf and a - x < 2 * (b - a)):
        return
    for g in range(len(blocks.l1)):
        first, stop = blocks.starts[g], blocks.starts[g + 1]
        bend = (x - a) * (x - b) / (a - c) if block_dot(s, r, r, first, stop) else 0.0
        for start in range(0, s.T * s.n if block_dot(s, p, q, first, stop) > 0 else 0, s.n):
            for j in range(start + first, start + stop):
                slope, older = (p[j] - q[j]) / (a - b), (q[j] - r[j]) / (b - c)
                value = p[j] + (x - a) * slope + bend * (slope - older)
                s.W[j] = min(max(value, blocks.lower[j - start]), blocks.upper[j - start])


@Entry
def descend(
    A: sig.F64Matrix,
    targets: sig.F64Matrix,
    xy: sig.F64Matrix,
    blocks: Blocks,
    steps: sig.F64Matrix,
    k: int,
    resumes: bool,
    yy: float,
    tol: float,
    max_sweeps: int,
    out: Solutions,
    buffer: sig.F64Vector,
) -> int:
    """Solve the (2, K) steps from k ≥ 3 on. Returns the first that `max_sweeps` leave uncertified.

    A (n, m) is the Gram matrix, or Xᵀ with m < n. `targets` (T, m) is the residual of W = 0, and
    `xy` (T, n) is XᵀY. Each row of `out.coefs` is a (T, n) solution. Step k starts from its own row
    if it `resumes`, and others from the three before.
    """
    (T, n), coefs, r = xy.shape, view(out.coefs), Residual(view(A), pointer_to(buffer))
    size, rest = T * n, offset(r.values, 2 * T * n)
    C = offset(r.values, 0 if _is_gram(r) else size)
    system = offset(rest, 4 * size)
    work = Work(
        offset(system, SYSTEM_SIZE), rest, offset(rest, size), offset(rest, 2 * size), system
    )
    # A check costs a sweep. The gap is nearly proportional to the last move, which so predicts it.
    gap_per_move = 0.0
    while k < len(out.gaps):
        s = State(n, T, steps[0, k] / 2, steps[1, k], at(coefs, k, 0), C)
        if not resumes:
            _extrapolate(s, blocks, coefs, pointer_to(steps), k)
        sweeps, remembered, resumes, moved, gap = 0, 0, False, 0.0, math.inf
        while True:
            if sweeps in (0, max_sweeps) or not gap_per_move * moved > tol:
                _refresh(r, pointer_to(targets), s, work.W)
                gap = certified_gap(s, blocks, pointer_to(xy), yy, work.W)
                if gap <= tol or sweeps == max_sweeps:
                    break
                gap_per_move = (
                    min(gap / moved, MAX_GAP_PER_MOVE / yy**0.5) if moved else gap_per_move
                )
            level1.scaled(1.0, s.W, work.before, size)
            _sweep(r, s, blocks, work)
            keeps, moved = _accelerate(r, s, blocks, work, remembered)
            sweeps, remembered = sweeps + 1, (remembered + 1) * keeps
        pointer_to(out.gaps)[k] = gap
        pointer_to(out.iterations)[k] += sweeps
        if not gap <= tol:
            break
        k += 1
    return k
