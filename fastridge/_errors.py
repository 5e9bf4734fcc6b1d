"""The exceptions that carry more than a message."""

from typing import Any

from numpy.linalg import LinAlgError

KERNEL_OVERFLOW = "The kernel's values overflow; rescale X, or use standardize=True"
SQUARES_OVERFLOW = "The weighted squares of X or y overflow; rescale them or the weights"
INVALID_KERNEL = "The kernel is not positive semi-definite, so it is not a valid kernel"


class _WithDetails(Exception):
    """Keeps its details in `args`, so that it survives the trip back from a worker process."""

    def __str__(self) -> str:
        return str(self.args[0])


class NotPositiveDefiniteError(_WithDetails, LinAlgError):
    """A Cholesky factorisation broke down at row `pivot`, counted from 0."""

    def __init__(self, message: str, pivot: int) -> None:
        super().__init__(message, pivot)
        self.pivot = pivot


class ConvergenceError(_WithDetails, RuntimeError):
    """An answer could not be certified. `fit` is the best one found."""

    def __init__(self, message: str, fit: Any) -> None:
        super().__init__(message, fit)
        self.fit = fit


class CheckError(_WithDetails, ArithmeticError):
    """`check=True` found that the fast answer, `fit`, differs from SciPy's, `reference`."""

    def __init__(self, message: str, fit: Any, reference: Any) -> None:
        super().__init__(message, fit, reference)
        self.fit, self.reference = fit, reference
