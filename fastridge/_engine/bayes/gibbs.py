"""The two-block Gibbs sampler for the Bayesian lasso (Rajaratnam, Sparks, Khare and Zhang, 2019).

A Laplace prior is a normal one whose variance σ²·τ² has an exponential τ² (Park and Casella, 2008).
One block draws σ and w given τ; when X is wide, as Bhattacharya, Chakraborty and Mallick (2016) do.
The other draws the rate and τ given those. The caller supplies the random numbers.
"""

import math
from typing import NamedTuple

import numpy as np

from ..blas import level1, syrk
from ..lapack import cholesky, trsv
from ..runtime import Job, Team, device, pool, routine, scheduler, sig, simd, tasks, views
from ..runtime.scheduler import STATE_SIZE, TEAM_SIZE
from ..runtime.simd import Pointer, offset, pointer_to, stack
from ..runtime.views import Array, View, at, dense, part, view

RATE_STEPS = 3  # of Metropolis for the rate. One more moves the rate and w together.
SINGULAR, EXACT = 1, 2  # why a job stops
LEAST_MISFIT = 1e-12  # of yᵀy


class Posterior(NamedTuple):
    """For centred and weighted data. If it is tall, A is XᵀX and b is Xᵀy; or else X and y."""

    A: sig.F64Matrix
    b: sig.F64Vector
    yy: float
    is_wide: bool
    rates: sig.F64Vector  # (D,): times the common rate; 0 is flat
    noise: float  # its deviation, or 0 if that is sampled
    rate_scale: float  # of the common rate's half-Cauchy prior, or 0 if that rate is held


class Randoms(NamedTuple):
    """A row for each step of each chain."""

    normals: sig.F64Matrix  # (2·D + RATE_STEPS + 1, and N more if wide)
    uniforms: sig.F64Matrix  # (D + RATE_STEPS + 1,)
    gammas: sig.F64Vector  # of half the degrees of freedom


class _Chain(NamedTuple):
    w: Pointer  # (D + 2,): then σ, and the common rate
    variances: Pointer  # (D,): τ²
    M: View
    z: Pointer
    work: Pointer


@routine
def _factor(M: View, work: Pointer) -> bool:
    job = stack(M.rows, STATE_SIZE)
    cholesky.factor(scheduler.solo(job, stack(job, TEAM_SIZE)), 1, M, work)
    return job[scheduler.STOP] == 0


@device
def _draw_tall(p: Posterior, c: _Chain, normals: Pointer, gamma: float) -> int:
    D, z = len(p.rates), dense(c.z, 1, len(p.rates))
    for j in range(D):
        level1.scaled(1.0, at(view(p.A), j, 0), at(c.M, j, 0), j + 1)
        at(c.M, j, j)[0] += 1 / c.variances[j]
        c.z[j] = p.b[j]
    if not _factor(c.M, c.work):
        return SINGULAR
    trsv.solve_serial(c.M, z, True, False, c.work)
    misfit = p.yy - level1.dot(c.z, c.z, D)
    if not (p.noise or misfit > LEAST_MISFIT * p.yy):
        return EXACT
    c.w[D] = p.noise if p.noise else math.sqrt(misfit / 2 / gamma)
    level1.axpy(c.w[D], normals, c.z, D)
    trsv.solve_serial(c.M, z, False, True, c.work)
    level1.scaled(1.0, c.z, c.w, D)
    return 0


@device
def _draw_wide(p: Posterior, c: _Chain, normals: Pointer, gamma: float) -> int:
    X, job = view(p.A), stack(len(p.b), STATE_SIZE)
    N, D, zero = X.rows, X.cols, views.constant(0.0, stack(c.z, 1))
    factors = syrk.Factors(X, part(zero, 0, 0, 0, 1), zero, dense(c.variances, 1, D))
    syrk.shared_gram(scheduler.solo(job, stack(job, TEAM_SIZE)), 1, factors, c.M, c.work)
    for j in range(D):
        c.w[j] = math.sqrt(c.variances[j]) * normals[j]
    for i in range(N):
        at(c.M, i, i)[0] += 1
        c.z[i], c.z[N + i] = (
            p.b[i],
            level1.dot(at(X, i, 0), c.w, D) + normals[2 * D + RATE_STEPS + 1 + i],
        )
    if not _factor(c.M, c.work):
        return SINGULAR
    trsv.solve_serial(c.M, dense(c.z, 2, N), True, False, c.work)
    c.w[D] = p.noise if p.noise else math.sqrt(level1.dot(c.z, c.z, N) / 2 / gamma)
    level1.axpy(-c.w[D], offset(c.z, N), c.z, N)
    trsv.solve_serial(c.M, dense(c.z, 1, N), False, True, c.work)
    level1.fill(0.0, c.work, D)
    for i in range(N):
        level1.axpy(c.z[i], at(X, i, 0), c.work, D)
    for j in range(D):
        c.w[j] = c.w[D] * c.w[j] + c.variances[j] * c.work[j]
    return 0


