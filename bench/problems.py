"""Seeded random problems, awkward in every way at once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

import fastridge as fr
from bench import tables

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "CSR": sparse.csr_array,
    "CSC": sparse.csc_array,
}
# Dense problems of every order, which the fast routes take, or only just decline.
EVERYDAY = ("ordinary", "borderline")


@dataclass
class Problem:
    X: np.ndarray  # float64, with the values of `given`
    given: Any  # X in the dtype and layout under test
    y: np.ndarray
    model: dict  # weights, intercept and standardize
    notes: dict  # how it was drawn

    @property
    def is_float32(self):
        return self.given.dtype == np.float32

    @property
    def weights(self):
        return np.ones(len(self.X)) if self.model["weights"] is None else self.model["weights"]

    def centred(self, A):
        """The weighted columns of A that the loss sees, once the intercept is solved for."""
        A = A.reshape(len(A), -1)
        if self.model["intercept"]:
            A = A - A[self.weights.argmax()]
            for _ in range(2):
                A = A - np.average(A, axis=0, weights=self.weights)
        return A * np.sqrt(self.weights)[:, None]

    @cached_property
    def units(self):
        """What `standardize` multiplies each feature's l2 by."""
        X = self.X - self.X[self.weights.argmax()]
        X = X - np.average(X, axis=0, weights=self.weights)
        variances = np.average(X**2, axis=0, weights=self.weights)
        return np.where((variances > 0) & self.model["standardize"], variances, 1.0)

    @property
    def Y(self):
        return self.y.reshape(len(self.X), -1)

    def without(self, rows):
        weights = self.weights.copy()
        weights[rows] = 0
        return replace(self, model=self.model | {"weights": weights})

    def new_rows(self, rng):
        """Rows among those of X, and some of X's own: in float64, and as they are given."""
        a, b = self.X[rng.integers(len(self.X), size=(2, rng.integers(1, pick(rng, 10, 80))))]
        X = a + (b - a) * rng.random(a.shape) * (rng.random((len(a), 1)) < 0.8)
        X = X.astype(self.given.dtype)
        return X.astype(float), LAYOUTS[self.notes["layout"]](X)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def decades(rng, low, high, size=None):
    return 10 ** rng.uniform(low, high, size)


def _shape(rng, size):
    if size == "large":
        return pick(rng, (3000, 70), (70, 3000), (700, 650), (400, 130)) + rng.integers(0, 30, 2)
    if size in EVERYDAY:
        order = rng.integers(1, pick(rng, 20, 70, 151))
        other = order + rng.integers(0, pick(rng, 10, 150, 150))
        return pick(rng, (other, order), (other, order), (order, other))
    if size == "medium":
        return rng.integers(2, 150), rng.integers(1, 70)
    return rng.integers(1, pick(rng, 12, 40)), rng.integers(1, pick(rng, 6, 15))


def _columns(rng, N, D, condition):
    """Columns of about unit size whose singular values span `condition`."""
    if condition == 1:
        return rng.standard_normal((N, D))
    rank = min(N, D)
    U, V = (np.linalg.qr(rng.standard_normal((n, rank)))[0] for n in (N, D))
    return (U * condition ** -np.linspace(0, 1, rank)) @ V.T * np.sqrt(N * D)


def _weights(rng, N, spread):
    counts = rng.integers(0, 4, N) + (np.arange(N) < 3.0)
    return pick(rng, None, None, counts, decades(rng, 0, spread, N) * decades(rng, -6, 6))


def _degenerate(rng, X, reach):
    """A repeated column or row, a constant column or an outlier, now and then."""
    (N, D) = X.shape
    kind = pick(rng, "repeated column", "repeated row", "constant", "outlier", *[None] * 8)
    if kind == "repeated column":
        X[:, rng.integers(D)] = X[:, 0]
    elif kind == "repeated row":
        X[rng.integers(N)] = X[0]
    elif kind == "constant":
        X[:, rng.integers(D)] = 0.1
    elif kind == "outlier":
        X[rng.integers(N), rng.integers(D)] *= decades(rng, 0, reach)
    return kind


