"""Priors with structure: blocks and bounds by proximal gradients, and Laplace by quadrature."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

from ._arrays import Array
from ._data import Fit, _Data

_MAX_STEPS, _GRID = 50_000, 241


def _codes(feature_groups: Any, D: int) -> Array:
    is_each = feature_groups is None or isinstance(feature_groups, str)
    return np.arange(D) if is_each else np.unique(feature_groups, return_inverse=True)[1]


def _solve_blocks(data: _Data, l2: Array, l1: Array, groups: Any, joint: bool, bounds: Any) -> Fit:
    """FISTA with restarts (O'Donoghue and Candès, 2015), with a step for each block."""
    A, B = data.least_squares()
    codes = _codes(groups, A.shape[1])
    member = (codes == np.arange(codes.max() + 1)[:, None]).astype(float)
    l1, G = l1 * np.sqrt(member.sum(axis=1))[codes, None], A.T @ A
    sizes = ((member * G.diagonal()).max(axis=1)[codes] + 1e-300)[:, None]
    steps = 1 / (sizes * max(linalg.eigvalsh(G / np.sqrt(sizes) / np.sqrt(sizes.T))[-1], 1) + l2)
    lower, upper = (
        (end if given is None else np.asarray(given)) * data.scale[:, None].T
        for given, end in zip(bounds or (None, None), (-np.inf, np.inf), strict=True)
    )
    W = ahead = np.clip(np.zeros((len(G), B.shape[1])), lower.T, upper.T)
    count, AB = 0, A.T @ B
    for _ in range(_MAX_STEPS):
        Z = ahead + steps * (AB - G @ ahead - l2 * ahead)
        lengths = np.sqrt(member @ (Z**2).sum(axis=1, keepdims=True) if joint else member @ Z**2)[
            codes
        ]
        new = np.clip(
            Z * np.maximum(lengths - steps * l1 / 2, 0) / (lengths + 1e-300), lower.T, upper.T
        )
        if np.sum((new - ahead) ** 2 / steps) <= 1e-28 * np.sum(B**2):
            return data.linear_fit(new)
        count = 0 if np.sum((ahead - new) * (new - W) / steps) > 0 else count + 1
        W, ahead = new, new + count / (count + 3) * (new - W)
    return data.linear_fit(W)


@dataclass(frozen=True)
class Summary:
    """What `reference.laplace_posterior` returns.

    Attributes
    ----------
    coef, coef_std : ndarray of shape (D,)
        The coefficients' means and standard deviations.
    noise_std : float
        The root of the noise's mean variance.

    Examples
    --------
    >>> from fastridge import reference
    >>> reference.laplace_posterior([0, 1, 2, 3], [1, 3, 5, 7], rate=1, noise_std=1).noise_std
    1.0
    """

    coef: Array
    coef_std: Array
    noise_std: float


def laplace_posterior(
    X: ArrayLike,
    y: ArrayLike,
    *,
    rate: ArrayLike | None = None,
    noise_std: float | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
) -> Summary:
    """Compute the moments of `fastridge.laplace_posterior` by quadrature, for one or two features.

    Parameters
    ----------
    X, y : array-like of shape (N, D) and (N,)
        The rows. X must have full rank.
    rate : float or array-like of shape (D,), optional
        By default it is integrated out.
    noise_std : float, optional
        Likewise.
    weights : array-like of shape (N,), optional
        One for each row.
    intercept, standardize : bool
        As in `solve`.

    Returns
    -------
    Summary
        To about three digits.

    Examples
    --------
    >>> from fastridge import reference
    >>> reference.laplace_posterior([0, 1, 2, 3], [1, 3, 5, 7], rate=1, noise_std=1).coef.round(2)
    array([1.8])
    """
    data = _Data(X, y, weights, intercept, standardize, None)
    A, b = (M.squeeze(axis=1) if k else M for k, M in enumerate(data.least_squares()))
    (N, D), best = A.shape, linalg.lstsq(A, b)[0]
    if D > 2:
        raise ValueError("quadrature is for one or two features")
    typical = noise_std or linalg.norm(b) / N**0.5
    # Nodes crowd about 0, where a large rate puts its weight.
    nodes = np.sinh(u := np.linspace(-6, 6, _GRID)) / np.sinh(6)
    reach = abs(best) + 10 * typical * np.sqrt(linalg.inv(A.T @ A).diagonal())
    W = np.stack(np.meshgrid(*np.outer(reach, nodes)), axis=-1).reshape(-1, D)
    volumes = np.log(np.prod(np.meshgrid(*[np.cosh(u)] * D), axis=0)).ravel()
    noises = np.array([noise_std]) if noise_std else typical * np.geomspace(0.03, 10, 60)
    squares = ((b - W @ A.T) ** 2).sum(axis=1)
    sizes = abs(W) @ np.broadcast_to(1.0 if rate is None else rate, D)
    proper = D if rate is None else np.count_nonzero(np.broadcast_to(rate, D))
    ratios = sizes[:, None] / noises
    logs = (
        volumes[:, None]
        - squares[:, None] / 2 / noises**2
        - (N - data.intercept + proper) * np.log(noises)
    )
    if rate is None:
        scale = (2 * np.sum(A**2) / N) ** 0.5 / 3
        rates, table = scale * np.geomspace(1e-4, 1e4, 200), np.geomspace(1e-3, 1e4, 2000) / scale
        mixed = special.logsumexp(
            (D + 1) * np.log(rates) - np.log1p((rates / scale) ** 2) - np.outer(table, rates),
            axis=1,
        )
        logs += np.interp(np.maximum(ratios, 0.3 * ratios[ratios > 0].min()), table, mixed)
    else:
        logs -= ratios
    p = np.exp(logs - special.logsumexp(logs))
    mean = p.sum(axis=1) @ W
    std = np.sqrt(p.sum(axis=1) @ (W - mean) ** 2)
    return Summary(
        mean / data.scale,
        std / data.scale,
        (noise_std and float(noise_std)) or float(p.sum(axis=0) @ noises**2) ** 0.5,
    )
