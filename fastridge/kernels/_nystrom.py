"""The Nyström approximation: a kernel seen through its values at a few centres."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.arguments import whole_number
from .._data.arrays import as_columns, check_values, dense, read_floats
from .._data.distributed import with_known_sizes
from .._data.lapack import pivoted_cholesky
from .._data.memory import require_memory
from .._engine.blas.gemm import matmul
from .._engine.lapack import trsm
from .._engine.runtime.views import Array
from .._errors import KERNEL_OVERFLOW
from ._algebra import Kernel, check_out, read_pair

# A centre goes when the others explain all but this share of its variance. Its feature would be
# mostly rounding error, and dropping it changes the kernel by no more than this.
REDUNDANT = 1e-13


@dataclass(frozen=True)
class Nystrom:
    """k(x, C)·k(C, C)⁻¹·k(C, z), which costs O(N·M²) time and O(M²) memory for M centres.

    `centers` is how many training rows to draw with `seed`, or the centres themselves as (M, D).
    """

    kernel: Kernel
    centers: Any = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise TypeError(f"kernel must be one of fastridge's exact kernels, not {self.kernel!r}")
        if np.ndim(self.centers):
            centers = as_columns(read_floats(self.centers, "centers"), "centers")
            check_values(centers, "centers")
            vars(self)["centers"] = tuple(map(tuple, centers.tolist()))
        else:
            vars(self)["centers"] = whole_number(self.centers, "centers")
        vars(self)["seed"] = whole_number(self.seed, "seed", 0)

    def __repr__(self) -> str:
        centers = self.centers if isinstance(self.centers, int) else f"<{len(self.centers)} given>"
        return f"Nystrom({self.kernel}, centers={centers}, seed={self.seed})"

    def __call__(self, X: Any, Z: Any = None, *, out: Array | None = None) -> Array:
        """The approximate Gram matrix. Centres are drawn from Z, which defaults to X."""
        X, Z = read_pair(X, Z, self.kernel)
        if out is not None:
            check_out(out, X, Z)
        basis = Whitened.of(self.kernel, self._choose(Z))
        K = matmul(basis(X), basis(Z).T).astype(X.dtype, copy=False)
        if out is None:
            return K
        out[...] = K
        return out

    def _choose(self, X: Any, weights: Any = None, names: Any = None) -> Array:
        """The centres for these training rows."""
        if not isinstance(self.centers, int):
            if len(self.centers[0]) != X.shape[1]:
                raise ValueError(
                    f"centers has {len(self.centers[0])} columns, but X has {X.shape[1]}"
                )
            return np.array(self.centers)
        N = X.shape[0] if weights is None else int((weights > 0).sum())
        rng = np.random.default_rng(self.seed)
        rows = np.sort(rng.choice(N, min(self.centers, N), replace=False))
        if X.shape[0] > N:  # count among the rows of positive weight
            rows = np.asarray(with_known_sizes(np.flatnonzero(weights))[rows])
        centers = np.asarray(dense(X[rows]), np.float64)
        check_values(centers, "X", names, rows)
        return centers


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
        what = f"A Nyström model of {len(centers):,} centres"
        require_memory(4 * 8.0 * len(centers) ** 2, what, "Use fewer centers.")
        K = kernel._matrix(centers, centers)
        sizes = np.sqrt(np.where(K.diagonal() > 0, K.diagonal(), 1.0))
        if not np.isfinite(sizes).all():
            raise ValueError(KERNEL_OVERFLOW)
        L, order = pivoted_cholesky(K / sizes / sizes[:, None], REDUNDANT)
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