def draw(rng, size, harshness=12, targets=(None,) * 6 + (1, 3, 20)):
    """The condition of X goes up to 10^harshness; offsets, units and weights keep in step."""
    layouts = ("C", "C", "C", "F", "strided", "reversed") if size in EVERYDAY else LAYOUTS
    (N, D), layout, intercept = _shape(rng, size), pick(rng, *layouts), rng.random() < 0.75
    condition = pick(rng, 1, decades(rng, 0, harshness))
    if size == "borderline":  # 1e3 to 1e10 once it is squared, with little else amiss
        condition = decades(rng, 1.5, 5)
        harshness = np.log10(condition) + 0.5
    X = _columns(rng, N, D, condition)
    if layout in ("CSR", "CSC") and rng.random() < 0.7:
        X *= rng.random((N, D)) < pick(rng, 0.02, 0.2, 0.6)

    T, reach = pick(rng, *targets), 1 if size in EVERYDAY else harshness * 2 / 3
    signal = X @ rng.standard_normal((D, T or 1))
    y = signal + pick(rng, 0, 1e-6, 0.1, 1, 100) * rng.standard_normal(signal.shape)
    y = (y + pick(rng, 0, decades(rng, 0, reach))) * pick(rng, 1, decades(rng, -8, 8))

    # With no intercept to absorb it, an offset multiplies the condition.
    furthest = reach if intercept else min(reach, harshness - np.log10(condition))
    offset, units = pick(rng, 0, decades(rng, 0, furthest)), pick(rng, 0, rng.uniform(0, reach))
    X += offset * rng.standard_normal(D) * (rng.random(D) < 0.3)
    X *= decades(rng, -units, units, D) * pick(rng, 1, decades(rng, -6, 6))
    flaw = _degenerate(rng, X, min(reach, harshness - np.log10(condition)))
    X = X.astype(pick(rng, np.float64, np.float64, np.float64, np.float32))

    weights = _weights(rng, N, min(harshness / 2, harshness - np.log10(condition)))
    model = {"weights": weights, "intercept": intercept, "standardize": rng.random() < 0.3}
    notes = {"shape": (int(N), int(D), T), "dtype": X.dtype.name, "layout": layout, "flaw": flaw}
    notes |= {"condition": f"{condition:.0e}", "offset": f"{offset:.0e}", "units": f"{units:.0f}"}
    notes |= model | {"weights": weights is not None}
    return Problem(X.astype(float), LAYOUTS[layout](X), y if T else y[:, 0], model, notes)


def raw_table(rng):
    """A design's name, X and y: raw columns of the usual kinds, expanded as people do it."""
    N = rng.integers(15, pick(rng, 50, 400))
    kinds = [
        lambda: 1950.0 + np.sort(rng.integers(0, 70, N)),  # years
        lambda: rng.integers(0, pick(rng, 2, 6, 30), N) * 1.0,  # counts
        lambda: np.round(rng.lognormal(rng.uniform(0, 12), 1, N), 2),  # prices
        lambda: np.round(rng.normal(170, 10, N), 1),  # measurements
    ]
    numbers = np.column_stack([pick(rng, *kinds)() for _ in range(rng.integers(1, 6))])
    levels = rng.integers(2, 9, rng.integers(1, 3))
    dummies = np.hstack([np.eye(count)[rng.integers(0, count, N)] for count in levels])
    scaled = np.c_[np.tanh((numbers - numbers.mean(0)) / (numbers.std(0) + 1)), dummies]
    y = scaled @ rng.normal(size=len(scaled.T)) + pick(rng, 0.01, 0.3, 10) * rng.normal(size=N)
    kind, X = pick(rng, *tables.expansions(numbers, dummies, rng).items())
    return kind, X, np.round(y * decades(rng, 0, 5) + pick(rng, 0, 1e4), 3)


def penalty_scale(problem):
    """An l2 that about halves the largest effect."""
    return float(((problem.centred(problem.X) ** 2).sum(axis=0) / problem.units).max()) or 1.0


def factors(rng, D):
    """Even, uneven, or with a few free features."""
    uneven = decades(rng, -2, 2, D)
    return pick(rng, np.ones(D), np.ones(D), uneven, uneven * (rng.random(D) > min(0.3, 3 / D)))


def kernel(rng, problem):
    """Any kernel, with parameters that suit X as the kernel will see it."""
    X = problem.X / np.sqrt(problem.units)
    if problem.model["standardize"] and problem.model["intercept"]:
        X = X - X.mean(axis=0)
    D, spread = X.shape[1], (X - X[0]).std(axis=0)
    spread = np.where(spread > 0, spread, spread.max() or 1.0) * np.sqrt(D)

    def leaf():
        length = pick(rng, spread.max(), spread) * decades(rng, -1, 1)
        gamma = 1 / ((X**2).sum(axis=1).mean() or 1.0)
        return pick(
            rng,
            fr.RBF(length),
            fr.Matern(length, pick(rng, 0.5, 1.5, 2.5)),
            fr.RationalQuadratic(length, decades(rng, -1, 2)),
            fr.Periodic(np.sqrt(D) * decades(rng, -0.5, 0.5), spread.max() * decades(rng, -1, 1)),
            fr.Polynomial(int(rng.integers(1, 4)), gamma, pick(rng, 0.0, 1.0)),
        )

    return pick(rng, leaf(), leaf(), leaf(), fr.Linear(), leaf() + 0.3 * leaf(), leaf() * leaf())
