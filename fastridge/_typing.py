"""The types of public arguments and results.

Sparse matrices, frames and Dask collections are described by protocols, so that no optional
library is imported.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from .kernels import Kernel, Nystrom


class SupportsShape(Protocol):
    """A SciPy sparse matrix, a data frame or a Dask collection."""

    @property
    def shape(self) -> tuple[Any, ...]: ...


class Splitter(Protocol):
    """A cross-validator, such as scikit-learn's `KFold`."""

    @property
    def split(self) -> Callable[..., Iterable[tuple[ArrayLike, ArrayLike]]]: ...


Array: TypeAlias = NDArray[Any]
FloatArray: TypeAlias = NDArray[np.floating]
MatrixLike: TypeAlias = ArrayLike | SupportsShape
PenaltyLike: TypeAlias = ArrayLike | Mapping[Any, ArrayLike]  # the keys are column names
KernelLike: TypeAlias = Union["Kernel", "Nystrom", Callable[..., ArrayLike], Literal["precomputed"]]
ColumnsLike: TypeAlias = int | str | Iterable[int | str]  # positions or names
LabelsLike: TypeAlias = ArrayLike | Mapping[Any, Hashable]  # one for each feature, or "each"
BoundsLike: TypeAlias = tuple[PenaltyLike | None, PenaltyLike | None]
FoldsLike: TypeAlias = int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]]
Route: TypeAlias = Literal["auto", "primal", "dual"]
Missing: TypeAlias = Literal["raise", "drop"]
Rule: TypeAlias = Literal["min", "1se"]
