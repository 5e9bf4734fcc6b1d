"""The posterior distribution that `posterior` returns."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .. import _progress, _summary
from .._data import arguments, lapack
from .._data.arrays import as_unit_stride, check_values, is_contiguous_float, is_dask, read_rows
from .._data.blocks import MADE_VALUES, map_rows
from .._data.frames import Names
from .._data.memory import require_memory
from .._data.products import times
from .._engine.blas.syrk import gram, mirror
from .._engine.ridge.predictive import predictive_std
from .._solvers.bayes.covariance import Covariance, KernelCovariance
from .._solvers.solution import Report
from .._typing import Array, FloatArray, KernelLike, MatrixLike
from .fit import Fit

MAX_UNBLOCKED_FLOPS = 1e6  # this little work needs neither blocks nor a progress bar


@dataclass(eq=False)
class Posterior:
    """A Gaussian distribution over functions, as `posterior` returns it.

    Attributes
    ----------
    fit : Fit
        The ridge fit that is the posterior mean.
    coef, coef_std : ndarray of shape (D,), or None
        The coefficients' means and standard deviations. None with a kernel.
    intercept : float
        The intercept's mean.
    prior_std : float or ndarray of shape (D,)
        As given or as learnt. With `noise_std` and `kernel`, it gives this posterior again.
    noise_std : float
        As given or as learnt.
    kernel : Kernel, Nystrom, callable, "precomputed" or None
        As given or as learnt.
    log_evidence : float
        The log marginal likelihood of y, in which a flat prior has density 1.
    route : {"primal", "dual"}
        Whether the system that was solved is over the features or over the rows.
    report : Report
        What ran, and how good the answer is.
    feature_names : tuple or None
        X's column names, if it was a data frame.

    Examples
    --------
    >>> import fastridge as fr
    >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
    >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
    >>> print(result.coef.round(3), result.coef_std.round(3))
    [1.111] [0.667]
    """

    fit: Fit
    _covariance: Covariance
    _scale: float  # `_covariance` is in units of its square
    prior_std: float | FloatArray
    noise_std: float
    kernel: KernelLike | None
    log_evidence: float

    __repr__ = _summary.of_posterior

    @property
    def coef(self) -> FloatArray | None:
        """The coefficients' means (D,), or None with a kernel."""
        return self.fit.coef

    @property
    def intercept(self) -> float:
        """The intercept's mean."""
        return float(self.fit.intercept)

    @property
    def route(self) -> str:
        """Whether the system solved is over the features, "primal", or the rows, "dual"."""
        return self.fit.route

    @property
    def report(self) -> Report:
        """What ran, and how good the answer is."""
        return self.fit.report

    @property
    def feature_names(self) -> Names | None:
        """X's column names, if it was a data frame."""
        return self.fit.feature_names

    @cached_property
    def coef_std(self) -> FloatArray | None:
        """The coefficients' standard deviations (D,), or None with a kernel."""
        if self.coef is None or isinstance(self._covariance, KernelCovariance):
            return None
        return self._scale * np.sqrt(self._covariance.coef_variances())

    def covariance(self) -> FloatArray | None:
        """Compute the covariance of the coefficients.

        Returns
        -------
        ndarray of shape (D, D), or None
            None with a kernel.

        Raises
        ------
        MemoryError
            If it would not fit in memory. `coef_std` needs little.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.covariance().round(3)
        array([[0.444]])
        """
        if self.coef is None or isinstance(self._covariance, KernelCovariance):
            return None
        size = 5 * 8.0 * len(self.coef) ** 2
        require_memory(size, "The covariance", "Use coef_std, its diagonal's root.")
        return mirror(gram(self._scale * self._covariance.coef_root()))

    def predict(self, X: MatrixLike) -> FloatArray:
        """Compute the predictive mean at each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (M,)
            float32 if X is, and otherwise float64. For Dask input, a lazy Dask array.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.predict([1.5])
        array([4.])
        """
        return self.fit.predict(X)

    def predict_std(self, X: MatrixLike, *, include_noise: bool) -> FloatArray:
        """Compute the predictive standard deviation at each row, in bounded memory.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask array of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.
        include_noise : bool
            Whether to describe new observations of weight 1, or the function alone.

        Returns
        -------
        ndarray of shape (M,)
            float32 if X is, and otherwise float64. For Dask input, a lazy Dask array.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.
            Also with a precomputed kernel, which does not give k(x, x) for new rows.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.predict_std([1.5, 4.5], include_noise=False).round(3)
        array([1.   , 2.236])
        """
        rows = read_rows(X, self.fit.n_features, self.feature_names)
        noise = self._noise(include_noise)

        flops = rows.shape[0] * self._covariance.width**2
        if is_contiguous_float(rows) and flops < MAX_UNBLOCKED_FLOPS:
            return self._deviations(noise, rows, 0).astype(rows.dtype, copy=False)
        size = max(64, MADE_VALUES // max(self._covariance.width, rows.shape[1]))
        with _progress.shown(True):
            return map_rows(partial(self._deviations, noise), rows, (), size)

    def _deviations(self, noise: float, block: Any, first_row: int) -> Array:
        check_values(block, "X", self.fit.feature_names, first_row)
        plus, minus = self._covariance.parts(block)
        if minus is None:
            minus, values = plus[:, :0], np.zeros(len(plus))
        else:
            kernel, inputs = self._prior_at(block)
            values = kernel._diagonal(inputs)
        if not predictive_std(plus, minus, values, self._scale, noise):
            raise ValueError("The variances for X overflow")
        return values

    def predict_cov(self, X: MatrixLike, *, include_noise: bool) -> FloatArray:
        """Compute the joint predictive covariance of the rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.
        include_noise : bool
            Whether to describe new observations of weight 1, or the function alone.

        Returns
        -------
        ndarray of shape (M, M)
            float32 if X is, and otherwise float64.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.
        MemoryError
            If it would not fit in memory. `predict_std` needs little.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.predict_cov([1.5, 4.5], include_noise=True)
        array([[5., 1.],
               [1., 9.]])
        """
        rows = self._joint_rows(X)
        noise = self._noise(include_noise)
        if not rows.shape[0]:
            return np.empty((0, 0), rows.dtype)
        C = self._joint_covariance(rows, *self._covariance.parts(rows))
        np.fill_diagonal(C, np.maximum(C.diagonal(), 0) + noise)
        return C.astype(rows.dtype, copy=False)

    def sample(
        self,
        X: MatrixLike,
        size: int,
        *,
        include_noise: bool,
        rng: np.random.Generator | int | None = None,
    ) -> FloatArray:
        """Draw from the joint predictive distribution of the rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (M, D)
            New rows; 1-D input is one row, unless D is 1. A frame's columns are matched by name.
        size : int
            The number of draws.
        include_noise : bool
            Whether to describe new observations of weight 1, or the function alone.
        rng : numpy.random.Generator or int, optional
            The generator, or its seed. By default, the draws differ from call to call.

        Returns
        -------
        ndarray of shape (size, M)
            A draw in each row; float32 if X is, and otherwise float64.

        Raises
        ------
        ValueError
            If X has other columns than the training rows had, or a value that is not finite.
        MemoryError
            If it would not fit in memory. `predict_std` needs little.

        Examples
        --------
        >>> import fastridge as fr
        >>> X, y = [0, 1, 2, 3], [1, 3, 5, 7]
        >>> result = fr.posterior(X, y, prior_std=1, noise_std=2)
        >>> result.sample([4, 5, 6], 100, include_noise=False, rng=0).shape
        (100, 3)
        """
        rows = self._joint_rows(X)
        noise = self._noise(include_noise)
        size = arguments.whole_number(size, "size")
        rng = np.random.default_rng(rng)
        if not rows.shape[0]:
            return np.empty((size, 0), rows.dtype)
        plus, minus = self._covariance.parts(rows)
        root = self._scale * plus
        if minus is not None:
            L, order = lapack.pivoted_cholesky(self._joint_covariance(rows, plus, minus))
            root = L[np.argsort(order)]
        draws = times(root, rng.standard_normal((root.shape[1], size))).T + self.predict(rows)
        if noise:
            draws += noise**0.5 * rng.standard_normal(draws.shape)
        return draws.astype(rows.dtype, copy=False)

    def _noise(self, include_noise: bool) -> float:
        return self.noise_std**2 if arguments.flag(include_noise, "include_noise") else 0.0

    def _joint_rows(self, X: Any) -> Any:
        X = read_rows(X, self.fit.n_features, self.feature_names)
        if is_dask(X):
            raise ValueError(
                "A joint distribution cannot be distributed. Use predict_std, or compute X."
            )
        size = 3 * 8.0 * X.shape[0] * self._covariance.width
        require_memory(size, "A joint distribution", "Use predict_std.")
        X = as_unit_stride(X)
        check_values(X, "X", self.feature_names)
        return X

    def _prior_at(self, X: Any) -> tuple[Any, Any]:
        """The exact kernel, and X after any standardising."""
        basis: Any = self._covariance.basis
        return basis.functions.kernel, basis.inputs(X)

    def _joint_covariance(self, X: Any, plus: Array, minus: Array | None) -> Array:
        """scale²·(plus·plusᵀ + k(X, X) − minus·minusᵀ); only the first term without `minus`."""
        M = len(plus)
        require_memory(3 * 8.0 * M**2, f"The covariance of {M:,} rows", "Use predict_std.")
        C = gram(plus) if plus.size else np.zeros((M, M))
        if minus is not None:
            kernel, inputs = self._prior_at(X)
            kernel._diagonal(inputs[:1])  # which a precomputed kernel refuses
            C += kernel._matrix(inputs, inputs)
            C -= gram(minus)
        return mirror(C) * self._scale**2
