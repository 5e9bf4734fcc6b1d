"""The Nyström approximation of a kernel, from its values at M centres.

Williams and Seeger, "Using the Nyström method to speed up kernel machines" (2001).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data import arguments, arrays, distributed, lapack, memory
from .._data.products import times
from .._engine.blas.gemm import matmul
from .._engine.lapack import trsm
from .._errors import KERNEL_OVERFLOW
from .._typing import Array, FloatArray, MatrixLike
from ._base_kernel import Parametrised, row_blocks
from ._kernel import Kernel, check_out, read_pair

# A centre goes when the others explain all but this share of its variance. Its feature would be
# mostly rounding error, and dropping it changes the kernel by no more than this.
MIN_PIVOT = 1e-13
ROWS_PER_CENTER, CLUSTER_STEPS, MAX_CLUSTERED_COLUMNS, GRID = 10, 4, 128, 2.0**16


def _read_centers(given: Any) -> int | tuple[tuple[float, ...], ...]:
    """A count or the centres themselves, as a hashable value."""
    if not np.ndim(given):
        return arguments.whole_number(given, "centers")
    centers = arrays.as_columns(arrays.read_floats(given, "centers"), "centers")
    arrays.check_values(centers, "centers")
    return tuple(map(tuple, centers.tolist()))


@dataclass(frozen=True)
class Nystrom(Parametrised):
    """The low-rank approximation k(x, C)·k(C, C)⁻¹·k(C, z) of a kernel, for M centres C.

    A fit with it takes O(N·M²) time and O(M²) memory, against O(N³) and O(N²) for the exact kernel.

    Parameters
    ----------
    kernel : Kernel
        The kernel to approximate.
    centers : int or array-like of shape (M, D), default=1000
        How many to choose, or the centres themselves in X's units. They are the means of clusters
        of rows for a stationary kernel on up to 128 columns, and otherwise rows drawn at random.
    seed : int, default=0
        The seed of that choice.

    Raises
    ------
    TypeError
        If `kernel` is not one of fastridge's exact kernels.
    ValueError
        If `centers` or `seed` is invalid.

    Examples
    --------
    >>> import fastridge as fr
    >>> import numpy as np
    >>> x = np.linspace(0, 6, 5000)
    >>> fit = fr.solve(x, np.sin(x), l2=1e-6, kernel=fr.Nystrom(fr.RBF(1.0), centers=50))
    >>> fit.predict([np.pi / 2]).round(3)
    array([1.])
    """

    kernel: Kernel
    centers: int | ArrayLike = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise TypeError(f"kernel must be one of fastridge's exact kernels, not {self.kernel!r}")
        object.__setattr__(self, "centers", _read_centers(self.centers))
        object.__setattr__(self, "seed", arguments.whole_number(self.seed, "seed", 0))

    def __repr__(self) -> str:
        given = isinstance(self.centers, tuple)
        centers = f"<{np.shape(self.centers)[0]} given>" if given else repr(self.centers)
        return f"Nystrom({self.kernel}, centers={centers}, seed={self.seed})"

    def __call__(
        self, X: MatrixLike, Z: MatrixLike | None = None, *, out: FloatArray | None = None
    ) -> FloatArray:
        """Compute the approximate Gram matrix. Centres that were not given are chosen from Z.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (N, D) or (N,)
            Rows. One dimension is one feature.
        Z : array-like, sparse matrix or data frame of shape (M, D) or (M,), optional
            Other rows. By default, X.
        out : ndarray of shape (N, M), optional
            Where to write the result. It must have the result's dtype.

        Returns
        -------
        ndarray of shape (N, M)
            float32 if X is, and otherwise float64.

        Raises
        ------
        ValueError
            If a value is not finite, the columns of X and Z differ, or `out` does not fit.
        MemoryError
            If the matrix would not fit in memory.

        Examples
        --------
        >>> import fastridge as fr
        >>> fr.Nystrom(fr.Linear(), centers=[[1, 0]])([[2, 5]], [[3, 7]])
        array([[6.]])
        """
        kernel, left, right = read_pair(self.kernel, X, Z)
        if out is not None:
            check_out(out, left, right)
        basis = Whitened.of(kernel, self._choose(right))
        K = matmul(basis(left), basis(right).T).astype(left.dtype, copy=False)
        if out is None:
            return K
        out[...] = K
        return out

    def _choose(self, X: Any, weights: Any = None, names: Any = None) -> Array:
        """The centres (M, D): those given, or a choice from the rows of positive weight."""
        if not isinstance(self.centers, int):
            centers = np.array(self.centers)
            if centers.shape[1] != X.shape[1]:
                raise ValueError(f"centers has {centers.shape[1]} columns, but X has {X.shape[1]}")
            return centers
        moves = self.kernel._is_stationary and X.shape[1] <= MAX_CLUSTERED_COLUMNS
        rng = np.random.default_rng(self.seed)
        rows = drawn_rows(X, weights, self.centers * (ROWS_PER_CENTER if moves else 1), rng)
        sample = np.asarray(arrays.dense(X[rows]), np.float64)
        arrays.check_values(sample, "X", names, rows)
        return _cluster_means(sample, self.centers, rng) if len(rows) > self.centers else sample

    def _with_amplitudes(self) -> "Nystrom":
        return replace(self, kernel=self.kernel._with_amplitudes())


def drawn_rows(X: Any, weights: Any, count: int, rng: np.random.Generator) -> Array:
    """The sorted numbers of at most so many rows of positive weight."""
    N = X.shape[0] if weights is None else int((weights > 0).sum())
    rows = np.sort(rng.choice(N, min(count, N), replace=False))
    if X.shape[0] > N:  # count among the rows of positive weight
        rows = np.asarray(distributed.with_known_sizes(np.flatnonzero(weights))[rows])
    return rows


def _cluster_means(X: Array, count: int, rng: np.random.Generator) -> Array:
    """By a few steps of k-means on standardised columns (Zhang, Tsang and Kwok, 2008)."""
    shifted = X - X[0]
    spreads = shifted.std(axis=0)
    # On a grid, distances are exact, and so ties fall the same way in any units.
    Z = np.round(shifted / np.where(spreads > 0, spreads, 1.0) * GRID)
    distinct = np.sort(np.unique(X, axis=0, return_index=True)[1])
    chosen = np.sort(rng.permutation(distinct)[:count])
    if len(chosen) == len(distinct):
        return X[chosen]
    both = np.hstack([Z, shifted])
    means = both[chosen]
    for _ in range(CLUSTER_STEPS):
        C = np.round(means[:, : Z.shape[1]])
        halves, blocks = np.einsum("ij,ij->i", C, C) / 2, row_blocks(len(Z), count, 1 << 18)
        nearest = np.concatenate([(times(Z[rows], C.T) - halves).argmax(axis=1) for rows in blocks])
        sizes = np.bincount(nearest, minlength=count)[:, None]
        sums = np.column_stack([np.bincount(nearest, column, count) for column in both.T])
        np.divide(sums, sizes, out=means, where=sizes > 0)
    return X[0] + means[:, Z.shape[1] :]


@dataclass(frozen=True)
class Whitened:
    """The features φ(x) = L⁻¹·k(C, x), where LLᵀ = k(C, C).

    Whitening comes before the moments: afterwards, it would amplify their rounding.
    """

    kernel: Kernel
    centers: Array
    L: Array

    @classmethod
    def of(cls, kernel: Kernel, centers: Array) -> "Whitened":
        """Factor k(C, C) by pivoted Cholesky at unit diagonal, and drop the redundant centres."""
        what = f"A Nyström model of {len(centers):,} centres"
        memory.require_memory(4 * 8.0 * len(centers) ** 2, what, "Use fewer centers.")
        K = kernel._matrix(centers, centers)
        sizes = np.sqrt(np.where(K.diagonal() > 0, K.diagonal(), 1.0))
        if not np.isfinite(sizes).all():
            raise ValueError(KERNEL_OVERFLOW)
        L, order = lapack.pivoted_cholesky(K / sizes / sizes[:, None], MIN_PIVOT)
        kept = order[: max(L.shape[1], 1)]
        L = L[: len(kept)] * sizes[kept, None] if L.size else np.ones((1, 1))
        return cls(kernel, centers[kept], np.ascontiguousarray(L))

    @property
    def width(self) -> int:
        return len(self.centers)

    def __call__(self, X: Any) -> Array:
        return trsm.solve(self.L, self.kernel._matrix(X, self.centers), backward=False)

    def apply(self, X: Any, W: Array) -> Array:
        """φ(X)·W, at the cost of the kernel values alone."""
        A = trsm.solve(self.L, np.array(W.T, order="C"), forward=False).T
        return self.kernel._apply(X, self.centers, A)

    def gradient(self, X: Array, W: Array) -> Array:
        A = trsm.solve(self.L, np.array(W, order="C"), forward=False)
        return self.kernel._input_gradient(X, self.centers, A)
