"""Primal or dual: the choice by cost, unless the cheaper one would lose digits."""

import math
from typing import Any

from ._data.arguments import one_of
from ._data.dataset import Dataset
from ._data.memory import fits
from ._data.products import gram_cost
from ._data.scaling import column_norms
from ._engine.sparse.cg import SLICED_FLOPS
from ._engine.sparse.csr import ENTRY_FLOPS
from ._solvers.ridge.primal import mixes_precision
from .kernels import Linear, Nystrom, Polynomial

ROUTES = ("auto", "primal", "dual")

# Costs are in flops at the tile's rate, fitted to `bench.crossover`.
DIRECT_START = 2e8  # SciPy's conversions, on the way to a sparse Gram matrix
FEWEST_STEPS, MOST_STEPS = 30, 20_000
MIXED_SHARE = 0.7  # of the time, for products in float32 and their refinement
PER_VALUE = 40  # reading a value of X, or making one of Φ or K
AFFORDABLE = 1e8  # for a polynomial's features, whose search by QR and SVD costs many times this
WIDEST_RANGE = 1e8  # of a polynomial kernel's values over its lowest term, on the dual route


def system_cost(size: float, depth: float) -> float:
    """Forming and solving a size × size system from size × depth values."""
    return size * size * (depth + size / 2.5 + 200) + PER_VALUE * size * depth


def can_factor(data: Dataset) -> bool:
    """Whether the smaller of the two routes' systems fits in memory, with its workspace."""
    return fits(10.0 * min(data.N, data.D) ** 2)


def iteration_allowance(data: Dataset) -> int:
    """How many steps of conjugate gradients cost as much as solving sparse X directly."""
    X, size = data.X, min(data.N, data.D)
    if not can_factor(data):
        return MOST_STEPS
    products = min(gram_cost(X.T if size == data.D else X))
    direct = system_cost(size, 0) + products + 20 * ENTRY_FLOPS * X.nnz
    step = data.T * (SLICED_FLOPS * (X.nnz + data.N + data.D) + 400 * size + 1e5)
    return int(min((DIRECT_START + direct) / step, MOST_STEPS))


def features_fit(kernel: Any, data: Dataset) -> bool:
    """Whether this is a polynomial whose primal system fits in memory, with its workspace."""
    return isinstance(kernel, Polynomial) and fits(64.0 * min(kernel.basis_size(data.D), 1e50) ** 2)


def _swamps_low_terms(kernel: Polynomial, data: Dataset) -> bool:
    """Whether K would round away the terms of low degree, as it does on columns in raw units."""
    terms = kernel.gamma * column_norms(data, False) ** 2 / data.row_weights.sum()
    lowest = kernel.coef0 or terms[terms > 0].min(initial=math.inf)
    return terms.sum() + kernel.coef0 > lowest * WIDEST_RANGE ** (1 / kernel.degree)


def choose_route(route: str, data: Dataset, kernel: Any = None, standardize: bool = False) -> str:
    one_of(route, "route", ROUTES)
    linear = kernel is None or isinstance(kernel, Linear)
    if isinstance(kernel, Nystrom):
        if route == "dual":
            raise ValueError('A Nystrom kernel has only route="primal"')
        return "primal"
    if not linear and not isinstance(kernel, Polynomial):
        if route == "primal":
            raise ValueError('route="primal" needs a finite basis: Linear, Polynomial or Nystrom')
        return "dual"
    if route == "dual":
        data.require_local("The dual route", 'Use route="primal", or compute X first.')
    if route != "auto" or data.is_distributed:
        return "dual" if route == "dual" else "primal"
    N, D = data.X.shape
    if linear and not mixes_precision(N, D, data.T):  # the two routes are mirror images
        return "primal" if D <= N else "dual"
    if linear:
        return "primal" if MIXED_SHARE * system_cost(D, N) <= system_cost(N, D) else "dual"
    primal = system_cost(min(kernel.basis_size(D), 1e50), N)
    dual = system_cost(N, D) + PER_VALUE * N * N
    if primal <= dual:
        return "primal"
    raw = primal <= AFFORDABLE and not standardize and _swamps_low_terms(kernel, data)
    return "primal" if raw else "dual"
