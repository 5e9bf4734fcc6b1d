"""Block coordinate descent on a Gram matrix, with Anderson's acceleration (1965).

Each block is minimised exactly, in the eigenvectors of its own Gram matrix, by Newton's method on
its norm (Yang and Hastie, 2024).
"""

import math
from typing import NamedTuple

from ..blas import level1
from ..runtime import Entry, device, routine, sig, simd, unrolled
from ..runtime.simd import Pointer, offset, pointer_to
from ..runtime.views import View, at, four_rows, view
from .block_gap import Blocks, State, block_dot, certified_gap
from .gap import Solutions

MEMORY = 8  # iterates that are mixed
SYSTEM_SIZE = 2 * MEMORY * MEMORY + MEMORY
CHECK_FROM = 1e-5  # the gap is measured once a sweep moves the fit by less than this share of y


class Work(NamedTuple):
    """For T·n values each."""

    history: Pointer  # (3, MEMORY): W and C after each sweep, and its weighted move
    before: Pointer
    W: Pointer  # a trial iterate
    C: Pointer  # twice as long
    system: Pointer


@device
def work_size(values: int) -> int:
    return (3 * MEMORY + 5) * values + SYSTEM_SIZE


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
def _set_correlations(G: View, xy: Pointer, s: State) -> None:
    level1.scaled(1.0, xy, s.C, s.T * s.n)
    for start in range(0, s.T * s.n, s.n):
        _subtract_rows(G, 0, s.n, offset(s.W, start), offset(s.C, start))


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
def _sweep(G: View, s: State, blocks: Blocks, work: Work) -> None:
    values, new = pointer_to(blocks.spectra), work.W
    for g in range(len(blocks.l1)):
        first, size = blocks.starts[g], blocks.starts[g + 1] - blocks.starts[g]
        h, l2 = s.half_l1 * blocks.l1[g], s.l2 * blocks.l2[g]
        if size == 1:
            _minimise_single(s, blocks, first, h, l2, new)
        elif (
            block_dot(s, s.W, s.W, first, first + size)
            or block_dot(s, s.C, s.C, first, first + size) > h * h
        ):
            _minimise_group(s, first, size, h, l2, values, work.C, new)
        else:
            level1.fill(0.0, new, s.T * size)
        values = offset(values, size * (size + 1))
        for t in range(s.T):
            w, moves = offset(s.W, t * s.n + first), offset(new, t * size)
            for j in range(size):
                w[j], moves[j] = moves[j], moves[j] - w[j]
            _subtract_rows(G, first, size, moves, offset(s.C, t * s.n))


@routine
def _rise(s: State, blocks: Blocks, W: Pointer, C: Pointer) -> float:
    """Of the objective, from moving to W. Summing it from the moves keeps its digits."""
    rise = 0.0
    for g in range(len(blocks.l1)):
        first, stop, change = blocks.starts[g], blocks.starts[g + 1], 0.0
        for start in range(0, s.T * s.n, s.n):
            for j in range(first, stop):
                new, old = W[start + j], s.W[start + j]
                if not blocks.lower[j] <= new <= blocks.upper[j]:
                    return math.inf
                change += (new - old) * (new + old)
                rise -= (new - old) * (C[start + j] + s.C[start + j])
        if change:
            lengths = math.sqrt(block_dot(s, W, W, first, stop)) + math.sqrt(
                block_dot(s, s.W, s.W, first, stop)
            )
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
def _accelerate(s: State, blocks: Blocks, work: Work, done: int) -> tuple[bool, float]:
    """After a sweep from `work.before`, with `done` earlier ones in memory.

    Returns whether to keep the memory, and the squares of the sweep's weighted move.
    """
    size, slot, count = s.T * s.n, done % MEMORY, min(done + 1, MEMORY)
    Ws, Cs, moves = (
        work.history,
        offset(work.history, MEMORY * size),
        offset(work.history, 2 * MEMORY * size),
    )
    move, products = offset(moves, slot * size), work.system
    level1.scaled(1.0, s.W, offset(Ws, slot * size), size)
    level1.scaled(1.0, s.C, offset(Cs, slot * size), size)
    for start in range(0, size, s.n):
        for j in range(s.n):
            move[start + j] = (s.W[start + j] - work.before[start + j]) * blocks.norms[j]
    for k in range(count):
        products[slot * MEMORY + k] = products[k * MEMORY + slot] = level1.dot(
            move, offset(moves, k * size), size
        )
    moved, weights = products[slot * MEMORY + slot], offset(products, 2 * MEMORY * MEMORY)
    if count == 1:
        return True, moved
    _mixing(products, count, offset(products, MEMORY * MEMORY), weights)
    for kept, now, trial in (Ws, s.W, work.W), (Cs, s.C, work.C):
        level1.scaled(1.0, now, trial, size)
        for k in range(count):  # as differences, so that a coefficient at 0 or a bound stays there
            for j in range(0, size, simd.lanes(now)):
                change = simd.load_part(kept, k * size + j, size - j, now) - simd.load_part(
                    now, j, size - j, now
                )
                value = simd.muladd(change, weights[k], simd.load_part(trial, j, size - j, now))
                simd.store_part(trial, j, value, 0, size - j)
    if not _rise(s, blocks, work.W, work.C) <= 0:
        return count < 3, moved
    level1.scaled(1.0, work.W, s.W, size)
    level1.scaled(1.0, work.C, s.C, size)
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
    gram: sig.F64Matrix,
    targets: sig.F64Matrix,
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

    `targets` (T, n) is XᵀY, and each row of `out.coefs` a (T, n) solution. Step k starts from its
    own row if it `resumes`, and others from the three before.
    """
    (T, n), G, xy, coefs = targets.shape, view(gram), pointer_to(targets), view(out.coefs)
    size, C = T * n, pointer_to(buffer)
    history = offset(C, 5 * size + SYSTEM_SIZE)
    work = Work(
        history, offset(C, size), offset(C, 2 * size), offset(C, 3 * size), offset(C, 5 * size)
    )
    while k < len(out.gaps):
        s = State(n, T, steps[0, k] / 2, steps[1, k], at(coefs, k, 0), C)
        if not resumes:
            _extrapolate(s, blocks, coefs, pointer_to(steps), k)
        _set_correlations(G, xy, s)
        gap = certified_gap(s, blocks, xy, yy, work.W)
        sweeps, remembered, resumes = 0, 0, False
        while not gap <= tol and sweeps < max_sweeps:
            level1.scaled(1.0, s.W, work.before, size)
            _sweep(G, s, blocks, work)
            keeps, moved = _accelerate(s, blocks, work, remembered)
            sweeps, remembered = sweeps + 1, (remembered + 1) * keeps
            is_near = moved <= max(CHECK_FROM**2, tol) * yy
            if sweeps == max_sweeps or (
                is_near and certified_gap(s, blocks, xy, yy, work.W) <= tol
            ):
                _set_correlations(G, xy, s)  # free of the roundoff that the updates have gathered
                gap = certified_gap(s, blocks, xy, yy, work.W)
        pointer_to(out.gaps)[k] = gap
        pointer_to(out.iterations)[k] += sweeps
        if not gap <= tol:
            break
        k += 1
    return k
