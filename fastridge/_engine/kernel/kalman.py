"""The Kalman filter and the Bryson–Frazier smoother, for sums of Matérn kernels on sorted times.

A Matérn process is the first value of a state of up to three (Hartikainen and Särkkä, 2010). The
state here is z = (f, (D + 1)f, (D + 1)²f), in time multiplied by the rate √(2ν)/length_scale. Over
a step s it is then multiplied by A = e⁻ˢ·[[1, s, s²/2], [0, 1, s], [0, 0, 1]], whatever ν is.

`terms` has a row for each of C terms, and a vector of states has d = 3C values. Their sum is hᵀz.
The filter is the Cholesky factorisation LLᵀ of K + diag(noise), in O(N·d²).
"""

import math
from typing import NamedTuple

from ..runtime import Job, Team, device, elementary, inline, sig, simd, tasks, unrolled
from ..runtime.scheduler import STOP, atomic_load
from ..runtime.simd import Pointer, Vector, muladd, offset, pointer_to

RATE, ORDER, PRIOR, TERM_SIZE = 0, 1, 2, 11  # in a row of `terms`; PRIOR starts the 3 × 3 of z
MAX_TERMS = 8
STATE_SIZE, MATRIX_SIZE = 3 * MAX_TERMS, 9 * MAX_TERMS**2
FORGOTTEN, SHORT = 60.0, 0.25  # steps: after which nothing is left, and below which series are used

# Steps are worked out on vectors, for a block of rows at a time. Each term has 8 values for a row:
# the three diagonals of A − I, which keep the digits of a tiny step, and five shares of the prior.
BLOCK = 64
STEP_SIZE, STEPS_SIZE = 8 * BLOCK, 8 * BLOCK * MAX_TERMS


class Chain(NamedTuple):
    terms: sig.F64Matrix  # (C, TERM_SIZE)
    gaps: sig.F64Vector  # (N,): the time since the row before, which is infinite for the first


class Filtered(NamedTuple):
    """For each row, before its value is seen."""

    covariances: sig.F64Matrix  # (N, d): of the state with f
    roots: sig.F64Vector  # (N,): 1/√(the value's variance), which is 0 at infinite noise


@device
def _exp_tail(x: Vector, first: int, one: Vector) -> Vector:
    """The terms of eˣ from number `first` on, over that first term. For |x| < 2·SHORT."""
    total = one
    for j in range(12, 0, -1):
        total = muladd(total, x * (1 / (first + j)), 1.0)
    return total


@unrolled
def _make_steps(
    terms: Pointer, C: int, gaps: Pointer, rows: int, shares: bool, out: Pointer
) -> None:
    """The covariance that a step brings is the prior's, times incomplete gamma functions.

    As the prior less what is left of it, it would cancel.
    """
    one = simd.splat(1.0, out)
    for c in range(C):
        term = offset(terms, c * TERM_SIZE)
        for i in range(0, min(rows, BLOCK), simd.lanes(out)):
            s = simd.load_part(gaps, i, rows - i, out) * term[RATE]
            step = offset(out, c * STEP_SIZE + i)
            s = simd.where_less(s, one * FORGOTTEN, s, one * FORGOTTEN)
            decay, short = elementary.exp(s * -1.0), one * SHORT
            series = s * -1.0 * _exp_tail(s * -1.0, 1, one)
            simd.store(step, 0, simd.where_less(s, short, series, decay - one))
            simd.store(step, BLOCK, decay * s)
            simd.store(step, 2 * BLOCK, decay * s * s * 0.5)
            if not shares:
                continue
            e0 = decay * decay
            e1 = e0 * s * 2.0
            e2 = e1 * s
            e3 = e2 * s * (2 / 3)
            e4 = e3 * s * 0.5
            series = e4 * s * 0.4 * _exp_tail(s * 2.0, 5, one)
            share = simd.where_less(s, short, series, one - e0 - e1 - e2 - e3 - e4)
            place = 2 * int(term[ORDER]) - 6  # a lower order starts further along
            for part in e4, e3, e2, e1, e0:
                simd.store(step, (3 + place % 5) * BLOCK, share)
                share, place = share + part, place + 1


@inline
def _advance(step: Pointer, z: Pointer, stride: int) -> None:
    """z = A·z. From a state's last value, with a negative stride, z = Aᵀ·z."""
    own, near, far, a, b, c = step[0], step[BLOCK], step[2 * BLOCK], z[0], z[stride], z[2 * stride]
    z[0] = muladd(near, b, muladd(far, c, muladd(own, a, a)))
    z[stride] = muladd(near, c, muladd(own, b, b))
    z[2 * stride] = muladd(own, c, c)


@inline
def _advance_matrix(step: Pointer, P: Pointer, d: int, first: int, sign: int) -> None:
    """P = A·P·Aᵀ, for the term whose values start at `first` and run in this direction."""
    for j in range(d):
        _advance(step, offset(P, j * d + first), sign)
    for j in range(d):
        _advance(step, offset(P, first * d + j), sign * d)


