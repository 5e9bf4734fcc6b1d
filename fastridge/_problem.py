"""A regression problem, and what is derived from its data: centring, scaling and products.

Each is computed when a solver first asks, and then shared with the solvers that follow.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ._data.arrays import check_values, is_sparse
from ._data.blocks import block_rows, map_rows
from ._data.border import Border
from ._data.dataset import Dataset
from ._data.folds import Fold, moments_by_fold, training_weights
from ._data.frames import Names
from ._data.layout import Layout
from ._data.moments import MomentRecord, moments_of
from ._data.products import ninther, sample_gram, times
from ._data.scaling import Columns, Scaling, column_statistics
from ._engine.blas.syrk import mirror
from ._engine.ridge.columns import column_spreads
from ._typing import Array
from .kernels import Kernel, Linear, Nystrom, Polynomial
from .kernels._advice import advice_for_size
from .kernels._basis import Basis, KernelBasis, Monomials, as_doubles
from .kernels._given import Precomputed
from .kernels._nystrom import Whitened
from .kernels._state_space import state_space

Penalty = float | Array  # one for all the features, or (D,)


def _cached(compute: Callable[[Any], Any]) -> Any:
    """A property that is kept in `known`, from where a derived problem can inherit it."""
    name = compute.__name__

    def get(problem: "Problem") -> Any:
        if name not in problem.known:
            problem.known[name] = compute(problem)
        return problem.known[name]

    return property(get, doc=compute.__doc__)


@dataclass(slots=True, eq=False)
class Problem:
    """Checked data and a model, with no penalty and no method."""

    data: Dataset
    kernel: Any = None  # from `read_kernel`
    intercept: bool = True
    standardize: bool = False
    penalty_factor: Array | None = None  # (D,)
    trend: tuple[int, ...] = ()  # columns that join a kernel's basis, with no penalty
    known: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_moments(
        cls,
        moments: MomentRecord,
        names: Names | None,
        one_target: bool,
        layout: Layout,
        **model: Any,
    ) -> "Problem":
        """A problem whose rows are gone."""
        X, Y = (np.empty((0, width)) for width in moments.xy.shape)
        data = Dataset(X, Y, None, names, one_target, layout=layout)
        return cls(data, None, penalty_factor=None, known={"moments": moments}, **model)

    @property
    def is_linear(self) -> bool:
        return self.kernel is None or isinstance(self.kernel, Linear)

    @property
    def penalises_all(self) -> bool:
        return not self.trend and (self.penalty_factor is None or bool(self.penalty_factor.all()))

    @property
    def count(self) -> int:
        """The rows of positive weight, even if they are gone."""
        return self.data.count if self.data.N else self.moments.count

    def count_free(self) -> int:
        """The coefficients that have no penalty, the intercept among them."""
        factors = self.penalty_factor
        free = len(self.trend) if factors is None else int(np.count_nonzero(factors == 0))
        return self.intercept + free

    # In feature space

    @_cached
    def features(self) -> Dataset:
        """The rows as the primal route sees them: X itself, or a kernel's finite features."""
        data, kernel = self.data, self.kernel
        if self.is_linear:
            return data
        if isinstance(kernel, Polynomial):
            monomials = Monomials(kernel, kernel._basis_size(data.D))
            return replace(data, features=Basis(monomials, self.scaling, self.trend))
        centers = self.nystrom_centers
        centers = centers if self.scaling is None else self.scaling(centers)
        whitened = Whitened.of(kernel.kernel, centers)
        return replace(data, features=Basis(whitened, self.scaling, self.trend))

    @property
    def factors(self) -> Array | None:
        """(D,) multipliers on the features' penalties, or None if they are even."""
        if not self.trend:
            return self.penalty_factor
        return np.repeat([1.0, 0.0], [self.features.D - len(self.trend), len(self.trend)])

    @_cached
    def nystrom_centers(self) -> Array:
        return self.kernel._choose(self.data.X, self.data.weights, self.data.names)

    @_cached
    def missed(self) -> Any:
        """(N,) the variance k(x, x) − φ·φ that Nyström's features leave out of each row."""
        basis = self.features.features

        def of_block(X: Any, first_row: int) -> Array:
            check_values(X, "X", self.data.names, first_row)
            return basis.missed(X, basis(X))

        found = map_rows(of_block, self.data.X, (), block_rows(self.data.X, basis), float)
        return found.persist() if self.data.is_distributed else found

    @_cached
    def missed_noise(self) -> float:
        """The mean of that, as the noise of a row of weight 1. It is 0 for other models."""
        if not isinstance(self.kernel, Nystrom):
            return 0.0
        weights = 1.0 if self.data.weights is None else self.data.weights
        return float((self.missed * weights).sum()) / self.count

    def misses_variance(self, l2: float, share: float = 0.1) -> bool:
        """Whether that sums to more than this share of one row's noise."""
        return self.missed_noise > 0 and self.missed_noise * self.count > share * l2 > 0

    @_cached
    def moments(self) -> MomentRecord:
        """Of the features, about their means."""
        return moments_of(self.features)

    @_cached
    def products(self) -> MomentRecord:
        """The moments as the loss sees them: about the origin, if there is no intercept."""
        return self.moments if self.intercept else self.moments.about_origin()

    @_cached
    def columns(self) -> Columns:
        """Of X itself."""
        return column_statistics(self.data)

    @property
    def norms(self) -> Array:
        """(D,) of X's columns, as the loss sees them."""
        return self.columns.norms(self.intercept)

    @_cached
    def spreads(self) -> Array:
        """(D,) those norms for a row of weight 1. Solvers that have them leave them here."""
        data = self.data
        if "moments" in self.known:
            return np.sqrt(self.products.xx.diagonal() / self.moments.total)
        if data.is_block and data.N < data.D and "columns" not in self.known:
            return column_spreads(data.X, self.shift, data.row_weights, self.intercept)
        return self.norms / self.columns.total**0.5

    def target_variances(self) -> Array:
        """(T,) of y about any intercept, for a row of weight 1."""
        if "moments" in self.known:
            return self.products.yy / self.moments.count
        targets = column_statistics(replace(self.data, X=self.data.Y))
        return targets.norms(self.intercept) ** 2 / self.data.count

    @_cached
    def units(self) -> Array:
        """(D,) what `standardize` multiplies each feature's l2 by, in place of scaling X."""
        if not (self.standardize and self.is_linear):
            return np.ones(self.features.D)
        return self.moments.variances() if "moments" in self.known else self.columns.variances()

    def penalties(self, l2: Penalty = 1.0) -> Array:
        """(D,) the multipliers of w² in the objective."""
        return l2 * self.units * (1.0 if (factors := self.factors) is None else factors)

    # In sample space

    @_cached
    def rows(self) -> Array:
        """The numbers of the rows of positive weight."""
        weights = self.data.weights
        return np.arange(self.data.N) if weights is None else np.flatnonzero(weights)

    @property
    def weighted(self) -> Array | slice:
        """The same as an index, which copies nothing where it can."""
        return slice(None) if self.data.count == self.data.N else self.rows

    def on_all_rows(self, values: Array, fill: float = 0.0) -> Array:
        """(N, …) from the values of the rows of positive weight."""
        if len(values) == self.data.N:
            return values
        padded = np.full((self.data.N, *values.shape[1:]), fill)
        padded[self.rows] = values
        return padded

    @_cached
    def shift(self) -> Array:
        """(D,) a row near the centre, about which XXᵀ is taken so that offsets cost no digits."""
        data = self.data.loaded()
        return ninther(data.X, data.weights) if self.intercept else np.zeros(data.D)

    @property
    def variances(self) -> Array:
        """(D,) each feature's weight in XXᵀ: the inverse of its penalty, or 0 if it is free."""
        penalties = self.penalties()
        return np.divide(1, penalties, out=np.zeros(len(penalties)), where=penalties > 0)

    @_cached
    def is_recentred(self) -> bool:
        """Whether to move X's origin, on which the model does not depend, to spare K's digits."""
        if self.standardize or self.is_linear or not self.intercept:
            return False
        may_move = isinstance(self.kernel, Kernel) and self.kernel._linear_part is not None
        return may_move and bool(self.columns.far_from_zero().any())

    @_cached
    def scaling(self) -> Scaling | None:
        """What is done to X before a kernel."""
        if self.is_recentred:
            origin = self.columns.means[0] * self.columns.far_from_zero()
            return Scaling(origin, np.ones(self.data.D))
        if not self.standardize:
            return None
        if isinstance(self.kernel, Precomputed):
            raise ValueError(
                'standardize acts before a kernel, so kernel="precomputed" cannot take it'
            )
        # A stationary kernel cannot tell where the origin is, and centring would fill a sparse X.
        exact = self.kernel.kernel if isinstance(self.kernel, Nystrom) else self.kernel
        any_origin = isinstance(exact, Kernel) and exact._is_stationary
        centred = self.intercept
        if any_origin and (is_sparse(self.data.X) or not self.intercept):
            centred = self.columns.far_from_zero()
        return Scaling(self.columns.means[0] * centred, np.sqrt(self.columns.variances()))

    @_cached
    def kernel_inputs(self) -> Dataset:
        """All the rows, as an exact kernel sees them."""
        self.data.require_local(
            "An exact kernel", f"Compute X first. {advice_for_size(self.kernel, self.data.D)}"
        )
        data = self.data.loaded()
        data.check_values()
        X = data.X if self.scaling is None else self.scaling(data.X)
        X = X.tocsr() if is_sparse(X) else X
        return data if X is data.X else replace(data, X=X)

    @_cached
    def kernel_basis(self) -> Basis:
        """k(·, x) for each row x of positive weight."""
        centers = self.kernel._centers(self.kernel_inputs.X, self.weighted)
        functions = KernelBasis(self.kernel, centers)
        return Basis(functions, self.scaling, self.border.columns, self.is_recentred)

    @property
    def series(self) -> Any:
        """The kernel on those rows as a Markov process, or None."""
        is_ours = isinstance(self.kernel, Kernel) and state_space(self.kernel, self.data.D)
        return self.kernel_basis.functions.series if is_ours else None

    @_cached
    def border(self) -> Border:
        """What an exact kernel's model has with no penalty, on the rows of positive weight."""
        if not self.trend:
            return Border((), np.empty(0), np.ones((self.data.count, int(self.intercept))))
        data = self.data.loaded()
        F = as_doubles(data.X[:, self.trend])[self.weighted]
        return Border.of(F, self.trend, self.intercept)

    def basis(self, route: str) -> Any:
        """What a solution's coefficients multiply. None for X itself."""
        return self.features.features if route == "primal" or self.is_linear else self.kernel_basis

    @_cached
    def gram(self) -> tuple[Array, Array]:
        """The kernel matrix of every row against some, and the numbers of those.

        They include all that have weight, and the columns with no penalty follow. The matrix is
        shared, so it must not be changed.
        """
        data = self.data.loaded()
        if self.is_linear:
            K = mirror(sample_gram(data, self.shift, self.variances))
            free = [] if self.penalises_all else [as_doubles(data.X[:, self.variances == 0])]
            return np.hstack([K, *free]) if free else K, np.arange(data.N)
        K = self.kernel_basis(data.X)
        self.kernel._check_block(K[self.weighted, : self.data.count])
        return K, self.rows

    # Derived problems

    def _derived(self, data: Dataset, *inherited: str, **known: Any) -> "Problem":
        kept = {name: self.known[name] for name in inherited if name in self.known}
        model = self.kernel, self.intercept, self.standardize, self.penalty_factor, self.trend
        return Problem(data, *model, kept | known)

    def afresh(self) -> "Problem":
        """With nothing derived yet."""
        return self._derived(self.data)

    def with_kernel(self, kernel: Any) -> "Problem":
        return replace(self._derived(self.data, "columns", "nystrom_centers"), kernel=kernel)

    def with_factors(self, factors: Array) -> "Problem":
        """With the penalties multiplied by these, (D,) or (1,)."""
        own = np.ones(self.data.D) if self.penalty_factor is None else self.penalty_factor
        return replace(self._derived(self.data, "columns", "moments"), penalty_factor=own * factors)

    def less(self, w: Array) -> tuple["Problem", Array]:
        """For y less (x − x̄)·w, since an offset would swamp y; and x̄·w. w is (D, 1)."""
        data = self.data
        if not data.N:
            return self._derived(data, moments=self.moments.less(w)), np.zeros(1)
        centre = self.columns.means[:1] * self.intercept
        fitted = map_rows(lambda X, _: times(X, w, centre), data.X, (1,), None, float)
        return self._derived(replace(data, Y=data.Y - fitted), "columns"), centre[0] @ w

    def with_moments(self, moments: MomentRecord) -> "Problem":
        return self._derived(self.data, "features", moments=moments)

    def with_targets(self, targets: Array) -> "Problem":
        """Some columns of Y. It keeps XᵀX and K."""
        of_X = "columns", "spreads", "is_recentred", "scaling", "shift", "gram"
        shared = *of_X, "kernel_basis", "border", "nystrom_centers", "missed"
        problem = self._derived(self.data.with_targets(targets), *shared)
        if "features" in self.known:
            problem.known["features"] = self.features.with_targets(targets)
        if "moments" in self.known:
            problem.known["moments"] = self.moments.with_targets(targets)
        return problem

    def with_weights(self, weights: Any, rescale: bool = True) -> "Problem":
        """Other weights. `standardize` is learnt from them if `rescale`; Nyström's centres stay."""
        problem = self._derived(replace(self.data, weights=weights))
        if isinstance(self.kernel, Nystrom):
            problem.known["nystrom_centers"] = self.nystrom_centers
        if rescale and self.standardize:
            return problem
        if "features" in self.known and not self.is_linear:
            problem.known["features"] = replace(self.features, weights=weights)
        if "units" in self.known:
            problem.known["units"] = self.units
        return problem

    def with_precisions(self, weights: Array) -> "Problem":
        """Other weights on the same rows, for the same prior and basis."""
        if self.is_linear:
            self.known["units"] = self.units
        else:
            self.known["scaling"] = self.scaling
        problem = self.with_weights(weights, rescale=False)
        kept = "is_recentred", "scaling", "missed"
        problem.known |= {name: self.known[name] for name in kept if name in self.known}
        return problem

    def with_missed(self, l2: float) -> "Problem":
        """With `missed` added to each row's noise: FITC (Snelson and Ghahramani, 2006)."""
        if not self.misses_variance(l2, 1e-9):
            return self
        weights = 1.0 if self.data.weights is None else self.data.weights
        if self.known.get("last_missed", (0.0,))[0] != l2:  # a search mostly ends at its last try
            self.known.pop("last_missed", None)
            problem = self.with_precisions(weights / (1 + weights * (self.missed / l2)))
            self.known["last_missed"] = l2, problem
        return self.known["last_missed"][1]

    def training_problems(
        self, folds: list[Fold], share: str | None = None
    ) -> Iterator[tuple["Problem", MomentRecord | None]]:
        """Each fold's problem, as all the rows reweighted.

        `share="gram"` gives them one kernel matrix. `share="moments"`, for folds that partition the
        rows, gives all their moments from one pass, and those of each fold's test rows with them.
        """
        tested: list[Any] = [None] * len(folds)
        shared: list[dict[str, Any]] = [{}] * len(folds)
        if share == "moments":
            self.known["moments"], tested, trained = moments_by_fold(self.features, folds)
            shared = [{"moments": moments} for moments in trained]
        elif share == "gram":
            shared = [{"gram": self.gram}] * len(folds)
        for fold, known, test in zip(folds, shared, tested, strict=True):
            problem = self.with_weights(training_weights(self.data, fold))
            problem.known |= known
            yield problem, test
