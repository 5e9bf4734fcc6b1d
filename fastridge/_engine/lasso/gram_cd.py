"""The lasso on a Gram matrix: coordinate descent finds the support, and Newton's step finishes."""

import math

from ..blas.level1 import axpy, axpy4, dot, scaled
from ..lapack.update import Support, clear
from ..runtime import signatures as sig
from ..runtime.jit import Entry, device
from ..runtime.simd import Pointer, keep_compact, offset, pointer_to, stack
from ..runtime.views import view
from .gap import (
    ROUNDING,
    SCRATCH,
    XY,
    Coordinates,
    Goal,
    coordinates,
    duality_gap,
    excess,
    hidden_gap,
    minimiser,
    row,
    sizes,
)
from .newton import System, admit, amplification, drop_zeros, lay_out, newton

# Words of the state that lasts from call to call. The members and their flags follow them.
STEP, SIZE, SETTLED, ONE_BY_ONE, STALLS, ROUNDS, WORDS = range(7)
FACTORED_L2, LOWEST = range(2)  # and its two numbers
DONE, PAUSED, UNFACTORED = range(3)

BUDGET = 5e8  # entries read between two returns to Python: about a tenth of a second
MOST_STALLS = 6  # rounds that leave the objective where it was
FOUR = 4  # rows of the Gram matrix that are read side by side
MOST_SWEEPS = 50
PLAIN_SWEEPS, STRETCH = 2, 1.6  # after these, over-relaxation speeds up the slow directions


@device
def _products(S: System, j: int) -> Pointer:
    return offset(S.G, j * S.stride)


@device
def _refresh(c: Coordinates, S: System, xy: Pointer, squares: float) -> float:
    """Set the gradient from scratch, so that no rounding builds up. Returns the loss."""
    keep_compact()
    scaled(1.0, xy, c.gradient, c.n)
    held = stack(S.F.size, FOUR)
    count = 0
    for j in range(c.n):
        held[count] = j
        count += c.w[j] != 0
        if count == FOUR:
            p, q, r, s = held[0], held[1], held[2], held[3]
            count = 0
            rows = _products(S, p), _products(S, q), _products(S, r), _products(S, s)
            axpy4((-c.w[p], -c.w[q], -c.w[r], -c.w[s]), rows, c.gradient, c.n)
    for k in range(count):
        axpy(-c.w[held[k]], _products(S, held[k]), c.gradient, c.n)
    return squares - dot(c.w, xy, c.n) - dot(c.w, c.gradient, c.n)


@device
def _sweep(
    c: Coordinates, S: System, noise: float, everyone: bool, stretch: float
) -> tuple[int, int]:
    """Update the features at 0, or all. Returns how many moved, and how many came or went."""
    keep_compact()
    moved = changed = 0
    for j in range(c.n):
        old = c.w[j]
        if (everyone or old == 0) and excess(c, j) > noise * c.norms[j]:
            c.w[j] = minimiser(c, j, stretch)
            axpy(old - c.w[j], _products(S, j), c.gradient, c.n)
            moved += 1
            changed += old == 0 or c.w[j] == 0
    return moved, changed


@device
def _find_support(c: Coordinates, S: System, noise: float, exact: bool) -> int:
    """Sweep for as long as that changes the support more cheaply than the factor could."""
    keep_compact()
    moved, changed = _sweep(c, S, noise, not exact, 1.0)
    if exact and changed <= 4 + S.F.size[0] // 8:
        return moved
    for sweep in range(MOST_SWEEPS):
        before = changed
        count, changed = _sweep(c, S, noise, True, 1.0 if sweep < PLAIN_SWEEPS else STRETCH)
        moved += count
        settled = (before + changed) * count <= 2 * c.n or (not exact and 50 * changed <= count)
        if settled or moved * c.n > BUDGET:
            break
    return moved


@device
def _changes(c: Coordinates, F: Support) -> int:
    count = 0
    for j in range(c.n):
        count += (c.w[j] != 0) != (F.inside[j] != 0)
    return count


