"""A ridge problem on its route, ready to give a spectrum for all of its rows or for a fold's."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from .._data.dataset import Dataset
from .._data.lapack import require_eigh
from .._data.moments import MomentRecord, moments_of
from .._data.products import typical_row
from .._data.scaling import column_units
from .._engine.gram import mirror
from .._engine.views import Array
from ..kernels import Linear, Nystrom
from ..kernels.bases import Basis, Sections, finite_basis, sample_basis
from .dual import sample_gram
from .spectrum import FOR_SEARCH, FeatureSpectrum, SampleSpectrum, feature_spectrum, sample_spectrum


@dataclass
class Space:
    data: Dataset
    kernel: Any  # from `read_kernel`, or None
    route: str
    factors: Array  # on each feature's penalty
    intercept: bool
    standardize: bool
    forced_dual: bool = False
    known: MomentRecord | None = field(default=None, init=False)  # the moments, once they are made
    known_gram: Array | None = field(default=None, init=False)  # and a linear model's XXᵀ

    @property
    def is_linear(self) -> bool:
        return self.kernel is None or isinstance(self.kernel, Linear)

    @property
    def is_even(self) -> bool:
        return not np.count_nonzero(self.factors != 1)

    def reweighted(self, weights: Any, same_features: bool) -> "Space":
        """The same problem with other weights. Nyström's centres always stay as they are."""
        space = replace(self, data=replace(self.data, weights=weights))
        if same_features and self.route == "primal":
            space.mapped = replace(self.mapped, weights=weights)
        elif isinstance(self.kernel, Nystrom):
            centers = self.kernel.choose(self.data.X, self.data.weights)
            space.kernel = replace(self.kernel, centers=centers)
        return space

    @cached_property
    def mapped(self) -> Dataset:
        """The rows as features."""
        if self.is_linear:
            return self.data
        return finite_basis(self.kernel, self.data, self.intercept, self.standardize)

    @property
    def moments(self) -> MomentRecord:
        self.known = self.known or moments_of(self.mapped)
        return self.known

    @property
    def basis(self) -> Any:
        """What a solution's coefficients multiply. None for the features themselves."""
        if self.is_linear or self.route == "primal":
            return self.mapped.features
        return self.sections[0]

    @property
    def feature_factors(self) -> Array:
        return self.factors if self.is_linear else np.ones(self.mapped.D)

    @cached_property
    def units(self) -> Array:
        """What `standardize` multiplies each feature's penalty by."""
        if not (self.standardize and self.is_linear):
            return np.ones(self.mapped.D)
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
        return typical_row(data.X, data.weights) if self.intercept else np.zeros(data.D)

    @cached_property
    def sections(self) -> tuple[Basis, Dataset, Any]:
        return sample_basis(self.kernel, self.data, self.intercept, self.standardize)

    @property
    def anchors(self) -> Any:
        """What stands for the rows of positive weight in an exact kernel."""
        return cast(Sections, self.sections[0].functions).anchors

    def gram(self) -> Array:
        """A new kernel matrix of every row against those of positive weight."""
        way_out = "Use kernel=Nystrom(kernel), or call solve at a few penalties."
        require_eigh(len(self.rows), way_out)
        data = self.data.loaded()
        if self.is_linear:
            prior = 1 / (self.factors * self.units)
            if self.known_gram is None:
                self.known_gram = mirror(sample_gram(data, self.shift, prior / prior.max()))
            K = self.known_gram * prior.max()
            return K if len(self.rows) == data.N else K[:, self.rows]
        K = self.sections[0](data.X)
        self.kernel.check_block(K if len(self.rows) == data.N else K[self.rows])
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
        return self.route == "dual" and bool(self.factors.all())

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
