"""What a posterior does with its kernel and scales held: adding rows, and leaving one out."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data import arrays
from .._data.blocks import MADE_VALUES
from .._data.dataset import Dataset, read_dataset, read_errors
from .._data.frames import check_same_index, is_labelled, several_names
from .._solvers.bayes.covariance import FeatureCovariance, KernelCovariance
from .._solvers.bayes.leave_one_out import Batch, held_out
from .._solvers.bayes.series import SeriesCovariance
from .._solvers.bayes.update import add_rows, extended_basis
from .._solvers.linalg.saddle_point import MAX_NOISE
from .._typing import Array
from ..kernels._basis import as_doubles, values_of
from .fit import Fit

if TYPE_CHECKING:
    from .posterior import Posterior

MAX_SAVED_ROWS = 1 << 20  # whose held-out predictions a file holds, in place of the rows


def _variances(result: "Posterior") -> list[tuple[float, float]]:
    """Each target's prior variance and noise variance."""
    return (np.array([result._scale, result.noise_std]).reshape(2, -1).T ** 2).tolist()


def leave_one_out(result: "Posterior") -> tuple[Array, Array]:
    batches, fit = result._batches, result._peak or result.fit
    if batches is None:
        raise ValueError(
            "leave_one_out needs the training rows, which this posterior does not have: it is from "
            "Moments, or was saved without them"
        )
    batches[0].check_unchanged(fit._basis)
    found = []
    for t, (prior, noise) in enumerate(_variances(result)):
        noises = np.concatenate([batch.noise(noise, t) for batch in batches]) / prior
        model = fit._matrix[:, t], fit._levels[t]
        means, variances = held_out(result._covariances[t], batches, t, *model, noises)
        found.append([means, np.sqrt(variances * prior)])
    mean, std = np.stack(found, axis=-1).reshape(2, -1, *np.shape(fit.intercept))
    return mean, std


def portable(result: "Posterior") -> "Posterior":
    """Without rows that only `leave_one_out` needs, but with its answer, if that is not huge."""
    batches = result._batches
    if batches is None or batches[0].X is None:
        return replace(result)
    if sum(batch.Y.size for batch in batches) <= MAX_SAVED_ROWS:
        with suppress(ValueError):  # the rows have changed, or are distributed
            return replace(result, _batches=None, _held_out=leave_one_out(result))
    return replace(result, _batches=None)


def _read(fit: Fit, X: Any, y: Any, weights: Any, y_std: Any) -> tuple[Dataset, Array | None]:
    if not (is_labelled(X) and X.ndim == 1 and fit.n_features > 1):  # whose labels are columns
        check_same_index(X=X, y=y, weights=weights, y_std=y_std)
    X, tail = arrays.read_rows(X, fit.n_features, fit.feature_names), np.shape(fit.intercept)
    targets = several_names(fit.target_names)
    if targets and X.shape[0] == 1 and is_labelled(y) and y.ndim == 1:
        y = y.to_frame().T if set(y.index) == set(targets) else y
    y = arrays.read_local(arrays.read(y, "y", targets)[0], "y")
    if X.shape[0] == 1 and y.shape == tail:  # one row, with no axis of its own
        y, weights = y[None], None if weights is None else np.ravel(weights)
    data = read_dataset(X, y, weights, may_be_empty=True)
    data.require_local("update", "Compute X first.")
    if (tail or [1])[0] != data.T:
        raise ValueError(f"y has {data.T} targets, but the posterior has {(tail or [1])[0]}")
    data.names = fit.feature_names
    data = data.loaded()
    data.check_values()
    return data, read_errors(y_std, data)