@device
def _log_prior(rate: float, scale: float) -> float:
    """Of the log of a half-Cauchy variable."""
    return math.log(rate / (1 + (rate / scale) ** 2))


@routine
def _draw_rate(p: Posterior, c: _Chain, normals: Pointer, uniforms: Pointer) -> None:
    """With τ integrated out. Every prior is proper here."""
    D, A = len(p.rates), view(p.A)
    noise, rate, size = c.w[D], c.w[D + 1], 0.0
    for j in range(D):
        size += abs(c.w[j]) / noise
    for k in range(RATE_STEPS):
        step = 2.4 * normals[k] / math.sqrt(D)
        new = rate * math.exp(step)
        odds = (
            D * step
            - (new - rate) * size
            + _log_prior(new, p.rate_scale)
            - _log_prior(rate, p.rate_scale)
        )
        rate = new if math.log(uniforms[k]) < odds else rate
    # With little signal, w and the rate hold each other in place, unless both are scaled at once.
    squares = along = 0.0
    for i in range(A.rows):
        value = level1.dot(at(A, i, 0), c.w, D) / noise
        squares += value * (value if p.is_wide else c.w[i] / noise)
        along += p.b[i] / noise * (value if p.is_wide else c.w[i] / noise)
    spread = 2.4 / math.sqrt(1 + squares)
    step = spread * normals[RATE_STEPS]
    factor = math.exp(step)
    back = 2.4 / math.sqrt(1 + squares * factor * factor)
    odds = (factor - 1) * along - (factor * factor - 1) * squares / 2
    odds += _log_prior(rate / factor, p.rate_scale) - _log_prior(rate, p.rate_scale)
    odds += math.log(spread / back) + (normals[RATE_STEPS] ** 2 - (step / back) ** 2) / 2
    if math.log(uniforms[RATE_STEPS]) < odds:
        rate /= factor
        level1.scaled(factor, c.w, c.w, D)
    c.w[D + 1] = rate


@routine
def _draw_variances(p: Posterior, c: _Chain, normals: Pointer, uniforms: Pointer) -> None:
    """1/τ² is inverse Gaussian (Michael, Schucany and Haas, 1976). This form holds at w = 0."""
    D, like = len(p.rates), c.w
    for j in range(0, D, simd.lanes(like)):
        rate = simd.load_part(pointer_to(p.rates), j, D - j, like) * c.w[D + 1]
        mean = simd.magnitude(simd.load_part(c.w, j, D - j, like)) / (rate * c.w[D])
        half = simd.load_part(normals, j, D - j, like) / rate
        half = half * half * 0.5
        large = mean + half + simd.root(half * (half + mean + mean))
        is_large = simd.load_part(uniforms, j, D - j, like) * (large + mean)
        value = simd.where_less(is_large, large, large, mean / large * mean)
        value = simd.where_less(
            rate, 1e-300, math.inf, simd.where_less(value, 1e-300, 1e-300, value)
        )
        simd.store_part(c.variances, j, value, 0, D - j)


@Job
def _sample(
    team: Team,
    p: Posterior,
    randoms: Randoms,
    states: sig.F64Matrix,
    thin: int,
    out: sig.F64Matrix,
    memory: sig.F64Matrix,
) -> None:
    D, n, steps = len(p.rates), len(p.b), len(randoms.gammas) // len(states)
    for chain in tasks(team, len(states)):
        w, own = at(view(states), chain, 0), at(view(memory), team.private[scheduler.THREAD_ID], 0)
        c = _Chain(
            w, offset(w, D + 2), dense(own, n, n), offset(own, n * n), offset(own, n * (n + 2))
        )
        for row in range(chain * steps, (chain + 1) * steps):
            normals = at(view(randoms.normals), row, 0)
            uniforms = at(view(randoms.uniforms), row, 0)
            gamma = randoms.gammas[row]
            failed = (
                _draw_wide(p, c, normals, gamma) if p.is_wide else _draw_tall(p, c, normals, gamma)
            )
            if failed:
                team.job[scheduler.STOP] = failed
                break
            if p.rate_scale:
                _draw_rate(p, c, offset(normals, 2 * D), offset(uniforms, D))
            _draw_variances(p, c, offset(normals, D), uniforms)
            if row % thin == thin - 1:
                level1.scaled(1.0, w, at(view(out), row // thin, 0), D + 2)


def step_flops(p: Posterior) -> float:
    n, D = len(p.b), len(p.rates)
    return n * n * (n / 3 + 100 + D * p.is_wide) + 600.0 * D + 2e4


def sample(p: Posterior, randoms: Randoms, states: Array, thin: int, out: Array) -> int:
    """Advance the chains, whose `states` are w, σ, the rate and τ². Returns 0, or why it stopped.

    `out` (chains·draws, D + 2) gets the first three at every `thin`-th step.
    """
    n, D, flops = len(p.b), len(p.rates), step_flops(p) * len(randoms.gammas)
    size = n * (n + 2) + D + max(cholesky.factor_size(n), syrk.gram_size(n, D, 1))
    return pool.run(
        _sample, flops, p, randoms, states, thin, out, np.empty((pool.count(flops), size + 16))
    )
