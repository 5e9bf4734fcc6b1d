"""The unpenalised columns beside an exact kernel: a trend's, and then the intercept's ones."""

from typing import NamedTuple

import numpy as np

from .._typing import Array
from .lapack import blas_threads

ROUNDING = 64 * float(np.finfo(float).eps)


class Border(NamedTuple):
    columns: tuple[int, ...]  # of X, less any that depend on the others
    shift: Array  # that is subtracted from them
    F: Array  # (rows, columns + intercept)

    @classmethod
    def of(cls, values: Array, columns: tuple[int, ...], intercept: bool) -> "Border":
        shift = values.mean(axis=0) * intercept
        kept = np.sort(independent(values, np.full(len(values), 1 / len(values)), intercept)[0])
        F = np.hstack([(values - shift)[:, kept], np.ones((len(values), int(intercept)))])
        return cls(tuple(columns[j] for j in kept), shift[kept], F)


def independent(values: Array, shares: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """Those columns that differ by more than their rounding, and Q and R for them.

    QR = √shares·(values − their mean), or about 0 with no intercept. The shares sum to 1.
    """
    from scipy.linalg import qr

    roots = np.sqrt(shares)[:, None]
    sizes = np.linalg.norm(values * roots, axis=0) + 1e-300
    for _ in range(2 * intercept):
        values = values - shares @ values
    with blas_threads(1):
        Q, R, order = qr(values * roots / sizes, mode="economic", pivoting=True)
    rank = np.count_nonzero(abs(R.diagonal()) > ROUNDING)
    return order[:rank], Q[:, :rank], R[:rank, :rank] * sizes[order[:rank]]