@inline
def _add_innovation(step: Pointer, term: Pointer, P: Pointer, d: int) -> None:
    for i in range(3):
        for j in range(3):
            P[i * d + j] = muladd(term[PRIOR + 3 * i + j], step[(3 + i + j) * BLOCK], P[i * d + j])


@inline
def _value(z: Pointer, C: int) -> float:
    """hᵀz"""
    total = z[0]
    for c in range(1, C):
        total += z[3 * c]
    return total


@inline
def _zeroed(z: Pointer, n: int) -> Pointer:
    for j in range(n):
        z[j] = 0.0
    return z


@inline
def _is_stopped(team: Team) -> bool:
    return atomic_load(offset(team.job, STOP)) != 0


@inline
def _record(P: Pointer, d: int, out: Pointer) -> None:
    for j in range(d * d):
        out[j] = P[j]


@inline
def _steps_at(chain: Chain, i: int, sign: int, shares: bool, steps: Pointer) -> Pointer:
    """The first term's step to row i, in a pass that has this direction."""
    N, place = len(chain.gaps), i & (BLOCK - 1)
    if place == 0 if sign > 0 else (place == BLOCK - 1 or i == N - 1):
        gaps = offset(pointer_to(chain.gaps), i - place)
        _make_steps(pointer_to(chain.terms), len(chain.terms), gaps, N - i + place, shares, steps)
    return offset(steps, place)


@inline
def _filter(
    team: Team, chain: Chain, C: int, noise: Pointer, out: Filtered, unseen: Pointer
) -> None:
    d, roots, steps = 3 * C, pointer_to(out.roots), simd.stack(0.0, STEPS_SIZE)
    P, p = _zeroed(simd.stack(0.0, MATRIX_SIZE), d * d), simd.stack(0.0, STATE_SIZE)
    for i in range(len(chain.gaps)):
        if _is_stopped(team):
            return
        first = _steps_at(chain, i, 1, True, steps)
        for c in range(C):
            step = offset(first, c * STEP_SIZE)
            term = offset(pointer_to(chain.terms), c * TERM_SIZE)
            _advance_matrix(step, P, d, 3 * c, 1)
            _add_innovation(step, term, offset(P, 3 * c * (d + 1)), d)
        for j in range(d):
            p[j] = pointer_to(out.covariances)[i * d + j] = _value(offset(P, j * d), C)
        precision = 1 / (_value(p, C) + noise[i])
        roots[i] = math.sqrt(precision)
        if noise[i] == math.inf:
            _record(P, d, unseen)
            unseen = offset(unseen, d * d)
        for j in range(d):
            for k in range(j + 1):
                P[j * d + k] = P[k * d + j] = muladd(-p[j] * p[k], precision, P[j * d + k])


@Job
def kalman_filter(
    team: Team, chain: Chain, noise: sig.F64Vector, out: Filtered, unseen: sig.F64Vector
) -> None:
    """`unseen` gets the state's covariance P (d, d) at each row of infinite noise."""
    for _ in tasks(team, 1):
        if len(chain.terms) == 1:  # as a constant, so that the state stays in registers
            _filter(team, chain, 1, pointer_to(noise), out, pointer_to(unseen))
        else:
            _filter(team, chain, len(chain.terms), pointer_to(noise), out, pointer_to(unseen))


@inline
def _substitute(
    team: Team, chain: Chain, C: int, filtered: Filtered, y: Pointer, back: bool
) -> None:
    d, N, roots = 3 * C, len(chain.gaps), pointer_to(filtered.roots)
    z, steps = _zeroed(simd.stack(0.0, STATE_SIZE), d), simd.stack(0.0, STEPS_SIZE)
    for i in range(0 if back else N):
        if _is_stopped(team):
            return
        p, root = offset(pointer_to(filtered.covariances), i * d), roots[i]
        first = _steps_at(chain, i, 1, False, steps)
        for c in range(C):
            _advance(offset(first, c * STEP_SIZE), offset(z, 3 * c), 1)
        error = y[i] - _value(z, C)
        y[i] = error * root
        for j in range(d):
            z[j] = muladd(p[j] * (root * root), error, z[j])
    for i in range(N - 1 if back else -1, -1, -1):
        if _is_stopped(team):
            return
        p, root = offset(pointer_to(filtered.covariances), i * d), roots[i]
        first, a = _steps_at(chain, i, -1, False, steps), y[i] * root
        for j in range(d):
            a = muladd(p[j] * (-root * root), z[j], a)
        y[i] = a
        for c in range(C):
            z[3 * c] += a
            _advance(offset(first, c * STEP_SIZE), offset(z, 3 * c + 2), -1)


@Job
def substitute(
    team: Team, chain: Chain, filtered: Filtered, rows: sig.F64Matrix, back: bool
) -> None:
    """Multiply each of the `rows` (R, N) by L⁻¹, or by L⁻ᵀ if `back`."""
    for r in tasks(team, len(rows)):
        y = offset(pointer_to(rows), r * len(chain.gaps))
        if len(chain.terms) == 1:
            _substitute(team, chain, 1, filtered, y, back)
        else:
            _substitute(team, chain, len(chain.terms), filtered, y, back)


