"""The posterior distribution that `posterior` returns."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .. import _progress, _summary
from .._data.arguments import flag, whole_number
from .._data.arrays import check_values, is_dask, is_plain, native, read_rows
from .._data.blocks import MADE_VALUES, map_rows
from .._data.frames import Names
from .._data.lapack import pivoted_cholesky
from .._data.memory import require_memory
from .._data.products import times
from .._engine.blas.syrk import gram, mirror
from .._engine.ridge.deviations import deviations
from .._engine.runtime.views import Array
from .._solvers.bayes.covariance import Covariance, KernelCovariance
from .._solvers.solution import Report
from .fit import Fit

BRIEF = 1e6  # flops that are over long before a progress bar is due


@dataclass(eq=False)
class Posterior:
    """A Gaussian posterior over functions. Its mean is `fit`, an ordinary ridge fit.

    Attributes:
        prior_std, noise_std, kernel: as given or as learnt. Passed back, they give this posterior.
        log_evidence: the log density of y under the prior, a flat prior counting as 1.
    """

    fit: Fit
    _covariance: Covariance
    _scale: float  # the standard deviation that is 1 to the belief
    prior_std: Any
    noise_std: float
    kernel: Any
    log_evidence: float

    __repr__ = _summary.of_posterior

    @property
    def coef(self) -> Array | None:
        return self.fit.coef

    @property
    def intercept(self) -> float:
        return self.fit.intercept

    @property
    def route(self) -> str:
        return self.fit.route

    @property
    def report(self) -> Report:
        return self.fit.report

    @property
    def feature_names(self) -> Names | None:
        return self.fit.feature_names

    @cached_property
    def coef_std(self) -> Array | None:
        """(D,), or None with a kernel."""
        if self.coef is None or isinstance(self._covariance, KernelCovariance):
            return None
        return self._scale * np.sqrt(self._covariance.coef_variances())

    def covariance(self) -> Array | None:
        """The coefficients' (D, D) covariance, or None with a kernel."""
        if self.coef is None or isinstance(self._covariance, KernelCovariance):
            return None
        size = 5 * 8.0 * len(self.coef) ** 2
        require_memory(size, "The covariance", "Use coef_std, its diagonal's root.")
        return mirror(gram(self._scale * self._covariance.coef_root()))

    def predict(self, X: Any) -> Any:
        """The predictive mean (M,)."""
        return self.fit.predict(X)

    def predict_std(self, X: Any, *, include_noise: bool) -> Any:
        """The deviation (M,) of the function at X or, with noise, of a new row of weight 1."""
        X = read_rows(X, self.fit.n_features, self.feature_names)
        noise = self._noise(include_noise)

        if is_plain(X) and len(X) * self._covariance.width**2 < BRIEF:
            return self._deviations(noise, X, 0).astype(X.dtype, copy=False)
        size = max(64, MADE_VALUES // max(self._covariance.width, X.shape[1]))
        with _progress.shown(True):
            return map_rows(partial(self._deviations, noise), X, (), size)

    def _deviations(self, noise: float, block: Any, first_row: int) -> Array:
        check_values(block, "X", self.fit.feature_names, first_row)
        plus, minus = self._covariance.parts(block)
        if minus is None:
            minus, values = plus[:, :0], np.zeros(len(plus))
        else:
            kernel, inputs = self._prior_at(block)
            values = kernel._diagonal(inputs)
        if not deviations(plus, minus, values, self._scale, noise):
            raise ValueError("The variances for X overflow")
        return values

    def predict_cov(self, X: Any, *, include_noise: bool) -> Array:
        """The joint covariance (M, M)."""
        X = self._joint_rows(X)
        noise = self._noise(include_noise)
        C = (
            self._joint_covariance(X, *self._covariance.parts(X))
            if X.shape[0]
            else np.empty((0, 0))
        )
        np.fill_diagonal(C, np.maximum(C.diagonal(), 0) + noise)
        return C.astype(X.dtype, copy=False)

    def sample(self, X: Any, size: int, *, include_noise: bool, rng: Any = None) -> Array:
        """`size` joint draws at X, as (size, M). `rng` is a NumPy generator or a seed."""
        X = self._joint_rows(X)
        noise = self._noise(include_noise)
        size = whole_number(size, "size")
        rng = np.random.default_rng(rng)
        if not X.shape[0]:
            return np.empty((size, 0), X.dtype)
        plus, minus = self._covariance.parts(X)
        root = self._scale * plus
        if minus is not None:
            L, order = pivoted_cholesky(self._joint_covariance(X, plus, minus))
            root = L[np.argsort(order)]
        draws = times(root, rng.standard_normal((root.shape[1], size))).T + self.predict(X)
        if noise:
            draws += noise**0.5 * rng.standard_normal(draws.shape)
        return draws.astype(X.dtype, copy=False)

    def _noise(self, include_noise: bool) -> float:
        return self.noise_std**2 if flag(include_noise, "include_noise") else 0.0

    def _joint_rows(self, X: Any) -> Any:
        X = read_rows(X, self.fit.n_features, self.feature_names)
        if is_dask(X):
            raise ValueError(
                "A joint distribution cannot be distributed. Use predict_std, or compute X."
            )
        size = 3 * 8.0 * X.shape[0] * self._covariance.width
        require_memory(size, "A joint distribution", "Use predict_std.")
        X = native(X)
        check_values(X, "X", self.feature_names)
        return X

    def _prior_at(self, X: Any) -> tuple[Any, Any]:
        """The exact kernel, and X as it sees it."""
        basis: Any = self._covariance.basis
        return basis.functions.kernel, basis.inputs(X)

    def _joint_covariance(self, X: Any, plus: Array, minus: Array | None) -> Array:
        M = len(plus)
        require_memory(3 * 8.0 * M**2, f"The covariance of {M:,} rows", "Use predict_std.")
        C = gram(plus) if plus.size else np.zeros((M, M))
        if minus is not None:
            kernel, inputs = self._prior_at(X)
            kernel._diagonal(inputs[:1])  # which a precomputed kernel refuses
            C += kernel._matrix(inputs, inputs)
            C -= gram(minus)
        return mirror(C) * self._scale**2
