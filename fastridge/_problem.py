"""A ridge problem on its route, ready to give a spectrum for all of its rows or for a fold's."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from ._data.dataset import Dataset
from ._data.folds import Fold, moments_by_fold
from ._data.lapack import require_eigh
from ._data.moments import MomentRecord, moments_of
from ._data.products import ninther
from ._data.scaling import column_units
from ._engine.blas.centring import NO_WEIGHTS
from ._engine.blas.gemm import ONE
from ._engine.blas.syrk import mirror
from ._engine.runtime.views import Array, filled
from ._solvers.ridge.dual import sample_gram
from ._solvers.spectral.eigen import (
    FOR_SEARCH,
    FeatureSpectrum,
    SampleSpectrum,
    feature_spectrum,
    sample_spectrum,
)
from .kernels import Linear, Nystrom
from .kernels._basis import Basis, KernelBasis, finite_basis, sample_basis


@dataclass
class Space:
    data: Dataset
    kernel: Any  # from `read_kernel`, or None
    route: str
    penalty_factor: Array | None
    intercept: bool
    standardize: bool
    forced_dual: bool = False
    # Once they are made: the moments, those of each fold's two sides, and a linear model's XXᵀ.
    known: MomentRecord | None = field(default=None, init=False)
    known_folds: list[MomentRecord] | None = field(default=None, init=False)
    known_tests: list[MomentRecord] = field(default_factory=list, init=False)
    known_gram: Array | None = field(default=None, init=False)

    @property
    def is_linear(self) -> bool:
        return self.kernel is None or isinstance(self.kernel, Linear)

    @property
    def is_even(self) -> bool:
        return self.penalty_factor is None

    @property
    def factors(self) -> Array:
        """On each feature's penalty."""
        return filled(self.data.D, 1.0) if self.penalty_factor is None else self.penalty_factor

    @property
    def holds_all(self) -> bool:
        """Whether every feature has a penalty."""
        return self.penalty_factor is None or bool(self.penalty_factor.all())

    def reweighted(self, weights: Any, same_features: bool) -> "Space":
        """The same problem with other weights. Nyström's centres always stay as they are."""
        space = replace(self, data=replace(self.data, weights=weights))
        if same_features and self.route == "primal":
            space._with_features = replace(self.mapped, weights=weights)
        elif isinstance(self.kernel, Nystrom):
            centers = self.kernel._choose(self.data.X, self.data.weights)
            space.kernel = replace(self.kernel, centers=centers)
        return space

    @property
    def mapped(self) -> Dataset:
        """The rows as features."""
        return self.data if self.is_linear else self._with_features

    @cached_property
    def _with_features(self) -> Dataset:
        return finite_basis(self.kernel, self.data, self.intercept, self.standardize)

    @property
    def moments(self) -> MomentRecord:
        self.known = self.known or moments_of(self.mapped)
        return self.known

    def fold_moments(self, folds: list[Fold]) -> list[MomentRecord]:
        """Each fold's training moments, from one pass. The folds are a partition."""
        if self.known_folds is None:
            self.known, self.known_tests, self.known_folds = moments_by_fold(self.mapped, folds)
        return self.known_folds

    @property
    def basis(self) -> Any:
        """What a solution's coefficients multiply. None for the features themselves."""
        if self.is_linear or self.route == "primal":
            return self.mapped.features
        return self.sections[0]

    @property
    def feature_factors(self) -> Array:
        return self.factors if self.is_linear else filled(self.mapped.D, 1.0)

    @cached_property
    def units(self) -> Array:
        """What `standardize` multiplies each feature's penalty by."""
        if not (self.standardize and self.is_linear):
            return filled(self.mapped.D, 1.0)
        if self.route == "primal":
            return self.moments.variances()
        return column_units(self.data)

    def in_features(self, least_l2: float = 0.0, limit: float = FOR_SEARCH) -> FeatureSpectrum:
        factors = self.feature_factors
        moments = self.moments if self.route == "primal" else None
        if moments is not None:
            moments.check_no_underflow(least_l2 * factors)
        data, units = self.mapped, self.units
        return feature_spectrum(data, moments, factors, units, self.intercept, least_l2, limit)

    @cached_property
    def rows(self) -> Any:
        """Those of positive weight."""
        weights = self.data.weights
        return np.arange(self.data.N) if weights is None else np.flatnonzero(weights)

    @cached_property
    def shift(self) -> Array:
        data = self.data.loaded()
        return ninther(data.X, data.weights) if self.intercept else np.zeros(data.D)

    @cached_property
    def sections(self) -> tuple[Basis, Dataset, Any]:
        return sample_basis(self.kernel, self.data, self.intercept, self.standardize)

    @property
    def centers(self) -> Any:
        """What stands for the rows of positive weight in an exact kernel."""
        return cast(KernelBasis, self.sections[0].functions).centers

    @property
    def prior(self) -> Array:
        """The inverses of what multiplies each feature's penalty; none, if all are 1."""
        if self.is_linear and (self.standardize or not self.is_even):
            return 1 / (self.factors * self.units)
        return NO_WEIGHTS

    @property
    def square(self) -> Array:
        """The kernel matrix of all the rows. It may be shared, so must not be changed."""
        if not self.is_linear:
            return self.gram()
        prior = self.prior
        largest = prior.max() if len(prior) else 1.0
        if self.known_gram is None:
            relative = prior / largest if len(prior) else ONE[0]
            self.known_gram = mirror(sample_gram(self.data.loaded(), self.shift, relative))
        return self.known_gram if largest == 1 else self.known_gram * largest

    def gram(self) -> Array:
        """A new kernel matrix of every row against those of positive weight."""
        way_out = "Use kernel=Nystrom(kernel), or call solve at a few penalties."
        require_eigh(len(self.rows), way_out)
        data = self.data.loaded()
        if self.is_linear:
            K = self.square.copy()
            return K if len(self.rows) == data.N else K[:, self.rows]
        K = self.sections[0](data.X)
        self.kernel._check_block(K if len(self.rows) == data.N else K[self.rows])
        return K.copy() if np.may_share_memory(K, data.X) or not K.flags.owndata else K

    def in_samples(
        self, K: Array, least_l2: float = 0.0, limit: float = FOR_SEARCH
    ) -> SampleSpectrum | None:
        """From the square K of the rows of positive weight. None if features would do better."""
        data, rows = self.data.loaded(), self.rows
        weights = np.ones(data.N) if data.weights is None else data.weights[rows]
        spectrum = sample_spectrum(K, data.Y[rows], weights, self.intercept)
        least, greatest = spectrum.span()
        resolved = max(greatest, spectrum.floor * 1e15) <= limit * (least + least_l2)
        return spectrum if resolved or not self.is_linear else None

    @property
    def has_samples(self) -> bool:
        """Whether sample space is the first choice. Free features are left to feature space."""
        return self.route == "dual" and self.holds_all

    def spectrum(
        self, least_l2: float = 0.0, limit: float = FOR_SEARCH
    ) -> FeatureSpectrum | SampleSpectrum:
        """Good for every l2 ≥ `least_l2`, with a condition within `limit` if that can be had."""
        if self.has_samples:
            K = self.gram()
            square = K if len(K) == len(self.rows) else K[self.rows]
            if spectrum := self.in_samples(square, least_l2, limit):
                return spectrum
        return self.in_features(least_l2, limit)
