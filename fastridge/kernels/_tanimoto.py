"""The kernel of molecular fingerprints (Ralaivola, Swamidass, Saigo and Baldi, 2005)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.products import times
from .._engine.kernel import programs
from .._engine.runtime.views import Array, filled
from ._expression import Expression
from ._kernel import Derivative, Kernel, RandomFeatures
from ._polynomial import Linear


@dataclass(frozen=True)
class Tanimoto(Kernel):
    """The kernel x·z / (‖x‖² + ‖z‖² − x·z), which is 1 for two rows of zeros.

    On rows of 0 and 1 it is the share of their set bits that both have.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.Tanimoto()([[1, 1, 0, 0]], [[1, 1, 1, 1], [0, 0, 0, 1]])
    array([[0.5, 0. ]])
    """

    _is_stationary = False

    def _emit(self, expression: Expression) -> None:
        expression.push(programs.TANIMOTO)

    def _diagonal(self, X: Any) -> Array:
        return filled(X.shape[0], 1.0)

    def _derivatives(self, X: Array, Z: Array) -> Iterable[Derivative]:
        return ()

    def _input_gradient(self, X: Array, Z: Array, W: Array) -> Array:
        K, sizes = self._matrix(X, Z), Linear()._diagonal(X)[:, None] + Linear()._diagonal(Z)
        H = np.divide(W * (1 + K), sizes, out=np.zeros(K.shape), where=sizes > 0)
        return times(H * (1 + K), Z) - 2 * X * np.einsum("ij,ij->i", H, K)[:, None]

    def _random_features(self, origin: Array, count: int, rng: Any) -> RandomFeatures:
        """MinHash (Broder, 1997): the sign of the set bit that comes first in a random order."""
        D = len(origin)
        keys = rng.integers(0, 1 << 30, (D + 1, count), np.int32)  # the last bit is the sign

        def features(X: Array) -> Array:
            if not ((X == 0) | (X == 1)).all():
                raise ValueError("Functions drawn with Tanimoto take only 0 and 1; use sample")
            first = [keys[np.flatnonzero(row) if row.any() else [D]].min(axis=0) for row in X]
            return 2.0 * (np.array(first) & 1) - 1

        return features