@inline
def _smooth(
    team: Team, chain: Chain, C: int, filtered: Filtered, noise: Pointer, out: Pointer, end: Pointer
) -> None:
    d, roots, steps = 3 * C, pointer_to(filtered.roots), simd.stack(0.0, STEPS_SIZE)
    V, m = _zeroed(simd.stack(0.0, MATRIX_SIZE), d * d), simd.stack(0.0, STATE_SIZE)
    for i in range(len(chain.gaps) - 1, -1, -1):
        if _is_stopped(team):
            return
        p = offset(pointer_to(filtered.covariances), i * d)
        first = _steps_at(chain, i, -1, False, steps)
        total = precision = roots[i] * roots[i]
        for j in range(d):
            m[j] = 0.0
            for k in range(d):
                V[k * d + j] = V[min(j, k) * d + max(j, k)]  # rounding must not make it asymmetric
                m[j] = muladd(V[k * d + j], p[k] * precision, m[j])
            total = muladd(m[j], p[j] * precision, total)
        out[i] = total
        if noise[i] == math.inf:
            end = offset(end, -d * d)
            _record(V, d, end)
        for c in range(C):
            for j in range(d):
                V[3 * c * d + j] -= m[j]
                V[j * d + 3 * c] -= m[j]
            for other in range(C):
                V[3 * c * d + 3 * other] += total
        for c in range(C):
            _advance_matrix(offset(first, c * STEP_SIZE), V, d, 3 * c + 2, -1)


@Job
def smoother(
    team: Team,
    chain: Chain,
    noise: sig.F64Vector,
    filtered: Filtered,
    diagonal: sig.F64Vector,
    unseen: sig.F64Vector,
) -> None:
    """The diagonal of (LLᵀ)⁻¹. `unseen` gets V (d, d) at each row of infinite noise.

    Given all the rows, the state's covariance there is P − P·V·P.
    """
    end = offset(pointer_to(unseen), len(unseen))
    for _ in tasks(team, 1):
        if len(chain.terms) == 1:
            _smooth(team, chain, 1, filtered, pointer_to(noise), pointer_to(diagonal), end)
        else:
            _smooth(
                team,
                chain,
                len(chain.terms),
                filtered,
                pointer_to(noise),
                pointer_to(diagonal),
                end,
            )


@Job
def earlier_sums(
    team: Team,
    chain: Chain,
    weights: sig.F64Matrix,
    new: Chain,
    places: sig.I64Vector,
    slope: bool,
    out: sig.F64Matrix,
) -> None:
    """Add to `out` (R, M) each new time's Σ weights·k, or its `slope`, over the rows before it.

    There are `places` of those, and `new.gaps` is the time since the last. Each has one term.
    """
    term, z, here = pointer_to(chain.terms), simd.stack(0.0, 3), simd.stack(0.0, 3)
    steps, new_steps = simd.stack(0.0, STEP_SIZE), simd.stack(0.0, STEP_SIZE)
    for r in tasks(team, len(out)):
        a, done = offset(pointer_to(weights), r * len(chain.gaps)), 0
        _zeroed(z, 3)
        for j in range(len(places)):
            for i in range(done, pointer_to(places)[j]):
                _advance(_steps_at(chain, i, 1, False, steps), z, 1)
                for k in range(3):
                    z[k] = muladd(term[PRIOR + k], a[i], z[k])
            done, here[0], here[1], here[2] = pointer_to(places)[j], z[0], z[1], z[2]
            _advance(_steps_at(new, j, 1, False, new_steps), here, 1)
            value = term[RATE] * (here[1] - here[0]) if slope else here[0]
            pointer_to(out)[r * len(places) + j] += value


@Job
def simulate(team: Team, chain: Chain, normals: sig.F64Matrix, out: sig.F64Matrix) -> None:
    """Add draws of one term to `out` (R, N), from standard `normals` (R, 3N)."""
    N, z, Q = len(chain.gaps), simd.stack(0.0, 3), simd.stack(0.0, 9)
    steps = simd.stack(0.0, STEP_SIZE)
    for r in tasks(team, len(out)):
        _zeroed(z, 3)
        for i in range(N):
            step = _steps_at(chain, i, 1, True, steps)
            _advance(step, z, 1)
            _add_innovation(step, pointer_to(chain.terms), _zeroed(Q, 9), 3)
            for j in range(3):  # a column of Q's Cholesky factor at a time
                root = 1 / math.sqrt(Q[4 * j]) if Q[4 * j] > 1e-290 else 0.0
                for k in range(j, 3):
                    z[k] += Q[3 * j + k] * root * pointer_to(normals)[3 * (r * N + i) + j]
                for k in range(j + 1, 3):
                    for l in range(k, 3):
                        Q[3 * k + l] -= (Q[3 * j + k] * root) * (Q[3 * j + l] * root)
            pointer_to(out)[r * N + i] += z[0]
