"""Adding rows to a posterior's factor, in O(N²) or O(D²) a row, or to a series in O(N).

The mean moves by the fit to the new rows' residuals, with zeros for the old rows.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._data import arrays, lapack
from ..._data.products import times
from ..._engine.lapack import trsm
from ..._errors import INVALID_KERNEL, NotPositiveDefiniteError
from ..._typing import Array
from ...kernels._basis import Basis, KernelBasis
from ..linalg import tsqr
from ..linalg.qr import with_prior
from ..linalg.saddle_point import NUGGETS
from ..ridge.kernel import Singular, round_up
from ..ridge.series import factor_series
from .covariance import Covariance, FeatureCovariance, KernelCovariance, SampleCovariance
from .series import SeriesCovariance

CONTRADICTION = 1e-3  # of the prior's deviation, in a row whose value was already certain


class Step(NamedTuple):
    """The new covariance, and what to add to each of T means and to the evidence's terms."""

    covariance: Covariance
    weights: Array  # (W, T)
    levels: Array  # (T,)
    misfits: Array  # (T,)
    log_det: float


def extended_basis(basis: Basis | None, X: Any) -> Basis | None:
    """With a function for each new row, if it has one for each old one."""
    if basis is None or not isinstance(basis.functions, KernelBasis):
        return basis
    kernel, centers, inputs = basis.functions.kernel, basis.functions.centers, basis.inputs(X)
    kernel._diagonal(inputs[:1])  # which a precomputed kernel refuses
    if arrays.is_sparse(centers):
        from scipy import sparse

        centers = sparse.vstack([centers, sparse.csr_array(inputs)], format="csr")
    else:
        centers = np.concatenate([centers, arrays.dense(inputs)])
    return Basis(KernelBasis(kernel, centers), basis.scaling, basis.trend, basis.is_recentred)


def add_rows(
    covariance: Covariance, basis: Any, values: Array, R: Array, noise: Array, scale: float
) -> Step:
    """For rows with these values of the new `basis`, residuals R (M, T), and noise variances.

    The variances are in units of the prior's, whose deviation is `scale`. A series needs only the
    trend's values.
    """
    if isinstance(covariance, SeriesCovariance):
        return _add_to_series(covariance, basis, values, R, noise, scale)
    if isinstance(covariance, SampleCovariance) and noise.all() and covariance.noise.all():
        is_tall = len(covariance.Z) + len(R) > len(covariance.prior)
        covariance = _in_features(covariance) if is_tall else covariance
    if isinstance(covariance, FeatureCovariance):
        return _add_to_features(covariance, values, R, covariance.l2 / noise)
    N, unit = len(covariance.system.Q), covariance.unit
    if isinstance(covariance, KernelCovariance):
        K, F = values[:, : N + len(R)], covariance.border(values)
        grown = covariance.system.extended(K, noise, F)
        covariance = KernelCovariance(grown.system, basis, covariance.shift)
    else:
        Z = np.vstack([covariance.Z, values - covariance.shift])
        K = times(Z, (Z[N:] * covariance.prior).T).T
        grown = covariance.system.extended(K, noise / unit, covariance.border(Z[N:]))
        noise = np.append(covariance.noise, noise / unit + grown.nugget)
        covariance = replace(covariance, system=grown.system, Z=Z, noise=noise)
    A, beta = grown.solve(R)
    if grown.nugget:
        prior_std = scale * (unit * K[:, N:].diagonal().max()) ** 0.5
        _refuse_contradiction(grown.nugget * A[N:], prior_std)
    misfits = np.einsum("it,it->t", R, A[N:]) / unit
    log_det = grown.log_det + len(R) * np.log(unit)
    return Step(covariance, *covariance.weights(A, beta), misfits, log_det)


def _add_to_series(
    old: SeriesCovariance, basis: Any, trend: Array, R: Array, noise: Array, scale: float
) -> Step:
    """The filter runs again, since a new row may fall anywhere in time."""
    series, F = basis.functions.series, np.vstack([old.F, old.border(trend)])
    Y = np.vstack([np.zeros((len(old.F), R.shape[1])), R])
    for nugget in [0.0, *(series.variance * NUGGETS)]:
        noises = np.append(old.noise, noise + nugget)
        with suppress(Singular):
            system, U = factor_series(series, noises, F, Y)
            break
    else:
        raise ValueError(INVALID_KERNEL)
    A, beta = system.solve_whitened(U)
    _refuse_contradiction(nugget * A[len(old.F) :], scale * series.variance**0.5)
    new = SeriesCovariance(basis, old.shift, noises, F, system)
    log_det = system.log_determinant() - old.system.log_determinant()
    return Step(new, *new.weights(A, beta), np.einsum("it,it->t", U, U), log_det)


def _refuse_contradiction(misses: Array, prior_std: float) -> None:
    if (worst := abs(misses).max()) > CONTRADICTION * prior_std:
        raise NotPositiveDefiniteError(
            "A new row contradicts rows that have next to no noise. Call posterior on all the "
            f"rows, with a noise_std such as {round_up(worst):g}.",
            int(abs(misses).max(axis=1).argmax()),
        )


def _add_to_features(old: FeatureCovariance, values: Array, R: Array, weights: Array) -> Step:
    from scipy.linalg import lapack as routines

    total, share = old.total + weights.sum(), weights / weights.sum()
    rows, x_mean = (values - old.x_mean) * np.sqrt(weights)[:, None], old.x_mean
    if total < np.inf:  # the new rows move the mean, which takes away some of their spread
        step = share @ (values - old.x_mean)
        rows -= np.outer(np.sqrt(weights), step * (1 - np.sqrt(old.total / total)))
        x_mean = x_mean + step * (weights.sum() / total)
    with lapack.blas_threads(1):
        upper = routines.dtpqrt(0, min(old.width, 16), np.tril(old.L).T, rows, True, True)[0]
    L = np.ascontiguousarray(upper.T * np.sign(upper.diagonal()))
    pulls = R * weights[:, None]
    W = trsm.solve(L, times((values - x_mean).T, pulls).T.copy()).T
    rise = pulls.sum(axis=0) / total
    misfits = np.einsum("it,it->t", pulls, R - rise - times(values - x_mean, W)) / old.l2
    log_det = 2 * np.log(L.diagonal() / old.L.diagonal()).sum() + np.log(old.l2 / weights).sum()
    log_det += np.log1p(weights.sum() / old.total)
    covariance = FeatureCovariance(L, old.l2, x_mean, total, old.basis)
    return Step(covariance, W, rise - x_mean @ W, misfits, log_det)


def _in_features(old: SampleCovariance) -> FeatureCovariance:
    """The same covariance, for when the rows come to outnumber the features."""
    weights, has_intercept = 1 / old.noise, len(old.system.root) > np.count_nonzero(old.prior == 0)
    mean = np.average(old.Z, 0, weights) * has_intercept
    penalties = np.divide(1, old.prior, out=np.zeros(len(old.prior)), where=old.prior > 0)
    R = tsqr.triangle_of(with_prior((old.Z - mean) * np.sqrt(weights)[:, None], penalties))
    L, total = np.ascontiguousarray(R.T * np.sign(R.diagonal())), weights.sum()
    return FeatureCovariance(
        L, old.unit, mean + old.shift, total if has_intercept else np.inf, None
    )