def update(result: "Posterior", X: Any, y: Any, weights: Any, y_std: Any) -> "Posterior":
    fit = result._peak or result.fit
    data, errors = _read(fit, X, y, weights, y_std)
    batch = Batch(data.Y.copy(), None if weights is None else data.weights.copy(), errors)
    covariances, evidence = result._covariances, np.array(result.log_evidence, ndmin=1)
    variances, W, levels, basis = _variances(result), fit._matrix, fit._levels, fit._basis
    noises = np.array([batch.noise(noise, t) / prior for t, (prior, noise) in enumerate(variances)])
    seen = np.flatnonzero(noises[0] < MAX_NOISE)
    is_series = isinstance(covariances[0], SeriesCovariance)
    size = data.N + 1 if is_series else max(64, min(1024, MADE_VALUES // covariances[0].width))
    for start in range(0, len(seen), size):
        rows = seen[start : start + size] if len(seen) < data.N or size < data.N else slice(None)
        block = data.X.tocsr()[rows] if arrays.is_sparse(data.X) else data.X[rows]
        before, basis = basis, extended_basis(basis, block)
        if is_series and before:
            values, fitted = as_doubles(block[:, before.trend]), before.apply(block, W)
        if basis is not before and before is not None:
            old, new = before.functions.width, np.zeros((block.shape[0], data.T))
            W = np.concatenate([W[:old], new, W[old:]])
        if not is_series:
            fitted = (values := values_of(basis, block)) @ W
        R, W, levels = data.Y[rows] - levels - fitted, W.copy(), levels.copy()
        missed = basis.missed(block, values) if basis and basis.is_approximate else 0.0
        is_shared = errors is None and all(c is covariances[0] for c in covariances)
        groups = [slice(0, data.T)] if is_shared else [slice(t, t + 1) for t in range(data.T)]
        grown: list[Any] = []
        for group in groups:
            t = group.start
            prior, noise = variances[t][0], noises[t, rows] + missed
            step = add_rows(covariances[t], basis, values, R[:, group], noise, prior**0.5)
            W[:, group] += step.weights
            levels[group] += step.levels
            normaliser = len(R) * np.log(2 * np.pi * prior) + step.log_det
            evidence[group] -= (normaliser + step.misfits / prior) / 2
            grown += [step.covariance] * (group.stop - t)
        covariances = tuple(grown)
    updated = fit._with(W, levels, basis, _dual_coef(fit, covariances[0], W, seen, data.N))
    updated.report = fit.report._replace(method="cholesky+update", check_error=None)
    several = isinstance(result._covariance, tuple)
    return type(result)(
        updated,
        covariances if several else covariances[0],
        *(result._scale, result.prior_std, result.noise_std, result.kernel),
        evidence if several else evidence.item(),
        _batches=_with_batch(result, covariances, batch, data.X),
    )


def _dual_coef(fit: Fit, covariance: Any, W: Array, seen: Array, count: int) -> Array | None:
    """For all the rows, with 0 for those of weight 0."""
    if not isinstance(covariance, KernelCovariance) or fit.dual_coef is None:
        return None
    A, old = W[: len(covariance.system.Q)], len(fit.dual_coef)
    if len(A) == old + count:
        return A
    padded, before = np.zeros((old + count, W.shape[1])), len(A) - len(seen)
    used = np.flatnonzero(fit.dual_coef.reshape(old, -1).any(axis=1))
    padded[used if len(used) == before else np.arange(before)] = A[:before]
    padded[old + seen] = A[before:]
    return padded


def _with_batch(result: "Posterior", covariances: Any, batch: Batch, X: Any) -> Any:
    """The batches so far, and a new one. Feature space needs their X too."""
    batches = result._batches
    if batches is None:
        return None
    if not any(isinstance(covariance, FeatureCovariance) for covariance in covariances):
        return (*batches, batch)
    if batches[0].X is None:  # the rows have just come to outnumber the features
        earlier: Any = result._covariances[0]
        used = np.concatenate([old.noise(1.0, 0) < np.inf for old in batches])
        rows = np.zeros((len(used), X.shape[1]))
        rows[used] = earlier.Z + earlier.shift
        parts = np.split(rows, np.cumsum([len(old.Y) for old in batches[:-1]]))
        batches = tuple(old._replace(X=part) for old, part in zip(batches, parts, strict=True))
    return (*batches, batch._replace(X=X.copy()))
