"""The exceptions that carry more than a message."""

from typing import TYPE_CHECKING

from numpy.linalg import LinAlgError

if TYPE_CHECKING:
    from . import Draws, Fit, Fits, Path, Posterior, Selection
    from .reference import Fit as ReferenceFit

KERNEL_OVERFLOW = "The kernel's values overflow; rescale X, or use standardize=True"
SQUARES_OVERFLOW = "The weighted squares of X or y overflow; rescale them or the weights"
INVALID_KERNEL = "The kernel is not positive semi-definite, so it is not a valid kernel"


class _WithDetails(Exception):
    """Keeps its details in `args`, so that it survives the trip back from a worker process."""

    def __str__(self) -> str:
        return str(self.args[0])


class NotPositiveDefiniteError(_WithDetails, LinAlgError):
    """A Cholesky factorisation broke down. It is a `numpy.linalg.LinAlgError`.

    Parameters
    ----------
    message : str
        What went wrong, and what to try.
    pivot : int
        The row at which it did, counted from 0. It is kept as an attribute.

    Examples
    --------
    >>> import fastridge as fr
    >>> import numpy as np
    >>> try:
    ...     fr.cholesky_in_place(np.diag([1.0, -1.0]))
    ... except fr.NotPositiveDefiniteError as error:
    ...     print(error.pivot)
    1
    """

    def __init__(self, message: str, pivot: int) -> None:
        super().__init__(message, pivot)
        self.pivot = pivot


class ConvergenceError(_WithDetails, RuntimeError):
    """An answer could not be certified. It is a `RuntimeError`.

    Parameters
    ----------
    message : str
        What went wrong, and what to try.
    fit : Fit, Fits, Path, Selection or Draws
        The best result found, of the type that the call returns. It is kept as an attribute.

    Examples
    --------
    >>> import fastridge as fr
    >>> try:
    ...     fit = fr.solve([0, 1, 2, 3], [1, 3, 5, 7], l1=4.0)
    ... except fr.ConvergenceError as error:
    ...     fit = error.fit  # settle for the gap in fit.report.gap
    >>> fit.coef
    array([1.6])
    """

    def __init__(self, message: str, fit: "Fit | Fits | Path | Selection | Draws") -> None:
        super().__init__(message, fit)
        self.fit = fit


class CheckError(_WithDetails, ArithmeticError):
    """``check=True`` found that an answer differs from SciPy's. It is an `ArithmeticError`.

    Parameters
    ----------
    message : str
        What went wrong, and what to try.
    fit : Fit, Path, Selection or Posterior
        fastridge's answer. It is kept as an attribute.
    reference : fastridge.reference.Fit
        The reference's answer, likewise.

    Examples
    --------
    >>> import fastridge as fr
    >>> try:
    ...     fit = fr.solve([0, 1, 2, 3], [1, 3, 5, 7], l2=5.0, check=True)
    ... except fr.CheckError as error:
    ...     fit = error.reference
    >>> fit.coef
    array([1.])
    """

    def __init__(
        self, message: str, fit: "Fit | Path | Selection | Posterior", reference: "ReferenceFit"
    ) -> None:
        super().__init__(message, fit, reference)
        self.fit, self.reference = fit, reference
