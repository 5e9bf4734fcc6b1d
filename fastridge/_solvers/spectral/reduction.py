"""Factor once, for every penalty: what a tridiagonal form and an eigendecomposition have in common.

A reduction is of XᵀX, in feature space, or of the kernel matrix, in sample space. Below, "rows" are
rows of features or of that matrix, and `width` is their length.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._data.dataset import Dataset
from ..._engine.ridge import holdout
from ..._typing import Array

SEARCH_CONDITION = 1e8  # up to which errors and evidences keep some 8 digits
ABOVE_FLOOR = 1e4  # times a kernel matrix's rounding, is the least penalty that means anything


class EvidenceForm(NamedTuple):
    """The evidence at any l2 in O(rank), as `best_l2` in the engine takes it."""

    table: Array  # (3, rank): a tridiagonal matrix's two diagonals, and a right-hand side
    corner: float
    by_features: bool
    squares: float  # of y


class Reduction(ABC):
    method: str
    in_samples: bool
    unit = 1.0  # of y in `terms`, so that the fourth powers of errors stay in range

    @property
    def is_rough(self) -> bool:
        """Whether some direction has lost most of its digits."""
        return False

    @abstractmethod
    def span(self) -> tuple[float, float]:
        """The least and greatest eigenvalue that a penalty acts on."""

    def resolved_span(self) -> tuple[float, float]:
        """The same, without those that are only rounding error."""
        return self.span()

    def lowest_useful(self) -> float:
        """Penalties near a kernel's rounding mean nothing, and may leave all the rows singular."""
        return 0.0

    def condition(self, l2: Any) -> Any:
        least, greatest = self.span()
        return (greatest + l2) / (least + l2)

    @abstractmethod
    def coefficients(self, l2s: Array) -> tuple[Array, Array]:
        """Weights (width, K, T) and intercepts (K, T), for penalties (K,) or (K, T)."""

    @abstractmethod
    def evidence_form(self) -> EvidenceForm:
        """For one target. It declines if rounding has swamped the residual."""

    # Leave-one-out

    @abstractmethod
    def training_terms(self, block: Dataset, start: int) -> holdout.Terms:
        """For the training rows from number `start`, among those of positive weight."""

    @abstractmethod
    def leave_one_out_filters(self, l2s: Array) -> Any:
        """What goes with those terms in `holdout.error_sums`."""

    # Rows that were held out

    @abstractmethod
    def coordinates(self, rows: Any) -> Any:
        """Rows as `terms` and a `predictor` take them."""

    @abstractmethod
    def terms(self, U: Array, block: Dataset) -> holdout.Terms:
        """For a block with these coordinates. Nothing in them depends on the penalty."""

    @abstractmethod
    def squared_errors(self, terms: holdout.Terms, l2s: Array, pooled: bool) -> Array:
        """Σ weights·error² as (K, T), or as (K, 1) if `pooled`."""

    @abstractmethod
    def predictor(self, l2: Array) -> Callable[[Array], Array]:
        """From coordinates to predictions (M, T), at a penalty for each target."""


def with_divisors(terms: holdout.Terms, in_samples: bool, intercept_share: float) -> holdout.Terms:
    """Turn training terms into those of leave-one-out, whose divisor is 1 − leverage."""
    if in_samples:  # least squares leaves neither residual nor divisor, so nothing cancels
        R, d = np.zeros(terms.R.shape), np.zeros(len(terms.R))
        return holdout.Terms(terms.U, R, terms.C, d, terms.weights)
    return terms._replace(d=1 - intercept_share * terms.weights)