@device
def _is_pushing(c: Coordinates, noise: float) -> bool:
    """Whether a free feature would leave 0. Beside a near copy, a slight push goes a long way."""
    keep_compact()
    count = 0
    for j in range(c.n):
        count += c.w[j] == c.half[j] == 0 and excess(c, j) > noise * c.norms[j]
    return count > 0


@device
def _certificate(c: Coordinates, S: System, goal: Goal, loss: float, size: float) -> float:
    """The gap, with all that the Gram matrix's rounding could hide."""
    noise = ROUNDING * size
    gap = duality_gap(c, goal, loss, noise)
    hidden = hidden_gap(goal, size)
    if gap <= goal.tol < gap + hidden and not _changes(c, S.F):
        hidden = min(hidden, noise * (noise / goal.null) * amplification(c, S))
    return gap + hidden


@Entry
def descend(
    gram: sig.F64Matrix,
    factor: sig.F64Matrix,
    table: sig.F64Matrix,
    words: sig.I64Vector,
    numbers: sig.F64Vector,
    steps: sig.F64Matrix,
    out: sig.F64Matrix,
    goal: Goal,
    exact: bool,
) -> int:
    """Solve at each column (l1, l2) of `steps`. Rows of `out` get w, the gap and the rounds.

    Call again until it is DONE, after factoring the support's matrix if that is UNFACTORED.
    Unless `exact`, it only sweeps, for a warm start.
    """
    state = pointer_to(words)
    memo = pointer_to(numbers)
    n = out.shape[1] - 2
    members = offset(state, WORDS)
    U = view(factor)
    G = view(gram)
    F = Support(U.data, U.row_stride, offset(state, SIZE), members, offset(members, U.rows))
    S = System(G.data, G.row_stride, F, row(table, SCRATCH), row(table, SCRATCH + 1))
    spent = 0.0
    loss = 0.0
    stale = True
    while state[STEP] < len(out):
        l2 = steps[1, state[STEP]]
        c = coordinates(table, n, goal.positive, steps[0, state[STEP]], l2)
        if l2 != memo[FACTORED_L2]:
            clear(F)
            memo[FACTORED_L2] = l2
        while True:
            if stale:
                loss = _refresh(c, S, row(table, XY), goal.squares)
                stale = False
            penalty, size = sizes(c, goal.squares)
            gap = _certificate(c, S, goal, loss, size)
            noise = ROUNDING * size
            is_done = gap <= goal.tol and not (goal.positive and exact and _is_pushing(c, noise))
            if is_done or state[STALLS] > MOST_STALLS:
                break
            if spent > BUDGET:
                return PAUSED
            if state[SETTLED]:
                state[STALLS] += not loss + penalty < memo[LOWEST] - noise * size
                memo[LOWEST] = min(memo[LOWEST], loss + penalty)
                spent += n * _find_support(c, S, noise, exact)
            if not exact:
                break
            changes = _changes(c, F)
            if changes > 32 + F.size[0] // 32 and not state[ONE_BY_ONE]:
                lay_out(c, S)
                state[SETTLED] = 0
                return UNFACTORED
            drop_zeros(c, S)
            for j in range(n if changes else 0):
                if c.w[j] != 0 and not F.inside[j]:
                    admit(c, S, j, noise)
                    spent += F.size[0] * F.size[0]
                    if spent > 2 * BUDGET:
                        state[SETTLED] = 0
                        return PAUSED
            spent += F.size[0] * (n + F.size[0] * newton(c, S, BUDGET)) + 20 * n
            state[SETTLED] = 1
            stale = True
            state[ROUNDS] += 1
        result = row(out, state[STEP])
        scaled(1.0, c.w, result, n)
        result[n] = gap
        result[n + 1] = state[ROUNDS]
        state[SETTLED] = state[ONE_BY_ONE] = state[STALLS] = state[ROUNDS] = 0
        state[STEP] += 1
        memo[LOWEST] = math.inf
        if not gap <= goal.tol and state[STEP] < len(out):  # the caller may know a better way
            return PAUSED
    return DONE
